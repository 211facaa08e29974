//! A child with all that it starts, and a pipe from it that never blocks.

use super::wait::WaitSet;
use rustix::event::PollFlags;
use rustix::process::{Pid, Signal, kill_process_group};
use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

/// A process group.
pub struct Family(Pid);

impl Family {
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        let child = command.process_group(0).spawn()?;
        let family = Self(Pid::from_child(&child));
        Ok((child, family))
    }

    /// The child must not have been reaped, or its pid could be another's.
    pub fn kill(&self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

pub struct Inbox(PipeReader);

impl Inbox {
    pub fn new(pipe: PipeReader) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        Ok(Self(pipe))
    }

    pub fn wake_in<'a>(&'a self, set: &mut WaitSet<'a>) {
        set.add(self.0.as_fd(), PollFlags::IN);
    }
}

impl Read for &Inbox {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.0).read(buffer)
    }
}
