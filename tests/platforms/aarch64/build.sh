#!/bin/bash
# Usage: build.sh
#
# Builds the Arm packages into dist/, and lays out in target/tmp/aarch64 what main.rs runs: the
# unpacked .deb, the fake driver, respawn.rs, the emulator and glibc.
set -euo pipefail
cd "$(dirname "$0")/../../.."

packaging=$(tests/node/setup-packaging.sh)
tools=$(tests/platforms/aarch64/setup.sh)
target_dir=$(realpath -m "${CARGO_TARGET_DIR:-target}")
out=$target_dir/tmp/aarch64
export PATH=$tools/bin:$packaging:$PATH
unset RUSTC
# A build for x86-64 may run beside this one, and each writes its linker's wrappers.
export CARGO_ZIGBUILD_CACHE_DIR=$tools/zigbuild

# Usage: library SOURCE OUTPUT
library() {
    rustc --target aarch64-unknown-linux-gnu -Clinker="$out/cc" --edition=2024 --crate-type=cdylib \
        -O -Cpanic=abort -Cstrip=debuginfo --cap-lints=allow --cfg 'build="current"' "$1" -o "$2"
}

rm -rf "$out"
mkdir -p "$out/lib"
deb=$(CARGO_TARGET_DIR=$target_dir/oldest-rust packaging/build.sh aarch64 | grep '\.deb$')
dpkg-deb --extract "$deb" "$out/deb"

install /dev/stdin "$out/cc" <<'END'
#!/bin/sh
exec cargo-zigbuild zig cc -- -target aarch64-linux-gnu.2.28 "$@"
END
library tests/platforms/aarch64/respawn.rs "$out/respawn.so"
library tests/fake_driver/lib.rs "$out/lib/libnvidia-ml.so.1"
# With one inode the loader maps one copy.
ln "$out/lib/libnvidia-ml.so.1" "$out/lib/libcuda.so.1"
ln -s "$tools/usr/bin/qemu-aarch64-static" "$out/qemu"
ln -s "$tools/aarch64-conda-linux-gnu/sysroot" "$out/glibc"
