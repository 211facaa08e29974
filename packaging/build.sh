#!/bin/bash
# Usage: build.sh [x86_64|aarch64|windows]
#
# Builds a .deb, an .rpm and a tarball into dist/, by default for this machine's architecture, and
# prints their paths. They hold one build of the monitor and its hardware check that runs on
# glibc 2.28 (EL8) and later. The other architecture's packages stay. Does not need root.
# For `windows` it builds a zip with the monitor for x86-64.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

readonly NAME=condor-gpu-monitor PROGRAM=condor_gpu_monitor CHECK=condor_gpu_monitor_check GLIBC=2.28
readonly WINDOWS_CONFIG=90-gpu-monitor-windows.conf

fail() {
    echo "$0: $1" >&2
    exit 1
}

# Reads lines that name a tool and say how to get it, and prints those of the missing ones.
missing_tools() {
    local tool remedy
    while read -r tool remedy; do
        command -v "$tool" >/dev/null || echo "  $tool: $remedy"
    done
}

missing_for_linux() {
    missing_tools <<'END'
cargo install Rust
cargo-zigbuild pip install cargo-zigbuild
dpkg-deb install the package dpkg
rpmbuild install the package rpm (Debian) or rpm-build (EL)
readelf install the package binutils
tar install the package tar
gzip install the package gzip
END
    if ! command -v zig >/dev/null && ! python3 -m ziglang version &>/dev/null; then
        echo "  zig: pip install ziglang"
    fi
}

missing_for_windows() {
    missing_tools <<'END'
cargo install Rust
x86_64-w64-mingw32-gcc install the package gcc-mingw-w64-x86-64-win32 (Debian) or mingw64-gcc (EL)
zip install the package zip
END
}

check_tools() {
    local missing
    missing=$(
        if [[ $arch == windows ]]; then missing_for_windows; else missing_for_linux; fi
        if [[ ! -d $("${RUSTC:-rustc}" --print target-libdir --target "$target" 2>/dev/null) ]]; then
            echo "  Rust's standard library for $arch: rustup target add $target"
        fi
    )
    [[ -z $missing ]] || fail "these tools are missing:"$'\n'"$missing"
}

fill_in() {
    sed -e "s|@VERSION@|${version//-/\~}|" -e "s|@GLIBC@|$GLIBC|" -e "s|@DEB_ARCH@|$deb_arch|" "$1"
}

generate() {
    cargo run --quiet --locked --example generate -- "$1"
}

# Copies stdin to a file, making its folders.
put() {
    install -D -m 644 /dev/stdin "$1"
}

# Usage: stage_manual FOLDER
stage_manual() {
    local file
    put "$1/LICENSE" <LICENSE
    for file in README.md CHANGELOG.md docs/*.md; do
        # Links that lead out of the manual would be dead in a package, and become plain text.
        sed -E 's#\[([^]]*)\]\((\.\./[^)]*|dev/[^)]*|CONTRIBUTING\.md|LICENSE)\)#\1#g' "$file" | put "$1/$file"
    done
}

# Lays out what all three packages hold, as bin/, etc/ and share/.
stage() {
    local share=$tree/share file
    install -D -m 755 -t "$tree/bin" "${binaries[@]}"
    put "$tree/etc/condor/config.d/90-gpu-monitor.conf" <condor-config/90-gpu-monitor.conf
    find condor-config -type f ! -name 90-gpu-monitor.conf ! -name "$WINDOWS_CONFIG" -printf '%P\n' |
        while read -r file; do
            put "$share/$NAME/$file" <"condor-config/$file"
        done
    install -D -m 644 -t "$share/$NAME/monitoring" monitoring/*
    stage_manual "$share/doc/$NAME"
    generate man | gzip -9n | put "$share/man/man1/$PROGRAM.1.gz"
    generate man-check | gzip -9n | put "$share/man/man1/$CHECK.1.gz"
    generate bash | put "$share/bash-completion/completions/$PROGRAM"
    generate zsh | put "$share/zsh/site-functions/_$PROGRAM"
    generate fish | put "$share/fish/vendor_completions.d/$PROGRAM.fish"
}

system_root() {
    mkdir -p "$1/usr"
    cp -r "$tree/etc" "$1"
    cp -r "$tree/bin" "$tree/share" "$1/usr"
}

build_tarball() {
    tar --create --gzip --sort=name --owner=0 --group=0 --numeric-owner \
        --file "$out/${tree##*/}.tar.gz" --directory "$work" "${tree##*/}"
}

