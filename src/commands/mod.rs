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

use crate::cli::{self, Cli};
use crate::output::classad;
use anyhow::Result;

/// The exit codes. Usage errors, which clap reports, are 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Error = 1,
    Failed = 3,
    Partial = 4,
}

/// Prints help or a usage error, and exits. A startd would show neither, so it is sent an ad.
pub fn refuse(error: &clap::Error) -> ! {
    if error.use_stderr() && sampler::our_startd(&sampler::procfs()).is_some() {
        let reason = format!("bad arguments: {}", cli::complaint(error));
        let _ = outbox::print(&classad::refusal(&reason, sampler::unix_time()));
    }
    error.exit()
}

/// Whether a startd ran this very process, and not a script that may reword our output.
fn is_read_by_startd() -> bool {
    let parent = std::os::unix::process::parent_id();
    sampler::our_startd(&sampler::procfs()) == Some(parent)
        && sampler::daemon_above() == Some(parent)
}

pub fn run(cli: &Cli) -> Result<Exit> {
    // It would keep all of such output in memory, waiting for the end of an ad.
    if !cli.writes_classads() && is_read_by_startd() {
        let text = "the startd reads only ClassAds: remove -json, -table and -diagnose\n";
        refuse(&clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, text));
    }
    if cli.diagnose {
        diagnose::run(cli)
    } else if cli.once {
        once::run(cli)
    } else {
        stream::run(cli)
    }
}
