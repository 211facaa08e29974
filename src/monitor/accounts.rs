//! All cards, their devices and the jobs on them, by UUID. It outlives every worker.

use super::Settings;
use super::device::{Books, Device};
use super::energy::Meter;
use super::health::CardHealth;
use super::ledger::{Account, Ledger};
use super::ordinals::Ordinals;
use crate::model::*;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

#[derive(Default)]
pub struct Card {
    pub name: String,
    pub devices: Vec<Device>,
    pub energy: Meter,
    pub health: CardHealth,
    pub first_read_at: Option<Seconds>,
    pub read_at: Option<Seconds>,
}

/// What a restarted monitor takes over from the last one.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Saved {
    jobs: Vec<(Job, Account)>,
    watches: BTreeMap<String, (Seconds, Seconds)>,
    ordinals: BTreeMap<u32, String>,
}

#[derive(Default)]
pub struct Accounts {
    pub cards: BTreeMap<String, Card>,
    pub ordinals: Ordinals,
    ledger: Ledger,
    inherited_watches: BTreeMap<String, (Seconds, Seconds)>,
}

impl Accounts {
    /// A card counts as one whole GPU until a reading says otherwise.
    pub fn found(&mut self, identity: Identity, since: Seconds) {
        self.cards.entry(identity.uuid.clone()).or_insert_with(|| Card {
            name: identity.name,
            devices: vec![Device::new(vec![identity.uuid], since)],
            ..Card::default()
        });
    }

    /// `since` is when the monitor began to answer for the GPUs.
    pub fn read(
        &mut self,
        uuid: &str,
        mut reading: CardReading,
        since: Seconds,
        settings: &Settings,
        owner_of: &mut dyn FnMut(u32) -> Owner,
    ) {
        let Some(card) = self.cards.get_mut(uuid) else { return };
        let at = reading.at;
        let first = card.read_at.replace(at).is_none();
        card.first_read_at.get_or_insert(at);
        card.health.read(&reading);
        let mut books =
            Books { at, settings, ledger: &mut self.ledger, energy: &mut card.energy, owner_of };
        let mut before = std::mem::take(&mut card.devices);
        for device_reading in reading.devices.drain(..) {
            let id = &device_reading.ids[0];
            let known = before.iter().position(|device| device.ids[0] == *id).filter(|_| !first);
            let mut device = known.map(|index| before.swap_remove(index)).unwrap_or_else(|| {
                let mut device =
                    Device::new(device_reading.ids.clone(), if first { since } else { at });
                device.watch = self.inherited_watches.remove(id);
                device
            });
            device.read(device_reading, &mut books);
            card.devices.push(device);
        }
        if let Some(power) = reading.power {
            for (job, joules) in card.energy.read(at, power, card.health.limits()[1]) {
                self.ledger.add_energy(&job, joules);
            }
        }
    }

    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.cards.values().flat_map(|card| &card.devices)
    }

    /// Whether the card's busy seconds have to be shared by per-process utilization.
    pub fn is_shared(&self, uuid: &str, settings: &Settings) -> bool {
        let devices = self.cards.get(uuid).map_or(&[][..], |card| &card.devices);
        devices.iter().map(|device| &device.sharing.holders).any(|holders| {
            // Jobs sort first.
            let has_job = holders.keys().next().is_some_and(|owner| owner.job().is_some());
            holders.len() > 1 && (has_job || settings.list_users)
        })
    }

    fn active_jobs(&self) -> BTreeSet<Rc<Job>> {
        let holders = self.devices().flat_map(|d| d.sharing.holders.keys().map_while(Owner::job));
        holders.cloned().collect()
    }

    /// Drops the jobs that have ended. One with a GPU process is checked only if `thorough`.
    pub fn sweep(&mut self, thorough: bool, is_running: &mut dyn FnMut(&Job) -> bool) {
        let active = if thorough { BTreeSet::new() } else { self.active_jobs() };
        self.ledger.retain(|job| active.contains(job) || is_running(job));
    }

    pub fn jobs(&self, now: Seconds, settings: &Settings) -> Vec<JobReport> {
        let active = self.active_jobs();
        let blind = self.devices().filter(|device| device.sharing.blindness().is_some());
        let blind: BTreeSet<&String> = blind.map(|device| &device.ids[0]).collect();
        let complete = |mut report: JobReport| {
            report.active = active.contains(&report.job);
            if report.gpus.iter().any(|id| blind.contains(id)) {
                report.attribution = Attribution::Device;
            }
            report
        };
        self.ledger.reports(now, settings.recent).map(complete).collect()
    }

    pub fn save(&self) -> Saved {
        let mut watches = self.inherited_watches.clone();
        watches.extend(
            self.devices().filter_map(|device| Some((device.ids[0].clone(), device.watch?))),
        );
        Saved { jobs: self.ledger.save(), watches, ordinals: self.ordinals.first.clone() }
    }

    pub fn restore(&mut self, saved: Saved) {
        self.ledger.restore(saved.jobs);
        self.inherited_watches = saved.watches;
        self.ordinals.first = saved.ordinals;
    }
}
