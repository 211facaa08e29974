//! `condor_gpu_monitor_check`. A whole run takes most of a minute, nearly all of it asleep, so the
//! tests that need one run their cases side by side.

use crate::harness::*;
use std::os::unix::fs::{PermissionsExt, symlink};

const CHECK: &str = env!("CARGO_BIN_EXE_condor_gpu_monitor_check");

fn command(node: &Node, arguments: &str) -> Command {
    let mut command = node.program(CHECK);
    command.args(["-phase", "2"]).args(arguments.split_whitespace());
    command
}

fn spawn(command: Command) -> Monitor {
    let mut check = Monitor::spawn(command);
    check.classads = false;
    check
}

fn start(node: &Node, arguments: &str) -> Monitor {
    spawn(command(node, arguments))
}

#[track_caller]
fn until_printed(check: &Monitor, part: &str) {
    poll(|| (check.stdout().contains(part) || !is_alive(check.pid())).then_some(()));
    assert_has(&(check.stdout() + &check.stderr()), part);
}

/// A whole run may take longer than one wait does.
#[track_caller]
fn finish(mut check: Monitor) -> Outcome {
    for part in ["LAUNCHES", "PROCESSES", "one, light", "one, heavy", "two, idle", "two, one works"]
    {
        until_printed(&check, part);
    }
    check.finish()
}

/// The words of a row after its names: true, measured, allowed and the result.
#[track_caller]
fn row<'a>(outcome: &'a Outcome, phase: &str, figure: &str) -> Vec<&'a str> {
    let rest = |line: &'a str| line.strip_prefix(phase)?.trim_start().strip_prefix(figure);
    let found = outcome.stdout.lines().find_map(rest);
    found.unwrap_or_else(|| panic!("no {phase} {figure}: {outcome:?}")).split_whitespace().collect()
}

/// What is said after the table.
#[track_caller]
fn fact(outcome: &Outcome, name: &str) -> String {
    row(outcome, name, "").join(" ")
}

#[track_caller]
fn numbers(text: &str) -> Vec<f64> {
    text.split([' ', ',', '%']).filter_map(|word| word.parse().ok()).collect()
}

/// The recording's lines of one kind.
fn recorded(node: &Node, kind: &str) -> Vec<Value> {
    let value = |line| serde_json::from_str::<Value>(line).unwrap().get(kind).cloned();
    node.read("recording").lines().filter_map(value).collect()
}

