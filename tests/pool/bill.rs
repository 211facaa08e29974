//! `-report -csv` over two schedds, whose histories are written by hand.

use crate::fake::short_id;
use crate::pool::{Monitor, PATIENCE, Pool, User, Version};
use crate::work::*;
use serde_json::{Value, json};

/// Like a schedd of 23.9 with a long history, it gives a remote reader only the newest records.
const SECOND_SCHEDD: &str = "JOB_EPOCH_HISTORY = $(SPOOL)/epoch_history
    SECOND = $(SCHEDD)
    SECOND_ARGS = -local-name SECOND
    SECOND.SCHEDD_NAME = second@localhost
    SECOND.SCHEDD_LOG = $(LOG)/SecondLog
    SECOND.SPOOL = /var/spool/condor/second
    SECOND.SCHEDD_ADDRESS_FILE = $(LOG)/.second_address
    SECOND.SCHEDD_DAEMON_AD_FILE = $(LOG)/.second_ad
    SECOND.HISTORY_HELPER_MAX_HISTORY = 1
    DAEMON_LIST = $(DAEMON_LIST) SECOND
    DC_DAEMON_LIST = + SECOND";
/// 2025-11-01, in UTC.
const NOVEMBER: i64 = 1_761_955_200;

/// A run on one GPU, half busy, between these hours from then.
fn epoch(cluster: u32, [from, to]: [i64; 2], more: &str) -> String {
    let [start, end] = [from, to].map(|hours| NOVEMBER + 3600 * hours);
    format!(
        "ClusterId = {cluster}\nProcId = 0\nOwner = \"alice\"\nJobStatus = 2\nGPUsProvisioned = 1\n\
         JobCurrentStartDate = {start}\nExitCode = 0\nGPUsUsage = 0.5\nGPUsAverageUsage = 0.5\n\
         GPUsHeldUsage = 1\nGPUsEnergyUsage = 3600000\nGPUsStalledUsage = 0.0\n{more}\nEpochWriteDate = {end}\n\
         *** EPOCH ClusterId={cluster} ProcId=0 RunInstanceId=0 Owner=\"x\" CurrentTime={end}\n"
    )
}

/// The rows as Python's reader has them, and stderr.
#[track_caller]
fn bill(pool: &Pool, arguments: &str, exit: i32) -> (Vec<Value>, String) {
    let read = "import csv, json, sys; print(json.dumps(list(csv.DictReader(sys.stdin))))";
    let command = format!(
        "set -o pipefail; condor_gpu_monitor -report -csv {arguments} | python3 -c '{read}'"
    );
    let [stdout, stderr] = run_expecting(pool, &command, exit);
    (serde_json::from_str(&stdout).unwrap(), stderr)
}

fn sum(rows: &[Value], name: &str) -> f64 {
    rows.iter().map(|row| row[name].as_str().unwrap().parse().unwrap_or(0.0)).sum()
}

