//! How one device's busy time is shared among its users.
//!
//! It goes by the driver's per-process utilization, the weights. They are a slow call, so they are
//! read only where they could change a job's figures. Without them a lone user gets all the time.

use super::busy::fraction;
use super::join::Join;
use super::settlement::{Parts, Settlement, unlisted};
use super::span::{Span, Timeline};
use super::users::Users;
use crate::model::{BootTime, JobKey, Percents, Untraced, Weights, Whose};
use crate::tuning::samples::{MOST_LAG, MOST_SAMPLE_PERCENT};
use crate::tuning::sharing::*;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::Duration;

/// What `Sharing::settle` needs to know of a reading besides its busy time.
pub struct Situation<'a> {
    pub at: BootTime,
    pub users: &'a Users,
    /// The running jobs that hold the device or have been on it.
    pub holders: &'a BTreeSet<JobKey>,
    /// Whether the next poll will read the weights.
    pub weights_will_come: bool,
    /// Whether the list of processes is missing, or known to hide some.
    pub lacks_processes: bool,
    /// Whether the last user left so recently that samples of its work are still to come.
    pub just_vacated: bool,
}

impl Situation<'_> {
    /// Whether a listed process may yet get a weight for the time that has `waited`.
    fn awaits_sample(&self, waited: Duration) -> bool {
        self.weights_will_come && self.users.count() > 0 && waited <= MOST_LAG
    }
}

#[derive(Default)]
pub struct Sharing {
    join: Join,
    /// The time that has been through that, and has not been shared out yet.
    waiting: Timeline,
    /// Every process that was listed in that time.
    present: BTreeMap<u32, Whose>,
    /// The most users that were there at once.
    most_at_once: usize,
    /// The same two since the reading before, which is where time that is held back begins.
    lately: (BTreeMap<u32, Whose>, usize),
    /// How many unusable sets of weights have come for that time.
    bad_weights: u32,
    /// The part of the recent work that weights have explained. `None` until they have named any.
    explained: Option<f64>,
    /// The part of the waiting work that no weight accounts for, once that has been spread.
    spread: f64,
    /// Until then the device is taken to have a user that no list shows.
    pub hidden_user_until: BootTime,
}

impl Sharing {
    pub fn waiting(&self) -> Duration {
        self.waiting.total().known + self.join.held()
    }

    /// Takes the users that a look has found.
    pub fn note_users(&mut self, users: &Users) {
        // Users who were kept only for their last samples make way for a newcomer.
        if self.most_at_once == 0 && users.count() > 0 {
            self.present.clear();
        }
        let (lately, most_lately) = &mut self.lately;
        for (present, most) in [(&mut self.present, &mut self.most_at_once), (lately, most_lately)]
        {
            present.extend(users.listed().map(|(pid, whose)| (pid, whose.clone())));
            *most = users.count().max(*most);
        }
    }

    /// Takes one reading's samples and weights, as `Join` does. Shares out all that is waiting if
    /// that can be done yet.
    pub fn settle(
        &mut self,
        samples: (Timeline, BootTime, Duration),
        weights: Option<Weights>,
        situation: Situation,
    ) -> Option<Settlement> {
        let users = situation.users;
        let listed = users.listed().map(|(pid, whose)| (pid, whose.clone())).collect();
        let lately = std::mem::replace(&mut self.lately, (listed, users.count()));
        let (timeline, weights) = self.join.take(samples, weights)?;
        self.waiting.append(timeline);

        let parts = self.share(weights.as_ref(), &situation)?;
        let is_all = self.join.held().is_zero();
        let (present, most_at_once) = if is_all { self.lately.clone() } else { lately };
        if !situation.just_vacated {
            self.present = present;
        }
        (self.most_at_once, self.bad_weights) = (most_at_once, 0);
        let (timeline, spread) = (take(&mut self.waiting), take(&mut self.spread));
        let settlement = Settlement { timeline, parts, spread };
        // A hidden user is still there for as long as some work may be its own.
        if situation.at < self.hidden_user_until && settlement.has_unlisted_work() {
            self.hidden_user_until = situation.at + REMEMBER_PROCESSES;
        }
        Some(settlement)
    }

