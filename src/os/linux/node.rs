//! What the system tells of our startd and its starters.

use super::owners::{STARTD, STARTER, Starter, starter_of};
use super::procfs::{Procfs, Stat};
use crate::model::{BootTime, JobKey};
use rustix::io::Errno;
use std::path::PathBuf;

/// How many scripts may stand between a startd and its monitor.
pub(super) const MOST_WRAPPERS: usize = 2;

/// The startd that runs us.
#[derive(Clone, Debug)]
pub struct Startd {
    pub pid: u32,
    /// `None` if `/proc` hides it, as `hidepid` does. Its starters are then hidden too.
    process: Option<Stat>,
}

impl Startd {
    /// The startd above us, directly or through a wrapper script. `daemon` is the pid of the
    /// HTCondor daemon that our environment comes from.
    pub fn find(daemon: Option<u32>) -> Option<Self> {
        let proc = Procfs::system();
        let lineage = proc.lineage(proc.stat(std::process::id())?);
        let outside_jobs = lineage.iter().take_while(|ancestor| ancestor.name != STARTER);
        let visible = outside_jobs.take(MOST_WRAPPERS + 2).find(|ancestor| ancestor.name == STARTD);
        // A hidden startd is the first ancestor that we cannot see.
        let hidden = || daemon.filter(|pid| lineage.last().is_some_and(|top| top.parent == *pid));
        visible.map(|startd| startd.pid).or_else(hidden).map(Self::with_pid)
    }

    pub fn with_pid(pid: u32) -> Self {
        Self { pid, process: Procfs::system().stat(pid) }
    }

    /// Has it read its configuration again. Unlike `condor_reconfig`, this needs no
    /// `ADMINISTRATOR` access, which many sites give only to their central manager.
    pub fn reconfig(&self) -> std::io::Result<()> {
        // A startd in a container knows itself by another pid.
        let is_startd = self.process.as_ref().is_none_or(|process| process.name == STARTD);
        let pid = super::pid(self.pid).filter(|_| is_startd).ok_or(Errno::SRCH)?;
        Ok(rustix::process::kill_process(pid, rustix::process::Signal::HUP)?)
    }

    pub fn is_our_parent(&self) -> bool {
        self.pid == std::os::unix::process::parent_id()
    }

    pub fn is_hidden(&self) -> bool {
        self.process.is_none()
    }

    pub fn started(&self) -> Option<BootTime> {
        self.process.as_ref().map(|process| process.started)
    }

    pub fn is_running(&self) -> bool {
        self.still_runs(JobKey { starter: self.pid, started: self.started().unwrap_or_default() })
    }

    /// Whether a job's starter is alive. A hidden one is known only by its pid.
    pub fn still_runs(&self, job: JobKey) -> bool {
        if self.is_hidden() {
            let answer = super::pid(job.starter).map(rustix::process::test_kill_process);
            return matches!(answer, Some(Ok(()) | Err(Errno::PERM)));
        }
        Procfs::system().stat(job.starter).is_some_and(|starter| starter.started == job.started)
    }

    /// The pids of its children, if the kernel lists them for us.
    pub fn children(&self) -> Option<Vec<u32>> {
        self.process.as_ref().and_then(|_| Procfs::system().child_pids(self.pid))
    }

    /// The process, if it is one of this startd's starters and can be seen.
    pub fn starter(&self, pid: u32) -> Option<Starter> {
        let proc = Procfs::system();
        let process = proc.stat(pid).filter(|process| process.parent == self.pid)?;
        starter_of(&proc, &process, self.process.as_ref()?)
    }

    /// When the job's own program began, or `None` if it has not yet. Where that cannot be seen,
    /// the starter's start stands in.
    pub fn program_start(&self, job: JobKey) -> Option<BootTime> {
        let children = self.process.as_ref().and_then(|_| Procfs::system().children(job.starter));
        let Some(children) = children else { return Some(job.started) };
        // A starter transfers files in a copy of itself.
        children.iter().filter(|child| child.name != STARTER).map(|child| child.started).min()
    }

    /// The folder of its installation's tools, which in a glidein is not on the `PATH`.
    pub fn tools_folder(&self) -> Option<PathBuf> {
        let program = std::fs::read_link(format!("/proc/{}/exe", self.pid)).ok()?;
        Some(program.parent()?.parent()?.join("bin"))
    }
}

/// Tells this boot from all others.
pub fn boot_id() -> String {
    Procfs::system().text("sys", "kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

pub fn can_run(program: &str) -> bool {
    rustix::fs::access(program, rustix::fs::Access::EXEC_OK).is_ok()
}

pub fn user_id() -> u32 {
    rustix::process::getuid().as_raw()
}

/// Whether a monitor that runs as an ordinary user cannot see other users' processes.
pub fn hides_processes() -> bool {
    let proc = Procfs::system();
    let mounts = proc.text("self", "mounts").unwrap_or_default();
    let options = mounts.lines().rfind(|line| line.contains(" /proc proc ")).unwrap_or_default();
    // Root sees through hidepid, and so does a group that the mount names.
    let only_root_sees = user_id() == 0 && !options.contains("gid=");
    options.contains("hidepid=") && (proc.stat(1).is_none() || only_root_sees)
}

/// Whether startds can be seen, and none of them runs as root.
pub fn has_only_unprivileged_startds() -> bool {
    let proc = Procfs::system();
    let startds = proc.all().into_iter().filter(|process| process.name == STARTD);
    startds.filter_map(|startd| proc.real_uid(startd.pid)).min().is_some_and(|uid| uid != 0)
}

/// Whether any startd has a child by one of these names. True if we cannot tell.
pub fn startd_runs(names: &[&str]) -> bool {
    let proc = Procfs::system();
    // The kernel keeps the first 15 bytes of a name.
    let named = |process: &Stat| names.iter().any(|name| format!("{name:.15}") == process.name);
    let under_startd = |process: &Stat| proc.stat(process.parent).is_some_and(|p| p.name == STARTD);
    proc.stat(1).is_none()
        || proc.all().iter().any(|process| named(process) && under_startd(process))
}
