//! The worker's side: load a back end, and answer the monitor over the socket on stdin.

use super::boot_time;
use crate::gpu::{self, Calls, Driver};
use crate::model::*;
use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, Rlimit, Signal};
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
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
                answer(socket, driver, count, &mut calls)?;
            }
        }
    }
    Ok(())
}

fn answer(
    socket: UnixStream,
    mut driver: Box<dyn Driver>,
    count: u32,
    calls: &mut Calls,
) -> Result<()> {
    let mut identified = BTreeSet::new();
    let mut baseline = None;
    for (round, line) in BufReader::new(Requests(socket)).lines().enumerate() {
        for ask in serde_json::from_str::<Vec<Ask>>(&line?)? {
            let mut read = || {
                if identified.insert(ask.index) {
                    let identity = driver.identify(ask.index, calls)?;
                    calls.reply(&Reply::Found(identity));
                }
                driver.read(ask, calls)
            };
            let reading = read();
            let trace = calls.take_trace();
            calls.reply(&Reply::Card(reading.map(|r| Box::new(CardReading { calls: trace, ..r }))));
        }
        if round % CHECK_EVERY == 0 {
            let now = Footprint::measure();
            let leak = now.leak_since(baseline.get_or_insert(now));
            let recounted = driver.count(calls).is_ok_and(|now| now != count);
            if let Some(why) = leak.or(recounted.then_some("the number of GPUs changed")) {
                calls.reply(&Reply::Worn(why.to_owned()));
            }
        }
    }
    Ok(())
}

/// A blocking read on a socket also wakes when the peer reads what we wrote; `poll` does not.
struct Requests(UnixStream);

impl Read for Requests {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], None)?;
        self.0.read(buffer)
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
