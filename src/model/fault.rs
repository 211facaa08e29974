//! Why a reading is missing.

use super::DriverId;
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
    /// A GPU with either of these is listed as one that needs a reset, but the remedy differs.
    NeedsReboot,
    NeedsDrain,
    Hung,
    Crashed,
    /// The host lacks what a worker needs: descriptors, processes, or a program that it can run.
    /// That says nothing about the driver or any GPU.
    Host,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    pub text: String,
    /// The driver that it concerns, which the advice depends on. The core fills it in.
    #[serde(skip)]
    pub driver: DriverId,
}

impl Fault {
    pub fn new(kind: FaultKind, text: impl AsRef<str>) -> Self {
        let text = super::one_line(text.as_ref());
        Self { kind, text, driver: DriverId::default() }
    }

    pub fn of_driver(self, driver: DriverId) -> Self {
        Self { driver, ..self }
    }

    /// Whether the whole process has lost the driver, rather than one GPU or query.
    pub fn ends_driver(&self) -> bool {
        matches!(self.kind, FaultKind::NoDriver | FaultKind::Mismatch)
    }

    /// Whether a job would fare no better, if this is why the driver does not start for us. It may
    /// have libraries, permissions and limits that we lack.
    pub fn hits_jobs_too(&self) -> bool {
        !(self.is_limitation() || matches!(self.kind, FaultKind::NoLibrary | FaultKind::Host))
    }

    /// Whether this is how the device is, rather than something gone wrong.
    pub fn is_limitation(&self) -> bool {
        matches!(self.kind, FaultKind::Unsupported | FaultKind::NoPermission)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
