//! Knowing the jobs: which run on this node, and which GPUs each holds.
//!
//! A job is known from the moment that its starter is. It is described by its slot's ad on disk,
//! which costs the startd nothing, or else by asking the startd.

mod by_hand;
mod folder;
mod job;
mod lookup;
mod report;
mod slot_ad;
mod slot_jobs;

pub use by_hand::ByHand;

use super::config::Config;
use super::job_file;
use crate::model::{BootTime, Clock, JobEvent, JobInfo, JobKey};
use crate::os::{self, FolderWatch, JobCgroups, OwnFolder, Startd, Starter, WaitSet};
use crate::tuning::{lookup::*, polling};
use folder::Folder;
use job::{Job, Stage};
use lookup::{Answer, Lookup};
use slot_ad::SlotAd;
use slot_jobs::SlotJobs;
use std::collections::{BTreeMap, BTreeSet};

pub struct Finder {
    startd: Startd,
    pub config: Config,
    lookup: Lookup,
    /// Wakes us as starters come and go. Without it they are noticed at the next poll.
    watch: Option<FolderWatch>,
    looked_at: BootTime,
    programs_checked_at: BootTime,
    /// By the starter's pid.
    jobs: BTreeMap<u32, Job>,
    slot_jobs: SlotJobs,
    /// When to ask whether one of `slot_jobs` has ended.
    recheck_slots_at: BootTime,
    /// When to ask about jobs that have their main figures without an answer.
    unhurried_at: BootTime,
    /// Static slots that have no GPU. Their jobs need no looking into.
    cpu_slots: BTreeSet<String>,
    /// The ids in all slots, once the startd has been asked, and when they were first wanted.
    offered_gpus: Option<BTreeSet<String>>,
    offered_wanted_at: BootTime,
    /// Starters that begin later are passed over.
    last_start: BootTime,
    events: Vec<JobEvent>,
}

impl Finder {
    pub fn new(startd: Startd, address: String, last_start: BootTime) -> Self {
        Self {
            lookup: Lookup::new(address, startd.tools_folder()),
            startd,
            config: Config::default(),
            watch: None,
            looked_at: BootTime::BOOT,
            programs_checked_at: BootTime::BOOT,
            jobs: BTreeMap::new(),
            slot_jobs: SlotJobs::default(),
            recheck_slots_at: BootTime::NEVER,
            unhurried_at: BootTime::BOOT,
            cpu_slots: BTreeSet::new(),
            offered_gpus: None,
            offered_wanted_at: BootTime::NEVER,
            last_start,
            events: Vec::new(),
        }
    }

    pub fn take_events(&mut self) -> Vec<JobEvent> {
        std::mem::take(&mut self.events)
    }

    /// The folder of the job's `.update.ad`, if that is ours to write in.
    pub fn folder_of(&self, key: JobKey) -> Option<&OwnFolder> {
        match self.jobs.get(&key.starter).filter(|job| job.key == key)? {
            Job { folder: Folder::Ours(folder), .. } => Some(folder),
            _ => None,
        }
    }

