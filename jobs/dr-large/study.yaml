# Referable retinopathy, the most accurate recipe so far: dr-best on DINOv2-base, at about three times its cost
name: dr-large
task: {images: fundus, labels: referable}
sites: [idrid, rahim, odir]
external: [aptos]
model: {name: dinov2_base, size: 336, trainable: head, layers: [6, 8, 9, 10, 11, 12]}
train: {optimizer: lbfgs, rounds: 200, penalty: 2000}
evaluation: {folds: 5, operating_point: sensitivity, target: 0.9}
final: true
keep_models: auto    # only the final models, since each file holds the backbone
seed: 0
arms:
  local:     {strategy: local, train: {penalty: 600}}
  pooled:    {strategy: pooled}    # simulation only
  federated: {strategy: fedavg, personalize: {penalty: 2000}}
