#!/bin/bash
# Usage: setup-packaging.sh
#
# Installs what packaging/build.sh needs besides Rust, once, and prints the folder to put on the
# PATH for it. Needs root.
set -euo pipefail

folder=${CONDOR_TEST_CACHE:-/var/cache/condor-gpu-monitor}/zigbuild
packages=(binutils python3-venv rpm)
export DEBIAN_FRONTEND=noninteractive

if ! dpkg --status "${packages[@]}" &>/dev/null; then
    apt-get update -qq >&2
    apt-get install -qq --no-install-recommends --no-upgrade "${packages[@]}" >&2
fi
if [[ ! -e $folder/.complete ]]; then
    rm -rf "$folder"
    python3 -m venv "$folder"
    "$folder/bin/pip" install --quiet --disable-pip-version-check \
        cargo-zigbuild==0.24.1 ziglang==0.17.1 >&2
    touch "$folder/.complete"
fi
echo "$folder/bin"
