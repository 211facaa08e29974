//! What has been found wrong, and the status and the reason that follow from it.

use super::{Fault, one_line};
use serde::{Serialize, Serializer, ser::SerializeMap};

words! {
    /// The monitor's own state.
    #[derive(Default)]
    Status {
        #[default]
        Starting = "starting",
        Ok = "ok",
        Degraded = "degraded",
        Failed = "failed",
        Paused = "paused",
        Stopped = "stopped",
    }
}

/// Whoever knows something adds it here. It is serialized as `status` and `reason`.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// The status as far as reading GPUs goes. It is `Ok` once any is being read.
    pub base_status: Status,
    /// What has gone wrong, each with the GPU or library that it concerns.
    pub faults: Vec<Fault>,
    /// Other things that an admin has to mend.
    pub flaws: Vec<String>,
    /// Limits that are no fault.
    pub notes: Vec<String>,
}

impl Findings {
    pub fn status(&self) -> Status {
        let is_sound = self.faults.is_empty() && self.flaws.is_empty();
        if self.base_status == Status::Ok && !is_sound {
            Status::Degraded
        } else {
            self.base_status
        }
    }

    pub fn reason(&self) -> Option<String> {
        let all = self.faults.iter().map(|fault| &fault.text).chain(self.flaws_and_notes());
        let text = match self.base_status {
            Status::Stopped => "stopped by a signal".to_owned(),
            _ => Vec::from_iter(all.map(String::as_str)).join("; "),
        };
        (!text.is_empty()).then(|| one_line(&text))
    }

    pub fn flaws_and_notes(&self) -> impl Iterator<Item = &String> {
        self.flaws.iter().chain(&self.notes)
    }
}

impl Serialize for Findings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(None)?;
        fields.serialize_entry("status", &self.status())?;
        fields.serialize_entry("reason", &self.reason())?;
        fields.end()
    }
}
