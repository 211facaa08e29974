//! The process that stays behind when the startd stops the monitor while jobs run on.

use super::procfs::Procfs;
use crate::os::SUCCESSOR_FLAG as FLAG;
use crate::os::process::Stat;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Signal, kill_process};
use std::ffi::{CStr, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

/// How long a new monitor waits for the process that stayed behind to save its totals.
const WAIT_FOR_SUCCESSOR: Duration = Duration::from_secs(2);

const NAME: &CStr = c"gpu_mon_finish";

/// Starts it with the monitor's own `options`, and with `state` on its stdin. It shares no
/// descriptor with us, so the startd sees our output end.
pub fn start(startd: u32, options: &[OsString], state: &str) -> io::Result<()> {
    let mut input = File::from(memfd_create("state", MemfdFlags::CLOEXEC)?);
    input.write_all(state.as_bytes())?;
    input.rewind()?;
    let mut command = super::this_program();
    command.arg(FLAG).arg(startd.to_string()).args(options);
    command.stdin(input).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)
}

/// Called in the new process, so that the next monitor can find it.
pub fn announce() -> io::Result<()> {
    Ok(rustix::thread::set_name(NAME)?)
}

/// Ends any that stayed behind for this startd, and gives it time to save its totals.
pub fn dismiss(startd: u32) {
    let proc = Procfs::system();
    // The name and user come first, since reading another's arguments can block. One that has
    // only just started is still named after `/proc/self/exe`.
    let is_successor = |process: &Stat| {
        [NAME.to_bytes(), b"exe"].contains(&process.name.as_bytes())
            && proc.user(process.pid) == proc.user("self")
            && proc.arguments(process.pid).get(1..3) == Some(&[FLAG.to_owned(), startd.to_string()])
    };
    let deadline = Instant::now() + WAIT_FOR_SUCCESSOR;
    for process in proc.all().into_iter().filter(is_successor) {
        let _ = super::pid(process.pid).map(|pid| kill_process(pid, Signal::TERM));
        while proc.stat(process.pid).is_some() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
