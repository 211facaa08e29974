//! Whom a GPU process belongs to.

use super::Seconds;
use serde::{Deserialize, Serialize};
use std::rc::Rc;

/// One run of a job, known by its `condor_starter`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Job {
    /// The slot's name without the host, such as `slot1_2`.
    pub slot: String,
    pub starter: u32,
    /// When the starter began, in milliseconds since boot. Tells apart reused pids.
    pub started_ms: u64,
}

impl Job {
    pub fn started(&self) -> Seconds {
        self.started_ms as f64 / 1000.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Job(Rc<Job>),
    /// A process that belongs to no running job of our startd.
    Outside {
        pid: u32,
        name: Rc<str>,
    },
    /// A process that may or may not be a job's.
    Unknown {
        pid: u32,
        why: &'static str,
    },
}

impl Owner {
    pub fn job(&self) -> Option<&Rc<Job>> {
        match self {
            Owner::Job(job) => Some(job),
            _ => None,
        }
    }
}
