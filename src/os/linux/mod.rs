//! Linux.

mod access;
pub mod advice;
mod cgroups;
pub mod children;
pub mod clock;
pub mod folders;
pub mod libraries;
pub mod monitors;
pub mod node;
mod procfs;
pub mod programs;
pub mod shared_folder;
#[allow(unsafe_code)]
pub mod signals;
pub mod stdout;
pub mod stray;
pub mod successor;
pub mod terminal;
pub mod wait;
pub mod worker;

pub use access::User;
pub use cgroups::CgroupTracer;
pub use procfs::Procfs as Processes;

use super::Limits;
use std::os::unix::process::CommandExt;
use std::process::Command;

pub const LIMITS: Limits = Limits { no_switch: None, no_delivery_by_file: None, no_amd: None };

/// A pid comes round again only after all the others have been used.
pub const REUSES_PIDS_AT_ONCE: bool = false;
pub const ADOPTS_ORPHANS: bool = true;
pub const HAS_DRIVER_MODELS: bool = false;

/// Runs this very binary, even if an upgrade has replaced the file. The new process leads a
/// process group of its own, so that a Ctrl-C reaches only the monitor.
fn this_program() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("condor_gpu_monitor").process_group(0);
    command
}

fn pid(number: u32) -> Option<rustix::process::Pid> {
    rustix::process::Pid::from_raw(number.try_into().ok()?)
}
