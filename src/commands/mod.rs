//! The modes of the program. Each only connects the other modules.

mod configured;
mod diagnose;
mod files;
mod log;
mod mode;
mod once;
mod output;
mod report;
mod rivals;
mod runtime;
mod screen;
mod state;
mod stream;
mod successor;
mod switch;

pub use log::complain;
pub use successor::run as run_successor;

use crate::cli;
use crate::htcondor::{self, ads};
use crate::model::Clock;
use crate::os::{self, Startd};
use anyhow::Result;
use mode::Mode;
use std::ffi::OsString;

/// The exit codes. Usage errors, which clap reports, are 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Error = 1,
    Failed = 3,
    Partial = 4,
}

/// `arguments` begin with the program's name.
pub fn run(arguments: &[OsString]) -> Result<Exit> {
    let daemon = htcondor::daemon_above().map(|(pid, _)| pid);
    let startd = Startd::find(daemon);
    let cli =
        cli::parse(arguments.to_vec()).unwrap_or_else(|error| refuse(&error, startd.is_some()));
    let mode = Mode::of(&cli);
    // The startd would keep all of such output in memory, waiting for the end of an ad. A script
    // between the two of us may reword it, though.
    let is_read_by_startd =
        startd.as_ref().is_some_and(|s| s.is_our_parent() && daemon == Some(s.pid));
    if is_read_by_startd && !mode.writes_classads() {
        let text = "the startd reads only ClassAds: remove -json, -table, -report, -switch and -diagnose\n";
        refuse(&clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, text), true);
    }
    match mode {
        Mode::Stream(format) => {
            stream::run(&cli, format, startd, arguments.get(1..).unwrap_or_default())
        }
        Mode::Once(format) => once::run(&cli, format),
        Mode::Switch(to) => switch::run(to),
        Mode::Report => report::run(&cli),
        Mode::Diagnose { json } => diagnose::run(&cli, json),
    }
}

/// Prints help or a usage error, and exits. A startd would show neither, so it is sent an ad.
fn refuse(error: &clap::Error, under_startd: bool) -> ! {
    if error.use_stderr() && under_startd {
        let mut clock = Clock::default();
        os::read_clock(&mut clock);
        let reason = format!("bad arguments: {}", cli::complaint(error));
        let _ = os::stdout::print(&ads::refusal(&reason, &clock));
    }
    error.exit()
}
