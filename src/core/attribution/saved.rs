//! The accounts as the state file has them.
//!
//! A job's totals are saved with its open slices in them. Of a device's window only the last look is
//! kept, since the file is written every few seconds and the next slice needs no more.

mod version_1;

pub use version_1::upgrade;

use super::Card;
use super::device::Device;
use super::job::Account;
use super::job_on_device::JobOnDevice;
use super::level::Level;
use super::occupancy::Occupancy;
use super::presence::{Bytes, Seen, Stay};
use super::stuck::Gauge;
use super::totals::Totals;
use super::window::Slice;
use crate::core::health::PastErrors;
use crate::model::*;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Saved {
    pub(super) jobs: Vec<(SavedJob, SavedAccount)>,
    pub(super) ordinals: BTreeMap<u32, DeviceId>,
    /// Xids are not replayed, and a GPU that has gone is not listed, so cards are remembered.
    pub(super) cards: BTreeMap<DeviceId, SavedCard>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct SavedCard {
    name: String,
    driver: DriverId,
    errors: PastErrors,
    energy: Option<(BootTime, Option<u64>)>,
    devices: Vec<SavedDevice>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct SavedDevice {
    ids: Vec<DeviceId>,
    /// Where its readings broke off, and what the last look found.
    read_at: Option<BootTime>,
    memory: Option<Memory>,
    processes: Vec<SavedProcess>,
    /// Whether somebody unseen was there, and if so whether the driver was known to hide processes.
    unseen: Option<bool>,
    /// The last stretch in which a job that has no totals on it was known to be off it.
    watched: Option<(BootTime, BootTime)>,
    #[serde(default)]
    gauge: Gauge,
    occupancy: Option<Occupancy>,
}

#[derive(Debug, Serialize, Deserialize)]
struct SavedProcess {
    pid: u32,
    owner: SavedOwner,
    seen: Seen,
    from: BootTime,
    bytes: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
enum SavedOwner {
    Job { starter: u32, started: BootTime },
    SomeoneElse(String),
    UnknownSince(BootTime),
}

impl Saved {
    /// The cards alone. All of a running job's time so far is then unread.
    pub fn without_jobs(mut self) -> Self {
        for card in self.cards.values_mut() {
            card.energy = None;
            for device in &mut card.devices {
                *device =
                    SavedDevice { ids: std::mem::take(&mut device.ids), ..SavedDevice::default() };
            }
        }
        Self { jobs: Vec::new(), ..self }
    }

    /// What still holds under another startd: which cards need a reset, or have contained errors.
    pub fn only_sick_cards(self) -> Self {
        let mut cards = self.without_jobs().cards;
        cards.retain(|_, card| card.errors.is_needed_later());
        Self { cards, ..Self::default() }
    }
}

impl SavedCard {
    pub fn of(card: &Card) -> Self {
        Self {
            name: card.name.clone(),
            driver: card.driver,
            errors: card.health.past.clone(),
            energy: card.energy.last,
            devices: card.devices.iter().map(SavedDevice::of).collect(),
        }
    }

    pub fn restore(self, now: BootTime) -> Card {
        let devices = self.devices.into_iter().filter(|device| !device.ids.is_empty());
        let devices = devices.map(|device| device.restore(now)).collect();
        let (name, driver) = (one_line(&self.name), self.driver);
        let mut card = Card { inherited: true, name, driver, devices, ..Card::default() };
        card.health.past = self.errors;
        card.energy.last = self.energy;
        card
    }
}

impl SavedDevice {
    fn of(device: &Device) -> Self {
        let process = |stay: &Stay| {
            let owner = match &stay.whose {
                Whose::Job(JobKey { starter, started }) => {
                    SavedOwner::Job { starter: *starter, started: *started }
                }
                Whose::SomeoneElse { name, .. } => SavedOwner::SomeoneElse(name.to_string()),
                Whose::Unknown { since, .. } => SavedOwner::UnknownSince(*since),
            };
            SavedProcess {
                pid: stay.pid,
                owner,
                seen: stay.seen,
                from: stay.from,
                bytes: stay.bytes,
            }
        };
        let at = device.read_at.unwrap_or_default();
        let unseen = device.window.presence.between(at, at).find(|stay| stay.seen == Seen::Not);
        let last = device.window.slices.last().filter(|slice| slice.users.is_some());
        Self {
            ids: device.ids.clone(),
            read_at: device.read_at,
            memory: last.and_then(|slice| slice.memory).map(|level| level.memory),
            processes: device.window.presence.listed.values().map(process).collect(),
            unseen: unseen.map(|stay| stay.whose == Whose::HIDDEN),
            watched: device.observer.watched.back().copied(),
            gauge: device.observer.gauge,
            occupancy: device.occupancy,
        }
    }

    fn restore(self, now: BootTime) -> Device {
        let Some(at) = self.read_at.map(|at| at.min(now)) else {
            return Device::new(self.ids, now);
        };
        let mut device = Device::resumed(self.ids, at, now);
        device.observer.watched.extend(self.watched);
        (device.observer.gauge, device.occupancy) = (self.gauge, self.occupancy);
        let window = &mut device.window;
        for SavedProcess { pid, owner, seen, from, bytes } in self.processes {
            let whose = match owner {
                SavedOwner::Job { starter, started } => Whose::Job(JobKey { starter, started }),
                SavedOwner::SomeoneElse(name) => {
                    Whose::SomeoneElse { pid, name: one_line(&name).into() }
                }
                SavedOwner::UnknownSince(since) => {
                    let why = Untraced::Hidden("the last monitor had not traced it");
                    Whose::Unknown { pid, since: since.min(at), why }
                }
            };
            let stay = Stay { pid, whose, seen, from, until: BootTime::NEVER, bytes };
            window.presence.listed.insert(pid, stay);
        }
        self.unseen.into_iter().for_each(|hides| window.presence.note_unseen((at, now), hides));
        let users = window.presence.users();
        let listed = Some((Bytes::of_all(&users), window.presence.listed.len()));
        let level = |memory| Level::new(&Look::of_memory(at, Ok(memory)), true, listed, None).ok();
        let (users, memory) = (Some(users), self.memory.and_then(level));
        window.slices.push(Slice { at, sampled_at: at, users, memory, ..Slice::default() });
        window.closed = 1;
        device
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedJob {
    pub slot: String,
    starter: u32,
    started_ms: u64,
}

impl SavedJob {
    pub fn new(key: JobKey, slot: String) -> Self {
        let started_ms = key.started.since(BootTime::BOOT).as_millis() as u64;
        Self { slot, starter: key.starter, started_ms }
    }

    pub fn key(&self) -> JobKey {
        let started = BootTime::BOOT + Duration::from_millis(self.started_ms).min(FOR_EVER);
        JobKey { starter: self.starter, started }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SavedAccount {
    first_process: Option<BootTime>,
    joules: Option<f64>,
    devices: BTreeMap<DeviceId, SavedOnDevice>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct SavedOnDevice {
    opened: bool,
    totals: Totals,
}

impl SavedAccount {
    pub fn of(account: &Account) -> Self {
        let on_device =
            |it: &JobOnDevice| SavedOnDevice { opened: it.opened, totals: it.final_totals() };
        let devices = account.devices.iter().map(|(id, it)| (id.clone(), on_device(it))).collect();
        Self { first_process: account.first_process, joules: account.joules, devices }
    }

    pub fn restore_into(self, account: &mut Account) {
        for (id, SavedOnDevice { opened, mut totals }) in self.devices {
            totals.history.push_back((totals.read_until, totals.measured));
            account.devices.insert(id, JobOnDevice::new(totals, opened));
        }
        (account.first_process, account.joules) = (self.first_process, self.joules);
    }
}
