//! Why a reading is missing, and what an admin can do about it.

use serde::{Deserialize, Serialize};
use std::fmt;

/// A value from the driver, or the reason that there is none.
pub type Probe<T> = Result<T, Fault>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    NoLibrary,
    /// The kernel module is not loaded, or was reloaded under this process.
    NoDriver,
    /// The library's version is not the kernel module's.
    Mismatch,
    NoGpus,
    NoPermission,
    Unsupported,
    Lost,
    NeedsReset,
    Hung,
    Crashed,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    pub text: String,
}

impl Fault {
    pub fn new(kind: FaultKind, text: impl AsRef<str>) -> Self {
        let text = super::one_line(text.as_ref());
        Self { kind, text }
    }

    /// Whether the whole process has lost the driver, rather than one GPU or query.
    pub fn ends_driver(&self) -> bool {
        matches!(self.kind, FaultKind::NoDriver | FaultKind::Mismatch)
    }

    /// Whether this is how the device is, rather than something gone wrong.
    pub fn is_limitation(&self) -> bool {
        matches!(self.kind, FaultKind::Unsupported | FaultKind::NoPermission)
    }

    pub fn fix(&self) -> &'static str {
        match self.kind {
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
            FaultKind::NeedsReset => "drain the GPU, pause the monitor and run nvidia-smi -r",
            FaultKind::Hung | FaultKind::Crashed | FaultKind::Other => {
                "see whether nvidia-smi works, and look for Xid errors in dmesg"
            }
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
