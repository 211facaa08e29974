//! What the system tells of our startd and its starters.

use super::process::{STARTD, STARTER, Stat};
use super::starter::{Starter, starter_of};
use super::system::{self, Processes, node};
use crate::model::{BootTime, JobKey};
use std::path::PathBuf;

/// How many scripts may stand between a startd and its monitor.
pub(super) const MOST_WRAPPERS: usize = 2;

/// The startd that runs us.
#[derive(Clone, Debug)]
pub struct Startd {
    pub pid: u32,
    /// `None` if the system hides it, as `hidepid` does. Its starters are then hidden too.
    process: Option<Stat>,
}

impl Startd {
    /// The startd above us, directly or through a wrapper script. `daemon` is the pid of the
    /// HTCondor daemon that our environment comes from.
    pub fn find(daemon: Option<u32>) -> Option<Self> {
        let proc = Processes::system();
        let lineage = proc.lineage(proc.stat(std::process::id())?);
        let outside_jobs = lineage.iter().take_while(|ancestor| ancestor.name != STARTER);
        let visible = outside_jobs.take(MOST_WRAPPERS + 2).find(|ancestor| ancestor.name == STARTD);
        // A hidden startd is the first ancestor that we cannot see.
        let hidden = || daemon.filter(|pid| lineage.last().is_some_and(|top| top.parent == *pid));
        visible.map(|startd| startd.pid).or_else(hidden).map(Self::with_pid)
    }

    pub fn with_pid(pid: u32) -> Self {
        Self { pid, process: Processes::system().stat(pid) }
    }

    /// Has it read its configuration again.
    pub fn reconfig(&self) -> std::io::Result<()> {
        // A startd in a container knows itself by another pid.
        let is_startd = self.process.as_ref().is_none_or(|process| process.name == STARTD);
        node::reconfig(is_startd.then_some(self.pid))
    }

    pub fn is_our_parent(&self) -> bool {
        self.pid == node::parent_pid()
    }

    pub fn is_hidden(&self) -> bool {
        self.process.is_none()
    }

    /// Tells it from an earlier startd with the same pid. It is 0 for a hidden one.
    pub fn stamp(&self) -> u64 {
        self.process.as_ref().map_or(0, |process| process.stamp)
    }

    pub fn is_running(&self) -> bool {
        let started = self.process.as_ref().map(|process| process.started).unwrap_or_default();
        self.still_runs(JobKey { starter: self.pid, started })
    }

    /// Whether a job's starter is alive. A hidden one is known only by its pid.
    pub fn still_runs(&self, job: JobKey) -> bool {
        let proc = Processes::system();
        match self.is_hidden() {
            true => proc.exists(job.starter),
            false => proc.stat(job.starter).is_some_and(|starter| starter.started == job.started),
        }
    }

    /// Whether a pid that `children` gives again and again is sure to be the same process.
    pub fn has_lasting_pids(&self) -> bool {
        !self.is_hidden() && !system::REUSES_PIDS_AT_ONCE
    }

    /// The pids of its children, if the system lists them for us.
    pub fn children(&self) -> Option<Vec<u32>> {
        self.process.as_ref().and_then(|_| Processes::system().child_pids(self.pid))
    }

    /// The process, if it is one of this startd's starters and can be seen.
    pub fn starter(&self, pid: u32) -> Option<Starter> {
        let proc = Processes::system();
        starter_of(&proc, &proc.stat(pid)?, self.process.as_ref()?)
    }

    /// When the job's own program began, or `None` if it has not yet. Where that cannot be seen,
    /// the starter's start stands in.
    pub fn program_start(&self, job: JobKey) -> Option<BootTime> {
        let proc = Processes::system();
        let children = self.process.as_ref().and_then(|_| proc.children(job.starter));
        let Some(children) = children else { return Some(job.started) };
        // A starter transfers files in a copy of itself. A job can take that copy's name.
        let is_transfer = |child: &Stat| child.name == STARTER && proc.is_copy_of_parent(child.pid);
        children.iter().filter(|child| !is_transfer(child)).map(|child| child.started).min()
    }

    /// The folder of its installation's tools, which in a glidein is not on the `PATH`.
    pub fn tools_folder(&self) -> Option<PathBuf> {
        node::tools_folder(self.pid)
    }
}

/// Whether any startd has a child by one of these names. True if we cannot tell.
pub fn startd_runs(names: &[&str]) -> bool {
    let proc = Processes::system();
    let named = |process: &Stat| names.iter().any(|name| process.is_named(name));
    let startds = proc.startds();
    let under_startd = |process: &Stat| startds.iter().any(|startd| process.is_child_of(startd));
    proc.is_blind() || proc.all().iter().any(|process| named(process) && under_startd(process))
}
