# A strict site's settings. In a kit, the file is local/ocufed-NAME.yaml.
folder: /srv/ocufed/site
output: /srv/ocufed/results    # what stays here: models, scores, the gate's log
policy:
  studies: approved
  tasks: [train, personalize, evaluate]
  min_cell: 10
  share_local_models: false
  columns: [sex, age]
  secure_aggregation: true
  epsilon: 3
  total_epsilon: 10
