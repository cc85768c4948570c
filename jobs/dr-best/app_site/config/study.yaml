name: dr-best
task: {images: fundus, labels: referable}
sites: [idrid, rahim, odir]
external: [aptos]
model:
  name: dinov2_small
  size: 336
  trainable: head
  layers: [6, 8, 9, 10, 11, 12]
train: {optimizer: lbfgs, rounds: 200, penalty: 1000}
evaluation: {folds: 5, operating_point: sensitivity, target: 0.9}
seed: 0
share_local_models: false
arms:
  local: {strategy: local}
  federated:
    strategy: fedavg
    personalize: {penalty: 1000}
