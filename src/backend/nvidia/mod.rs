//! NVIDIA's GPUs, through NVML and CUDA's driver API.

pub mod cuda;
pub mod nvml;

use crate::model::FaultKind;
use crate::os::advice;

/// On the PCI bus.
pub const VENDOR: u32 = 0x10de;

/// Variables that would hide GPUs from a driver library, or renumber them.
pub const HIDING_VARIABLES: [&str; 3] =
    ["CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "NVIDIA_VISIBLE_DEVICES"];

/// Why the jobs on a GPU get device figures.
pub const UNDER_WDDM: &str = "under WDDM the driver has no memory by process";

pub fn fix(kind: FaultKind) -> &'static str {
    match kind {
        FaultKind::NoLibrary => advice::INSTALL_LIBRARIES,
        FaultKind::NoDriver => advice::LOAD_DRIVER,
        FaultKind::Mismatch => advice::RELOAD_DRIVER,
        FaultKind::NoGpus => advice::FIND_GPUS,
        FaultKind::NoPermission => advice::ALLOW_GPUS,
        FaultKind::Unsupported => "a newer driver may offer this; the other figures hold",
        FaultKind::Lost => advice::RECOVER_GPU,
        FaultKind::NeedsReset => {
            "drain the GPU, pause the monitor and run nvidia-smi -r; if the fault stays, have the GPU repaired"
        }
        FaultKind::NeedsReboot => {
            "drain the node and reboot it; the cause can be another GPU that has fallen off the bus"
        }
        FaultKind::NeedsDrain => {
            "end the jobs that use this GPU together with others; the driver then says if it needs more"
        }
        _ => advice::CHECK_DRIVER,
    }
}
