name: released-masked
data_note: Synthetic data.
task: {images: fundus, labels: referable}
sites: [north, south]
external: [coast]
model: {name: tiny_cnn, size: 32, pretrained: false}
train: {rounds: 3, lr: 0.01, batch_size: 8}
evaluation: {folds: 2, operating_point: youden, subgroups: [sex]}
privacy: {secure_aggregation: true}
federation: {compression: int8}
compute: {threads: 1, device: cpu, precision: float32}
final: true
keep_models: final
arms:
  network: {strategy: fedadam, personalize: {epochs: 1}}
  head:
    strategy: fedavg
    model: {trainable: head}
    train: {optimizer: lbfgs, rounds: 30, penalty: 1}
    personalize: {penalty: 10}
