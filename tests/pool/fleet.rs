//! `-pool`, and running jobs as the collector has them.

use crate::fake::short_id;
use crate::pool::{PATIENCE, Pool, User, Version};
use crate::work::*;
use serde_json::{Value, json};

#[track_caller]
pub fn fleet(pool: &Pool, arguments: &str, exit: i32) -> String {
    run_expecting(pool, &format!("condor_gpu_monitor -pool {arguments}"), exit).concat()
}

#[track_caller]
pub fn fleet_json(pool: &Pool, arguments: &str, exit: i32) -> Value {
    serde_json::from_str(&fleet(pool, &format!("{arguments} -json"), exit)).unwrap()
}

fn counts(node: &Value) -> Value {
    ["gpus", "held", "idle", "sick", "offline"].iter().map(|name| node[name].clone()).collect()
}

/// The query that the manual gives for nodes in trouble.
fn nodes_in_trouble(pool: &Pool) -> String {
    let manual = include_str!("../../docs/troubleshooting.md");
    let query = &manual[manual.find("condor_status -constraint").unwrap()..];
    pool.sh(User::Submitter, query.split("```").next().unwrap())
}

/// A node with the stock monitor, and one without GPUs.
const OTHER_NODES: &str = r#"for node in 'aaa 2' 'cpu 0'; do
    set -- $node
    printf 'MyType = "Machine"\nName = "slot1@%s"\nMachine = "%s"\nSlotID = 1\nRequirements = false\n' $1 $1
    printf 'MyAddress = "<127.0.0.1:1>"\nTotalGPUs = %s\nTotalSlotGPUs = %s\n\n' $2 $2
done | condor_advertise -multiple UPDATE_STARTD_AD"#;

fn the_fleet_shows_idle_jobs_and_sick_gpus(version: Version) {
    let pool = with_arguments(ours(&gpus(3)).version(version), "-interval 1s -heartbeat 3s");
    let pool = pool.config_file("policies/95-offline-unhealthy-gpus.conf").start();
    let busy = pool.submit("gpu 0 0.5 100; hold 600", "");
    pool.wait_running(busy);
    let idle = pool.submit("gpu 0 0 100; hold 600", "");
    wait_for_slot(&pool, "slot1_2", "GPUsIdleSeconds >= 12");
    wait_for_slot(&pool, "slot1_1", "GPUsIdleSeconds == 0");

    let all = fleet_json(&pool, "", 0);
    assert_eq!(counts(&all["nodes"][0]), json!([3, 2, 1, 0, 0]));
    assert_eq!(all["nodes"][0]["monitor_version"], env!("CARGO_PKG_VERSION"));
    let row = format!("{}.0 submitter@localhost slot1_2@localhost", idle.0);
    assert_says(&fleet(&pool, "", 0), &row);
    assert_says(&fleet(&pool, "-idle 12s", 4), &row);
    let listed = fleet_json(&pool, "127.0.0.1 -idle 12s", 4)["idle_jobs"].take();
    assert_eq!((&listed[0]["schedd"], &listed[1]), (&json!("localhost"), &json!(null)));
    assert!(listed[0]["age_seconds"].is_number(), "{listed}");
    assert_says(&fleet(&pool, "-idle 1h", 0), "No job is known to have been idle for 1h 00m.");
    assert_eq!(nodes_in_trouble(&pool), "");

    pool.sh(User::Submitter, "condor_rm -all");
    (0..3).for_each(|gpu| pool.world.set(&format!("gpu {gpu} recovery=1")));
    wait_for_slot(&pool, "slot1", r#"size(split(OfflineGPUs, ",")) >= 3 && NumDynamicSlots == 0"#);
    assert_says(&nodes_in_trouble(&pool), "localhost degraded");
    pool.sh(User::Root, OTHER_NODES);
    pool.wait_until("their ads", PATIENCE, || {
        pool.query("condor_status slot1@cpu").get("SlotID") == "1"
    });
    let all = fleet_json(&pool, "", 4);
    let nodes = Vec::from_iter(all["nodes"].as_array().unwrap().iter().map(counts));
    assert_eq!(json!(nodes), json!([[3, 0, 0, 3, 3], [2, 0, 0, null, 0]]));
    let screen = fleet(&pool, "", 4);
    println!("{screen}");
    let reason = all["sick_gpus"][2]["reason"].as_str().unwrap();
    assert_says(&screen, &format!("{} localhost needs-reset, offline {reason}", short_id(2)));
    assert_says(&screen, "! aaa none - 2 0 0 - 0");
    assert_says(&fleet(&pool, "127.0.0.1:1", 3), "condor_status says");
}

#[test]
fn the_fleet_on_25() {
    the_fleet_shows_idle_jobs_and_sick_gpus(Version::V25);
}

#[test]
fn the_fleet_on_23_9() {
    the_fleet_shows_idle_jobs_and_sick_gpus(Version::V23_9);
}

#[test]
fn running_jobs_count_by_their_last_figures_however_old() {
    // With this heartbeat, figures are current for half a minute. The collector's stay for five.
    let pool = with_arguments(ours(&gpus(4)), "-interval 1s -heartbeat 1s");
    let pool = pool.default_intervals().start();
    pool.submit_all(&["gpu 0 0.5 100; hold 600"; 4], "");
    let count = |how: &str, constraint: &str| {
        let query = format!("condor_status {how} -constraint '{constraint}' -af Name");
        pool.sh(User::Submitter, &query).lines().count()
    };
    let has_figures = "GPUsUsage > 0 && GPUsJobUpdated > JobStart + 20";
    pool.wait_until("figures", PATIENCE, || count(crate::pool::DIRECT, has_figures) == 4);
    pool.sh(User::Root, "condor_reconfig -startd");
    let has_old_ones = format!("{has_figures} && !GPUsJobFiguresCurrent");
    pool.wait_until("old figures", PATIENCE, || count("", &has_old_ones) == 4);
    let covered = "GPUsJobUpdated - JobStart";
    let covered = (1..=4).map(|it| pool.slot(&format!("slot1_{it}")).number(covered).unwrap());
    let (covered, total) = (covered.sum::<f64>(), report_json(&pool, "")["total"].take());
    let seconds = |name: &str| total[name].as_f64().map(|hours| hours * 3600.0);
    assert_near(seconds("gpu_hours_used"), 0.5 * covered, 0.1 * covered);
    let measured =
        seconds("gpu_hours_held").unwrap() - seconds("gpu_hours_without_figures").unwrap();
    assert_near(Some(measured), covered, 4.0 * 3.0);
}

#[test]
fn a_running_jobs_screen_says_that_it_has_stopped_working() {
    let pool = with_arguments(ours("gpu 0"), "-recent 1min").default_intervals().start();
    let job = pool.submit("gpu 0 1 100; hold 15; gpu 0 0 100; mark idle; hold 600", "");
    pool.wait_for_mark("idle");
    let id = format!("{}.0", job.0);
    let is_idle = || {
        Some(report_json(&pool, &id)["runs"][0].take())
            .filter(|run| run["idle_seconds"].as_f64() >= Some(60.0))
    };
    assert_near(
        pool.wait_for("the idle time", PATIENCE, is_idle)["recent_usage"].as_f64(),
        0.0,
        0.03,
    );
    let screen = report(&pool, &id);
    println!("{screen}");
    assert_says(&screen, "Recently [.......................");
    assert_says(&screen, "Idle since 1m ");
}
