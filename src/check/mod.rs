//! `condor_gpu_monitor_check`: puts known loads on a real GPU, and compares the monitor's figures
//! with them. `docs/hardware-check.md` is its manual.
//!
//! It knows the monitor only as a program to run. This process never loads a driver, so that it
//! can always report and stop; the loads and the witness are processes of their own.

mod child;
mod choice;
#[allow(unsafe_code)]
mod cuda;
mod energy;
mod facts;
mod launches;
mod load;
mod monitor;
mod naming;
pub mod options;
mod plan;
pub mod recording;
mod trial;
pub mod truth;
pub mod usage;
mod verdict;
mod witness;

use anyhow::{Context, Result};
use monitor::Monitor;
use options::Options;
use std::fs::File;
use std::io::{Write, stderr, stdout};
use std::process::ExitCode;
use trial::Trial;
use verdict::Tally;

/// The exit codes. Usage errors, which clap reports, are 2.
enum Exit {
    Success = 0,
    Error = 1,
    Failed = 3,
    Partial = 4,
    InUse = 5,
}

/// `arguments` begin with the program's name.
pub fn run(arguments: Vec<std::ffi::OsString>) -> ExitCode {
    let outcome = match &arguments[..] {
        [_, flag] if flag == load::FLAG => load::serve().map(|()| Exit::Success),
        [_, flag] if flag == witness::FLAG => witness::serve().map(|()| Exit::Success),
        _ => check(&Options::read(arguments).unwrap_or_else(|error| error.exit())),
    };
    let exit = outcome.unwrap_or_else(|error| {
        let _ = writeln!(stderr(), "condor_gpu_monitor_check: {error:#}");
        if error.is::<choice::InUse>() { Exit::InUse } else { Exit::Error }
    });
    ExitCode::from(exit as u8)
}

fn check(options: &Options) -> Result<Exit> {
    let out = &mut stdout();
    writeln!(out, "Looking for a free GPU. Keep HTCondor from starting jobs on it meanwhile.")?;
    let mut monitor = Monitor::start(options.monitor.as_deref(), &options.monitor_options)?;
    let gpu = choice::choose(&mut monitor, options.gpu.as_deref())?;
    // A file that cannot be written should not come to light only at the end. What it holds
    // stays until there is something to replace it.
    if let Some(path) = &options.save {
        let file = File::options().append(true).create(true).open(path);
        file.with_context(|| format!("cannot write {path:?}"))?;
    }
    let seconds = plan::length(options.phase).as_secs();
    writeln!(out, "Checking {} ({}) for about {seconds} s.\n", gpu.id, gpu.name)?;

    let mut trial = Trial::new(monitor, gpu);
    let tally = trial.run(options.phase, out);
    // What a run that broke off has found is worth keeping too.
    let facts = facts::gather(&trial, tally.is_ok());
    let save = |path| trial.recording(&facts).write(File::create(path)?);
    let saved = options.save.as_ref().map(save).transpose();
    writeln!(out)?;
    for (name, value) in &facts {
        writeln!(out, "{name:<46}{value}")?;
    }
    let tally = tally?;
    writeln!(out, "\n{tally}")?;
    saved.context("cannot save the recording")?;
    Ok(match tally {
        Tally { failed: 1.., .. } => Exit::Failed,
        Tally { unchecked: 1.., .. } => Exit::Partial,
        _ => Exit::Success,
    })
}
