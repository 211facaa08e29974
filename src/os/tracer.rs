//! From a GPU process to its slot, by its ancestors.

use super::process::{STARTD, STARTER, Stat};
use super::starter::{Starter, starter_of};
use super::system::stray::{self, Marks};
use super::system::{self, Processes, advice};
use crate::model::{BootTime, JobKey, Untraced, Whose};
use std::collections::{BTreeMap, BTreeSet};

/// Whose a process is that descends from none of our starters.
pub enum Stray {
    Of(Starter),
    Untraced(Untraced),
    Outside,
}

pub struct Tracer {
    proc: Processes,
    /// Our startd. Run by hand there is none, and any startd's jobs count.
    startd: Option<u32>,
    /// Whether we see all of the host's processes, and have seen one that the driver
    /// listed. With both, a pid that we cannot see has simply ended.
    sees_all: bool,
    saw_one: bool,
    /// Whether the driver's pids are known to be those that we see.
    proven: bool,
    /// Each listed pid's start time and its owner.
    known: BTreeMap<u32, (BootTime, Whose)>,
    /// The running jobs, and the start times of starters, each looked up at most once a poll.
    marks: Option<Vec<Marks>>,
    starters: BTreeMap<u32, Option<BootTime>>,
    /// The starters to which processes have been traced since `take_found`.
    pub(super) found: Vec<Starter>,
}

impl Tracer {
    pub fn new(startd: Option<u32>) -> Self {
        Self::under(Processes::system(), startd)
    }

    pub(super) fn under(proc: Processes, startd: Option<u32>) -> Self {
        let sees_all = proc.has_host_pids() && !proc.is_blind();
        Self {
            proc,
            startd,
            sees_all,
            saw_one: false,
            proven: sees_all,
            known: BTreeMap::new(),
            marks: None,
            starters: BTreeMap::new(),
            found: Vec::new(),
        }
    }

    /// Whether the driver's pids are known to be ours. In a container they may be the host's.
    pub fn is_proven(&self) -> bool {
        self.proven
    }

    /// Whether other users' processes are hidden from us.
    pub fn is_blind(&self) -> bool {
        self.proc.is_blind()
    }

    pub fn is_running(&mut self, job: JobKey) -> bool {
        let started = || self.proc.stat(job.starter).map(|starter| starter.started);
        *self.starters.entry(job.starter).or_insert_with(started) == Some(job.started)
    }

    /// Call before each poll's lookups.
    pub fn next_poll(&mut self) {
        self.marks = None;
        self.starters.clear();
    }

    /// Forgets the pids that the driver no longer lists.
    pub fn retain(&mut self, listed: &BTreeSet<u32>) {
        self.known.retain(|pid, _| listed.contains(pid));
    }

    /// The owner of a pid that the driver listed at `listed_at`.
    pub fn owner(&mut self, pid: u32, listed_at: BootTime) -> Whose {
        // A process that began after the listing has only inherited the pid.
        let process = self.proc.stat(pid).filter(|p| p.started <= listed_at);
        let Some(process) = process else {
            // The verdict on a process stands once it has ended.
            let why = match self.sees_all && self.saw_one && !self.proc.refuses(pid) {
                true => Untraced::Ended,
                false => Untraced::Hidden(advice::UNSEEN_PROCESS),
            };
            let known = self.known.get(&pid).map(|(_, owner)| owner.clone());
            return known.unwrap_or(Whose::Unknown { pid, since: listed_at, why });
        };
        // It also stands if the process is reparented.
        let mut owner = match self.known.get(&pid) {
            Some((started, owner)) if *started == process.started => owner.clone(),
            _ => self.trace(&process, listed_at),
        };
        let is_leftover = match &owner {
            Whose::Job(job) => !self.is_running(*job),
            Whose::Unknown { why: Untraced::Stray(jobs) | Untraced::Login(jobs), .. } => {
                !jobs.iter().any(|job| self.is_running(*job))
            }
            _ => false,
        };
        if is_leftover {
            owner = Whose::SomeoneElse { pid, name: process.name.as_str().into() };
        }
        self.saw_one = true;
        self.proven |= owner.job().is_some();
        self.known.insert(pid, (process.started, owner.clone()));
        owner
    }

    pub fn take_found(&mut self) -> Vec<Starter> {
        std::mem::take(&mut self.found)
    }

    fn found(&mut self, starter: Starter) -> Whose {
        let whose = Whose::Job(starter.key);
        self.found.push(starter);
        whose
    }

    fn is_startd(&self, process: &Stat) -> bool {
        let counts = || self.startds().iter().any(|startd| startd.pid == process.pid);
        match self.startd {
            Some(startd) => process.pid == startd,
            None => process.name == STARTD && (self.proc.is_daemon(process.pid) || counts()),
        }
    }

    fn trace(&mut self, process: &Stat, since: BootTime) -> Whose {
        let pid = process.pid;
        let unknown = |why| Whose::Unknown { pid, since, why };
        let outside = Whose::SomeoneElse { pid, name: process.name.as_str().into() };
        let lineage = self.proc.lineage(process.clone());
        // From the top, since a job may itself run a startd.
        if let Some(pair) = lineage.windows(2).rfind(|pair| self.is_startd(&pair[1])) {
            match starter_of(&self.proc, &pair[0], &pair[1]) {
                Some(job) => return self.found(job),
                None if pair[0].name == STARTER => {
                    return unknown(Untraced::Hidden("a starter does not name its slot"));
                }
                None if self.proc.is_daemon(pair[0].pid) => return outside,
                // It may be a job's orphan that the startd has adopted.
                None => {}
            }
        }
        // Where the startd's own ancestors adopt its jobs' orphans, they say nothing of a process.
        let startds = if system::ADOPTS_ORPHANS { self.startds() } else { Vec::new() };
        let above = startds.into_iter().flat_map(|startd| self.proc.lineage(startd));
        let above: BTreeSet<u32> = above.map(|ancestor| ancestor.pid).collect();
        let length = lineage.iter().skip(1).take_while(|it| !above.contains(&it.pid)).count();
        let marks = self.marks.take().unwrap_or_else(|| self.running_jobs());
        match stray::place(&self.proc, &lineage[..=length], self.marks.insert(marks)) {
            Stray::Of(job) => self.found(job),
            Stray::Untraced(why) => unknown(why),
            Stray::Outside => outside,
        }
    }

    /// The startds that count: ours, or by hand all.
    fn startds(&self) -> Vec<Stat> {
        match self.startd {
            Some(pid) => self.proc.stat(pid).into_iter().collect(),
            None => self.proc.startds(),
        }
    }

    pub fn all_starters(&self) -> Vec<Starter> {
        self.running(|starter, _| starter)
    }

    fn running_jobs(&self) -> Vec<Marks> {
        self.running(|job, children| Marks::of(&self.proc, job, children))
    }

    /// What `describe` makes of each running job's starter and its children.
    fn running<T>(&self, describe: impl Fn(Starter, &[Stat]) -> T) -> Vec<T> {
        let all = std::cell::OnceCell::new();
        let children = |pid: u32| {
            self.proc.children(pid).unwrap_or_else(|| {
                let all: &Vec<Stat> = all.get_or_init(|| self.proc.all());
                all.iter().filter(|process| process.parent == pid).cloned().collect()
            })
        };
        let mut jobs = Vec::new();
        for startd in self.startds() {
            for child in children(startd.pid) {
                let job = starter_of(&self.proc, &child, &startd);
                jobs.extend(job.map(|job| describe(job, &children(child.pid))));
            }
        }
        jobs
    }
}
