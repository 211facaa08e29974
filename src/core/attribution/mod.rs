//! All cards, their devices and the jobs on them. These totals outlive every worker.
//!
//! The `observer` adds each reading to a device's `window`. Pure functions `split` its work among
//! the users, and add that and its `memory` to each job's `totals`, which have a low and a high
//! bound. A job's figures are its own if there is little `doubt` between the two.
//!
//! Utilization is not always work. The other signs of `effort` show a reading that is `stuck`, and a job
//! in a `stall`.

mod busy;
mod compute_and_bandwidth;
mod device;
mod doubt;
mod draws;
mod effort;
mod energy;
mod interval;
mod job;
mod job_on_device;
mod level;
mod memory;
mod observer;
mod occupancy;
mod presence;
mod saved;
mod span;
mod split;
mod stall;
mod standing;
mod stuck;
mod totals;
mod usage_timeline;
mod window;

pub use observer::READING_IN_DOUBT;
pub use saved::{Saved, SavedJob, upgrade};

use super::Settings;
use super::health::CardHealth;
use super::ordinals::Ordinals;
use super::sensors::CardSensors;
use crate::model::*;
use crate::tuning::polling::{ENERGY_EVERY, NORMAL_POLL, RESTING_POLL, YOUNG_JOB};
use device::Device;
use energy::Meter;
use job::Account;
use job_on_device::JobOnDevice;
use saved::{SavedAccount, SavedCard};
use split::Split;
use standing::Standing;
use std::collections::BTreeMap;
use std::time::Duration;

/// Per-process utilization is a slow call. It is made at every poll where it could change a
/// job's figures, and this often where it only fills in the list of other users.
const WEIGHTS_FOR_OUTSIDERS: Duration = Duration::from_secs(3);
/// Energy is read more often for a card whose newest job is below these ages, so that a record lacks
/// less than 2% from five minutes on. A young job's compute and bandwidth are read as often.
const ENERGY_EVERY_BY_AGE: [(Duration, Duration); 2] = [
    (Duration::from_secs(30), Duration::from_secs(2)),
    (Duration::from_secs(600), Duration::from_secs(5)),
];
/// Compute and bandwidth cost the driver six times as much as energy, and for an older job are read
/// this often.
const COMPUTE_EVERY: Duration = Duration::from_secs(20);
/// A MIG instance may be missing for this long through a passing error, and keep its totals.
const INSTANCE_MAY_BE_MISSING_FOR: Duration = Duration::from_secs(3);
/// In the split of energy, a second with a process on the GPU weighs this much beside a busy one.
const PRESENCE_WEIGHT: f64 = 0.1;
/// A saved job that has not been found again by then has ended.
const KEEP_SAVED_JOBS: Duration = Duration::from_secs(300);

/// One physical GPU.
#[derive(Default)]
pub struct Card {
    /// Whether an earlier monitor has read it, so that it is missed if it does not turn up.
    pub inherited: bool,
    pub driver: DriverId,
    pub name: String,
    pub devices: Vec<Device>,
    pub energy: Meter,
    pub health: CardHealth,
    pub sensors: CardSensors,
    pub first_read_at: Option<BootTime>,
    pub read_at: Option<BootTime>,
}

pub struct Accounts {
    pub cards: BTreeMap<DeviceId, Card>,
    pub ordinals: Ordinals,
    /// The ids that HTCondor has for devices, beyond their UUIDs and ordinals.
    pub other_ids: BTreeMap<DeviceId, Vec<String>>,
    jobs: BTreeMap<JobKey, Account>,
    /// What an earlier monitor saved of jobs that have not been found again yet.
    inherited: Vec<(SavedJob, SavedAccount)>,
    inherited_at: BootTime,
}

impl Accounts {
    pub fn restore(saved: Saved, now: BootTime) -> Self {
        let card = |(uuid, card): (DeviceId, SavedCard)| (uuid, card.restore(now));
        let mut ordinals = Ordinals::default();
        ordinals.first = saved.ordinals;
        Self {
            cards: saved.cards.into_iter().map(card).collect(),
            ordinals,
            other_ids: BTreeMap::new(),
            jobs: BTreeMap::new(),
            inherited: saved.jobs,
            inherited_at: now,
        }
    }

