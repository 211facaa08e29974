//! Jobs, and the GPUs that they can be given.

use super::{BootTime, UnixTime};
use crate::tuning::lookup::LATEST_FOLDER;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// The most that time synchronization moves the host's clock, as a part of the time that passes.
const MOST_CLOCK_DRIFT: f64 = 0.0005;

/// One run of a job, known by its `condor_starter`. What is learned later is no part of the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobKey {
    pub starter: u32,
    /// Tells apart two starters with the same pid.
    pub started: BootTime,
}

impl JobKey {
    /// Whether a key that an earlier monitor saved names this run. Where starters are hidden,
    /// two monitors know their start times only roughly.
    pub fn is_same_run(self, saved: Self) -> bool {
        self.is_same_run_at(saved, self.started)
    }

    /// The same, but allowing for a system that has a start by the host's clock, which has drifted
    /// from the time since boot until `now`.
    pub fn is_same_run_at(self, saved: Self, now: BootTime) -> bool {
        let apart = self.started.apart_from(saved.started);
        let drift = now.since(self.started).mul_f64(MOST_CLOCK_DRIFT);
        self.starter == saved.starter && apart <= LATEST_FOLDER + drift
    }
}

/// What HTCondor says of a running job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobInfo {
    /// Such as `123.0`.
    pub id: Option<String>,
    pub owner: Option<String>,
    /// The slot's name without the host, such as `slot1_2`.
    pub slot: String,
    /// The slot's `JobStart`, in whole seconds.
    pub start: Option<UnixTime>,
    /// The job's `JobCurrentStartDate`, which the slot has with the shipped configuration.
    pub start_at_access_point: Option<UnixTime>,
    /// How many GPUs the slot has. Shares of one GPU count as one each.
    pub gpu_count: u32,
    /// The slot's `AssignedGPUs`, which is empty where GPUs are only counted.
    pub gpus: Vec<String>,
    /// How many whole GPUs those come to, where a GPU that the node offers four times is a quarter.
    pub whole_gpus: Option<f64>,
    /// Its age at the start of a stall that the slot tells of.
    pub stalled_at_age: Option<Duration>,
}

impl JobInfo {
    /// Whether a slot's name is plain enough to go into ads and labels as it is.
    pub fn is_slot_name(name: &str) -> bool {
        let plain = |b: u8| b.is_ascii_alphanumeric() || b"_-.".contains(&b);
        (1..=100).contains(&name.len()) && name.bytes().all(plain)
    }
}

/// What the startd says of one slot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slot {
    /// Its `start` is `None` if the slot runs no job.
    pub job: JobInfo,
    /// With the host.
    pub name: String,
    /// Older versions of HTCondor do not give it.
    pub starter: Option<u32>,
    pub is_static: bool,
}

/// The startd's GPUs, by its ids for them.
pub type Offered = BTreeMap<String, OfferedGpu>;

/// What the startd has learned from `condor_gpu_discovery` about one of its ids.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OfferedGpu {
    pub address: Option<String>,
    pub uuid: Option<String>,
}

/// News of the node's jobs.
#[derive(Clone, Debug, PartialEq)]
pub enum JobEvent {
    /// A starter has turned up. Its slot is unknown where its command line is hidden.
    Started {
        job: JobKey,
        slot: Option<String>,
    },
    Described(JobKey, JobInfo),
    /// Any file transfer is over, and the job's own program began at this instant.
    ProgramStarted(JobKey, BootTime),
    /// Its program has been running since this instant. `NEVER` while none runs, as in a transfer
    /// of its input, a checkpoint or its output.
    ProgramRunsSince(JobKey, BootTime),
    Ended(JobKey),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_job_is_known_again_after_the_clocks_have_drifted_but_a_reused_pid_is_not() {
        let at = |seconds| BootTime::BOOT + Duration::from_secs(seconds);
        let job = |started| JobKey { starter: 100, started: at(started) };
        assert!(job(1030).is_same_run_at(job(1000), at(7 * 86_400)));
        assert!(!job(1030).is_same_run_at(job(1000), at(1100)));
    }
}
