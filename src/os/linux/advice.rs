//! The words of messages that name this system's tools and places.

pub const APPLY_CONFIGURATION: &str = "condor_gpu_monitor -switch";
pub const ADD_SHIPPED_FILE: &str = "put this release's 90-gpu-monitor.conf in config.d";
pub const SHIPPED_FILE: &str = "90-gpu-monitor.conf";
pub const MONITORS_USER: &str = "the condor user";
pub const WHO_CAN_TRY_FILES: &str = "only root or the monitor's user can try";
pub const SYSTEM_LOG: &str = "dmesg";

pub const RAISE_LIMITS: &str = "raise this user's limits on open files and processes (ulimit -n and \
    -u, or systemd's LimitNOFILE and TasksMax), and check that /proc is mounted and this program can \
    be executed";
pub const HIDDEN_PROCESSES: &str = "/proc is mounted with hidepid";
pub const SHOW_PROCESSES: &str =
    "add the condor user to the group named by the gid= option of /proc";
pub const UNSEEN_PROCESS: &str = "the driver lists processes that /proc does not show";

pub const INSTALL_LIBRARIES: &str =
    "install the NVIDIA driver's libraries, or add their folder to LD_LIBRARY_PATH";
pub const LOAD_DRIVER: &str = "load the kernel module (modprobe nvidia), and check dmesg";
pub const RELOAD_DRIVER: &str =
    "the driver was upgraded under a loaded module: reload the nvidia modules or reboot";
pub const FIND_GPUS: &str = "check that lspci and nvidia-smi -L show a GPU";
pub const ALLOW_GPUS: &str =
    "let this user open /dev/nvidia*, in its file modes and in its cgroup or container";
pub const RECOVER_GPU: &str = "look for Xid errors in dmesg, then reset the GPU or reboot";
pub const CHECK_DRIVER: &str = "see whether nvidia-smi works, and look for Xid errors in dmesg";
pub const SPEED_UP_DRIVER: &str = "check dmesg, and with NVIDIA's turn on persistence mode";
