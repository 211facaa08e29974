//! The inside of the `condor_gpu_monitor` program. Its interface is its command line and its
//! output; `docs/code-map.md` is the guide to the modules.

#![deny(unsafe_code)]

mod cli;
mod commands;
#[allow(unsafe_code)]
mod gpu;
mod model;
mod monitor;
mod output;
mod slots;
mod worker;

use std::ffi::OsString;
use std::process::ExitCode;

/// Runs the program. `arguments` begin with its name. Workers are started from the running
/// executable, so that must pass its arguments here unchanged.
pub fn run(arguments: Vec<OsString>) -> ExitCode {
    let outcome = match &arguments[..] {
        [_, flag, task] if flag == worker::WORKER_FLAG => {
            worker::serve(&task.to_string_lossy()).map(|()| commands::Exit::Success)
        }
        _ => cli::parse(arguments)
            .map_or_else(|error| commands::refuse(&error), |cli| commands::run(&cli)),
    };
    let exit = outcome.unwrap_or_else(|error| {
        commands::complain(&format!("{error:#}"));
        commands::Exit::Error
    });
    ExitCode::from(exit as u8)
}
