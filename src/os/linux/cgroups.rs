//! From a GPU process to its job where `/proc` hides both, by the jobs' cgroups (v2).
//!
//! Any user may read which pids a cgroup has. That a pid is in no job's cgroup proves nothing,
//! since Docker and other daemons start a job's processes elsewhere.

#[cfg(test)]
mod tests;

use super::procfs::Procfs;
use crate::model::{BootTime, JobKey, Untraced, Whose};
use crate::os::JobCgroups;
use crate::tuning::lookup::LATEST_FOLDER;
use crate::tuning::sharing::REMEMBER_PROCESSES;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const MOUNT: &str = "/sys/fs/cgroup";
const NOT_FOUND: &str = "/proc hides processes (hidepid), and a GPU process is in no job's cgroup";
/// A job can make any number of cgroups below its own. Processes in the rest are not found.
const MOST_CGROUPS_OF_A_JOB: usize = 64;

impl JobCgroups<'_> {
    /// The job that has this cgroup, of those directly below the base.
    fn job_of(&self, cgroup: &str) -> Option<JobKey> {
        // The cgroup of a `condor_ssh_to_job` lacks the suffix.
        let name = cgroup.strip_suffix(".slice").unwrap_or(cgroup);
        let after = |execute: &PathBuf| {
            name.strip_prefix(&execute.to_str()?.replace('/', "_"))?.strip_prefix('_')
        };
        let names: Vec<&str> = self.execute.iter().filter_map(after).collect();
        let in_slot = self.slots.iter().filter(|(_, slot)| names.contains(slot));
        in_slot.map(|(job, _)| *job).max_by_key(|job| job.started)
    }
}

/// Where a process has been found.
#[derive(Clone)]
struct Place {
    /// The name of the cgroup directly below the base. All that is below it is one slot's.
    slot_cgroup: String,
    cgroup: PathBuf,
}

struct Known {
    whose: Whose,
    /// When the driver first named it.
    since: BootTime,
    place: Option<Place>,
    /// When to look for it again if it has no place.
    search_at: BootTime,
}

pub struct CgroupTracer {
    /// The cgroup above ours. A starter makes the base there.
    parent: PathBuf,
    known: BTreeMap<u32, Known>,
    /// What has been read during this poll: some cgroups' pids, and the places of all jobs' pids.
    members: BTreeMap<PathBuf, BTreeSet<u32>>,
    places: Option<BTreeMap<u32, Place>>,
}

impl CgroupTracer {
    /// `None` without cgroup v2, or if cgroups would give us other pids than the driver does.
    pub fn new() -> Option<Self> {
        Self::under(&Procfs::system(), Path::new(MOUNT))
    }

    fn under(proc: &Procfs, mount: &Path) -> Option<Self> {
        let text = proc.text("self", "cgroup")?;
        let ours = Path::new(text.lines().find_map(|line| line.strip_prefix("0::/"))?);
        (proc.has_host_pids() && mount.join("cgroup.procs").exists()).then(|| Self {
            parent: mount.join(ours.parent().unwrap_or(ours)),
            known: BTreeMap::new(),
            members: BTreeMap::new(),
            places: None,
        })
    }

    /// Call before each poll's lookups.
    pub fn next_poll(&mut self) {
        self.members.clear();
        self.places = None;
    }

    /// Forgets the pids that the driver no longer lists. One that it names only in passing is kept
    /// for a while, or each poll would search for it anew.
    pub fn retain(&mut self, listed: &BTreeSet<u32>, now: BootTime) {
        let is_new = |known: &Known| now.since(known.since) < REMEMBER_PROCESSES;
        self.known.retain(|pid, known| listed.contains(pid) || is_new(known));
    }

