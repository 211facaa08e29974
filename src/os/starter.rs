//! Recognizes a `condor_starter`.

use super::process::{STARTER, Stat};
use super::system::Processes;
use crate::model::{JobInfo, JobKey};

#[derive(Clone, Debug)]
pub struct Starter {
    pub key: JobKey,
    /// The slot's name without the host.
    pub slot: String,
}

/// `process`, if it is a starter that `parent` started as a startd.
///
/// A job can take any name and arguments, but not a startd for a parent, nor the startd's user.
pub fn starter_of(proc: &Processes, process: &Stat, parent: &Stat) -> Option<Starter> {
    if process.name != STARTER
        || !process.is_child_of(parent)
        || proc.user(process.pid)? != proc.user(parent.pid)?
    {
        return None;
    }
    let words = proc.arguments(process.pid);
    let after = |flag: &str| words.iter().skip_while(|word| *word != flag).nth(1);
    // `-slot-name` is there whenever STARTER_LOG_NAME_APPEND has changed or removed `-a`.
    let slot = after("-slot-name").or_else(|| after("-a"))?;
    let key = JobKey { starter: process.pid, started: process.started };
    JobInfo::is_slot_name(slot).then(|| Starter { key, slot: slot.clone() })
}
