#!/usr/bin/env bash
# Runs a command in a network namespace that has loopback alone, as in a hospital without internet access.
set -euo pipefail
[ "$(id -u)" = 0 ] && flags=-n || flags=-rn
exec unshare "$flags" sh -c 'PATH="$PATH:/usr/sbin:/sbin"; ip link set lo up && exec "$@"' sh "$@"
