//! The back ends and the core's settings that a command line asks for.

use crate::backend::Backend;
use crate::cli::{BackendChoice, Cli, Mode, Switch};
use crate::core::{Driver, Limits, Settings, Timing, Tracing};
use crate::model::FOR_EVER;
use crate::os::{CgroupTracer, Startd};
use crate::tuning::once::POLL_EVERY;
use crate::tuning::workers::{CALL_TIMEOUT, INIT_TIMEOUT};
use std::time::Duration;

/// The defaults of `-call-timeout` and `-init-timeout` for `-once` and `-diagnose`, where somebody
/// is waiting. A start can take 30 s.
const CALL_TIMEOUT_ONCE: Duration = Duration::from_secs(5);
const INIT_TIMEOUT_ONCE: Duration = Duration::from_secs(45);

pub fn for_core(cli: &Cli, mode: Mode, backends: &[Backend], startd: Option<&Startd>) -> Settings {
    let streams = matches!(mode, Mode::Stream(_));
    let (retry, call_timeout, init_timeout) = match streams {
        true => (Limits { min: cli.retry_min, max: cli.retry_max }, CALL_TIMEOUT, INIT_TIMEOUT),
        false => (Limits { min: FOR_EVER, max: FOR_EVER }, CALL_TIMEOUT_ONCE, INIT_TIMEOUT_ONCE),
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
        interval: if streams { cli.interval } else { POLL_EVERY },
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
        may_rest: startd.is_some() && mode.writes_classads(),
        list_users: !mode.writes_classads(),
        shows_sensors: mode.shows_details(cli),
        list_without_driver: !cli.simulate && cli.backend == BackendChoice::Auto,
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
