//! The names of devices and drivers.

use serde::{Deserialize, Serialize};
use std::fmt;

/// Tells apart the drivers of a node with GPUs of several vendors. It is kept in the state file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriverId(pub u8);

/// The full id of a GPU or of a part of one: its UUID, or for want of one its place on the PCI bus.
/// It is plain enough to go into tags and lists unescaped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct DeviceId(String);

impl TryFrom<String> for DeviceId {
    type Error = String;

    fn try_from(id: String) -> Result<Self, String> {
        let plain = |b: u8| b.is_ascii_alphanumeric() || b == b'-' || b == b'/';
        let valid = ["GPU-", "MIG-", "PCI-"].iter().any(|kind| id.starts_with(kind))
            && (12..=96).contains(&id.len())
            && id.bytes().all(plain);
        if valid { Ok(Self(id)) } else { Err(format!("{id:?} is not a UUID")) }
    }
}

impl DeviceId {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A whole GPU's UUID as `condor_gpu_discovery` gives it by default. No other id is shortened.
    pub fn short(&self) -> &str {
        if self.0.starts_with("GPU-") { &self.0[..12] } else { &self.0 }
    }

    /// Whether it names a part of a card.
    pub fn is_instance(&self) -> bool {
        self.0.starts_with("MIG-") || self.0.contains('/')
    }

    /// Every name by which a slot's `AssignedGPUs` can refer to this device.
    pub fn names(
        &self,
        aliases: &[DeviceId],
        ordinal: Option<u32>,
        others: &[String],
    ) -> Vec<String> {
        let mut names = vec![self.short().to_owned(), self.0.clone()];
        names.dedup();
        names.extend(aliases.iter().map(DeviceId::to_string));
        names.extend(ordinal.map(|n| format!("CUDA{n}")));
        names.extend_from_slice(others);
        names
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
