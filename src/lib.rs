//! The inside of the `condor_gpu_monitor` program. Its interface is its command line and its
//! output; `docs/code-map.md` is the guide to the modules.

#![deny(unsafe_code)]
// A few shared items serve only Linux, whose build finds any that are really unused.
#![cfg_attr(windows, allow(dead_code))]

#[allow(unsafe_code)]
mod backend;
mod cli;
mod commands;
mod core;
mod htcondor;
mod model;
mod os;
mod render;
mod report;
mod tuning;
mod worker;

use std::ffi::OsString;
use std::process::ExitCode;

/// Runs the program. `arguments` begin with its name. Workers are started from the running
/// executable, so that must pass its arguments here unchanged.
pub fn run(arguments: Vec<OsString>) -> ExitCode {
    let outcome = match &arguments[..] {
        [_, flag, task] if flag == worker::FLAG => {
            worker::serve(&task.to_string_lossy()).map(|()| commands::Exit::Success)
        }
        [_, flag, rest @ ..] if flag == os::SUCCESSOR_FLAG => commands::run_successor(rest),
        _ => commands::run(&arguments),
    };
    let exit = outcome.unwrap_or_else(|error| {
        commands::complain(&format!("{error:#}"));
        commands::Exit::Error
    });
    ExitCode::from(exit as u8)
}

/// The settings of a property test, which tries the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
