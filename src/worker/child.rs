//! The worker's side: load a back end, and answer the monitor over the socket on stdin.

use super::boot_time;
use crate::gpu::{self, Calls, Driver};
use crate::model::*;
use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, Signal};
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

/// How many polls pass between two checks for leaks and for new GPUs.
const CHECK_EVERY: usize = 30;
const LEAKED_BYTES: u64 = 64 << 20;
const LEAKED_DESCRIPTORS: usize = 128;

pub fn serve(task: &str) -> Result<()> {
    // If the monitor died before this call, the first write to the socket ends us instead.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // A driver that crashes on every try must not fill the startd's log folder with cores.
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    rustix::thread::set_name(c"gpu_mon_worker")?;

    let task: Task = serde_json::from_str(task)?;
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let (mut writer, mut line) = (socket.try_clone()?, Vec::new());
    let send = move |reply: &Reply| {
        line.clear();
        let encoded = serde_json::to_writer(&mut line, reply);
        line.push(b'\n');
        if encoded.is_err() || writer.write_all(&line).is_err() {
            std::process::exit(0);
        }
    };
    let trace = matches!(task, Task::Sample { trace: true, .. });
    let mut calls = Calls::new(boot_time, Box::new(send), trace);
    calls.reply(&Reply::Alive);

    match task {
        Task::ListOrdinals(backend) => {
            let ordinals = gpu::ordinals(backend, &mut calls);
            calls.reply(&Reply::Ordinals(ordinals));
        }
        Task::Sample { backend, power_period, .. } => {
            let loaded = gpu::load(backend, power_period)
                .and_then(|mut driver| Ok((driver.count(&mut calls)?, driver)));
            calls.reply(&Reply::Ready(loaded.as_ref().map(|l| l.0).map_err(Fault::clone)));
            if let Ok((count, driver)) = loaded {
                answer(&socket, driver, count, &mut calls)?;
            }
        }
    }
    Ok(())
}

fn answer(
    socket: &UnixStream,
    mut driver: Box<dyn Driver>,
    count: u32,
    calls: &mut Calls,
) -> Result<()> {
    let mut identified = BTreeSet::new();
    let mut baseline = None;
    for (round, line) in BufReader::new(socket).lines().enumerate() {
        let Request { asks, mut glance } = serde_json::from_str(&line?)?;
        let mut turnover = false;
        for &ask in &asks {
            let mut read = || {
                if identified.insert(ask.index) {
                    let identity = driver.identify(ask.index, calls)?;
                    calls.reply(&Reply::Found(identity));
                }
                driver.read(ask, calls)
            };
            let reading = read();
            turnover |= reading.as_ref().is_ok_and(|reading| reading.turnover);
            let trace = calls.take_trace();
            calls.reply(&Reply::Card(reading.map(|r| Box::new(CardReading { calls: trace, ..r }))));
        }
        // A pid has to be traced while it lives.
        if turnover {
            wake_monitor();
        }
        if round % CHECK_EVERY == 0 {
            let now = Footprint::measure();
            let leak = now.leak_since(baseline.get_or_insert(now));
            let recounted = driver.count(calls).is_ok_and(|now| now != count);
            if let Some(why) = leak.or(recounted.then_some("the number of GPUs changed")) {
                calls.reply(&Reply::Worn(why.to_owned()));
            }
        }
        // A blocking read would also wake when the monitor reads what we wrote; `poll` does not.
        let second = Timespec { tv_sec: 1, tv_nsec: 0 };
        while poll(&mut [PollFd::new(socket, PollFlags::IN)], glance.then_some(&second)) == Ok(0) {
            glance = asks.iter().all(|ask| {
                calls.reply(&Reply::Glancing(Some(ask.index)));
                driver.is_unchanged(ask.index, calls)
            });
            calls.reply(&Reply::Glancing(None));
            if !glance {
                wake_monitor();
            }
        }
    }
    Ok(())
}

/// The monitor may be leaving our replies unread until its next poll.
fn wake_monitor() {
    if let Some(monitor) = rustix::process::getppid() {
        let _ = rustix::process::kill_process(monitor, Signal::URG);
    }
}

#[derive(Clone, Copy)]
struct Footprint {
    bytes: u64,
    descriptors: usize,
}

impl Footprint {
    fn measure() -> Self {
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let pages: u64 = statm.split(' ').nth(1).and_then(|n| n.parse().ok()).unwrap_or(0);
        let descriptors = match std::fs::read_dir("/proc/self/fd") {
            Ok(entries) => entries.count(),
            // There is no descriptor left to count them with.
            Err(_) => usize::MAX / 2,
        };
        Self { bytes: pages * rustix::param::page_size() as u64, descriptors }
    }

    fn leak_since(&self, baseline: &Self) -> Option<&'static str> {
        if self.bytes > baseline.bytes + LEAKED_BYTES {
            Some("the driver leaks memory")
        } else if self.descriptors > baseline.descriptors + LEAKED_DESCRIPTORS {
            Some("the driver leaks file descriptors")
        } else {
            None
        }
    }
}
