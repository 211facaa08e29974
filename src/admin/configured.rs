//! Whether the configuration has one GPU monitor that can start, for `-diagnose` and `-switch`.

use crate::cli;
use crate::cli::{Format, Mode};
use crate::htcondor::cron::{self, Monitor};
use crate::os::{self, User, advice};

pub const SWITCH: &str = advice::APPLY_CONFIGURATION;
/// How to get back the GPUs that the monitor has taken offline, without the monitor.
pub const BRING_BACK: &str = "delete 95-offline-unhealthy-gpus.conf and run condor_reconfig";

pub struct Flaw {
    pub detail: String,
    /// What to do before the next `-switch`.
    pub fix: String,
}

pub fn the_monitor() -> Result<Monitor, Flaw> {
    let mut monitors = Monitor::all();
    // The one to keep comes first: ours, with the most figures for jobs.
    monitors.sort_by_key(|job| (job.is_stock(), std::cmp::Reverse(job.metrics.len())));
    match &monitors[..] {
        [] => Err(no_monitor()),
        [_] => Ok(monitors.remove(0)),
        [_, spare @ ..] => {
            let name = |job: &Monitor| format!("{} ({})", job.name, job.program);
            let place = |job: &Monitor| match cron::origin(&job.knob("EXECUTABLE")) {
                Some(origin) => format!("{} (set in {origin})", job.name),
                None => job.name.clone(),
            };
            let [all, spare] =
                [Vec::from_iter(monitors.iter().map(name)), spare.iter().map(place).collect()];
            Err(Flaw {
                detail: format!("{} GPU monitors are configured: {}", all.len(), all.join(", ")),
                fix: format!("take {} out of STARTD_CRON_JOBLIST", spare.join(" and ")),
            })
        }
    }
}

fn no_monitor() -> Flaw {
    let detail = match cron::setting("MACHINE_RESOURCE_GPUs") {
        Some(_) => "GPUs are listed by hand, and no GPU monitor is configured",
        None => "no GPU monitor is configured",
    };
    let mut fix = advice::ADD_SHIPPED_FILE.to_owned();
    if let Some(origin) = cron::origin("STARTD_CRON_JOBLIST") {
        fix += &format!(", and keep GPUs_MONITOR in STARTD_CRON_JOBLIST (last set in {origin})");
    }
    Flaw { detail: detail.to_owned(), fix }
}

/// `user` is the one that the monitor runs as, if we can try things as that user.
pub fn can_start(monitor: &Monitor, user: Option<&User>) -> Result<(), Flaw> {
    let Monitor { program, arguments, .. } = monitor;
    let complaint = match cli::parse_words(&monitor.words()) {
        // A script may take arguments of its own.
        _ if !monitor.is_ours() => None,
        Err(error) => Some(format!("cannot start: {}", cli::complaint(&error))),
        Ok(cli) => (Mode::of(&cli) != Mode::Stream(Format::ClassAds))
            .then(|| "sends no stream of ads".to_owned()),
    };
    if let Some(complaint) = complaint {
        let detail = format!("with '{arguments}' it {complaint}");
        return Err(Flaw { detail, fix: format!("correct {}", monitor.knob("ARGS")) });
    }
    let why = match user.map(|user| user.may_run(program.as_ref())) {
        Some(Err(error)) => format!(": {error}"),
        None if !os::can_run(program) => String::new(),
        _ => return Ok(()),
    };
    Err(Flaw {
        detail: format!("the configured monitor cannot be run: {program}{why}"),
        fix: format!("install it there for all users, or {}", set_the_program(monitor)),
    })
}

pub fn set_the_program(monitor: &Monitor) -> String {
    match cron::setting("GPU_MONITOR").as_ref() == Some(&monitor.program) {
        true => format!("set GPU_MONITOR to this program, as {} does", advice::SHIPPED_FILE),
        false => format!("set {} to this program", monitor.knob("EXECUTABLE")),
    }
}
