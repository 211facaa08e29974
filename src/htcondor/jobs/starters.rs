//! What the process list and the disk show of our startd's jobs.

use super::folder::{self, Folder};
use super::lookup::Lookup;
use super::slot_ad;
use crate::core::Tracker;
use crate::htcondor::{Ad, job_file};
use crate::model::{BootTime, Clock, JobKey};
use crate::os::{FolderWatch, Startd, Starter};
use crate::tuning::sharing::SHORTEST_IDLE;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

/// A starter makes its folder at once. One that has not shown by then is hidden from us.
const FOLDER_DEADLINE: Duration = Duration::from_secs(60);

pub struct Starters {
    pub startd: Startd,
    /// Wakes us as starters come and go. Without it they are noticed at the next poll.
    pub watch: Option<FolderWatch>,
    /// By the starter's pid and when it was found, since its date can still change.
    folders: BTreeMap<(u32, BootTime), Folder>,
    programs_checked_at: BootTime,
}

impl Starters {
    pub fn new(startd: Startd) -> Self {
        Self { startd, watch: None, folders: BTreeMap::new(), programs_checked_at: BootTime::BOOT }
    }

    pub fn watch(&mut self, execute: &BTreeSet<PathBuf>) {
        self.watch = FolderWatch::new().ok();
        for (watch, folder) in self.watch.iter().cycle().zip(execute) {
            // Not every folder in the configuration is on this node.
            let _ = watch.watch_entries(folder);
        }
    }

    pub fn folder(&self, starter: u32, found_at: BootTime) -> &Folder {
        self.folders.get(&(starter, found_at)).unwrap_or(&Folder::NotFound)
    }

    pub fn look(&mut self, tracker: &mut Tracker, lookup: &Lookup, clock: &Clock) {
        self.list(tracker, &lookup.config.execute, clock.now);
        // A program can end, or be started again after a checkpoint, and that is no idle time.
        let checks_all = clock.now.since(self.programs_checked_at) >= SHORTEST_IDLE;
        if checks_all {
            self.programs_checked_at = clock.now;
        }
        let mut before = std::mem::take(&mut self.folders);
        let jobs = tracker.jobs().map(|job| (job.key, job.found_at, job.is_of_interest()));
        for (key, found_at, is_of_interest) in Vec::from_iter(jobs) {
            let mut folder = before.remove(&(key.starter, found_at)).unwrap_or(Folder::NotFound);
            if folder == Folder::NotFound && is_of_interest {
                folder = match Folder::find(&lookup.config.execute, key.starter) {
                    Folder::NotFound if clock.now.since(found_at) > FOLDER_DEADLINE => {
                        Folder::OutOfReach
                    }
                    folder => folder,
                };
            }
            if tracker.job(key.starter).is_some_and(|job| job.is_undescribed()) {
                self.read_slot_ad(key.starter, &folder, (tracker, lookup), clock);
            }
            self.folders.insert((key.starter, found_at), folder);
            let job = tracker.job(key.starter).filter(|job| job.is_of_interest());
            if let Some(key) = job.filter(|job| checks_all || job.awaits_program).map(|job| job.key)
            {
                tracker.saw_program(key.starter, self.startd.program_start(key));
            }
        }
    }

    fn list(&self, tracker: &mut Tracker, execute: &BTreeSet<PathBuf>, now: BootTime) {
        let listed = self.startd.children().unwrap_or_else(|| folder::starters_in(execute));
        let listed: BTreeSet<u32> = listed.into_iter().collect();
        // The kernel's list can miss a child while another exits, and a folder can outlive its
        // starter. Only a starter that is listed, by a pid that lasts, needs no second look.
        let has_ended = |key: &JobKey| {
            let is_listed = listed.contains(&key.starter) && self.startd.has_lasting_pids();
            !is_listed && !self.startd.still_runs(*key)
        };
        for key in Vec::from_iter(tracker.jobs().map(|job| job.key).filter(has_ended)) {
            tracker.saw_end(key, now);
        }
        for pid in listed {
            if tracker.job(pid).is_some() || pid == std::process::id() {
                continue;
            }
            let hidden = JobKey { starter: pid, started: now };
            if let Some(Starter { key, slot }) = self.startd.starter(pid) {
                tracker.saw_starter(key, Some(slot), now);
            } else if self.startd.is_hidden() && self.startd.still_runs(hidden) {
                tracker.saw_starter(hidden, None, now);
            }
        }
    }

    fn read_slot_ad(
        &self,
        starter: u32,
        folder: &Folder,
        (tracker, lookup): (&mut Tracker, &Lookup),
        clock: &Clock,
    ) {
        if let Folder::Ours(folder) = folder
            && let Ok(text) = job_file::read_slot_ad(folder)
            && let Some(ad) = Ad::parse_if_sound(&text)
            && let Some(slot) = slot_ad::parse(&ad, &lookup.config.listed_gpus)
            && slot.job.start.is_some()
        {
            // A hidden starter may be that of another startd on this host.
            let address = lookup.for_slots.address.as_deref().unwrap_or_default();
            let is_ours = !self.startd.is_hidden() || slot_ad::is_from(&ad, address);
            tracker.saw_slot_on_disk(starter, is_ours.then_some(&slot), clock);
        }
    }
}
