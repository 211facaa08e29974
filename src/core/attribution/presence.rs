//! Who has been on one device, and from when to when.

use crate::model::{BootTime, JobKey, Process, Untraced, Weights, Whose};
use crate::tuning::samples::{MOST_SAMPLE_PERCENT, USUAL_GAP};
use crate::tuning::sharing::{MEMORY_NOISE, OPEN_FOR, REMEMBER_PROCESSES, WINDOW};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

/// A process that is gone this soon after it came was found by hardly more than one look, and
/// so others like it can be missed.
const SHORT_STAY: Duration = Duration::from_millis(2500);

pub type Owners = BTreeMap<u32, Whose>;
/// Each user's listed memory. A job is one user, however many processes it has.
pub type Users = Rc<[(Whose, Bytes)]>;

/// One process's time on the device.
#[derive(Clone, Debug)]
pub struct Stay {
    pub pid: u32,
    pub whose: Whose,
    pub seen: Seen,
    /// It cannot have been there before, or after. Where a process was short or in no list,
    /// `until` lies in the future, since more like it are likely to come and go unseen.
    pub from: BootTime,
    pub until: BootTime,
    pub bytes: Option<u64>,
}

/// How the driver has shown a process.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Seen {
    Listed,
    /// The driver may name the server for a client's work. The server does none of its own.
    MpsClient,
    MpsServer,
    /// Only per-process utilization has named it.
    Named,
    /// That has named it for a time when it was gone, as some drivers do.
    Stale,
    /// Nothing has. It stands for whoever did the work that no process accounts for.
    Not,
}

/// The listed memory of some processes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bytes {
    pub known: u64,
    /// Whether the driver does not know that of some of them.
    pub is_partial: bool,
}

impl Bytes {
    pub fn of(bytes: Option<u64>) -> Self {
        Self { known: bytes.unwrap_or(0), is_partial: bytes.is_none() }
    }

    pub fn of_all(users: &[(Whose, Bytes)]) -> Self {
        users.iter().fold(Self::default(), |sum, (_, bytes)| sum.plus(*bytes))
    }

    pub fn plus(self, other: Self) -> Self {
        let known = self.known.saturating_add(other.known);
        Self { known, is_partial: self.is_partial || other.is_partial }
    }

    pub fn whole(self) -> Option<u64> {
        (!self.is_partial).then_some(self.known)
    }
}

/// The processes that have left the list since the last look that had both a list and memory.
#[derive(Clone, Copy, Default)]
pub struct Departure {
    /// What they were last listed with.
    pub bytes: Bytes,
    /// Whether others may have come too, so that memory which appears now need not be theirs.
    pub is_turnover: bool,
}

#[derive(Default)]
pub struct Presence {
    pub listed: BTreeMap<u32, Stay>,
    /// The other stays that reach into the window, oldest first.
    unlisted: Vec<Stay>,
    pub departure: Option<Departure>,
}

fn traced(pid: u32, at: BootTime, owners: &Owners) -> Whose {
    let why = Untraced::Hidden("processes are not traced");
    match owners.get(&pid).cloned() {
        // It is traced when the whole reading comes, which can be well after the look that found it.
        Some(Whose::Unknown { since, why, .. }) => {
            Whose::Unknown { pid, since: since.min(at), why }
        }
        whose => whose.unwrap_or(Whose::Unknown { pid, since: at, why }),
    }
}

/// A process that is still untraced keeps what was concluded about it before.
fn carried_over(before: &Whose, now: Whose) -> Whose {
    match (before, now) {
        (&Whose::Unknown { since, .. }, Whose::Unknown { pid, why, .. }) => {
            Whose::Unknown { pid, since, why }
        }
        (&Whose::Job(job), now) if now.suspects().contains(&job) => Whose::Job(job),
        (_, now) => now,
    }
}

impl Presence {
    /// Takes the list that was read `at`. Any change in it has come since `before`.
    pub fn relist(
        &mut self,
        (before, at): (BootTime, BootTime),
        list: &[Process],
        owners: &Owners,
    ) {
        let mut gone = std::mem::take(&mut self.listed);
        let has_newcomer = list.iter().any(|process| !gone.contains_key(&process.pid));
        for &Process { pid, bytes, proxied } in list {
            let stay = self.listed.entry(pid).or_insert_with(|| {
                let (whose, until) = (traced(pid, at, owners), BootTime::NEVER);
                match gone.remove(&pid) {
                    Some(it) => Stay { whose: carried_over(&it.whose, whose), bytes: None, ..it },
                    None => {
                        Stay { pid, whose, seen: Seen::Listed, from: before, until, bytes: None }
                    }
                }
            });
            // A pid can be in several lists, with the same memory in each. No process gets by with
            // none, so a 0 means that the driver does not know.
            stay.bytes = stay.bytes.max(bytes.filter(|bytes| *bytes > 0));
            stay.seen = if proxied { Seen::MpsClient } else { stay.seen };
        }
        self.find_mps_server();
        for stay in gone.into_values() {
            let is_short = at.since(stay.from) <= SHORT_STAY;
            let all = self.departure.get_or_insert_default();
            all.bytes = all.bytes.plus(Bytes::of(stay.bytes));
            all.is_turnover |= has_newcomer || is_short;
            let until = if is_short { at + REMEMBER_PROCESSES } else { at };
            self.unlisted.push(Stay { until, ..stay });
        }
    }

