# Sourced by demo.sh and test.sh: installs what is missing, and puts .venv first on the PATH.
# Usage: . setup.sh EXTRAS [DEBIAN_PACKAGE ...]
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
extras=$1
shift

install_debian_packages() {
  command -v apt-get >/dev/null || return 0
  # Ubuntu 24.04 installs libglib2.0-0 under another name, which provides the old one.
  present=" $(dpkg-query -W -f '${db:Status-Abbrev} ${Package} ${Provides}\n' | grep '^ii' | tr ',\n' '  ') "
  missing=()
  for package in "$@"; do
    [[ $present == *" $package "* ]] || missing+=("$package")
  done
  if [ ${#missing[@]} -gt 0 ]; then
    echo "Installing ${missing[*]}"
    [ "$(id -u)" = 0 ] && sudo= || sudo=sudo
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
  fi
}

"${PYTHON:-python3}" -c 'import ensurepip' 2>/dev/null || install_debian_packages python3-venv
if [ ! -x "$root/.venv/bin/pip" ]; then
  for python in "${PYTHON:-python3}" python3.12 python3.11 ""; do
    [ -n "$python" ] || { echo "Ocufed needs Python 3.11 or 3.12. Install one, or name it in PYTHON." >&2; exit 1; }
    "$python" -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))' 2>/dev/null && break
  done
  "$python" -m venv "$root/.venv"
fi
export PATH="$root/.venv/bin:$PATH"

stamp="$root/.venv/installed$extras"
wanted=$(cat "$root/requirements.txt" "$root/pyproject.toml" | cksum)
install_python_packages() {
  [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ] || return 0
  echo "Installing Ocufed and its dependencies into $root/.venv (several GB)"
  pip install --quiet --disable-pip-version-check --no-compile --editable "$root$extras"
  # pip would compile on one core. Some packages hold files that are not meant to compile.
  python -m compileall -qq -j 0 "$root/.venv/lib" || true
  echo "$wanted" >"$stamp"
}

# Side by side, since each takes minutes. OpenCV loads the first two packages.
install_debian_packages libgl1 libglib2.0-0 "$@" >&2 | install_python_packages
