#!/bin/bash
# Usage: setup.sh
#
# Makes a folder with the oldest Rust that we support and its standard library for Windows, MinGW's
# linker, zip and a small Wine, once, and prints its path. Needs root on x86-64 Debian 12, and
# micromamba.
set -euo pipefail
cd "$(dirname "$0")/../../.."

readonly TARGET=x86_64-pc-windows-gnu
# The parts of Windows that the programs need. Without its services, Wine starts in a tenth
# of a second.
readonly SYSTEM=(
    {advapi32,apisetschema,gdi32,imm32,kernel32,kernelbase,msvcrt,ntdll,sechost}.dll
    {ucrtbase,user32,userenv,version,win32u,ws2_32}.dll
)
rust=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
folder=$(realpath -m "${CONDOR_TEST_CACHE:-/var/cache/condor-gpu-monitor}/windows-$rust")

# Usage: unpack FOLDER PACKAGE...
unpack() (
    mkdir "$1"
    cd "$1"
    apt-get download -qq -o APT::Sandbox::User=root "${@:2}"
    for package in *.deb; do
        dpkg-deb --extract "$package" .
        rm "$package"
    done
)

get_rust() {
    micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$folder" \
        "rust=$rust" "rust-src=$rust"
}

get_tools() {
    unpack tools gcc-mingw-w64-x86-64-win32 binutils-mingw-w64-x86-64 mingw-w64-x86-64-dev zip unzip
    ln -s ../tools/usr/bin/{zip,unzip,x86_64-w64-mingw32-{as,dlltool,objdump}} bin
    ln -s ../tools/usr/bin/x86_64-w64-mingw32-gcc-win32 bin/x86_64-w64-mingw32-gcc
}

# Neither conda-forge nor Debian has what `rustup target add` would fetch, so this builds it.
build_standard_library() (
    library=$folder/lib/rustlib/$TARGET/lib
    # The release is optimized again from the bitcode, so more effort here would only cost time.
    export RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Cembed-bitcode=yes CARGO_PROFILE_RELEASE_OPT_LEVEL=1
    cargo new --quiet --lib --vcs none empty
    cargo build --quiet --release -Zbuild-std=std,panic_unwind --target "$TARGET" \
        --manifest-path empty/Cargo.toml --target-dir empty/target
    mkdir -p "$library"
    mv "empty/target/$TARGET"/release/deps/*.rlib "$library"
    rm -r empty "$library"/libempty-*
    for object in rsbegin rsend; do
        rustc --target "$TARGET" --emit=obj -o "$library/$object.o" \
            "lib/rustlib/src/rust/library/rtstartup/$object.rs"
    done
)

# Unpacked and not installed, which would bring a hundred packages for sound, cameras and screens.
# The links are relative, so that the folder also works where a pool mounts it.
get_wine() (
    dlls=usr/lib/x86_64-linux-gnu/wine/x86_64-windows
    unpack wine wine64 libwine libunwind8 libz-mingw-w64
    cd wine
    mkdir system
    mv "${SYSTEM[@]/#/$dlls/}" usr/x86_64-w64-mingw32/lib/zlib1.dll system
    rm -r "$dlls"
    mv system "$dlls"
    ln -sf wineserver64 usr/lib/wine/wineserver
    ln -s "$dlls" system32
    # Rust's standard library needs this one, which Wine 8 lacks.
    printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >random.def
    x86_64-w64-mingw32-gcc -shared -nostdlib -Wl,--entry=0 random.def -o "$dlls/bcryptprimitives.dll"
    rm random.def
    # Wine runs these for services and a desktop, which nothing here needs. They exit at once.
    for program in wineboot explorer; do
        x86_64-w64-mingw32-gcc -nostdlib -Wl,--entry=ExitProcess -lkernel32 -o "$dlls/$program.exe"
    done
)

make_all() {
    get_rust
    cd "$folder"
    export PATH=$folder/bin:$PATH
    unset RUSTC
    apt-get update -qq
    get_tools
    get_wine
    build_standard_library
}

if [[ ! -e $folder/.complete ]]; then
    rm -rf "$folder"
    make_all >&2
    touch "$folder/.complete"
fi
echo "$folder"
