# Should version 2 replace version 1? Give both files: --given v1=MODEL --given v2=MODEL
name: update
task: {images: fundus, labels: referable}
sites: []
external: [north, south, coast, west]
arms:
  v1: {strategy: given}
  v2: {strategy: given}
update: {old: v1, new: v2}
