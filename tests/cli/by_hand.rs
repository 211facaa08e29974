//! `-once`, `-simulate`, `-verbose` and the command line.

use crate::harness::*;

#[test]
fn once_prints_a_block_per_gpu_in_about_a_second() {
    let node = Node::new("gpu 0; gpu 1; load 0 PID 0.4 1234");
    let start = now();
    let outcome = node.run("-once").expect(0);
    assert!(now() - start > 0.9);
    // Each GPU has four polls a second. The core's tests have the exact time.
    assert!(node.calls("nvmlDeviceGetSamples") <= 2 * 8, "{:?}", node.world.calls());
    assert_eq!(outcome.stderr, "");
    let ads = outcome.ads();
    let figures = ads.iter().map(|ad| [&ad.tag, ad.get("GPUsUsage"), ad.get("GPUsMemoryUsage")]);
    assert_eq!(
        figures.collect::<Vec<_>>(),
        [[&uuid(0), "0.400", "1234"], [&uuid(1), "0.000", "0"]]
    );
}

#[test]
fn the_help_has_the_everyday_options_first_and_the_rest_under_headings() {
    let help = Node::new("").run("-help").expect(0).stdout;
    let order =
        ["\nOptions:", "--once", "\nOn an access point:", "\nThe log", "\nRetries", "--rescan"];
    assert!(order.map(|part| help.find(part).expect(part)).is_sorted(), "{help}");
}

#[test]
fn once_gives_the_cause_the_fix_and_an_exit_code_without_retrying() {
    let cases = [
        ("", 3, "cannot load NVML"),
        ("gpu 0; fault all nvmlInit error:9", 3, "modprobe"),
        ("gpu 0; fault all nvmlInit error:18", 3, "reboot"),
        ("gpu 0; fault all nvmlInit hang; fault all cuInit hang", 3, "did not start"),
        ("driver 580.65.06", 3, "no GPU"),
        ("gpu 0; fault 0 nvmlDeviceGetSamples hang", 3, "did not answer"),
        ("gpu 0; gpu 1; fault 0 * error:15", 4, "lost"),
        ("gpu 0; gpu 1; fault 0 nvmlDeviceGetSamples hang", 4, "did not answer"),
        ("gpu 0; gpu 1; fault 0 nvmlDeviceGetSamples segv", 4, "crashed"),
    ];
    each(cases, |(script, code, cause)| {
        let node = Node::new(script);
        if script.is_empty() {
            node.uninstall("lib");
        }
        let outcome = node.run("-once -init-timeout 2s -call-timeout 1s").expect(code);
        assert_has(&outcome.stderr, cause);
        assert_has(&outcome.stderr, "fix: ");
        let measured = outcome.ads().into_iter().filter(|ad| ad.get("GPUsUsage") != "absent");
        assert_eq!(
            Vec::from_iter(measured.map(|ad| ad.tag)),
            Vec::from_iter((code == 4).then(|| uuid(1)))
        );
        assert!(node.calls("nvmlInit") <= 2);
    });
}

#[test]
fn once_fails_if_its_output_cannot_be_written() {
    let node = Node::new("gpu 0");
    let mut command = node.command("-once");
    command.stdout(fs::File::options().write(true).open("/dev/full").unwrap());
    assert_has(&Monitor::spawn(command).finish().expect(1).stderr, "cannot write to stdout");
}

#[test]
fn simulated_gpus_are_labelled_and_need_no_driver() {
    let node = Node::new("gpu 0");
    each(["", "-json", "-table"], |format| {
        let outcome = node.run(&format!("-simulate -once {format}")).expect(0);
        assert_has(&outcome.stdout.to_lowercase(), "simulated");
        assert_has(&outcome.stdout, "GPU-a0223334");
        assert_has(&outcome.stdout, "GPU-b1223334");
    });
    let mut monitor = node.ads("-simulate");
    let ad = monitor.until_ad(|ad| ad.number("UptimeGPUsSeconds") > 0.0);
    assert_eq!(ad.get("GPUsMonitorSimulated"), "true");
    assert_eq!(node.calls(""), 0);
}

#[test]
fn verbose_logs_readings_and_call_times_to_stderr() {
    let outcome = Node::new("gpu 0; load 0 PID 0.5 3").run("--once --verbose").expect(0);
    assert_has(&outcome.stderr, "nvmlDeviceGetSamples");
    assert_has(&outcome.stderr, &(3 << 20).to_string());
    assert_eq!(outcome.ads().len(), 1);
}

#[test]
fn options_take_one_dash_or_two_and_times_take_either_form() {
    let node = Node::new("gpu 0");
    let forms = ["-json -interval 0.25", "--json --interval 250ms", "-json -interval=250ms"];
    each(forms, |arguments| {
        let near = |report: &Report| (number(&report["interval_seconds"]) - 0.25).abs() < 0.02;
        node.start(arguments).until(near);
    });
    for dashes in ["-", "--"] {
        assert_has(&node.run(&format!("{dashes}help")).expect(0).stdout, "Exit status");
        let version = node.run(&format!("{dashes}version")).expect(0).stdout;
        assert_has(&version, env!("CARGO_PKG_VERSION"));
    }
}

#[test]
fn a_usage_error_names_what_is_wrong() {
    let node = Node::new("gpu 0");
    let values = ["0", "0s", "-1", "-5s", "1e99", "nan", "inf", "100years", "soon", ""];
    let others = [
        ("-bogus", "bogus"),
        ("stray", "stray"),
        ("-backend opencl", "opencl"),
        ("-per-job maybe", "maybe"),
        ("-json -table", "table"),
        ("-once -diagnose", "diagnose"),
        ("-call-timeout 0", "call-timeout"),
        ("-retry-min 10 -retry-max 1", "retry-min"),
    ];
    let cases = values.map(|value| (format!("-interval {value}"), "interval"));
    for (arguments, named) in cases.into_iter().chain(others.map(|(a, b)| (a.to_owned(), b))) {
        let outcome = node.run(&arguments).expect(2);
        assert_has(&outcome.stderr, named);
        assert_eq!(outcome.stdout, "");
    }
    assert_eq!(node.calls(""), 0);
}