    /// Jobs that are known only by their slots are left out. Their ends are noticed late, so they
    /// would get the processes of their slots' next jobs.
    pub fn cgroups(&self) -> JobCgroups<'_> {
        let slots = self.jobs.values().filter_map(|job| Some((job.key, job.slot_name.as_deref()?)));
        let Config { base_cgroup, execute, .. } = &self.config;
        JobCgroups { base: base_cgroup.as_deref(), execute, slots: slots.collect() }
    }

    /// Whether a job that has, or may have, GPUs could still get its figures by file.
    pub fn may_have_file_jobs(&self) -> bool {
        let may_have_file = |job: &Job| match job.folder {
            _ if job.stage == Stage::OfNoInterest => false,
            Folder::Ours(_) => true,
            Folder::NotFound => !self.config.execute.is_empty(),
            Folder::OutOfReach => false,
        };
        self.lookup.is_reading_config() || self.jobs.values().any(may_have_file)
    }

    /// Returns when to call `refresh` at the latest.
    pub fn wake_in<'a>(&'a self, set: &mut WaitSet<'a>, now: BootTime) -> BootTime {
        self.watch.iter().for_each(|watch| watch.wake_in(set));
        // Even if no query is allowed by then, the slot's ad may have reached the disk.
        let next_question =
            self.ask_times().filter(|at| *at > now).min().unwrap_or(BootTime::NEVER);
        let for_lookup = self.lookup.wake_in(set, self.slots_wanted_at(), now);
        next_question.min(self.next_look()).min(for_lookup)
    }

    /// Nothing wakes us when a slot's ad reaches the disk, or when a job's program starts. And an
    /// idle node's GPUs are not watched, so its first job must be found even if its folder is not.
    fn next_look(&self) -> BootTime {
        let is_new =
            |job: &Job| job.awaits_program && matches!(job.stage, Stage::Undescribed { .. });
        let is_urgent = self.jobs.is_empty() || self.jobs.values().any(is_new);
        self.looked_at + if is_urgent { polling::NORMAL } else { 2 * polling::RESTING }
    }

    fn ask_times(&self) -> impl Iterator<Item = BootTime> {
        self.jobs.values().filter_map(|job| match job.stage {
            Stage::Undescribed { ask_at } => Some(ask_at),
            _ => None,
        })
    }

    fn slots_wanted_at(&self) -> BootTime {
        self.ask_times().fold(self.recheck_slots_at.min(self.offered_wanted_at), BootTime::min)
    }

    /// `before_reading` is set if a reading of the GPUs is about to be billed to the jobs.
    pub fn refresh(&mut self, clock: &Clock, before_reading: bool) {
        let changed = self.watch.as_ref().is_some_and(|watch| !watch.take_changes().is_empty());
        if before_reading || changed || clock.now >= self.next_look().min(self.slots_wanted_at()) {
            self.looked_at = clock.now;
            self.follow_starters(clock.now);
            self.look_into_jobs(clock);
            self.check_programs(clock.now);
        }
        match self.lookup.advance(self.slots_wanted_at(), clock.now) {
            Some(Answer::Config(config)) => {
                self.config = config;
                self.watch = FolderWatch::new().ok();
                for (watch, folder) in self.watch.iter().cycle().zip(&self.config.execute) {
                    // Not every folder in the configuration is on this node.
                    let _ = watch.watch_entries(folder);
                }
                self.follow_starters(clock.now);
                self.look_into_jobs(clock);
            }
            Some(Answer::Slots { asked_at, slots }) => self.take_slots(asked_at, &slots, clock),
            None => {}
        }
    }

    /// Notes that a GPU has a new process that cannot be traced. It may be that of a job that is
    /// waiting to be described, and that has no figures until then.
    pub fn saw_untraced_process(&mut self) {
        let any_waiting = self.ask_times().next().is_some();
        self.lookup.hurried |= any_waiting;
    }

    /// Notes that a GPU process has been traced to this starter.
    pub fn saw_on_gpu(&mut self, starter: Starter, now: BootTime) {
        let key = starter.key;
        if self.jobs.get(&key.starter).is_none_or(|job| job.key != key) {
            self.add(key, Some(starter.slot), now);
        }
        if let Some(job) = self.jobs.get_mut(&key.starter) {
            job.awaits_program = false;
            job.ask_at((key.started + ASK_AT_AGE_IF_ON_A_GPU).max(self.unhurried_at));
        }
    }

    /// Waits a little for all running jobs to be described. A cgroup names only a slot, so under
    /// `hidepid` every restart of the monitor would otherwise leave them with device figures.
    pub fn wait_for_running_jobs(&mut self, clock: &mut Clock) {
        let deadline = clock.now + WAIT_FOR_HIDDEN_JOBS;
        loop {
            self.refresh(clock, true);
            self.jobs.values_mut().for_each(|job| job.ask_at(clock.now));
            let will_ask = self.ask_times().next().is_some() && self.lookup.is_busy(clock.now);
            if clock.now >= deadline || !(self.lookup.is_running() || will_ask) {
                return;
            }
            let mut set = WaitSet::default();
            let until = self.wake_in(&mut set, clock.now).min(deadline);
            set.wait(until.since(clock.now));
            os::read_clock(clock);
        }
    }

    /// Notices programs that have ended, or have been started again after a checkpoint.
    fn check_programs(&mut self, now: BootTime) {
        if now.since(self.programs_checked_at) < CHECK_PROGRAMS {
            return;
        }
        self.programs_checked_at = now;
        for job in self.jobs.values_mut().filter(|job| job.stage != Stage::OfNoInterest) {
            let since = self.startd.program_start(job.key).unwrap_or(BootTime::NEVER);
            if std::mem::replace(&mut job.program_since, since) != since {
                self.events.push(JobEvent::ProgramRunsSince(job.key, since));
            }
        }
    }

    fn follow_starters(&mut self, now: BootTime) {
        let listed =
            self.startd.children().unwrap_or_else(|| folder::starters_in(&self.config.execute));
        let listed: BTreeSet<u32> = listed.into_iter().collect();
        // The kernel's list can miss a child while another exits, and a folder can outlive its
        // starter. Only a starter that is listed, by a pid that lasts, needs no second look.
        let has_ended = |job: &&Job| {
            let is_listed = listed.contains(&job.key.starter) && self.startd.has_lasting_pids();
            !is_listed && !self.startd.still_runs(job.key)
        };
        let ended: Vec<JobKey> = self.jobs.values().filter(has_ended).map(|job| job.key).collect();
        for key in ended {
            self.jobs.remove(&key.starter);
            self.events.push(JobEvent::Ended(key));
            if !self.slot_jobs.is_empty() {
                self.recheck_slots_at = self.recheck_slots_at.min(now + FRUITLESS_GAP);
            }
        }
        for pid in listed {
            if self.jobs.contains_key(&pid) || pid == std::process::id() {
                continue;
            }
            if let Some(Starter { key, slot }) = self.startd.starter(pid) {
                self.add(key, Some(slot), now);
            } else if self.startd.is_hidden() {
                let key = JobKey { starter: pid, started: now };
                if self.startd.still_runs(key) {
                    self.add(key, None, now);
                }
            }
        }
    }

    fn add(&mut self, key: JobKey, slot: Option<String>, now: BootTime) {
        let stage = Stage::Undescribed { ask_at: key.started + ASK_AT_AGE };
        let mut job = Job {
            key,
            slot: slot.clone(),
            slot_name: None,
            found_at: now,
            folder: Folder::NotFound,
            stage,
            awaits_program: true,
            program_since: key.started,
        };
        self.events.push(JobEvent::Started { job: key, slot: slot.clone() });
        if let Some(slot) = slot.filter(|slot| self.cpu_slots.contains(slot)) {
            job.describe(JobInfo { slot, ..JobInfo::default() }, &mut self.events);
        }
        let replaced = self.jobs.insert(key.starter, job);
        self.events.extend(replaced.map(|old| JobEvent::Ended(old.key)));
    }

    /// Learns what the disk and the process list can tell of each job that is not fully known.
    fn look_into_jobs(&mut self, clock: &Clock) {
        for job in self.jobs.values_mut().filter(|job| job.stage != Stage::OfNoInterest) {
            if job.folder == Folder::NotFound {
                job.folder = match Folder::find(&self.config.execute, job.key.starter) {
                    Folder::NotFound if clock.now.since(job.found_at) > FOLDER_DEADLINE => {
                        Folder::OutOfReach
                    }
                    folder => folder,
                };
            }
            if let (Stage::Undescribed { .. }, Folder::Ours(folder)) = (job.stage, &job.folder)
                && let Ok(text) = job_file::read_slot_ad(folder)
                && let Some(ad) = SlotAd::parse_whole(&text, &self.config.listed_gpus)
                && ad.job.start.is_some()
            {
                // A hidden starter may be that of another startd on this host.
                if self.startd.is_hidden() && !ad.is_from(&self.lookup.startd_address) {
                    job.pass_over(&mut self.events);
                    continue;
                }
                note_cpu_slot(&mut self.cpu_slots, &ad);
                job.check_start(&ad.job, clock, &mut self.events);
                job.slot_name = Some(ad.name);
                job.describe(ad.job, &mut self.events);
            }
            // A hidden starter's date is certain only once it has been described.
            if job.slot.is_some() && job.key.started > self.last_start {
                job.pass_over(&mut self.events);
            }
            if job.awaits_program
                && job.stage != Stage::OfNoInterest
                && let Some(started) = self.startd.program_start(job.key)
            {
                job.awaits_program = false;
                job.ask_at(started + ASK_AFTER_PROGRAM);
                self.events.push(JobEvent::ProgramStarted(job.key, started));
            }
        }
    }

    fn take_slots(&mut self, asked_at: BootTime, slots: &[SlotAd], clock: &Clock) {
        slots.iter().for_each(|ad| note_cpu_slot(&mut self.cpu_slots, ad));
        self.offered_gpus = Some(slots.iter().flat_map(|ad| ad.job.gpus.clone()).collect());
        self.offered_wanted_at = BootTime::NEVER;
        self.unhurried_at = asked_at + UNHURRIED_GAP;
        let events_before = self.events.len();
        // A starter that was found before the question and still runs is the one that the answer
        // is about. One that was found later may have taken over its slot meanwhile.
        let is_waiting = |job: &&mut Job| {
            matches!(job.stage, Stage::Undescribed { .. }) && job.found_at <= asked_at
        };
        for job in self.jobs.values_mut().filter(is_waiting) {
            let is_its_slot = |ad: &&SlotAd| match ad.starter {
                Some(starter) => starter == job.key.starter,
                None => job.slot.as_ref() == Some(&ad.job.slot),
            };
            match slots.iter().find(is_its_slot).filter(|ad| ad.job.start.is_some()) {
                Some(ad) => {
                    job.check_start(&ad.job, clock, &mut self.events);
                    job.slot_name = Some(ad.name.clone());
                    job.describe(ad.job.clone(), &mut self.events);
                }
                None if self.startd.is_hidden() => job.pass_over(&mut self.events),
                // It is about to exit, or is no job at all. Asking again soon would tell no more.
                None => {
                    job.stage = Stage::Undescribed {
                        ask_at: clock.now + RETRY.max(clock.now.since(job.found_at)),
                    }
                }
            }
        }
        if self.startd.is_hidden() {
            self.recheck_slots_at = BootTime::NEVER;
            let has_starter =
                |ad: &SlotAd| self.jobs.values().any(|job| job.slot.as_ref() == Some(&ad.job.slot));
            self.slot_jobs.follow(
                slots.iter().filter(|ad| !has_starter(ad)),
                clock,
                &mut self.events,
            );
        }
        let is_gpu_job =
            |event: &JobEvent| matches!(event, JobEvent::Described(_, info) if info.gpu_count > 0);
        if !self.events[events_before..].iter().any(is_gpu_job) {
            self.lookup.was_fruitless(clock.now);
        }
        self.look_into_jobs(clock);
    }
}

fn note_cpu_slot(cpu_slots: &mut BTreeSet<String>, ad: &SlotAd) {
    if ad.is_static && ad.job.gpu_count == 0 {
        cpu_slots.insert(ad.job.slot.clone());
    } else {
        cpu_slots.remove(&ad.job.slot);
    }
}