build_deb() {
    local root=$work/deb size
    system_root "$root"
    mv "$root"/usr/share/zsh/{site-functions,vendor-completions}
    mv "$root/usr/share/doc/$NAME"/{LICENSE,copyright}
    size=$(du -sk --apparent-size "$root" | cut -f 1)
    { fill_in packaging/deb/control && echo "Installed-Size: $size"; } | put "$root/DEBIAN/control"
    (cd "$root" && find usr -type f -exec md5sum {} + | sort -k 2) >"$root/DEBIAN/md5sums"
    install -m 644 packaging/deb/conffiles "$root/DEBIAN"
    install -m 755 packaging/deb/{preinst,postinst,prerm,postrm} "$root/DEBIAN"
    # Debian 11 and older cannot unpack zstd, which is the default on Ubuntu.
    dpkg-deb --root-owner-group -Zxz --build "$root" "$out" >/dev/null
}

build_rpm() {
    local root=$work/rpm-files
    system_root "$root"
    mkdir -p "$root/usr/share/licenses/$NAME"
    mv "$root/usr/share/doc/$NAME/LICENSE" "$root/usr/share/licenses/$NAME"
    fill_in "packaging/$NAME.spec" >"$work/$NAME.spec"
    rpmbuild -bb --quiet --target "$arch-linux" --define "_topdir $work/rpm" \
        --define "_dbpath $work/rpm/db" --define "staged $root" "$work/$NAME.spec" >/dev/null
    mv "$work"/rpm/RPMS/*/*.rpm "$out"
}

package_for_linux() {
    binaries=("$target_dir/$target/release"/{"$PROGRAM","$CHECK"})
    cargo zigbuild --locked --release --target "$target.$GLIBC" --target-dir "$target_dir"
    for binary in "${binaries[@]}"; do
        packaging/check-glibc.sh "$binary" "$GLIBC"
    done

    tree=$work/$NAME-$version-linux-$arch
    stage
    build_tarball
    build_deb
    build_rpm
    rm -f dist/"$NAME"[-_]*{"$deb_arch".deb,"$arch".rpm,"$arch".tar.gz}
}

package_for_windows() {
    cargo build --locked --release --bin "$PROGRAM" --target "$target" --target-dir "$target_dir"

    tree=$work/$NAME-$version-windows-x86_64
    install -D -m 755 -t "$tree" "$target_dir/$target/release/$PROGRAM.exe"
    put "$tree/$WINDOWS_CONFIG" <"condor-config/$WINDOWS_CONFIG"
    stage_manual "$tree"
    (cd "$work" && find "${tree##*/}" -type f | sort | zip --quiet -X -@ "$out/${tree##*/}.zip")
    rm -f dist/"$NAME"-*-windows-x86_64.zip
}

arch=${*:-$(uname -m)}
target=$arch-unknown-linux-gnu
case $arch in
x86_64) deb_arch=amd64 ;;
aarch64) deb_arch=arm64 ;;
windows) target=x86_64-pc-windows-gnu ;;
*)
    echo "$0: cannot build for '$arch'"$'\n'"usage: $0 [x86_64|aarch64|windows]" >&2
    exit 2
    ;;
esac
check_tools

version=$(sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q}' Cargo.toml)
target_dir=${CARGO_TARGET_DIR:-target}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
out=$work/out
mkdir "$out"
if [[ $arch == windows ]]; then package_for_windows; else package_for_linux; fi

mkdir -p dist
for package in "$out"/*; do
    mv "$package" dist
    echo "dist/${package##*/}"
done
