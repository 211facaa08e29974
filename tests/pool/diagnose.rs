//! `-diagnose` and `-table` beside a real startd.

use crate::fake::short_id;
use crate::pool::{Delivery, MONITOR, Monitor, Pool, User, Version};
use crate::switch::{SWITCH, assert_exits, switch};
use crate::work::*;
use serde_json::Value;

/// The exit code, and a line for each check that did not pass.
pub fn diagnose(pool: &Pool) -> (i32, String) {
    let output = pool.run(User::Condor, "condor_gpu_monitor -diagnose -json");
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    let checks =
        answer["checks"].as_array().unwrap().iter().filter(|check| check["result"] != "pass");
    let line = |check: &Value| {
        ["result", "check", "detail", "fix"].map(|key| check[key].as_str().unwrap()).join(": ")
    };
    (output.status.code().unwrap(), checks.map(line).collect::<Vec<_>>().join("\n"))
}

#[track_caller]
pub fn assert_fails_with(pool: &Pool, expected: &[&str]) {
    let (code, findings) = diagnose(pool);
    assert!(code == 3 && expected.iter().all(|text| findings.contains(text)), "{code}\n{findings}");
}

/// Checks the result of the check named `delivery`, the way that it names, and its fix.
#[track_caller]
fn assert_delivery(pool: &Pool, result: &str, way: &str, fix: &str) {
    wait_for_slot(pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let output = pool.run(User::Condor, "condor_gpu_monitor -diagnose -json");
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut checks = answer["checks"].as_array().unwrap().iter();
    let check = checks.find(|check| check["check"] == "delivery");
    let check = check.unwrap_or_else(|| panic!("no delivery check in {answer}"));
    let says = |key: &str, text: &str| {
        check[key].as_str().unwrap_or_default().to_lowercase().contains(&text.to_lowercase())
    };
    assert!(check["result"] == result && says("detail", way) && says("fix", fix), "{check}");
}

#[test]
fn delivery_by_ad_is_a_warning_that_names_its_cause() {
    for (pool, fix) in [
        (ours("gpu 0").delivery(Delivery::Ad), "STARTER_NESTED_SCRATCH"),
        (ours("gpu 0").version(Version::V23_9), "upgrade"),
        (with_arguments(ours("gpu 0"), "-delivery ad"), "-delivery ad"),
    ] {
        assert_delivery(&pool.start(), "warn", "by ad", fix);
    }
}

#[test]
fn a_later_list_of_job_attributes_is_a_warning() {
    let (_, findings) = diagnose(&ours("gpu 0").config("STARTD_JOB_ATTRS = ImageSize").start());
    assert_says(&findings, "add JobCurrentStartDate to STARTD_JOB_ATTRS");
}

/// This machine has no volumes to give, so the startd is not told.
#[test]
fn disk_limits_that_hide_the_figures_are_a_failure_that_names_its_cure() {
    let pool = ours("gpu 0").start();
    let limits = |more: &str| {
        let text = format!("STARTD_ENFORCE_DISK_LIMITS = true\n{more}");
        pool.write("/etc/condor/config.d/zzz.conf", &text)
    };
    limits("");
    assert_delivery(&pool, "pass", "by file", "");
    limits("STARTER_NESTED_SCRATCH = false");
    assert_delivery(&pool, "fail", "no monitor's figures", "set STARTER_NESTED_SCRATCH = true");
    assert_fails_with(&pool, &["STARTD_ENFORCE_DISK_LIMITS"]);
    limits("STARTER_NESTED_SCRATCH = false\nLVM_HIDE_MOUNT = false");
    assert_delivery(&pool, "warn", "by ad", "");
}

#[test]
fn a_sound_node_passes_and_the_table_shows_its_job() {
    let pool = ours("gpu 0\ngpu 1").start();
    assert_delivery(&pool, "pass", "by file", "");
    pool.submit("gpu 0 0.5 1234; mark loaded; hold 200", "");
    pool.wait_for_mark("loaded");
    assert_eq!(diagnose(&pool), (0, String::new()));
    let table = pool.sh(User::Submitter, "condor_gpu_monitor -once -table");
    let row = table.lines().find(|line| line.contains("slot1_1")).unwrap_or_default();
    assert_eq!(
        row.split_whitespace().collect::<Vec<_>>(),
        ["slot1_1", "50%", "1234", "job", "1.0", "submitter"],
        "{table}"
    );
}

#[test]
fn gpus_listed_by_hand_with_no_monitor() {
    let pool =
        Pool::builder().monitor(Monitor::None).world("gpu 0").listed_gpus(&short_id(0)).start();
    assert_fails_with(&pool, &["fail: config: GPUs are listed by hand", "90-gpu-monitor.conf"]);
}

#[test]
fn ids_by_index_without_cuda() {
    let pool = ours("gpu 0")
        .listed_gpus("CUDA0, GPU-12345678")
        .before_start("rm /pool/lib/libcuda*")
        .start();
    assert_fails_with(
        &pool,
        &[
            "fail: ids: CUDA0 can be matched",
            "cannot load CUDA",
            "match no GPU here, whose jobs get no figures: GPU-12345678",
        ],
    );
    let record = pool.wait_finished(pool.submit("gpu 0 0.5 700; hold 12", ""), 60);
    assert_eq!(record.get("GPUsMemoryUsage"), "700");
}

#[test]
fn a_reconfig_that_left_the_stock_monitor_running() {
    let pool = Pool::builder().monitor(Monitor::Stock).world("gpu 0").start();
    pool.copy_in(env!("CARGO_BIN_EXE_condor_gpu_monitor"), "/usr/bin/condor_gpu_monitor");
    assert_fails_with(&pool, &["fail: config: the stock monitor is configured"]);
    pool.write("/etc/condor/config.d/90.conf", "GPU_MONITOR = /usr/bin/condor_gpu_monitor\n");
    pool.sh(User::Root, "condor_reconfig");
    assert_fails_with(&pool, &["fail: monitor: nothing from this monitor", "-switch"]);
}

#[test]
fn the_sharing_bug_and_ignored_updates_of_23_9() {
    let pool =
        ours("gpu 0").version(Version::V23_9).config("GPU_DISCOVERY_EXTRA = -repeat 2").start();
    let count = "fail: count: the startd advertises 1 GPUs, and the configuration lists 2";
    assert_fails_with(&pool, &[count, "HTCONDOR-2678", "warn: updates: HTCondor 23.9.6 ignores"]);
}

#[test]
fn a_wrong_option_shows_in_the_slot_and_in_the_diagnosis() {
    let pool = with_arguments(ours("gpu 0"), "-intervall 5").start();
    wait_for_slot(
        &pool,
        "slot1",
        r#"GPUsMonitorStatus == "failed" && regexp("intervall", GPUsMonitorReason)"#,
    );
    assert_fails_with(&pool, &["fail: config: with '-intervall 5' it cannot start"]);
}

#[test]
fn a_killed_monitor_and_gpus_given_as_a_count() {
    let pool =
        ours("gpu 0").listed_gpus("1").config("STARTD_CRON_GPUs_MONITOR_PERIOD = 300").start();
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    pool.sh(User::Root, &format!("kill -9 {}", pool.monitor_pid().unwrap()));
    assert_fails_with(
        &pool,
        &["fail: monitor: it is not running", "warn: ids: the slots' GPUs have no ids"],
    );
}

/// A site's own line for a monitor that is called `MINE_MONITOR`.
fn monitor_of_the_site(program: &str) -> String {
    format!("use feature : Monitor(MINE, WaitForExit, 1, {program}, SUM:GPUs, PEAK:GPUsMemory)")
}

#[test]
fn a_monitor_of_another_name_is_found_with_its_metrics_and_its_files() {
    let line = monitor_of_the_site(MONITOR);
    let pool = ours("gpu 0")
        .without_template()
        .config("STARTD_CRON_MINE_MONITOR_ARGS = -log MonitorLog -prometheus /srv/gpu.prom")
        .before_start(&format!("echo '{line}' >/etc/condor/config.d/50-site.conf"))
        .start();
    wait_for_slot(&pool, "slot1", "GPUsMonitorStatus isnt undefined");
    let (_, findings) = diagnose(&pool);
    assert!(!findings.contains("fail:") && !findings.contains("MonitorLog"), "{findings}");
    assert_says(&findings, "as MINE_MONITOR, but without PEAK:GPUsEnergy jobs lack some figures");
    // Root could write it, and must try as the monitor's user, with all its groups.
    let as_root = "condor_gpu_monitor -diagnose";
    assert_exits(&pool, User::Root, as_root, 4, "cannot write /srv/gpu.prom: Permission denied");
    pool.sh(User::Root, "usermod -aG users condor; chgrp users /srv; chmod g+w /srv");
    assert_exits(&pool, User::Root, as_root, 4, "PASS files: the monitor can write /srv/gpu.prom");
}

#[test]
fn a_second_monitor_is_named_and_one_of_ours_doubles_nothing() {
    let site = "/etc/condor/config.d/95-site.conf";
    let started = std::time::Instant::now();
    let pool = ours("gpu 0\nload 0 1 1 100")
        .delivery(Delivery::Ad)
        .config("ADVERTISE_CMR_UPTIME_SECONDS = true")
        .before_start(&format!("echo '{}' >{site}", monitor_of_the_site(MONITOR)))
        .start();
    let says = |words: &str| {
        let reason = format!(r#"regexp("MINE_MONITOR, {words}", GPUsMonitorReason)"#);
        wait_for_slot(&pool, "slot1", &format!(r#"GPUsMonitorStatus == "degraded" && {reason}"#));
        assert_fails_with(&pool, &["2 GPU monitors", &format!("take MINE_MONITOR (set in {site}")]);
    };
    says("stands by");
    assert_exits(&pool, User::Root, SWITCH, 3, "2 GPU monitors are configured");
    wait_for_slot(&pool, "slot1", "UptimeGPUsSeconds > 18");
    assert!(pool.slot("slot1").number("UptimeGPUsSeconds") < Some(started.elapsed().as_secs_f64()));

    pool.write(site, "");
    assert_fails_with(&pool, &["the startd still runs 2 GPU monitors"]);
    switch(&pool);
    pool.write(site, &monitor_of_the_site("$(LIBEXEC)/condor_gpu_utilization"));
    pool.sh(User::Root, "condor_reconfig");
    says("is the stock one");
    pool.world.set("end 0 1");
    let record = pool.wait_finished(pool.submit("gpu 0 0.5 700; hold 12", ""), 60);
    assert!(record.number("GPUsMemoryUsage").is_some(), "{}", record.long());
    assert_eq!(record.get("GPUsUsage"), "undefined");
}

#[test]
fn gpus_in_a_resource_of_another_name() {
    let pool = ours("gpu 0").config(&format!("MACHINE_RESOURCE_Cards = {}", short_id(0))).start();
    let reason = r#"regexp("jobs that request Cards get no figures", GPUsMonitorReason)"#;
    wait_for_slot(&pool, "slot1", &format!(r#"GPUsMonitorStatus == "degraded" && {reason}"#));
    assert_fails_with(&pool, &["fail: resource: jobs that request Cards"]);
}
