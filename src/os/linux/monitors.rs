//! The GPU monitors that a startd runs, ours and the stock one.

use super::node::MOST_WRAPPERS;
use super::owners::STARTER;
use super::procfs::{Procfs, Stat};
use crate::model::BootTime;
use rustix::process::{Signal, kill_process};
use std::cell::LazyCell;
use std::ffi::{CStr, CString};
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// The kernel keeps the first 15 bytes of a name.
const OURS: &str = "condor_gpu_moni";
const STOCK: &str = "condor_gpu_util";
const STANDING_BY: &CStr = c"gpu_mon_standby";
/// A process with more is no script around a monitor, and its children are not worth reading.
const MOST_CHILDREN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Ours,
    StandingBy,
    Stock,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub started: BootTime,
    pub kind: Kind,
    /// The first is the name of its cron job, unless a script has started it.
    pub arguments: Vec<String>,
}

/// The processes of either program, in any mode, whose output the startd reads. A cron job's script
/// may run one for ends of its own.
pub fn under(startd: u32) -> Vec<Process> {
    let proc = Procfs::system();
    let own_name = proc.stat(std::process::id()).map(|own| own.name);
    let kind = |process: &Stat| match process.name.as_str() {
        name if name.as_bytes() == STANDING_BY.to_bytes() => Some(Kind::StandingBy),
        name if name == OURS || Some(name) == own_name.as_deref() => Some(Kind::Ours),
        STOCK => Some(Kind::Stock),
        _ => None,
    };
    let all = LazyCell::new(|| proc.all());
    let children = |parent: u32| -> Vec<Stat> {
        let search = || all.iter().filter(|process| process.parent == parent).cloned().collect();
        proc.children(parent).unwrap_or_else(search)
    };
    let stdout = |pid: u32| std::fs::read_link(format!("/proc/{pid}/fd/1")).ok();
    let is_pipe = |path: PathBuf| path.to_string_lossy().starts_with("pipe:");
    let feeds_startd = |pid, top| stdout(pid) == stdout(top) && stdout(pid).is_none_or(is_pipe);
    let mut found = Vec::new();
    for cron_job in children(startd).into_iter().filter(|child| child.name != STARTER) {
        let (top, mut generation) = (cron_job.pid, vec![cron_job]);
        for _ in 0..=MOST_WRAPPERS {
            for process in std::mem::take(&mut generation) {
                let Stat { pid, started, .. } = process;
                match kind(&process) {
                    None if proc.child_pids(pid).is_some_and(|it| it.len() > MOST_CHILDREN) => {}
                    None => generation.extend(children(pid)),
                    Some(kind) if feeds_startd(pid, top) => {
                        let mut arguments = proc.words(pid, "cmdline");
                        arguments.pop_if(|last| last.is_empty());
                        found.push(Process { pid, started, kind, arguments });
                    }
                    Some(_) => {}
                }
            }
        }
    }
    found
}

impl Process {
    fn is_running(&self) -> bool {
        Procfs::system().stat(self.pid).is_some_and(|process| process.started == self.started)
    }

    /// Asks it to stop, and kills it if it has not within `patience`.
    pub fn stop(&self, patience: Duration) {
        for signal in [Signal::TERM, Signal::KILL] {
            let deadline = Instant::now() + patience;
            let pid = super::pid(self.pid).filter(|_| self.is_running());
            if pid.is_none_or(|pid| kill_process(pid, signal).is_err()) {
                return;
            }
            while self.is_running() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

/// While this lives, the others see our process as one that stands by.
pub struct StandingBy(Option<CString>);

impl StandingBy {
    pub fn announce() -> Self {
        let name = rustix::thread::name().ok();
        let _ = rustix::thread::set_name(STANDING_BY);
        Self(name)
    }
}

impl Drop for StandingBy {
    fn drop(&mut self) {
        let _ = self.0.as_ref().map(|name| rustix::thread::set_name(name));
    }
}
