name: dr-private
task: {images: fundus, labels: referable}
sites: [idrid, rahim, odir]
external: [aptos]
model:
  name: dinov2_small
  size: 336
  trainable: head
  layers: [12]
privacy: {secure_aggregation: true, epsilon: 3, delta: 1.0e-06}
evaluation: {folds: 1, operating_point: sensitivity, target: 0.9}
seed: 0
arms:
  federated: {strategy: linear_probe}