    /// The owner of a pid that the driver listed at `at`.
    pub fn owner(&mut self, pid: u32, at: BootTime, jobs: &JobCgroups) -> Whose {
        let Some(base) = jobs.base else {
            return Whose::Unknown { pid, since: at, why: Untraced::UnknownSlot([].into()) };
        };
        // With an empty base HTCondor makes no cgroups.
        let base = (!base.is_empty()).then(|| self.parent.join(base.trim_start_matches('/')));
        let new = || Known {
            whose: Whose::Unknown { pid, since: at, why: Untraced::Hidden(NOT_FOUND) },
            since: at,
            place: None,
            search_at: at,
        };
        let mut known = self.known.remove(&pid).unwrap_or_else(new);
        if let Some(base) = base {
            let place = self.find(pid, at, &mut known, &base);
            // A process cannot go from one slot to another, so this one has inherited the pid.
            if let Some(place) = &place
                && known.place.as_ref().is_none_or(|old| old.slot_cgroup != place.slot_cgroup)
                && !known.whose.is_unknown()
            {
                known = new();
            }
            // The verdict on a process stands once it has ended, which is when it leaves its cgroup.
            if let Some(place) = &place {
                known.whose = judge(pid, &known, &place.slot_cgroup, &base, jobs);
            }
            known.place = place;
        }
        self.known.entry(pid).or_insert(known).whose.clone()
    }

    /// Reads only the process's own cgroup for as long as it stays there.
    fn find(&mut self, pid: u32, at: BootTime, known: &mut Known, base: &Path) -> Option<Place> {
        match &known.place {
            Some(place) => {
                let members = self.members.entry(place.cgroup.clone());
                if members.or_insert_with(|| pids_in(&place.cgroup)).contains(&pid) {
                    return Some(place.clone());
                }
            }
            None if at < known.search_at => return None,
            // A search misses a process that is just moving, so it is repeated, ever more rarely.
            None => known.search_at = at + at.since(known.since),
        }
        self.places.get_or_insert_with(|| places_below(base)).get(&pid).cloned()
    }
}

/// The owner of a process that is in this slot's cgroup now.
fn judge(pid: u32, known: &Known, slot_cgroup: &str, base: &Path, jobs: &JobCgroups) -> Whose {
    let since = known.since;
    match (&known.whose, jobs.job_of(slot_cgroup)) {
        (Whose::Job(before), Some(job)) if *before == job => Whose::Job(job),
        // The slot's last starter was lingering, and this job had not been described yet.
        (Whose::Job(_), Some(job)) if since >= job.started => Whose::Job(job),
        (Whose::Unknown { .. }, Some(job)) if since + LATEST_FOLDER >= job.started => {
            Whose::Job(job)
        }
        (Whose::Unknown { .. }, None) => {
            // Only a job whose own cgroup can be seen elsewhere is known not to have this one.
            let others = children(base).filter_map(|(name, _)| jobs.job_of(&name));
            Whose::Unknown { pid, since, why: Untraced::UnknownSlot(others.collect()) }
        }
        // It has outlived an earlier job of this slot.
        _ => Whose::SomeoneElse { pid, name: "?".into() },
    }
}

fn pids_in(cgroup: &Path) -> BTreeSet<u32> {
    let text = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    text.lines().filter_map(|pid| pid.parse().ok()).collect()
}

/// The names and paths of the cgroups directly below this one.
fn children(cgroup: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
}

fn places_below(base: &Path) -> BTreeMap<u32, Place> {
    let mut places = BTreeMap::new();
    // Every slot's name has an `@`. Another cgroup here could hold a job's container.
    for (slot_cgroup, top) in children(base).filter(|(name, _)| name.contains('@')) {
        let (mut cgroups, mut next) = (vec![top], 0);
        while let Some(cgroup) = cgroups.get(next).cloned() {
            let room = MOST_CGROUPS_OF_A_JOB - cgroups.len();
            cgroups.extend(children(&cgroup).take(room).map(|(_, path)| path));
            let place = Place { slot_cgroup: slot_cgroup.clone(), cgroup };
            places.extend(pids_in(&place.cgroup).into_iter().map(|pid| (pid, place.clone())));
            next += 1;
        }
    }
    places
}
