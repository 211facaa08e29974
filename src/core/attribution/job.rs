//! One job's account, and the figures that follow from it.

use super::device::Device;
use super::doubt::Doubt;
use super::job_on_device::JobOnDevice;
use super::stall;
use super::standing::Standing;
use super::totals::Totals;
use super::usage_timeline::{UsageTimeline, equal_parts};
use crate::model::*;
use crate::tuning::polling::{QUICK_POLLS_FOR, RESTING_POLL};
use crate::tuning::sharing::{ALONE_AFTER, MOST_DOUBT, SHORTEST_IDLE, SILENT_AFTER, STALE_JOB};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A running job's figures stand for its run until its device has been silent for this part of it.
const MOST_SILENT_PART: f64 = 0.1;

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
    pub devices: BTreeMap<DeviceId, JobOnDevice>,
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
            devices: BTreeMap::new(),
        }
    }

    pub fn describe(&mut self, info: JobInfo) {
        self.slot = Some(info.slot.clone());
        self.unmatched = info.gpus.iter().cloned().collect();
        self.info = Some(info);
        self.drop_other_devices();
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
        if self.unmatched.iter().any(|name| devices.contains_key(name)) {
            self.unmatched.retain(|name| !devices.contains_key(name));
            self.drop_other_devices();
        }
    }

    fn drop_other_devices(&mut self) {
        if self.knows_its_gpus() {
            self.devices.retain(|device, on_device| on_device.opened || self.held.contains(device));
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
        self.held.contains(device) || self.devices.get(device).is_some_and(|it| it.opened)
    }

    /// Whether its program has only just started, and has not been seen to work.
    pub fn awaits_first_work(&self, now: BootTime) -> bool {
        self.is_gpu_job()
            && self
                .program_started
                .or(self.first_process)
                .is_some_and(|started| now.since(started) < QUICK_POLLS_FOR)
            && self
                .devices
                .iter()
                .all(|(id, on_device)| !self.uses(id) || on_device.totals.measured.busy.is_zero())
    }

    /// Whether it holds GPUs, and nothing that can be its own has been on them.
    pub fn has_left_its_gpus_empty(&self) -> bool {
        let is_used = |(id, on_device): (&DeviceId, &JobOnDevice)| {
            self.uses(id) && on_device.totals.peak.high > 0
        };
        self.gpu_count() > 0 && self.first_process.is_none() && !self.devices.iter().any(is_used)
    }

    /// Its totals on a device, which begin once the device has any bearing on the job.
    pub fn on_device(
        &mut self,
        device: &Device,
        standing: &Standing,
        has_unknown_use: bool,
        recent: Duration,
    ) -> Option<&mut JobOnDevice> {
        let (id, window) = (device.id(), &device.window);
        // A job that has taken to its own GPUs is cleared of a stray that stays on another's.
        let mut strays = device.users().filter(|it| it.suspects().contains(&self.key)).peekable();
        let is_cleared = strays.peek().is_some()
            && strays.all(|it| standing.verdict(it) == Verdict::SomeoneElses);
        if is_cleared && !self.uses(id) {
            self.devices.remove(id);
        }
        if !self.devices.contains_key(id) {
            let holders = window.slices.last().map_or(&[][..], |slice| &slice.holders);
            let is_on_it = holders.contains(&self.key);
            // A job that has been seen on another GPU is not suspected of using its neighbour's.
            let is_suspect = has_unknown_use
                && match standing.may_hold {
                    true => self.first_process.is_none() || holders.is_empty(),
                    false => device.users().any(|it| standing.verdict(it) <= Verdict::Unknown),
                };
            if !(is_on_it || self.held.contains(id) || is_suspect) {
                return None;
            }
            // Work that began before the job may go on unseen during it.
            let outside_work = device.observer.outside_work_at;
            let mut totals =
                Totals::new(self.key, outside_work.map_or(self.key.started, |at| at + ALONE_AFTER));
            // Any earlier use that could have been the job's would have begun these totals, or
            // before the job was found would have passed for an outsider's.
            let had_outside_work = self.found_late && outside_work >= Some(self.key.started);
            if !had_outside_work || device.users().any(|it| it.job() == Some(self.key)) {
                let mut open =
                    window.open().filter_map(|index| window.slices[index].samples.start());
                let until = open.next().unwrap_or(BootTime::NEVER);
                for &(from, to) in &device.observer.watched {
                    totals.add_absence(self.key, (from, to.min(until)), recent);
                }
            }
            self.devices.insert(id.clone(), JobOnDevice::new(totals, false));
        }
        self.devices.get_mut(id)
    }

    pub fn may_hold(&self, device: &DeviceId) -> bool {
        !self.knows_its_gpus() || self.held.contains(device)
    }

    /// `None` for a job that neither holds a GPU nor has used one.
    pub fn report(&self, now: BootTime, paused: bool, window: Duration) -> Option<JobReport> {
        let slot = self.slot.clone().filter(|_| self.is_gpu_job())?;
        let (gpus, counts_all) = self.devices_to_count();
        // A sum that lacks one device would be too low, so it is unknown.
        let on_gpus: Vec<&JobOnDevice> =
            gpus.iter().filter_map(|id| self.devices.get(id)).collect();
        let has_all = !on_gpus.is_empty() && on_gpus.len() == gpus.len();
        let totals = || on_gpus.iter().map(|it| &it.totals);
        let sum = |figure: &dyn Fn(&Totals) -> Option<f64>| {
            totals().map(figure).sum::<Option<f64>>().filter(|_| has_all)
        };
        let read_until = totals().map(|it| it.read_until).min().filter(|_| has_all);
        let measured_until = read_until.unwrap_or(self.key.started);
        let (age, silence) = (now.since(self.key.started), now.since(measured_until));
        let average = sum(&|it| it.measured.fraction());
        let is_fresh = average.is_some() && silence < STALE_JOB;
        let idle_seconds = |idle: Option<Duration>| {
            let idle = idle.filter(|_| is_fresh)?.min(measured_until.since(self.may_idle_from));
            Some(if idle < SHORTEST_IDLE { 0.0 } else { idle.as_secs_f64() })
        };
        // Any work that can be the job's ends its idle time, so that holds for device figures too.
        let all_idle = self.devices.values().map(|it| it.totals.idle).min();
        let one_idle =
            self.held.iter().filter_map(|id| Some(self.devices.get(id)?.totals.idle)).max();

        let measured_for = measured_until.since(self.key.started);
        let doubt = Doubt::of(self.key, &self.devices, &gpus, measured_for);
        let is_own = counts_all
            && if average.is_some() { doubt.has_own_usage() } else { doubt.has_own_peak() };
        let is_whole = has_all
            && doubt.was_read_enough()
            && silence <= age.mul_f64(MOST_SILENT_PART).max(SILENT_AFTER);
        // The last seconds have just not been read yet. After a longer silence they are unknown.
        let unread_end = if silence < STALE_JOB { Duration::ZERO } else { silence };
        let unread = on_gpus.iter().map(|it| it.unread(self.key)).max().unwrap_or_default();
        let reach = measured_for + unread_end;
        let timelines: Vec<&UsageTimeline> = totals().map(|it| &it.timeline).collect();
        let fullest = on_gpus.iter().max_by_key(|it| it.totals.peak.high);
        let peak = fullest.map(|on_device| mib(on_device.totals.peak.high)).filter(|mib| *mib > 0);
        let held_gpus = self.held_in_order();
        let average_on = |id: &DeviceId| self.devices.get(id)?.totals.measured.fraction();
        let on_each = Vec::from_iter(totals().map(|it| (it.spinning, it.idle, it.measured)));
        let told =
            self.info.as_ref().and_then(|info| Some(self.key.started + info.stalled_at_age?));
        let stall = stall::of_job(&on_each, told, measured_until).filter(|_| is_own && is_fresh);

        let mut report = JobReport {
            slot,
            job_id: self.info.as_ref().and_then(|info| info.id.clone()),
            owner: self.info.as_ref().and_then(|info| info.owner.clone()),
            unheld_gpus: self.knows_its_gpus().then(|| self.opened_unheld().cloned().collect()),
            per_device_usage: held_gpus
                .as_ref()
                .filter(|held| self.knows_its_gpus() && !held.is_empty() && average.is_some())
                .map(|held| held.iter().map(average_on).collect()),
            held_gpus,
            timeline_usage: average.map(|_| equal_parts(&timelines, reach)),
            compute_usage: sum(&|it| it.compute_and_bandwidth.means(it.measured, age)[0]),
            bandwidth_usage: sum(&|it| it.compute_and_bandwidth.means(it.measured, age)[1]),
            tensor_usage: sum(&|it| it.compute_and_bandwidth.means(it.measured, age)[2]),
            memory_total_mib: fullest.and_then(|it| it.total_mib),
            attribution: if is_own { Attribution::Job } else { Attribution::Device },
            average_usage: average,
            usage_bounds: average.filter(|_| self.has_found_all()).map(|_| doubt.usage()),
            recent_usage: sum(&|it| it.recent(now, window)).filter(|_| is_fresh),
            busy_seconds: average.and(sum(&|it| Some(it.measured.busy.as_secs_f64()))),
            idle_seconds: idle_seconds(all_idle).filter(|_| self.has_found_all()),
            partly_idle_seconds: idle_seconds(one_idle),
            stalled_seconds: stall.map(|stall| stall.length.as_secs_f64()),
            stalled_usage: stall.map(|stall| stall.usage),
            memory_mib: peak.filter(|_| !is_own || doubt.has_own_peak()),
            memory_bounds_mib: peak
                .map(|_| Bounds { low: doubt.certain_peak, ..doubt.peak }.map(mib)),
            energy_joules: self.joules,
            active: self.devices.values().any(|it| it.is_active),
            run: Run {
                key: self.key,
                info: self.info.clone(),
                program_started: self.program_started,
                first_process: self.first_process,
                measured_until,
                reach,
                unread: unread + unread_end,
                is_whole,
            },
            gpus,
        };
        // To have seen no work, or no process, proves a zero only if nothing was missed.
        let missed_nothing = average.is_some()
            && !paused
            && silence <= RESTING_POLL + SILENT_AFTER
            && doubt.was_read_enough();
        if report.busy_seconds == Some(0.0) && !missed_nothing {
            (report.average_usage, report.busy_seconds) = (None, None);
            (report.per_device_usage, report.timeline_usage) = (None, None);
            (report.compute_usage, report.bandwidth_usage) = (None, None);
            (report.tensor_usage, report.stalled_usage) = (None, None);
        }
        if is_own
            && self.first_process.is_none()
            && doubt.peak.high == 0
            && average <= Some(MOST_DOUBT)
        {
            report.memory_mib = missed_nothing.then_some(0);
            report.memory_bounds_mib = report.memory_mib.map(Bounds::exactly);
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

    /// The devices that the job has been on without holding them.
    fn opened_unheld(&self) -> impl Iterator<Item = &DeviceId> {
        let opened = self.devices.iter().filter(|(_, it)| it.opened).map(|(id, _)| id);
        opened.filter(|id| !self.held.contains(id))
    }

    /// A name that matches no device may stand for one that has never been read, unless the job
    /// has been seen on enough others.
    fn has_found_all(&self) -> bool {
        self.unmatched.len() <= self.opened_unheld().count()
    }

    /// The devices that make up the job's figures, and whether no others should.
    fn devices_to_count(&self) -> (Vec<DeviceId>, bool) {
        // While its GPUs are not known, it has totals on every device that has untraced use.
        let counts = |(id, on_device): &(&DeviceId, &JobOnDevice)| {
            self.uses(id) || (self.knows_its_gpus() && on_device.totals.peak.high > 0)
        };
        let on_gpus = self.devices.iter().filter(counts);
        let usage: f64 = on_gpus.clone().filter_map(|it| it.1.totals.measured.fraction()).sum();
        // A job that takes GPUs that it does not hold must not read above the number it has.
        if self.gpu_count() > 0 && usage > f64::from(self.gpu_count()) {
            return (self.held.iter().cloned().collect(), false);
        }
        let devices: BTreeSet<&DeviceId> = self.held.iter().chain(on_gpus.map(|it| it.0)).collect();
        (devices.into_iter().cloned().collect(), self.has_found_all())
    }
}
