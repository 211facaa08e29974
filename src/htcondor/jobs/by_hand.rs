//! The jobs of a monitor that no startd runs.
//!
//! Any startd's job is known once it has a process on a GPU. For the outputs that show whose a job
//! is, the startd of this node's configuration is also asked, whenever a new starter has turned up.

use super::job::likely_start;
use super::lookup::{Answer, Lookup};
use super::slot_ad::SlotAd;
use super::slot_jobs::SlotJobs;
use crate::htcondor::address_in;
use crate::model::{BootTime, Clock, JobEvent, JobKey};
use crate::os::{Starter, Tracer, WaitSet};
use crate::tuning::lookup::{FRUITLESS_GAP, LATEST_FOLDER, LOOK_FOR_STARTERS, RETRY};
use std::collections::BTreeMap;
use std::path::PathBuf;

struct Job {
    slot: String,
    /// When to ask the startd about it, and `NEVER` once that has answered for it.
    ask_at: BootTime,
}

pub struct ByHand {
    /// `None` if the startd is not to be asked.
    lookup: Option<Lookup>,
    address_file: Option<PathBuf>,
    jobs: BTreeMap<JobKey, Job>,
    next_look: BootTime,
    /// Where `/proc` hides the starters, the slots are all that tells of jobs.
    slot_jobs: SlotJobs,
    recheck_slots_at: BootTime,
    events: Vec<JobEvent>,
}

impl ByHand {
    pub fn new(asks_startd: bool, starters_are_hidden: bool) -> Self {
        Self {
            lookup: asks_startd.then(|| Lookup::new(String::new(), None)),
            address_file: None,
            jobs: BTreeMap::new(),
            next_look: if asks_startd { BootTime::BOOT } else { BootTime::NEVER },
            slot_jobs: SlotJobs::default(),
            recheck_slots_at: if starters_are_hidden { BootTime::BOOT } else { BootTime::NEVER },
            events: Vec::new(),
        }
    }

    pub fn take_events(&mut self) -> Vec<JobEvent> {
        std::mem::take(&mut self.events)
    }

    pub fn saw_on_gpu(&mut self, starter: Starter, now: BootTime) {
        self.events.push(JobEvent::Started { job: starter.key, slot: Some(starter.slot.clone()) });
        self.add(starter, now);
    }

    fn add(&mut self, Starter { key, slot }: Starter, now: BootTime) {
        self.jobs.entry(key).or_insert(Job { slot, ask_at: now });
    }

    fn wanted_at(&self) -> BootTime {
        self.jobs.values().map(|job| job.ask_at).fold(self.recheck_slots_at, BootTime::min)
    }

    /// Whether an answer that is wanted by now is on its way.
    pub fn is_asking(&self, now: BootTime) -> bool {
        self.wanted_at() <= now && self.lookup.as_ref().is_some_and(|lookup| lookup.is_busy(now))
    }

    /// Why jobs may lack an id and an owner.
    pub fn note(&self) -> Option<String> {
        let lookup = self.lookup.as_ref()?;
        let why = lookup.config_fault.as_ref().or(lookup.slots_fault.as_ref())?;
        Some(format!("jobs have no id or owner: {why}"))
    }

    /// Returns when to call `refresh` at the latest. Polls come often enough for the rest.
    pub fn wake_in<'a>(&'a self, set: &mut WaitSet<'a>, now: BootTime) -> BootTime {
        let lookup = self.lookup.as_ref().filter(|_| self.is_asking(now));
        lookup.map_or(BootTime::NEVER, |lookup| lookup.wake_in(set, now, now))
    }

    pub fn refresh(&mut self, clock: &Clock, tracer: &mut Tracer) {
        let now = clock.now;
        self.jobs.retain(|job, _| {
            let is_running = tracer.is_running(*job);
            self.events.extend((!is_running).then_some(JobEvent::Ended(*job)));
            is_running
        });
        if now >= self.next_look {
            self.next_look = now + LOOK_FOR_STARTERS;
            tracer.all_starters().into_iter().for_each(|starter| self.add(starter, now));
        }
        let is_wanted = self.wanted_at() <= now;
        let Some(lookup) = self.lookup.as_mut().filter(|it| is_wanted || it.is_running()) else {
            return;
        };
        // A startd that has been restarted has a new address.
        let text = self.address_file.as_ref().and_then(|file| std::fs::read_to_string(file).ok());
        let address = text.as_deref().and_then(address_in);
        lookup.startd_address = address.unwrap_or_default().to_owned();
        let wanted_at = if address.is_some() { now } else { BootTime::NEVER };
        match lookup.advance(wanted_at, now) {
            Some(Answer::Config(config)) => self.address_file = config.address_file,
            Some(Answer::Slots { asked_at, slots }) => self.take_slots(asked_at, slots, clock),
            // There is no startd to ask.
            None if address.is_none() && !lookup.is_running() => {
                self.take_slots(now, Vec::new(), clock)
            }
            None => {}
        }
    }

    fn take_slots(&mut self, asked_at: BootTime, mut slots: Vec<SlotAd>, clock: &Clock) {
        let mut found_gpu_job = false;
        for (&key, job) in self.jobs.iter_mut().filter(|(_, job)| job.ask_at <= asked_at) {
            // Another startd on this host can have a slot of the same name.
            let is_its_slot = |ad: &&SlotAd| {
                let Some(start) = ad.job.start.map(|start| likely_start(start, clock)) else {
                    return false;
                };
                let apart = start.apart_from(key.started);
                let seems_so = ad.job.slot == job.slot && apart <= LATEST_FOLDER;
                ad.starter.map_or(seems_so, |starter| starter == key.starter)
            };
            let Some(ad) = slots.iter().find(is_its_slot) else {
                job.ask_at = clock.now + RETRY.max(clock.now.since(key.started));
                continue;
            };
            job.ask_at = BootTime::NEVER;
            found_gpu_job |= ad.job.gpu_count > 0;
            self.events.extend([
                JobEvent::Started { job: key, slot: Some(job.slot.clone()) },
                JobEvent::Described(key, ad.job.clone()),
                JobEvent::ProgramStarted(key, key.started),
            ]);
        }
        if self.recheck_slots_at != BootTime::NEVER {
            self.recheck_slots_at = clock.now + FRUITLESS_GAP;
            slots.iter_mut().for_each(|ad| ad.starter = None);
            self.slot_jobs.follow(slots.iter(), clock, &mut self.events);
        }
        if let Some(lookup) = self.lookup.as_mut().filter(|_| !found_gpu_job && !slots.is_empty()) {
            lookup.was_fruitless(clock.now);
        }
    }
}
