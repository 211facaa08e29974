//! The checks of HTCondor's configuration and of this node's startd.

use super::{Checks, delivery};
use crate::cli::{self, Cli};
use crate::commands::mode::{Format, Mode};
use crate::htcondor::config::Version;
use crate::htcondor::{items, tool};
use crate::model::{DeviceReport, Fault, FaultKind, Report};
use crate::os;
use std::collections::BTreeSet;

const RESTART: &str = "condor_restart -peaceful -startd";

/// What the startd says of its slots.
#[derive(Default)]
struct Slots {
    assigned: BTreeSet<String>,
    total_gpus: usize,
    /// The monitor's status and reason, if it has reached them.
    monitor: Option<(String, String)>,
    /// The `GPUsJobDelivery` of each running GPU job.
    deliveries: Vec<String>,
}

pub fn check(checks: &mut Checks, report: &Report, cuda_fault: Option<&Fault>) {
    let version = match tool::run("condor_version", &[]) {
        Ok(text) => text.split_whitespace().nth(1).and_then(Version::parse),
        Err(failure) if failure.not_installed => {
            return checks.skip("htcondor", "its tools are not on PATH");
        }
        Err(failure) => {
            // What keeps a worker from starting does the same to a tool.
            let host = report.faults.iter().find(|fault| fault.kind == FaultKind::Host);
            let fix = host.map_or("repair HTCondor's installation", crate::backend::fix);
            return checks.fail("htcondor", &failure.to_string(), fix);
        }
    };
    if let Err(failure) = tool::run("condor_config_val", &["LOG"]) {
        return checks.fail("config", &failure.to_string(), "repair HTCondor's configuration");
    }
    updates(checks, version);
    let program = config(checks);
    match query_startd() {
        Ok(slots) => {
            if let Some(program) = program {
                running(checks, &slots, &program);
                let options = configured_options().and_then(|(_, cli)| cli.ok());
                delivery::check(checks, version, options.as_ref(), &slots.deliveries);
            }
            ids(checks, &slots, report, cuda_fault);
            count(checks, &slots, version);
        }
        Err(why) => {
            checks.fail("startd", &why, "start HTCondor on this node, and read its StartLog")
        }
    }
}

/// A value as the startd sees it.
pub fn setting(name: &str) -> Option<String> {
    tool::run("condor_config_val", &["-subsystem", "STARTD", name])
        .ok()
        .filter(|value| !value.is_empty())
}

fn updates(checks: &mut Checks, version: Option<Version>) {
    let Some(version @ Version(major, minor, patch)) = version else {
        return checks.warn(
            "updates",
            "condor_version gave no version",
            "check HTCondor's installation",
        );
    };
    let name = format!("HTCondor {major}.{minor}.{patch}");
    if version.honours_updates() {
        return checks.pass("updates", &format!("{name} honours update:true"));
    }
    let interval = setting("UPDATE_INTERVAL").unwrap_or_default();
    let detail = format!(
        "{name} ignores update:true, so figures that go by ad lag by up to UPDATE_INTERVAL = {interval} seconds"
    );
    checks.warn("updates", &detail, "upgrade to 24.0.18, 24.12.18, 25.0.8, 25.7.2 or later");
}

/// The options that the startd gives the monitor, if they can be told.
fn configured_options() -> Option<(String, Result<Cli, clap::Error>)> {
    let arguments = setting("STARTD_CRON_GPUs_MONITOR_ARGS")?;
    // Arguments in HTCondor's quoted syntax cannot be split at spaces.
    let words = Some(&arguments).filter(|text| !text.contains('"'))?.split_whitespace();
    let cli = cli::parse(["condor_gpu_monitor"].into_iter().chain(words).map(Into::into).collect());
    Some((arguments, cli))
}

fn bad_arguments() -> Option<String> {
    match configured_options()? {
        (arguments, Err(error)) => {
            Some(format!("with '{arguments}' it cannot start: {}", cli::complaint(&error)))
        }
        (arguments, Ok(cli)) => (Mode::of(&cli) != Mode::Stream(Format::ClassAds))
            .then(|| format!("with '{arguments}' it sends no stream of ads")),
    }
}

