//! What the system tells of this node, and does for a startd.

use super::Processes;
use std::io;
use std::path::{Path, PathBuf};

/// Tells this boot from all others: it is when the oldest process began.
pub fn boot_id() -> String {
    Processes::system().all().iter().map(|process| process.stamp).min().unwrap_or(0).to_string()
}

pub fn user_name() -> String {
    "this account".to_owned()
}

/// To learn an account's name can take a question to a domain controller, which can hang.
pub fn user_of(_pid: u32) -> Option<String> {
    None
}

pub fn parent_pid() -> u32 {
    Processes::system().stat(std::process::id()).map_or(0, |own| own.parent)
}

pub fn hides_processes() -> bool {
    Processes::system().is_blind()
}

/// This bears only on delivery by file.
pub fn has_only_unprivileged_startds() -> bool {
    false
}

/// HTCondor has its daemons and its tools in one folder.
pub fn tools_folder(startd: u32) -> Option<PathBuf> {
    Processes::system().program(startd)?.parent().map(Path::to_owned)
}

/// Only `-switch` asks for this.
pub fn reconfig(_startd: Option<u32>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
