//! Nodes of odd kinds, as `condor_status` prints their slots.

use super::*;
use serde_json::{Value, json};

const A: &str = "GPU-aaaaaaaa";
const B: &str = "GPU-bbbbbbbb";
const OURS: &str = "GPUsMonitorStatus = \"ok\"; GPUsMonitorUpdated = 900";

/// Each slot has its attributes with `; ` between them, and the first for a name counts.
fn pool(slots: &[String]) -> Value {
    let (mut pool, mut nodes) = (Pool::default(), BTreeMap::new());
    pool.time = UnixTime::from_seconds(1000.0);
    for (number, slot) in (1..).zip(slots) {
        let text = format!("{slot}; Name = \"slot{number}@node\"").replace("; ", "\n");
        pool.add_slot(&Ad::parse(&text.replace('|', "; ")), &mut nodes);
    }
    json!(pool.with_nodes(nodes))
}

fn job(gpus: &str, idle: &str, more: &str) -> String {
    format!(
        "{more}; AssignedGPUs = \"{gpus}\"; JobId = \"1.0\"; JobStart = 100; Activity = \"Busy\"; \
         GPUsJobUpdated = 700; GPUsIdleSeconds = {idle}; {OURS}"
    )
}

/// Its GPUs, those held, idle, sick and offline, and whether it is in trouble.
fn counts(slots: &[String]) -> Value {
    let node = &pool(slots)["nodes"][0];
    ["gpus", "held", "idle", "sick", "offline", "in_trouble"]
        .iter()
        .map(|it| node[it].clone())
        .collect()
}

#[test]
fn a_divided_gpu_counts_once_and_is_idle_only_if_all_its_jobs_are() {
    let slots = [job(A, "60", ""), job(A, "0", ""), job(B, "600", ""), job(B, "90", "")];
    assert_eq!(counts(&slots), json!([2, 2, 1, 0, 0, false]));
    let jobs = pool(&slots)["idle_jobs"].take();
    let idle = Vec::from_iter(jobs.as_array().unwrap().iter().map(|job| &job["idle_seconds"]));
    assert_eq!((json!(idle), &jobs[0]["age_seconds"]), (json!([600.0, 90.0, 60.0]), &json!(300.0)));
}

#[test]
fn a_job_is_not_idle_by_its_forerunners_figure_or_through_no_fault_of_its_own() {
    for (more, idle) in [
        ("JobStart = 700", json!(null)),
        ("GPUsIdleSeconds = undefined", json!(null)),
        ("GPUsMonitorStatus = \"stale\"", json!(null)),
        ("Activity = \"Suspended\"", json!(0)),
        ("GPUsMonitorLost = \"GPU-aaaaaaaa\"", json!(0)),
    ] {
        let pool = pool(&[job(A, "600", more)]);
        assert_eq!((&pool["idle_jobs"], &pool["nodes"][0]["idle"]), (&json!([]), &idle), "{more}");
    }
    for more in ["IsDataSlot = true", "PartitionableSlot = true", "Activity = \"Idle\""] {
        assert_eq!(counts(&[job(A, "600", more)]), json!([1, 0, 0, 0, 0, false]), "{more}");
    }
}

#[test]
fn what_no_monitor_has_said_is_unknown() {
    let stock = format!("AssignedGPUs = \"{A}\"; JobId = \"1.0\"; DetectedGPUs = \"{A}, {B}\"");
    assert_eq!(counts(&[stock]), json!([2, 1, null, null, 0, true]));
    let counted = format!("TotalGPUs = 4; GPUs = 3; JobId = \"1.0\"; {OURS}");
    assert_eq!(counts(&[counted]), json!([4, 3, null, 0, 0, false]));
}

#[test]
fn a_sick_gpu_counts_where_no_slot_has_its_id() {
    let lost = format!("GPUsMonitorLost = \"{A},{A}-0000,CUDA0\"; {OURS}");
    assert_eq!(counts(&[format!("TotalGPUs = 2; {lost}")]), json!([2, 0, 0, 1, 0, true]));
    let listed = format!("AssignedGPUs = \"{B}\"; OfflineGPUs = \"{A}\"; {lost}");
    assert_eq!(counts(&[listed]), json!([2, 0, 0, 1, 1, true]));
}

#[test]
fn offline_gpus_are_trouble_only_if_they_are_sick_or_all_there_are() {
    let node =
        |offline| format!("DetectedGPUs = \"{A}, {B}\"; OfflineGPUs = \"{offline}\"; {OURS}");
    assert_eq!(counts(&[node(A.to_owned())]), json!([2, 0, 0, 0, 1, false]));
    assert_eq!(counts(&[node(format!("{A},{B}"))]), json!([2, 0, 0, 0, 2, true]));
}

#[test]
fn a_sick_gpu_has_its_own_reason_by_any_id_and_by_the_newest_slot() {
    for ids in [[A.to_owned(), format!("{B}-0000")], ["CUDA0", "CUDA1"].map(String::from)] {
        let sick = format!(
            "DetectedGPUs = \"{}\"; GPUsMonitorUpdated = 950; GPUsMonitorStatus = \"degraded\"; \
             GPUsMonitorLost = \"{A},{A}-0000,CUDA0\"; GPUsMonitorNeedsReset = \"{B},{B}-0000,CUDA1\"; \
             GPUsMonitorReason = \"{A}: it is gone|{B}: Xid 79|cannot write\"",
            ids.join(", ")
        );
        let found = pool(&[OURS.to_owned(), sick, OURS.to_owned()])["sick_gpus"].take();
        let gpu = |at: usize| json!([found[at]["id"], found[at]["state"], found[at]["reason"]]);
        assert_eq!(gpu(0), json!([ids[0], "lost", "it is gone"]));
        assert_eq!(gpu(1), json!([ids[1], "needs-reset", "Xid 79"]));
        assert!(found[2].is_null());
    }
}
