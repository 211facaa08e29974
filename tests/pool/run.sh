#!/bin/bash
# Usage: run.sh [ARGUMENTS OF THE TEST BINARY]
#
# Sets up HTCondor 25 and 23.9 from Debian, once, and runs the pool tests. Needs root.
# `run.sh --ignored --nocapture` prints the comparison with the stock monitor instead, and
# `run.sh streams:: --show-output` the counts of accurate records.
set -euo pipefail
cd "$(dirname "$0")/../.."

for suite in forky trixie; do
    tests/pool/setup-root.sh "$suite" >/dev/null
done
tests/pool/last-release.sh >/dev/null

chosen=$(cargo test --quiet --test pool -- --list "$@" | sed -n 's/: test$//p')
if [[ -z $chosen ]]; then
    echo "$0: no test matches" >&2
    exit 2
fi
skip_streams=() skip_others=()
for name in $chosen; do
    case $name in
    streams::*) skip_streams+=(--skip "$name") ;;
    *) skip_others+=(--skip "$name") ;;
    esac
done

status=0
output=$(mktemp)
trap 'rm "$output"' EXIT

# Usage: run THREADS ARGUMENTS...
run() {
    cargo test --test pool -- --test-threads "$@" | tee -a "$output" || status=$?
}

# A pool mostly waits for its jobs, so many run at once.
if ((${#skip_others[@]})); then
    run "${POOLS_AT_ONCE:-15}" "${skip_streams[@]}" "$@"
fi
# A stream of short jobs keeps a core busy, and would make the other pools late.
if ((${#skip_streams[@]})); then
    run "${STREAMS_AT_ONCE:-2}" "${skip_others[@]}" "$@"
fi
# A failed test is followed by pages of its pool's logs, so the causes are repeated last.
sed -n '/^thread .* panicked at /,+3p' "$output"
exit "$status"
