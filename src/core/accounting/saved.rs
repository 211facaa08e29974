//! The accounts as the state file has them, in version 1 of its format.
//!
//! Fields are only ever added, each with a default that is right for the files that lack it.

use super::job::Account;
use super::share::Share;
use super::span::Span;
use crate::core::health::PastErrors;
use crate::model::{BootTime, DeviceId, FOR_EVER, JobKey, as_seconds};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Saved {
    pub(super) jobs: Vec<(SavedJob, SavedAccount)>,
    /// By device, a stretch in which a job that is not in `jobs` had no process on it. Only the
    /// first release wrote any, as it kept no account of a job before its first GPU process.
    pub(super) watches: BTreeMap<DeviceId, (BootTime, BootTime)>,
    pub(super) ordinals: BTreeMap<u32, DeviceId>,
    /// Xids are not replayed, and a GPU that has gone is not listed, so cards are remembered.
    pub(super) cards: BTreeMap<DeviceId, SavedCard>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct SavedCard {
    pub name: String,
    pub device_ids: Vec<Vec<DeviceId>>,
    pub errors: PastErrors,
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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct MoreOfShare {
    opened: bool,
    #[serde(with = "as_seconds")]
    unread: Duration,
    own_peak: Option<u64>,
    possible_peak: Option<u64>,
    unlisted_before: Option<u64>,
}

impl SavedAccount {
    pub fn of(account: &Account) -> Self {
        let share = |share: &Share| SavedShare {
            total: share.total,
            doubtful: share.doubtful,
            idle: share.idle,
            measured_at: Some(share.read_until),
            more: Some(MoreOfShare {
                opened: share.opened,
                unread: share.unread,
                own_peak: share.own_peak,
                possible_peak: share.possible_peak,
                unlisted_before: share.unlisted_before,
            }),
        };
        Self {
            first_seen: account.first_process.unwrap_or(account.key.started),
            peak_bytes: account.shares.values().filter_map(|share| share.own_peak).max(),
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
                unlisted_before: None,
            });
            let share = Share {
                total: saved.total,
                doubtful: saved.doubtful,
                read_until,
                latest: Span::default(),
                unread: more.unread,
                idle: saved.idle,
                opened: more.opened,
                own_peak: more.own_peak,
                possible_peak: more.possible_peak,
                unlisted_before: more.unlisted_before,
                history: [(read_until, saved.total)].into(),
            };
            account.shares.insert(id, share);
        }
        let opened = account.shares.values().any(|share| share.opened);
        account.first_process = opened.then_some(self.first_seen);
        account.joules = self.joules;
    }
}
