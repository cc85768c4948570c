# As dr-kaggle, with each site's images arriving in four subsets
# "Ours" marks a value that the thesis does not give. docs/presets/dr-kaggle.md has the commands.
# Give the model of dr-messidor-reference with --init. Without it, every arm starts from ImageNet.
name: dr-kaggle-arriving
task: {images: fundus, labels: referable, scale: icdr}
sites: [site-01, site-02, site-03, site-04, site-05, site-06, site-07, site-08, site-09, site-10]
external: [aptos]
preprocessing:
  method: otsu
  clahe: false                     # ours
model: {name: resnet50, size: 900, pretrained: true, dropout: 0.4, trainable: all}
train:
  arriving: true                   # round r sees subset r alone
  rounds: 4
  local_epochs: 10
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
  fedavg: {strategy: fedavg}
  fedprox: {strategy: fedprox, mu: adaptive}
  scaffold: {strategy: scaffold}
