#!/usr/bin/env bash
# The CUDA tests and benchmarks, on synthetic data and random weights, so with no network. Needs `.[dev]`.
#
#   scripts/gpu.sh OUT [DEVICE]      DEVICE is cuda; cpu rehearses the script itself
set -uo pipefail
out=$(realpath -m "${1:?Give a new folder for the results.}") device=${2:-cuda}
cd "$(dirname "$0")/.."
[ "$device" = cpu ] || python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' ||
  { echo "PyTorch finds no CUDA device. \`ocufed site check\` says why." >&2; exit 1; }
mkdir -p "$out" && rm -f "$out/failed"

# Every step runs, so that one failure hides no other. The limits add up to under ten minutes.
step() { timeout "$@" 2>&1 | tee -a "$out/log" || echo "FAILED: ${*:2}" | tee -a "$out/failed"; }
step 240 python -m pytest -q tests/training -k "$device" &
step 240 python -m ocufed demo --out "$out/demo"
wait
step 100 python benchmarks/features.py --repeats 1 --images 256
sites=$out/demo/prepared
step 240 python benchmarks/federation/run.py --out "$out/rounds" --only bare --only ocufed --repeats 1 \
  --site "north=$sites/north" --site "south=$sites/south" --site "aptos=$sites/coast" \
  --set 'sites=[north, south]' --set model.pretrained=false --set "compute.device=$device"
[ ! -e "$out/failed" ]
