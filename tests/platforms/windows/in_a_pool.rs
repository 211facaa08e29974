//! Real HTCondor for Linux, told that it is on Windows, with the shipped file.

use crate::harness::{assert_has, assert_near};
use crate::pool::{DIRECT, Monitor, PATIENCE, Pool, User, Version};
use crate::wine::*;

const FILE: &str = "/pool/90-gpu-monitor-windows.conf";
const WRAPPER: &str = "/pool/condor_gpu_monitor";
const RUNNING: &str = "pgrep -f '^C:.*condor_gpu_monitor[.]exe'";

fn copy_in_the_file(pool: &Pool) {
    pool.copy_in(format!("{BUILT}/zip/90-gpu-monitor-windows.conf"), FILE);
}

/// Drive C: is the folder of the pool's fake driver, so that both builds of it see one world.
fn install(pool: &Pool) {
    copy_in_the_file(pool);
    let mut copy = std::process::Command::new("cp");
    assert!(copy.args(["-a", WINE]).arg(pool.path("/pool/wine")).status().unwrap().success());
    lay_out(pool.world.dir(), "/pool/wine");
    let exports = environment("/pool/gpu", "/pool/wine").map(|(name, it)| format!("{name}='{it}'"));
    let exports = exports.join(" ");
    let wine = WITH_FIXED_ADDRESSES.join(" ") + " /pool/wine/usr/lib/wine/wine64";
    let script = format!("#!/bin/sh\nexport {exports}\nexec {wine} '{MONITOR}' \"$@\"\n");
    pool.write("/pool/wrapper", &script);
    pool.sh(User::Root, &format!("install /pool/wrapper {WRAPPER} && chown -R condor /pool/gpu"));
}

#[test]
fn the_program_is_a_real_startds_monitor_once_the_file_lifts_the_condition() {
    let pool = Pool::builder()
        .world(&format!("gpu 0 model=tcc\ngpu 1 model=wddm\nload 0 {NOBODY} 0.5 3000"))
        .monitor_cannot_start()
        .config(&format!(
            "OPSYS = WINDOWS
            STARTD_DEBUG = D_CRON
            DAEMON_LIST = MASTER COLLECTOR SCHEDD STARTD
            GPU_MONITOR = {WRAPPER}
            STARTD_CRON_GPUs_MONITOR_ARGS = -interval 1s -heartbeat 2s"
        ))
        .before_start(&format!("install /bin/true {WRAPPER}"))
        .start();
    install(&pool);
    let slot = pool.slot("slot1");
    assert_eq!(slot.get("OpSys"), "WINDOWS");
    pool.wait_until("the template's condition to keep the monitor from starting", PATIENCE, || {
        pool.log("StartLog").contains("job 'GPUs_MONITOR' CONDITION evaluated to false")
    });

    pool.write("/etc/condor/config.d/90-windows.conf", &format!("include : {FILE}\n"));
    pool.sh(User::Root, "condor_reconfig");
    let wait_for_slot = |condition: &str| {
        pool.wait_until(condition, PATIENCE, || slot.get(condition) == "true");
    };
    wait_for_slot(r#"GPUsMonitorStatus == "ok" && GPUsUsage == 0.5 && GPUsMemoryUsage == 3000"#);
    wait_for_slot("DeviceGPUsMemoryPeakUsage == 3000 && DeviceGPUsAverageUsage > 0");
    assert_near(slot.number("GPUsPowerWatts"), 200.0, 1.0);

    let startd = pool.startd_pid().unwrap();
    let monitor = pool.sh(User::Root, &format!("{RUNNING} -P {startd}"));
    pool.sh(User::Root, &format!("kill -KILL {monitor}"));
    pool.wait_until("its workers to end", PATIENCE, || {
        !pool.run(User::Root, RUNNING).status.success()
    });
    pool.world.set(&format!("load 1 {NOBODY} 0.25 7000"));
    wait_for_slot(r#"GPUsMonitorStatus == "ok" && GPUsUsage == 0.75 && GPUsMemoryUsage == 7000"#);
    assert_eq!(pool.query(&format!("condor_status {DIRECT}")).get("GPUsMonitorUnhealthy"), "");
    assert_eq!(pool.startd_pid(), Some(startd));
    pool.assert_startd_never_died();
}

#[test]
fn the_file_works_with_the_template_before_it_after_it_or_not_at_all() {
    for version in [Version::V25, Version::V23_9] {
        let builder = Pool::builder().version(version).monitor(Monitor::Stock);
        let pool = builder.without_template().without_daemons();
        copy_in_the_file(&pool);
        let (file, template) = (&format!("include : {FILE}")[..], "use feature : GPUs");
        for lines in [[template, file], [file, template], [file, ""]] {
            let text = format!("BIN = C:\\new condor\\bin\n{}\n", lines.join("\n"));
            pool.write("/etc/condor/config.d/zz-test.conf", &text);
            let ask = |daemon: &str, name: &str| {
                pool.sh(User::Root, &format!("condor_config_val -subsystem {daemon} {name}"))
            };
            let setting = |item| ask("STARTD", &format!("STARTD_CRON_GPUs_MONITOR_{item}"));
            let program = r"C:\new condor\bin\condor_gpu_monitor.exe";
            assert_eq!(
                ["EXECUTABLE", "CONDITION", "MODE", "PERIOD"].map(setting),
                [program, "(TotalGPUs ?: 0) > 0", "WaitForExit", "10"],
                "{version:?}: {lines:?}"
            );
            assert_has(&ask("STARTD", "STARTD_CRON_JOBLIST"), "GPUs_MONITOR");
            for daemon in ["STARTD", "STARTER"] {
                assert_has(&ask(daemon, "STARTD_CRON_GPUs_MONITOR_METRICS"), "PEAK:GPUsJobStart");
            }
            if lines[0] == template {
                let is_hurried = ask("STARTD", "UPDATE_INTERVAL").starts_with("min(");
                assert_eq!(is_hurried, version == Version::V23_9);
            }
        }
    }
}
