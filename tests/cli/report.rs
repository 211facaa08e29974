//! `-report` without HTCondor. The pool tests have the rest.

use crate::harness::*;

#[test]
fn a_missing_tool_is_named_and_no_driver_is_loaded() {
    let node = Node::new("gpu 0");
    for (arguments, tool) in
        [("-report", "condor_q"), ("-report -json 1.0", "condor_q"), ("-pool", "condor_status")]
    {
        let outcome = node.run(arguments).expect(3);
        assert_has(&outcome.stderr, &format!("needs HTCondor's {tool} on the PATH"));
        assert_eq!(outcome.stdout, "");
    }
    assert_eq!(node.calls(""), 0);
}

#[test]
fn what_cannot_be_meant_is_a_usage_error() {
    let node = Node::new("");
    let cases = [
        ("-report 1.2.3", "a job such as 123.0"),
        ("-report 99999999999.0", "a job such as 123.0"),
        ("-report a\"||true||\"", "a user's name"),
        ("-report -since soon", "soon"),
        ("-report -since 1798000000", "up to 10years"),
        ("-report -since 2999-01-01", "a past date"),
        ("-report 1.0 -since 1day", "does not apply to one job"),
        ("-report -table", "table"),
        ("-since 1day", "report"),
        ("-csv", "--csv needs --report"),
        ("-report -csv -json", "json"),
        ("-report 1.0 -csv", "does not apply to one job"),
        ("-report 1 -global", "each schedd has its own 1"),
        ("-report 1.0 -name a -name b", "each schedd has its own 1.0"),
        ("-report -by colour", "project"),
        ("-report -month 2026-13", "such as 2026-11"),
        ("-report -month 2999-01", "has begun"),
        ("-report -month 2025-11 -since 1day", "since"),
        ("-report -since 1day -until 2days", "not before"),
        ("-report -pool", "pool"),
        ("-idle 1h", "--idle needs --pool"),
        ("-pool -idle long", "long"),
        ("-long", "--once"),
        ("-once -long -json", "json"),
        ("1.0", "without --report"),
    ];
    for (arguments, words) in cases {
        assert_has(&node.run(arguments).expect(2).stderr, words);
    }
}
