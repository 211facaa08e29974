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
    let (devices, machine_and_status, jobs) = (2, 2, 3);
    let tags: BTreeSet<&str> = bench.sent.iter().map(Block::tag).collect();
    assert_eq!(tags.len(), devices + machine_and_status + jobs);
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
fn a_late_device_precedes_the_new_tags_and_the_old_job_tag_is_retired() {
    let mut bench = Bench::new(1, Route::Ad);
    bench.run(20, |report, _| report.jobs = vec![job(1, 0)]);
    bench.report.gpus.push(gpu("GPU-a0c0de00-0000".into()));
    bench.wait(5);
    let mut blocks = bench.blocks("", 20);
    blocks.retain(|block| !block.tag().starts_with("MIG"));
    assert_eq!(kinds(&blocks), ["GPU", "machine", "job0", "!job0"]);
    let (old_machine, old_job) = (bench.blocks("machine", 0)[0], bench.blocks("job", 0)[0]);
    assert!(blocks[1].tag() != old_machine.tag() && blocks[2].tag() != old_job.tag());
    assert_eq!(blocks[3].tag(), old_job.tag());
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
fn the_first_releases_ad_for_unused_gpus_is_retired_once_after_an_upgrade() {
    let mut bench = Bench::new(1, Route::File);
    bench.restart_with(&format!(r#"{{"devices": ["{}"], "jobs": [], "retired": 0}}"#, instance(0)));
    bench.wait(1000);
    bench.restart();
    bench.wait(1000);
    let blocks = bench.blocks("unused", 0);
    assert_eq!(kinds(&blocks), ["!unused"]);
    assert!(blocks[0].at < at(1));
    // The tag that the first release gave it on a node with this device.
    assert_eq!(blocks[0].tag(), "unused-61b7761d");
}

#[test]
fn without_an_upgrade_no_ad_for_unused_gpus_is_sent() {
    let mut bench = Bench::new(1, Route::File);
    bench.wait(100);
    bench.restart();
    bench.wait(100);
    let kinds: BTreeSet<String> = kinds(&bench.blocks("", 0)).into_iter().collect();
    assert_eq!(Vec::from_iter(kinds), ["MIG", "machine", "status"]);
}
