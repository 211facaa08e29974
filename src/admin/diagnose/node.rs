//! The checks that need no HTCondor: libraries, driver, GPUs and `/proc`.

use super::Checks;
use crate::backend::Backend;
use crate::cli::Switch;
use crate::core::{DriverState, READING_IN_DOUBT};
use crate::daemon::Runtime;
use crate::model::*;
use crate::os::advice::{HIDDEN_PROCESSES, SHOW_PROCESSES, SPEED_UP_DRIVER, SYSTEM_LOG};
use crate::{backend, os};
use std::time::Duration;

/// `-diagnose` warns of a driver call that takes longer than this.
const SLOW_CALL: Duration = Duration::from_millis(500);

pub fn check(checks: &mut Checks, runtime: &Runtime, report: &Report, per_job: Switch) {
    if report.findings.status() == Status::Paused {
        return checks.fail(
            "driver",
            "not checked, as the pause file exists",
            "remove the pause file",
        );
    }
    let drivers = runtime.core.drivers();
    for state in &drivers {
        driver(checks, state, report);
        if state.driver.has_ordinals {
            cuda(checks, state, report);
        }
    }
    let is_a_drivers = |fault: &Fault| drivers.iter().any(|it| it.fault.as_ref() == Some(fault));
    for fault in report.findings.faults.iter().filter(|fault| !is_a_drivers(fault)) {
        checks.fault(if fault.kind == FaultKind::Host { "worker" } else { "gpu" }, fault);
    }
    for remark in &runtime.core.remarks() {
        let fix = format!("the GPU is fit for work; see {SYSTEM_LOG}, and Health in gpus.md");
        checks.warn("gpu", remark, &fix);
    }
    for gpu in report.gpus.iter().filter(|gpu| gpu.state == DeviceState::Ok) {
        device(checks, runtime, gpu);
    }
    tracing(checks, runtime, report, per_job);
}

fn driver(checks: &mut Checks, driver: &DriverState, report: &Report) {
    match &driver.fault {
        Some(fault) if fault.kind == FaultKind::Host => {
            checks.fault("worker", fault);
            checks.skip("driver", "not checked, as no worker could load it");
        }
        Some(fault) => checks.fault("driver", fault),
        None if report.simulated => {
            checks.warn("driver", "the GPUs are simulated", "leave out -simulate")
        }
        None if driver.driver.id == Backend::Amd.driver() => {
            checks.pass("driver", &format!("amdgpu is loaded; GPUs: {}", driver.cards))
        }
        None => checks.pass("driver", &format!("loaded; GPUs: {}", driver.cards)),
    }
}

fn cuda(checks: &mut Checks, driver: &DriverState, report: &Report) {
    match &driver.ordinals_fault {
        Some(fault) if fault.kind == FaultKind::Host => {
            if driver.fault.as_ref() != Some(fault) {
                checks.fault("worker", fault);
            }
            checks.skip("cuda", "not checked, as no worker could load it");
        }
        Some(fault) if fault.kind == FaultKind::NoLibrary && driver.fault.is_none() => {
            checks.warn(
                "cuda",
                &format!("{fault}; ids like CUDA0 get no figures"),
                backend::fix(fault),
            );
        }
        Some(fault) => checks.fault("cuda", fault),
        None if report.simulated => checks.skip("cuda", "not loaded for simulated GPUs"),
        None => checks.pass("cuda", "loaded, and it lists its GPUs"),
    }
}

fn device(checks: &mut Checks, runtime: &Runtime, gpu: &DeviceReport) {
    let sources = [
        ("usage", gpu.usage_source),
        ("memory", gpu.memory_source),
        ("energy", gpu.power.energy_source),
    ];
    let sources = sources.map(|(figure, source)| match source {
        Some(source) => format!("{figure} from {}", source.name()),
        None => format!("no {figure}"),
    });
    let mut detail = format!("{} ({}): {}", gpu.names().join(", "), gpu.name, sources.join(", "));
    let times = runtime.call_times.get(&gpu.uuid).into_iter().flatten();
    let slowest = times.max_by_key(|(_, took)| **took);
    if let Some((call, took)) = slowest {
        detail += &format!("; slowest call {call}, {:.2} ms", took.as_secs_f64() * 1e3);
    }
    let missing = gpu.missing.iter().filter(|(figure, _)| **figure != "attribution");
    let missing: Vec<String> = missing.map(|(figure, why)| format!("; {figure}: {why}")).collect();
    if !missing.is_empty() {
        checks.warn(
            "gpu",
            &(detail + &missing.concat()),
            "see which figures this kind of GPU offers, in gpus.md",
        );
    } else if slowest.is_some_and(|(_, took)| *took > SLOW_CALL) {
        checks.warn("gpu", &detail, &format!("the driver is slow: {SPEED_UP_DRIVER}"));
    } else if gpu.power.limit_changed() {
        let detail = detail + "; its power limit is not the default";
        checks.warn(
            "gpu",
            &detail,
            "if a job left it so, restore it with nvidia-smi -pl or amd-smi set -o",
        );
    } else {
        checks.pass("gpu", &detail);
    }
}

fn tracing(checks: &mut Checks, runtime: &Runtime, report: &Report, per_job: Switch) {
    let untraceable =
        report.gpus.iter().find_map(|gpu| Some((&gpu.id, gpu.missing.get("attribution")?)));
    if os::hides_processes() {
        let effect = match os::CgroupTracer::new() {
            Some(_) if per_job == Switch::On => {
                "only jobs that are found by their cgroups get their own figures; Docker jobs never are, nor any without BASE_CGROUP, with CGROUP_ALL_DAEMONS or on HTCondor 23.9"
            }
            _ => "jobs get device figures",
        };
        checks.warn("tracing", &format!("{HIDDEN_PROCESSES}, so {effect}"), SHOW_PROCESSES);
    } else if let Some((id, why)) = untraceable {
        let fix = match per_job {
            Switch::Off => "leave out -per-job off",
            Switch::On if why == READING_IN_DOUBT => "see 'Busy without work' in figures.md",
            Switch::On if why == backend::UNDER_WDDM => {
                "a GPU with no display may offer another driver model; see nvidia-smi -dm"
            }
            Switch::On => {
                "leave out -backend cuda and -simulate, and in a container share the host's pid namespace"
            }
        };
        checks.warn("tracing", &format!("jobs on {id} get device figures: {why}"), fix);
    } else {
        let users = || report.gpus.iter().flat_map(|gpu| &gpu.users);
        let jobs = users().filter(|user| user.slot.is_some()).count();
        let others = users().count() - jobs;
        let caveat = match runtime.tracer.as_ref().is_some_and(os::Tracer::is_proven) {
            true => "",
            false => "; in this pid namespace only a running GPU job can prove it",
        };
        let user = os::user_name();
        let found = format!("on GPUs now: {jobs} in slots, {others} outside");
        checks.pass("tracing", &format!("{user} can trace processes to slots; {found}{caveat}"));
    }
}
