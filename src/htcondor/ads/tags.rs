//! The tags under which the startd stores our ads. It keeps every tag until it restarts.
//!
//! The startd merges ads in the order in which their tags first appeared, and the last value
//! wins. Device ads must come first, so the tags of the machine and job ads carry a generation
//! that changes when a new device turns up. Job tags are numbered and reused, so there are only
//! ever as many as there have been GPU jobs at one time.

use super::contents;
use super::syntax::Ad;
use crate::core::SavedJob;
use crate::model::{BootTime, DeviceId, JobKey, stable_hash};
use crate::tuning::ads::RETIRE_AFTER;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The tags that the startd holds, as the state file has them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedTags {
    devices: BTreeSet<DeviceId>,
    jobs: Vec<Option<SavedJob>>,
    retired: usize,
    /// The first release also had an ad that gave zeros in advance, which must be retired.
    #[serde(default)]
    has_no_ad_for_unused_gpus: bool,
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
        let mut tags = Self {
            devices: saved.devices,
            jobs: saved.jobs.into_iter().map(|job| job.map(tag)).collect(),
            retired: saved.retired,
            retirements: Vec::new(),
        };
        if !saved.has_no_ad_for_unused_gpus && !tags.devices.is_empty() {
            tags.retirements.push(contents::retirement(&format!("unused-{}", tags.generation())));
            tags.retired += 1;
        }
        tags
    }

    pub fn save(&self) -> SavedTags {
        let job = |tag: &JobTag| SavedJob::new(tag.job, tag.slot.clone());
        SavedTags {
            devices: self.devices.clone(),
            jobs: self.jobs.iter().map(|tag| tag.as_ref().map(job)).collect(),
            retired: self.retired,
            has_no_ad_for_unused_gpus: true,
        }
    }

    /// How many ads the startd evaluates for us.
    pub fn stored(&self) -> usize {
        const MACHINE_AND_STATUS: usize = 2;
        self.devices.len() + self.jobs.len() + MACHINE_AND_STATUS + self.retired
    }

    /// It follows from the devices, so that a monitor without saved tags finds the same one.
    fn generation(&self) -> String {
        let bytes = self.devices.iter().flat_map(|id| id.as_str().bytes().chain([b',']));
        format!("{:08x}", stable_hash(bytes))
    }

    pub fn machine(&self) -> String {
        format!("machine-{}", self.generation())
    }

    fn job_number(&self, number: usize) -> String {
        format!("job{number}-{}", self.generation())
    }

    /// Returns whether any is new. A new generation then begins, and every job needs its ad again.
    pub fn add_devices<'a>(&mut self, devices: impl Iterator<Item = &'a DeviceId>) -> bool {
        let new: Vec<DeviceId> = devices.filter(|id| !self.devices.contains(id)).cloned().collect();
        if new.is_empty() {
            return false;
        }
        self.retire_jobs(|_| true);
        self.retired +=
            std::mem::take(&mut self.jobs).len() + usize::from(!self.devices.is_empty());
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
        self.retire_jobs(|tag| {
            tag.gone_since.is_some_and(|since| at_once || now.since(since) >= RETIRE_AFTER)
        });
    }

    fn retire_jobs(&mut self, wanted: impl Fn(&JobTag) -> bool) {
        for number in 0..self.jobs.len() {
            if self.jobs[number].take_if(|tag| wanted(tag)).is_some() {
                self.retirements.push(contents::retirement(&self.job_number(number)));
            }
        }
    }
}