/// Returns the configured monitor, if it is one that can send our ads.
fn config(checks: &mut Checks) -> Option<String> {
    let jobs = setting("STARTD_CRON_JOBLIST").unwrap_or_default();
    if !items(&jobs).any(|job| job.eq_ignore_ascii_case("GPUs_MONITOR")) {
        let (detail, fix) = match setting("MACHINE_RESOURCE_GPUs") {
            Some(_) => (
                "GPUs are listed by hand without 'use feature : GPUs', so no monitor runs",
                "copy 90-gpu-monitor-manual.conf to config.d, then",
            ),
            None => (
                "no GPU monitor is configured",
                "add 'use feature : GPUs' and 90-gpu-monitor.conf, then",
            ),
        };
        checks.fail("config", detail, &format!("{fix} {RESTART}"));
        return None;
    }
    let program = setting("STARTD_CRON_GPUs_MONITOR_EXECUTABLE").unwrap_or_default();
    let fix =
        format!("set GPU_MONITOR to this program, as 90-gpu-monitor.conf does, then {RESTART}");
    if let Some(detail) = bad_arguments() {
        let fix = "correct STARTD_CRON_GPUs_MONITOR_ARGS, run condor_reconfig, and end the monitor";
        checks.fail("config", &detail, fix);
    } else if program.ends_with("condor_gpu_utilization") {
        checks.fail("config", &format!("the stock monitor is configured: {program}"), &fix);
    } else if !os::can_run(&program) {
        checks.fail("config", &format!("the configured monitor cannot be run: {program}"), &fix);
    } else {
        let detail = format!("the startd is set to run {program}");
        let metrics = setting("STARTD_CRON_GPUs_MONITOR_METRICS").unwrap_or_default();
        if metrics.contains("GPUsTimeline") {
            checks.pass("config", &detail);
        } else if metrics.contains("GPUsEnergy") {
            // An earlier release's file does all that it ever did.
            let more =
                "with this release's 90-gpu-monitor.conf, -report would show more of each job";
            checks.pass("config", &format!("{detail}; {more}"));
        } else {
            let detail = format!("{detail}, but jobs get no energy, and a restart may take 300 s");
            checks.warn(
                "config",
                &detail,
                "have 90-gpu-monitor.conf read after 'use feature : GPUs'",
            );
        }
        return Some(program);
    }
    None
}

/// Asks this node's startd, and not the collector, whose copy can be minutes old.
fn query_startd() -> Result<Slots, String> {
    let file = setting("STARTD_ADDRESS_FILE").unwrap_or_default();
    let address =
        std::fs::read_to_string(&file).map_err(|error| format!("not running: {file}: {error}"))?;
    let address = address.lines().next().unwrap_or_default();
    let query = [
        "-direct",
        address,
        "-af:t",
        "TotalGPUs",
        "AssignedGPUs",
        "GPUsJobDelivery",
        "GPUsMonitorStatus",
        "GPUsMonitorReason",
    ];
    let rows = tool::run("condor_status", &query).map_err(|failure| failure.to_string())?;
    if rows.is_empty() {
        return Err("it shows no slots".to_owned());
    }
    let mut slots = Slots::default();
    for row in rows.lines() {
        let mut fields =
            row.split('\t').map(|field| Some(field.trim()).filter(|field| *field != "undefined"));
        let [total, assigned, delivery, status, reason] = [(); 5].map(|()| fields.next().flatten());
        slots.total_gpus =
            total.and_then(|total| total.parse::<f64>().ok()).unwrap_or(0.0) as usize;
        slots.assigned.extend(items(assigned.unwrap_or_default()).map(str::to_owned));
        slots.deliveries.extend(delivery.map(str::to_owned));
        let monitor =
            status.map(|status| (status.to_owned(), reason.unwrap_or_default().to_owned()));
        slots.monitor = monitor.or(slots.monitor);
    }
    Ok(slots)
}

