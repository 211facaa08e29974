#!/bin/bash
# Usage: last-release.sh
#
# Builds the last release from this repository's history, once, and prints the program's path.
# The upgrade tests start from it. A shallow clone lacks the commit.
set -euo pipefail
cd "$(dirname "$0")/../.."

commit=4307446
program=$(realpath -m "${CONDOR_TEST_CACHE:-/var/cache/condor-gpu-monitor}/release-$commit")

if [[ ! -x $program ]]; then
    mkdir -p "${program%/*}"
    exec 9>"$program.lock"
    flock 9
    if [[ ! -x $program ]]; then
        source=$(mktemp -d)
        trap 'rm -rf "$source"' EXIT
        git archive "$commit" | tar -x -C "$source"
        (cd "$source" && cargo build --quiet --release --locked --target-dir target) >&2
        install "$source/target/release/condor_gpu_monitor" "$program.partial"
        mv "$program.partial" "$program"
    fi
fi
echo "$program"
