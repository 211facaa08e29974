//! Options that are accepted, but have no effect beside the others.

use super::mode::{Format, Mode};
use super::{BackendChoice, Cli, OF_REPORT, Switch};

/// One line for each such option on the command line.
pub fn warnings(cli: &Cli, mode: Mode, under_startd: bool) -> Vec<String> {
    let warning = |option: &String| {
        Some(format!("-{option} has no effect {}", when(option, cli, mode, under_startd)?))
    };
    cli.given.iter().filter_map(warning).collect()
}

/// What keeps this option from having an effect.
fn when(option: &str, cli: &Cli, mode: Mode, under_startd: bool) -> Option<&'static str> {
    const FOR_STREAMS: [&str; 8] = [
        "interval",
        "delivery",
        "recent",
        "heartbeat",
        "state-file",
        "retry-min",
        "retry-max",
        "rescan",
    ];
    let feeds_startd = under_startd && mode == Mode::Stream(Format::ClassAds);
    match (mode, option) {
        (Mode::Pool, "pool" | "idle" | "json") | (Mode::Report, "report" | "json") => None,
        (Mode::Pool, _) => Some("with -pool"),
        (Mode::Report, _) if OF_REPORT.contains(&option) => None,
        (Mode::Report, _) => Some("with -report"),
        (Mode::Once(_), _) if FOR_STREAMS.contains(&option) => Some("with -once"),
        (Mode::Diagnose { .. }, _) if FOR_STREAMS.contains(&option) => Some("with -diagnose"),
        (_, "delivery" | "heartbeat") if !feeds_startd => Some("unless a startd reads the ads"),
        (_, "delivery" | "recent") if cli.per_job == Switch::Off => Some("with -per-job off"),
        (_, "gpm") if cli.simulate => Some("with -simulate"),
        (_, "gpm") if cli.backend == BackendChoice::Cuda => Some("with -backend cuda"),
        (_, "gpm") if cli.backend == BackendChoice::Amd => Some("with -backend amd"),
        _ => None,
    }
}
