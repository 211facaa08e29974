//! The words of messages that name this system's tools and places.

pub const APPLY_CONFIGURATION: &str = "condor_reconfig and taskkill /F /IM condor_gpu_monitor.exe";
pub const ADD_SHIPPED_FILE: &str = "have HTCondor read this release's 90-gpu-monitor-windows.conf";
pub const SHIPPED_FILE: &str = "90-gpu-monitor-windows.conf";
pub const MONITORS_USER: &str = "Local System";
pub const WHO_CAN_TRY_FILES: &str = "only the running monitor can try";
pub const SYSTEM_LOG: &str = "the System event log";

pub const RAISE_LIMITS: &str =
    "check that the node has free memory, and that no virus scanner or policy blocks this program";
pub const HIDDEN_PROCESSES: &str = "this account cannot look at other accounts' processes";
pub const SHOW_PROCESSES: &str =
    "run this as an administrator; a startd's monitor, which runs as Local System, sees them all";
pub const UNSEEN_PROCESS: &str = "the driver lists processes that cannot be looked at";

pub const INSTALL_LIBRARIES: &str = "install NVIDIA's driver, which puts nvml.dll and nvcuda.dll in System32; the PATH is not searched";
pub const LOAD_DRIVER: &str = "check in the Device Manager that NVIDIA's driver has started";
pub const RELOAD_DRIVER: &str =
    "the library is not the running driver's: reboot, or install the driver again";
pub const FIND_GPUS: &str = "check that the Device Manager and nvidia-smi -L show a GPU";
pub const ALLOW_GPUS: &str = "run this as an administrator, and check that the GPU is not disabled";
pub const RECOVER_GPU: &str = "look for nvlddmkm in the System event log, then reboot";
pub const CHECK_DRIVER: &str =
    "see whether nvidia-smi works, and look for nvlddmkm in the System event log";
pub const SPEED_UP_DRIVER: &str = "look for nvlddmkm in the System event log";
