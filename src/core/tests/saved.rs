//! What earlier monitors have saved.

use super::gpu::uuid;
use super::node::{Node, instant, settings};
use super::whose::assert_own;
use super::{assert_near, seconds};
use crate::core::{Core, Event, SavedJob, saved_of_version_1};
use crate::model::*;

fn first_releases_accounts() -> serde_json::Value {
    let text = include_str!("../../../tests/fixtures/state-v1.json");
    serde_json::from_str::<serde_json::Value>(text).unwrap()["accounts"].take()
}

#[test]
fn the_first_releases_state_file_opens_whole() {
    let saved = saved_of_version_1(first_releases_accounts()).unwrap();
    let mut node = Node::new(1);
    node.start_undescribed_job(2000, BootTime::BOOT + seconds(60.0));
    node.describe(2000, &[0]);
    node.start_monitor(saved);
    node.work(100.0, &[(2000, 100, 500)]);
    let job = node.job(2000);
    assert_eq!(job.memory_mib, Some(12_345));
    // The ring adds 12 busy seconds from before this monitor.
    assert_near(job.average_usage, 1012.0 / 3712.0, 0.001);
    assert_near(job.energy_joules, 385_000.0, 2600.0);
    // That release kept no timeline and no compute, and the rest is too short to stand for the run.
    let parts = job.timeline_usage.as_ref().unwrap();
    assert_eq!((&parts[..21], parts[23], job.compute_usage), (&[None; 21][..], Some(1.0), None));
    let gpu = &node.report().gpus[0];
    assert_eq!((gpu.name.as_str(), gpu.cuda_ordinal), ("NVIDIA H100", Some(0)));
}

#[test]
fn the_first_releases_watches_give_a_job_its_idle_start() {
    // That release watched the GPU until now, and saw nothing of a job that began 60 s ago.
    let mut accounts = first_releases_accounts();
    accounts["watches"][uuid(0).as_str()] = serde_json::json!([instant(-500.0), instant(0.0)]);
    let mut node = Node::new(1);
    node.start_undescribed_job(1, instant(-60.0));
    node.describe(1, &[0]);
    node.start_monitor(saved_of_version_1(accounts).unwrap());
    node.work(40.0, &[(1, 100, 500)]);
    assert_own(node.job(1), 0.4, 500);
}

/// That release wrote it for two jobs on a shared GPU, two on MIG instances, and one whose GPU hid
/// its processes.
#[test]
fn the_state_file_of_release_4307446_gives_every_job_its_totals() {
    let text = include_str!("../../../tests/fixtures/state-4307446.json");
    let accounts = serde_json::from_str::<serde_json::Value>(text).unwrap()["accounts"].take();
    let saved = saved_of_version_1(accounts.clone()).unwrap();
    // It must outlast a second restart too.
    let saved = serde_json::from_str(&serde_json::to_string(&saved).unwrap()).unwrap();
    let now = BootTime::BOOT + seconds(14_568.4);
    let mut core = Core::new(settings(), saved, now, 1);
    for job in accounts["jobs"].as_array().unwrap() {
        let name: SavedJob = serde_json::from_value(job[0].clone()).unwrap();
        let gpus = job[1]["shares"].as_object().unwrap().keys().cloned().collect();
        let info = JobInfo { slot: name.slot.clone(), gpu_count: 1, gpus, ..JobInfo::default() };
        core.handle(now, Event::Job(JobEvent::Started { job: name.key(), slot: None }));
        core.handle(now, Event::Job(JobEvent::Described(name.key(), info)));
    }
    let jobs = core.jobs(now);
    let truths = [
        (0.2, 9000, 2453.0, Attribution::Job),
        (0.6, 2000, 5637.0, Attribution::Job),
        (0.8, 3000, 4268.0, Attribution::Job),
        (0.3, 1500, 1897.0, Attribution::Job),
        (0.5, 700, 4747.0, Attribution::Device),
    ];
    assert_eq!(jobs.len(), truths.len());
    for (job, (usage, mib, joules, attribution)) in jobs.iter().zip(truths) {
        assert_near(job.average_usage, usage, 0.01);
        assert_near(job.timeline_usage.as_ref().unwrap()[12], usage, 0.01);
        assert_near(job.energy_joules, joules, 1.0);
        assert_eq!(
            (job.memory_mib, job.attribution, job.run.is_whole),
            (Some(mib), attribution, true)
        );
    }
    assert_near(jobs[2].compute_usage, 0.64, 0.001);
}