fn running(checks: &mut Checks, slots: &Slots, program: &str) {
    let see_log = "look for GPUs_MONITOR in the StartLog";
    let Some((status, reason)) = &slots.monitor else {
        let (detail, fix) = match slots.total_gpus {
            0 => (
                "the startd found no GPUs, so it runs no monitor",
                "repair the driver or the GPU list, then",
            ),
            _ => (
                "nothing from this monitor has reached the slot ads",
                "a reconfig does not replace a running monitor:",
            ),
        };
        return checks.fail("monitor", detail, &format!("{fix} {RESTART}; {see_log}"));
    };
    let detail = format!("the slot ads show the status '{status}' {reason}");
    match status.as_str() {
        _ if !os::startd_runs(&[
            program.rsplit('/').next().unwrap_or_default(),
            "condor_gpu_monitor",
        ]) =>
        {
            checks.fail("monitor", &format!("it is not running, though {detail}"), see_log)
        }
        "ok" => checks.pass("monitor", detail.trim_end()),
        "stale" | "stopped" => {
            checks.fail("monitor", &detail, &format!("it is not running; {see_log}"))
        }
        "paused" => checks.warn("monitor", &detail, "remove the pause file"),
        "failed" => checks.fail(
            "monitor",
            &detail,
            "follow the checks above; if those pass, repeat them as the condor user",
        ),
        _ => checks.warn("monitor", &detail, "mend the cause that it names; it needs no restart"),
    }
}

fn ids(checks: &mut Checks, slots: &Slots, report: &Report, cuda_fault: Option<&Fault>) {
    let seen: BTreeSet<String> = report.gpus.iter().flat_map(DeviceReport::names).collect();
    let strangers = slots.assigned.difference(&seen).map(String::as_str);
    let (by_index, others): (Vec<&str>, Vec<&str>) =
        strangers.partition(|id| cuda_fault.is_some() && id.starts_with("CUDA"));
    if let (Some(fault), false) = (cuda_fault, by_index.is_empty()) {
        let detail =
            format!("{} can be matched to GPUs only through CUDA: {fault}", by_index.join(", "));
        checks.fail("ids", &detail, "repair CUDA, or name the GPUs by UUID and not by index");
    }
    if !others.is_empty() && !report.faults.is_empty() {
        let detail = format!("not matched to a GPU while there are faults: {}", others.join(", "));
        checks.warn("ids", &detail, "mend the faults above, and check again");
    } else if !others.is_empty() {
        let detail = format!(
            "AssignedGPUs has ids that match no GPU here, whose jobs get no figures: {}",
            others.join(", ")
        );
        checks.fail(
            "ids",
            &detail,
            &format!("correct MACHINE_RESOURCE_GPUs if it is set, then {RESTART}"),
        );
    }
    if slots.assigned.is_empty() && slots.total_gpus > 0 {
        let detail =
            "the slots' GPUs have no ids, so slots get no device figures, and unused GPUs no zeros";
        checks.warn("ids", detail, "list ids in MACHINE_RESOURCE_GPUs, and not a count");
    } else if by_index.is_empty() && others.is_empty() {
        checks
            .pass("ids", &format!("all {} ids in AssignedGPUs match a GPU", slots.assigned.len()));
    }
}

/// The GPUs that the configuration lists, with repeats, and without those that are offline.
fn listed_gpus() -> Option<usize> {
    let list = setting("MACHINE_RESOURCE_GPUs").or_else(|| {
        let command = setting("MACHINE_RESOURCE_INVENTORY_GPUs")?;
        let words: Vec<&str> = command.split_whitespace().collect();
        let inventory = tool::run(words.first()?, &words[1..]).ok()?;
        inventory.lines().find_map(|line| Some(line.strip_prefix("DetectedGPUs=")?.to_owned()))
    })?;
    let offline = setting("OFFLINE_MACHINE_RESOURCE_GPUs").unwrap_or_default();
    let online = |id: &&str| id.parse::<f64>().is_err() && !items(&offline).any(|off| off == *id);
    Some(items(&list).filter(online).count())
}

fn count(checks: &mut Checks, slots: &Slots, version: Option<Version>) {
    let Some(listed @ 1..) = listed_gpus() else { return };
    let detail = format!(
        "the startd advertises {} GPUs, and the configuration lists {listed}",
        slots.total_gpus
    );
    if slots.total_gpus >= listed {
        checks.pass("count", &detail);
    } else if version
        .is_some_and(|version| (Version(23, 8, 1)..=Version(24, 0, 0)).contains(&version))
    {
        let fix = "HTCondor 23.8.1 to 24.0.0 counts a shared GPU once (HTCONDOR-2678): upgrade to 24.0.1 or later";
        checks.fail("count", &detail, fix);
    } else {
        checks.fail("count", &detail, &format!("the list is read only at start: {RESTART}"));
    }
}
