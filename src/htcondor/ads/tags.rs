//! The tags under which the startd stores our ads. It keeps every tag until it restarts.
//!
//! The startd merges ads in the order in which their tags first appeared, and the last value
//! wins. The order must be device ads, the blank ad, job ads. So all but the device ads' tags
//! carry a generation, which changes when a new device turns up, and whose blank ad overrides the
//! job ads of all earlier ones. Job tags are numbered and reused, so there are only ever as many
//! as there have been GPU jobs at one time.

use super::contents;
use super::syntax::Ad;
use crate::core::SavedJob;
use crate::model::{BootTime, DeviceId, JobKey, stable_hash};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::time::Duration;

/// A finished job's ad matches nothing, and is retired only if no job takes its tag this soon.
const RETIRE_AFTER: Duration = Duration::from_secs(60);

/// The blank ad and the machine ad.
const OTHERS_PER_GENERATION: usize = 2;

/// The tags that the startd holds, as the state file has them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedTags {
    devices: BTreeSet<DeviceId>,
    jobs: Vec<Option<SavedJob>>,
    retired: usize,
    /// False for the first release, whose tags are of a generation that is no longer used.
    #[serde(default)]
    has_blank_ad: bool,
}

/// A job tag whose ad can still match a slot.
struct JobTag {
    job: JobKey,
    slot: String,
    /// Since when its job has not been among the running ones.
    gone_since: Option<BootTime>,
}

pub struct Tags {
    devices: BTreeSet<DeviceId>,
    /// By number. `None` is a tag whose ad has been retired.
    jobs: Vec<Option<JobTag>>,
    /// How many tags of earlier generations the startd still evaluates.
    retired: usize,
    /// Ads that make a tag match nothing, and have yet to be sent.
    pub retirements: Vec<Ad>,
}

impl Tags {
    pub fn restore(saved: SavedTags) -> Self {
        let tag = |job: SavedJob| JobTag { job: job.key(), slot: job.slot, gone_since: None };
        let mut jobs: Vec<_> = saved.jobs.into_iter().map(|job| job.map(tag)).collect();
        let mut retired = saved.retired;
        if !saved.has_blank_ad && !saved.devices.is_empty() {
            retired += std::mem::take(&mut jobs).len() + OTHERS_PER_GENERATION;
        }
        Self { devices: saved.devices, jobs, retired, retirements: Vec::new() }
    }

    pub fn save(&self) -> SavedTags {
        let job = |tag: &JobTag| SavedJob::new(tag.job, tag.slot.clone());
        SavedTags {
            devices: self.devices.clone(),
            jobs: self.jobs.iter().map(|tag| tag.as_ref().map(job)).collect(),
            retired: self.retired,
            has_blank_ad: true,
        }
    }

    /// How many ads the startd evaluates for us.
    pub fn stored(&self) -> usize {
        const STATUS: usize = 1;
        self.devices.len() + self.jobs.len() + OTHERS_PER_GENERATION + STATUS + self.retired
    }

    /// It follows from the devices, so that a monitor without saved tags finds the same one. The
    /// first release put commas between them, and so had other generations.
    fn generation(&self) -> String {
        let bytes = self.devices.iter().flat_map(|id| id.as_str().bytes().chain([b';']));
        format!("{:08x}", stable_hash(bytes))
    }

    pub fn blank(&self) -> String {
        format!("blank-{}", self.generation())
    }

    pub fn machine(&self) -> String {
        format!("machine-{}", self.generation())
    }

    fn job_number(&self, number: usize) -> String {
        format!("job{number}-{}", self.generation())
    }

    /// Returns whether any is new. A new generation then begins, whose ads all have to be sent.
    pub fn add_devices<'a>(&mut self, devices: impl Iterator<Item = &'a DeviceId>) -> bool {
        let new: Vec<DeviceId> = devices.filter(|id| !self.devices.contains(id)).cloned().collect();
        if new.is_empty() {
            return false;
        }
        if !self.devices.is_empty() {
            self.retired += OTHERS_PER_GENERATION;
        }
        self.retired += std::mem::take(&mut self.jobs).len();
        self.devices.extend(new);
        true
    }

    /// The job's own tag, or else one that no running job has.
    pub fn for_job(&mut self, job: JobKey, slot: &str) -> String {
        let find = |wanted: &dyn Fn(&JobTag) -> bool| {
            self.jobs.iter().position(|tag| tag.as_ref().is_some_and(wanted))
        };
        let number = find(&|tag| job.is_same_run(tag.job))
            .or_else(|| find(&|tag| tag.gone_since.is_some()))
            .or_else(|| self.jobs.iter().position(Option::is_none))
            .unwrap_or(self.jobs.len());
        self.jobs.resize_with(self.jobs.len().max(number + 1), || None);
        self.jobs[number] = Some(JobTag { job, slot: slot.to_owned(), gone_since: None });
        let name = self.job_number(number);
        self.retirements.retain(|ad| ad.tag() != name);
        name
    }

    /// Retires the tags of jobs that have been gone for a while, or `at_once`.
    pub fn follow_jobs(&mut self, running: &[JobKey], now: BootTime, at_once: bool) {
        for tag in self.jobs.iter_mut().flatten() {
            let is_gone = !running.iter().any(|job| job.is_same_run(tag.job));
            tag.gone_since = tag.gone_since.or(Some(now)).filter(|_| is_gone);
        }
        let is_due = |tag: &mut JobTag| {
            tag.gone_since.is_some_and(|since| at_once || now.since(since) >= RETIRE_AFTER)
        };
        for number in 0..self.jobs.len() {
            if self.jobs[number].take_if(is_due).is_some() {
                self.retirements.push(contents::retirement(&self.job_number(number)));
            }
        }
    }
}