    /// `None` if the time has to wait for weights.
    fn share(&mut self, weights: Option<&Weights>, situation: &Situation) -> Option<Parts> {
        let Span { known, busy } = self.waiting.total();
        let equally = |users: BTreeSet<Whose>| {
            let each = busy / users.len().max(1) as u32;
            Parts::Own(users.into_iter().map(|whose| (whose, each)).collect())
        };
        if situation.lacks_processes {
            return Some(equally([unlisted(Untraced::Hidden("no list"))].into()));
        }
        if busy.is_zero() {
            return Some(Parts::Own(BTreeMap::new()));
        }
        let present: BTreeSet<Whose> = self.present.values().cloned().collect();
        if let Some(Weights { to, percents, .. }) = weights {
            let usable = percents.as_ref().ok().filter(|_| !situation.users.proxied);
            match usable.and_then(|percents| self.work_by_weight(percents, *to, situation.users)) {
                // The work has stopped, so the next weights would be those of other work.
                Some(work) if work.is_empty() && self.bad_weights > 0 => self.bad_weights += 1,
                // Empty weights may say only that the driver has no sample yet.
                Some(work) if work.is_empty() && present.len() > 1 => {}
                Some(work) if work.is_empty() && situation.awaits_sample(known) => return None,
                Some(work) => {
                    if let Some(parts) = self.with_the_rest(work, situation.at) {
                        return Some(Parts::Own(parts));
                    }
                }
                None => self.bad_weights += 1,
            }
        }
        if present.is_empty() {
            let is_work = busy > known.mul_f64(IDLE_NOISE);
            return Some(equally(is_work.then(|| unlisted(Untraced::Ended)).into_iter().collect()));
        }
        // One bad answer may be a fluke.
        let may_wait = situation.weights_will_come && situation.users.count() > 1;
        if may_wait && self.bad_weights < 2 && known <= WAIT_FOR_WEIGHTS {
            return None;
        }
        let still_runs =
            |whose: &&Whose| whose.job().is_none_or(|job| situation.holders.contains(&job));
        let mut all = present.clone();
        all.extend(situation.users.elusive().filter(still_runs).cloned());
        all.extend((situation.at < self.hidden_user_until).then(|| unlisted(Untraced::Ended)));
        // Users who merely followed each other split the one poll that they share.
        let at_once = all.len() > 1 && (self.most_at_once > 1 || all.len() > present.len());
        Some(if at_once { Parts::Together(all) } else { equally(present) })
    }

    /// The work that the weights put down to each user, or `None` if they cannot be trusted.
    fn work_by_weight(
        &self,
        weights: &Percents,
        at: BootTime,
        users: &Users,
    ) -> Option<BTreeMap<Whose, Duration>> {
        let Span { known, busy } = self.waiting.total();
        let (mut work, mut not_listed) = (BTreeMap::new(), Vec::new());
        for &(pid, percent) in weights.iter().filter(|(_, percent)| *percent > 0) {
            let time =
                fraction(percent.into(), MOST_SAMPLE_PERCENT).map(|part| known.mul_f64(part));
            match (self.present.get(&pid), users.owner(pid, at)) {
                (Some(whose), _) => *work.entry(whose.clone()).or_default() += time?,
                (None, Some(whose)) => not_listed.push((whose, time.unwrap_or(known))),
                (None, None) => {}
            }
        }
        // Drivers also give weights for pids that are long dead, so those that are not listed get
        // no more than the work that the listed ones leave unexplained.
        let room = busy.saturating_sub(work.values().sum());
        let asked: Duration = not_listed.iter().map(|(_, time)| *time).sum();
        for (whose, time) in not_listed {
            let part = if asked > room { time.mul_f64(room.div_duration_f64(asked)) } else { time };
            // Weights read low, so those that ask for too much are no evidence of an outsider.
            let is_stale = asked > room + known.mul_f64(MOST_EXCESS_WEIGHT)
                && matches!(whose, Whose::SomeoneElse { .. });
            let whose = if is_stale { unlisted(Untraced::Ended) } else { whose.clone() };
            *work.entry(whose).or_default() += part;
        }
        work.retain(|_, time| !time.is_zero());
        Some(work)
    }

    /// Makes the users' work add up to the device's. Weights read low, so the rest is spread over
    /// the same users, unless there is a sign of another. `None` if there is nobody to give it to.
    fn with_the_rest(
        &mut self,
        mut work: BTreeMap<Whose, Duration>,
        at: BootTime,
    ) -> Option<BTreeMap<Whose, Duration>> {
        let Span { known, busy } = self.waiting.total();
        let named: Duration = work.values().sum();
        if !named.is_zero() || self.explained.is_some() {
            let mean = self.explained.get_or_insert(1.0);
            let weight = busy.div_duration_f64(busy + EXPLAINED_OVER);
            *mean += (named.div_duration_f64(busy).min(1.0) - *mean) * weight;
        }
        let rest = busy.saturating_sub(named);
        let lacks_a_user =
            at < self.hidden_user_until || self.explained.is_some_and(|it| it < LEAST_EXPLAINED);
        if lacks_a_user && rest > known.mul_f64(IDLE_NOISE) {
            work.insert(unlisted(Untraced::Ended), rest);
        } else if !named.is_zero() {
            self.spread = rest.div_duration_f64(busy);
            work.values_mut().for_each(|time| *time = busy.mul_f64(time.div_duration_f64(named)));
        }
        Some(work).filter(|work| !work.is_empty())
    }
}
