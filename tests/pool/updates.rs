//! What the monitor asks of the startd and the collector.

use crate::pool::{PATIENCE, Pool};
use crate::work::*;
use std::collections::BTreeSet;

/// The tag of each ad that the startd has logged with these words.
fn tags(pool: &Pool, words: &str) -> Vec<String> {
    let tag = |line: &str| Some(line.split_once("GPUs_MONITOR.")?.1.split('\'').next()?.to_owned());
    pool.log("StartLog").lines().filter(|line| line.contains(words)).filter_map(tag).collect()
}

#[test]
fn cpu_jobs_cause_no_ads_and_job_tags_are_reused() {
    let pool = ours("gpu 0")
        .config("STARTD_DEBUG = D_CRON:2\nCLAIM_WORKLIFE = 0")
        .default_intervals()
        .start();
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let before = (tags(&pool, "Adding 'extra'"), tags(&pool, "requested update"));
    let cpu_jobs = [(); 4].map(|()| pool.submit("hold 15", "request_gpus = 0"));
    for job in cpu_jobs {
        assert_eq!(
            pool.wait_finished(job, PATIENCE).get("GPUsUsage ?: GPUsMemoryUsage"),
            "undefined"
        );
    }
    assert_eq!((tags(&pool, "Adding 'extra'"), tags(&pool, "requested update")), before);

    // Each lasting CPU job moves the next GPU job to another slot.
    let mut slots = BTreeSet::new();
    for mib in [300, 200, 100] {
        pool.wait_running(pool.submit("hold 200", "request_gpus = 0"));
        let record =
            pool.wait_finished(pool.submit(&format!("gpu 0 0.5 {mib}; hold 6"), ""), PATIENCE);
        assert_eq!(record.number("GPUsMemoryUsage"), Some(mib.into()));
        slots.insert(record.get("LastRemoteHost"));
    }
    assert!(slots.len() > 1, "{slots:?}");
    assert_eq!(tags(&pool, "Adding 'extra'").len(), before.0.len() + 1);
}
