# Pieces of both published studies, combined as neither did: federated MAE under SCAFFOLD and
# federated SimCLR, on fundus photographs. Small enough for a CPU; scripts/presets-shortened.sh runs it.
name: fundus-pretraining
task: {images: fundus, labels: referable}
sites: [site-1, site-2]
model: {size: 64, pretrained: false}
pretrain: {method: mae, rounds: 5, local_epochs: 2, keep: last}
train: {rounds: 2}
arms:
  mae-scaffold:
    strategy: scaffold
    model: {name: tiny_vit}
  simclr-fedavg:
    strategy: fedavg
    model: {name: tiny_cnn}
    pretrain: {method: simclr}
