name: demo-dr
data_note: Synthetic data. These figures show the software at work, and say nothing about any disease.
task: {images: fundus, labels: referable}
sites: [north, south]
external: [coast]
model: {name: tiny_cnn, size: 32, pretrained: false}
# North has too few patients to choose a round by.
train: {rounds: 5, local_epochs: 8, lr: 0.01, keep: last, augment: {rotation: 0}}
evaluation: {folds: 2, operating_point: youden, subgroups: [sex]}
final: true
primary_arm: fedavg
arms:
  local: {strategy: local}
  pooled: {strategy: pooled}
  fedavg: {strategy: fedavg}
