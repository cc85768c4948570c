# Referable retinopathy at three hospitals, with an external test set and five arms
name: three-hospitals
task: {images: fundus, labels: referable}
sites: [idrid, rahim, odir]
external: [aptos]                  # evaluates, never trains
model: {name: resnet18, size: 224, pretrained: true}
train: {rounds: 8, local_epochs: 1, batch_size: 16, optimizer: adamw, lr: 0.001, loss: cross_entropy}
evaluation: {folds: 1}             # 1 = one held-out fifth of the patients
seed: 0
share_local_models: true           # public data: let the external site test the local models
arms:                              # an arm may override model, pretrain and train
  local:    {strategy: local}
  pooled:   {strategy: pooled}     # simulation only: the ceiling that federation is measured against
  fedavg:   {strategy: fedavg, personalize: {epochs: 2}}
  fedprox:  {strategy: fedprox}
  scaffold: {strategy: scaffold}
