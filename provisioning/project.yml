# nvflare provision -p provisioning/project.yml
# Whoever runs this holds every key. Hospitals make their own with participant.yml.
# Replace the server's name and the participants with your own. A site's name is its name in the study file.
api_version: 3
name: ocufed
description: Federated training and validation of eye-disease models

participants:
  # The DNS name at which the sites reach the server.
  - {name: server.example.org, type: server, org: coordinator, fed_learn_port: 8002}

  # `accept_code: true` on the server and on each site admits jobs from `ocufed job --with-code`.
  - {name: idrid, type: client, org: idrid}
  - {name: rahim, type: client, org: rahim}
  - {name: odir, type: client, org: odir}
  - {name: aptos, type: client, org: aptos}

  - {name: lead@example.org, type: admin, org: coordinator, role: project_admin}

builders:
  - path: nvflare.lighter.impl.workspace.WorkspaceBuilder
  - path: nvflare.lighter.impl.static_file.StaticFileBuilder
    args: {config_folder: config}
  - path: ocufed.federation.kit.builder.KitBuilder
  - path: nvflare.lighter.impl.cert.CertBuilder
  - path: nvflare.lighter.impl.signature.SignatureBuilder
