//! What the command line asks for, decided once.

use crate::backend::Backend;
use crate::cli::{BackendChoice, Cli, Switch, SwitchTo};
use crate::core::{Driver, Limits, Settings, Timing, Tracing};
use crate::model::FOR_EVER;
use crate::os::{CgroupTracer, Startd};
use crate::tuning::{once, workers};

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
            _ => {
                Some("the startd reads only ClassAds: remove -json, -table, -report and -diagnose")
            }
        }
    }

    /// Whether an output shows what no ClassAd has: sensors, and each job's id and owner.
    pub fn shows_details(self, cli: &Cli) -> bool {
        cli.prometheus.is_some()
            || !(self.writes_classads() || matches!(self, Mode::Diagnose { .. }))
    }

    pub fn core_settings(
        self,
        cli: &Cli,
        backends: &[Backend],
        startd: Option<&Startd>,
    ) -> Settings {
        let streams = matches!(self, Mode::Stream(_));
        let (retry, call_timeout, init_timeout) = match streams {
            true => (
                Limits { min: cli.retry_min, max: cli.retry_max },
                workers::CALL_TIMEOUT,
                workers::INIT_TIMEOUT,
            ),
            false => {
                (Limits { min: FOR_EVER, max: FOR_EVER }, once::CALL_TIMEOUT, once::INIT_TIMEOUT)
            }
        };
        let driver = |it: &Backend| Driver { id: it.driver(), has_ordinals: it.has_ordinals() };
        Settings {
            drivers: backends.iter().map(driver).collect(),
            timing: Timing {
                retry,
                call_timeout: cli.call_timeout.unwrap_or(call_timeout),
                init_timeout: cli.init_timeout.unwrap_or(init_timeout),
                rescan: cli.rescan,
            },
            interval: if streams { cli.interval } else { once::POLL },
            recent: cli.recent,
            tracing: match cli.per_job {
                Switch::Off => Tracing::Off,
                Switch::On
                    if startd.is_some_and(Startd::is_hidden) && CgroupTracer::new().is_none() =>
                {
                    Tracing::Impossible("/proc hides other users' processes (hidepid)")
                }
                Switch::On => Tracing::On,
            },
            may_rest: startd.is_some() && self.writes_classads(),
            list_users: !self.writes_classads(),
            shows_sensors: self.shows_details(cli),
            list_without_driver: !cli.simulate && cli.backend == BackendChoice::Auto,
        }
    }
}

pub fn backends(cli: &Cli) -> Vec<Backend> {
    match cli.backend {
        _ if cli.simulate => vec![Backend::Simulated],
        BackendChoice::Auto => Backend::present(),
        BackendChoice::Nvml => vec![Backend::Nvml],
        BackendChoice::Cuda => vec![Backend::Cuda],
        BackendChoice::Amd => vec![Backend::Amd],
    }
}
