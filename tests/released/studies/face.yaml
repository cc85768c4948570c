name: released-face
data_note: Synthetic data.
task: {images: face, labels: [control, ted]}
sites: [eyes]
preprocessing: {method: none}
model: {name: tiny_cnn, size: 32, pretrained: false}
pretrain: {method: simclr, rounds: 1}
train: {rounds: 2, lr: 0.01, loss: focal, augment: {vertical_flip: 0, rand_augment: yes}}
evaluation: {folds: 2, operating_point: youden}
compute: {threads: 1, device: cpu, precision: float32}
arms:
  fedavg: {strategy: fedavg}
