//! What the monitor asks of the startd and the collector.

use crate::pool::{Delivery, PATIENCE};
use crate::work::*;
use std::collections::BTreeSet;

both_ways!(cpu_jobs_cause_no_ads_and_job_tags_are_reused);
fn cpu_jobs_cause_no_ads_and_job_tags_are_reused(delivery: Delivery) {
    let pool = ours("gpu 0")
        .delivery(delivery)
        .config("STARTD_DEBUG = D_CRON:2\nCLAIM_WORKLIFE = 0")
        .default_intervals()
        .start();
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let stored = || logged_tags(&pool, "Adding 'extra'");
    let updates = || logged_tags(&pool, "requested update");
    let before = (stored(), updates());
    for job in [(); 4].map(|()| pool.submit("hold 15", "request_gpus = 0")) {
        assert_eq!(figures(&pool.wait_finished(job, PATIENCE)), UNKNOWN);
    }
    assert_eq!((stored(), updates()), before);

    // Each lasting CPU job moves the next GPU job to another slot.
    let mut slots = BTreeSet::new();
    for mib in [300, 200, 100] {
        pool.wait_running(pool.submit("hold 200", "request_gpus = 0"));
        let job = pool.submit(&format!("gpu 0 0.5 {mib}; hold 15"), "");
        let record = pool.wait_finished(job, PATIENCE);
        assert_eq!(record.number("GPUsMemoryUsage"), Some(mib.into()));
        slots.insert(record.get("LastRemoteHost"));
    }
    assert!(slots.len() > 1, "{slots:?}");
    assert_eq!(stored().len(), before.0.len() + 1, "{:?}", stored());
    assert!(!stored().iter().any(|tag| tag.starts_with("unused")), "{:?}", stored());
    assert_eq!(updates() != before.1, delivery == Delivery::Ad, "{:?}", updates());
}

#[test]
fn by_file_a_restless_job_causes_no_collector_update() {
    let pool = ours("gpu 0").count_collector_updates().default_intervals().start();
    // The startd's own updates for the job's start are over after 15 s.
    let script = "gpu 0 0.1 100; hold 15; mark settled
        for step in 1 2 3 4 5 6 7 8; do gpu 0 0.$step ${step}000; hold 4; done
        release 0; hold 4; mark done; hold 3";
    let work = Work::submit(&pool, script, "", 1.5 + 3.6 * 4.0, 8000);
    pool.wait_for_mark("settled");
    let before = pool.collector_updates();
    assert!(before > 0, "the collector logs no updates");
    pool.wait_for_mark("done");
    assert_eq!(pool.collector_updates(), before);
    work.assert_own_figures(&pool);
}
