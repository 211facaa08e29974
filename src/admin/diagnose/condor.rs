//! The checks of HTCondor's configuration and of this node's startd.

use super::{Checks, config, delivery, policies};
use crate::admin::configured::SWITCH;
use crate::backend::amd::environment::{self, AUTO_SET, Environment, Gpus, SETTING};
use crate::daemon::rivals;
use crate::htcondor::config::Version;
use crate::htcondor::cron::{Monitor, setting};
use crate::htcondor::local_startd::{LocalStartd, MonitorStatus, Slots};
use crate::htcondor::tool::Tool;
use crate::htcondor::{Client, Question, items};
use crate::model::{DeviceReport, Fault, FaultKind, OCCUPIED_BY, Report};
use crate::os::{self, advice::MONITORS_USER};
use std::collections::BTreeSet;

/// No monitor can change which GPUs a startd offers.
const AT_NEXT_START: &str = "the startd reads its list of GPUs only when it starts";

pub fn check(checks: &mut Checks, report: &Report, cuda_fault: Option<&Fault>, amd_gpus: Gpus) {
    let version = match Client::default().wait_for(Question::Version) {
        Ok(text) => text.split_whitespace().nth(1).and_then(Version::parse),
        Err(failure) if failure.not_installed => {
            return checks.skip("htcondor", "its tools are not on PATH");
        }
        Err(failure) => {
            // What keeps a worker from starting does the same to a tool.
            let host = report.findings.faults.iter().find(|fault| fault.kind == FaultKind::Host);
            let fix = host.map_or("repair HTCondor's installation", crate::backend::fix);
            return checks.fail("htcondor", &failure.to_string(), fix);
        }
    };
    if let Err(failure) = Client::default().wait_for(Question::Setting("LOG")) {
        return checks.fail("config", &failure.to_string(), "repair HTCondor's configuration");
    }
    updates(checks, version);
    let startd = LocalStartd::find();
    let monitor = config::check(checks, startd.as_ref().ok());
    let answer = startd.and_then(|startd| Ok((startd.slots()?, startd)));
    let status = answer.as_ref().ok().and_then(|(slots, _)| slots.monitor.as_ref());
    let status = status.filter(|status| status.is_running());
    policies::check(checks, answer.as_ref().ok().map(|(_, startd)| startd), status.is_some());
    status.into_iter().for_each(|status| occupied(checks, &status.reason));
    match answer {
        Ok((slots, startd)) => {
            if let Some(monitor) = monitor {
                running(checks, &startd, &slots, &monitor);
                let options = crate::cli::parse_words(&monitor.words()).ok();
                delivery::check(checks, version, options.as_ref(), &slots.deliveries);
            }
            ids(checks, &slots, report, cuda_fault);
            job_environment(checks, &slots, amd_gpus);
            count(checks, &startd, &slots, version);
        }
        Err(why) => {
            checks.fail("startd", &why, "start HTCondor on this node, and read its StartLog")
        }
    }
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
    let fix = "upgrade to 24.0.18, 24.12.18, 25.0.8, 25.7.2 or later; \
        until then, keep UPDATE_INTERVAL at 60 or less";
    checks.warn("updates", &detail, fix);
}