fn a_month_on_two_schedds(version: Version) {
    let pool = Pool::builder().version(version).monitor(Monitor::None).world("gpu 0");
    let pool = pool
        .config(SECOND_SCHEDD)
        .before_start("install -d -o condor /var/spool/condor/second")
        .start();
    pool.wait_until("both schedds", PATIENCE, || {
        pool.query("condor_status -schedd").get("Name").lines().count() == 2
    });
    assert_says(&bill(&pool, "-month 2025-11", 4).1, "records begin only at");
    let here = format!("RemoteHost = \"slot1_1@localhost\"\nAssignedGPUs = \"{}\"", short_id(0));
    let first = [
        epoch(1, [-100, -90], ""),
        epoch(
            2,
            [-10, 30],
            &format!("AcctGroup = \"Physics.CMS\"\nProjectName = \"=1+1,\\\"x\"\n{here}"),
        ),
        epoch(
            3,
            [40, 48],
            "AccountingGroup = \"physics.cms.bob\"\nMachineAttrGPUs_DeviceName0 = \"L4\"",
        ),
        epoch(4, [716, 730], "AccountingGroup = \"bob\"\nAcctGroupUser = \"bob\""),
    ];
    let second = [
        epoch(1, [-50, -49], ""),
        epoch(2, [20, 26], "AcctGroup = \"bio\""),
        epoch(3, [800, 801], ""),
    ];
    pool.write("/var/spool/condor/epoch_history", &first.concat());
    pool.write("/var/spool/condor/second/epoch_history", &second.concat());

    let held = |key: &str, more: &str| {
        let (rows, _) = bill(&pool, &format!("-by {key} -month 2025-11 {more}"), 0);
        Value::from_iter(rows.iter().map(|row| json!([row[key], row["gpu_hours_held"]])))
    };
    assert_eq!(held("user", ""), json!([["alice", "42.0"]]));
    assert_eq!(
        held("group", "-global"),
        json!([["physics.cms", "38.0"], ["bio", "6.0"], ["", "4.0"]])
    );
    assert_eq!(held("project", ""), json!([["'=1+1,\"x", "30.0"], ["", "12.0"]]));
    assert_eq!(held("model", ""), json!([["NVIDIA H100", "30.0"], ["L4", "8.0"], ["", "4.0"]]));
    assert_eq!(
        held("user", "-name second@localhost -name SECOND@localhost"),
        json!([["alice", "6.0"]])
    );
    let screen = report(&pool, "-by group -global -month 2025-11");
    println!("{screen}");
    assert_says(&screen, "physics.cms 2 38.0 19.0 19.0 0 1.75");
    assert_says(&screen, "2.0 alice on second@localhost 1 6.00");
    assert_eq!(
        report_json(&pool, "-name second@localhost 2.0")["runs"][0]["seconds"],
        6.0 * 3600.0
    );

    // The columns are the JSON's, and the days add up to the month.
    let whole = report_json(&pool, "-by group -global -month 2025-11");
    let edges = ["2025-11-01", "2025-11-02", "2025-11-03", "'2025-11-30 22:00'", "2025-12-01"];
    let day = |it: &[&str]| {
        bill(&pool, &format!("-by group -global -since {} -until {}", it[0], it[1]), 0).0
    };
    let days = Vec::from_iter(edges.windows(2).flat_map(day));
    let names = |row: &Value| Vec::from_iter(row.as_object().unwrap().keys().cloned());
    let mut expected = [names(&whole["groups"][0]), vec!["since".into(), "until".into()]].concat();
    expected.sort();
    assert_eq!((names(&days[0]), &whole["complete"]), (expected, &json!(true)));
    for name in names(&whole["total"]) {
        assert_near(whole["total"][&name].as_f64(), sum(&days, &name), 1e-5);
    }

    let (rows, complaint) = bill(&pool, "-global -month 2025-10", 4);
    assert_eq!(sum(&rows, "gpu_hours_held"), 21.0);
    assert_says(&complaint, "second@localhost: HTCondor's records begin only at 2025-10-29 23:00");

    // Killed with its master stopped, a schedd stays in the collector's list.
    pool.sh(User::Root, "pkill -STOP -x condor_master; pkill -KILL -f '^condor_schedd.*SECOND'");
    let (rows, complaint) = bill(&pool, "-global -month 2025-11", 4);
    assert_eq!(sum(&rows, "gpu_hours_held"), 42.0);
    assert_says(&complaint, "jobs of the schedd second@localhost are missing");
    assert_says(
        &report(&pool, "-global -month 2025-11"),
        "INCOMPLETE: Some or all jobs of the schedd second",
    );
    assert_eq!(report_json(&pool, "-global -month 2025-11")["complete"], false);
    assert!(bill(&pool, "-name second@localhost", 3).0.is_empty());
    pool.sh(User::Root, "pkill -KILL -x condor_schedd");
    assert_says(&bill(&pool, "-global -month 2025-11", 4).1, "This host's schedd does not answer");
}

#[test]
fn a_month_on_two_schedds_of_25() {
    a_month_on_two_schedds(Version::V25);
}

#[test]
fn a_month_on_two_schedds_of_23_9() {
    a_month_on_two_schedds(Version::V23_9);
}
