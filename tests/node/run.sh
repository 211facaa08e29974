#!/bin/bash
# Usage: run.sh [--deb PACKAGE] [ARGUMENTS OF THE TEST BINARY]
#
# Runs the node tests in a QEMU guest with systemd, cgroup v2, Docker and Apptainer, which it sets
# up once. `run.sh main_part::` runs only the main part. The package is built, unless it is given.
# Needs root on x86-64 Debian, and micromamba. NODE_TEST_SECONDS limits the guest's run (3600).
set -euo pipefail

deb=
if [[ ${1:-} == --deb ]]; then
    deb=$(realpath -e "${2:?--deb takes a package}")
    shift 2
fi
cd "$(dirname "$0")/../.."

# Usage: built CARGO_ARGUMENTS...
# Prints the path of the one example or test that it builds.
built() {
    cargo build --quiet --locked --message-format=json-render-diagnostics "$@" |
        sed -n '/"kind":\["\(example\|test\)"\]/s/.*"executable":"\([^"]*\)".*/\1/p'
}

tests=$(built --test node)
if [[ $("$tests" --list "$@") != *': test'* ]]; then
    echo "$0: no test matches" >&2
    exit 2
fi
root=$(tests/node/setup-root.sh)
if [[ -z $deb ]]; then
    tools=$(tests/node/setup-packaging.sh)
    deb=$(PATH=$tools:$PATH packaging/build.sh | grep '\.deb$')
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
node=$work/node
umask 022
mkdir -p "$node/lib"
cp tests/node/{guest.sh,node.conf} tests/pool/pool.conf "$node"
cp "$deb" "$node/monitor.deb"
cp "$tests" "$node/tests"
cp "$(built --example node_load)" "$node/load"
rustc -O --edition=2024 --crate-type=cdylib --cap-lints=allow -Cstrip=debuginfo \
    --cfg 'build="current"' tests/fake_driver/lib.rs -o "$node/lib/libnvidia-ml.so.1"
for argument; do
    echo "$argument"
done >"$node/arguments"
tar --create --file "$work/node.tar" --directory "$work" node

kernels=("$root"/boot/vmlinuz-*)
boot=(
    root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 mitigations=off
    systemd.hostname=localhost systemd.firstboot=off
    'systemd.run="modprobe virtio_blk"' 'systemd.run="tar -xf /dev/vda -C /"'
    systemd.run=/node/guest.sh
    systemd.run_success_action=poweroff-immediate systemd.run_failure_action=poweroff-immediate
)
# The guest's clock counts its instructions and skips its idle time. So a busy host makes the run
# longer and leaves the figures alone, and no KVM is needed.
# shellcheck disable=SC2054
qemu=(
    qemu-system-x86_64 -nodefaults -display none -no-reboot -nic none
    -accel tcg -icount shift=0,sleep=off -rtc clock=vm -cpu Nehalem -smp 1 -m 3G
    -kernel "${kernels[0]#"$root"}" -append "${boot[*]}"
    -drive id=root,file=/disk.img,format=raw,if=none,snapshot=on
    -drive id=tests,file=/mnt/node.tar,format=raw,if=none
    # Linux names NVMe disks in the order in which their probes end, so only one can have a sure name.
    -device nvme,serial=node,drive=root -device virtio-blk-pci,drive=tests
    -serial file:/mnt/console -serial stdio
)
status=0
# shellcheck disable=SC2016
TMPDIR=/mnt timeout --foreground "${NODE_TEST_SECONDS:-3600}" unshare --mount sh -ec '
    mount --bind "$2" "$1/mnt"
    root=$1
    shift 2
    exec chroot "$root" "$@"' sh "$root" "$work" "${qemu[@]}" </dev/null |
    tee "$work/output" || status=$?

if ((status != 0)) || ! grep -q '^test result: ok' "$work/output"; then
    echo "== the end of the guest's console" >&2
    tail -n 30 "$work/console" | cat --show-nonprinting >&2
    echo "$0: the tests failed, or did not end (QEMU's exit status: $status)" >&2
    exit 1
fi
