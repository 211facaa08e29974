//! NVIDIA's GPUs, through NVML and CUDA's driver API.

pub mod cuda;
pub mod nvml;

use crate::model::FaultKind;

/// On the PCI bus.
pub const VENDOR: u32 = 0x10de;

/// Variables that would hide GPUs from a driver library, or renumber them.
pub const HIDING_VARIABLES: [&str; 3] =
    ["CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "NVIDIA_VISIBLE_DEVICES"];

pub fn fix(kind: FaultKind) -> &'static str {
    match kind {
        FaultKind::NoLibrary => {
            "install the NVIDIA driver's libraries, or add their folder to LD_LIBRARY_PATH"
        }
        FaultKind::NoDriver => "load the kernel module (modprobe nvidia), and check dmesg",
        FaultKind::Mismatch => {
            "the driver was upgraded under a loaded module: reload the nvidia modules or reboot"
        }
        FaultKind::NoGpus => "check that lspci and nvidia-smi -L show a GPU",
        FaultKind::NoPermission => {
            "let this user open /dev/nvidia*, in its file modes and in its cgroup or container"
        }
        FaultKind::Unsupported => "a newer driver may offer this; the other figures hold",
        FaultKind::Lost => "look for Xid errors in dmesg, then reset the GPU or reboot",
        FaultKind::NeedsReset => {
            "drain the GPU, pause the monitor and run nvidia-smi -r; if the fault stays, have the GPU repaired"
        }
        _ => "see whether nvidia-smi works, and look for Xid errors in dmesg",
    }
}
