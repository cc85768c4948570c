# For bad_line_drill.py: updates of 45 MB, then one of 445 MB. Small images keep the computing short.
name: bad-line
task: {images: fundus, labels: referable}
sites: [north, south]
model: {name: resnet18, size: 32, pretrained: false}
train: {rounds: 2, batch_size: 64}
compute: {threads: 1, device: cpu}
arms:
  small: {strategy: fedavg}
  large:
    strategy: fedavg
    model: {name: vit_base_mae, trainable: head}
    pretrain: {method: mae, rounds: 1, batch_size: 64, optimizer: sgd, momentum: 0}
