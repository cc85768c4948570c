name: dr-messidor
task: {images: fundus, labels: referable, scale: messidor}
sites: [chu-de-st-etienne, latim-chu-de-brest, service-ophtalmologie-lariboisiere]
external: [aptos]
preprocessing: {method: otsu, clahe: false}
model: {name: resnet50, size: 900, pretrained: true, dropout: 0.4, trainable: all}
train:
  rounds: 50
  local_epochs: 5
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
