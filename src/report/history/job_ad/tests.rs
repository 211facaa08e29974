//! Odd ads.

use super::*;

/// The run of a job that began at second 1000 and is looked at in the queue at 2000. The first
/// value for a name counts.
fn queued(more: &str) -> Run {
    let text = format!(
        "{more}; ClusterId = 1; ProcId = 0; JobStatus = 2; RequestGPUs = 1; JobCurrentStartDate = 1000"
    );
    let source = Source::Queue { now: UnixTime::from_seconds(2000.0) };
    JobAd::parse(&Ad::parse(&text.replace("; ", "\n")), source).unwrap().run.unwrap()
}

#[test]
fn hours_held_do_not_go_by_what_an_owner_makes_up() {
    for (more, gpus) in [
        ("MaxHosts = 1000", 1.0),
        ("MaxHosts = 3; JobUniverse = 11", 3.0),
        ("EpochWriteDate = 1", 1.0),
        ("JobStatus = 5; ShadowBday = 1000", 1.0),
        ("AssignedGPUs = \"A,B,C,D\"", 4.0),
    ] {
        let run = queued(more);
        assert_eq!((run.seconds, run.held_gpus), (1000.0, gpus), "{more}");
    }
}

#[test]
fn a_stall_is_taken_only_from_the_expression_of_this_run() {
    let cover = Cover { start: 1000.0, until: 1000.0, unread: 0.0, allowance: 3.0, is_whole: true };
    for (stalled, attribute, expected) in [
        (0.0, "0.9", None),
        (0.0, "0.0", Some(0.0)),
        (0.4, "undefined", Some(0.4)),
        (0.4, "0.9", Some(0.4)),
    ] {
        let usage = cover.expression((0.9, stalled), true, None);
        let run = queued(&format!("GPUsUsage = {usage}; GPUsStalledUsage = {attribute}"));
        assert_eq!((run.figures.average_usage, run.figures.stalled_usage), (Some(0.9), expected));
    }
}

#[test]
fn the_group_is_the_one_that_htcondor_accounts_to() {
    for ([whole, group, user], expected) in [
        (["a.b.j.doe", "a.b", "j.doe"], Some("a.b")),
        (["physics.joe", "bio", "joe"], Some("physics")),
        (["a.b", "a.b", ""], Some("a.b")),
        (["a.b.j.doe", "a.b", ""], Some("a.b")),
        (["ab.joe", "a", ""], Some("ab")),
        (["a.joe", "", ""], Some("a")),
        (["a", "", ""], Some("a")),
        (["joe", "", "joe"], None),
        (["", "", ""], None),
    ] {
        let values = [("AccountingGroup", whole), ("AcctGroup", group), ("AcctGroupUser", user)];
        let given = values.iter().filter(|it| !it.1.is_empty());
        let more = Vec::from_iter(given.map(|(name, value)| format!("{name} = \"{value}\"")));
        assert_eq!(queued(&more.join("; ")).group.as_deref(), expected, "{whole}");
    }
}

#[test]
fn after_a_restart_of_the_schedd_the_last_run_does_not_get_the_length_of_all_before() {
    let third =
        "JobStartDate = 0; JobLastStartDate = 500; ShadowBday = 1500; RemoteWallClockTime = 950";
    let earlier = queued(third).earlier.unwrap();
    assert_eq!((earlier.seconds, earlier.last.seconds), (450.0, 0.0));
}

#[test]
fn the_run_before_a_jobs_last_lasts_until_it_was_vacated() {
    let third = "JobStatus = 4; CompletionDate = 1100; RemoteWallClockTime = 550; JobStartDate = 0; \
        JobLastStartDate = 500; LastVacateTime = 900";
    let earlier = queued(third).earlier.unwrap();
    assert_eq!((earlier.seconds, earlier.last.seconds), (450.0, 400.0));
}

#[test]
fn a_run_that_was_lost_in_a_crash_does_not_get_the_length_of_the_one_before() {
    let second = "JobStatus = 1; EnteredCurrentStatus = 1030; JobStartDate = 0; JobLastStartDate = 0; \
        LastVacateTime = 900; RemoteWallClockTime = 900; LastRemoteWallClockTime = 900";
    let run = queued(second);
    assert_eq!((run.seconds, run.seconds_with_earlier()), (30.0, 900.0));
}

#[test]
fn an_empty_project_is_none() {
    assert_eq!(queued("ProjectName = \"\"").project, None);
}

#[test]
fn a_later_run_that_exits_cleanly_when_it_is_vacated_has_not_completed() {
    let second = "ClusterId = 1\nProcId = 0\nJobStatus = 2\nRequestGPUs = 1\nExitCode = 0\n\
        JobLastStartDate = 1\nLastVacateTime = 5\nJobCurrentStartDate = 9\nEpochWriteDate = 20\n";
    let ending = |more: &str| {
        JobAd::parse(&Ad::parse(&format!("{second}{more}")), Source::Epochs)
            .unwrap()
            .run
            .unwrap()
            .ending
    };
    assert_eq!(
        ["VacateReasonCode = 1", ""].map(ending),
        [Ending::Evicted, Ending::Exited { exit_code: 0 }]
    );
}

#[test]
fn a_slot_gives_the_idle_time_though_the_queue_has_newer_figures() {
    let mut run = queued("GPUsAverageUsage = 0.5");
    run.figures.reach = Some(990.0);
    take_from_slot(&mut run, &Ad::parse("GPUsAverageUsage = 0.6\nGPUsIdleSeconds = 300"));
    assert_eq!((run.figures.average_usage, run.figures.idle_seconds), (Some(0.5), Some(300.0)));
}
