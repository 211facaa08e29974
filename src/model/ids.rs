//! The names of devices.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The full id of a GPU or MIG instance. It is plain enough to go into tags and lists unescaped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct DeviceId(String);

impl TryFrom<String> for DeviceId {
    type Error = String;

    fn try_from(id: String) -> Result<Self, String> {
        let plain = |b: u8| b.is_ascii_alphanumeric() || b == b'-' || b == b'/';
        let valid = (id.starts_with("GPU-") || id.starts_with("MIG-"))
            && (12..=96).contains(&id.len())
            && id.bytes().all(plain);
        if valid { Ok(Self(id)) } else { Err(format!("{id:?} is not a UUID")) }
    }
}

impl DeviceId {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The id that `condor_gpu_discovery` gives by default. MIG ids are never shortened.
    pub fn short(&self) -> &str {
        if self.is_instance() { &self.0 } else { &self.0[..12] }
    }

    /// Whether it names a part of a card.
    pub fn is_instance(&self) -> bool {
        self.0.starts_with("MIG-")
    }

    /// Every name by which a slot's `AssignedGPUs` can refer to this device.
    pub fn names(&self, aliases: &[DeviceId], ordinal: Option<u32>) -> Vec<String> {
        let mut names = vec![self.short().to_owned(), self.0.clone()];
        names.dedup();
        names.extend(aliases.iter().map(DeviceId::to_string));
        names.extend(ordinal.map(|n| format!("CUDA{n}")));
        names
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
