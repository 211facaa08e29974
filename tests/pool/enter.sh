#!/bin/bash
# Usage: enter.sh ROOT SHARED [PROC_OPTIONS]
#
# Holds a private machine open until stdin closes: its own mounts, PIDs, hostname and
# loopback-only network, on a throw-away overlay of ROOT, with SHARED at /pool.
# Prints the PID to give to nsenter once the machine is ready.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin

if (($$ != 1)); then
    exec unshare --mount --net --pid --uts --ipc --fork --kill-child bash "$0" "$@"
fi
root=$1 shared=$2 proc_options=${3:-rw}
read -r outer_pid _ </proc/self/stat

umask 022
mkdir -p "$shared/.overlay"
mount -t tmpfs tmpfs "$shared/.overlay"
cd "$shared/.overlay"
mkdir lower upper work merged
mount --bind "$root" lower
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay merged
cd merged

mkdir pool old unhidden-proc
mount --bind "$shared" pool
mount -t proc -o "$proc_options" proc proc
# Here a job can read its starter's true start, even where hidepid keeps that from the monitor.
mount -t proc proc unhidden-proc
mount -t sysfs -o ro sysfs sys
# The host's own GPUs stay out of sight.
for folder in sys/bus/pci/devices sys/class/{drm,kfd}; do
    if [[ -d $folder ]]; then
        mount -t tmpfs -o ro,mode=755 tmpfs "$folder"
    fi
done
mount -t tmpfs -o mode=755 tmpfs dev
for node in null zero full random urandom tty; do
    touch "dev/$node"
    mount --bind "/dev/$node" "dev/$node"
done
mkdir dev/shm
mount -t tmpfs tmpfs dev/shm
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr

pivot_root . old
cd /
hash -r
umount --lazy /old
ip link set lo up
hostname localhost
echo '127.0.0.1 localhost' >/etc/hosts
install -d -o condor -g condor /run/condor /run/lock/condor /var/{log,spool}/condor /var/lib/condor/execute

echo "$outer_pid"
# As PID 1, this shell reaps orphans, and the kernel kills the rest when it exits.
while read -r _; do :; done
