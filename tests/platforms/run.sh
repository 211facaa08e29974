#!/bin/bash
# Usage: run.sh [--built] aarch64|windows [ARGUMENTS OF THE TEST BINARY]
#
# Builds the release for another platform, and tests it in an emulator over the fake driver. With
# --built, it tests what PLATFORM/build.sh has built before. Needs root on x86-64 Debian, and
# micromamba.
set -euo pipefail
cd "$(dirname "$0")/../.."

built=false
if [[ ${1:-} == --built ]]; then
    built=true
    shift
fi
platform=${1:-}
if [[ ! -x tests/platforms/$platform/build.sh ]]; then
    echo "usage: $0 [--built] aarch64|windows [ARGUMENTS OF THE TEST BINARY]" >&2
    exit 2
fi
shift

if [[ $(cargo test --quiet --locked --test "$platform" -- --list "$@") != *': test'* ]]; then
    echo "$0: no test matches" >&2
    exit 2
fi
$built || "tests/platforms/$platform/build.sh"
cargo test --locked --test "$platform" -- "$@"
