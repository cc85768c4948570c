#!/usr/bin/env bash
# The stand-in face study of docs/presets/fedted.md: smiling against neutral, at two sites, in five folds.
#
#   scripts/face-study.sh DATA OUT [OPTION...]
#
# DATA holds faces/images and faces/labels.csv. Options go to `ocufed simulate`, for example --resume.
set -euo pipefail
data=${1:?Give the data folder and a folder for the results.}
out=${2:?Give a folder for the results.}
shift 2

ocufed prepare face "$data/faces/images" --labels "$data/faces/labels.csv" --out "$out/faces"
[ -d "$out/sites" ] || ocufed partition "$out/faces" --sites 2 --out "$out/sites"
# Each site has four validation patients, and the usual minimum cell of five would withhold their losses.
ocufed simulate "$(dirname "$0")/../examples/face-study.yaml" --out "$out/run" \
    --site "site-1=$out/sites/site-1" --site "site-2=$out/sites/site-2" \
    --min-cell 4 --set compute.threads=1 "$@"

python - "$out" <<'PYTHON'
import sys
from pathlib import Path

import cv2
import pandas as pd
from sklearn.metrics import roc_auc_score

out = Path(sys.argv[1])
rows = pd.read_csv(out / "run/metrics.csv", dtype={"fold": str})
rows = rows[(rows["metric"] == "auc") & rows["fold"].str.isdigit() & rows["site"].str.startswith("site-")]
print("\nAUC over the folds")
print(rows.groupby(["arm", "model", "site"], sort=False)["value"].agg(["mean", "std"]).round(3))

manifest = pd.read_csv(out / "faces/manifest.csv")
crops = [cv2.imread(str(out / "faces" / image), cv2.IMREAD_GRAYSCALE) for image in manifest["image"]]
print("\nAUC of sharpness alone: the mean absolute Laplacian of the crop's middle third")
for size in (512, 224, 128, 112):
    small = (cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA) for crop in crops)
    sharpness = [abs(cv2.Laplacian(each[size // 3 : -size // 3], cv2.CV_32F)).mean() for each in small]
    print(f"{size} px: {roc_auc_score(manifest['label'] == 'smiling', sharpness):.2f}")
PYTHON
