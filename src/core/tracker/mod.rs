//! Which jobs run, and when to ask the startd about them: observations in, `JobEvent`s out.
//!
//! A job is known from the moment that its starter is. It is described by its slot's ad on disk,
//! which costs the startd nothing, or else by the answer to a query.

mod job;
mod slot_jobs;
#[cfg(test)]
mod tests;

use super::rate_limit::RateLimit;
use crate::model::*;
use crate::tuning::lookup::LATEST_FOLDER;
use job::{Job, Stage, likely_start};
use slot_jobs::SlotJobs;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The startd usually writes a job's slot ad to disk as its program starts. If the ad is not there
/// this long after, and a poll has not found the job on a GPU, the startd is asked.
const ASK_AFTER_PROGRAM: Duration = Duration::from_millis(1200);
/// It is asked at this age if the program has still not started.
const ASK_AT_AGE: Duration = Duration::from_secs(10);
/// A job with a GPU process has its main figures already. Its question is asked at this age, in
/// time for its first ad.
const ASK_AT_AGE_IF_ON_A_GPU: Duration = Duration::from_secs(2);
/// But unless its figures are in doubt, it waits for this long after the last query, so that a
/// stream of jobs shares few.
const UNHURRIED_QUERY_GAP: Duration = Duration::from_secs(30);
/// A query costs the startd up to 60 ms, however little is asked.
const SHORTEST_QUERY_GAP: Duration = Duration::from_millis(500);
/// An empty query is one that finds no new GPU job. They are limited to this burst, and then to one
/// in this time, so that a stream of CPU jobs costs little.
const EMPTY_QUERY_BURST: u32 = 6;
const EMPTY_QUERY_GAP: Duration = Duration::from_secs(30);
/// While a GPU has a new process that no known job explains, that limit gives way to this gap.
const HURRIED_QUERY_GAP: Duration = Duration::from_millis(3500);
/// A starter that no slot has is about to exit, or is no job at all. It is asked about again after
/// this long, and then less and less often.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

/// How this monitor comes to see jobs.
#[derive(Clone, Copy)]
pub struct Vantage {
    /// No startd runs us, so a starter may be any startd's. It counts as a job once it has a
    /// process on a GPU, or the startd of this node's configuration has described it.
    pub by_hand: bool,
    /// `/proc` hides the starters.
    pub hidden: bool,
}

pub struct Tracker {
    vantage: Vantage,
    /// Starters that begin later are passed over.
    last_start: BootTime,
    /// By the starter's pid.
    jobs: BTreeMap<u32, Job>,
    slot_jobs: SlotJobs,
    /// Static slots that have no GPU. Their jobs need no looking into.
    cpu_slots: BTreeSet<String>,
    /// The ids in all slots, once the startd has been asked.
    offered_gpus: Option<BTreeSet<String>>,
    /// When a query is wanted for `slot_jobs` or `offered_gpus`.
    slots_wanted_at: BootTime,
    answered_at: Option<BootTime>,
    empty_query_limit: RateLimit,
    /// Whether the next answer is likely to have a GPU job in it.
    is_hurried: bool,
    events: Vec<JobEvent>,
}

impl Tracker {
    pub fn new(vantage: Vantage, last_start: BootTime) -> Self {
        let has_only_slots = vantage.by_hand && vantage.hidden;
        Self {
            vantage,
            last_start,
            jobs: BTreeMap::new(),
            slot_jobs: SlotJobs::default(),
            cpu_slots: BTreeSet::new(),
            offered_gpus: None,
            slots_wanted_at: if has_only_slots { BootTime::BOOT } else { BootTime::NEVER },
            answered_at: None,
            empty_query_limit: RateLimit::new(EMPTY_QUERY_BURST, EMPTY_QUERY_GAP),
            is_hurried: false,
            events: Vec::new(),
        }
    }

    pub fn take_events(&mut self) -> Vec<JobEvent> {
        std::mem::take(&mut self.events)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values()
    }

    pub fn job(&self, starter: u32) -> Option<&Job> {
        self.jobs.get(&starter)
    }

    /// When each undescribed job wants the startd asked.
    pub fn ask_times(&self) -> impl Iterator<Item = BootTime> {
        self.jobs().filter_map(|job| match job.stage {
            Stage::Undescribed { ask_at } => Some(ask_at),
            _ => None,
        })
    }

    pub fn query_wanted_at(&self) -> BootTime {
        self.ask_times().fold(self.slots_wanted_at, BootTime::min)
    }

