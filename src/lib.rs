//! The inside of the `condor_gpu_monitor` program. Its interface is its command line and its
//! output; `docs/dev/architecture.md` is the guide to the modules.

#![deny(unsafe_code)]
// A few shared items serve only Linux, whose build finds any that are really unused.
#![cfg_attr(windows, allow(dead_code))]

mod admin;
#[allow(unsafe_code)]
mod backend;
#[cfg(unix)]
mod check;
mod cli;
mod commands;
mod core;
mod daemon;
mod htcondor;
mod model;
mod os;
mod render;
mod report;
mod tuning;
mod worker;

/// For the benchmark, and for the man pages and completions.
#[doc(hidden)]
pub mod internal {
    #[cfg(unix)]
    pub use crate::check::{options::Options as CheckOptions, usage};
    pub use crate::cli::Cli;
}

#[cfg(unix)]
pub use check::run as check;

use cli::Exit;
use std::ffi::OsString;
use std::process::ExitCode;

/// Runs the program. `arguments` begin with its name. Workers are started from the running
/// executable, so that must pass its arguments here unchanged.
pub fn run(arguments: Vec<OsString>) -> ExitCode {
    let outcome = match &arguments[..] {
        [_, flag, task] if flag == worker::FLAG => {
            worker::serve(&task.to_string_lossy()).map(|()| Exit::Success)
        }
        [_, flag, rest @ ..] if flag == os::SUCCESSOR_FLAG => daemon::successor(rest),
        _ => commands::run(&arguments),
    };
    let exit = outcome.unwrap_or_else(|error| {
        os::complain(&format!("{error:#}"));
        Exit::Error
    });
    ExitCode::from(exit as u8)
}

/// The settings of a property test, which tries the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
