//! The negotiator matches alike jobs as one. No shipped policy may make those that have run look unalike.

use crate::pool::{PATIENCE, User, Version};
use crate::work::*;
use std::collections::BTreeSet;

/// Each job runs on a GPU and in a second of its own, with a usage and a peak of its own.
fn assert_one_autocluster(version: Version) {
    let pool = ALL.iter().fold(ours(&gpus(3)).version(version), |pool, name| {
        pool.config_file(&format!("policies/95-{name}.conf"))
    });
    let pool = pool.config("START = ($(START)) && TARGET.MayStart =!= false").start();
    let jobs = [1, 2, 3].map(|n| {
        let job = pool.submit(&format!("gpu 0 0.{n} {n}00; hold 200"), "+MayStart = true");
        pool.wait_running(job);
        job
    });
    let has_figures = "GPUsAverageUsage > 0 && GPUsMemoryUsage > 0 && GPUsPerDeviceUsage[0] > 0";
    for job in jobs {
        pool.wait_until("its figures", PATIENCE, || pool.queued(job).get(has_figures) == "true");
    }
    let all = "-constraint true";
    pool.sh(User::Submitter, &format!("condor_qedit {all} MayStart false"));
    pool.sh(User::Submitter, &format!("condor_vacate_job -fast {all}"));
    // The slots of the next matching are then as the policy finds them when no job runs.
    pool.wait_until("the jobs' return", PATIENCE, || {
        pool.sh(User::Submitter, "condor_status -af Name").lines().count() == 1
    });
    assert_completes(&pool, pool.submit("true", ""));
    let waits = "JobStatus == 1 && AutoClusterId >= 0 && NumShadowStarts == 1";
    for job in jobs {
        pool.wait_until("its autocluster", PATIENCE, || pool.queued(job).get(waits) == "true");
    }
    let ids = BTreeSet::from(jobs.map(|job| pool.queued(job).get("AutoClusterId")));
    let names = pool.queued(jobs[0]).get("AutoClusterAttrs");
    assert_eq!(ids.len(), 1, "they are told apart by one of {names}");
}

const ALL: [&str; 6] = [
    "avoid-unhealthy-gpus",
    "evict-from-lost-gpus",
    "hold-gpu-memory",
    "hold-idle-gpus",
    "offline-unhealthy-gpus",
    "quick-condor-q",
];

#[test]
fn these_tests_know_every_policy() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/condor-config/policies");
    let files = std::fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name());
    let known = ALL.map(|name| format!("95-{name}.conf").into());
    assert_eq!(BTreeSet::from_iter(files), known.into());
}

/// A policy only adds to the names that count, so each is at least as harmless by itself.
#[test]
fn all_policies_keep_alike_jobs_together_on_25() {
    assert_one_autocluster(Version::V25);
}

#[test]
fn all_policies_keep_alike_jobs_together_on_23_9() {
    assert_one_autocluster(Version::V23_9);
}
