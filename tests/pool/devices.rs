//! Each id form and slot kind, with the real `condor_gpu_discovery`.

use crate::pool::{Delivery, PATIENCE, Version};
use crate::work::*;

const TWO_REVERSED: &str = "gpu 0\ngpu 1\ncuda-order reverse";

/// The slots' own figures come from the device ads alone, so they show whether the ids match.
fn two_jobs_on_two_gpus(discovery: &str, id_start: &str, slots: &str, version: Version) {
    let config = format!("GPU_DISCOVERY_EXTRA = {discovery}\n{slots}");
    // The ids reach the monitor by another route with each delivery, so each form takes both.
    let delivery = if slots.is_empty() { Delivery::File } else { Delivery::Ad };
    let pool = ours(TWO_REVERSED).version(version).delivery(delivery).config(&config).start();
    let works = [Work::steady(&pool, 0.8, 9000, 40, ""), Work::steady(&pool, 0.2, 1500, 40, "")];
    for (work, peak) in works.iter().zip([9000, 1500]) {
        pool.wait_running(work.job);
        let slot = pool.queued(work.job).get("splitSlotName(RemoteHost)[0]");
        let expected = format!("DeviceGPUsMemoryPeakUsage == {peak} && DeviceGPUsAverageUsage > 0");
        wait_for_slot(&pool, &slot, &expected);
        assert!(pool.slot(&slot).get("AssignedGPUs").starts_with(id_start));
    }
    if slots.is_empty() {
        let machine = "GPUsUsage > 0.98 && GPUsUsage < 1.02 && GPUsMemoryUsage == 9000 && GPUsPowerWatts == 300";
        wait_for_slot(&pool, "slot1", machine);
    }
    works.iter().for_each(|work| work.assert_own_figures(&pool));
    pool.assert_startd_never_died();
}

macro_rules! id_forms {
    ($($name:ident: $($argument:expr),+;)+) => {
        $(#[test]
        fn $name() {
            two_jobs_on_two_gpus($($argument),+);
        })+
    };
}

id_forms! {
    short_uuids_on_dynamic_slots: "", "GPU-a0c0de", "", Version::V25;
    short_uuids_on_static_slots: "", "GPU-a0c0de", STATIC_SLOTS, Version::V25;
    full_uuids_on_dynamic_slots: "-uuid", "GPU-a0c0de", "", Version::V25;
    full_uuids_on_static_slots: "-uuid", "GPU-a0c0de", STATIC_SLOTS, Version::V25;
    ordinals_on_dynamic_slots: "-by-index", "CUDA", "", Version::V25;
    ordinals_on_static_slots: "-by-index", "CUDA", STATIC_SLOTS, Version::V25;
    htcondor_23_9: "", "GPU-a0c0de", "", Version::V23_9;
}

both_ways!(two_mig_instances_and_a_whole_gpu_each_have_their_own_figures);
fn two_mig_instances_and_a_whole_gpu_each_have_their_own_figures(delivery: Delivery) {
    let pool = ours("gpu 0\ngpu 1\nmig 1 2").delivery(delivery).default_intervals().start();
    let works = [(0.8, 9000), (0.2, 1500), (0.5, 4000)]
        .map(|(usage, mib)| Work::steady(&pool, usage, mib, 40, ""));
    works.iter().for_each(|work| work.assert_own_figures(&pool));
    let assigned = pool.query("condor_history").get("AssignedGPUs");
    assert_eq!(assigned.matches("MIG-").count(), 2, "{assigned}");
}

#[test]
fn an_a100_instance_gives_memory_and_no_usage() {
    let pool = ours("gpu 0 arch=ampere\nmig 0 2").start();
    let job = pool.submit("gpu 0 0.7 3000; hold 20", "");
    wait_for_slot(
        &pool,
        "slot1",
        r#"GPUsMonitorStatus == "ok" && regexp("no usage.*Hopper", GPUsMonitorReason)"#,
    );
    let record = pool.wait_finished(job, PATIENCE);
    assert_eq!(record.get("GPUsMemoryUsage"), "3000");
    assert_eq!([record.get("GPUsAverageUsage"), record.get("GPUsUsage")], ["undefined"; 2]);
}
