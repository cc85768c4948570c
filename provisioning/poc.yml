# The project for FLARE's own POC commands: nvflare poc prepare -i provisioning/poc.yml
# `ocufed poc` does the same for any sites, and sets them up and starts them too.
# Sites refuse a shutdown from the server, so stop each first with `nvflare poc stop -p NAME`.
api_version: 3
name: poc

participants:
  # With this name, and with no other, the server listens on loopback alone.
  - {name: localhost, type: server, org: poc, fed_learn_port: 8002}
  - {name: idrid, type: client, org: poc}
  - {name: rahim, type: client, org: poc}
  - {name: odir, type: client, org: poc}
  - {name: aptos, type: client, org: poc}
  - {name: lead@example.org, type: admin, org: poc, role: project_admin}

builders:
  - path: nvflare.lighter.impl.workspace.WorkspaceBuilder
  - path: nvflare.lighter.impl.static_file.StaticFileBuilder
    args: {config_folder: config}
  - path: ocufed.federation.kit.builder.KitBuilder
  - path: nvflare.lighter.impl.cert.CertBuilder
