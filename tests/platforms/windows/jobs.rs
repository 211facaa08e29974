//! Whose a GPU process is. Under Wine every process has the same account.

use crate::condor::{Condor, Process, answer, install_tools};
use crate::harness::*;
use crate::wine::*;

fn node(model: &str) -> Windows {
    Windows::new(&format!(
        "gpu 0 model={model} ring=600 linear=yes; gpu 1 model={model} ring=600 linear=yes"
    ))
}

/// Has processes, each with a busy fraction and MiB, work on GPU `n` for 4 s. Returns once the
/// monitor has accounted for all of that.
fn work(node: &Windows, condor: &Condor, n: usize, loads: &[(&Process, f64, u64)]) {
    let load = |time, factor: f64| {
        for (process, busy, mib) in loads {
            node.set_at(time, &format!("load {n} {} {} {mib}", process.pid(), factor * busy));
        }
    };
    load(now(), 0.0);
    condor.until_reading_after(soon());
    let from = soon();
    load(from, 1.0);
    load(from + 4.0, 0.0);
    condor.until_reading_after(from + 6.0);
}

/// Checks a job's busy seconds, its peak in MiB, and whether those are its own.
#[track_caller]
fn assert_figures(condor: &Condor, slot: &str, figures: (f64, u64, bool)) {
    assert_within(condor, slot, figures, 0.1);
}

#[track_caller]
fn assert_within(condor: &Condor, slot: &str, (busy, mib, are_own): (f64, u64, bool), error: f64) {
    let metric = |name| condor.metric(name, &format!("\"{slot}\""));
    assert_near(metric("slot_busy_seconds_total"), busy, error);
    assert_eq!(metric("slot_memory_peak_bytes"), (mib << 20) as f64);
    assert_eq!(metric("slot_attributed") == 1.0, are_own);
}

#[test]
fn jobs_that_share_a_gpu_get_their_own_figures_and_not_an_outsiders() {
    let node = node("tcc");
    let mut condor = Condor::new(&node);
    let outsider = condor.spawn(&Process::default(), "job.exe");
    condor.monitor("");
    let [first, second] = ["slot1_1", "slot1_2"].map(|slot| condor.job(slot, 0));
    let grandchild = condor.spawn(&condor.spawn(&second, "job.exe"), "job.exe");
    let loads =
        [(&first, 0.2, 500), (&second, 0.2, 3000), (&grandchild, 0.3, 5000), (&outsider, 0.2, 700)];
    work(&node, &condor, 0, &loads);
    assert_within(&condor, "slot1_1", (0.8, 500, true), SHARE_ERROR);
    assert_within(&condor, "slot1_2", (2.0, 8000, true), SHARE_ERROR);
    assert_near(condor.metric("busy_seconds_total", &short_id(0)), 3.6, 0.05);

    let ad = condor.output.until_ad(|ad| ad.is_for("slot1_2") && ad.number("GPUsUsage") > 0.0);
    let names = ["GPUsJobDelivery", "GPUsMemoryUsage", "GPUsHeldUsage"];
    assert_eq!(names.map(|name| ad.get(name)), ["ad", "8000", "0.5000"]);
    assert_has(ad.get("GPUsAttribution"), "job");
}

#[test]
fn an_orphan_is_the_jobs_if_that_has_the_gpu_to_itself() {
    let node = node("tcc");
    let mut condor = Condor::new(&node);
    condor.monitor("");
    let job = condor.job("slot1_1", 1);
    let parent = condor.spawn(&job, "job.exe");
    let orphan = condor.spawn(&parent, "job.exe");
    condor.end(&parent);
    work(&node, &condor, 1, &[(&orphan, 0.5, 2000)]);
    assert_figures(&condor, "slot1_1", (2.0, 2000, true));
}

#[test]
fn an_orphan_on_a_shared_gpu_leaves_its_jobs_with_device_figures() {
    let node = node("tcc");
    let mut condor = Condor::new(&node);
    condor.monitor("");
    let [first, second] = ["slot1_1", "slot1_2"].map(|slot| condor.job(slot, 0));
    let parent = condor.spawn(&first, "job.exe");
    let orphan = condor.spawn(&parent, "job.exe");
    condor.end(&parent);
    work(&node, &condor, 0, &[(&orphan, 0.5, 2000), (&second, 0.25, 500)]);
    // The orphan may be either's, but the second job's own process is certainly not the first's.
    assert_within(&condor, "slot1_1", (2.0, 2000, false), SHARE_ERROR);
    assert_figures(&condor, "slot1_2", (3.0, 2500, false));
}

