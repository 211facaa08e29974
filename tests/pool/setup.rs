//! The shipped configuration, and the switch-over that the docs describe.

use crate::fake::{short_id, uuid};
use crate::pool::{Monitor, PATIENCE, Pool, User, Version};
use crate::work::*;

fn startd_setting(pool: &Pool, name: &str) -> String {
    let value = pool.sh(User::Root, &format!("condor_config_val -subsystem STARTD {name}"));
    pool.slot("slot1").get(&value)
}

#[test]
fn switching_over_from_the_stock_monitor() {
    let pool = Pool::builder().monitor(Monitor::Stock).world("gpu 0").start();
    let running = pool.submit("gpu 0 0.9 20000; hold 25", "");
    pool.wait_running(running);
    let startd = pool.startd_pid();
    pool.copy_in(env!("CARGO_BIN_EXE_condor_gpu_monitor"), "/usr/bin/condor_gpu_monitor");
    let config = concat!(env!("CARGO_MANIFEST_DIR"), "/condor-config/90-gpu-monitor.conf");
    pool.copy_in(config, "/etc/condor/config.d/90-gpu-monitor.conf");
    pool.sh(User::Root, "condor_restart -peaceful -startd");

    assert_eq!(pool.wait_finished(running, PATIENCE).get("NumJobStarts"), "1");
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    assert_ne!(pool.startd_pid(), startd);
    Work::steady(&pool, 0.3, 1000, 40, "").assert_own_figures(&pool);
    assert_eq!(pool.slot("slot1").number("DeviceGPUsMemoryPeakUsage"), Some(1000.0));
    assert_eq!(startd_setting(&pool, "STARTD_CRON_GPUs_MONITOR_PERIOD"), "10");
}

#[test]
fn gpus_listed_by_hand() {
    let pool = Pool::builder()
        .monitor(Monitor::None)
        .world("gpu 0\ngpu 1")
        .listed_gpus(&format!("{}, {}", short_id(0), uuid(1)))
        .config_file("90-gpu-monitor-manual.conf")
        .default_intervals()
        .start();
    let works = [Work::steady(&pool, 0.7, 5000, 40, ""), Work::steady(&pool, 0.1, 200, 40, "")];
    works.iter().for_each(|work| work.assert_own_figures(&pool));
    assert!(pool.history(works[0].job).number("GPUsEnergyUsage") > Some(0.0));
    assert_eq!(startd_setting(&pool, "STARTD_CRON_GPUs_MONITOR_PERIOD"), "10");
    assert_eq!(startd_setting(&pool, "UPDATE_INTERVAL"), "300");
}

#[test]
fn on_23_9_the_shipped_config_gets_figures_to_a_job_of_over_a_minute() {
    let pool = ours("gpu 0").version(Version::V23_9).default_intervals().start();
    assert_eq!(startd_setting(&pool, "UPDATE_INTERVAL"), "60");
    Work::steady(&pool, 0.5, 2000, 125, "").assert_own_figures(&pool);
}

#[test]
fn simulated_gpus_match_those_of_condor_gpu_discovery() {
    let pool = with_arguments(ours(""), "-simulate")
        .config("GPU_DISCOVERY_EXTRA = -simulate:1,2")
        .config(STATIC_SLOTS)
        .start();
    wait_for_slot(&pool, "slot1", "GPUsMonitorSimulated && DeviceGPUsMemoryPeakUsage == 768");
    wait_for_slot(&pool, "slot2", "GPUsMonitorSimulated && DeviceGPUsMemoryPeakUsage == 384");
}

#[test]
fn options_that_cannot_work_under_a_startd_show_in_the_slot() {
    for (arguments, named) in [("-interval 0", "interval"), ("-json", "-json")] {
        let pool = with_arguments(ours("gpu 0"), arguments).start();
        let reason = format!(r#"regexp("bad arguments: .*{named}", GPUsMonitorReason)"#);
        wait_for_slot(&pool, "slot1", &format!(r#"GPUsMonitorStatus == "failed" && {reason}"#));
        pool.assert_startd_never_died();
    }
}
