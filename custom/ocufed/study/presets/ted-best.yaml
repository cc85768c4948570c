# Thyroid eye disease from faces, by dr-fast's recipe: an exact head on frozen DINOv2 features
# It has met no photograph of the disease. Its settings come from a stand-in task.
name: ted-best
task: {images: face, labels: [control, ted]}
sites: [site-1, site-2]
model: {name: dinov2_small, size: 224, trainable: head, layers: [9, 10, 11, 12]}
train: {optimizer: lbfgs, rounds: 200, penalty: 10}
evaluation: {folds: 5, operating_point: sensitivity, target: 0.9}
privacy: {secure_aggregation: true}
final: true
keep_models: auto    # only the final models, since each file holds the backbone
seed: 0
arms:
  local:     {strategy: local}
  federated: {strategy: fedavg, personalize: {penalty: 100}}
