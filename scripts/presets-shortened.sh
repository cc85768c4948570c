#!/usr/bin/env bash
# Every arm of the published studies' presets through FLARE, on a few real photographs, shortened by --set
# alone. The photographs stand in for the studies' own, so this shows the method at work and no result.
#
#   scripts/presets-shortened.sh DATA OUT [STEP...]
#
# DATA holds faces/ and fundus/{rahim,odir,aptos}. Without STEP, all steps run; finished work is kept.
set -euo pipefail
data=$(realpath "${1:?Give the data folder and a folder for the results.}")
out=${2:?Give a folder for the results.}
shift 2
examples=$(dirname "$0")/../examples
[ $# -gt 0 ] || set -- sites references messidor kaggle predictions fedted fedted_full_size pretraining

# subset NAME FOLDER: reads a sheet whose first column is a file in FOLDER, and links those files.
subset() {
    mkdir -p "$out/raw/$1"
    cat > "$out/raw/$1.csv"
    tail -n +2 "$out/raw/$1.csv" | cut -d, -f1 | while read -r file; do
        mkdir -p "$(dirname "$out/raw/$1/$file")"
        ln -sf "$2/$file" "$out/raw/$1/$file"
    done
}

# balanced N: the heading, and the first N rows that are referable and the first N that are not.
balanced() { tr -d '\r' | awk -F, -v most="$1" 'NR == 1 || ++seen[$2 >= 2] <= most'; }

# prepare KIND NAME [OPTION...]
prepare() { ocufed prepare "$1" "$out/raw/$2" --labels "$out/raw/$2.csv" --out "$out/$2" "${@:3}"; }

# partition NAME [OPTION...]
partition() { [ -d "$out/$1-sites" ] || ocufed partition "$out/$1" --out "$out/$1-sites" "${@:2}"; }

# simulate RUN STUDY [OPTION...]
simulate() {
    echo "== $1"
    ocufed simulate "${@:2}" --out "$out/runs/$1" --resume --min-cell 1 --set compute.threads=1 \
        --set "data_note=Stand-in photographs and a shortened study. These figures mean nothing."
}

# sites_of NAME: sets `sites` to a --site option for each part of NAME.
sites_of() {
    sites=()
    for folder in "$out/$1-sites"/*; do sites+=(--site "$(basename "$folder")=$folder"); done
}

step_sites() {
    local thesis=(--method otsu --size 900) fundus=$data/fundus faces=$data/faces
    grep -v _R.jpg "$fundus/rahim/labels.csv" | balanced 18 | awk -F, '
        BEGIN { split("CHU de St Etienne,LaTIM - CHU de BREST,Service Ophtalmologie Lariboisière", names) }
        { print $0 "," (NR == 1 ? "department" : names[seen[$2 >= 2]++ % 3 + 1]) }' |
        subset messidor "$fundus/rahim"
    prepare fundus messidor "${thesis[@]}"
    partition messidor --by department

    grep -v _right.jpg "$fundus/odir/labels.csv" | balanced 60 | subset kaggle "$fundus/odir/images"
    prepare fundus kaggle "${thesis[@]}"
    partition kaggle --sites 10 --size-ratio 2

    balanced 12 < "$fundus/aptos/train.csv" | sed '2,$s/,/.jpg,/' | subset aptos "$fundus/aptos/images"
    prepare fundus aptos "${thesis[@]}"

    balanced 120 < "$fundus/odir/labels.csv" | subset odir "$fundus/odir/images"
    prepare fundus odir --size 64
    partition odir --sites 2

    sed -n 1,41p "$faces/labels.csv" | subset faces "$faces/images"
    sed -n 1,13p "$faces/labels.csv" | subset few-faces "$faces/images"
    for name in faces few-faces; do
        prepare face $name
        partition $name --sites 2
    done
    # Other people than the sites', without their labels.
    sed -n '1p;42,49p' "$faces/labels.csv" | subset ffhq "$faces/images"
    ocufed prepare face "$out/raw/ffhq" --out "$out/ffhq"
}

# ResNet-50 runs at its published 900 px here, on 12 photographs.
step_references() {
    simulate dr-messidor-reference dr-messidor-reference --set train.rounds=1 --set train.batch_size=2 \
        --site "messidor=$out/messidor-sites/chu-de-st-etienne" --set 'external=[]'
    simulate dr-kaggle-reference dr-kaggle-reference --set train.rounds=1 --set model.size=64 \
        --site "kaggle=$out/kaggle" --site "aptos=$out/aptos"
}

# federations DATA OTHER [OPTION...]: two rounds, so that the second has SCAFFOLD's variates to use.
federations() {
    for preset in "dr-$1" "dr-$1-arriving"; do
        simulate "$preset" "$preset" "${@:3}" --site "aptos=$out/aptos" \
            --init "$out/runs/dr-$2-reference/models/one-place/fold-0.safetensors" \
            --set model.size=64 --set train.rounds=2 --set train.local_epochs=1
    done
}

step_messidor() {
    sites_of messidor
    federations messidor kaggle "${sites[@]}"
}

# The largest and the smallest of the ten sites, since each takes a process and about 1 GB.
step_kaggle() {
    federations kaggle messidor --set 'sites=[site-01, site-10]' \
        --site "site-01=$out/kaggle-sites/site-01" --site "site-10=$out/kaggle-sites/site-10"
}

# `predict` on the raw photographs must give the AUC that the run measured on the prepared ones.
step_predictions() {
    rm -f "$out/predictions.csv"
    ocufed predict "$out/runs/dr-messidor/models/fedavg/fold-0.safetensors" "$out/raw/aptos" \
        --out "$out/predictions.csv"
    python - "$out" <<'PYTHON'
import os
import sys

import pandas as pd
from sklearn.metrics import roc_auc_score

os.chdir(sys.argv[1])
scores = pd.read_csv("predictions.csv", index_col="image")["score"]
manifest = pd.read_csv("aptos/manifest.csv")
found = roc_auc_score(manifest["label"] >= 2, scores[manifest["source"]])
rows = pd.read_csv("runs/dr-messidor/metrics.csv")
measured = rows.query("arm == 'fedavg' and site == 'aptos' and metric == 'auc'")["value"].iloc[0]
print(f"AUC on aptos: {found:.4f} from predict, {measured:.4f} in the run")
sys.exit(0 if abs(found - measured) <= 0.002 else "They differ by more than 0.002.")
PYTHON
}

# fedted RUN SITE [OPTION...]
fedted() {
    sites_of "$2"
    simulate "$1" fedted "${sites[@]}" --set 'task.labels=[neutral, smiling]' \
        --set train.rounds=1 --set train.local_epochs=1 --set 'arms.*.personalize.epochs=1' \
        --set pretrain.rounds=1 --set pretrain.local_epochs=1 --set pretrain.warmup_epochs=0 "${@:3}"
}

step_fedted() {
    local small=()
    for arm in vit-{local,federated} vit-mae-{local,federated,ffhq-local}; do
        small+=(--set "arms.$arm.model={name: tiny_vit, pretrained: false}")
    done
    fedted fedted faces --public "ffhq=$out/ffhq" --set pretrain.public.epochs=1 \
        --set evaluation.folds=2 --set model.size=64 "${small[@]}"
}

# ResNet-18 at 512 px and ViT-B, with its decoder, at 224 px, on 12 photographs.
step_fedted_full_size() {
    local without=()
    for arm in {resnet18,ensemble,vit,vit-mae,vit-mae-ffhq,simclr,simclr-ffhq}-local vit-federated; do
        without+=(--set "arms.$arm=null")
    done
    fedted fedted-full-size few-faces --set evaluation.folds=1 "${without[@]}"
}

# Federated MAE and SimCLR must each lower their loss on the validation images.
step_pretraining() {
    sites_of odir
    simulate fundus-pretraining "$examples/fundus-pretraining.yaml" "${sites[@]}"
    python - "$out/runs/fundus-pretraining" <<'PYTHON'
import sys
from pathlib import Path

from ocufed.study.plan import plan_study
from ocufed.study.records import read_run
from ocufed.updates.weighting import mean_loss

record = read_run(Path(sys.argv[1]))
for key, phase in plan_study(record.study).phases.items():
    if phase.kind == "pretrain":
        losses = [mean_loss(each.validation.values()) for each in record.phases[key].rounds]
        print(f"{phase.method}, validation loss by round:", *(f"{loss:.3f}" for loss in losses))
        if losses[-1] >= losses[0]:
            sys.exit("It did not fall.")
PYTHON
}

for step in "$@"; do "step_$step"; done