    pub fn save(&self, now: BootTime) -> Saved {
        let job = |account: &Account| {
            Some((SavedJob::new(account.key, account.slot.clone()?), SavedAccount::of(account)))
        };
        let running =
            self.jobs.values().filter(|account| !account.devices.is_empty()).filter_map(job);
        let may_turn_up = now.since(self.inherited_at) < KEEP_SAVED_JOBS;
        let not_found = self.inherited.iter().filter(|_| may_turn_up).cloned();
        let read = self
            .cards
            .iter()
            .filter(|(_, card)| card.inherited || card.read_at.is_some() || card.health.is_sick());
        Saved {
            jobs: running.chain(not_found).collect(),
            ordinals: self.ordinals.first.clone(),
            cards: read.map(|(uuid, own)| (uuid.clone(), SavedCard::of(own))).collect(),
        }
    }

    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.cards.values().flat_map(|card| &card.devices)
    }

    /// A card counts as one whole GPU until a reading says otherwise.
    pub fn found(&mut self, identity: Identity, driver: DriverId, since: BootTime) {
        if !self.cards.contains_key(&identity.uuid) {
            self.take_from_other_cards(&identity.uuid, &identity.uuid);
        }
        self.cards.entry(identity.uuid.clone()).or_insert_with(|| Card {
            driver,
            name: identity.name,
            devices: vec![Device::new(vec![identity.uuid], since)],
            ..Card::default()
        });
    }

    pub fn job_event(&mut self, event: JobEvent, settings: &Settings) {
        match event {
            JobEvent::Started { job, slot } if !self.jobs.contains_key(&job) => {
                let account = self.open_account(job, slot);
                self.jobs.insert(job, account);
            }
            JobEvent::Described(job, info) => {
                self.jobs.entry(job).and_modify(|account| account.describe(info));
                self.match_held_gpus(settings);
            }
            JobEvent::ProgramStarted(job, at) => {
                self.jobs.entry(job).and_modify(|account| account.program_started = Some(at));
            }
            JobEvent::ProgramRunsSince(job, at) => {
                self.jobs.entry(job).and_modify(|account| account.may_idle_from = at);
            }
            JobEvent::Ended(job) => drop(self.jobs.remove(&job)),
            JobEvent::Started { .. } => {}
        }
    }

    /// A new account, with whatever an earlier monitor knew of the job.
    fn open_account(&mut self, job: JobKey, slot: Option<String>) -> Account {
        let mut account = Account::new(job, slot);
        account.found_late =
            self.cards.values().any(|card| card.read_at > Some(job.started + NORMAL_POLL));
        let (jobs, now) = (&mut self.inherited, self.inherited_at);
        if let Some(index) = jobs.iter().position(|(saved, _)| job.is_same_run_at(saved.key(), now))
        {
            let (name, totals) = jobs.swap_remove(index);
            account.slot.get_or_insert(name.slot);
            totals.restore_into(&mut account);
        }
        // Where starters are hidden, the earlier monitor may have dated the job a little differently.
        let devices = self.cards.values_mut().flat_map(|card| &mut card.devices);
        let stays = devices.flat_map(|device| device.window.presence.listed.values_mut());
        stays
            .filter(|stay| stay.whose.job().is_some_and(|saved| job.is_same_run_at(saved, now)))
            .for_each(|stay| stay.whose = Whose::Job(job));
        account
    }

    /// The device's number in `CUDA<n>`, and its other ids. Those outrank a number.
    pub fn ids_of(&self, device: &DeviceId) -> (Option<u32>, &[String]) {
        let is_free =
            |n: &u32| !self.other_ids.values().any(|ids| ids.contains(&format!("CUDA{n}")));
        let others = self.other_ids.get(device).map_or(&[][..], Vec::as_slice);
        (self.ordinals.of(device).filter(is_free), others)
    }

    /// Every id by which HTCondor may know the device.
    pub fn names_of(&self, device: &Device) -> Vec<String> {
        let (ordinal, others) = self.ids_of(device.id());
        device.id().names(&device.ids[1..], ordinal, others)
    }

    pub fn confirm_occupancy(&mut self, id: &DeviceId) {
        let devices = self.cards.values_mut().flat_map(|card| &mut card.devices);
        let uses = devices.filter(|device| device.id() == id).flat_map(|it| &mut it.occupancy);
        uses.for_each(|occupancy| occupancy.is_confirmed = true);
    }

    /// Joins the names in the jobs' slots to the devices that are known by now.
    pub fn match_held_gpus(&mut self, settings: &Settings) {
        if !self.jobs.values().any(Account::has_unmatched_names) {
            return;
        }
        let mut by_name = BTreeMap::new();
        for device in self.devices() {
            by_name
                .extend(self.names_of(device).into_iter().map(|name| (name, device.id().clone())));
        }
        self.jobs.values_mut().for_each(|account| account.match_names(&by_name));
        // A job's sums are unknown while one of its devices has no totals. One that has figures
        // already must not lose them until the next reading, as it may end before that.
        for device in self.cards.values_mut().flat_map(|card| &mut card.devices) {
            let lacks_totals = |job: &Account| {
                job.first_process.is_some()
                    && job.uses(device.id())
                    && !job.devices.contains_key(device.id())
            };
            if self.jobs.values().any(lacks_totals) {
                let (splits, closed) = (split::open_slices(&device.window), device.window.closed);
                bill_jobs(&mut self.jobs, device, (&splits, closed), settings);
            }
        }
    }

    /// `since` is when the monitor began to answer for the GPUs.
    pub fn read(
        &mut self,
        uuid: &DeviceId,
        mut reading: CardReading,
        owners: &BTreeMap<u32, Whose>,
        since: BootTime,
        settings: &Settings,
    ) {
        reading.devices.iter().for_each(|device| self.take_from_other_cards(uuid, &device.ids[0]));
        let Some(card) = self.cards.get_mut(uuid) else { return };
        let at = reading.at;
        let last_read_at = card.read_at.replace(at);
        card.first_read_at.get_or_insert(at);
        card.health.read(&reading);
        card.sensors.read(at, reading.sensors.take());
        let [limit, default_limit] = card.health.limits();
        let watts = reading.power.map_or(card.energy.watts, |it| energy::watts(it, default_limit));
        let parts = [limit, default_limit].into_iter().filter_map(|limit| Some(watts? / limit?));
        let power = parts
            .map(Bounds::exactly)
            .reduce(|a, b| Bounds { low: a.low.min(b.low), high: a.high.max(b.high) });
        // A device that no monitor has read was only a guess.
        let mut before = std::mem::take(&mut card.devices);
        before.retain(|device| device.read_at.is_some());
        let mut elapsed = Duration::ZERO;
        for device_reading in reading.devices.drain(..) {
            let known = before.iter().position(|device| *device.id() == device_reading.ids[0]);
            let mut device = known.map(|index| before.swap_remove(index)).unwrap_or_else(|| {
                // If it has been here before, its open slices have gone with it.
                let jobs_here = self
                    .jobs
                    .values_mut()
                    .filter_map(|job| job.devices.get_mut(&device_reading.ids[0]));
                jobs_here.for_each(|on_device| {
                    *on_device = JobOnDevice::new(on_device.final_totals(), on_device.opened)
                });
                Device::new(device_reading.ids.clone(), last_read_at.map_or(since, |_| at))
            });
            let (holders, runs) =
                (holders(&self.jobs, &device), |job| self.jobs.contains_key(&job));
            let passed = device.read((device_reading, power), owners, holders, &runs);
            elapsed = elapsed.max(passed);
            let splits = split::open_slices(&device.window);
            let due = split::due(&device.window, &splits);
            bill_jobs(&mut self.jobs, &mut device, (&splits, due), settings);
            weigh_energy(&mut card.energy, &device, &splits, passed);
            follow_occupancy(&self.jobs, &mut device, &splits);
            device.observer.finish(&mut device.window, &splits);
            card.devices.push(device);
        }
        before.retain(|device| {
            device.read_at.is_some_and(|last| at.since(last) < INSTANCE_MAY_BE_MISSING_FOR)
        });
        card.devices.append(&mut before);

        // What an empty card draws goes to nobody, and not to the next job that comes.
        if card.devices.iter().all(|device| device.users().count() == 0) {
            let size: f64 = card.devices.iter().map(Device::size).sum();
            card.energy.weigh(None, PRESENCE_WEIGHT * elapsed.as_secs_f64() * size);
        }
        let parts = reading.power.map(|power| card.energy.read(power, default_limit));
        for (job, joules) in parts.into_iter().flatten() {
            self.jobs.entry(job).and_modify(|job| *job.joules.get_or_insert(0.0) += joules);
        }
    }

    /// One of a card's two dies is a card of its own while the other is gone. It is reported once,
    /// with the card that last read it.
    fn take_from_other_cards(&mut self, uuid: &DeviceId, device: &DeviceId) {
        self.cards.retain(|id, card| {
            let had_devices = !card.devices.is_empty();
            card.devices.retain(|it| id == uuid || it.id() != device);
            !(had_devices && card.devices.is_empty())
        });
    }

    pub fn end_interval(&mut self, now: BootTime) {
        let devices = self.cards.values_mut().flat_map(|card| &mut card.devices);
        devices.for_each(|device| device.end_interval(now));
    }

    pub fn jobs(&self, now: BootTime, paused: bool, window: Duration) -> Vec<JobReport> {
        let report = |account: &Account| account.report(now, paused, window);
        let mut reports: Vec<JobReport> = self.jobs.values().filter_map(report).collect();
        reports.sort_by(|a, b| a.slot.cmp(&b.slot));
        reports
    }

    /// Whether nothing would be lost, and no job's record off, if the card were read a rest late.
    pub fn may_rest(&self, card: &Card, now: BootTime) -> bool {
        let is_changing = |job: &Account| {
            now.since(job.key.started) < YOUNG_JOB
                || job.devices.values().any(|it| it.totals.is_drifting())
        };
        card.devices.iter().all(|device| {
            let is_on_it = |job: &&Account| job.uses(device.id()) || job.may_hold(device.id());
            // The ring must outlast a rest and another card's hang as well.
            device.busy.has_ring_of(2 * RESTING_POLL)
                // Work can pass from one job to another with no change that the worker could notice.
                && !self.needs_weights(device, now)
                && !self.jobs.values().filter(|job| job.is_gpu_job()).filter(is_on_it).any(is_changing)
        })
    }

    /// Whether there is no job, which might use any GPU, and no sign of a GPU process.
    pub fn is_idle(&self) -> bool {
        let is_empty = |it: &Device| it.users().count() == 0 && !it.may_hide_a_process();
        self.jobs.is_empty() && self.devices().all(is_empty)
    }

    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    fn needs_weights(&self, device: &Device, now: BootTime) -> bool {
        self.has_jobs() && device.needs_weights(&holders(&self.jobs, device), now)
    }

    fn jobs_on<'a>(&'a self, card: &DeviceId) -> impl Iterator<Item = &'a Account> + use<'a> {
        let devices = self.cards.get(card).map_or(&[][..], |card| &card.devices);
        self.jobs.values().filter(|job| devices.iter().any(|device| job.uses(device.id())))
    }

    /// Whether a job on this card, or on any, has just started and has not worked yet.
    pub fn awaits_first_work(&self, now: BootTime, card: Option<&DeviceId>) -> bool {
        match card {
            Some(card) => self.jobs_on(card).any(|job| job.awaits_first_work(now)),
            None => self.jobs.values().any(|job| job.awaits_first_work(now)),
        }
    }

    /// For a worker's first reading, from which the next one counts. A card that has no id yet can be any.
    pub fn first_calls(&self, card: Option<&DeviceId>, shows_sensors: bool) -> SlowCalls {
        let cards = self.cards.iter().filter(|(uuid, _)| card.is_none_or(|card| card == *uuid));
        let read_at = cards.flat_map(|(_, card)| &card.devices).filter_map(|device| device.read_at);
        let is_stuck = self.devices().any(|device| device.observer.gauge.is_stuck());
        SlowCalls {
            energy: ENERGY_EVERY,
            // Its first samples are of a time in which nobody saw who came and went.
            weights: self.has_jobs().then_some(Duration::ZERO),
            read_until: read_at.min().unwrap_or_default(),
            compute_and_bandwidth: is_stuck
                .then_some(Duration::ZERO)
                .or(shows_sensors.then_some(FOR_EVER)),
            ..SlowCalls::default()
        }
    }

    pub fn slow_calls(
        &self,
        card: Option<&DeviceId>,
        now: BootTime,
        list_users: bool,
    ) -> SlowCalls {
        let newest = card.and_then(|card| self.jobs_on(card).map(|job| job.key.started).max());
        let age = newest.map_or(FOR_EVER, |started| now.since(started));
        let by_age = ENERGY_EVERY_BY_AGE.iter().find(|(below, _)| age < *below);
        let devices =
            card.and_then(|card| self.cards.get(card)).map_or(&[][..], |card| &card.devices);
        // A hidden neighbour that has rested shows in nothing else when it takes up its work.
        let may_be_misled = |it: &Device| newest.is_some() && it.may_hide_a_process();
        // Otherwise a display could be named in place of the occupant.
        let has_occupants =
            |it: &Device| it.occupancy.is_some_and(|it| it.is_confirmed) && it.users().count() > 1;
        let is_urgent = |it| may_be_misled(it) || has_occupants(it) || self.needs_weights(it, now);
        let weights = if devices.iter().any(is_urgent) {
            Some(Duration::ZERO)
        } else {
            let is_shared = devices
                .iter()
                .any(|device| device.users().count() > 1 || device.needs_weights(&[], now));
            (is_shared && list_users).then_some(WEIGHTS_FOR_OUTSIDERS)
        };
        let energy = by_age.map_or(ENERGY_EVERY, |(_, period)| *period);
        let has_one_job = |device: &Device| holders(&self.jobs, device).len() == 1;
        let period = if age < YOUNG_JOB { energy } else { COMPUTE_EVERY };
        let compute_and_bandwidth = devices.iter().any(has_one_job).then_some(period);
        let (energy, compute_and_bandwidth) = match devices.iter().any(Device::needs_other_signs) {
            true => (Duration::ZERO, Some(Duration::ZERO)),
            false => (energy, compute_and_bandwidth),
        };
        SlowCalls { energy, weights, compute_and_bandwidth, ..SlowCalls::default() }
    }
}

