//! `-switch`, under a startd whose jobs run on.

use crate::diagnose::{assert_fails_with, diagnose};
use crate::pool::{BUILT_MONITOR, MONITOR, Monitor, PATIENCE, Pool, User, Version, last_release};
use crate::work::*;
use std::time::Instant;

pub const SWITCH: &str = "condor_gpu_monitor -switch";
const CONFIG_D: &str = "/etc/condor/config.d";
const LOCK: &str = "/var/log/condor/.condor_gpu_monitor.lock";
const ARGS: &str = "STARTD_CRON_GPUs_MONITOR_ARGS";

macro_rules! both_versions {
    ($name:ident) => {
        mod $name {
            #[test]
            fn on_25() {
                super::$name(crate::pool::Version::V25);
            }

            #[test]
            fn on_23_9() {
                super::$name(crate::pool::Version::V23_9);
            }
        }
    };
}
pub(crate) use both_versions;

#[track_caller]
pub fn switch(pool: &Pool) {
    assert_says(&pool.sh(User::Root, SWITCH), "Its status is 'ok'.");
}

#[track_caller]
pub fn assert_exits(pool: &Pool, user: User, command: &str, code: i32, words: &str) {
    let output = pool.run(user, command);
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{said}");
    assert_says(&said, words);
}

fn install_the_new_program(pool: &Pool) {
    pool.copy_in(BUILT_MONITOR, &format!("{MONITOR}.new"));
    pool.sh(User::Root, &format!("mv {MONITOR}.new {MONITOR}"));
}

