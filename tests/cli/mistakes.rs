//! An admin's mistakes show where the admin looks.

use crate::harness::*;

#[test]
fn values_are_taken_as_people_type_them() {
    let node = Node::new("gpu 0; load 0 PID 0.5 100");
    let on = ["ON", "true", "True", "YES", "1"].map(|word| (word, "job"));
    let off = ["Off", "false", "FALSE", "no", "0"].map(|word| (word, "device"));
    each(on.into_iter().chain(off), |(word, attribution)| {
        let report = node.once(&format!("-per-job {word} -gpm {word} -backend NVML"));
        assert_eq!(report.gpu(0)["attribution"], attribution);
    });
    assert_has(&node.run("-per-job maybe").expect(2).stderr, "[possible values: on, off]");
}

#[test]
fn an_option_without_effect_gets_a_warning_and_changes_nothing_else() {
    let node = Node::new("gpu 0");
    let cases = [
        ("-once -interval 5", 0, "-interval has no effect with -once"),
        ("-diagnose -state-file x", 0, "-state-file has no effect with -diagnose"),
        ("-report -log x", 3, "-log has no effect with -report"),
        ("-once -simulate -gpm off", 0, "-gpm has no effect with -simulate"),
    ];
    each(cases, |(arguments, code, warning)| {
        let stderr = node.run(arguments).expect(code).stderr;
        assert_has(&stderr, warning);
        assert_eq!(stderr.matches("no effect").count(), 1, "{stderr}");
    });
    node.json("-delivery ad").until_logged("-delivery has no effect unless a startd reads");

    let mut startd = Startd::new(&node);
    startd.monitor("-per-job off -delivery ad -heartbeat 5");
    let status = startd.output.until_ad(|ad| ad.has_status("ok"));
    assert_eq!(status.get("GPUsMonitorReason"), "-delivery has no effect with -per-job off");
}

#[test]
fn a_refusal_asks_for_a_collector_update_once_and_again_when_it_changes() {
    let node = Node::new("gpu 0");
    let mut startd = Startd::new(&node);
    for (arguments, update) in [("-once", true), ("-once", false), ("-rescan soon", true)] {
        startd.monitor(arguments);
        let ad = startd.output.until_ad(|_| true);
        assert!(ad.has_status("failed") && ad.update == update, "{arguments}: {ad:?}");
        assert_has(ad.get("GPUsMonitorReason"), arguments.split(' ').next().unwrap());
    }
}

#[test]
fn an_unwritable_file_is_in_the_reason_until_it_is_mended() {
    let node = Node::new("gpu 0");
    let mut monitor = node.ads("-prometheus no/metrics -log no/log -state-file none");
    let reason = |ad: &Ad| ad.get("GPUsMonitorReason").to_owned();
    let ad = monitor.until_ad(|ad| ad.has_status("ok"));
    assert_has(&reason(&ad), "cannot write no/metrics: No such file or directory");
    assert_has(&reason(&ad), "cannot write no/log: No such file or directory");
    fs::create_dir(node.path("no")).unwrap();
    monitor.until_ad(|ad| ad.has_status("ok") && reason(ad).is_empty());
    assert_has(&node.read("no/log"), "lines were lost");
}

#[test]
fn a_huge_state_file_is_ignored_unread() {
    let node = Node::new("gpu 0");
    fs::File::create(node.path("state")).unwrap().set_len(1 << 40).unwrap();
    let mut monitor = node.json("-state-file state");
    monitor.until_status("ok");
    assert_has(&monitor.stop().stderr, "ignoring state: at 1099511627776 bytes it is too large");
    assert!(node.read("state").starts_with("{\"version\":2,"));
}
