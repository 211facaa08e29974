//! The accounts as the state file has them, in version 1 of its format.
//!
//! Fields are only ever added, each with a default that is right for the files that lack it.

use super::Card;
use super::alone::Alone;
use super::course::Course;
use super::device::Device;
use super::fullness::OwnFullness;
use super::job::Account;
use super::memory::Baseline;
use super::share::Share;
use super::span::Span;
use crate::core::health::{PastErrors, is_default};
use crate::model::{BootTime, DeviceId, DriverId, FOR_EVER, JobKey, as_seconds, one_line};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Saved {
    pub(super) jobs: Vec<(SavedJob, SavedAccount)>,
    /// By device, the last stretch in which a job that has no share of it was known to be off it.
    pub(super) watches: BTreeMap<DeviceId, (BootTime, BootTime)>,
    pub(super) ordinals: BTreeMap<u32, DeviceId>,
    /// Xids are not replayed, and a GPU that has gone is not listed, so cards are remembered.
    pub(super) cards: BTreeMap<DeviceId, SavedCard>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct SavedCard {
    name: String,
    device_ids: Vec<Vec<DeviceId>>,
    errors: PastErrors,
    /// Where its readings broke off. The first release's files lack these three.
    #[serde(default)]
    read_at: Option<BootTime>,
    #[serde(default)]
    pids: Vec<u32>,
    #[serde(default)]
    energy: Option<(BootTime, Option<u64>)>,
    #[serde(default, skip_serializing_if = "is_default")]
    driver: DriverId,
}

impl Saved {
    /// The cards alone. All of a running job's time so far is then unread.
    pub fn without_jobs(self) -> Self {
        let without_readings = |(uuid, card)| {
            (uuid, SavedCard { read_at: None, pids: Vec::new(), energy: None, ..card })
        };
        let cards = self.cards.into_iter().map(without_readings).collect();
        Self { cards, ordinals: self.ordinals, ..Self::default() }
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
            device_ids: card.devices.iter().map(|device| device.ids.clone()).collect(),
            errors: card.health.past.clone(),
            read_at: card.devices.iter().filter_map(|device| device.read_at).max(),
            pids: card.devices.iter().flat_map(Device::last_pids).collect(),
            energy: card.energy.last,
            driver: card.driver,
        }
    }

    pub fn restore(
        self,
        watches: &BTreeMap<DeviceId, (BootTime, BootTime)>,
        now: BootTime,
    ) -> Card {
        let device = |ids: Vec<DeviceId>| {
            let watch = watches.get(&ids[0]).copied();
            let mut device = match self.read_at.or(watch.map(|(_, until)| until)) {
                Some(read_at) => Device::resumed(ids, read_at.min(now), self.pids.clone(), now),
                None => Device::new(ids, now),
            };
            device.measured_before.extend(watch);
            device
        };
        let devices =
            self.device_ids.iter().filter(|ids| !ids.is_empty()).cloned().map(device).collect();
        let mut card =
            Card { inherited: true, name: one_line(&self.name), devices, ..Card::default() };
        card.driver = self.driver;
        card.health.past = self.errors;
        card.energy.last = self.energy;
        card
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
    /// When its first GPU process was seen, if any share is `opened`.
    first_seen: BootTime,
    /// The highest memory of its own on any device.
    peak_bytes: Option<u64>,
    joules: Option<f64>,
    shares: BTreeMap<DeviceId, SavedShare>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct SavedShare {
    total: Span,
    #[serde(with = "as_seconds")]
    doubtful: Duration,
    #[serde(with = "as_seconds")]
    idle: Duration,
    measured_at: Option<BootTime>,
    /// Absent in the first release's files, whose shares had all been opened.
    #[serde(default)]
    more: Option<MoreOfShare>,
    /// Without these, the run so far is unknown in its timeline, its compute and its bandwidth.
    #[serde(default)]
    course: Course,
    #[serde(default)]
    fullness: OwnFullness,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct MoreOfShare {
    opened: bool,
    #[serde(with = "as_seconds")]
    unread: Duration,
    own_peak: Option<u64>,
    possible_peak: Option<u64>,
    unlisted_before: Option<u64>,
    #[serde(default)]
    alone_from: BootTime,
}

impl SavedAccount {
    pub fn of(account: &Account) -> Self {
        let share = |share: &Share| SavedShare {
            total: share.total,
            doubtful: share.doubtful,
            idle: share.idle,
            measured_at: Some(share.read_until),
            course: share.course.clone(),
            fullness: share.fullness,
            more: Some(MoreOfShare {
                opened: share.opened,
                unread: share.unread,
                own_peak: share.vouched_peak(),
                possible_peak: share.possible_peak,
                unlisted_before: share.baseline.certain(),
                alone_from: share.alone.from,
            }),
        };
        Self {
            first_seen: account.first_process.unwrap_or(account.key.started),
            peak_bytes: account.shares.values().filter_map(Share::vouched_peak).max(),
            joules: account.joules,
            shares: account.shares.iter().map(|(id, own)| (id.clone(), share(own))).collect(),
        }
    }

    pub fn restore_into(self, account: &mut Account) {
        let started = account.key.started;
        for (id, saved) in self.shares {
            let read_until = saved.measured_at.unwrap_or(started + saved.total.known);
            let more = saved.more.unwrap_or_else(|| MoreOfShare {
                opened: true,
                unread: read_until.since(started).saturating_sub(saved.total.known),
                own_peak: self.peak_bytes,
                possible_peak: None,
                // That release gave a lone job all of the device's memory.
                unlisted_before: Some(0),
                alone_from: started,
            });
            let share = Share {
                total: saved.total,
                doubtful: saved.doubtful,
                read_until,
                latest: Span::default(),
                unread: more.unread,
                idle: saved.idle,
                opened: more.opened,
                is_active: false,
                own_peak: more.own_peak,
                possible_peak: more.possible_peak,
                baseline: Baseline::new(more.unlisted_before),
                alone: Alone::from(more.alone_from),
                history: [(read_until, saved.total)].into(),
                course: saved.course,
                fullness: saved.fullness,
                total_mib: None,
            };
            account.shares.insert(id, share);
        }
        let opened = account.shares.values().any(|share| share.opened);
        account.first_process = opened.then_some(self.first_seen);
        account.joules = self.joules;
    }
}
