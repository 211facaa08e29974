//! The GPU monitors that a startd runs, ours and the stock one.

pub use super::system::monitors::StandingBy;

use super::process::{STARTER, Stat};
use super::startd::MOST_WRAPPERS;
use super::system::Processes;
use super::system::monitors::{feeds_startd, is_standing_by, stop};
use crate::model::BootTime;
use std::cell::LazyCell;
use std::time::{Duration, Instant};

pub const OURS: &str = "condor_gpu_monitor";
pub const STOCK: &str = "condor_gpu_utilization";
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
    let proc = Processes::system();
    let own_name = proc.stat(std::process::id()).map(|own| own.name);
    let kind = |process: &Stat| match process {
        _ if is_standing_by(process) => Some(Kind::StandingBy),
        _ if process.is_named(OURS) || Some(&process.name) == own_name.as_ref() => Some(Kind::Ours),
        _ => process.is_named(STOCK).then_some(Kind::Stock),
    };
    let all = LazyCell::new(|| proc.all());
    let children = |parent: u32| -> Vec<Stat> {
        let search = || all.iter().filter(|process| process.parent == parent).cloned().collect();
        proc.children(parent).unwrap_or_else(search)
    };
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
                        let arguments = proc.arguments(pid);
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
        Processes::system().stat(self.pid).is_some_and(|process| process.started == self.started)
    }

    /// Asks it to stop, and kills it if it has not within `patience`.
    pub fn stop(&self, patience: Duration) {
        for by_force in [false, true] {
            let deadline = Instant::now() + patience;
            if !(self.is_running() && stop(self.pid, by_force)) {
                return;
            }
            while self.is_running() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}
