//! Finds the node's jobs, by passing on to the tracker what can be seen of them or asked.

mod folder;
mod lookup;
mod slot_ad;
mod starters;

use super::config::Config;
use crate::core::{Tracker, Vantage};
use crate::model::{BootTime, Clock, DeviceId, DeviceState, JobKey, Report};
use crate::os::{JobCgroups, OwnFolder, Startd, Starter, Tracer, WaitSet};
use crate::tuning::polling::{NORMAL_POLL, RESTING_POLL};
use folder::Folder;
use lookup::{Lookup, News};
use starters::Starters;
use std::time::Duration;

/// By hand, all processes are searched this often for the starters of jobs that are on no GPU.
const LOOK_FOR_STARTERS: Duration = Duration::from_secs(5);
/// A new monitor waits this long at the most to learn of hidden jobs before it reads the GPUs.
/// After a restart the driver's samples reach only about this much further back than is needed.
const WAIT_FOR_HIDDEN_JOBS: Duration = Duration::from_secs(2);
/// While a GPU that it does not offer is in use, the startd is asked this often whether that still holds.
const OFFER_LASTS: Duration = Duration::from_secs(600);

pub struct Finder {
    pub tracker: Tracker,
    /// `None` by hand, unless an output shows whose the jobs are.
    lookup: Option<Lookup>,
    /// `None` by hand.
    starters: Option<Starters>,
    looked_at: BootTime,
    /// Until then the jobs that were running at our start may be waited for.
    catches_up_until: BootTime,
}

impl Finder {
    /// Jobs that start after `last_start` are passed over.
    pub fn under(startd: &Startd, last_start: BootTime) -> Self {
        Self {
            tracker: Tracker::new(
                Vantage { by_hand: false, hidden: startd.is_hidden() },
                last_start,
            ),
            lookup: Some(Lookup::new(Some(startd))),
            starters: Some(Starters::new(startd.clone())),
            looked_at: BootTime::BOOT,
            catches_up_until: BootTime::BOOT,
        }
    }

    pub fn by_hand(asks_startd: bool, hidden: bool) -> Self {
        Self {
            tracker: Tracker::new(Vantage { by_hand: true, hidden }, BootTime::NEVER),
            lookup: asks_startd.then(|| Lookup::new(None)),
            starters: None,
            looked_at: BootTime::BOOT,
            catches_up_until: BootTime::BOOT,
        }
    }

    /// A cgroup names only a slot. So where jobs are traced by those, the running ones have to be
    /// described before the first reading, or every restart would leave them with device figures.
    pub fn catch_up(&mut self, now: BootTime) {
        self.catches_up_until = now + WAIT_FOR_HIDDEN_JOBS;
    }

    /// Until when the first reading has to wait, as of the last `refresh`.
    pub fn holds_back_until(&self, now: BootTime) -> Option<BootTime> {
        Some(self.catches_up_until).filter(|until| *until > now)
    }

    /// The configuration of the startd that runs us.
    pub fn config(&self) -> Option<&Config> {
        self.starters.as_ref().and(self.lookup.as_ref()).map(|lookup| &lookup.config)
    }

    /// Whether the startd is about to say whose the jobs are.
    pub fn is_asking(&self, now: BootTime) -> bool {
        self.lookup.as_ref().is_some_and(|lookup| lookup.is_asking(&self.tracker, now))
    }

    fn folder(&self, key: JobKey) -> Option<&Folder> {
        let job = self.tracker.job(key.starter).filter(|job| job.key == key)?;
        Some(self.starters.as_ref()?.folder(key.starter, job.found_at))
    }

    /// The folder of the job's `.update.ad`, if that is ours to write in.
    pub fn folder_of(&self, key: JobKey) -> Option<&OwnFolder> {
        match self.folder(key)? {
            Folder::Ours(folder) => Some(folder),
            _ => None,
        }
    }

    /// Whether a job that has, or may have, GPUs could still get its figures by file.
    pub fn may_have_file_jobs(&self) -> bool {
        let Some(lookup) = self.starters.as_ref().and(self.lookup.as_ref()) else { return false };
        let may_have_file = |key| match self.folder(key) {
            Some(Folder::Ours(_)) => true,
            Some(Folder::NotFound) => !lookup.config.execute.is_empty(),
            _ => false,
        };
        lookup.for_config.is_asking()
            || self.tracker.jobs().any(|job| job.is_of_interest() && may_have_file(job.key))
    }

