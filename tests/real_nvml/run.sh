#!/bin/bash
# Usage: run.sh [ARGUMENTS OF THE TEST BINARY]
#
# Runs the monitor on NVIDIA's own NVML, 535 and 550, over the stand-in for the kernel module.
# Sets up both, and HTCondor 25, from Debian, once. Needs root on x86-64.
set -euo pipefail
cd "$(dirname "$0")/../.."

for branch in 535 550; do
    tests/real_nvml/setup.sh "$branch" >/dev/null
done
tests/pool/setup-root.sh forky >/dev/null

# The tests mostly wait, so many run at once.
exec cargo test --test real_nvml -- --test-threads "${TESTS_AT_ONCE:-20}" "$@"
