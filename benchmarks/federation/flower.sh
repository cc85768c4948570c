#!/usr/bin/env bash
# Makes Flower's own environment, whose protobuf and numpy do not fit ours. It borrows this one's torch and MONAI.
set -euo pipefail
folder=${1:-.venv/flower}
python -m venv "$folder"
"$folder/bin/pip" install --quiet 'flwr[simulation]==1.42.0'
packages='import site; print(site.getsitepackages()[0])'
python -c "$packages" >"$("$folder/bin/python" -c "$packages")/borrowed.pth"
