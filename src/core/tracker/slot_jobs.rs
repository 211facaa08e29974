//! Jobs that are known only by their slots.
//!
//! With `hidepid`, an older HTCondor tells that starters come and go, and which jobs its slots
//! run, but not which starter is which job's. Such jobs begin and end with the startd's answers.

use super::job::likely_start;
use crate::model::{Clock, JobEvent, JobKey, Slot};
use std::collections::BTreeMap;

/// By slot name and `JobStart`.
#[derive(Default)]
pub struct SlotJobs(BTreeMap<(String, i64), JobKey>);

impl SlotJobs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `slots` are those whose jobs are not known by their starters.
    pub fn follow<'a>(
        &mut self,
        slots: impl Iterator<Item = &'a Slot>,
        clock: &Clock,
        events: &mut Vec<JobEvent>,
    ) {
        let mut ended = std::mem::take(&mut self.0);
        for ad in slots.filter(|ad| ad.job.gpu_count > 0) {
            let Some(start) = ad.job.start else { continue };
            let name = (ad.job.slot.clone(), start.whole_seconds());
            let job = ended.remove(&name).unwrap_or_else(|| {
                let job = JobKey {
                    starter: stand_in_pid(&ad.job.slot),
                    started: likely_start(start, clock),
                };
                events.extend([
                    JobEvent::Started { job, slot: None },
                    JobEvent::Described(job, ad.job.clone()),
                    JobEvent::ProgramStarted(job, job.started),
                ]);
                job
            });
            self.0.insert(name, job);
        }
        events.extend(ended.into_values().map(JobEvent::Ended));
    }
}

/// A number for the slot that no process has, and that a restarted monitor arrives at too.
fn stand_in_pid(slot: &str) -> u32 {
    crate::model::stable_hash(slot.bytes()) | 1 << 31
}
