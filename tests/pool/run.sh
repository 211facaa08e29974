#!/bin/bash
# Usage: run.sh [ARGUMENTS OF THE TEST BINARY]
#
# Sets up HTCondor 25 and 23.9 from Debian, once, and runs the pool tests. Needs root.
# `run.sh --ignored --nocapture` prints the comparison with the stock monitor instead.
set -euo pipefail
cd "$(dirname "$0")/../.."

for suite in forky trixie; do
    tests/pool/setup-root.sh "$suite" >/dev/null
done
# A pool mostly waits for its jobs, so many run at once.
exec cargo test --test pool -- --test-threads "${POOLS_AT_ONCE:-10}" "$@"
