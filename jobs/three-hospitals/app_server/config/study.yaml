name: three-hospitals
task: {images: fundus, labels: referable}
sites: [idrid, rahim, odir]
external: [aptos]
model: {name: resnet18, size: 224, pretrained: true}
train: {rounds: 8, local_epochs: 1, batch_size: 16, optimizer: adamw, lr: 0.001, loss: cross_entropy}
evaluation: {folds: 1}
seed: 0
share_local_models: true
arms:
  local: {strategy: local}
  fedavg:
    strategy: fedavg
    personalize: {epochs: 2}
  fedprox: {strategy: fedprox}
  scaffold: {strategy: scaffold}
