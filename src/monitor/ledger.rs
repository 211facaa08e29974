//! Each running job's totals, per device that it has used.

use super::busy::Span;
use super::sharing::Settlement;
use crate::model::*;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

/// A job that is less busy than this is idle.
const IDLE_BELOW: f64 = 0.005;
/// Shorter pauses are part of any work, and are not reported as idleness.
const SHORTEST_IDLE: Seconds = 10.0;
/// A job's figures count as device figures once this much of its usage may be a neighbour's.
const DOUBT_LIMIT: f64 = 0.01;
/// A device that has not been measured for this long has no present figures.
const STALE_AFTER: Seconds = 15.0;
const RECENT_STEPS: f64 = 20.0;

/// One job on one device. `total.known` is its run time, less any time the device went unread.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Share {
    total: Span,
    /// Busy seconds that may be a neighbour's, for want of weights or of a process's owner.
    doubtful: Seconds,
    idle: Seconds,
    measured_at: Option<Seconds>,
    /// Earlier values of `total`, for the recent usage.
    #[serde(skip)]
    history: VecDeque<(Seconds, Span)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Account {
    first_seen: Seconds,
    peak_bytes: Option<u64>,
    joules: Option<f64>,
    /// By device.
    shares: BTreeMap<String, Share>,
}

#[derive(Default)]
pub struct Ledger {
    accounts: BTreeMap<Rc<Job>, Account>,
    /// The jobs that have a share of each device.
    by_device: BTreeMap<String, Vec<Rc<Job>>>,
    /// Jobs that have ended, and whose leftover processes may still be listed as theirs.
    pub ended: BTreeSet<Rc<Job>>,
}

impl Ledger {
    /// Notes that a job is on a device. The first time, the last argument gives how much of its
    /// run it is known to have spent off that device: before a hole in the readings, and since.
    pub fn observe(
        &mut self,
        job: &Rc<Job>,
        device: &str,
        now: Seconds,
        bytes: Option<u64>,
        (earlier, idle): (Seconds, Seconds),
    ) {
        if self.ended.contains(job) {
            return;
        }
        let account = self.accounts.entry(job.clone());
        let account = account.or_insert_with(|| Account { first_seen: now, ..Account::default() });
        account.peak_bytes = account.peak_bytes.max(bytes);
        if !account.shares.contains_key(device) {
            let [before, total] = [earlier, earlier + idle].map(|known| Span { known, busy: 0.0 });
            let history = [(now - idle, before), (now, total)].into();
            let share = Share { total, idle, history, ..Share::default() };
            account.shares.insert(device.to_owned(), share);
            self.by_device.entry(device.to_owned()).or_default().push(job.clone());
        }
    }

    /// Bills a settlement. Time passes for every job that has ever used the device.
    pub fn bill(&mut self, device: &str, now: Seconds, settlement: &Settlement, window: Seconds) {
        for job in self.by_device.get(device).into_iter().flatten() {
            let account = self.accounts.get_mut(job);
            let Some(share) = account.and_then(|a| a.shares.get_mut(device)) else { continue };
            let known = settlement.known;
            let (busy, doubtful) = settlement.part_of(job);
            share.total += Span { known, busy };
            share.doubtful += doubtful;
            // The job may have worked in a stretch that went unmeasured.
            if share.measured_at.is_some_and(|at| now - at - known > STALE_AFTER) {
                share.idle = 0.0;
            }
            share.idle = if busy > IDLE_BELOW * known { 0.0 } else { share.idle + known };
            share.measured_at = Some(now);
            if share.history.back().is_none_or(|last| now - last.0 >= window / RECENT_STEPS) {
                share.history.push_back((now, share.total));
            }
            while share.history.get(1).is_some_and(|second| second.0 <= now - window) {
                share.history.pop_front();
            }
        }
    }

    pub fn add_energy(&mut self, job: &Job, joules: f64) {
        if let Some(account) = self.accounts.get_mut(job) {
            *account.joules.get_or_insert(0.0) += joules;
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Rc<Job>) -> bool) {
        let ended: Vec<Rc<Job>> = self.accounts.keys().filter(|job| !keep(job)).cloned().collect();
        if !ended.is_empty() {
            self.accounts.retain(|job, _| !ended.contains(job));
            self.ended.extend(ended);
            self.by_device.retain(|_, jobs| {
                jobs.retain(|job| self.accounts.contains_key(job));
                !jobs.is_empty()
            });
        }
    }

    pub fn save(&self) -> Vec<(Job, Account)> {
        self.accounts.iter().map(|(job, account)| (Job::clone(job), account.clone())).collect()
    }

    pub fn restore(&mut self, saved: Vec<(Job, Account)>) {
        for (job, account) in saved {
            let job = Rc::new(job);
            for device in account.shares.keys() {
                self.by_device.entry(device.clone()).or_default().push(job.clone());
            }
            self.accounts.insert(job, account);
        }
    }

    pub fn reports(&self, now: Seconds, window: Seconds) -> impl Iterator<Item = JobReport> {
        self.accounts.iter().map(move |(job, account)| {
            let shares = || account.shares.values();
            let fresh = shares().all(|s| s.measured_at.is_some_and(|at| now - at < STALE_AFTER));
            // A sum that lacks one device would be too low, so it is unknown.
            let average: Option<f64> = shares().map(Share::average).sum();
            let recent: Option<f64> = shares().map(|share| share.recent(now, window)).sum();
            let idle = shares().map(|share| share.idle).reduce(f64::min).filter(|_| fresh);
            let doubtful = shares().any(|s| s.doubtful > DOUBT_LIMIT * s.total.known.max(0.0));
            JobReport {
                job: job.clone(),
                slot: job.slot.clone(),
                gpus: account.shares.keys().cloned().collect(),
                attribution: if doubtful { Attribution::Device } else { Attribution::Job },
                average_usage: average,
                recent_usage: recent.filter(|_| fresh),
                busy_seconds: average.map(|_| shares().map(|share| share.total.busy).sum()),
                idle_seconds: idle.map(|idle| if idle < SHORTEST_IDLE { 0.0 } else { idle }),
                memory_mib: account.peak_bytes.map(mib),
                energy_joules: account.joules,
                active: false,
                first_seen: account.first_seen,
            }
        })
    }
}

impl Share {
    fn average(&self) -> Option<f64> {
        self.measured_at.and(self.total.fraction())
    }

    fn recent(&self, now: Seconds, window: Seconds) -> Option<f64> {
        self.measured_at?;
        // The totals at the window's start lie between the two oldest points.
        let &(first_at, mut base) = self.history.front()?;
        if let Some(&(second_at, second)) = self.history.get(1).filter(|s| s.0 > first_at) {
            let part = ((now - window - first_at) / (second_at - first_at)).clamp(0.0, 1.0);
            base.known += part * (second.known - base.known);
            base.busy += part * (second.busy - base.busy);
        }
        Span { known: self.total.known - base.known, busy: self.total.busy - base.busy }.fraction()
    }
}
