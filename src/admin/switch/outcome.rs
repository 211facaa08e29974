//! Waits for the new monitor, and says how it does.

use super::node::Node;
use super::poll;
use crate::admin::configured::BRING_BACK;
use crate::cli::Exit;
use crate::daemon::rivals;
use crate::htcondor::cron::Monitor;
use crate::htcondor::local_startd::MonitorStatus;
use crate::model::{Status, UnixTime};
use crate::os::Signals;
use crate::os::monitors::Kind;
use anyhow::{Context, Error, Result, ensure};
use std::time::Duration;

/// How long to wait for the new monitor's status. A startd starts no cron job during its benchmarks.
const WAIT_FOR_MONITOR: Duration = Duration::from_secs(90);

/// Only what has been sent after `since` is the new monitor's.
pub fn wait(
    node: &Node,
    monitor: &Monitor,
    since: UnixTime,
    signals: &mut Signals,
) -> Result<(Exit, String)> {
    let Monitor { name, program, arguments, .. } = monitor;
    let runs = format!("The startd runs {program} {arguments}");
    let runs = format!("{} as {name}.\n", runs.trim_end());
    let needs_gpus = monitor.setting("CONDITION").is_some_and(|it| it.contains("TotalGPUs"));
    let mut latest = None;
    let settled = poll(WAIT_FOR_MONITOR, || {
        let slots = node.startd.slots().map_err(Error::msg)?;
        let processes = rivals::running(node.startd_pid);
        if needs_gpus && slots.total_gpus == 0 && processes.is_empty() {
            return Ok(Some("The startd has no GPUs, so it runs no monitor.\n".to_owned()));
        }
        if !monitor.is_ours() && processes.iter().any(|process| process.kind == Kind::Stock) {
            return Ok(Some(runs.clone() + &without_ours(node)));
        }
        latest = slots.monitor.filter(|it| it.sent >= Some(since));
        if latest.as_ref().is_some_and(|it| it.status != Status::Starting.name()) {
            return Ok(Some(runs.clone()));
        }
        ensure!(signals.pending().next().is_none(), "interrupted while waiting for the monitor");
        Ok(None)
    })?;
    let Some(MonitorStatus { status, reason, .. }) = latest else {
        let text = settled.with_context(|| {
            let seconds = WAIT_FOR_MONITOR.as_secs();
            format!("no sign of {program} after {seconds} s; look for {name} in the StartLog")
        })?;
        return Ok((Exit::Success, text));
    };
    let reason = if reason.is_empty() { reason } else { format!(": {reason}") };
    let text = format!("{runs}Its status is '{status}'{reason}.\n");
    Ok(match status == Status::Ok.name() {
        true => (Exit::Success, text),
        false => (Exit::Partial, text + "For the fix, run condor_gpu_monitor -diagnose.\n"),
    })
}

fn without_ours(node: &Node) -> String {
    let offline = node.startd.taken_offline().map(|ids| {
        format!(
            "These GPUs stay offline, even if they heal: {ids}\nTo bring them back, {BRING_BACK}.\n"
        )
    });
    "That is the stock monitor, which has no status. With it the shipped policies do nothing.\n"
        .to_owned()
        + &offline.unwrap_or_default()
}
