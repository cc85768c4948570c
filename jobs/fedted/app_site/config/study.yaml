name: fedted
task:
  images: face
  labels: [control, ted]
sites: [site-1, site-2]
model: {name: resnet18, size: 512, pretrained: true}
train:
  rounds: 50
  local_epochs: 1
  optimizer: adamw
  lr: 0.001
  batch_size: 16
  weight_decay: 1.0e-05
  schedule: cosine
  min_lr: 1.0e-05
  loss: cross_entropy
  keep: best
  patience: 10
  augment: {crop: 0.7, rotation: 15, horizontal_flip: 0.5, vertical_flip: 0, rand_augment: true}
pretrain:
  method: mae
  rounds: 50
  local_epochs: 1
  optimizer: adamw
  lr: 2.0e-05
  batch_size: 16
  weight_decay: 1.0e-05
  warmup_epochs: 5
  warmup_start: 0.01
  schedule: cosine
  min_lr: 1.0e-05
  keep: last
  mask_ratio: 0.75
  temperature: 0.5
  augment: {crop: 0.5, rotation: 0, horizontal_flip: 0.5, vertical_flip: 0, colour_jitter: 0}
evaluation: {folds: 10}
seed: 0
arms:
  resnet18-local: {strategy: local, pretrain: null}
  resnet18-federated:
    strategy: fedavg
    pretrain: null
    train: {rounds: 10, local_epochs: 10}
    personalize: {epochs: 10}
  ensemble-local:
    strategy: local
    model: {ensemble: 5}
    pretrain: null
  vit-local:
    strategy: local
    model: {name: vit_base_mae, size: 224}
    pretrain: null
    train: {lr: 0.0001}
  vit-federated:
    strategy: fedavg
    model: {name: vit_base_mae, size: 224}
    pretrain: null
    train: {lr: 0.0001, rounds: 10, local_epochs: 10}
    personalize: {epochs: 10}
  vit-mae-local:
    strategy: local
    model: {name: vit_base_mae, size: 224}
    pretrain: {method: mae}
    train: {lr: 0.0001}
  vit-mae-federated:
    strategy: fedavg
    model: {name: vit_base_mae, size: 224}
    pretrain: {method: mae, rounds: 10, local_epochs: 10}
    train: {lr: 0.0001, rounds: 10, local_epochs: 10}
    personalize: {epochs: 10}
  vit-mae-ffhq-local:
    strategy: local
    model: {name: vit_base_mae, size: 224}
    pretrain:
      method: mae
      public: {name: ffhq, site: site-1, epochs: 30}
    train: {lr: 0.0001}
  simclr-local:
    strategy: local
    pretrain:
      method: simclr
      augment: {colour_jitter: 0.4}
  simclr-ffhq-local:
    strategy: local
    pretrain:
      method: simclr
      augment: {colour_jitter: 0.4}
      public: {name: ffhq, site: site-1, epochs: 30}
