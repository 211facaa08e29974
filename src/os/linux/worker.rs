//! Worker processes, and the channel between one and the monitor.

use super::wait::WaitSet;
use crate::os::Footprint;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, Signal};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

pub type Channel = UnixStream;

/// Starts a worker with what `complete` adds to its command. Returns the monitor's end of its
/// channel too, which never blocks.
pub fn spawn(complete: impl FnOnce(&mut Command)) -> io::Result<(Child, Channel)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let mut command = super::this_program();
    complete(command.stdin(OwnedFd::from(theirs)));
    Ok((command.spawn()?, ours))
}

/// Why the system has refused a process, a thread or a descriptor, in an admin's words.
pub fn explain(error: &io::Error) -> String {
    match Errno::from_io_error(error) {
        Some(Errno::MFILE | Errno::NFILE) => format!("out of file descriptors: {error}"),
        Some(Errno::AGAIN) => format!("out of processes: {error}"),
        Some(Errno::NOMEM) => format!("out of memory: {error}"),
        _ => format!("this program cannot be executed: {error}"),
    }
}

/// Why this process cannot open `count` more descriptors, if it cannot.
pub fn out_of_descriptors(count: usize) -> Option<String> {
    let error = (0..count).map(|_| File::open("/")).collect::<io::Result<Vec<_>>>().err()?;
    matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE))
        .then(|| explain(&error))
}

/// Why this process cannot start a thread, if it cannot. Threads count as processes.
pub fn out_of_processes() -> Option<String> {
    let started = std::thread::Builder::new().spawn(|| {}).map(|thread| drop(thread.join()));
    started.err().map(|error| explain(&error))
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
pub fn signal_change(_: &Channel) {
    if let Some(monitor) = rustix::process::getppid() {
        let _ = rustix::process::kill_process(monitor, Signal::URG);
    }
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
