//! From a GPU process to its slot, using only what `/proc` shows an unprivileged user.

mod procfs;
mod starter;
#[cfg(test)]
mod tests;

pub use procfs::{Procfs, Stat};

use crate::model::{Job, Owner, Seconds};
use starter::{Marks, Stray};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub const STARTD: &str = "condor_startd";

pub struct Tracer {
    proc: Procfs,
    /// Our startd. Run by hand there is none, and any startd's jobs count.
    startd: Option<u32>,
    /// Whether `/proc` shows all of the host's processes, and has shown one that the driver
    /// listed. With both, a pid that it lacks has simply ended.
    sees_all: bool,
    saw_one: bool,
    proven: bool,
    /// Each listed pid's start time and its owner.
    known: BTreeMap<u32, (u64, Owner)>,
    /// The running jobs, and the start times of starters, each looked up at most once a poll.
    marks: Option<Vec<Marks>>,
    starters: BTreeMap<u32, Option<u64>>,
}

impl Tracer {
    pub fn new(proc: Procfs, startd: Option<u32>) -> Self {
        let sees_all = proc.has_host_pids() && proc.stat(1).is_some();
        Self {
            proc,
            startd,
            sees_all,
            saw_one: false,
            proven: sees_all,
            known: BTreeMap::new(),
            marks: None,
            starters: BTreeMap::new(),
        }
    }

    /// Why no process can be traced, if so.
    pub fn obstacle(&self) -> Option<&'static str> {
        let hidden = self.startd.is_some_and(|startd| self.proc.stat(startd).is_none());
        hidden.then_some("/proc hides other users' processes (hidepid)")
    }

    /// Whether the driver's pids are known to be ours. In a container they may be the host's.
    pub fn is_proven(&self) -> bool {
        self.proven
    }

    pub fn is_running(&mut self, job: &Job) -> bool {
        let started = || self.proc.stat(job.starter).map(|starter| starter.started_ms);
        *self.starters.entry(job.starter).or_insert_with(started) == Some(job.started_ms)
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
    pub fn owner(&mut self, pid: u32, listed_at: Seconds) -> Owner {
        // A process that began after the listing has only inherited the pid.
        let process = self.proc.stat(pid).filter(|p| p.started_ms as f64 <= listed_at * 1000.0);
        let Some(process) = process else {
            // The verdict on a process stands once it has ended.
            return match self.known.get(&pid) {
                Some((_, owner)) => owner.clone(),
                None if self.sees_all && self.saw_one => {
                    Owner::Outside { pid, name: "(ended)".into() }
                }
                None => Owner::Unknown {
                    pid,
                    why: "the driver lists processes that /proc does not show",
                },
            };
        };
        // It also stands if the process is reparented.
        let mut owner = match self.known.get(&pid) {
            Some((started, owner)) if *started == process.started_ms => owner.clone(),
            _ => self.trace(&process),
        };
        if owner.job().is_some_and(|job| !self.is_running(job)) {
            owner = Owner::Outside { pid, name: process.name.as_str().into() };
        }
        self.saw_one = true;
        self.proven |= owner.job().is_some();
        self.known.insert(pid, (process.started_ms, owner.clone()));
        owner
    }

    fn is_startd(&self, process: &Stat) -> bool {
        self.startd.map_or(process.name == STARTD, |startd| process.pid == startd)
    }

    fn trace(&mut self, process: &Stat) -> Owner {
        let pid = process.pid;
        let outside = Owner::Outside { pid, name: process.name.as_str().into() };
        let lineage = self.proc.lineage(process.clone());
        // From the top, since a job may itself run a startd.
        if let Some(pair) = lineage.windows(2).rfind(|pair| self.is_startd(&pair[1])) {
            let job = starter::job_of(&self.proc, &pair[0], &pair[1]);
            return match job {
                Some(job) => Owner::Job(Rc::new(job)),
                None if pair[0].name != "condor_starter" => outside,
                None => Owner::Unknown { pid, why: "a starter does not name its slot" },
            };
        }
        let marks = self.marks.take().unwrap_or_else(|| self.running_jobs());
        let stray = starter::place(&self.proc, &lineage, self.marks.insert(marks));
        match stray {
            Stray::Of(job) => Owner::Job(Rc::new(job)),
            Stray::Doubtful => Owner::Unknown { pid, why: "a daemonized process may be a job's" },
            Stray::Outside => outside,
        }
    }

    /// The startds that count: ours, or by hand all.
    pub fn startds(&self) -> Vec<Stat> {
        match self.startd {
            Some(pid) => self.proc.stat(pid).into_iter().collect(),
            None => self.proc.all().into_iter().filter(|process| self.is_startd(process)).collect(),
        }
    }

    fn running_jobs(&self) -> Vec<Marks> {
        let all = std::cell::OnceCell::new();
        let children = |pid: u32| {
            self.proc.children(pid).unwrap_or_else(|| {
                let all: &Vec<Stat> = all.get_or_init(|| self.proc.all());
                all.iter().filter(|process| process.parent == pid).cloned().collect()
            })
        };
        let mut marks = Vec::new();
        for startd in self.startds() {
            for child in children(startd.pid) {
                let job = starter::job_of(&self.proc, &child, &startd);
                marks.extend(job.map(|job| Marks::of(&self.proc, job, &children(child.pid))));
            }
        }
        marks
    }
}
