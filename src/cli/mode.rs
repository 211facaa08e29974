//! What the command line asks for, decided once.

use super::{Cli, SwitchTo};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    ClassAds,
    Json,
    Table,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Stream(Format),
    Once(Format),
    Diagnose { json: bool },
    Report,
    Pool,
    Switch(SwitchTo),
}

impl Mode {
    pub fn of(cli: &Cli) -> Self {
        if let Some(to) = cli.switch {
            return Mode::Switch(to);
        }
        let format = match (cli.json, cli.table) {
            (true, _) => Format::Json,
            (_, true) => Format::Table,
            _ => Format::ClassAds,
        };
        match (cli.diagnose, cli.once) {
            _ if cli.report => Mode::Report,
            _ if cli.pool.is_some() => Mode::Pool,
            (true, _) => Mode::Diagnose { json: cli.json },
            (_, true) => Mode::Once(format),
            _ => Mode::Stream(format),
        }
    }

    /// Whether stdout is something that a startd can read.
    pub fn writes_classads(self) -> bool {
        matches!(self, Mode::Stream(Format::ClassAds) | Mode::Once(Format::ClassAds))
    }

    pub fn why_no_startd_may_run_it(self) -> Option<&'static str> {
        match self {
            Mode::Stream(Format::ClassAds) => None,
            // Its ads have no totals, from which the startd would work out a usage of 0.
            Mode::Once(Format::ClassAds) => Some("with -once jobs get false figures: remove it"),
            Mode::Switch(_) => Some("-switch is for an admin to run: remove it"),
            // The startd would keep all such output in memory, waiting for the end of an ad.
            _ => Some(
                "the startd reads only ClassAds: remove -json, -table, -report, -pool and -diagnose",
            ),
        }
    }

    /// Whether an output shows what no ClassAd has: sensors, and each job's id and owner.
    pub fn shows_details(self, cli: &Cli) -> bool {
        cli.prometheus.is_some()
            || !(self.writes_classads() || matches!(self, Mode::Diagnose { .. }))
    }
}
