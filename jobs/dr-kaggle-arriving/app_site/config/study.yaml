name: dr-kaggle-arriving
task: {images: fundus, labels: referable, scale: icdr}
sites: [site-01, site-02, site-03, site-04, site-05, site-06, site-07, site-08, site-09,
  site-10]
external: [aptos]
preprocessing: {method: otsu, clahe: false}
model: {name: resnet50, size: 900, pretrained: true, dropout: 0.4, trainable: all}
train:
  arriving: true
  rounds: 4
  local_epochs: 10
  batch_size: 4
  optimizer: sgd
  lr: 0.001
  momentum: 0.9
  weight_decay: 0
  schedule: constant
  loss: focal
  focal_gamma: 1.5
  keep: last
  augment: {horizontal_flip: 0.5, vertical_flip: 0.3, rotation: 40}
evaluation: {folds: 1}
seed: 0
arms:
  fedavg: {strategy: fedavg}
  fedprox: {strategy: fedprox, mu: adaptive}
  scaffold: {strategy: scaffold}
