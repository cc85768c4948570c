# FedTED's pipeline on a stand-in task, small enough for a CPU. scripts/face-study.sh runs it.
# The inputs stay at 128 px or less: above that, this set's smiling photographs are plainly the sharper ones.
name: face-study
data_note: >-
  Stand-in task: smiling against neutral, from the eye region of the Face Research Lab London Set.
  It says nothing about thyroid eye disease.
task: {images: face, labels: [neutral, smiling]}
sites: [site-1, site-2]
evaluation: {folds: 5}
seed: 0
arms:                              # &name labels a block, and *name repeats it
  vit-local:
    strategy: local
    model: &vit {name: dinov2_small, size: 112, trainable: head, layers: [9, 10, 11, 12]}
    train: &head {optimizer: lbfgs, rounds: 100, penalty: 10}
  vit-federated:
    strategy: fedavg
    model: *vit
    train: *head
    personalize: {penalty: 100}
  vit-mae-federated:
    strategy: fedavg
    model: *vit
    pretrain:                      # trains the whole backbone, which is frozen afterwards
      method: mae
      rounds: 3
      batch_size: 8
      lr: 0.00002
      weight_decay: 0.00001
      warmup_epochs: 1
      min_lr: 0.00001
      keep: last
      augment: {crop: 0.8, rotation: 5, vertical_flip: 0, colour_jitter: 0}
    train: *head
    personalize: {penalty: 100}

  resnet18-local:
    strategy: local
    model: &resnet {name: resnet18, size: 128}
    train: &whole
      rounds: 5
      local_epochs: 2
      batch_size: 8
      lr: 0.006
      weight_decay: 0.00001
      warmup_epochs: 1
      min_lr: 0.00001
      keep: last                   # four validation patients a site are too few to choose a round
      augment: {crop: 0.9, rotation: 5, vertical_flip: 0}
  resnet18-federated:
    strategy: fedavg
    model: *resnet
    train: *whole
    personalize: {epochs: 2}
