#!/bin/bash
# Usage: setup.sh 535|550
#
# Unpacks that branch of NVIDIA's NVML and nvidia-smi from Debian's non-free into the cache, once,
# and prints their folder. Nothing is installed, and the host's own sources stay as they are.
set -euo pipefail

branch=${1:-}
case $branch in
535) suite=bookworm ;;
550) suite=trixie ;;
*)
    echo "usage: $0 535|550" >&2
    exit 2
    ;;
esac
folder=$(realpath -m "${CONDOR_TEST_CACHE:-/var/cache/condor-gpu-monitor}/nvidia-$branch")

debian_mirror() {
    # shellcheck disable=SC2016 # The variable is apt's.
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

fetch() {
    local work=$folder.partial package
    local apt=(apt-get -qq -o APT::Sandbox::User=root -o Dir::Etc::SourceList="$work/sources.list"
        -o Dir::Etc::SourceParts=- -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work")
    [[ -n $(debian_mirror) ]] || apt-get update -qq
    rm -rf "$work"
    mkdir -p "$work"/{lists/partial,kept}
    cd "$work"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) $suite non-free" >sources.list
    "${apt[@]}" update
    "${apt[@]}" download libnvidia-ml1 nvidia-smi
    # The pattern fails if the suite has moved on to another branch.
    for package in {libnvidia-ml1,nvidia-smi}_"$branch".*.deb; do
        dpkg-deb --extract "$package" root
    done
    cp -L root/usr/lib/*/nvidia/current/libnvidia-ml.so.1 root/usr/lib/nvidia/current/nvidia-smi kept
    mv -T kept "$folder"
    cd /
    rm -rf "$work"
}

if [[ ! -d $folder ]]; then
    umask 022
    mkdir -p "${folder%/*}"
    exec 9>"$folder.lock"
    flock 9
    if [[ ! -d $folder ]]; then
        fetch >&2
    fi
fi
echo "$folder"
