//! The pure core: time and events in, actions and reports out. It reads no clock and no file.

mod accounts;
mod backoff;
mod busy;
mod device;
mod energy;
mod health;
mod ledger;
mod ordinals;
mod sharing;
mod summary;
mod supervisor;
#[cfg(test)]
mod tests;

pub use accounts::Saved;
pub use backoff::Limits;
pub use supervisor::{Action, Timing};

use crate::model::*;
use accounts::Accounts;
use std::collections::BTreeSet;
use supervisor::{News, Supervisor};

/// However small a ring is, it is not read more often than this.
const FASTEST_RING_POLL: Seconds = 0.05;

#[derive(Clone, Debug)]
pub struct Settings {
    pub timing: Timing,
    /// The window of a job's recent usage.
    pub recent: Seconds,
    pub per_job: bool,
    /// Why no process can be traced to its slot, if so.
    pub no_attribution: Option<String>,
    /// Whether reports list each device's users, jobs or not.
    pub list_users: bool,
    /// Whether to list the GPUs through CUDA while the back end does not work.
    pub list_through_cuda: bool,
}

pub struct Monitor {
    settings: Settings,
    pub supervisor: Supervisor,
    pub accounts: Accounts,
    reported_at: Seconds,
}

impl Monitor {
    pub fn new(settings: Settings, now: Seconds, seed: u64) -> Self {
        let supervisor = Supervisor::new(settings.timing, seed);
        Self { settings, supervisor, accounts: Accounts::default(), reported_at: now }
    }

    /// The time between polls: `longest`, unless a ring would overflow in it.
    pub fn poll_period(&self, longest: Seconds) -> Seconds {
        let rings = self.accounts.devices().filter_map(|device| device.clock.ring_seconds());
        rings.map(|seconds| (seconds / 2.0).max(FASTEST_RING_POLL)).fold(longest, f64::min)
    }

    /// Whether polls can be `gap` apart and lose no sample: each device has a ring that would
    /// outlast a hang as well.
    pub fn rings_outlast(&self, gap: Seconds) -> bool {
        self.accounts.devices().all(|device| device.clock.lasts(2.0 * gap))
    }

    pub fn poll(&mut self, now: Seconds, glance: bool) {
        self.supervisor.poll(now, glance, &|uuid| self.accounts.is_shared(uuid, &self.settings));
    }

    pub fn reply(
        &mut self,
        id: WorkerId,
        now: Seconds,
        reply: Reply,
        owner_of: &mut dyn FnMut(u32) -> Owner,
    ) {
        let was_lost = self.supervisor.lost_card_at(id);
        let news = self.supervisor.reply(id, now, reply);
        let since = self.supervisor.first_ready.unwrap_or(now);
        match news {
            Some(News::Found(identity)) => self.accounts.found(identity, since),
            Some(News::Reading(uuid, reading)) => {
                if let (true, Some(card)) = (was_lost, self.accounts.cards.get_mut(&uuid)) {
                    card.health.was_reset();
                }
                self.accounts.read(&uuid, *reading, since, &self.settings, owner_of);
            }
            Some(News::HardwareError(uuid, xid)) => {
                self.accounts.cards.entry(uuid).and_modify(|card| card.health.past.xid = Some(xid));
            }
            Some(News::Ordinals(list)) => {
                self.accounts.ordinals.learn(&list);
                if self.settings.list_through_cuda && self.supervisor.first_ready.is_none() {
                    list.into_iter().for_each(|identity| self.accounts.found(identity, since));
                }
            }
            None => {}
        }
    }

    /// Looks for GPUs afresh, and forgets those that have gone.
    pub fn rediscover(&mut self) {
        let cards = || self.supervisor.cards.iter().filter(|card| !card.is_lost());
        let listed = |uuid: &String| cards().any(|card| card.uuid.as_ref() == Some(uuid));
        if !self.supervisor.cards.is_empty() {
            self.accounts.cards.retain(|uuid, _| listed(uuid));
        }
        self.set_paused(self.supervisor.paused);
    }

    /// Either way the admin may have reset a GPU, so past Xids are forgotten.
    pub fn set_paused(&mut self, paused: bool) {
        self.accounts.cards.values_mut().for_each(|card| card.health.was_reset());
        self.supervisor.set_paused(paused);
    }

    pub fn listed_pids(&self) -> BTreeSet<u32> {
        self.accounts.devices().flat_map(|device| device.sharing.pids()).collect()
    }

    pub fn lists_through_cuda(&self) -> bool {
        self.settings.list_through_cuda
    }

    /// The longest that one measurement may take: a start, a second one after a hung card, and
    /// the calls that hang.
    pub fn patience(&self) -> Seconds {
        2.0 * (self.settings.timing.init_timeout + self.settings.timing.call_timeout) + 10.0
    }

    /// Whether every card has failed, or has been read for `seconds` and has its usage. A ring
    /// that stays silent is given two seconds more.
    pub fn has_measured(&self, seconds: Seconds) -> bool {
        let measured = |uuid: &String| {
            let card = self.accounts.cards.get(uuid)?;
            let read_for = card.read_at? - card.first_read_at?;
            let complete = card.devices.iter().all(|device| device.is_measured());
            Some(read_for >= if complete { seconds } else { seconds + 2.0 })
        };
        let cards = &self.supervisor.cards;
        !cards.is_empty()
            && cards
                .iter()
                .all(|c| c.fault.is_some() || c.uuid.as_ref().and_then(measured) == Some(true))
    }

    /// Whether a device has been read since the last report, and has a usage figure if it can.
    pub fn has_news(&self) -> bool {
        self.accounts.devices().any(|d| d.read_at > Some(self.reported_at) && d.is_measured())
    }

    pub fn jobs(&self, now: Seconds) -> Vec<JobReport> {
        self.accounts.jobs(now, &self.settings)
    }

    /// Ends the interval.
    pub fn report(&mut self, clock: &Clock) -> Report {
        let interval_seconds = clock.now - std::mem::replace(&mut self.reported_at, clock.now);
        let report = summary::report(&mut self.accounts, &self.supervisor, &self.settings, clock);
        Report { interval_seconds, ..report }
    }
}