    /// When the limits allow the query that is wanted.
    pub fn query_due(&self) -> BootTime {
        let hurried_at =
            if self.is_hurried { self.after_answer(HURRIED_QUERY_GAP) } else { BootTime::NEVER };
        let allowed_at = self.empty_query_limit.allows_at(0).min(hurried_at);
        self.query_wanted_at().max(self.after_answer(SHORTEST_QUERY_GAP)).max(allowed_at)
    }

    fn after_answer(&self, gap: Duration) -> BootTime {
        self.answered_at.map_or(BootTime::BOOT, |at| at + gap)
    }

    /// Takes a starter that runs. `slot` is unknown where its command line is hidden.
    pub fn saw_starter(&mut self, key: JobKey, slot: Option<String>, now: BootTime) {
        match self.job(key.starter).map(|job| job.key) {
            Some(known) if known == key => return,
            Some(earlier) => self.saw_end(earlier, now),
            None => {}
        }
        let ask_at = if self.vantage.by_hand { now } else { key.started + ASK_AT_AGE };
        let mut job = Job {
            key,
            slot: slot.clone(),
            slot_name: None,
            found_at: now,
            stage: Stage::Undescribed { ask_at },
            awaits_program: true,
            program_since: key.started,
        };
        if !self.vantage.by_hand {
            self.events.push(JobEvent::Started { job: key, slot: slot.clone() });
            if let Some(slot) = slot.filter(|slot| self.cpu_slots.contains(slot)) {
                job.describe(JobInfo { slot, ..JobInfo::default() }, &mut self.events);
            }
        }
        self.jobs.insert(key.starter, job);
        self.pass_over_late_jobs();
    }

    pub fn saw_end(&mut self, key: JobKey, now: BootTime) {
        self.jobs.remove(&key.starter);
        self.events.push(JobEvent::Ended(key));
        if !self.slot_jobs.is_empty() {
            self.slots_wanted_at = self.slots_wanted_at.min(now + EMPTY_QUERY_GAP);
        }
    }

    /// Takes a starter to which a GPU process has been traced.
    pub fn saw_on_gpu(&mut self, key: JobKey, slot: String, now: BootTime) {
        self.saw_starter(key, Some(slot.clone()), now);
        let ask_at =
            self.after_answer(UNHURRIED_QUERY_GAP).max(key.started + ASK_AT_AGE_IF_ON_A_GPU);
        if self.vantage.by_hand {
            self.events.push(JobEvent::Started { job: key, slot: Some(slot) });
        } else if let Some(job) = self.jobs.get_mut(&key.starter) {
            job.awaits_program = false;
            job.ask_at(ask_at);
        }
    }

    /// A GPU has a new process that cannot be traced. It may be that of a job that is waiting to be
    /// described, and that has no figures until then.
    pub fn saw_untraced_process(&mut self) {
        self.is_hurried |= self.jobs.values().any(Job::is_undescribed);
    }

    /// Takes since when a job's program has run, or `None` if none does.
    pub fn saw_program(&mut self, starter: u32, since: Option<BootTime>) {
        let Some(job) = self.jobs.get_mut(&starter).filter(|job| job.is_of_interest()) else {
            return;
        };
        if let Some(started) = since.filter(|_| job.awaits_program) {
            job.awaits_program = false;
            job.ask_at(started + ASK_AFTER_PROGRAM);
            self.events.push(JobEvent::ProgramStarted(job.key, started));
        }
        let since = since.unwrap_or(BootTime::NEVER);
        if std::mem::replace(&mut job.program_since, since) != since {
            self.events.push(JobEvent::ProgramRunsSince(job.key, since));
        }
    }

    /// Takes the slot's ad from a starter's folder, or `None` if that is another startd's.
    pub fn saw_slot_on_disk(&mut self, starter: u32, slot: Option<&Slot>, clock: &Clock) {
        slot.into_iter().for_each(|slot| self.note_cpu_slot(slot));
        let Some(job) = self.jobs.get_mut(&starter) else { return };
        match slot {
            Some(slot) => job.take_slot(slot, clock, &mut self.events),
            None => job.pass_over(&mut self.events),
        }
        self.pass_over_late_jobs();
    }

