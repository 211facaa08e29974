//! The tags that the startd is made to store.

use super::*;
use std::collections::BTreeSet;

/// The kind of each block's tag, with a `!` in front if the block retires it.
fn kinds(blocks: &[&Block]) -> Vec<String> {
    let kind = |block: &&Block| {
        let mark = if block.is_retirement() { "!" } else { "" };
        format!("{mark}{}", block.tag().split('-').next().unwrap())
    };
    blocks.iter().map(kind).collect()
}

fn tags_of(bench: &Bench, starter: u32, from_second: u32) -> BTreeSet<&str> {
    let blocks = bench.blocks("job", from_second).into_iter();
    blocks.filter(|block| block.starter() == Some(starter)).map(Block::tag).collect()
}

#[test]
fn tags_stay_bounded_over_thousands_of_jobs() {
    let mut bench = Bench::new(2, Route::Ad);
    bench.run(15_000, |report, now| {
        let newest = now / 7;
        report.jobs = (newest.saturating_sub(2)..=newest).map(|n| job(n, 7 * n)).collect();
    });
    let starters: BTreeSet<u32> = bench.sent.iter().filter_map(Block::starter).collect();
    assert_eq!(starters.len(), 15_000 / 7 + 1);
    let (devices, others, jobs) = (2, ["blank", "machine", "status"].len(), 3);
    let tags: BTreeSet<&str> = bench.sent.iter().map(Block::tag).collect();
    assert_eq!(tags.len(), devices + others + jobs);
}

#[test]
fn a_finished_jobs_ad_is_retired_once_unless_another_job_takes_its_tag() {
    for (next_jobs, expected) in [(vec![], "!job0"), (vec![job(2, 30)], "job0")] {
        let mut bench = Bench::new(1, Route::Ad);
        bench.run(20, |report, _| report.jobs = vec![job(1, 0)]);
        bench.run(10, |report, _| report.jobs.clear());
        bench.report.jobs = next_jobs;
        bench.wait(1000);
        let mut kinds = kinds(&bench.blocks("job", 20));
        kinds.dedup_by(|a, b| a == b && a == "job0");
        assert_eq!(kinds, [expected]);
    }
}

#[test]
fn a_late_device_precedes_a_new_blank_ad_and_new_job_tags() {
    let mut bench = Bench::new(1, Route::Ad);
    bench.run(20, |report, _| report.jobs = vec![job(1, 0)]);
    bench.report.gpus.push(gpu("GPU-a0c0de00-0000".into()));
    bench.wait(5);
    let mut blocks = bench.blocks("", 20);
    blocks.retain(|block| !block.tag().starts_with("MIG"));
    assert_eq!(kinds(&blocks), ["GPU", "blank", "machine", "job0"]);
    let mut earlier = bench.sent.iter().filter(|block| block.at < at(20));
    assert!(earlier.all(|old| blocks.iter().all(|new| new.tag() != old.tag())));
}

#[test]
fn a_restored_tag_is_reused_for_its_own_job() {
    for route in [Route::File, Route::Ad] {
        let mut bench = Bench::new(1, route);
        // The jobs come in the reverse of the order in which a new monitor goes through them.
        for (starter, started) in [(9, 0), (8, 20), (7, 40)] {
            bench.report.jobs.push(job(starter, started));
            bench.wait(20);
        }
        bench.restart();
        // One job has ended and another begun. Where starters are hidden, a start is known roughly.
        bench.report.jobs = vec![job(1, 50), job(7, 41), job(9, 0)];
        bench.wait(200);
        for (starter, heir) in [(9, 9), (7, 7), (8, 1)] {
            let before = tags_of(&bench, starter, 0);
            assert_eq!((before.len(), &before), (1, &tags_of(&bench, heir, 60)), "{route:?}");
        }
        assert!(!bench.sent.iter().any(Block::is_retirement));
    }
}

#[test]
fn an_upgrade_begins_a_generation_whose_blank_ad_overrides_the_first_releases_ads() {
    let mut bench = Bench::new(1, Route::File);
    bench.restart_with(&format!(r#"{{"devices": ["{}"], "jobs": [], "retired": 0}}"#, instance(0)));
    bench.report.jobs = vec![job(1, 0)];
    bench.wait(11);
    assert_eq!(kinds(&bench.blocks("", 0))[..4], ["MIG", "blank", "machine", "status"]);
    assert_eq!(bench.blocks("job", 0).len(), 1);
    // The generation that the first release had on a node with this device.
    assert!(bench.sent.iter().all(|block| !block.tag().ends_with("61b7761d")));
}

#[test]
fn the_blank_ad_is_sent_once() {
    let mut bench = Bench::new(1, Route::File);
    bench.wait(10_000);
    assert_eq!(bench.blocks("blank", 0).len(), 1);
}
