#!/bin/bash
# Usage: setup.sh
#
# Fetches the oldest Rust that we support with its standard library for Arm, Arm's glibc 2.28 and
# qemu-user, once, and prints the folder that holds them. Needs root on Debian, and micromamba.
set -euo pipefail
cd "$(dirname "$0")/../../.."

rust=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
folder=$(realpath -m "${CONDOR_TEST_CACHE:-/var/cache/condor-gpu-monitor}/aarch64-$rust")

fetch() {
    micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$folder" \
        "rust=$rust" "rust-std-aarch64-unknown-linux-gnu=$rust" sysroot_linux-aarch64=2.28
    # Unpacked and not installed, since the package would register itself with binfmt_misc.
    cd "$folder"
    apt-get update -qq
    apt-get download -qq -o APT::Sandbox::User=root qemu-user-static
    dpkg-deb --fsys-tarfile qemu-user-static_*.deb | tar -x ./usr/bin/qemu-aarch64-static
    rm qemu-user-static_*.deb
}

if [[ ! -e $folder/.complete ]]; then
    rm -rf "$folder"
    fetch >&2
    touch "$folder/.complete"
fi
echo "$folder"