fn running(checks: &mut Checks, startd: &LocalStartd, slots: &Slots, monitor: &Monitor) {
    let processes = startd.pid().map(rivals::running).unwrap_or_default();
    if processes.len() > 1 {
        let names = Vec::from_iter(processes.iter().map(rivals::name)).join(", ");
        let detail = format!("the startd still runs {} GPU monitors: {names}", processes.len());
        return checks.fail("monitor", &detail, &format!("run {SWITCH}"));
    }
    if processes.is_empty() && slots.is_shutting_down {
        return checks.skip("monitor", "the startd is shutting down, and has stopped it");
    }
    let see_log =
        &format!("run {SWITCH}; if that fails, look for {} in the StartLog", monitor.name);
    let Some(said @ MonitorStatus { status, reason, .. }) = &slots.monitor else {
        if slots.total_gpus == 0 {
            let fix = format!("repair the driver or the GPU list; {AT_NEXT_START}");
            return checks.fail("monitor", "the startd found no GPUs, so it runs no monitor", &fix);
        }
        let detail = "nothing from this monitor has reached the slot ads: a reconfig neither \
            replaces a running monitor, nor tries again one that could not be started";
        return checks.fail("monitor", detail, see_log);
    };
    let detail = format!("the slot ads show the status '{status}': {reason}");
    let detail = detail.trim_end_matches([':', ' ']);
    match status.as_str() {
        _ if !os::startd_runs(&[&os::program_name(&monitor.program), os::monitors::OURS]) => {
            checks.fail("monitor", &format!("it is not running, though {detail}"), see_log)
        }
        "ok" => checks.pass("monitor", detail),
        _ if !said.is_running() => {
            checks.fail("monitor", detail, &format!("it is not running; {see_log}"))
        }
        "paused" => checks.warn("monitor", detail, "remove the pause file"),
        "failed" => checks.fail(
            "monitor",
            detail,
            &format!("follow the checks above; if those pass, repeat them as {MONITORS_USER}"),
        ),
        _ => checks.warn("monitor", detail, "mend the cause that it names"),
    }
}

/// Only the running monitor has watched for long enough to tell.
fn occupied(checks: &mut Checks, reason: &str) {
    for part in reason.split("; ").filter(|part| part.contains(OCCUPIED_BY)) {
        let fix = "end that process if a job has left it behind; the monitor never does";
        checks.warn("occupied", part, fix);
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
    if !others.is_empty() && !report.findings.faults.is_empty() {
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
            &format!("correct MACHINE_RESOURCE_GPUs if it is set; {AT_NEXT_START}"),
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

/// Whether a job is told of its AMD GPUs in words that HIP understands.
fn job_environment(checks: &mut Checks, slots: &Slots, mut gpus: Gpus) {
    gpus.retain(|id, _| slots.assigned.contains(id));
    if gpus.is_empty() {
        return;
    }
    let [value, auto_set] = [SETTING, AUTO_SET].map(|name| setting(name).unwrap_or_default());
    match environment::check([&value, &auto_set], &gpus, slots.assigned.len() > gpus.len()) {
        Environment::Unset => checks.skip("environment", &format!("{SETTING} tells HIP nothing")),
        Environment::Works => checks.pass("environment", "HIP shows each job the GPUs it holds"),
        Environment::Wrong { detail, fix } => checks.warn("environment", &detail, &fix),
    }
}

/// The GPUs that the configuration lists, with repeats, and without those that are offline.
fn listed_gpus(startd: &LocalStartd) -> Option<usize> {
    let list = setting("MACHINE_RESOURCE_GPUs").or_else(|| {
        let command = setting("MACHINE_RESOURCE_INVENTORY_GPUs")?;
        let words: Vec<&str> = command.split_whitespace().collect();
        let inventory =
            Tool::start(words.first()?, &words[1..], None).and_then(Tool::finish).ok()?;
        inventory.lines().find_map(|line| Some(line.strip_prefix("DetectedGPUs=")?.to_owned()))
    })?;
    // Only the startd itself reads the list of those that the monitor has taken offline.
    let offline = startd.holds("OFFLINE_MACHINE_RESOURCE_GPUs").ok()?.unwrap_or_default();
    let online = |id: &&str| id.parse::<f64>().is_err() && !items(&offline).any(|off| off == *id);
    Some(items(&list).filter(online).count())
}

fn count(checks: &mut Checks, startd: &LocalStartd, slots: &Slots, version: Option<Version>) {
    let Some(listed @ 1..) = listed_gpus(startd) else { return };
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
        checks.fail("count", &detail, AT_NEXT_START);
    }
}