    /// A name proves nothing, but the server is there with its clients and has too little memory
    /// for a CUDA context.
    fn find_mps_server(&mut self) {
        let has_clients = self.listed.values().any(|stay| stay.seen == Seen::MpsClient);
        let mut small = self.listed.values_mut().filter(|stay| {
            has_clients
                && stay.seen != Seen::MpsClient
                && stay.bytes.is_some_and(|bytes| bytes <= MEMORY_NOISE)
        });
        if let (Some(server), None) = (small.next(), small.next())
            && server.whose.job().is_none()
        {
            server.seen = Seen::MpsServer;
        }
    }

    /// Takes the pids that per-process utilization names, where they are not listed.
    pub fn note_named(&mut self, weights: &Weights, at: BootTime, owners: &Owners) {
        let is_sound = |percent: &u32| (1..=MOST_SAMPLE_PERCENT).contains(percent);
        let named = weights.percents.iter().flatten().filter(|(_, percent)| is_sound(percent));
        let until = at + REMEMBER_PROCESSES;
        for &(pid, _) in named.filter(|(pid, _)| !self.listed.contains_key(pid)) {
            let is_after = |gone: BootTime| weights.from > gone + 2 * USUAL_GAP;
            let last = self.unlisted.iter_mut().rfind(|it| it.pid == pid && it.seen != Seen::Not);
            let seen = match last {
                Some(stay) if [Seen::Named, Seen::Stale].contains(&stay.seen) => {
                    if stay.whose.ended_before().is_some_and(is_after) {
                        stay.seen = Seen::Stale;
                    }
                    stay.until = until;
                    continue;
                }
                Some(stay) if !is_after(stay.until) => continue,
                Some(_) => Seen::Stale,
                None => Seen::Named,
            };
            let whose = traced(pid, at, owners);
            self.unlisted.push(Stay { pid, whose, seen, from: weights.from, until, bytes: None });
        }
    }

    /// Notes that somebody whom the driver does not show has worked, or may have, in this time.
    pub fn note_unseen(&mut self, (from, to): (BootTime, BootTime), are_hidden: bool) {
        let last = self.unlisted.iter().rposition(|it| it.seen == Seen::Not && it.until >= from);
        let (whose, until) = (Whose::UNSEEN, to + REMEMBER_PROCESSES);
        let new = Stay { pid: 0, whose, seen: Seen::Not, from, until, bytes: None };
        let stay = last.map_or(new, |index| self.unlisted.remove(index));
        let whose = if are_hidden { Whose::HIDDEN } else { stay.whose };
        self.unlisted.push(Stay { whose, until, ..stay });
    }

    /// For when their work has turned out to be none.
    pub fn forget_unseen(&mut self) {
        self.unlisted.retain(|stay| stay.seen != Seen::Not);
    }

    /// Forgets the stays that are over. A job that has ended starts no more short processes.
    pub fn note_ends(&mut self, at: BootTime, runs: impl Fn(JobKey) -> bool) {
        self.unlisted.retain(|stay| at.since(stay.until) <= WINDOW);
        let has_ended = |stay: &&mut Stay| stay.whose.job().is_some_and(|job| !runs(job));
        self.unlisted.iter_mut().filter(has_ended).for_each(|stay| stay.until = stay.until.min(at));
    }

    /// Makes a job the owner of the processes that have been `presumed` its own for a while, so
    /// that they stay so if a neighbour comes.
    pub fn adopt(&mut self, job: JobKey, at: BootTime, presumed: impl Fn(&Whose) -> bool) {
        let strays = self.listed.values_mut().filter(|it| it.whose.suspects().contains(&job));
        let due = strays.filter(|stay| presumed(&stay.whose) && at.since(stay.from) > OPEN_FOR);
        due.for_each(|stay| stay.whose = Whose::Job(job));
    }

    pub fn stays(&self) -> impl DoubleEndedIterator<Item = &Stay> + Clone {
        self.unlisted.iter().chain(self.listed.values())
    }

    /// The stays of those who may have worked between two instants.
    pub fn between(&self, from: BootTime, to: BootTime) -> impl Iterator<Item = &Stay> + Clone {
        let can_work = |stay: &&Stay| ![Seen::Stale, Seen::MpsServer].contains(&stay.seen);
        self.stays().filter(move |stay| stay.from <= to && stay.until > from).filter(can_work)
    }

    /// The same as users, each once and in order.
    pub fn users_between(&self, from: BootTime, to: BootTime) -> Vec<&Whose> {
        let mut users: Vec<&Whose> = Vec::new();
        for whose in self.between(from, to).map(|stay| &stay.whose) {
            if let Err(place) = users.binary_search(&whose) {
                users.insert(place, whose);
            }
        }
        users
    }

    /// The process that had this pid at an instant, or last before it.
    pub fn of_pid(&self, pid: u32, at: BootTime) -> Option<&Stay> {
        let unlisted =
            self.unlisted.iter().rev().filter(|it| it.pid == pid && it.seen != Seen::Not);
        self.listed.get(&pid).into_iter().chain(unlisted).find(|stay| stay.from <= at)
    }

    pub fn users(&self) -> Users {
        let mut users: BTreeMap<&Whose, Bytes> = BTreeMap::new();
        for stay in self.listed.values() {
            let sum = users.entry(&stay.whose).or_default();
            *sum = sum.plus(Bytes::of(stay.bytes));
        }
        users.into_iter().map(|(whose, bytes)| (whose.clone(), bytes)).collect()
    }
}
