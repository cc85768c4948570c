name: demo-dr
data_note: Synthetic data. These figures show the software at work, and say nothing about any disease.
task: {images: fundus, labels: referable}
sites: [north, south]
external: [coast]
model: {name: tiny_cnn, size: 64, pretrained: false}
train: {rounds: 5, local_epochs: 3, lr: 0.003}
evaluation: {subgroups: [sex]}
final: true
share_local_models: true
arms:
  local: {strategy: local}
  pooled: {strategy: pooled}
  fedavg: {strategy: fedavg, personalize: {epochs: 2}}
