//! How one GPU monitor looks to another.

use super::{Processes, own, wide};
use crate::os::process::Stat;
use std::os::windows::io::OwnedHandle;
use std::ptr::null;
use windows_sys::Win32::System::Threading::{
    CreateEventW, OpenEventW, SYNCHRONIZATION_SYNCHRONIZE,
};

/// Whether the startd reads the output of `pid`. Where a script sends it cannot be seen.
pub fn feeds_startd(pid: u32, cron_job: u32) -> bool {
    pid == cron_job
}

/// Only `-switch` stops a monitor.
pub fn stop(_pid: u32, _by_force: bool) -> bool {
    false
}

/// An event of this name exists for as long as the process stands by.
fn sign_of(process: &Stat) -> Vec<u16> {
    wide(format!(r"Global\condor_gpu_monitor-standby-{}-{}", process.pid, process.stamp))
}

pub fn is_standing_by(process: &Stat) -> bool {
    // SAFETY: the name ends in a NUL, and the handle is new.
    unsafe { own(OpenEventW(SYNCHRONIZATION_SYNCHRONIZE, 0, sign_of(process).as_ptr())) }.is_ok()
}

/// While this lives, the others see our process as one that stands by.
pub struct StandingBy {
    _sign: Option<OwnedHandle>,
}

impl StandingBy {
    pub fn announce() -> Self {
        // SAFETY: the first argument is optional, the name ends in a NUL, and the handle is new.
        let make =
            |us: Stat| unsafe { own(CreateEventW(null(), 0, 0, sign_of(&us).as_ptr())) }.ok();
        Self { _sign: Processes::system().stat(std::process::id()).and_then(make) }
    }
}
