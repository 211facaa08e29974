//! The table and the metrics of a real node, with its jobs' ids and owners.

use crate::fake::short_id;
use crate::pool::{Builder, PATIENCE, Pool, User, Version};
use crate::work::*;

/// Job 1 never opens its GPU, and job 2 also works on one that it does not hold.
fn two_jobs(pool: Builder) -> Pool {
    let pool = with_arguments(pool, "-interval 2s -prometheus /pool/marks/gpu.prom").start();
    pool.wait_running(pool.submit("hold 300", ""));
    pool.submit("gpu 0 0.5 700; world load 2 $$ 0.2 300; hold 2; mark working; hold 300", "");
    pool.wait_for_mark("working");
    pool
}

fn jobs_are_named_by_hand_and_under_the_startd(version: Version) {
    let pool = two_jobs(ours(&gpus(3)).version(version));
    for user in [User::Submitter, User::Root] {
        let table = pool.sh(user, "condor_gpu_monitor -once -table");
        println!("{table}");
        assert_says(&table, "slot1_1 0% 0 job 1.0 submitter");
        assert_says(&table, "slot1_2 50% 700 job 2.0 submitter GPU-");
        assert_says(&table, "slot1_2 20% 300 job 2.0 submitter ! this job does not hold this GPU");
    }
    let series = [
        r#"slot_info{slot="slot1_1",job_id="1.0",owner="submitter@localhost"} 1"#.to_owned(),
        format!(r#"slot_gpu_info{{slot="slot1_1",gpu="{}",held="true"}} 1"#, short_id(0)),
        format!(r#"slot_gpu_info{{slot="slot1_2",gpu="{}",held="false"}} 1"#, short_id(2)),
    ];
    pool.wait_until("the metrics", PATIENCE, || {
        let metrics = pool.read("/pool/marks/gpu.prom");
        series.iter().all(|line| metrics.contains(line))
    });
}

#[test]
fn jobs_are_named_on_25() {
    jobs_are_named_by_hand_and_under_the_startd(Version::V25);
}

#[test]
fn jobs_are_named_on_23_9() {
    jobs_are_named_by_hand_and_under_the_startd(Version::V23_9);
}

#[test]
fn under_hidepid_jobs_are_named_by_their_slots_and_get_no_figure_of_anothers() {
    let pool = two_jobs(ours(&gpus(3)).hidepid());
    let table = pool.sh(User::Condor, "condor_gpu_monitor -once -table");
    assert_says(&table, "job 1.0 submitter");
    assert_says(&table, "slot1_2 - - job 2.0 submitter");
}
