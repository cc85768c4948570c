# Referable retinopathy, for a GPU: an exact head on DINOv2-small, and then the whole network fine-tuned
name: dr-tuned
task: {images: fundus, labels: referable}
sites: [idrid, rahim, odir]
external: [aptos]
model: {name: dinov2_small, size: 336, trainable: head, layers: [6, 8, 9, 10, 11, 12]}
train: {optimizer: lbfgs, rounds: 200, penalty: 1000}
finetune: {}
evaluation: {folds: 5, operating_point: sensitivity, target: 0.9}
final: true
keep_models: auto    # only the final models, since each file holds the backbone
seed: 0
arms:
  local:     {strategy: local, train: {penalty: 300}}
  pooled:    {strategy: pooled}    # simulation only
  head:      {strategy: fedavg, finetune: null}    # what the fine-tuning starts from, at no further cost
  federated: {strategy: fedavg, personalize: {epochs: 1}}
