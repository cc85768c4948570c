# Referable retinopathy, the best recipe that is quick on two cores: an exact head on frozen DINOv2 features
name: dr-best
task: {images: fundus, labels: referable}
sites: [idrid, rahim, odir]
external: [aptos]
model: {name: dinov2_small_registers, size: 336, trainable: head, layers: [6, 8, 9, 10, 11, 12]}
train: {optimizer: lbfgs, rounds: 200, penalty: 1000}
evaluation: {folds: 5, operating_point: sensitivity, target: 0.9}
final: true
keep_models: auto    # only the final models, since each file holds the backbone
seed: 0
arms:
  local:     {strategy: local, train: {penalty: 300}}
  pooled:    {strategy: pooled}    # simulation only
  federated: {strategy: fedavg, personalize: {penalty: 1000}}
