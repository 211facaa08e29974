//! What the system tells of this node, and does for a startd.

use super::procfs::Procfs;
use crate::model::one_line;
use crate::os::process::STARTD;
use rustix::io::Errno;
use rustix::process::{Signal, getuid, kill_process};
use std::io;
use std::path::PathBuf;

/// Tells this boot from all others.
pub fn boot_id() -> String {
    Procfs::system().text("sys", "kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

pub fn user_name() -> String {
    format!("uid {}", getuid().as_raw())
}

/// Whose a process is. A directory service can hang, so only local accounts are given by name.
pub fn user_of(pid: u32) -> Option<String> {
    let uid = Procfs::system().user(pid)?.to_string();
    let accounts = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    let account = accounts.lines().find(|line| line.split(':').nth(2) == Some(&uid));
    Some(account.and_then(|line| line.split(':').next()).map_or(format!("uid {uid}"), one_line))
}

pub fn parent_pid() -> u32 {
    std::os::unix::process::parent_id()
}

/// Whether a monitor that runs as an ordinary user cannot see other users' processes.
pub fn hides_processes() -> bool {
    let proc = Procfs::system();
    let mounts = proc.text("self", "mounts").unwrap_or_default();
    let options = mounts.lines().rfind(|line| line.contains(" /proc proc ")).unwrap_or_default();
    // Root sees through hidepid, and so does a group that the mount names.
    let only_root_sees = getuid().is_root() && !options.contains("gid=");
    options.contains("hidepid=") && (proc.is_blind() || only_root_sees)
}

/// Whether startds can be seen, and none of them runs as root.
pub fn has_only_unprivileged_startds() -> bool {
    let proc = Procfs::system();
    let startds = proc.all().into_iter().filter(|process| process.name == STARTD);
    startds.filter_map(|startd| proc.user(startd.pid)).min().is_some_and(|uid| uid != 0)
}

pub fn tools_folder(startd: u32) -> Option<PathBuf> {
    let program = std::fs::read_link(format!("/proc/{startd}/exe")).ok()?;
    Some(program.parent()?.parent()?.join("bin"))
}

/// Unlike `condor_reconfig`, this needs no `ADMINISTRATOR` access, which many sites give only to
/// their central manager.
pub fn reconfig(startd: Option<u32>) -> io::Result<()> {
    Ok(kill_process(startd.and_then(super::pid).ok_or(Errno::SRCH)?, Signal::HUP)?)
}
