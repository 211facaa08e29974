//! Whether the jobs on a device can be measured.

use super::span::Span;
use super::users::Users;
use crate::model::{BootTime, Fault, Untraced, Whose};
use crate::tuning::samples::WIDEST_GAP;
use crate::tuning::sharing::{CERTAIN_AFTER, HIDDEN_AFTER, IDLE_NOISE};
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Coverage {
    /// The device has not been read yet, or its usage cannot be read now.
    #[default]
    Interrupted,
    /// Since then every process on it has been seen and traced. A job that had none was idle.
    Measured { since: BootTime },
    /// It is being read, but whose work it does cannot be told. Its jobs get device figures.
    Untraceable(Why),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Why {
    /// The driver gives no list of processes.
    NoList(Fault),
    /// The device has worked for some time with no process listed. That is taken to hold until a
    /// process is listed, since hidden ones that rest look like none.
    HiddenProcesses,
    /// A listed process may or may not be a job's.
    UnknownProcess(&'static str),
}

impl Why {
    pub fn text(&self) -> &str {
        match self {
            Why::NoList(fault) => &fault.text,
            Why::HiddenProcesses => "the GPU is busy, but the driver lists no process",
            Why::UnknownProcess(why) => why,
        }
    }
}

/// The evidence from which a device's coverage follows.
#[derive(Default)]
pub struct Evidence {
    pub list_fault: Option<Fault>,
    /// How long the device has been busy with no process listed.
    unclaimed: Duration,
}

impl Evidence {
    /// Takes one reading, and says whether it shows that processes cannot be traced.
    pub fn weigh(&mut self, at: BootTime, users: &Users, span: Span) -> Option<Why> {
        if users.count() > 0 || users.elusive().next().is_some() || self.list_fault.is_some() {
            self.unclaimed = Duration::ZERO;
        } else if span.fraction().is_some_and(|busy| busy > IDLE_NOISE) {
            // A reading that catches up on a long stretch may hold the work of a process that
            // has since ended, so it counts for no more than one sample.
            self.unclaimed += span.known.min(WIDEST_GAP);
        } else if self.unclaimed <= HIDDEN_AFTER && !span.known.is_zero() {
            self.unclaimed = Duration::ZERO;
        }
        // A process is unknown for a reading as it ends, and a stray until a job has been given it.
        let unknown = users.all().find_map(|whose| match whose {
            Whose::Unknown { why: Untraced::Ended, .. } => None,
            Whose::Unknown { why: why @ Untraced::Stray(_), since, .. } => {
                (at.since(*since) > 2 * CERTAIN_AFTER).then(|| why.text())
            }
            // Its job's account may open later, and must not take this time for idle.
            Whose::Unknown { why: why @ Untraced::UnknownSlot(_), .. } => Some(why.text()),
            Whose::Unknown { why, since, .. } => (at > *since).then(|| why.text()),
            _ => None,
        });

        if let Some(fault) = &self.list_fault {
            Some(Why::NoList(fault.clone()))
        } else if self.unclaimed > HIDDEN_AFTER {
            Some(Why::HiddenProcesses)
        } else {
            unknown.map(Why::UnknownProcess)
        }
    }
}

impl Coverage {
    /// Whether there may be processes that no list shows.
    pub fn lacks_processes(&self) -> bool {
        matches!(self, Coverage::Untraceable(Why::NoList(_) | Why::HiddenProcesses))
    }
}
