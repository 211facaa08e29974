//! One job's account, and the figures that follow from it.

use super::course::{Course, timeline};
use super::device::{Device, Step};
use super::share::Share;
use crate::model::*;
use crate::tuning::polling::{QUICK_FOR, RESTING};
use crate::tuning::sharing::{SHORTEST_IDLE, SHORTEST_UNREAD, STALE_JOB};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// HTCondor describes a job a moment after it has started. Until then it is taken to hold
/// every GPU, so that its account is complete from its first second.
#[derive(Clone, Debug)]
pub struct Account {
    pub key: JobKey,
    pub slot: Option<String>,
    pub info: Option<JobInfo>,
    /// The devices that its slot names, and the names that match no device so far.
    held: BTreeSet<DeviceId>,
    unmatched: BTreeSet<String>,
    /// The device of each name that has matched.
    matched: BTreeMap<String, DeviceId>,
    /// Whether GPUs had been read for a while between its start and its being found.
    pub found_late: bool,
    pub program_started: Option<BootTime>,
    /// Only time in which its program runs is idle time.
    pub may_idle_from: BootTime,
    pub first_process: Option<BootTime>,
    pub joules: Option<f64>,
    pub shares: BTreeMap<DeviceId, Share>,
}

impl Account {
    pub fn new(key: JobKey, slot: Option<String>) -> Self {
        Self {
            key,
            slot,
            info: None,
            held: BTreeSet::new(),
            unmatched: BTreeSet::new(),
            matched: BTreeMap::new(),
            found_late: false,
            program_started: None,
            may_idle_from: key.started,
            first_process: None,
            joules: None,
            shares: BTreeMap::new(),
        }
    }

    pub fn describe(&mut self, info: JobInfo) {
        self.slot = Some(info.slot.clone());
        self.unmatched = info.gpus.iter().cloned().collect();
        self.info = Some(info);
        self.drop_needless_shares();
    }

    pub fn has_unmatched_names(&self) -> bool {
        !self.unmatched.is_empty()
    }

    /// A match stands for the rest of the run, even if the name later comes to mean another GPU.
    pub fn match_names(&mut self, devices: &BTreeMap<String, DeviceId>) {
        for (name, device) in self.unmatched.iter().filter_map(|name| devices.get_key_value(name)) {
            self.held.insert(device.clone());
            self.matched.insert(name.clone(), device.clone());
        }
        self.unmatched.retain(|name| !devices.contains_key(name));
        self.drop_needless_shares();
    }

    fn drop_needless_shares(&mut self) {
        if self.knows_its_gpus() {
            self.shares.retain(|device, share| share.opened || self.held.contains(device));
        }
    }

    fn knows_its_gpus(&self) -> bool {
        let has_all_names = |info: &JobInfo| info.gpu_count == 0 || !info.gpus.is_empty();
        self.info.as_ref().is_some_and(has_all_names) && self.unmatched.is_empty()
    }

    fn gpu_count(&self) -> u32 {
        self.info.as_ref().map_or(0, |info| info.gpu_count)
    }

    pub fn is_gpu_job(&self) -> bool {
        self.gpu_count() > 0 || self.first_process.is_some()
    }

    /// Whether the job is known to hold the device, or has been on it.
    pub fn uses(&self, device: &DeviceId) -> bool {
        self.held.contains(device) || self.shares.get(device).is_some_and(|share| share.opened)
    }

    /// Whether its program has only just started, and has not been seen to work.
    pub fn awaits_first_work(&self, now: BootTime) -> bool {
        self.is_gpu_job()
            && self
                .program_started
                .or(self.first_process)
                .is_some_and(|started| now.since(started) < QUICK_FOR)
            && self.shares.iter().all(|(id, share)| !self.uses(id) || share.total.busy.is_zero())
    }

