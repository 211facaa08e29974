#!/bin/bash
# Usage: build.sh
#
# Builds the zip into dist/, and lays out in target/tmp/windows what main.rs runs: the unpacked zip,
# the fake driver, the stand-in and Wine. Has clippy check all three programs for Windows.
set -euo pipefail
cd "$(dirname "$0")/../../.."

readonly TARGET=x86_64-pc-windows-gnu
tools=$(tests/platforms/windows/setup.sh)
target_dir=$(realpath -m "${CARGO_TARGET_DIR:-target}")
out=$target_dir/tmp/windows
# The other builds with the oldest Rust have compiled the procedural macros there already.
export PATH=$tools/bin:$PATH CARGO_TARGET_DIR=$target_dir/oldest-rust
unset RUSTC

# Compiles and checks in one go. Cargo would first build every test's dependencies for Windows.
compile() {
    clippy-driver --target "$TARGET" --edition=2024 -Copt-level=1 -Cstrip=symbols \
        -D warnings -D unsafe_op_in_unsafe_fn -D clippy::undocumented_unsafe_blocks "$@"
}

rm -rf "$out"
mkdir -p "$out"
zip=$(packaging/build.sh windows)
unzip -q "$zip" -d "$out"
mv "$out"/condor-gpu-monitor-* "$out/zip"
compile tests/fake_driver/lib.rs --crate-type=cdylib --cfg 'build="current"' -o "$out/nvml.dll"
compile tests/platforms/windows/stand_in/main.rs -o "$out/stand_in.exe"
ln -s "$tools" "$out/tools"
# `cargo clippy` could find the clippy of rustup, which has no standard library for Windows.
cargo-clippy clippy --quiet --locked --release --target "$TARGET" --bin condor_gpu_monitor \
    -- -D warnings
