//! The seam for the operating system.
//!
//! `linux/` and `windows/` give the same items. The files beside them hold what is the same on both,
//! and know the system only as `system`.

#[cfg(unix)]
#[path = "linux/mod.rs"]
mod system;
#[cfg(windows)]
#[allow(unsafe_code)]
#[warn(dead_code)]
#[path = "windows/mod.rs"]
mod system;

pub mod monitors;
mod process;
mod startd;
mod starter;
mod subprocess;
mod tracer;

pub use startd::{Startd, startd_runs};
pub use starter::Starter;
pub use subprocess::{Finished, Subprocess};
pub use system::clock::{boot_time, read_clock};
pub use system::folders::{FolderWatch, OwnFolder, WatchId};
pub use system::node::{
    boot_id, has_only_unprivileged_startds, hides_processes, user_name, user_of,
};
pub use system::programs::{can_run, program_name, split_arguments, tool_command};
pub use system::signals::Signals;
pub use system::wait::WaitSet;
pub use system::{CgroupTracer, HAS_DRIVER_MODELS, LIMITS, User};
pub use system::{advice, libraries, shared_folder, stdout, successor, terminal, worker};
pub use tracer::Tracer;

use crate::model::JobKey;
use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

/// The first argument of a successor, which the startd's pid follows. It is no part of the command
/// line that users see.
pub const SUCCESSOR_FLAG: &str = "--successor";

/// Why the system lacks each of these, in words for an admin. `None` if it has it.
pub struct Limits {
    pub no_switch: Option<&'static str>,
    pub no_delivery_by_file: Option<&'static str>,
    pub no_amd: Option<&'static str>,
}

pub enum Signal {
    /// `sender` is a pid, or 0 if none is known, as for a Ctrl-C.
    Stop {
        sender: u32,
    },
    Rediscover,
    /// A worker has seen a change between two polls.
    Change,
}

/// The size of a terminal.
#[derive(Clone, Copy, PartialEq)]
pub struct Window {
    pub rows: usize,
    pub columns: usize,
}

/// What a process holds.
#[derive(Clone, Copy)]
pub struct Footprint {
    pub bytes: u64,
    pub descriptors: usize,
}

/// What HTCondor makes the names of its jobs' cgroups from.
pub struct JobCgroups<'a> {
    /// `BASE_CGROUP`, or `None` while the configuration has not been read.
    pub base: Option<&'a str>,
    pub execute: &'a BTreeSet<PathBuf>,
    /// The running jobs whose slots are known, with the slots' whole names. The part after the `@`
    /// tells apart the startds of one host.
    pub slots: Vec<(JobKey, &'a str)>,
}

/// Whether there is such a process, even if it is hidden.
pub fn process_exists(pid: u32) -> bool {
    system::Processes::system().exists(pid)
}

/// Writes a line to stderr. Returns false if its reader has stalled.
pub fn complain(text: &str) -> bool {
    stdout::write_to_stderr(&format!("condor_gpu_monitor: {text}\n"))
}

/// Prints the output of a mode that then exits. A reader that has gone is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(anyhow::anyhow!("cannot write to stdout: {error}"))
        }
        _ => Ok(()),
    }
}
