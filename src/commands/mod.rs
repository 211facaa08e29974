//! The modes of the program. They own the clock, the signals, stdout and files.

mod diagnose;
mod files;
mod log;
mod once;
mod outbox;
mod sampler;
mod state;
mod stream;

pub use log::complain;

use crate::cli::Cli;
use anyhow::Result;

/// The exit codes. Usage errors, which clap reports, are 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Error = 1,
    Failed = 3,
    Partial = 4,
}

pub fn run(cli: &Cli) -> Result<Exit> {
    if cli.diagnose {
        diagnose::run(cli)
    } else if cli.once {
        once::run(cli)
    } else {
        stream::run(cli)
    }
}
