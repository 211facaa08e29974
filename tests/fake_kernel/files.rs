//! The driver's files in `/dev`, `/proc` and `/sys`. None of them is ever made.

use crate::kernel::{self, Kernel};
use std::ffi::c_int;

pub const EPERM: c_int = 1;
const ENOENT: c_int = 2;
const EACCES: c_int = 13;

const MAJOR: u32 = 195;
const CONTROL_MINOR: u32 = 255;
const CAPABILITIES_MAJOR: u32 = 237;
const MIG_CONFIG: u32 = 1;
const MIG_MONITOR: u32 = 2;

unsafe extern "C" {
    safe fn geteuid() -> u32;
}

#[derive(Clone, Copy)]
pub enum Node {
    Control,
    Card(u8),
    /// Opening one proves a right, such as that to see a MIG instance.
    Capability(u32),
}

/// Whether a path is one that NVML would make, as root, if it missed it.
pub fn is_ours(path: &str) -> bool {
    ["/dev/nvidia", "/dev/char/195:", "/dev/char/237:"].iter().any(|start| path.starts_with(start))
}

pub fn may_configure_mig(kernel: &Kernel) -> bool {
    geteuid() == 0 || kernel.world.present().any(|(_, gpu)| gpu.keys.privileged)
}

impl Node {
    /// The node of a card that has been removed stays.
    pub fn at(path: &str) -> Result<Self, c_int> {
        let after = |starts: [&str; 2]| {
            starts.iter().find_map(|start| path.strip_prefix(start)?.parse::<u32>().ok())
        };
        if let Some(minor) = after(["/dev/nvidia-caps/nvidia-cap", "/dev/char/237:"]) {
            return Ok(Self::Capability(minor));
        }
        let minor = after(["/dev/nvidia", "/dev/char/195:"]);
        if path == "/dev/nvidiactl" || minor == Some(CONTROL_MINOR) {
            return Ok(Self::Control);
        }
        let card = minor.and_then(|minor| u8::try_from(minor).ok());
        let exists = |n: &u8| kernel::with(|kernel| kernel.world.gpus.contains_key(n));
        card.filter(exists).map(Self::Card).ok_or(ENOENT)
    }

    pub fn check_access(self) -> Result<(), c_int> {
        kernel::with(|kernel| match self {
            Self::Capability(MIG_CONFIG) if !may_configure_mig(kernel) => Err(EACCES),
            Self::Card(n) if kernel.world.gpus[&n].keys.denied => Err(EPERM),
            _ => Ok(()),
        })
    }

    pub fn mode(self) -> u32 {
        match self {
            Self::Capability(MIG_CONFIG) => 0o400,
            Self::Capability(_) => 0o444,
            _ => 0o666,
        }
    }

    /// As glibc's `makedev` packs it.
    pub fn number(self) -> u64 {
        let (major, minor) = match self {
            Self::Control => (MAJOR, CONTROL_MINOR),
            Self::Card(n) => (MAJOR, n.into()),
            Self::Capability(minor) => (CAPABILITIES_MAJOR, minor),
        };
        u64::from(minor & 0xff | major << 8 | (minor & !0xff) << 12)
    }
}

pub fn text(path: &str) -> Option<String> {
    let settings =
        |mode: u32| format!("DeviceFileUID: 0\nDeviceFileGID: 0\nDeviceFileMode: {mode}\n");
    Some(match path {
        "/sys/module/nvidia/initstate" => "live\n".into(),
        "/proc/driver/nvidia/params" => {
            format!("ModifyDeviceFiles: 0\n{}", settings(Node::Control.mode()))
        }
        "/proc/devices" => format!(
            "Character devices:\n{MAJOR} nvidia\n{MAJOR} nvidiactl\n\
             {CAPABILITIES_MAJOR} nvidia-caps\n\nBlock devices:\n"
        ),
        _ => {
            let minor = capability(path.strip_prefix("/proc/driver/nvidia/capabilities/")?)?;
            let mode = Node::Capability(minor).mode();
            format!("DeviceFileMinor: {minor}\nDeviceFileMode: {mode}\nDeviceFileModify: 0\n")
        }
    })
}

/// After the general ones, a card has 15 GPU instances, each followed by 8 compute instances.
fn capability(path: &str) -> Option<u32> {
    let number = |part: &str, start| part.strip_prefix(start)?.parse::<u32>().ok();
    let gpu_instance =
        |gpu, gi| Some(MIG_MONITOR + 1 + 9 * (15 * number(gpu, "gpu")? + number(gi, "gi")?));
    match path.split('/').collect::<Vec<_>>()[..] {
        ["mig", "config"] => Some(MIG_CONFIG),
        ["mig", "monitor"] => Some(MIG_MONITOR),
        [gpu, "mig", gi, "access"] => gpu_instance(gpu, gi),
        [gpu, "mig", gi, ci, "access"] => Some(gpu_instance(gpu, gi)? + 1 + number(ci, "ci")?),
        _ => None,
    }
}