/// The jobs that hold the device or have been on it.
fn holders(jobs: &BTreeMap<JobKey, Account>, device: &Device) -> Vec<JobKey> {
    jobs.values().filter(|job| job.uses(device.id())).map(|job| job.key).collect()
}

fn bill_jobs(
    jobs: &mut BTreeMap<JobKey, Account>,
    device: &mut Device,
    (splits, due): (&[Split], usize),
    settings: &Settings,
) {
    let Some(at) = device.window.slices.last().map(|slice| slice.at) else { return };
    let has_unknown_use = device.window.has_unknown_use();
    let is_claimant = |it: &&Account| it.may_hold(device.id()) || it.has_left_its_gpus_empty();
    let claimants: Vec<JobKey> =
        match device.window.presence.stays().any(|it| it.whose.is_unknown()) {
            true => jobs.values().filter(is_claimant).map(|account| account.key).collect(),
            false => Vec::new(),
        };
    for account in jobs.values_mut().filter(|account| account.key.started < at) {
        let (job, may_hold) = (account.key, account.may_hold(device.id()));
        let standing = Standing { job, may_hold, claimants: &claimants };
        let Some(on_device) =
            account.on_device(device, &standing, has_unknown_use, settings.recent)
        else {
            continue;
        };
        on_device.read(&standing, (device, splits, due), at, settings.recent);
        let is_alone = on_device.is_alone(at);
        if on_device.opened {
            account.first_process.get_or_insert(at);
        }
        if is_alone && account.uses(device.id()) {
            device.window.presence.adopt(job, at, |it| standing.verdict(it) == Verdict::OwnIfAlone);
        }
    }
    if settings.list_users {
        device.list_users(splits, |job| jobs.get(&job)?.slot.clone());
    }
}

