# One participant, who makes their own key: nvflare cert request -p participant.yml
name: ocufed    # the project's name, from the study lead

# Keep exactly one of these lines. A site's name is its name in the study file.
participants:
  - {name: north, type: client, org: north}
  # - {name: server.example.org, type: server, org: coordinator}
  # - {name: lead@example.org, type: admin, org: coordinator, role: lead}

# `nvflare package` builds the kit with these. Without KitBuilder it would have none of Ocufed's protections.
builders:
  - path: nvflare.lighter.impl.static_file.StaticFileBuilder
    args: {config_folder: config}
  - path: ocufed.federation.kit.builder.KitBuilder
