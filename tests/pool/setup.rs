//! The shipped configuration.

use crate::fake::{short_id, uuid};
use crate::pool::{Pool, User, Version};
use crate::switch::{SWITCH, assert_exits, both_versions};
use crate::work::*;

fn startd_setting(pool: &Pool, name: &str) -> String {
    let value = pool.sh(User::Root, &format!("condor_config_val -subsystem STARTD {name}"));
    pool.slot("slot1").get(&value)
}

both_versions!(the_shipped_file_serves_a_node_that_detects_its_gpus_and_every_other_kind);
fn the_shipped_file_serves_a_node_that_detects_its_gpus_and_every_other_kind(version: Version) {
    let pool = ours("gpu 0").version(version).without_template().start();
    let work = Work::steady(&pool, 0.3, 1000, 20, "");
    work.assert_own_figures(&pool);
    assert!(pool.history(work.job).number("GPUsEnergyUsage") > Some(0.0));

    let own =
        "use feature : Monitor(GPUs, WaitForExit, 300, $(GPU_MONITOR), SUM:GPUs, PEAK:GPUsMemory)";
    let (template, listed) = ("use feature : GPUs", "MACHINE_RESOURCE_GPUs = CUDA0");
    let chosen = ("STARTD_CRON_JOBLIST = $CHOICE(KIND, a, b)", "KIND = 0");
    let twice = ("", "STARTD_CRON_JOBLIST = $(STARTD_CRON_JOBLIST) GPUs_MONITOR mine");
    let sites = [(template, ""), ("", template), (listed, ""), (own, ""), chosen, twice];
    for (before, after) in sites {
        pool.write("/etc/condor/config.d/50-site.conf", before);
        pool.write("/etc/condor/config.d/95-site.conf", after);
        let value = |daemon: &str, item: &str| {
            pool.sh(
                User::Root,
                &format!("condor_config_val -subsystem {daemon} STARTD_CRON_{item}"),
            )
        };
        assert_says(&value("STARTD", "JOBLIST"), "GPUs_MONITOR");
        assert_eq!(value("STARTD", "GPUs_MONITOR_EXECUTABLE"), crate::pool::MONITOR);
        assert_eq!(value("STARTD", "GPUs_MONITOR_PERIOD"), "10");
        assert_says(&value("STARTER", "GPUs_MONITOR_METRICS"), "PEAK:GPUsTimeline");
    }
}

both_versions!(the_shipped_file_gives_way_to_a_monitor_of_the_site_in_a_later_file);
fn the_shipped_file_gives_way_to_a_monitor_of_the_site_in_a_later_file(version: Version) {
    let site =
        "use feature : Monitor(SITE, WaitForExit, 10, $(GPU_MONITOR), SUM:GPUs,\tPEAK:GPUsMemory)
        STARTD_CRON_JOBLIST = $(STARTD_CRON_JOBLIST)\tother";
    let pool = ours("gpu 0").version(version).without_template().config(site).start();
    Work::steady(&pool, 0.3, 1000, 20, "").assert_own_figures(&pool);
    assert_exits(&pool, User::Root, SWITCH, 0, "as SITE_MONITOR. Its status is 'ok'.");
}

#[test]
fn with_the_template_after_the_shipped_file_a_job_gets_all_its_figures() {
    let pool = ours("gpu 0").without_template().config("use feature : GPUs").start();
    let record = pool.wait_finished(pool.submit("gpu 0 0.5 700; hold 8", ""), 60);
    assert!(record.number("GPUsEnergyUsage") > Some(0.0), "{}", record.long());
    assert_eq!(crate::diagnose::diagnose(&pool), (0, String::new()));
}

#[test]
fn on_a_node_with_no_gpu_the_shipped_file_changes_nothing() {
    let pool = ours("").version(Version::V23_9).without_template().default_intervals();
    let pool = pool.monitor_cannot_start().start();
    assert_exits(&pool, User::Root, SWITCH, 0, "The startd has no GPUs, so it runs no monitor.");
    assert_eq!(pool.monitor_pid(), None);
    assert_eq!(startd_setting(&pool, "UPDATE_INTERVAL"), "300");
    assert!(!pool.log("StartLog").contains("CONDITION"));
}

#[test]
fn gpus_listed_by_hand() {
    let ids = format!("{}, {}", short_id(0), uuid(1));
    let pool =
        ours("gpu 0\ngpu 1").without_template().listed_gpus(&ids).default_intervals().start();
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
    Work::steady(&pool, 0.5, 2000, 125, "").outcome(&pool).assert_true();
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
fn options_that_cannot_work_under_a_startd_reach_the_collector_at_once_and_do_not_load_it() {
    let pool = ours("gpu 0").default_intervals().count_collector_updates();
    let pool = pool.config("STARTD_CRON_GPUs_MONITOR_PERIOD = 1").start();
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let mut monitor = pool.monitor_pid();
    for arguments in ["-interval 0", "-json", "-switch", "-once"] {
        let setting = format!("STARTD_CRON_GPUs_MONITOR_ARGS = {arguments}");
        pool.write("/etc/condor/config.d/zzz.conf", &setting);
        pool.sh(User::Root, "condor_reconfig -startd");
        // The reconfig's own update of the collector is over before the first refusal.
        if let Some(monitor) = monitor.take() {
            pool.sh(User::Root, &format!("sleep 10; kill -9 {monitor}"));
        }
        let option = arguments.split(' ').next().unwrap();
        let reason = format!(r#"regexp("bad arguments: .*{option}", GPUsMonitorReason)"#);
        wait_for_slot(&pool, "slot1", &format!(r#"GPUsMonitorStatus == "failed" && {reason}"#));
    }
    let updates = pool.collector_updates();
    std::thread::sleep(std::time::Duration::from_secs(15));
    assert!(pool.collector_updates() <= updates + 2, "{}", pool.log("StartLog"));
}
