name: dr-private
task: {images: fundus, labels: referable}
sites: [idrid, rahim, odir]
external: [aptos]
model:
  name: dinov2_small_registers
  size: 336
  trainable: head
  layers: [11, 12]
privacy: {secure_aggregation: true, epsilon: 3, delta: 1.0e-06}
evaluation: {folds: 1, operating_point: sensitivity, target: 0.9}
seed: 0
arms:
  federated:
    strategy: linear_probe
    step_size: 7
    public: {name: fundus}
