//! Passes a command line to the mode that it asks for.

use crate::admin::{diagnose, once, switch};
use crate::cli::{self, Exit, Mode};
use crate::daemon::{refuse, stream};
use crate::os::{Startd, complain};
use crate::{htcondor, report};
use anyhow::Result;
use clap::error::ErrorKind;
use std::ffi::OsString;

/// `arguments` begin with the program's name.
pub fn run(arguments: &[OsString]) -> Result<Exit> {
    let daemon = htcondor::daemon_above().map(|(pid, _)| pid);
    let startd = Startd::find(daemon);
    let cli =
        cli::parse(arguments.to_vec()).unwrap_or_else(|error| refuse(&error, startd.is_some()));
    let mode = Mode::of(&cli);
    // A script between the two of us may reword our output.
    let is_read_by_startd =
        startd.as_ref().is_some_and(|s| s.is_our_parent() && daemon == Some(s.pid));
    if let (true, Some(why)) = (is_read_by_startd, mode.why_no_startd_may_run_it()) {
        refuse(&clap::Error::raw(ErrorKind::ArgumentConflict, format!("{why}\n")), true);
    }
    // A stream has them in its reason and its log.
    if !matches!(mode, Mode::Stream(_)) {
        cli::warnings(&cli, mode, false).iter().for_each(|warning| _ = complain(warning));
    }
    match mode {
        Mode::Stream(format) => {
            stream(&cli, format, startd, arguments.get(1..).unwrap_or_default())
        }
        Mode::Once(format) => once::run(&cli, format),
        Mode::Switch(to) => switch::run(to),
        Mode::Report => report::run(&cli),
        Mode::Pool => report::run_pool(&cli),
        Mode::Diagnose { json } => diagnose::run(&cli, json),
    }
}