    /// The device's share, which begins once the device has any bearing on the job.
    pub fn share_for(&mut self, device: &Device, step: &Step) -> Option<&mut Share> {
        let id = device.id();
        if !self.shares.contains_key(id) {
            let is_on_it = device.users.listed_or_elusive().any(|it| it.job() == Some(self.key));
            // A job that has been seen on another GPU is not suspected of using its neighbour's.
            let is_suspect = step.has_unknown_use
                && self.may_hold(id)
                && (self.first_process.is_none() || step.holders.is_empty());
            if !(is_on_it || self.held.contains(id) || is_suspect) {
                return None;
            }
            let mut share = Share::new(self.key, step);
            // Any earlier use that could have been the job's would have begun this share.
            if is_on_it || !self.found_late {
                let settled = step.settlement.as_ref().map(|it| it.timeline.total().known);
                let still_to_add = settled.unwrap_or_default() + device.sharing.waiting();
                let until = step.sampled_at - still_to_add.max(step.elapsed);
                for (from, to) in device.measured_stretches() {
                    share.add_absence(self.key, from, to.min(until));
                }
            }
            self.shares.insert(id.clone(), share);
        }
        self.shares.get_mut(id)
    }

    pub fn may_hold(&self, device: &DeviceId) -> bool {
        !self.knows_its_gpus() || self.held.contains(device)
    }

    /// `None` for a job that neither holds a GPU nor has used one.
    pub fn report(&self, now: BootTime, paused: bool, window: Duration) -> Option<JobReport> {
        let slot = self.slot.clone().filter(|_| self.is_gpu_job())?;
        let (gpus, own) = self.devices_to_count();
        // A sum that lacks one device would be too low, so it is unknown.
        let shares: Vec<&Share> = gpus.iter().filter_map(|id| self.shares.get(id)).collect();
        let has_all = !shares.is_empty() && shares.len() == gpus.len();
        let sum = |figure: &dyn Fn(&Share) -> Option<f64>| {
            shares.iter().map(|share| figure(share)).sum::<Option<f64>>().filter(|_| has_all)
        };
        let read_until = shares.iter().map(|share| share.read_until).min().filter(|_| has_all);
        let measured_until = read_until.unwrap_or(self.key.started);
        let silence = now.since(measured_until);
        let average = sum(&|share| share.total.fraction());
        let is_fresh = average.is_some() && silence < STALE_JOB;
        let idle_seconds = |idle: Option<Duration>| {
            let idle = idle.filter(|_| is_fresh)?.min(measured_until.since(self.may_idle_from));
            Some(if idle < SHORTEST_IDLE { 0.0 } else { idle.as_secs_f64() })
        };
        // Any work that can be the job's ends its idle time, so that holds for device figures too.
        let all_idle = self.shares.values().map(|share| share.idle).min();
        let one_idle = self.held.iter().filter_map(|id| Some(self.shares.get(id)?.idle)).max();

        let age = now.since(self.key.started);
        // The last seconds have just not been read yet. After a longer silence they are unknown.
        let unread_end = if silence < STALE_JOB { Duration::ZERO } else { silence };
        let reach = measured_until.since(self.key.started) + unread_end;
        let unread = shares.iter().map(|share| share.unread).max().unwrap_or_default() + unread_end;
        let courses: Vec<&Course> = shares.iter().map(|share| &share.course).collect();
        let fullest = shares.iter().max_by_key(|share| share.peak());
        let held_gpus = self.held_in_order();
        let unheld =
            self.shares.iter().filter(|(id, share)| share.opened && !self.held.contains(id));
        let average_on = |id: &DeviceId| self.shares.get(id)?.total.fraction();

        let mut report = JobReport {
            slot,
            job_id: self.info.as_ref().and_then(|info| info.id.clone()),
            owner: self.info.as_ref().and_then(|info| info.owner.clone()),
            unheld_gpus: self.knows_its_gpus().then(|| unheld.map(|(id, _)| id.clone()).collect()),
            per_device_usage: held_gpus
                .as_ref()
                .filter(|held| self.knows_its_gpus() && !held.is_empty() && average.is_some())
                .map(|held| held.iter().map(average_on).collect()),
            held_gpus,
            timeline_usage: average.map(|_| timeline(&courses, reach)),
            compute_usage: sum(&|share| share.fullness.means(share.total, age)[0]),
            bandwidth_usage: sum(&|share| share.fullness.means(share.total, age)[1]),
            memory_total_mib: fullest.and_then(|share| share.total_mib),
            attribution: if own { Attribution::Job } else { Attribution::Device },
            average_usage: average,
            recent_usage: sum(&|share| share.recent(now, window)).filter(|_| is_fresh),
            busy_seconds: average.and(sum(&|share| Some(share.total.busy.as_secs_f64()))),
            idle_seconds: idle_seconds(all_idle).filter(|_| self.has_found_all()),
            partly_idle_seconds: idle_seconds(one_idle),
            memory_mib: shares
                .iter()
                .filter_map(|share| share.peak())
                .max()
                .filter(|peak| own || *peak > 0)
                .map(mib),
            energy_joules: self.joules,
            active: self.shares.values().any(|share| share.is_active),
            run: Run {
                key: self.key,
                info: self.info.clone(),
                program_started: self.program_started,
                first_process: self.first_process,
                measured_until,
                reach,
                unread,
                is_whole: has_all && shares.iter().all(|share| share.covers_run(self.key, now)),
            },
            gpus,
        };
        // To have seen no work, or no process, proves a zero only if nothing was missed.
        let missed_nothing = average.is_some()
            && !paused
            && silence <= RESTING + SHORTEST_UNREAD
            && shares.iter().all(|share| share.unread.is_zero());
        if report.busy_seconds == Some(0.0) && !missed_nothing {
            (report.average_usage, report.busy_seconds) = (None, None);
            (report.per_device_usage, report.timeline_usage) = (None, None);
            (report.compute_usage, report.bandwidth_usage) = (None, None);
        }
        if own && self.first_process.is_none() && !shares.iter().any(|share| share.shows_use()) {
            report.memory_mib = missed_nothing.then_some(0);
            report.energy_joules = missed_nothing.then_some(0.0);
        }
        Some(report)
    }

