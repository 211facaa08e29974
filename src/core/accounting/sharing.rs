//! How one device's busy time is shared among its users.
//!
//! A lone user gets all of it. Among several it goes by the driver's per-process utilization,
//! which is read less often, so busy time waits here until that comes.

use super::span::{Span, Timeline};
use super::users::Users;
use crate::model::{JobKey, Probe, Whose};
use crate::tuning::samples::USUAL_GAP;
use crate::tuning::sharing::{IDLE_NOISE, WAIT_FOR_WEIGHTS};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Each pid's utilization in percent.
pub type Weights = Vec<(u32, u32)>;

/// A stretch of time whose work has been shared out.
#[derive(Debug)]
pub struct Settlement {
    pub timeline: Timeline,
    pub parts: Parts,
}

#[derive(Debug)]
pub enum Parts {
    /// Each user's own busy time.
    Own(BTreeMap<Whose, Duration>),
    /// These users were there together, and nothing tells how much each of them did.
    Together(BTreeSet<Whose>),
    /// The work may be anybody's, since no process was listed for it.
    Unclaimed,
}

/// One job's part of a settlement.
pub struct Part {
    /// The time within its run, and all the work in it that can be the job's.
    pub span: Span,
    /// How much of that work may be somebody else's.
    pub doubtful: Duration,
}

impl Settlement {
    /// Work of unknown origin counts only for a job that `may_hold` the device.
    pub fn part_of(&self, job: JobKey, may_hold: bool) -> Part {
        let in_run = self.timeline.after(job.started);
        let is_job = |whose: &Whose| whose.job() == Some(job);
        let may_be_job = |whose: &Whose| is_job(whose) || (may_hold && whose.is_unknown());
        let (own, most) = match &self.parts {
            Parts::Own(parts) => {
                let sum = |wanted: &dyn Fn(&Whose) -> bool| {
                    parts.iter().filter(|(whose, _)| wanted(whose)).map(|(_, busy)| *busy).sum()
                };
                (sum(&is_job), sum(&may_be_job))
            }
            Parts::Together(users) if users.iter().any(may_be_job) => (Duration::ZERO, in_run.busy),
            // The sample that spans a job's start may hold the last work of the job before it,
            // and is laid up to one sample late.
            Parts::Unclaimed if may_hold => {
                (Duration::ZERO, self.timeline.after(job.started + 2 * USUAL_GAP).busy)
            }
            Parts::Together(_) | Parts::Unclaimed => (Duration::ZERO, Duration::ZERO),
        };
        let busy = most.min(in_run.busy);
        Part { span: Span { known: in_run.known, busy }, doubtful: busy.saturating_sub(own) }
    }

    pub fn is_unclaimed(&self) -> bool {
        matches!(self.parts, Parts::Unclaimed)
    }

    /// The busy time that each user is charged with in the split of energy.
    pub fn charges(&self) -> Vec<(&Whose, Duration)> {
        match &self.parts {
            Parts::Own(parts) => parts.iter().map(|(whose, busy)| (whose, *busy)).collect(),
            Parts::Together(users) => {
                let each = self.timeline.total().busy / users.len() as u32;
                users.iter().map(|whose| (whose, each)).collect()
            }
            Parts::Unclaimed => Vec::new(),
        }
    }
}

/// Whether telling these users' work apart could change any job's figures.
pub fn matters_to_jobs<'a>(mut users: impl Iterator<Item = &'a Whose> + Clone) -> bool {
    let unknown = users.clone().filter(|whose| whose.is_unknown()).count();
    let all_unknown = unknown == users.clone().count();
    (unknown > 0 && !all_unknown) || users.any(|whose| whose.job().is_some())
}

/// What `Sharing::settle` needs to know of a reading besides its busy time.
pub struct Situation<'a> {
    pub users: &'a Users,
    /// `None` if they were not read.
    pub weights: Option<Probe<Weights>>,
    /// Whether the list of processes is missing, or known to hide some.
    pub lacks_processes: bool,
    /// Whether the last user left so recently that samples of its work are still to come.
    pub just_vacated: bool,
    /// Whether the shares of users that are no jobs are wanted too.
    pub list_users: bool,
}

