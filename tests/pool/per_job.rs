//! Each hard case under HTCondor's default update intervals, and the stock monitor beside it.

use crate::cases;
use crate::pool::{Builder, Delivery, Monitor, PATIENCE, Pool, User};
use crate::work::*;

macro_rules! cases {
    ($($name:ident: $title:literal,)+) => {
        $(both_ways!($name);
        fn $name(delivery: Delivery) {
            let pool = ours("").delivery(delivery).default_intervals();
            // By ad a record is about 3 s old, which shows in a job whose average is still moving.
            let age = if delivery == Delivery::Ad { 3.0 } else { 0.0 };
            for outcome in cases::$name(pool) {
                outcome.seconds_earlier(age).assert_true();
            }
        })+

        const CASES: &[(&str, fn(Builder) -> Vec<Outcome>)] = &[$(($title, cases::$name)),+];
    };
}

cases! {
    shared_by_repeat: "Light job beside a heavy one, `-repeat`",
    shared_by_divide: "The same, `-divide`",
    shared_by_listing: "The same, an id listed twice",
    shared_with_backfill: "The same, in a backfill slot",
    light_after_heavy: "Light job after a heavy one, same claim",
    starts_with_the_startd: "Job that starts with the startd",
    two_gpus_and_a_neighbour: "Two-GPU job; a neighbour comes and goes",
    never_opens_its_gpu: "Job that never opens its shared GPU",
    load_changes: "Job whose load falls",
    idle_start_after_unlisted_work: "Job that idles first, after work by no listed process",
    monitor_is_killed: "Monitor killed mid-job",
}

#[test]
#[ignore = "prints the table in docs/dev/measurements.md"]
fn comparison_with_the_stock_monitor() {
    let figure =
        |value: Option<f64>, decimals| value.map_or("none".into(), |v| format!("{v:.decimals$}"));
    println!(
        "| Case | True usage | Ours | Stock | True peak, MiB | Ours | Stock |\n|---|{}",
        "--:|".repeat(6)
    );
    for cases in CASES.chunks(5) {
        std::thread::scope(|scope| {
            let start = |&(title, case): &(&'static str, fn(Builder) -> Vec<Outcome>)| {
                let pools = [ours("").default_intervals(), Pool::builder().monitor(Monitor::Stock)];
                // The stock monitor gives no usage to a job that starts before its first ad.
                (title, pools.map(|pool| scope.spawn(move || case(pool.head_start(30))[0])))
            };
            for (title, runs) in cases.iter().map(start).collect::<Vec<_>>() {
                let outcomes = runs.map(|run| run.join().unwrap());
                let usages = outcomes.map(|outcome| figure(outcome.usage, 2)).join(" | ");
                let peaks = outcomes.map(|outcome| figure(outcome.peak, 0)).join(" | ");
                let Outcome { true_usage, true_peak, .. } = outcomes[0];
                println!("| {title} | {true_usage:.2} | {usages} | {true_peak} | {peaks} |");
                outcomes[0].assert_true();
            }
        });
    }
}

#[test]
fn figures_show_in_the_queue_the_event_log_and_the_print_format() {
    let pool = with_arguments(ours("gpu 0\ngpu 1"), "-recent 10s").start();
    let work =
        Work::submit(&pool, "gpu 0 0.9 4000; hold 20; gpu 0 0.2 4000; hold 30", "", 24.0, 4000);
    let other = Work::steady(&pool, 0.9, 100, 40, "");
    let recent = "RecentGPUsUsage > 0.17 && RecentGPUsUsage < 0.23 && GPUsUsage > 0.4 && GPUsMemoryUsage == 4000";
    pool.wait_until(recent, PATIENCE, || pool.queued(work.job).get(recent) == "true");
    pool.copy_in(
        concat!(env!("CARGO_MANIFEST_DIR"), "/condor-config/gpu-waste.cpf"),
        "/pool/gpu-waste.cpf",
    );
    let most_wasteful = |tool: &str| {
        let lines = pool.sh(
            User::Submitter,
            &format!("{tool} -constraint 'GPUsUsage >= 0' -pr /pool/gpu-waste.cpf | sort -rn"),
        );
        let first = lines.lines().next().unwrap_or_default().to_owned();
        assert!(
            first.contains(&format!("job {}.0", work.job.0)) && first.contains("4000 MiB"),
            "{lines}"
        );
        first.split_whitespace().next().and_then(|hours| hours.parse().ok())
    };
    most_wasteful("condor_q -allusers");

    work.assert_own_figures(&pool);
    other.assert_own_figures(&pool);
    assert_near(most_wasteful("condor_history -limit 1000"), 26.0 / 3600.0, 0.002);
    let events = pool.event_log(work.job);
    let usage_of = |row: &str| {
        let line = events.lines().rfind(|line| line.trim_start().starts_with(row));
        line.and_then(|line| line.split(':').nth(1)?.split_whitespace().next()?.parse().ok())
    };
    assert_near(usage_of("GPUs "), pool.history(work.job).number("GPUsUsage").unwrap(), 0.011);
    assert_near(usage_of("GpusMemory"), 4000.0, 0.0);
}

#[test]
fn only_gpu_monitor_needs_to_be_set() {
    let pool = Pool::builder().world("gpu 0").default_intervals().start();
    let work = Work::steady(&pool, 0.5, 2000, 40, "");
    work.assert_own_figures(&pool);
    assert_near(pool.history(work.job).number("RecentGPUsUsage"), 0.5, 0.05);
}

#[test]
fn a_job_is_never_above_the_gpus_that_it_holds() {
    let pool = ours("gpu 0\ngpu 1\ngpu 2\ngpu 3").default_intervals().start();
    let honest =
        Work::submit(&pool, "gpu 0 0.9 100; gpu 1 0.8 200; hold 40", "request_gpus = 2", 68.0, 200);
    pool.wait_running(honest.job);
    let poacher = pool.submit("gpu 0 0.9 300; world load 3 $$ 0.9 300; hold 40", "");
    assert_near(
        honest.outcome(&pool).usage,
        honest.outcome(&pool).true_usage,
        2.0 * USAGE_TOLERANCE,
    );
    let record = pool.wait_finished(poacher, PATIENCE);
    for name in ["GPUsAverageUsage", "GPUsUsage", "RecentGPUsUsage"] {
        assert!(
            record.number(name).is_none_or(|usage| usage > 0.0 && usage <= 1.0),
            "{}",
            record.long()
        );
    }
}

#[test]
fn energy_is_split_between_the_jobs_on_a_gpu() {
    let pool = ours("gpu 0").config("GPU_DISCOVERY_EXTRA = -repeat 2").default_intervals().start();
    let works = [0.7, 0.1].map(|usage| Work::steady(&pool, usage, 1000, 60, ""));
    let [heavy, light] =
        works.map(|work| pool.wait_finished(work.job, PATIENCE).number("GPUsEnergyUsage").unwrap());
    // The GPU draws 210 W, split 0.8 to 0.2. The last reading and update may miss the last 15 s.
    assert!((45.0 * 168.0..=62.0 * 168.0).contains(&heavy), "{heavy}");
    assert!((45.0 * 42.0..=66.0 * 42.0).contains(&light), "{light}");
    assert!(heavy + light <= 62.0 * 210.0);
}