fn follow_occupancy(jobs: &BTreeMap<JobKey, Account>, device: &mut Device, splits: &[Split]) {
    let Some(split) = splits.last() else { return };
    let holders = jobs.values().filter(|job| job.may_hold(device.id())).map(|job| job.key);
    let holders = Vec::from_iter(holders);
    device.occupancy = occupancy::follow(device.occupancy, (&device.window, split), &holders);
}

/// Weighs the newest slice, which came `elapsed` after the reading before.
fn weigh_energy(meter: &mut Meter, device: &Device, splits: &[Split], elapsed: Duration) {
    let (Some(slice), Some(split)) = (device.window.slices.last(), splits.last()) else { return };
    // What cannot be traced counts for the device's only holder, as its work and memory do.
    let may_be_its = |job: &JobKey, whose: &Whose| whose.verdict(*job, true) <= Verdict::Unknown;
    let holder = slice.holders.first().copied().filter(|_| slice.holders.len() == 1);
    let payer = |whose: &Whose| whose.job().or(holder.filter(|job| may_be_its(job, whose)));
    for job in slice.users().map(payer) {
        let present = job.map_or(elapsed, |job| elapsed.min(slice.at.since(job.started)));
        meter.weigh(job, PRESENCE_WEIGHT * present.as_secs_f64() * device.size());
    }
    for part in &split.0 {
        let each = part.busy.as_secs_f64() * device.size() / part.users.len() as f64;
        part.users.iter().for_each(|whose| meter.weigh(payer(whose), each));
    }
}