    /// Takes the startd's slots, as they were at some time after `asked_at`.
    pub fn saw_slots(&mut self, asked_at: BootTime, slots: &[Slot], clock: &Clock) {
        let (Vantage { by_hand, hidden }, now) = (self.vantage, clock.now);
        slots.iter().for_each(|slot| self.note_cpu_slot(slot));
        self.offered_gpus = Some(slots.iter().flat_map(|slot| slot.job.gpus.clone()).collect());
        self.slots_wanted_at =
            if by_hand && hidden { now + EMPTY_QUERY_GAP } else { BootTime::NEVER };
        (self.answered_at, self.is_hurried) = (Some(now), false);
        let events_before = self.events.len();
        // A starter that was found before the question and still runs is the one that the answer
        // is about. One that was found later may have taken over its slot meanwhile.
        for job in
            self.jobs.values_mut().filter(|it| it.is_undescribed() && it.found_at <= asked_at)
        {
            match slots.iter().find(|slot| runs_in(job, slot, by_hand, clock)) {
                Some(slot) if by_hand => {
                    self.events.push(JobEvent::Started { job: job.key, slot: job.slot.clone() });
                    job.take_slot(slot, clock, &mut self.events);
                    self.events.push(JobEvent::ProgramStarted(job.key, job.key.started));
                }
                Some(slot) => job.take_slot(slot, clock, &mut self.events),
                None if job.slot.is_none() => job.pass_over(&mut self.events),
                None => job.ask_at(now + ASK_AGAIN_AFTER.max(now.since(job.found_at))),
            }
        }
        if hidden {
            let has_job =
                |slot: &Slot| self.jobs.values().any(|it| it.slot.as_ref() == Some(&slot.job.slot));
            let others =
                slots.iter().filter(|it| by_hand || (it.starter.is_none() && !has_job(it)));
            self.slot_jobs.follow(others, clock, &mut self.events);
        }
        let is_gpu_job =
            |it: &JobEvent| matches!(it, JobEvent::Described(_, info) if info.gpu_count > 0);
        let is_empty = !self.events[events_before..].iter().any(is_gpu_job);
        // A hurried query may have gone beyond the limit, and must not push the next one out.
        if is_empty && now >= self.empty_query_limit.allows_at(0) {
            self.empty_query_limit.spend(now);
        }
        self.pass_over_late_jobs();
    }

    /// Has the startd asked about every job that still needs describing, as soon as the limits allow.
    pub fn ask_about_all(&mut self, now: BootTime) {
        self.jobs.values_mut().for_each(|job| job.ask_at(now));
    }

    /// Unless it has been described, a job in doubt may hold a GPU that is unread, or use more GPUs
    /// than it holds. So the startd is asked about it.
    pub fn saw_report(&mut self, report: &Report, now: BootTime) {
        let is_in_doubt = |job: &&JobReport| {
            report.findings.status() != Status::Ok
                || job.attribution == Attribution::Device
                || job.gpus.len() > 1
        };
        for job in report.jobs.iter().filter(is_in_doubt) {
            self.jobs.entry(job.run.key.starter).and_modify(|job| job.ask_at(now));
        }
    }

    /// The ids in all slots, if the startd has given them after `since`. If not, it is asked.
    pub fn offered_gpus(&mut self, since: BootTime, now: BootTime) -> Option<&BTreeSet<String>> {
        let is_known = self.answered_at >= Some(since);
        if !is_known {
            self.slots_wanted_at = self.slots_wanted_at.min(now);
        }
        self.offered_gpus.as_ref().filter(|_| is_known)
    }

    /// A hidden starter's date is certain only once it has been described.
    fn pass_over_late_jobs(&mut self) {
        let is_late = |job: &&mut Job| job.slot.is_some() && job.key.started > self.last_start;
        let late = self.jobs.values_mut().filter(|job| job.is_of_interest()).filter(is_late);
        late.for_each(|job| job.pass_over(&mut self.events));
    }

    fn note_cpu_slot(&mut self, slot: &Slot) {
        if slot.is_static && slot.job.gpu_count == 0 {
            self.cpu_slots.insert(slot.job.slot.clone());
        } else {
            self.cpu_slots.remove(&slot.job.slot);
        }
    }
}

fn runs_in(job: &Job, slot: &Slot, by_hand: bool, clock: &Clock) -> bool {
    let Some(start) = slot.job.start else { return false };
    // Another startd on this host can have a slot of the same name.
    let is_ours =
        !by_hand || likely_start(start, clock).apart_from(job.key.started) <= LATEST_FOLDER;
    let seems_so = job.slot.as_ref() == Some(&slot.job.slot) && is_ours;
    slot.starter.map_or(seems_so, |starter| starter == job.key.starter)
}
