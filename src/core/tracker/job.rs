//! How much is known of one job.

use crate::model::{BootTime, Clock, JobEvent, JobInfo, JobKey, Slot, UnixTime};
use crate::tuning::lookup::LATEST_FOLDER;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// The startd is asked at this instant, unless the slot's ad turns up on disk first.
    Undescribed {
        ask_at: BootTime,
    },
    HoldsGpus,
    /// It holds no GPU, or is not a job of our startd's.
    OfNoInterest,
}

pub struct Job {
    pub key: JobKey,
    /// Unknown where the starter's command line is hidden.
    pub(super) slot: Option<String>,
    /// The slot's name with the host, once its ad has been read.
    pub slot_name: Option<String>,
    pub found_at: BootTime,
    pub(super) stage: Stage,
    /// Whether it may still be fetching its input.
    pub awaits_program: bool,
    /// Since when its program has run, as last told.
    pub(super) program_since: BootTime,
}

impl Job {
    pub fn is_undescribed(&self) -> bool {
        matches!(self.stage, Stage::Undescribed { .. })
    }

    pub fn is_of_interest(&self) -> bool {
        self.stage != Stage::OfNoInterest
    }

    pub(super) fn describe(&mut self, info: JobInfo, events: &mut Vec<JobEvent>) {
        self.slot = Some(info.slot.clone());
        self.stage = if info.gpu_count > 0 { Stage::HoldsGpus } else { Stage::OfNoInterest };
        events.push(JobEvent::Described(self.key, info));
    }

    /// A hidden starter is taken to begin when its folder is noticed. If its slot shows that it
    /// began much earlier, as when the monitor was not running, its account starts over from there.
    pub(super) fn take_slot(&mut self, slot: &Slot, clock: &Clock, events: &mut Vec<JobEvent>) {
        let started = slot.job.start.map_or(self.key.started, |start| likely_start(start, clock));
        if self.slot.is_none() && self.key.started.since(started) > LATEST_FOLDER {
            events.push(JobEvent::Ended(self.key));
            self.key = JobKey { started, ..self.key };
            events.push(JobEvent::Started { job: self.key, slot: None });
        }
        self.slot_name = Some(slot.name.clone());
        self.describe(slot.job.clone(), events);
    }

    /// Has the startd asked about it at `at`, if it still needs describing.
    pub(super) fn ask_at(&mut self, at: BootTime) {
        if let Stage::Undescribed { ask_at } = &mut self.stage {
            *ask_at = at;
        }
    }

    pub(super) fn pass_over(&mut self, events: &mut Vec<JobEvent>) {
        self.stage = Stage::OfNoInterest;
        events.push(JobEvent::Ended(self.key));
    }
}

/// `JobStart` is rounded down to a whole second, so the middle of that second is the best guess.
pub fn likely_start(job_start: UnixTime, clock: &Clock) -> BootTime {
    clock.instant_of(job_start + Duration::from_millis(500))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_is_dated_mid_second_but_never_in_the_future() {
        let mut clock = Clock::default();
        clock.set(BootTime::BOOT + Duration::from_secs(100), UnixTime::from_seconds(5000.25));
        let age = |start| clock.now.since(likely_start(UnixTime::from_seconds(start), &clock));
        assert_eq!([age(4998.0), age(5000.0)], [Duration::from_millis(1750), Duration::ZERO]);
    }
}
