#!/bin/bash
# Runs in the guest as root, from /node: makes it a GPU node, and runs the tests.
set -euo pipefail
exec &>/dev/ttyS1
stty -F /dev/ttyS1 -onlcr
cd /node

install_driver() {
    # With one inode the loader maps one copy.
    ln lib/libnvidia-ml.so.1 lib/libcuda.so.1
    ln lib/libnvidia-ml.so.1 lib/libcuda.so
    cp -a lib/. /usr/lib/x86_64-linux-gnu
    # HTCondor passes these to every Docker job that has a GPU.
    mknod -m 666 /dev/nvidiactl c 1 3
    mknod -m 666 /dev/nvidia-uvm c 1 3
    systemctl set-environment FAKE_GPU_DIR=/node/gpu
}

# One image for Docker and Apptainer, which finds /node/load through a mount.
make_image() {
    mkdir -p image/{usr/{bin,sbin,lib,lib64},dev,etc,node,proc,sys,tmp,var/tmp}
    ln -s usr/{bin,sbin,lib,lib64} image
    cp /usr/bin/busybox image/usr/bin
    ln -s busybox image/usr/bin/sh
    ln -s busybox image/usr/bin/sleep
    ldd load | grep -o '/[^ ]*' | xargs cp --parents --dereference --target-directory image
    cp /etc/{passwd,group} image/etc
    tar --create --directory image . | docker import - node:latest >/dev/null
}

install_driver
mkdir -p /etc/docker
echo '{"bridge": "none", "iptables": false, "ip6tables": false}' >/etc/docker/daemon.json
echo '127.0.0.1 localhost' >/etc/hosts
gpasswd --members condor,submitter docker
systemctl start docker
make_image

cp pool.conf /etc/condor/config.d/01-pool.conf
cp node.conf /etc/condor/config.d/02-node.conf
dpkg --install monitor.deb >/dev/null

mapfile -t arguments <arguments
./tests --test-threads 1 --nocapture --color never "${arguments[@]}"
