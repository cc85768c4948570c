# Trains all of DINOv2-small from exact-head.yaml's model, given as --init. `finetune` does both in one study.
name: whole-network
task: {images: fundus, labels: referable}
sites: [idrid, rahim, odir]
model: {name: dinov2_small, size: 224}
train: {rounds: 3, batch_size: 16, lr: 0.00001, warmup_epochs: 1}
# With more folds, the head would have seen the other folds' test patients.
evaluation: {folds: 1}
seed: 0
arms:
  federated: {strategy: fedavg}
