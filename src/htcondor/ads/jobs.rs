//! When a job's figures have moved enough to be worth an ad, or a collector update.
//!
//! Only the latest figures are kept, so an ad that has to wait its turn is never out of date.

use super::pacing::{Due, Waits, has_waited};
use crate::core::RateLimit;
use crate::htcondor::change::*;
use crate::htcondor::record::{Record, Route};
use crate::model::{Attribution, BootTime, JobReport};
use crate::tuning::delivery::{FIRST_AD_AT_AGE, UPDATE_REFILL};
use crate::tuning::polling::{NORMAL_POLL, RESTING_POLL, YOUNG_JOB};
use std::time::Duration;

/// A job's usage earns a burst of so many collector updates. The reserve is for large steps.
const UPDATE_BURST: u32 = 30;
const UPDATE_RESERVE: u32 = 10;
/// A record by ad is renewed before it lacks too much, but only once it lacks more than this.
const AD_REACH_STEP: Duration = Duration::from_secs(22);
/// An update is lost on a starter that has not reported in yet, so one is repeated at this age.
const REPEAT_UPDATE_AT_AGE: Duration = Duration::from_secs(10);
/// The least time between two updates for one job.
const UPDATE_GAP: Duration = Duration::from_secs(1);
/// Energy alone earns one only this long after the last.
const ENERGY_GAP: Duration = Duration::from_secs(30);
/// The average earns none while it is off by less than the job works in this time.
const WORK_STEP: Duration = Duration::from_secs(1);
/// A move in usage alone is worth an ad only after this many intervals.
const USAGE_NEWS_INTERVALS: u32 = 12;
/// That a job has become idle is news after this many seconds. Shorter pauses are too many to tell of.
const IDLE_IS_NEWS_AFTER: f64 = 60.0;

/// A job's figures as an ad would have them.
#[derive(Clone)]
pub struct Figures {
    pub job: JobReport,
    pub record: Record,
    pub route: Route,
    /// The longest that an ad takes to reach the job.
    pub ad_delay: Duration,
}

/// Why a job's ad should ask for a collector update.
#[derive(Clone, Copy, PartialEq)]
enum Update {
    /// The record would be false, far too low or too old. This can happen only so often.
    Needed,
    /// The record would be a little off, or lack a figure. This can go on for ever, so it is limited.
    Useful,
}

pub struct JobAd {
    pub latest: Figures,
    pub due: Due,
    update: Option<Update>,
    sent: Option<(BootTime, Figures)>,
    /// The last record for which an update was asked.
    advertised: Option<(BootTime, Record)>,
    useful_updates: RateLimit,
}

impl JobAd {
    pub fn new(latest: Figures) -> Self {
        let useful_updates = RateLimit::new(UPDATE_BURST, UPDATE_REFILL);
        Self { latest, due: Due::No, update: None, sent: None, advertised: None, useful_updates }
    }

    /// Takes the job's latest figures. If `resend` is set the startd's copy is no longer good.
    pub fn update(&mut self, latest: Figures, now: BootTime, waits: Waits, resend: bool) {
        self.latest = latest;
        let age = now.since(self.latest.job.run.key.started);
        if age < FIRST_AD_AT_AGE {
            return;
        }
        self.update = match self.latest.route {
            Route::Ad if resend => Some(Update::Needed),
            Route::Ad => self.wanted_update(now, age),
            Route::File => None,
        };
        let due = match &self.sent {
            _ if self.update.is_some() => Due::Urgent(now),
            _ if resend => Due::Urgent(now),
            Some((at, sent)) => self.due_for_the_slot(*at, sent, now, waits),
            None if age >= waits.news.min(REPEAT_UPDATE_AT_AGE) => ahead_of_the_rest(now, waits),
            None => Due::No,
        };
        self.due = self.due.or(due);
    }

