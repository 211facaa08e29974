//! `-diagnose` without HTCondor.

use crate::harness::*;
use rustix::process::{Resource, Rlimit, setrlimit};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;

#[test]
fn a_sound_node_passes() {
    let outcome = Node::new("gpu 0; load 0 PID 0.5 100").run("-diagnose").expect(0);
    let words = outcome.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    let parts = ["PASS driver", "PASS cuda", "PASS tracing", "usage from ring", "slowest call"];
    for part in parts.into_iter().chain(["SKIP htcondor", "not on PATH", "CUDA0", &uuid(0)]) {
        assert_has(&words, part);
    }
    assert!(outcome.stdout.lines().all(|line| line.len() <= 80), "{}", outcome.stdout);
}

#[test]
fn each_trouble_gets_its_cause_its_fix_and_an_exit_code() {
    let cases = [
        ("fault all cuInit error:999", "cuda", "fail", "not loaded", "modprobe"),
        ("fault all cuInit error:100", "cuda", "fail", "not loaded", "modprobe"),
        ("fault all cuInit hang", "cuda", "fail", "did not start", "nvidia-smi"),
        ("fault all nvmlInit error:18", "driver", "fail", "differ in version", "upgraded"),
        ("fault all * hang", "driver", "fail", "did not start", "nvidia-smi"),
        ("fault 0 nvmlDeviceGetSamples hang", "gpu", "fail", "did not answer", "nvidia-smi"),
        ("gpu 0 remap=pending", "gpu", "fail", "remapped", "nvidia-smi -r"),
        ("gpu 0 recovery=1", "gpu", "fail", "asks for a reset", "nvidia-smi -r"),
        ("gpu 0 recovery=2", "gpu", "fail", "a reboot of the node", "drain the node and reboot"),
        ("gpu 0 recovery=3", "gpu", "fail", "peer-to-peer", "together with others"),
        ("gpu 0 recovery=4", "gpu", "fail", "a drain and then a reset", "nvidia-smi -r"),
        ("gpu 0 recovery=5", "gpu", "fail", "a recovery action", "nvidia-smi -r"),
        ("gpu 0 ecc=1", "gpu", "warn", "contained", "dmesg"),
        ("gpu 0 limit=200", "gpu", "warn", "power limit", "nvidia-smi -pl"),
        ("fault 0 nvmlDeviceGetName slow:0.6", "gpu", "warn", "nvmlDeviceGetName", "slow"),
        ("gpu 0 lists=hidden; load 0 PID 1 1", "tracing", "warn", "no process", "namespace"),
    ];
    each(cases, |(script, name, result, cause, fix)| {
        let node = Node::new(&format!("gpu 0; {script}"));
        let outcome = node.run("-diagnose -json -init-timeout 2s -call-timeout 2s");
        let report = outcome.expect(if result == "fail" { 3 } else { 4 }).report();
        let check = report.find("checks", "check", name);
        assert_eq!([&report["result"], &check["result"]], [result; 2], "{report:?}");
        assert_has(text(&check["detail"]), cause);
        assert_has(text(&check["fix"]), fix);
    });
}

#[test]
fn switching_attribution_off_is_named_as_the_cause_of_device_figures() {
    let report = Node::new("gpu 0").run("-diagnose -json -per-job off").expect(4).report();
    assert_eq!(report.find("checks", "check", "tracing")["fix"], "leave out -per-job off");
}

#[test]
fn wddm_is_named_as_the_cause_of_device_figures() {
    let report = Node::new("gpu 0 model=wddm").run("-diagnose -json").expect(4).report();
    let check = report.find("checks", "check", "tracing");
    assert_has(text(&check["detail"]), "get device figures: under WDDM");
    assert_has(text(&check["fix"]), "driver model");
}

#[test]
fn a_simulation_passes_no_library() {
    let report = Node::new("gpu 0").run("-diagnose -json -simulate").expect(4).report();
    assert_eq!(report.find("checks", "check", "driver")["result"], "warn");
    assert_eq!(report.find("checks", "check", "cuda")["result"], "skip");
}

#[test]
fn a_hung_htcondor_tool_is_given_up_on_and_ended() {
    let node = Node::new("gpu 0; fault all nvmlInit error:9");
    symlink("/bin/true", node.path("bin/condor_version")).unwrap();
    let hangs_on_request = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/condor_status");
    symlink(hangs_on_request, node.path("bin/condor_config_val")).unwrap();
    fs::write(node.path("hang"), "").unwrap();
    let outcome = node.run("-diagnose").expect(3);
    assert_has(&outcome.stdout, "FAIL  config: condor_config_val did not answer");
    wait_for("the tool to end", || {
        node.read("hung").split(' ').all(|pid| !is_alive(pid.trim().parse().unwrap()))
    });
}

#[test]
fn a_want_of_processes_is_not_blamed_on_the_driver() {
    let node = Node::new("gpu 0");
    let program = node.copy_of_binary();
    for path in [&node.path(""), &program] {
        fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let mut command = node.program(program);
    command.args(["-diagnose", "-json"]);
    // The limit does not bind root.
    if rustix::process::geteuid().is_root() {
        command.uid(65534).gid(65534);
    }
    let none = Rlimit { current: Some(0), maximum: Some(0) };
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nproc, none)?)) };
    let report = Monitor::spawn(command).finish().expect(3).report();
    assert_eq!(report.find("checks", "check", "driver")["result"], "skip");
    let worker = report.find("checks", "check", "worker");
    assert_has(text(&worker["detail"]), "out of processes");
    assert_has(text(&worker["fix"]), "ulimit");
}

#[test]
fn a_want_of_descriptors_is_not_blamed_on_the_driver() {
    // With the lower limit no worker starts, and with the higher the driver does not.
    each([5, 24], |limit| {
        let node = Node::new("");
        (0..24).for_each(|n| node.set(&format!("gpu {n}")));
        let mut command = node.program("/bin/sh");
        let script = format!("ulimit -n {limit}; exec \"$0\" \"$@\"");
        command.args(["-c", &script, BINARY, "-diagnose", "-json"]);
        let report = Monitor::spawn(command).finish().expect(3).report();
        assert_eq!(report.find("checks", "check", "driver")["result"], "skip");
        for check in report.list("checks").iter().filter(|check| check["result"] == "fail") {
            assert_has(text(&check["fix"]), "ulimit");
        }
        assert_has(text(&report.find("checks", "check", "worker")["detail"]), "file descriptors");
    });
}
