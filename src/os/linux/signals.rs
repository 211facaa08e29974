//! The signals that the monitor acts on.

use super::wait::WaitSet;
use crate::os::Signal;
use rustix::event::PollFlags;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGURG, SIGWINCH, SIGXFSZ};
use signal_hook::iterator::{backend::SignalDelivery, exfiltrator::WithRawSiginfo};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

pub struct Signals(SignalDelivery<UnixStream, WithRawSiginfo>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        // SIGXFSZ is caught so that a file size limit is an error like a full disk.
        // SIGWINCH only wakes us, to fit the table to its window.
        let signals = [SIGTERM, SIGINT, SIGHUP, SIGURG, SIGWINCH, SIGXFSZ];
        Ok(Self(SignalDelivery::with_pipe(read, write, WithRawSiginfo, signals)?))
    }

    pub fn wake_in<'a>(&'a self, set: &mut WaitSet<'a>) {
        set.add(self.0.get_read().as_fd(), PollFlags::IN);
    }

    pub fn pending(&mut self) -> impl Iterator<Item = Signal> + use<> {
        self.0.pending().filter_map(|info| match info.si_signo {
            // SAFETY: the kernel has initialized the whole structure, and the field is a plain
            // number. For these two signals it is the sender's pid, or 0.
            SIGTERM | SIGINT => Some(Signal::Stop { sender: unsafe { info.si_pid() } as u32 }),
            SIGHUP => Some(Signal::Rediscover),
            SIGURG => Some(Signal::Change),
            _ => None,
        })
    }
}
