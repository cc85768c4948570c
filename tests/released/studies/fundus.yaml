name: released-fundus
data_note: Synthetic data.
task: {images: fundus, labels: referable}
sites: [north, south]
external: [coast]
preprocessing: {clahe: no}
model: {name: tiny_cnn, size: 32, pretrained: no}
train: &train {rounds: 3, local_epochs: 2, lr: 1e-2, batch_size: 8}
evaluation: {subgroups: [sex]}
compute: {threads: 1, device: cpu, precision: float32}
federation: {timeout: 1_000}
share_local_models: off
arms:
  local: {strategy: local}
  pooled: {strategy: pooled}
  fedavg: {strategy: fedavg, personalize: {epochs: 1}}
  fedprox: {strategy: fedprox, mu: adaptive, model: {trainable: head}}
  scaffold:
    strategy: scaffold
    model: {trainable: head}
    train: {<<: *train, optimizer: sgd}
  probe:
    strategy: fedavg
    model: {trainable: head}
    train: {optimizer: lbfgs, rounds: 100, penalty: 1}
    personalize: {penalty: 10}
