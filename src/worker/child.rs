//! The worker's side: load a back end, and answer the monitor over its channel.

use super::Task;
use crate::backend::{self, Calls, Driver};
use crate::model::*;
use crate::os::worker::{
    Channel, out_of_descriptors, out_of_processes, signal_change, wake_on_message,
};
use crate::os::{self, Footprint, WaitSet};
use crate::tuning::polling::{LOOK_LATE_BY, LOOK_TOGETHER};
use anyhow::Result;
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

/// How many polls pass between two checks for leaks and for new GPUs.
const POLLS_PER_CHECK: usize = 30;
/// A worker that has leaked this much is replaced.
const LEAKED_BYTES: u64 = 64 << 20;
const LEAKED_DESCRIPTORS: usize = 128;
/// A driver opens several descriptors for each GPU, and may close them again when it fails. So
/// a failure in a worker that cannot open this many more is put down to the want of them.
const SPARE_DESCRIPTORS: usize = 32;

pub fn serve(task: &str) -> Result<()> {
    let channel = os::worker::enter()?;
    let task: Task = serde_json::from_str(task)?;
    let (mut writer, mut line) = (channel.try_clone()?, Vec::new());
    let send = move |reply: &Reply| {
        line.clear();
        let encoded = serde_json::to_writer(&mut line, reply);
        line.push(b'\n');
        if encoded.is_err() || writer.write_all(&line).is_err() {
            std::process::exit(0);
        }
    };
    let trace = matches!(task, Task::Sample { trace: true, .. });
    let mut calls = Calls::new(os::boot_time, Box::new(send), trace);
    // If the worker ends before this, the driver cannot be the cause.
    calls.reply(&Reply::Alive);

    match task {
        Task::ListOrdinals(backend) => {
            let ordinals = backend::ordinals(backend, &mut calls).map_err(cause_of_failed_start);
            calls.reply(&Reply::Ordinals(ordinals));
        }
        Task::Sample { backend, options, .. } => {
            let loaded = backend::load(backend, options, &mut calls)
                .and_then(|mut driver| Ok((driver.count(&mut calls)?, driver)))
                .map_err(cause_of_failed_start);
            calls.reply(&Reply::Ready(loaded.as_ref().map(|l| l.0).map_err(Fault::clone)));
            if let Ok((count, driver)) = loaded {
                answer(&channel, driver, count, &mut calls)?;
            }
        }
    }
    Ok(())
}

/// A driver that is refused a descriptor or a thread does not say so. It fails as if it, or the
/// GPU, were missing or broken, and so the worker looks for itself.
fn cause_of(fault: Fault, other_want: fn() -> Option<String>) -> Fault {
    use FaultKind::*;
    if !matches!(fault.kind, NoLibrary | NoDriver | NoPermission | Other) {
        return fault;
    }
    match out_of_descriptors(SPARE_DESCRIPTORS).or_else(other_want) {
        Some(want) => Fault::new(Host, format!("a worker is {want}; the result was: {fault}")),
        None => fault,
    }
}

/// A driver starts its threads when it is loaded.
fn cause_of_failed_start(fault: Fault) -> Fault {
    cause_of(fault, out_of_processes)
}

fn answer(
    channel: &Channel,
    mut driver: Box<dyn Driver>,
    count: u32,
    calls: &mut Calls,
) -> Result<()> {
    let mut identified = BTreeSet::new();
    let mut first_footprint = None;
    for (round, line) in BufReader::new(channel).lines().enumerate() {
        let request: Request = serde_json::from_str(&line?)?;
        let mut processes_changed = false;
        calls.begin_round(&request.watched);
        for &(index, slow) in &request.cards {
            let rests = |calls: &Calls| calls.now() < slow.rests_until;
            // The check itself can be slow.
            if rests(calls) && driver.is_unchanged(index, calls) && rests(calls) {
                calls.reply(&Reply::Unchanged);
                continue;
            }
            let mut read = || {
                if !identified.contains(&index) {
                    let identity = driver.identify(index, calls)?;
                    identified.insert(index);
                    calls.reply(&Reply::Found(identity));
                }
                driver.read(index, slow, calls)
            };
            let reading = read().map_err(|fault| cause_of(fault, || None));
            processes_changed |= reading.as_ref().is_ok_and(|reading| reading.processes_changed);
            let trace = calls.take_trace();
            calls.reply(&Reply::Card(reading.map(|r| Box::new(CardReading { calls: trace, ..r }))));
        }
        // A pid has to be traced while it lives.
        if processes_changed {
            signal_change(channel);
        }
        if round % POLLS_PER_CHECK == 0 {
            let now = Footprint::measure();
            let leak = leak(first_footprint.get_or_insert(now), &now);
            let recounted = driver.count(calls).is_ok_and(|now| now != count);
            if let Some(why) = leak.or(recounted.then_some("the number of GPUs changed")) {
                calls.reply(&Reply::NeedsReplacing(why.to_owned()));
            }
        }
        await_request(channel, request.resting, &mut *driver, calls);
    }
    Ok(())
}

/// Returns when the next request has come, and watches the cards meanwhile.
fn await_request(channel: &Channel, is_resting: bool, driver: &mut dyn Driver, calls: &mut Calls) {
    let mut is_poll_coming = !is_resting;
    loop {
        // A blocking read would also wake each time that the monitor reads what we wrote.
        let mut set = WaitSet::default();
        wake_on_message(channel, &mut set);
        let patience = if is_poll_coming { LOOK_LATE_BY } else { Duration::ZERO };
        if set.wait((calls.next_look() + patience).since(calls.now())) {
            return;
        }
        if is_poll_coming {
            calls.look_where_late();
            continue;
        }
        for index in calls.cards_due_by(calls.now() + LOOK_TOGETHER) {
            calls.now_checking(Some(index));
            is_poll_coming |= !driver.is_unchanged(index, calls);
        }
        calls.now_checking(None);
        if is_poll_coming {
            signal_change(channel);
        }
    }
}

fn leak(first: &Footprint, now: &Footprint) -> Option<&'static str> {
    if now.bytes > first.bytes + LEAKED_BYTES {
        Some("the driver leaks memory")
    } else if now.descriptors > first.descriptors + LEAKED_DESCRIPTORS {
        Some("the driver leaks file descriptors")
    } else {
        None
    }
}
