//! How one GPU monitor looks to another, and is stopped.

use crate::os::process::Stat;
use rustix::process::{Signal, kill_process};
use std::ffi::{CStr, CString};
use std::path::PathBuf;

const STANDING_BY: &CStr = c"gpu_mon_standby";

/// Whether the startd reads the output of `pid`, which is `cron_job` or descends from it.
pub fn feeds_startd(pid: u32, cron_job: u32) -> bool {
    let stdout = |pid: u32| std::fs::read_link(format!("/proc/{pid}/fd/1")).ok();
    let is_pipe = |path: PathBuf| path.to_string_lossy().starts_with("pipe:");
    stdout(pid) == stdout(cron_job) && stdout(pid).is_none_or(is_pipe)
}

/// Returns whether the signal was sent.
pub fn stop(pid: u32, by_force: bool) -> bool {
    let signal = if by_force { Signal::KILL } else { Signal::TERM };
    super::pid(pid).is_some_and(|pid| kill_process(pid, signal).is_ok())
}

pub fn is_standing_by(process: &Stat) -> bool {
    process.name.as_bytes() == STANDING_BY.to_bytes()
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
