# MESSIDOR at one place: the model that dr-kaggle takes with --init
# "Ours" marks a value that the thesis does not give. docs/presets/dr-messidor.md has the commands.
name: dr-messidor-reference
task: {images: fundus, labels: referable, scale: messidor}
sites: [messidor]
external: [aptos]
preprocessing:
  method: otsu
  clahe: false                     # ours
model: {name: resnet50, size: 900, pretrained: true, dropout: 0.4, trainable: all}
train:
  rounds: 30                       # ours; a round is an epoch
  local_epochs: 1
  batch_size: 4
  optimizer: sgd
  lr: 0.001
  momentum: 0.9
  weight_decay: 0                  # ours
  schedule: constant               # ours
  loss: focal                      # its alpha is the class weight
  focal_gamma: 1.5
  keep: last
  augment: {horizontal_flip: 0.5, vertical_flip: 0.3, rotation: 40}
evaluation: {folds: 1}
seed: 0
arms:
  one-place: {strategy: fedavg}    # with one site, this is ordinary training, and the server gets the model