    /// Each device once, in the order of the slot's names. `None` until the job is described.
    fn held_in_order(&self) -> Option<Vec<DeviceId>> {
        let devices = self.info.as_ref()?.gpus.iter().filter_map(|name| self.matched.get(name));
        let mut seen = BTreeSet::new();
        Some(devices.filter(|device| seen.insert(*device)).cloned().collect())
    }

    /// A name that matches no device may stand for one that has never been read, unless the job
    /// has been seen on enough others.
    fn has_found_all(&self) -> bool {
        let others =
            self.shares.iter().filter(|(id, share)| share.opened && !self.held.contains(id));
        self.unmatched.len() <= others.count()
    }

    /// The devices whose shares make up the job's figures, and whether those are all its own.
    fn devices_to_count(&self) -> (Vec<DeviceId>, bool) {
        let opened = self.shares.iter().filter(|(_, share)| share.opened).map(|(id, _)| id);
        let devices: BTreeSet<&DeviceId> = self.held.iter().chain(opened).collect();
        let shares = devices.iter().filter_map(|id| self.shares.get(id));
        let usage: f64 = shares.filter_map(|share| share.total.fraction()).sum();
        // A job that takes GPUs that it does not hold must not read above the number it has.
        if self.gpu_count() > 0 && usage > f64::from(self.gpu_count()) {
            return (self.held.iter().cloned().collect(), false);
        }
        // While its GPUs are not known, this looks at every device that it may hold.
        let is_in_doubt = |(id, share): (&DeviceId, &Share)| {
            share.is_doubtful() || (!self.uses(id) && share.shows_use())
        };
        let own = self.has_found_all() && !self.shares.iter().any(is_in_doubt);
        (devices.into_iter().cloned().collect(), own)
    }
}
