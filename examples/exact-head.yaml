# The head that whole-network.yaml starts from. Keep their sites, model, evaluation and seed alike.
name: exact-head
task: {images: fundus, labels: referable}
sites: [idrid, rahim, odir]
model: {name: dinov2_small, size: 224, trainable: head}
train: {optimizer: lbfgs, rounds: 200, penalty: 300}
evaluation: {folds: 1}
seed: 0
arms:
  federated: {strategy: fedavg}
