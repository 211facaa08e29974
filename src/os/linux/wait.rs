//! The one place where the monitor sleeps.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// The things that are worth waking for. Each adds itself with its own `wake_in`.
#[derive(Default)]
pub struct WaitSet<'a>(Vec<PollFd<'a>>);

impl<'a> WaitSet<'a> {
    pub(super) fn add(&mut self, fd: BorrowedFd<'a>, events: PollFlags) {
        self.0.push(PollFd::from_borrowed_fd(fd, events));
    }

    /// Returns false if the time ran out. A signal counts as something being ready.
    pub fn wait(mut self, longest: Duration) -> bool {
        poll(&mut self.0, Timespec::try_from(longest).ok().as_ref()) != Ok(0)
    }
}