    /// Jobs that are known only by their slots are left out. Their ends are noticed late, so they
    /// would get the processes of their slots' next jobs.
    pub fn cgroups(&self) -> Option<JobCgroups<'_>> {
        let slots =
            self.tracker.jobs().filter_map(|job| Some((job.key, job.slot_name.as_deref()?)));
        let Config { base_cgroup, execute, .. } = self.config()?;
        Some(JobCgroups { base: base_cgroup.as_deref(), execute, slots: slots.collect() })
    }

    /// Returns when to call `refresh` at the latest.
    pub fn wake_in<'a>(&'a self, set: &mut WaitSet<'a>, now: BootTime) -> BootTime {
        let Some(lookup) = &self.lookup else { return BootTime::NEVER };
        let for_lookup = lookup.wake_in(set, &self.tracker, now);
        // By hand, polls come often enough for the rest.
        let Some(starters) = &self.starters else { return for_lookup };
        starters.watch.iter().for_each(|watch| watch.wake_in(set));
        // Even if no query is allowed by then, the slot's ad may have reached the disk.
        let ask_times = self.tracker.ask_times().filter(|at| *at > now);
        ask_times.fold(for_lookup.min(self.next_look()), BootTime::min)
    }

    /// Nothing wakes us when a slot's ad reaches the disk, or when a job's program starts. And an
    /// idle node's GPUs are not watched, so its first job must be found even if its folder is not.
    fn next_look(&self) -> BootTime {
        let is_urgent = self.tracker.jobs().next().is_none()
            || self.tracker.jobs().any(|job| job.awaits_program && job.is_undescribed());
        self.looked_at + if is_urgent { NORMAL_POLL } else { 2 * RESTING_POLL }
    }

    /// `before_reading` is set if a reading of the GPUs is about to be billed to the jobs.
    pub fn refresh(&mut self, clock: &Clock, tracer: Option<&mut Tracer>, before_reading: bool) {
        let now = clock.now;
        let is_due = now >= self.next_look().min(self.tracker.query_wanted_at());
        let (Some(starters), Some(lookup)) = (&mut self.starters, &mut self.lookup) else {
            return tracer.into_iter().for_each(|tracer| self.refresh_by_hand(clock, tracer));
        };
        let changed = starters.watch.as_ref().is_some_and(|it| !it.take_changes().is_empty());
        if before_reading || changed || is_due {
            self.looked_at = now;
            starters.look(&mut self.tracker, lookup, clock);
        }
        if let Some(news) = lookup.advance(&mut self.tracker, clock) {
            if news == News::Config {
                starters.watch(&lookup.config.execute);
            }
            starters.look(&mut self.tracker, lookup, clock);
        }
        if now < self.catches_up_until {
            self.tracker.ask_about_all(now);
            if !self.is_asking(now) {
                self.catches_up_until = now;
            }
        }
    }

    fn refresh_by_hand(&mut self, clock: &Clock, tracer: &mut Tracer) {
        let jobs = self.tracker.jobs().map(|job| job.key);
        for key in Vec::from_iter(jobs.filter(|key| !tracer.is_running(*key))) {
            self.tracker.saw_end(key, clock.now);
        }
        let Some(lookup) = &mut self.lookup else { return };
        if clock.now >= self.looked_at + LOOK_FOR_STARTERS {
            self.looked_at = clock.now;
            for Starter { key, slot } in tracer.all_starters() {
                self.tracker.saw_starter(key, Some(slot), clock.now);
            }
        }
        lookup.advance(&mut self.tracker, clock);
    }

    /// Whether the startd has said, after `since`, that it offers a GPU by one of these names. Until
    /// then it is asked.
    pub fn offers(&mut self, names: &[String], since: BootTime, now: BootTime) -> bool {
        let offered = self.tracker.offered_gpus(since.max(now - OFFER_LASTS), now);
        offered.is_some_and(|ids| names.iter().any(|name| ids.contains(name)))
    }

    /// Adds why jobs are not known as well as they could be, and the ids that lead to no working GPU.
    pub fn complete(&mut self, report: &mut Report, now: BootTime) {
        let Some(Lookup { for_config, for_slots, .. }) = &self.lookup else { return };
        let Some(starters) = &self.starters else {
            let lacks_owners = report.jobs.iter().any(|job| job.run.info.is_none());
            let why = for_config.fault().or(for_slots.fault()).filter(|_| lacks_owners);
            return report
                .findings
                .notes
                .extend(why.map(|why| format!("jobs have no id or owner: {why}")));
        };
        let effects = match starters.startd.is_hidden() {
            false => ["figures go by ad", "jobs are found only by their processes"],
            true => ["jobs cannot be found"; 2],
        };
        for (effect, client) in effects.iter().zip([for_config, for_slots]) {
            report.findings.notes.extend(client.fault().map(|why| format!("{effect}: {why}")));
        }
        if report.has_unread_sick_card || !report.shifted_ids.is_empty() {
            let known = report.names_of(|_| true);
            // An id such as CUDA0 can also go unmatched merely for want of CUDA.
            let is_sick = |id: &&String| match DeviceId::try_from(id.to_string()) {
                Ok(_) => report.has_unread_sick_card && !known.contains(id),
                Err(_) => report.shifted_ids.contains(id),
            };
            let sick = self
                .tracker
                .offered_gpus(BootTime::BOOT, now)
                .into_iter()
                .flatten()
                .filter(is_sick);
            report.other_sick_ids.extend(sick.map(|id| (id.clone(), DeviceState::Unresponsive)));
        }
        self.tracker.saw_report(report, now);
    }
}