/// The check's monitor and loads, and their children.
fn descendants(pid: u32) -> Vec<u32> {
    children(pid).into_iter().flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

#[track_caller]
fn assert_nothing_left(node: &Node, started: &[u32]) {
    assert!(started.len() >= 3, "a monitor, a worker and a load: {started:?}");
    wait_for("all to end", || !started.iter().any(|pid| is_alive(*pid)));
    assert_eq!(node.once("").gpu(0)["memory_mib"], 0);
}

/// A monitor whose reports pass through sed.
fn tampered_monitor(node: &Node, edit: &str) {
    let script = format!("#!/bin/sh\n'{BINARY}' \"$@\" | /bin/sed -u -E '{edit}'\n");
    fs::write(node.path("script"), script).unwrap();
    fs::set_permissions(node.path("script"), fs::Permissions::from_mode(0o755)).unwrap();
    // A file that this process has had open for writing may be busy in another thread's child.
    let copied = Command::new("cp").arg(node.path("script")).arg(node.path("tampered")).status();
    assert!(copied.unwrap().success());
}

#[test]
fn it_passes_on_the_free_gpu_and_saves_a_recording() {
    let node = Node::new("gpu 0; gpu 1; gpu 2 name=hostile; cuda-order reverse; banner init");
    node.set("load 0 PID 0.5 100; load 1 PID 0 4");
    let check = start(&node, "-save recording -- -gpm off");
    until_printed(&check, "PROCESSES");
    until_printed(&check, "one, idle");
    let started = descendants(check.pid());
    let outcome = finish(check).expect(0);
    assert_has(&outcome.stdout, &format!("Checking {}", short_id(2)));
    assert_has(&outcome.stdout, "PASS: 35 right, 0 wrong or absent, 0 not checked");
    assert!(outcome.stdout.bytes().all(|b| b == b'\n' || (b' '..=b'~').contains(&b)));
    assert_eq!(row(&outcome, "one, heavy", "GPU MiB added"), ["5120", "5120", "16", "pass"]);
    assert_eq!(row(&outcome, "two, one works", "process 2 MiB added")[..2], ["3072", "3072"]);
    // It worked until the pause before this phase, and none of its neighbour's work is its own. It
    // can get only the stand-in for the ring's missing sample, where that is half of a busy one.
    let resting = row(&outcome, "two, one works", "process 1 usage");
    assert!(resting[0] == "0.000" && numbers(resting[1])[0] < 0.035, "{resting:?}");
    for (name, value) in [
        ("Options of the monitor", "--backend nvml --gpm off"),
        ("Driver", "580.65.06"),
        ("Why the monitor lacked a figure", "-"),
        ("Sources", "counter, memory-v2, ring"),
        ("Memory when free, and with one context", "0, 300 MiB"),
        ("Sample ring", "72 entries"),
        ("Sample period", "median 166.6"),
        ("Timestamps count from", "the Unix epoch"),
        ("The firmware names a process", "in any period with work"),
        ("The monitor", "% of a core"),
        ("nvmlDeviceGetProcessUtilization", " ms"),
    ] {
        assert_has(&fact(&outcome, name), value);
    }
    assert_eq!(node.calls("nvmlGpm"), 0);
    assert_eq!(node.world.contexts(), 2);
    wait_for("all to end", || !started.iter().any(|pid| is_alive(*pid)));

    let [header, phases, readings] =
        ["recording", "phase", "reading"].map(|it| recorded(&node, it));
    assert_eq!(header[0]["device"], uuid(2));
    assert_has(&header[0]["monitor_options"].to_string(), r#""--gpm","off""#);
    assert_eq!(phases[3]["loads"][0]["mib"], 5120);
    assert_eq!(phases[7]["has_bursts"], true);
    assert!(readings.len() > 20 && !node.read("recording").contains(&uuid(0)));
    assert!(readings.iter().all(|reading| reading["devices"][0]["ids"][0] == uuid(2)));
    assert!(readings.iter().any(|reading| reading["power"]["millijoules"].is_u64()));
    let rounds = recorded(&node, "launches");
    let has_monitor: Vec<_> = rounds.iter().map(|round| &round["has_monitor"]).collect();
    assert_eq!(has_monitor, [true, false, false, true]);
}

#[test]
fn it_tells_how_the_firmware_names_processes_and_how_the_counter_runs() {
    let cases = [
        ("naming=any energy-factor=0.57", "in any period with work", Some(0.57)),
        ("naming=instant", "only at the instant of the sample", Some(1.0)),
        ("naming=instant dead-pid=77 energy=stuck", "only at the instant of the sample", Some(0.0)),
        ("lists=hidden energy=unsupported", "cannot tell: no heavy work was named either", None),
    ];
    each(cases, |(keys, way, factor)| {
        let node = Node::new(&format!("gpu 0 {keys}"));
        let outcome = finish(start(&node, "-save recording"));
        assert_eq!(fact(&outcome, "The firmware names a process"), way, "{outcome:?}");
        let energy = fact(&outcome, "The energy counter, against summed power");
        match factor {
            // Readings of power a second apart are a poor sum over phases of two.
            Some(factor) => assert_near(numbers(&energy)[0], factor, 0.25 * factor),
            None => assert_eq!(energy, "unknown: the driver gives no energy counter"),
        }

        // The evidence can be counted again from the recording.
        let (phases, samples) = (recorded(&node, "phase"), recorded(&node, "sample"));
        let (light, pid) = (&phases[1], &phases[1]["loads"][0]["pid"]);
        let span = number(&light["from"])..=number(&light["to"]);
        let own = || samples.iter().filter(|sample| span.contains(&number(&sample["at"])));
        let names_it = |it: &&Value| it["named"].as_array().unwrap().iter().any(|n| n[0] == *pid);
        let counted = format!("{} of {} at", own().filter(names_it).count(), own().count());
        let evidence = fact(&outcome, "Samples with work that name it");
        assert!(evidence.starts_with(&counted), "{evidence} is not {counted}");
    });
}

#[test]
fn launches_are_timed_with_the_monitor_and_with_none() {
    // The fake has no locks, so the test itself slows the launches for as long as a monitor runs.
    let slow = "fault 0 cuLaunchKernel slow:0.02";
    let node = Node::new(&format!("gpu 0; {slow}"));
    let mut check = start(&node, "");
    let first = poll(|| children(check.pid()).pop()).unwrap();
    until_printed(&check, "LAUNCHES");
    let (known, workers) = (children(check.pid()), descendants(first));
    assert!(!workers.is_empty());
    wait_for("the monitor to end", || !workers.iter().chain([&first]).any(|pid| is_alive(*pid)));
    let (calls, launches) = (node.calls("nvml"), node.calls("cuLaunchKernel"));
    node.set("fault 0 cuLaunchKernel off");
    let mut quiet_launches = 0;
    wait_for("a new monitor", || {
        let (launched, called) = (node.calls("cuLaunchKernel"), node.calls("nvml"));
        let is_back = children(check.pid()).iter().any(|pid| !known.contains(pid));
        assert!(is_back || called == calls, "NVML was called with no monitor");
        quiet_launches = launched - launches;
        is_back
    });
    node.set(slow);
    until_printed(&check, "PROCESSES");
    signal(check.pid(), SIGTERM);

    let outcome = check.finish();
    let [without, with, longer] = ["without the monitor", "with the monitor", "longer by"]
        .map(|it| numbers(&fact(&outcome, it)));
    assert!(0.0 < without[0] && without[0] <= quiet_launches as f64, "{outcome:?}");
    assert!(without[1] < 20_000.0 && with[1] >= 20_000.0, "{outcome:?}");
    assert!(without[1..5].is_sorted() && with[1..5].is_sorted(), "{outcome:?}");
    for figure in 0..5 {
        assert_near(longer[figure], with[figure + 1] - without[figure + 1], 0.02);
    }
}

#[test]
fn a_wrong_or_absent_figure_fails() {
    each(["driver", "monitor", "split"], |liar| {
        let node = Node::new("gpu 0");
        if liar == "driver" {
            let check = start(&node, "");
            until_printed(&check, "Checking");
            node.set("gpu 0 spike=1000 unknown-memory=yes");
            let outcome = finish(check).expect(3);
            assert_eq!(row(&outcome, "one, light", "GPU usage")[3], "FAIL");
            assert_eq!(row(&outcome, "one, light", "GPU MiB added")[3], "pass");
            let memory = row(&outcome, "two, both work", "process 2 MiB added");
            assert_eq!(memory, ["2048", "absent", "16", "FAIL"]);
        } else if liar == "split" {
            // It gives the first process none of its work once there are two.
            tampered_monitor(&node, r#"s/(:6444,"pid":[0-9]+,"usage":)[^,}]+/\10/"#);
            let outcome = finish(start(&node, "-monitor ./tampered")).expect(3);
            assert_eq!(row(&outcome, "two, both work", "process 1 usage")[3], "FAIL");
            // So short a phase allows any error in a light load's row, and yet it is told.
            assert_eq!(row(&outcome, "two, one bursts", "process 1 usage")[1], "0.000");
            let given = fact(&outcome, "A light process beside bursts is given");
            assert!(given.starts_with("0% of its work: 0.00 s for 0."), "{given}");
        } else {
            // It adds 100 MiB to the heavy load, and has no usage for the light one's process.
            let no_usage = r#"s/(:1324,"pid":[0-9]+),"usage":[^,}]+/\1/"#;
            tampered_monitor(&node, &format!("s/:5420,/:5520,/g; {no_usage}"));
            let outcome = finish(start(&node, "-monitor ./tampered")).expect(3);
            assert_eq!(
                row(&outcome, "one, heavy", "GPU MiB added"),
                ["5120", "5220", "16", "FAIL"]
            );
            let light = row(&outcome, "one, light", "process 1 usage");
            assert_eq!([light[1], light[3]], ["absent", "FAIL"]);
            assert_has(&outcome.stdout, "\nFAIL: ");
        }
    });
}

#[test]
fn what_cannot_be_checked_is_no_pass() {
    let cases = [
        ("gpu 0 pid-offset=5000000", "two, both work", "process 2 usage", "in a container"),
        ("gpu 0 compute-mode=exclusive memory=4096", "two, idle", "all", "only one process"),
        ("gpu 0; mig 0 7; load 0/0 PID 1 9", "two, both work", "process 1 usage", "MIG instance"),
    ];
    each(cases, |(script, phase, figure, why)| {
        let outcome = finish(start(&Node::new(script), "")).expect(4);
        let said = row(&outcome, phase, figure).join(" ");
        assert!(said.starts_with("not checked") && said.contains(why), "{said}");
        assert_eq!(row(&outcome, "one, heavy", "GPU usage")[3], "pass");
        assert_has(&outcome.stdout, "\nINCOMPLETE: ");
        assert_has(&fact(&outcome, "A light process beside bursts is given"), "unknown");
        let way = match why {
            "MIG instance" => "cannot tell: nvmlDeviceGetSamples",
            _ => "in any period with work",
        };
        assert_has(&fact(&outcome, "The firmware names a process"), way);
    });
}

#[test]
fn it_refuses_a_gpu_in_use_before_making_a_context() {
    let cases = [
        ("load 0 PID 0 4 lists=graphics", "-gpu GPU-a0c0de00", None, "has it open"),
        ("gpu 0 lists=hidden; load 0 PID 0.5 4", "-gpu CUDA1", None, "its usage is 0.50"),
        ("gpu 0 lists=denied; load 0 PID 0 900", "", Some("1"), "900 MiB of its memory"),
        ("load 0 PID 0 4; load 1 PID 0 4", "", None, "; GPU-a0c0de01 is in use"),
    ];
    each(cases, |(script, arguments, visible, why)| {
        let node = Node::new(&format!("gpu 0; gpu 1; cuda-order reverse; {script}"));
        let mut command = command(&node, &format!("{arguments} -save recording"));
        command.envs(visible.map(|list| ("CUDA_VISIBLE_DEVICES", list)));
        let outcome = spawn(command).finish().expect(5);
        assert_has(&outcome.stderr, "GPU-a0c0de00 is in use");
        assert_has(&outcome.stderr, why);
        assert_eq!(node.world.contexts(), 0);
        assert!(!node.path("recording").exists());
    });
}

#[test]
fn it_leaves_nothing_running_when_a_stranger_or_a_signal_comes() {
    let cases = [
        ("", None, "PROCESSES"),
        ("lists=hidden", None, "PROCESSES"),
        ("", None, "no monitor"),
        ("lists=hidden", None, "no monitor"),
        ("", Some(SIGTERM), "LAUNCHES"),
        ("", Some(SIGKILL), "PROCESSES"),
    ];
    each(cases, |(quirk, sent, moment)| {
        let node = Node::new(&format!("gpu 0 {quirk}"));
        fs::write(node.path("recording"), "earlier").unwrap();
        let mut check = start(&node, "-save recording");
        until_printed(&check, "LAUNCHES");
        let mut started = descendants(check.pid());
        if moment == "no monitor" {
            wait_for(moment, || children(check.pid()).iter().any(|pid| !is_alive(*pid)));
        } else {
            until_printed(&check, moment);
            let launches = node.calls("cuLaunchKernel");
            wait_for("a load at work", || node.calls("cuLaunchKernel") > launches + 2);
            started.extend(descendants(check.pid()));
        }
        if let Some(sent) = sent {
            signal(check.pid(), sent);
            assert_eq!(check.finish().code, None);
            assert_eq!(node.read("recording"), "earlier");
        } else {
            node.set(if quirk.is_empty() { "load 0 PID 0 100" } else { "load 0 PID 0 2000" });
            let outcome = check.finish().expect(5);
            assert_has(&outcome.stderr, "another process has opened GPU-a0c0de00");
            assert!(!outcome.stdout.contains("PASS"), "{outcome:?}");
            node.set("end 0 PID");
        }
        assert_nothing_left(&node, &started);
    });
}

#[test]
fn what_keeps_it_from_running_is_named() {
    let cases = [
        ("", "lib", "", "libnvidia-ml"),
        ("", "libcuda", "", "cannot load CUDA"),
        ("fault 0 cuModuleLoadDataEx error:221", "none", "", "libnvidia-ptxjitcompiler"),
        ("fault 0 cuLaunchKernel segv", "none", "", "a load has crashed"),
        ("gpu 0 memory=1500", "none", "", "has 700 MiB free"),
        ("", "none", "-gpu GPU-b", "names none of this node's GPUs: GPU-a0c0de00"),
        ("", "none", "-save no/file", "cannot write \"no/file\""),
        ("", "none", "-monitor ./nothing", "cannot run the monitor \"./nothing\""),
        ("", "none", "-monitor /bin/false", "the monitor has ended"),
    ];
    each(cases, |(script, missing, arguments, why)| {
        let node = Node::new(&format!("gpu 0; {script}"));
        node.uninstall(missing);
        assert_has(&start(&node, arguments).finish().expect(1).stderr, why);
    });
}

#[test]
fn away_from_the_monitor_it_looks_on_the_path() {
    let node = Node::new("gpu 0; load 0 PID 0 4");
    assert!(Command::new("cp").arg(CHECK).arg(node.path("check")).status().unwrap().success());
    let run = || spawn(node.program(node.path("check"))).finish();
    assert_has(&run().expect(1).stderr, "cannot run the monitor");
    symlink(BINARY, node.path("bin/condor_gpu_monitor")).unwrap();
    assert_has(&run().expect(5).stderr, "is in use");
}

#[test]
fn bad_options_are_usage_errors_and_touch_no_driver() {
    let node = Node::new("gpu 0");
    for (arguments, why) in [
        ("-phase 1s", "from 2s to 10min"),
        ("--phase -3", "from 2s to 10min"),
        ("-gpu", "a value is required"),
        ("-force", "unexpected argument"),
        ("-gpm off", "unexpected argument"),
        ("-- -gpm sometimes", "the monitor refuses this: invalid value 'sometimes'"),
        ("-- -force", "the monitor refuses this: unexpected argument '--force'"),
        (
            "-- -gpm off -interval=5s",
            "cannot run the monitor with -interval; it passes on only -gpm",
        ),
        ("-- -simulate", "cannot run the monitor with -simulate"),
        ("-- -help", "cannot run the monitor with -help"),
    ] {
        assert_has(&start(&node, arguments).finish().expect(2).stderr, why);
    }
    assert_has(&start(&node, "-help").finish().expect(0).stdout, "Exit status");
    assert_eq!(node.calls(""), 0);
}
