#!/usr/bin/env bash
# Sets up what is missing, and runs `ocufed demo` with these arguments.
set -euo pipefail
. "$(dirname "$0")/setup.sh" ""
exec ocufed demo "$@"
