//! Refusing a command line, in a way that shows under a startd too.

use super::files::AtomicFile;
use crate::cli;
use crate::htcondor::ads;
use crate::model::Clock;
use crate::os;
use std::path::Path;
use std::time::Duration;

/// With the shipped configuration the startd starts us again after 10 s. The same refusal this soon
/// after the last asks for no collector update. A later one may follow a monitor that ran.
const REFUSAL_REPEATS_WITHIN: Duration = Duration::from_secs(60);

/// Holds the last refusal. The startd runs its cron jobs in its log folder.
const LAST_REFUSAL: &str = ".condor_gpu_monitor.refused";

/// Prints help or a usage error, and exits. A startd would show neither, so it is sent an ad.
pub fn refuse(error: &clap::Error, under_startd: bool) -> ! {
    if error.use_stderr() && under_startd {
        let mut clock = Clock::default();
        os::read_clock(&mut clock);
        let reason = format!("bad arguments: {}", cli::complaint(error));
        let _ = os::print(&ads::refusal(&reason, &clock, is_news(&reason)));
    }
    error.exit()
}

/// Whether the reason is worth a collector update. The startd starts us again every few seconds,
/// and each update is one for every slot, so only what can be remembered is.
fn is_news(reason: &str) -> bool {
    let file = AtomicFile::new(Path::new(LAST_REFUSAL));
    let age =
        file.path.metadata().and_then(|it| it.modified()).ok().and_then(|at| at.elapsed().ok());
    let is_repeat = age.is_some_and(|age| age < REFUSAL_REPEATS_WITHIN)
        && file.read().is_ok_and(|last| last == reason);
    file.replace(reason).is_ok() && !is_repeat
}
