#!/usr/bin/env bash
# Sets up what is missing, and runs pytest with these arguments.
set -euo pipefail
. "$(dirname "$0")/setup.sh" "[dev]" chromium iproute2 git texlive-latex-base texlive-latex-recommended poppler-utils
cd "$root"

# Fetched now, because the tests run without a network. Those that need weights skip without them.
export OCUFED_WEIGHTS=${OCUFED_WEIGHTS:-$root/.venv/weights}
ocufed weights resnet18 resnet50 dinov2_small dinov2_small_registers vit_base_mae --out "$OCUFED_WEIGHTS" >/dev/null || true

export OMP_NUM_THREADS=1
command=(pytest -n 2 --dist loadgroup "$@")
if scripts/offline.sh true 2>/dev/null; then
  exec scripts/offline.sh "${command[@]}"
fi
echo "This machine allows no network namespace, so the tests that need one will skip."
exec "${command[@]}"