    fn wanted_update(&self, now: BootTime, age: Duration) -> Option<Update> {
        let Some((at, old)) = &self.advertised else { return Some(Update::Needed) };
        let (new, since) = (&self.latest.record, now.since(*at));
        if since < UPDATE_GAP {
            return None;
        }
        let repeat =
            age >= REPEAT_UPDATE_AT_AGE && age.saturating_sub(since) < REPEAT_UPDATE_AT_AGE;
        let change = Change::between(old, new, age);
        if repeat
            || takes_back(old, new)
            || is_about_to_lapse(old, new, age, self.latest.ad_delay)
            || change.exceeds(UPDATE_FOR_THE_PEAK)
            || (since >= ENERGY_GAP && change.exceeds(UPDATE_FOR_ENERGY))
        {
            return Some(Update::Needed);
        }
        let by_work = rate_of_work(old, new, since, age) * WORK_STEP.div_duration_f64(age);
        let is_large = change.exceeds(UPDATE_FOR_A_LARGE_STEP.allowing(by_work));
        let reserve = if is_large { 0 } else { UPDATE_RESERVE };
        let wanted = is_large || change.exceeds(UPDATE_FOR_A_SMALL_STEP.allowing(by_work));
        (wanted && now >= self.useful_updates.allows_at(reserve)).then_some(Update::Useful)
    }

    /// What policies and `condor_status` need, whichever way the record is delivered.
    fn due_for_the_slot(&self, at: BootTime, sent: &Figures, now: BootTime, waits: Waits) -> Due {
        let (was, is) = (&sent.job, &self.latest.job);
        let change =
            Change::between(&sent.record, &self.latest.record, now.since(is.run.key.started));
        // A policy must not hold a job for what is no longer known of it.
        let has_ended = |was: Option<f64>, is: Option<f64>| was > Some(0.0) && is < was;
        let works_again = has_ended(was.idle_seconds, is.idle_seconds)
            || has_ended(was.stalled_seconds, is.stalled_seconds);
        let lost_its_own = (was.attribution, is.attribution)
            == (Attribution::Job, Attribution::Device)
            || is.least_memory_mib() < was.least_memory_mib();
        let has_news = change.exceeds(FOR_THE_SLOT_SOON)
            || (was.idle_seconds <= Some(0.0) && is.idle_seconds >= Some(IDLE_IS_NEWS_AFTER))
            || was.least_memory_mib() != is.least_memory_mib()
            || (was.attribution, sent.route) != (is.attribution, self.latest.route);
        if works_again || lost_its_own {
            Due::Urgent(now)
        } else if has_news && has_waited(at, now, waits.news) {
            ahead_of_the_rest(now, waits)
        } else if has_waited(at, now, waits.heartbeat)
            || (change.exceeds(FOR_THE_SLOT_LATER)
                && has_waited(at, now, waits.news * USAGE_NEWS_INTERVALS))
        {
            Due::Routine(now)
        } else {
            Due::No
        }
    }

    /// Takes the ad as sent, and returns whether it asks for a collector update.
    pub fn take(&mut self, now: BootTime) -> bool {
        (self.sent, self.due) = (Some((now, self.latest.clone())), Due::No);
        let Some(update) = self.update.take() else { return false };
        if update == Update::Useful {
            self.useful_updates.spend(now);
        }
        self.advertised = Some((now, self.latest.record.clone()));
        true
    }
}

/// Goes before other routine ads, except for those that have waited a whole heartbeat.
fn ahead_of_the_rest(now: BootTime, waits: Waits) -> Due {
    Due::Routine(now - waits.heartbeat)
}

/// How busy a job keeps its GPUs, up to 1: on average, or `since` the old record if that is more.
/// After an idle start the average alone is far too low, and would spend the updates in small steps.
fn rate_of_work(old: &Record, new: &Record, since: Duration, age: Duration) -> f64 {
    let [before, average] = [old, new].map(|record| record.average_usage.unwrap_or(0.0));
    let lately = before + (average - before) * age.div_duration_f64(since);
    average.max(lately).min(1.0)
}

/// Whether the old record claims a zero, or figures of the job's own, and the new one does not.
fn takes_back(old: &Record, new: &Record) -> bool {
    let claims = |it: &Record| {
        [it.has_usage(), it.has_usage() && it.memory_mib.is_some(), it.average_usage == Some(0.0)]
    };
    claims(old).into_iter().zip(claims(new)).any(|(before, now)| before && !now)
}

/// Whether the old record would lack too much before an ad made after the next reading arrives.
fn is_about_to_lapse(old: &Record, new: &Record, age: Duration, delay: Duration) -> bool {
    let next_reading = if age < YOUNG_JOB { NORMAL_POLL } else { RESTING_POLL };
    let allowance = old.cover.map_or(0.0, |cover| cover.allowance);
    let lasts = allowance - (next_reading + delay).as_secs_f64();
    new.has_usage() && new.reach_beyond(old) > lasts.max(AD_REACH_STEP.as_secs_f64())
}