#[derive(Default)]
pub struct Sharing {
    /// The time that has not been shared out yet.
    waiting: Timeline,
    /// Every process that was on the device in that time.
    present: BTreeMap<u32, Whose>,
    /// The most users that were there at once.
    most_at_once: usize,
    /// How many unusable sets of weights have come for that time.
    bad_weights: u32,
}

impl Sharing {
    pub fn waiting(&self) -> Duration {
        self.waiting.total().known
    }

    /// Takes one reading's busy time, and shares out all that is waiting if that can be done yet.
    pub fn settle(&mut self, timeline: Timeline, situation: Situation) -> Option<Settlement> {
        let users = situation.users;
        // Users who were kept only for their last samples make way for a newcomer.
        if self.most_at_once == 0 && users.count() > 0 {
            self.present.clear();
        }
        self.present.extend(users.by_pid().iter().map(|(pid, whose)| (*pid, whose.clone())));
        self.most_at_once = self.most_at_once.max(users.count());
        self.waiting.append(timeline);

        let parts = self.share(&situation)?;
        if !situation.just_vacated {
            self.present.clone_from(users.by_pid());
        }
        (self.most_at_once, self.bad_weights) = (users.count(), 0);
        Some(Settlement { timeline: std::mem::take(&mut self.waiting), parts })
    }

    /// `None` if the time has to wait for weights.
    fn share(&mut self, situation: &Situation) -> Option<Parts> {
        let Span { known, busy } = self.waiting.total();
        let present: BTreeSet<Whose> = self.present.values().cloned().collect();
        let equally = |users: BTreeSet<Whose>| {
            let each = busy / users.len().max(1) as u32;
            Parts::Own(users.into_iter().map(|whose| (whose, each)).collect())
        };
        if situation.lacks_processes || (present.is_empty() && busy > known.mul_f64(IDLE_NOISE)) {
            return Some(Parts::Unclaimed);
        }
        if present.len() <= 1 || busy.is_zero() {
            return Some(equally(present));
        }
        if let Some(weights) = &situation.weights {
            let usable = weights.as_ref().ok().filter(|_| !situation.users.proxied);
            match usable.and_then(|weights| self.by_weight(busy, weights)) {
                // Empty weights say only that the driver has no sample yet.
                Some(parts) if parts.is_empty() => {}
                Some(parts) => return Some(Parts::Own(parts)),
                None => self.bad_weights += 1,
            }
        }
        // Weights are read only while they are needed, and one bad answer may be a fluke.
        let more_will_come = situation.users.count() > 1
            && (situation.list_users || matters_to_jobs(situation.users.all()));
        if more_will_come && self.bad_weights < 2 && known <= WAIT_FOR_WEIGHTS {
            return None;
        }
        // Users who merely followed each other split the one poll that they share.
        Some(if self.most_at_once > 1 { Parts::Together(present) } else { equally(present) })
    }

    /// `None` if the weights cannot be trusted. Drivers report dead pids, which are passed over,
    /// and values over 100, which would hide a process's real share.
    fn by_weight(&self, busy: Duration, weights: &Weights) -> Option<BTreeMap<Whose, Duration>> {
        let mut percents: BTreeMap<&Whose, f64> = BTreeMap::new();
        for &(pid, percent) in weights {
            match self.present.get(&pid) {
                Some(_) if percent > 100 => return None,
                Some(whose) if percent > 0 => {
                    *percents.entry(whose).or_default() += f64::from(percent)
                }
                _ => {}
            }
        }
        let total: f64 = percents.values().sum();
        let part = |(whose, percent): (&Whose, f64)| (whose.clone(), busy.mul_f64(percent / total));
        Some(percents.into_iter().map(part).collect())
    }
}