#[test]
fn what_an_ancestor_of_the_startd_starts_during_a_job_is_not_that_jobs_own() {
    let node = node("tcc");
    let mut condor = Condor::new(&node);
    condor.monitor("");
    condor.job("slot1_1", 1);
    let outsider = condor.spawn(&Process::default(), "job.exe");
    work(&node, &condor, 1, &[(&outsider, 0.5, 2000)]);
    assert_figures(&condor, "slot1_1", (2.0, 2000, false));
}

#[test]
fn a_gpu_whose_driver_model_is_not_known_gives_device_figures() {
    each([4, 999], |error| {
        let node = node("wddm");
        node.set(&format!("fault 1 nvmlDeviceGetDriverModel error:{error}"));
        let mut condor = Condor::new(&node);
        condor.monitor("");
        let job = condor.job("slot1_1", 1);
        work(&node, &condor, 1, &[(&job, 0.5, 2000)]);
        assert_figures(&condor, "slot1_1", (2.0, 2000, false));
    });
}

#[test]
fn a_job_that_gets_the_pid_of_an_orphans_parent_does_not_get_the_orphan() {
    let node = node("tcc");
    let mut condor = Condor::new(&node);
    let parent = condor.spawn(&Process::default(), "job.exe");
    let orphan = condor.spawn(&parent, "job.exe");
    let starter = condor.starter("slot1_1", 0);
    condor.end(&parent);
    let job = condor.spawn_as(parent.pid(), &starter, "job.exe");
    assert_eq!(job.pid(), parent.pid());
    condor.monitor("");
    work(&node, &condor, 0, &[(&job, 0.25, 500), (&orphan, 0.5, 2000)]);
    assert_within(&condor, "slot1_1", (1.0, 500, true), SHARE_ERROR);
}

#[test]
fn a_starter_that_gets_the_last_ones_pid_between_two_polls_is_another_job() {
    let node = node("tcc");
    let mut condor = Condor::new(&node);
    condor.monitor("");
    let first = condor.starter("slot1_1", 1);
    let job = condor.spawn(&first, "job.exe");
    node.set(&format!("load 1 {} 0 9000", job.pid()));
    condor.output.until_ad(|ad| ad.is_for("slot1_1") && ad.get("GPUsMemoryUsage") == "9000");

    let monitors = node.monitor_processes();
    monitors.iter().for_each(|pid| signal(*pid, libc::SIGSTOP));
    node.set(&format!("end 1 {}", job.pid()));
    condor.end(&job);
    let second = condor.replace_starter(&first, "slot1_1", 1);
    assert_eq!(second.pid(), first.pid());
    monitors.iter().for_each(|pid| signal(*pid, libc::SIGCONT));

    // Before the next job has a process that could be traced to its starter.
    wait_for("the first job's figures to go", || {
        condor.metric("slot_memory_peak_bytes", "slot1_1") == 0.0
    });
    let job = condor.spawn(&second, "job.exe");
    work(&node, &condor, 1, &[(&job, 0.5, 500)]);
    assert_figures(&condor, "slot1_1", (2.0, 500, true));
}

#[test]
fn under_wddm_a_job_gets_device_figures_that_are_marked_as_such() {
    let node = node("wddm");
    node.set("gpu 1 unlisted=300");
    let mut condor = Condor::new(&node);
    let desktop = condor.spawn(&Process::default(), "job.exe");
    condor.monitor("");
    let job = condor.job("slot1_1", 1);
    work(&node, &condor, 1, &[(&job, 0.5, 2000), (&desktop, 0.1, 400)]);
    assert_figures(&condor, "slot1_1", (2.4, 2700, false));

    let ad =
        condor.output.until_ad(|ad| ad.is_for("slot1_1") && ad.number("GPUsAverageUsage") > 0.0);
    assert_eq!([ad.get("GPUsUsage"), ad.get("GPUsMemoryUsage")], ["undefined", "2700"]);
    assert!(!ad.get("GPUsAttribution").contains("job"), "{ad:?}");
    assert_has(ad.get("GPUsAttribution"), "device");
    assert_has(&condor.output.stdout(), "WDDM");
}

#[test]
fn a_job_that_never_opens_its_gpu_is_known_from_the_startds_own_tools() {
    let node = node("tcc");
    install_tools(&node, "on-path");
    answer(&node, "on-path", "condor_status", "Name = \"slot9@node\"\n");
    let mut condor = Condor::new(&node);
    condor.monitor("");
    condor.job("slot1_1", 1);
    let ad = condor.output.until_ad(|ad| ad.is_for("slot1_1") && ad.number("GPUsUsage") >= 0.0);
    assert_eq!([ad.get("GPUsUsage"), ad.get("GPUsMemoryUsage")], ["0.000", "0"]);
    assert!(ad.update, "{ad:?}");
    assert_has(&node.read("condor/bin/answers/queries"), "condor_status -direct <stand-in> ");
    assert_eq!(node.read("on-path/answers/queries"), "");
}
