//! What stays behind when the startd stops the monitor while jobs run on.
//!
//! It keeps those jobs' files current, and does nothing else. It ends with the last of them, with
//! the startd, or when the next monitor tells it to.

use super::log::Log;
use super::runtime::Runtime;
use super::state::{State, StateFile};
use super::stream::{deliver, take_signals};
use crate::cli;
use crate::cli::Exit;
use crate::cli::{Format, Mode};
use crate::htcondor::delivery::Delivery;
use crate::model::BootTime;
use crate::os::{self, Signals, Startd, WaitSet};
use crate::tuning::restart::LAST_STEP;
use anyhow::{Context, Result};
use std::ffi::OsString;

/// `arguments` are the startd's pid and the monitor's options. The monitor's state is on stdin.
pub fn run(arguments: &[OsString]) -> Result<Exit> {
    let mut signals = Signals::catch().context("cannot handle signals")?;
    os::successor::announce()?;
    let pid = arguments.first().and_then(|pid| pid.to_str()?.parse().ok());
    let startd = Startd::with_pid(pid.context("no pid of a startd")?);
    // The pid takes the place of the program's name.
    let cli = cli::parse(arguments.to_vec())?;
    let (saved, tags) = State::parse(&std::io::read_to_string(std::io::stdin())?)?.split();
    let mut log = Log::new(cli.log.clone(), true);
    log.say("staying behind until the running jobs have ended");
    let mode = Mode::Stream(Format::ClassAds);
    let mut runtime = Runtime::new(&cli, mode, Some(&startd), (saved, log), os::boot_time());
    let (mut delivery, mut state) = (Delivery::default(), StateFile::new(&cli, Some(&startd)));

    loop {
        delivery.repair(runtime.clock.now);
        let due = runtime.step();
        if !startd.is_running() || !runtime.jobs.may_have_file_jobs() {
            break;
        }
        if due.report {
            let report = runtime.take_report();
            runtime.log.changes(&report);
        }
        if due.jobs {
            let jobs = runtime.core.jobs(runtime.clock.now);
            state.note_jobs(&jobs, runtime.clock.now);
            deliver(&mut delivery, &jobs, &mut runtime);
            state.save_if_due(&mut runtime, tags.clone());
        }
        let mut set = WaitSet::default();
        signals.wake_in(&mut set);
        delivery.wake_in(&mut set);
        runtime.wait(BootTime::NEVER, set);
        if take_signals(&mut signals, &mut runtime).is_some() {
            runtime.last_poll(LAST_STEP);
            break;
        }
    }
    let jobs = runtime.core.jobs(runtime.clock.now);
    deliver(&mut delivery, &jobs, &mut runtime);
    // By now the file may be that of a new startd's monitor.
    if startd.is_running() {
        state.save(&mut runtime, tags);
    }
    Ok(Exit::Success)
}
