name: released-private
data_note: Synthetic data.
task: {images: fundus, labels: referable}
sites: [north, south]
external: [coast]
model: {name: tiny_cnn, size: 32, pretrained: false, trainable: head}
evaluation: {operating_point: sensitivity, target: 0.9}
privacy: {secure_aggregation: true, epsilon: 3, delta: 1.0e-6}
compute: {threads: 1, device: cpu, precision: float32}
arms:
  private: {strategy: linear_probe, steps: 6}