fn configuration_of_the_last_release() -> String {
    let mut git = std::process::Command::new("git");
    let output = git.args(["show", "4307446:condor-config/90-gpu-monitor.conf"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn files_of_the_switch(pool: &Pool) -> String {
    pool.sh(User::Root, &format!("ls -A {CONFIG_D} | sed -En '/^(99-|\\.)gpu-monitor/p'"))
}

both_versions!(from_the_stock_monitor_and_back);
fn from_the_stock_monitor_and_back(version: Version) {
    // This file is read after all of config.d.
    let site = "printf '%s\\n' 'use feature : StartdCronContinuous(site, /bin/sleep, 9999)' \
        'STARTD_CRON_JOBLIST = site GPUs_MONITOR' >/etc/condor/condor_config.local";
    let pool = Pool::builder().version(version).monitor(Monitor::Stock).world(&gpus(2));
    let pool = pool.config("ADVERTISE_CMR_UPTIME_SECONDS = true").before_start(site).start();
    let others = || (pool.startd_pid(), pool.sh(User::Root, "pgrep -xf 'site 9999'"));
    let (lighter, end) = (until("lighter"), until("end"));
    let early =
        pool.submit(&format!("gpu 0 0.9 9000; {lighter}; gpu 0 0.3 1000; mark light; {end}"), "");
    pool.wait_until("the stock monitor's figures", PATIENCE, || {
        pool.queued(early).get("GPUsMemoryUsage >= 9000") == "true"
    });
    pool.write("/pool/marks/lighter", "");
    pool.wait_for_mark("light");
    std::thread::sleep(std::time::Duration::from_secs(3));

    let (before, switched) = (others(), Instant::now());
    install_the_new_program(&pool);
    let config = concat!(env!("CARGO_MANIFEST_DIR"), "/condor-config/90-gpu-monitor.conf");
    pool.copy_in(config, &format!("{CONFIG_D}/90-gpu-monitor.conf"));
    assert_fails_with(&pool, &["fail: monitor: nothing from this monitor", SWITCH]);
    pool.sh(User::Root, &format!("umask 077; {SWITCH}"));
    let late = pool.submit(&format!("gpu 0 0.5 2000; {}", until("end-late")), "");
    wait_for_slot(&pool, "slot1_1", "GPUsMemoryUsage == 1000 && UptimeGPUsSeconds > 3");
    let slot = pool.slot("slot1_1");
    assert_eq!(slot.number("DeviceGPUsMemoryPeakUsage"), Some(1000.0));
    assert!(slot.number("UptimeGPUsSeconds") < Some(0.3 * switched.elapsed().as_secs_f64() + 1.0));
    pool.write("/pool/marks/end", "");
    let record = pool.wait_finished(early, PATIENCE);
    assert_near(record.number("GPUsAverageUsage"), 0.3, USAGE_TOLERANCE);
    let rest = ["GPUsUsage", "GPUsMemoryUsage", "NumJobStarts"].map(|name| record.get(name));
    assert_eq!(rest, ["undefined", "1000", "1"]);

    pool.wait_until("our figures", PATIENCE, || pool.queued(late).number("GPUsUsage").is_some());
    pool.sh(User::Root, &format!("kill -STOP {}", pool.monitor_pid().unwrap()));
    let back = format!("umask 077; {SWITCH} stock");
    assert_says(&pool.sh(User::Root, &back), "That is the stock monitor");
    let stock = pool.monitor_pid();
    pool.sh(User::Root, &back);
    assert_eq!(pool.monitor_pid(), stock);
    assert_eq!(files_of_the_switch(&pool), "99-gpu-monitor-stock.conf");
    assert_fails_with(&pool, &["the stock monitor is configured", "99-gpu-monitor-stock.conf"]);
    wait_for_slot(&pool, "slot1", "GPUsMonitorStatus is undefined && UptimeGPUsSeconds > 0");
    let last = pool.submit("gpu 0 0.6 3000; hold 33", "");
    pool.wait_finished(last, PATIENCE);
    pool.write("/pool/marks/end-late", "");
    let record = pool.wait_finished(late, PATIENCE);
    assert_eq!(["GPUsUsage", "NumJobStarts"].map(|name| record.get(name)), ["undefined", "1"]);
    let run = report_json(&pool, &format!("{}.0", late.0))["runs"][0].take();
    assert!(
        run["attribution"] == "device" || run["memory_mib"].as_u64().is_none_or(|it| it == 2000),
        "{run}"
    );
    let record = pool.history(last);
    // The stock monitor reports every 10 s, so that much of the job's work can be missing.
    assert_near(record.number("GPUsAverageUsage"), 0.6, 0.6 * 12.0 / 33.0);
    assert!(record.number("GPUsMemoryUsage") >= Some(3000.0), "{}", record.long());

    // Now the state file has tags that the startd has forgotten.
    switch(&pool);
    Work::steady(&pool, 0.2, 700, 15, "").assert_own_figures(&pool);
    assert_eq!((others(), files_of_the_switch(&pool)), (before, String::new()));
}

both_versions!(an_upgrade_new_arguments_and_interruptions_cost_a_job_nothing);
fn an_upgrade_new_arguments_and_interruptions_cost_a_job_nothing(version: Version) {
    let pool = Pool::builder().world("gpu 0").version(version).program(last_release());
    let pool = pool.config(&configuration_of_the_last_release()).start();
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let script =
        format!("gpu 0 0.5 9000; hold 12; gpu 0 0.5 1000; hold 3; mark low; {}", until("end"));
    let job = pool.submit(&script, "");
    pool.wait_for_mark("low");
    install_the_new_program(&pool);
    switch(&pool);
    // Only the new program sets the first, and only the startd's old totals have the second.
    let upgraded = "GPUsMemoryAtLeast isnt undefined && DeviceGPUsMemoryPeakUsage == 9000";
    wait_for_slot(&pool, "slot1_1", upgraded);

    pool.write(&format!("{CONFIG_D}/zz-args.conf"), &format!("{ARGS} = -log $(LOG)/GPUMonitorLog"));
    pool.sh(User::Root, &format!("{SWITCH} & {SWITCH} && wait $!"));
    assert_says(&pool.log("GPUMonitorLog"), "status ok");

    // This tool signals the switch that runs it, as soon as the startd has the passing file.
    let tool = r#"#!/bin/sh
        /usr/bin/condor_config_val "$@" || exit
        case $* in -address*GPU_MONITOR_SWITCH)
            [ ! -e /etc/condor/config.d/99-gpu-monitor-switch.conf ] || kill -$SIGNAL $PPID
        esac"#;
    pool.write("/pool/condor_config_val", tool);
    pool.sh(User::Root, "chmod +x /pool/condor_config_val");
    let interrupt =
        |signal| pool.run(User::Root, &format!("SIGNAL={signal} PATH=/pool:$PATH {SWITCH}"));
    for signal in ["INT", "HUP"] {
        let old = pool.monitor_pid();
        interrupt(signal);
        assert!(![None, old].contains(&pool.monitor_pid()));
        assert_eq!(files_of_the_switch(&pool), "");
    }
    // The second one has the startd replace the cron job, as a switch from the stock monitor does.
    interrupt("KILL");
    let old = pool.monitor_pid();
    interrupt("KILL");
    pool.wait_until("a monitor", PATIENCE, || ![None, old].contains(&pool.monitor_pid()));
    wait_in_startd(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    assert_says(&diagnose(&pool).1, "99-gpu-monitor-switch.conf is still there");
    switch(&pool);
    assert!(!diagnose(&pool).1.contains(": switch: "), "{:?}", diagnose(&pool));

    wait_for_slot(&pool, "slot1_1", "GPUsUsage isnt undefined");
    pool.wait_until("the job's figures", PATIENCE, || {
        pool.queued(job).number("GPUsUsage").is_some()
    });
    pool.write("/pool/marks/end", "");
    let record = pool.wait_finished(job, PATIENCE);
    assert_near(record.number("GPUsUsage"), 0.5, USAGE_TOLERANCE);
    assert_eq!([record.get("GPUsMemoryUsage"), record.get("NumJobStarts")], ["9000", "1"]);
}

#[test]
fn it_refuses_what_cannot_work_and_starts_a_program_that_was_missing() {
    let pool = ours("gpu 0").config("GPU_MONITOR = /opt/condor_gpu_monitor");
    let pool = pool.monitor_cannot_start().start();
    let refuses = |user, words| assert_exits(&pool, user, SWITCH, 3, words);
    refuses(User::Root, "nothing was changed: the configured monitor cannot be run: /opt/");
    pool.sh(User::Root, &format!("install -m 700 {MONITOR} /opt"));
    refuses(User::Root, "Permission denied");
    pool.sh(User::Root, "chmod 755 /opt/condor_gpu_monitor; condor_reconfig");
    assert_fails_with(&pool, &["nor tries again one that could not be started", SWITCH]);
    switch(&pool);

    let (monitor, reconfigs) =
        (pool.monitor_pid(), pool.log("StartLog").matches("reconfig").count());
    refuses(User::Submitter, "only root");
    refuses(User::Condor, "run this as root");
    let site = format!("{CONFIG_D}/zz-site.conf");
    for (text, words) in [
        (&*format!("{ARGS} = \"-log '/a b' -intervall 5\""), "it cannot start"),
        ("use feature : NoSuchThing", "cannot read HTCondor's configuration"),
        ("STARTD_CRON_JOBLIST = other", "last set in /etc/condor/config.d/zz-site.conf"),
    ] {
        pool.write(&site, text);
        refuses(User::Root, words);
    }
    assert_eq!((pool.monitor_pid(), files_of_the_switch(&pool)), (monitor, String::new()));
    assert_eq!(pool.log("StartLog").matches("reconfig").count(), reconfigs);

    pool.write(&site, &format!("{ARGS} = -pause-file /pool"));
    assert_exits(&pool, User::Root, SWITCH, 4, "Its status is 'paused'");
    pool.write(&site, "ALLOW_ADMINISTRATOR = nobody@nowhere");
    pool.sh(User::Root, "condor_reconfig");
    pool.wait_until("the startd to refuse", PATIENCE, || {
        !pool.run(User::Root, "condor_ping -type STARTD ADMINISTRATOR").status.success()
    });
    switch(&pool);
    assert_exits(&pool, User::Root, &format!("{SWITCH} STOCK"), 0, "That is the stock monitor");
}

#[test]
fn no_user_can_keep_a_switch_waiting() {
    let pool = ours("gpu 0").start();
    pool.sh(User::Submitter, &format!("setsid -f flock {CONFIG_D} sleep 600 &>/dev/null"));
    pool.wait_until("the user's lock", PATIENCE, || {
        !pool.run(User::Root, &format!("flock -n {CONFIG_D} true")).status.success()
    });
    let peek = format!("stat -c 'the lock is %a %U' {LOCK}");
    let said =
        pool.sh(User::Root, &format!("{SWITCH} & until {peek}; do sleep 0.05; done; wait $!"));
    ["the lock is 600 root", "Its status is 'ok'."].iter().for_each(|it| assert_says(&said, it));
    pool.sh(User::Root, &format!("test ! -e {LOCK}"));
}

#[test]
fn on_23_9_a_job_that_ends_just_after_a_switch_has_its_figures() {
    let pool = ours("gpu 0").version(Version::V23_9).default_intervals().start();
    let job =
        pool.submit(&format!("gpu 0 0.5 700; hold 40; mark old; {}; hold 5", until("end")), "");
    pool.wait_for_mark("old");
    switch(&pool);
    pool.write("/pool/marks/end", "");
    assert_near(pool.wait_finished(job, PATIENCE).number("GPUsAverageUsage"), 0.5, 0.05);
}

#[test]
fn a_script_of_the_site_that_runs_the_program_is_no_rival_and_is_left_alone() {
    let script = format!("#!/bin/sh\n{MONITOR} -state-file none -prometheus /tmp/m >/dev/null");
    let pool = ours("gpu 0").config("use feature : StartdCronContinuous(side, /usr/bin/side)");
    let pool =
        pool.before_start(&format!("install /dev/stdin /usr/bin/side <<<'{script}'")).start();
    pool.wait_until("its file", PATIENCE, || pool.read("/tmp/m").contains(r#"status="ok"} 1"#));
    let side = || pool.sh(User::Root, "pgrep -of '[-]prometheus /tmp/m'");
    let before = side();
    switch(&pool);
    assert_eq!(side(), before);
}

#[test]
fn a_startd_that_is_shutting_down_is_left_alone_and_one_that_drains_is_not() {
    let pool = ours("gpu 0").start();
    switch(&pool);
    pool.sh(User::Root, "condor_drain slot1@localhost");
    wait_for_slot(&pool, "slot1", r#"State == "Drained""#);
    pool.sh(User::Root, &format!("kill {}", pool.monitor_pid().unwrap()));
    switch(&pool);
    pool.sh(User::Root, "condor_drain -cancel slot1@localhost");
    pool.wait_running(pool.submit("gpu 0 0.5 700; hold 200", ""));
    pool.sh(User::Root, "condor_off -peaceful -startd");
    wait_in_startd(&pool, "slot1", r#"GPUsMonitorStatus == "stopped""#);
    pool.wait_until("the monitor to end", PATIENCE, || pool.monitor_pid().is_none());
    assert_exits(&pool, User::Root, SWITCH, 0, "The startd is shutting down.");
    assert_exits(&pool, User::Condor, "condor_gpu_monitor -diagnose", 0, "is shutting down");
}

#[test]
fn the_owner_of_a_personal_htcondor_can_switch_even_under_hidepid() {
    let pool = ours("gpu 0").personal().hidepid();
    let pool = pool.before_start(&format!("chown submitter {CONFIG_D}")).start();
    assert_exits(&pool, User::Submitter, &format!("{SWITCH} stock"), 0, "the stock monitor");
    assert_exits(&pool, User::Submitter, SWITCH, 0, "Its status is 'ok'.");
}
