#!/bin/bash
# Usage: check-glibc.sh BINARY VERSION
#
# Fails if BINARY needs a glibc newer than VERSION, or any library that is not part of glibc.
set -euo pipefail
export LC_ALL=C

if (($# != 2)); then
    echo "usage: $0 BINARY VERSION" >&2
    exit 2
fi
binary=$1 limit=$2

fail() {
    echo "$0: $binary $1" >&2
    exit 1
}

# Names such as GLIBC_ABI_DT_RELR sort after every number, and so fail too.
newest=$(readelf --version-info --wide "$binary" | sed -n 's/.*Name: GLIBC_\([^ ]*\).*/\1/p' | sort -V | tail -n 1)
if [[ -z $newest ]]; then
    fail "has no glibc symbol versions"
elif ! printf '%s\n' "$newest" "$limit" | sort -V --check=quiet; then
    fail "needs glibc $newest, and the limit is $limit"
fi

for library in $(readelf --dynamic "$binary" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'); do
    case $library in
    libc.so.* | libm.so.* | libdl.so.* | libpthread.so.* | librt.so.* | libutil.so.* | ld-linux*) ;;
    *) fail "needs $library, which is not part of glibc" ;;
    esac
done
echo "${binary##*/} needs glibc $newest"
