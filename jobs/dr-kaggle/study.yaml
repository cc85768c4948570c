# Retinopathy on Kaggle DR 2015 in ten sites, whole data (Santana 2023)
# "Ours" marks a value that the thesis does not give. docs/presets/dr-kaggle.md has the commands.
# Give the model of dr-messidor-reference with --init. Without it, every arm starts from ImageNet.
name: dr-kaggle
task: {images: fundus, labels: referable, scale: icdr}
sites: [site-01, site-02, site-03, site-04, site-05, site-06, site-07, site-08, site-09, site-10]
external: [aptos]
preprocessing:
  method: otsu
  clahe: false                     # ours
model: {name: resnet50, size: 900, pretrained: true, dropout: 0.4, trainable: all}
train:
  rounds: 50
  local_epochs: 3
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
  pooled: {strategy: pooled}       # one place, from the same start as the federations; simulation only
  fedavg: {strategy: fedavg}
  fedprox: {strategy: fedprox, mu: adaptive}
  scaffold: {strategy: scaffold}
