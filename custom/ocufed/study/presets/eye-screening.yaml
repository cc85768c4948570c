# What an eye clinic looks for, in one model, from hospitals that each label only some of it
name: eye-screening
task:
  images: fundus
  findings:
    retinopathy:  {labels: referable, other_columns: [grade, Retinopathy grade]}
    oedema:
      column: oedema
      other_columns: [Risk of macular edema, macular oedema, macular edema, edema, dme, adjudicated_dme]
      positive: [1, 2, yes]
    glaucoma:     {column: glaucoma, positive: [1, yes]}
    cataract:     {column: cataract, positive: [1, yes]}
    amd:          {column: amd, positive: [1, yes]}
    myopia:       {column: myopia, positive: [1, yes], refer: false}
    hypertensive: {column: hypertensive, positive: [1, yes], refer: false}
    membrane:     {column: membrane, positive: [1, yes], refer: false}
sites: [idrid, rahim, odir_more]
model: {name: dinov2_base, size: 224, trainable: head, layers: [9, 10, 11, 12]}
train: {optimizer: lbfgs, rounds: 200, penalty: 400}
evaluation: {folds: 5, operating_point: sensitivity, target: 0.9}
final: true
keep_models: auto    # only the final models, since each file holds the backbone
seed: 0
arms:
  local:     {strategy: local, train: {penalty: 150}}
  pooled:    {strategy: pooled}    # simulation only
  federated: {strategy: fedavg}
