name: demo-ted
data_note: Synthetic data. These figures show the software at work, and say nothing about any disease.
task: {images: face, labels: [control, ted]}
sites: [north, south]
external: [coast]
preprocessing: {method: none}
model: {name: tiny_vit, size: 32, pretrained: false}
train: {rounds: 8, local_epochs: 3, lr: 0.001, warmup_epochs: 1, augment: {vertical_flip: 0, rotation: 0}}
evaluation: {subgroups: [sex]}
final: true
share_local_models: true
arms:
  local: {strategy: local}
  fedavg-mae:
    strategy: fedavg
    pretrain: {method: mae, rounds: 2, augment: {vertical_flip: 0, rotation: 0}}
    personalize: {epochs: 2}
