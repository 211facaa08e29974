# Filled in and run by build.sh, which lays the files out in the folder named by "staged".

# The binaries are finished: nothing may strip or split them. EL8 can unpack xz.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.xzdio
%global _buildhost localhost
%global drop_in /etc/condor/config.d/90-gpu-monitor.conf

Name: condor-gpu-monitor
Version: @VERSION@
Release: 1
Summary: Per-job GPU usage, memory, energy and health for HTCondor
License: Apache-2.0
Requires: glibc >= @GLIBC@
Enhances: condor

%description
Replaces condor_gpu_utilization as the startd's GPU monitor, with no drain
and no restart. Removing it brings the stock monitor back.

%install
mkdir -p "%{buildroot}"
cp -a "%{staged}/." "%{buildroot}"

%post
# Erasing the package renames an edited file, and HTCondor skips that name. Put it back,
# unless the admin has since written another, which rpm has then kept beside an .rpmnew.
config=%{drop_in}
if [ "$1" = 1 ] && [ -e $config.rpmsave ] && [ ! -e $config.rpmnew ]; then
    mv $config $config.rpmnew
    mv $config.rpmsave $config
    echo "Restored your $config; the package's is $config.rpmnew"
fi
echo "To start using this condor_gpu_monitor, run: condor_gpu_monitor -switch"

%preun
# Afterwards there is no program to do this with. It refuses where no startd runs.
if [ "$1" = 0 ]; then
    /usr/bin/condor_gpu_monitor -switch stock ||
        echo "A startd that runs here gets HTCondor's own GPU monitor when it next starts."
fi

%postun
if [ "$1" = 0 ]; then
    rm -f %{drop_in}.rpmnew
    # What -switch has written would outlast a new installation.
    rm -f /etc/condor/config.d/99-gpu-monitor-stock.conf /etc/condor/config.d/99-gpu-monitor-switch.conf
    grep -ls '^[^#]*/usr/bin/condor_gpu_monitor' /etc/condor/config.d/*.conf |
        sed 's/.*/Remove condor_gpu_monitor from & too./'
fi

%files
%config(noreplace) %{drop_in}
/usr/bin/condor_gpu_monitor
/usr/bin/condor_gpu_monitor_check
/usr/share/condor-gpu-monitor
/usr/share/bash-completion/completions/condor_gpu_monitor
/usr/share/fish/vendor_completions.d/condor_gpu_monitor.fish
/usr/share/zsh/site-functions/_condor_gpu_monitor
%doc /usr/share/man/man1/condor_gpu_monitor.1.gz
%doc /usr/share/man/man1/condor_gpu_monitor_check.1.gz
%docdir /usr/share/doc/condor-gpu-monitor
/usr/share/doc/condor-gpu-monitor
%license /usr/share/licenses/condor-gpu-monitor
