//! The check that each installed policy has its monitor, and that no later setting has undone it.

use super::Checks;
use crate::admin::configured::{BRING_BACK, SWITCH};
use crate::htcondor::cron::{origin, setting};
use crate::htcondor::local_startd::LocalStartd;

/// Each policy's file, the condition that it defines, and the settings that it adds that to.
const POLICIES: [(&str, &str, &[&str]); 4] = [
    ("95-avoid-unhealthy-gpus.conf", "GPU_IS_UNHEALTHY", &["START"]),
    ("95-evict-from-lost-gpus.conf", "GPU_IS_LOST", &["PREEMPT", "MAXJOBRETIREMENTTIME"]),
    ("95-hold-gpu-memory.conf", "GPU_MEMORY_EXCEEDED", FOR_A_HOLD),
    ("95-hold-idle-gpus.conf", "GPU_IDLE_TOO_LONG", FOR_A_HOLD),
];
const FOR_A_HOLD: &[&str] = &[
    "PREEMPT",
    "MAXJOBRETIREMENTTIME",
    "WANT_HOLD",
    "WANT_HOLD_REASON",
    "WANT_SUSPEND",
    "SUSPEND",
];

/// `has_monitor` is whether the slots have ads from a running monitor of ours.
pub fn check(checks: &mut Checks, startd: Option<&LocalStartd>, has_monitor: bool) {
    if let Some(ids) = startd.filter(|_| !has_monitor).and_then(LocalStartd::taken_offline) {
        let detail = format!("these GPUs stay offline while this monitor does not run: {ids}");
        checks.warn("policy", &detail, &format!("run {SWITCH}, or {BRING_BACK}"));
    }
    for (file, condition, settings) in POLICIES {
        let Some(condition) = setting(condition) else { continue };
        let lacks_it = |name: &&&str| setting(name).is_none_or(|it| !it.contains(&condition));
        match settings.iter().find(lacks_it) {
            None if has_monitor => checks.pass("policy", &format!("{file} is in force")),
            None => checks.warn(
                "policy",
                &format!("{file} does nothing while this monitor does not run"),
                &format!("run {SWITCH}"),
            ),
            Some(name) => {
                let place = origin(name).unwrap_or_default();
                checks.warn(
                    "policy",
                    &format!("{file} is not in force, as {name} is last set in {place}"),
                    "have the policy's file read after that, and with any file that it needs",
                )
            }
        }
    }
}
