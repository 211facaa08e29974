#!/bin/bash
# Usage: setup-root.sh
#
# Makes the guest's disk, once, and prints the folder that holds it. That folder is a Debian root
# with HTCondor 25, systemd, Docker, Apptainer, a kernel and QEMU. Needs root and micromamba.
set -euo pipefail
cd "$(dirname "$0")/../.."

# A change to this script makes a new root.
version=$(sha256sum tests/node/setup-root.sh | cut -c -8)
root=$(realpath -m "${CONDOR_TEST_CACHE:-/var/cache/condor-gpu-monitor}/node-$version")
export DEBIAN_FRONTEND=noninteractive LC_ALL=C PATH=$PATH:/usr/sbin:/sbin

# Usage: install_packages ROOT PACKAGES...
# An interrupted build must leave no mount or process behind.
install_packages() {
    # shellcheck disable=SC2016
    unshare --mount --pid --fork --kill-child chroot "$1" sh -ec '
        mount -t proc proc /proc
        apt-get update
        apt-get install -y --no-install-recommends "$@"
        apt-get clean' sh "${@:2}"
}

build() {
    local new=$root.partial pool_root
    pool_root=$(tests/pool/setup-root.sh forky)
    rm -rf --one-file-system "$new" "$new.img"
    cp -a "$pool_root" "$new"
    install_packages "$new" linux-image-cloud-amd64 tiny-initramfs systemd-sysv dbus kmod \
        docker.io docker-cli busybox-static
    micromamba create --quiet --yes --override-channels --channel conda-forge --always-copy \
        --prefix "$new/opt/apptainer" --relocate-prefix /opt/apptainer apptainer
    mke2fs -q -t ext4 -O ^has_journal -d "$new" "$new.img" 8G
    # The host's own QEMU packages can conflict with those that it has already.
    install_packages "$new" qemu-system-x86
    mv "$new.img" "$new/disk.img"
    mv -T "$new" "$root"
}

if [[ ! -d $root ]]; then
    if ((EUID != 0)); then
        echo "$0: making $root needs root" >&2
        exit 1
    fi
    if ! command -v micromamba >/dev/null; then
        echo "$0: Apptainer comes from conda-forge, which needs micromamba" >&2
        exit 1
    fi
    umask 022
    mkdir -p "${root%/*}"
    exec 9>"$root.lock"
    flock 9
    if [[ ! -d $root ]]; then
        if ! command -v mke2fs >/dev/null; then
            apt-get update >&2
            apt-get install -y --no-install-recommends e2fsprogs >&2
        fi
        build >&2
    fi
fi
echo "$root"
