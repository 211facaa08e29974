//! Tests that need another program, or minutes. They fail if what they need is missing.

use crate::harness::*;
use std::io::Write;
use std::os::unix::{fs::symlink, net::UnixStream};

fn on_path(program: &str) -> std::path::PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|dir| dir.join(program)).find(|p| p.exists());
    found.unwrap_or_else(|| panic!("{program} is not on PATH"))
}

/// Anonymous memory in KiB, descriptors and children.
fn footprint(pid: u32) -> [usize; 3] {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let memory = status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap();
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    [memory.parse().unwrap(), descriptors, children(pid).len()]
}

#[test]
#[ignore = "takes minutes"]
fn nothing_grows_in_100_000_cycles_of_random_faults() {
    let seed = std::env::var("SOAK_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = fastrand::Rng::with_seed(seed);
    let node = Node::new("gpu 0 ring=12; gpu 1 ring=12");
    let mut startd = Startd::new(&node);
    let quick = "-interval 1ms -retry-min 5ms -retry-max 50ms -call-timeout 100ms -init-timeout 1s";
    let pid = startd.monitor(&format!("{quick} -pause-file pause > /dev/null"));
    let mut job = startd.job("slot1_1");
    // Only GPU 0 ever lacks a ring, and it is asked for its rate once a cycle.
    node.set("gpu 0 ring=0");
    let cycles = || node.calls("nvmlDeviceGetUtilizationRates");
    let (start, mut footprints) = (now(), Vec::new());
    while cycles() < 100_000 {
        assert!(now() - start < 900.0, "only {} cycles", cycles());
        let effect = rng.choice(["error:15", "error:999", "error:3", "hang", "segv"]).unwrap();
        let function =
            rng.choice(["*", "nvmlDeviceGetSamples", "nvmlDeviceGetMemoryInfo"]).unwrap();
        match rng.u8(..12) {
            0 => node.set("reload"),
            1 => node.set("remove 1"),
            2 => node.set(&format!("step 1 {}", rng.i32(-100..100))),
            3 => node.set(&format!("mig 1 {}", rng.u8(..4))),
            4 => node.set(&format!("fault all nvmlInit {effect}; xid 1 79; leak 1000 1")),
            5 => signal(pid, SIGHUP),
            6 => fs::write(node.path("pause"), "").unwrap(),
            7 => {
                node.set(&format!("end 0 {job}"));
                startd.end_job(job);
                job = startd.job(&format!("slot1_{}", rng.u16(..)));
            }
            _ => node.set(&format!("fault 1 {function} {effect}")),
        }
        sleep(0.15);
        let _ = fs::remove_file(node.path("pause"));
        node.set("fault all * off; leak 0 0; gpu 1 ring=12; mig 1 off");
        node.set(&format!("load 0 {job} 0.5 100; load 0 PID 0.2 100"));
        let before = cycles();
        wait_for("recovery", || cycles() > before + 600);
        footprints.push(footprint(pid));
    }
    let quarter = footprints.len() / 4;
    let median = |part: &[[usize; 3]], index: usize| {
        let mut values: Vec<usize> = part.iter().map(|footprint| footprint[index]).collect();
        values.sort_unstable();
        values[values.len() / 2]
    };
    for (index, slack) in [256, 2, 1].into_iter().enumerate() {
        let early = median(&footprints[..quarter], index);
        let late = median(&footprints[3 * quarter..], index);
        assert!(late <= early + slack, "seed {seed}: {footprints:?}");
    }
    assert!(footprints.iter().all(|footprint| footprint[2] <= 6), "{footprints:?}");
    assert!(startd.output.stderr().len() < 70_000);
}

#[test]
#[ignore = "takes over half a minute"]
fn the_default_timeouts_allow_for_an_init_of_over_30_seconds() {
    let node = Node::new("gpu 0; load 0 PID 0.5 100; fault all nvmlInit slow:32");
    let mut monitor = node.json("");
    let mut once = node.start("-once");
    sleep(30.0);
    once.finish().expect(0);
    monitor.until(|report| report.usage(0) == 0.5);
    assert_eq!(node.calls("nvmlInit"), 2);
}

/// Valgrind cannot follow an exec of `/proc/self/exe`, so the test plays the monitor's part.
#[test]
#[ignore = "needs valgrind"]
fn the_worker_makes_no_memory_error_on_any_driver() {
    let valgrind = on_path("valgrind");
    let time = |millis: u32| json!({"secs": 0, "nanos": millis * 1_000_000});
    let nvml = ALL_BUILDS.map(|build| (build, "Nvml"));
    for (build, backend) in nvml.into_iter().chain([(Build::Current, "Cuda")]) {
        let node = Node::with(
            build,
            "gpu 0 grow=100 garbage=yes zeroed=yes min-buffer=300 name=hostile; gpu 1; mig 1 2;
             gpu 2 arch=ampere ring=0 unified=zero; load 1/0 PID 0.5 1; load 2 PID 0.5 1 lists=graphics,mps",
        );
        (0..70).for_each(|n| node.set(&format!("load 0 {} 0.01 1", 6_000_000 + n)));
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        let options = json!({"interval": time(100), "counters": true});
        let task = json!({"Sample": {"backend": backend, "options": options, "trace": true}});
        let mut command = node.program(&valgrind);
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command.args(["-q", "--error-exitcode=99", BINARY, "--worker", &task.to_string()]);
        command.stdin(std::os::fd::OwnedFd::from(theirs));
        let mut worker = Monitor::spawn(command);
        let mut replies =
            std::io::BufRead::lines(std::io::BufReader::new(ours.try_clone().unwrap()));
        for resting in [false, false, true] {
            let often = time(100);
            let slow_calls = json!({
                "energy": often, "weights": often, "compute_and_bandwidth": often, "sensors": true,
                "read_until": 0, "rests_until": 0
            });
            let cards: Value = (0..3).map(|n| json!([n, slow_calls])).collect();
            let request = json!({"cards": cards, "watched": [0, 1, 2], "resting": resting});
            writeln!(ours, "{request}").unwrap();
            let cards = replies.by_ref().map(Result::unwrap).filter(|r| r.starts_with("{\"Card\""));
            assert_eq!(cards.take(3).filter(|reply| reply.contains("devices")).count(), 3);
            node.set("xid 0 79");
            sleep(0.2);
        }
        // Only NVML's GPUs are checked between the polls.
        assert!(backend == "Cuda" || replies.any(|it| it.unwrap() == r#"{"Checking":null}"#));
        ours.shutdown(std::net::Shutdown::Write).unwrap();
        worker.finish().expect(0);
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let promtool = on_path("promtool");
    let node = Node::new("gpu 0 name=hostile; gpu 1; mig 1 2; gpu 2 recovery=1");
    let mut startd = Startd::new(&node);
    let job = startd.job("slot1_1");
    node.set(&format!("load 0 {job} 0.5 100"));
    startd.monitor("-prometheus working");
    wait_for("every metric", || node.read("working").contains("slot_energy_joules_total"));
    Node::new("").run(&format!("-once -prometheus {}", node.path("failed").display())).expect(3);
    for name in ["working", "failed"] {
        let mut command = Command::new(&promtool);
        command.args(["check", "metrics"]).stdin(fs::File::open(node.path(name)).unwrap());
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}\n{}", node.read(name));
    }
}

#[test]
#[ignore = "needs NVIDIA's stub libnvidia-ml.so, named by NVML_STUB"]
fn nvidias_stub_library_is_reported_and_its_warning_kept_out() {
    let stub = fs::canonicalize(std::env::var_os("NVML_STUB").expect("NVML_STUB is not set"));
    let node = Node::new("gpu 0");
    node.uninstall("lib");
    fs::remove_file(node.path("lib/libnvidia-ml.so.1")).unwrap();
    symlink(stub.expect("no file at NVML_STUB"), node.path("lib/libnvidia-ml.so.1")).unwrap();
    let once = node.run("-once -verbose").expect(3);
    assert_has(&once.stderr, "WARNING");
    assert_eq!(once.stdout, "");
    let mut monitor = node.ads("");
    for _ in 0..5 {
        let ad = monitor.until_ad(|ad| ad.has_status("failed"));
        assert_has(ad.get("GPUsMonitorReason"), "nvmlInit");
    }
    let outcome = monitor.stop();
    assert!(!(outcome.stdout + &outcome.stderr).contains("WARNING"));
}
