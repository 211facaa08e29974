//! Worker processes, and the channel between one and the monitor.

use super::wait::WaitSet;
use rustix::event::PollFlags;
use rustix::process::{Resource, Rlimit, Signal};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;

pub type Channel = UnixStream;

/// A command for a new worker, and the monitor's end of its channel, which never blocks.
pub fn command() -> io::Result<(Command, Channel)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let mut command = super::this_program();
    command.stdin(OwnedFd::from(theirs));
    Ok((command, ours))
}

/// Called first in the new process. Returns its end of the channel.
pub fn enter() -> io::Result<Channel> {
    // If the monitor died before this call, the first write to the channel ends us instead.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // A driver that crashes on every try must not fill the startd's log folder with cores.
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    rustix::thread::set_name(c"gpu_mon_worker")?;
    Ok(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?))
}

pub fn wake_on_message<'a>(channel: &'a Channel, set: &mut WaitSet<'a>) {
    set.add(channel.as_fd(), PollFlags::IN);
}

/// Wakes a monitor that is leaving our replies unread until its next poll.
pub fn signal_change() {
    if let Some(monitor) = rustix::process::getppid() {
        let _ = rustix::process::kill_process(monitor, Signal::URG);
    }
}

/// What this process holds.
#[derive(Clone, Copy)]
pub struct Footprint {
    pub bytes: u64,
    pub descriptors: usize,
}

impl Footprint {
    pub fn measure() -> Self {
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let pages: u64 = statm.split(' ').nth(1).and_then(|n| n.parse().ok()).unwrap_or(0);
        let descriptors = match std::fs::read_dir("/proc/self/fd") {
            Ok(entries) => entries.count(),
            // There is no descriptor left to count them with.
            Err(_) => usize::MAX / 2,
        };
        Self { bytes: pages * rustix::param::page_size() as u64, descriptors }
    }
}
