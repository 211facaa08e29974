//! Asking the startd which GPUs a job holds, where its slot's ad cannot be read on disk.

use crate::pool::{Builder, DIRECT, Delivery, PATIENCE, Pool, User};
use crate::work::*;
use std::time::Instant;

/// Queries that find no GPU job: this many at once, and one more every so many seconds.
const BURST: usize = 6;
const SECONDS_PER_QUERY: u64 = 30;

/// A pool by ad whose `condor_status` notes each direct query of the monitor's.
fn noting_queries() -> Builder {
    let wrap = r#"mv /usr/bin/condor_status /usr/libexec/condor_status
        install /dev/stdin /usr/bin/condor_status <<'END'
#!/bin/sh
case "$(id -un) $*" in condor*-direct*) echo query >>/pool/marks/queries ;; esac
exec /usr/libexec/condor_status "$@"
END"#;
    ours("gpu 0").delivery(Delivery::Ad).default_intervals().before_start(wrap)
}

fn queries(pool: &Pool) -> usize {
    pool.read("/pool/marks/queries").lines().count()
}

fn run_cpu_jobs(pool: &Pool, count: usize, extra: &str) {
    // Jobs of different lengths soon start at different times, and so cannot share a query.
    let scripts: Vec<_> = (0..count).map(|n| format!("hold {}", 3 + n % 3)).collect();
    let cluster = pool.submit_all(&scripts, &format!("request_gpus = 0\n{extra}"));
    pool.wait_until("the CPU jobs", 2 * PATIENCE, || {
        pool.event_log(cluster).matches("Job terminated").count() == count
    });
}

#[test]
fn cpu_jobs_cause_few_queries_and_a_gpu_job_after_them_gets_its_figures() {
    let began = Instant::now();
    let pool = noting_queries().start();
    run_cpu_jobs(&pool, 30, "request_cpus = 5");
    let allowed = BURST + (began.elapsed().as_secs() / SECONDS_PER_QUERY) as usize;
    assert!((1..=allowed).contains(&queries(&pool)), "{} queries", queries(&pool));
    Work::steady(&pool, 0.5, 2000, 40, "").assert_own_figures(&pool);
}

#[test]
fn static_slots_known_to_have_no_gpu_cause_no_queries() {
    let slots = "NUM_SLOTS_TYPE_1 = 1
        SLOT_TYPE_1 = cpus=1, gpus=1
        SLOT_TYPE_1_PARTITIONABLE = false
        NUM_SLOTS_TYPE_2 = 2
        SLOT_TYPE_2 = cpus=1, gpus=0
        SLOT_TYPE_2_PARTITIONABLE = false";
    let pool = noting_queries().config(slots).start();
    let without_gpu = "requirements = TARGET.SlotID > 1";
    run_cpu_jobs(&pool, 4, without_gpu);
    let known = queries(&pool);
    run_cpu_jobs(&pool, 6, without_gpu);
    assert_eq!(queries(&pool), known);

    // Only a query can tell that this job holds a GPU.
    assert_eq!(figures(&pool.wait_finished(pool.submit("hold 20", ""), PATIENCE)), ZEROS);
    assert!(queries(&pool) > known);
}

#[test]
fn a_startd_that_refuses_queries_leaves_jobs_to_be_found_by_their_processes() {
    let pool = ours("gpu 0\ngpu 1").delivery(Delivery::Ad).default_intervals();
    let pool = pool.config("STARTD.DENY_READ = condor@*/* unauthenticated@*/*").start();
    let query = format!("condor_status {DIRECT} -af Name");
    assert!(pool.run(User::Condor, &query).stdout.is_empty(), "the startd answers");

    let work = Work::steady(&pool, 0.5, 2000, 40, "");
    let idle = pool.submit("hold 20", "");
    wait_for_slot(&pool, "slot1", r#"regexp("found only by their processes", GPUsMonitorReason)"#);
    work.assert_own_figures(&pool);
    assert_eq!(figures(&pool.wait_finished(idle, PATIENCE)), UNKNOWN);
}
