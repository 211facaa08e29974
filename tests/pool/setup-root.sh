#!/bin/bash
# Usage: setup-root.sh forky|trixie
#
# Makes a Debian root with HTCondor in it (forky has 25.x, trixie has 23.9), once,
# and prints its path. Forky also gets amd-smi and libfaketime. Needs root.
set -euo pipefail

suite=${1:-}
if [[ $suite != forky && $suite != trixie ]]; then
    echo "usage: $0 forky|trixie" >&2
    exit 2
fi
root=$(realpath -m "${CONDOR_TEST_CACHE:-/var/cache/condor-gpu-monitor}/$suite")
export DEBIAN_FRONTEND=noninteractive LC_ALL=C PATH=$PATH:/usr/sbin:/sbin

build() {
    local new=$root.partial
    if ! command -v debootstrap; then
        apt-get update
        apt-get install -y --no-install-recommends debootstrap
    fi
    rm -rf --one-file-system "$new"
    # The script for sid also serves suites that are newer than this debootstrap.
    isolated debootstrap --variant=minbase "$suite" "$new" "" sid
    install -m 755 /dev/stdin "$new/usr/sbin/policy-rc.d" <<<$'#!/bin/sh\nexit 101'
    echo force-unsafe-io >"$new/etc/dpkg/dpkg.cfg.d/unsafe-io"
    apt-config dump | sed -n '/^Acquire::Check-/p' >"$new/etc/apt/apt.conf.d/99host"
    cp /etc/hosts "$new/etc/hosts"
    isolated chroot "$new" sh -ec '
        mount -t proc proc /proc
        apt-get update
        apt-get install -y --no-install-recommends condor iproute2 procps
        apt-get clean
        useradd --create-home submitter'
    mv -T "$new" "$root"
}

# Pools may be running on this root, so nothing that it has is upgraded unless these need it.
add_extras() {
    isolated chroot "$root" sh -ec '
        mount -t proc proc /proc
        dpkg --configure -a
        apt-get update
        apt-get install -y --no-install-recommends --no-upgrade amd-smi libfaketime
        apt-get clean
        touch /etc/has-amd-smi-and-faketime'
}

lacks_extras() {
    [[ $suite == forky && ! -e $root/etc/has-amd-smi-and-faketime ]]
}

# An interrupted build must leave no mount or process behind.
isolated() {
    unshare --mount --pid --fork --kill-child "$@"
}

if [[ ! -d $root ]] || lacks_extras; then
    if ((EUID != 0)); then
        echo "$0: making $root needs root" >&2
        exit 1
    fi
    umask 022
    mkdir -p "${root%/*}"
    exec 9>"$root.lock"
    flock 9
    if [[ ! -d $root ]]; then
        build >&2
    fi
    if lacks_extras; then
        add_extras >&2
    fi
fi
echo "$root"
