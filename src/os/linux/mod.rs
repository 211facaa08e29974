//! Linux.

pub mod access;
pub mod clock;
pub mod folders;
pub mod monitors;
pub mod node;
pub mod owners;
mod procfs;
pub mod shared_folder;
#[allow(unsafe_code)]
pub mod signals;
pub mod stdout;
pub mod subprocess;
pub mod successor;
pub mod terminal;
pub mod wait;
pub mod worker;

use std::os::unix::process::CommandExt;
use std::process::Command;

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
