//! The modes that an admin runs by hand.

use crate::condor::{Condor, answer, install_tools};
use crate::harness::*;
use crate::wine::*;

const METRICS: &str = "SUM:GPUs, PEAK:GPUsMemory, PEAK:GPUsEnergy, PEAK:GPUsPerDevice, \
    PEAK:GPUsTimeline, PEAK:GPUsCompute, PEAK:GPUsBandwidth, PEAK:GPUsHeld, \
    PEAK:GPUsTensor, PEAK:GPUsStalled, PEAK:GPUsMemoryCapacity, PEAK:GPUsJobStart";

#[test]
fn diagnose_passes_a_sound_node_and_fails_one_whose_monitor_is_gone() {
    let node = Windows::new("gpu 0 model=tcc; gpu 1 model=tcc");
    let mut condor = Condor::new(&node);
    let monitor = condor.monitor("");
    let say = |question: &str, text: &str| condor.answer(question, &format!("{text}\n"));
    fs::write(node.path("condor/log/.startd_address"), "<stand-in>\r\n$CondorVersion$\r\n")
        .unwrap();
    say("condor_version", "$CondorVersion: 25.14.1 2026-11-02 BuildID: 1 $");
    for (name, value) in [
        ("LOG", r"C:\condor\log"),
        ("PID", &condor.startd.pid().to_string()),
        ("STARTD_ADDRESS_FILE", r"C:\condor\log/.startd_address"),
        ("STARTD_CRON_JOBLIST", "GPUs_MONITOR"),
        ("STARTD_CRON_GPUs_MONITOR_CONDITION", "(TotalGPUs ?: 0) > 0"),
        ("STARTD_CRON_GPUs_MONITOR_EXECUTABLE", MONITOR),
        ("STARTD_CRON_GPUs_MONITOR_METRICS", METRICS),
        ("STARTD_CRON_GPUs_MONITOR_MODE", "WaitForExit"),
        ("STARTD_JOB_ATTRS", "GPUsUsage GPUsMemoryUsage JobCurrentStartDate"),
        ("-dump", "CONDOR_VERSION = 25.14.1"),
    ] {
        say(&format!("condor_config_val {name}"), value);
    }
    let gpus = [0, 1].map(short_id).join(",");
    let slot = format!("TotalGPUs = 2\nAssignedGPUs = \"{gpus}\"\nGPUsMonitorStatus = \"ok\"");
    say("condor_status -af_lngV", &slot);

    let report = node.run("-diagnose -json").expect(0).report();
    for check in ["driver", "cuda", "gpu", "tracing", "updates", "config", "monitor", "ids"] {
        assert_eq!(report.find("checks", "check", check)["result"], "pass", "{check}: {report:?}");
    }

    condor.kill(monitor);
    let text = node.run("-diagnose").expect(3).stdout;
    assert_has(&text, "FAIL  monitor: it is not running");
    assert!(!text.contains("-switch"), "{text}");
}

#[test]
fn diagnose_warns_of_wddm_and_gives_no_fix_that_is_for_linux() {
    let node = Windows::new("gpu 0 model=wddm");
    let text = node.run("-diagnose").expect(4).stdout;
    ["WDDM", "SKIP  htcondor"].iter().for_each(|part| assert_has(&text, part));

    node.set("fault all nvmlInit error:9; fault all cuInit error:100");
    let text = node.run("-diagnose").expect(3).stdout;
    assert_has(&text, "FAIL  driver");
    assert!(!["modprobe", "dmesg", "/dev/", ".so"].iter().any(|it| text.contains(it)), "{text}");
}

#[test]
fn report_reads_the_tools_lines_though_they_end_as_on_windows() {
    let node = Windows::new("");
    let report = |arguments: &str| node.start(&format!("-report {arguments}")).finish();
    assert_has(&report("").expect(3).stderr, "needs HTCondor's condor_q on the PATH");

    install_tools(&node, "on-path");
    let end = now() as u64 - 60;
    let record = |cluster, owner, usage| {
        format!(
            "ClusterId = {cluster}\nProcId = 0\nOwner = \"{owner}\"\nJobStatus = 4\nExitCode = 0\n\
             JobCurrentStartDate = {}\nCompletionDate = {end}\nRemoteWallClockTime = 3600\n\
             GPUsProvisioned = 1\nGPUsUsage = {usage}\nGPUsAverageUsage = {usage}\n\
             GPUsMemoryUsage = 2048\n\n",
            end - 3600
        )
    };
    let (ann, bob) = (record(7, "ann", 0.75), record(8, "bob", 0.25));
    for (question, text) in [
        ("condor_q", ""),
        ("condor_history -epochs", ""),
        ("condor_history -limit", &ann),
        ("condor_history", &(ann.clone() + &bob)),
    ] {
        answer(&node, "on-path", question, text);
    }
    let job = report("7.0").expect(0).stdout;
    ["ann", "75%"].iter().for_each(|part| assert_has(&job, part));
    let summary = report("-json").expect(0).report();
    assert_eq!(summary.list("users").len(), 2, "{summary:?}");
    assert_eq!(node.calls(""), 0);
}

#[test]
fn switch_is_refused_before_any_tool_is_run() {
    let node = Windows::new("gpu 0 model=tcc");
    install_tools(&node, "on-path");
    let outcome = node.start("-switch").finish().expect(3);
    assert_has(&outcome.stderr, "Windows");
    assert_eq!(node.read("on-path/answers/queries"), "");
}
