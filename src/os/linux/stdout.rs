//! Stdout, written so that a stalled reader or a full disk neither stops us nor tears an ad.

use super::wait::WaitSet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, SeekFrom, fstat, ftruncate, seek};
use rustix::io::Errno;
use rustix::stdio::stdout;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;

/// The most that one write puts into a pipe whole.
pub const PIPE_BUF: usize = 4096;
/// How long we wait for the reader as we stop. A pipe has room for all the last ads.
pub const LAST_FLUSH: std::time::Duration = crate::tuning::restart::LAST_STEP;

fn events(fd: impl AsFd) -> PollFlags {
    let mut fds = [PollFd::new(&fd, PollFlags::OUT)];
    match poll(&mut fds, Some(&Timespec::default())) {
        Ok(_) => fds[0].revents(),
        Err(_) => PollFlags::empty(),
    }
}

fn is_writable(fd: impl AsFd) -> bool {
    events(fd).contains(PollFlags::OUT)
}

/// Writes to stderr, as far as its reader has room. Returns whether it had room for all.
pub fn write_to_stderr(text: &str) -> bool {
    let write = |piece| is_writable(io::stderr()) && io::stderr().write_all(piece).is_ok();
    text.as_bytes().chunks(PIPE_BUF).all(write)
}

#[derive(Default)]
pub struct Outbox {
    /// Each is an ad, or a whole report in another format.
    queue: VecDeque<String>,
    /// How much of the first has been written.
    written: usize,
    /// Whether the last write failed.
    pub failing: bool,
}

impl Outbox {
    pub fn push(&mut self, text: String) {
        self.queue.push_back(text);
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Wakes us when stdout closes, or has room again. A full disk always claims to have room.
    pub fn wake_in(&self, set: &mut WaitSet) {
        let stalled = !self.is_empty() && !self.failing;
        set.add(stdout(), if stalled { PollFlags::OUT } else { PollFlags::empty() });
    }

    /// Writes what stdout will take now: a pipe that polls as writable takes `PIPE_BUF` bytes
    /// whole, without blocking. The rest is kept, after an error too. A stdout that is closed gives
    /// `BrokenPipe`.
    pub fn flush(&mut self) -> io::Result<()> {
        self.failing = false;
        while let Some(text) = self.queue.front() {
            if !is_writable(stdout()) {
                break;
            }
            let rest = &text.as_bytes()[self.written..];
            match rustix::io::write(stdout(), &rest[..rest.len().min(PIPE_BUF)]) {
                Ok(count) if count == rest.len() => {
                    self.queue.pop_front();
                    self.written = 0;
                }
                Ok(0) | Err(Errno::AGAIN | Errno::INTR) => break,
                Ok(count) => self.written += count,
                Err(error) => {
                    if take_back(self.written as u64).is_some() {
                        self.written = 0;
                    }
                    self.failing = true;
                    return Err(error.into());
                }
            }
        }
        match events(stdout()).intersects(PollFlags::ERR | PollFlags::HUP | PollFlags::NVAL) {
            true => Err(ErrorKind::BrokenPipe.into()),
            false => Ok(()),
        }
    }
}

/// Removes the start of an ad from the end of a file that could not take all of it.
fn take_back(bytes: u64) -> Option<()> {
    let stat =
        fstat(stdout()).ok().filter(|stat| FileType::from_raw_mode(stat.st_mode).is_file())?;
    if bytes > 0 {
        let length = (stat.st_size as u64).checked_sub(bytes)?;
        ftruncate(stdout(), length).ok()?;
        seek(stdout(), SeekFrom::Start(length)).ok()?;
    }
    Some(())
}
