//! All cards, their devices and the jobs on them, by UUID. It outlives every worker.

use super::Settings;
use super::device::{Books, Device};
use super::energy::Meter;
use super::health::{CardHealth, PastErrors};
use super::ledger::{Account, Ledger};
use super::ordinals::Ordinals;
use crate::model::*;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

const ABSENCE: Seconds = 3.0;

#[derive(Default)]
pub struct Card {
    /// Whether an earlier monitor has read it, so that it is missed if it does not turn up.
    pub inherited: bool,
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
    /// By UUID. Xids are not replayed, and a GPU that has gone is not listed.
    cards: BTreeMap<String, SavedCard>,
}

#[derive(Debug, Serialize, Deserialize)]
struct SavedCard {
    name: String,
    device_ids: Vec<Vec<String>>,
    errors: PastErrors,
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
        // An instance that is missing for a moment may be a passing error, and keeps its account.
        before.retain(|device| !first && device.read_at.is_some_and(|last| at - last < ABSENCE));
        card.devices.append(&mut before);
        if let Some(power) = reading.power {
            card.energy.read(at, power, card.health.limits()[1]);
        }
        let settled = card.devices.iter().all(|device| device.sharing.pending.known == 0.0);
        for (job, joules) in card.energy.split(at, settled) {
            self.ledger.add_energy(&job, joules);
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
        let active = self.active_jobs();
        self.ledger.retain(|job| (!thorough && active.contains(job)) || is_running(job));
        self.ledger.ended.retain(|job| active.contains(job));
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
        let watches =
            self.devices().filter_map(|device| Some((device.ids[0].clone(), device.watch?)));
        let read = self.cards.iter().filter(|(_, card)| card.inherited || card.read_at.is_some());
        let cards = read.map(|(uuid, card)| {
            let device_ids = card.devices.iter().map(|device| device.ids.clone()).collect();
            (
                uuid.clone(),
                SavedCard { name: card.name.clone(), device_ids, errors: card.health.past },
            )
        });
        Saved {
            jobs: self.ledger.save(),
            watches: watches.collect(),
            ordinals: self.ordinals.first.clone(),
            cards: cards.collect(),
        }
    }

    pub fn restore(&mut self, saved: Saved) {
        self.ledger.restore(saved.jobs);
        self.inherited_watches = saved.watches;
        self.ordinals.first = saved.ordinals;
        for (uuid, SavedCard { name, device_ids, errors }) in saved.cards {
            let valid =
                |ids: &Vec<String>| !ids.is_empty() && ids.iter().all(|id| is_device_id(id));
            let devices = device_ids.into_iter().filter(valid).map(|ids| Device::new(ids, 0.0));
            let mut card = Card {
                inherited: true,
                name: one_line(&name),
                devices: devices.collect(),
                ..Card::default()
            };
            card.health.past = errors;
            self.cards.insert(uuid, card);
        }
    }
}
