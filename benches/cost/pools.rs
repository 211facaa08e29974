//! The same pool with the same load under each monitor, and under none, all at the same time.

use crate::fake::now;
use crate::pool::{Builder, Monitor, Pool, User};
use crate::usage::{Meter, Usage};
use std::time::{Duration, Instant};

/// Rates are per minute.
struct Cost {
    monitor: Usage,
    startd_ms: f64,
    /// While the jobs are young.
    early_startd_ms: f64,
    updates: f64,
    calls: f64,
    slow_calls: f64,
    stretches: Stretches,
    early_stretches: Stretches,
}

/// The most CPU that the startd used without sleeping, in milliseconds.
#[derive(Clone, Copy, Default)]
struct Stretches {
    /// Around its own advertisement of all slots, which it makes with any monitor or none.
    advertising: f64,
    otherwise: f64,
}

/// The startd advertises all slots this often, and within a few seconds of its start.
const UPDATE_INTERVAL: f64 = 300.0;
const START_UP: f64 = 15.0;
/// How long after the last job's start the first one is still young.
const YOUTH: Duration = Duration::from_secs(270);

type Row<'a> = (&'a str, &'a dyn Fn(&Cost) -> f64);

pub fn node(warm_up: Duration, measure: Duration) -> String {
    let slots = "NUM_CPUS = 128
        MEMORY = 131072
        NUM_SLOTS_TYPE_1 = 8
        SLOT_TYPE_1 = cpus=1, gpus=1
        SLOT_TYPE_1_PARTITIONABLE = false
        NUM_SLOTS_TYPE_2 = 120
        SLOT_TYPE_2 = cpus=1, gpus=0
        SLOT_TYPE_2_PARTITIONABLE = false";
    let world: String = (0..8).map(|n| format!("gpu {n}\n")).collect();
    let pool = Pool::builder().world(&world).config(slots);
    "8 GPUs, 128 slots, 8 steady jobs\n\n".to_owned() + &compare(&pool, 8, warm_up, measure)
}

pub fn mig(warm_up: Duration, measure: Duration) -> String {
    let world: String = (0..8).map(|n| format!("gpu {n}\nmig {n} 7\n")).collect();
    let pool = Pool::builder().world(&world).config("NUM_CPUS = 128\nMEMORY = 131072");
    "56 MIG instances, 56 steady jobs in dynamic slots\n\n".to_owned()
        + &compare(&pool, 56, warm_up, measure)
}

fn compare(pool: &Builder, jobs: usize, warm_up: Duration, measure: Duration) -> String {
    let pool = || {
        pool.clone()
            .default_intervals()
            .config("COLLECTOR_DEBUG = D_COMMAND:2\nNEGOTIATOR_INTERVAL = 20")
    };
    let pools = [
        pool().monitor(Monitor::None),
        pool().monitor(Monitor::Stock),
        pool().config_file("90-gpu-monitor.conf"),
    ];
    let costs = std::thread::scope(|scope| {
        let runs =
            pools.map(|pool| scope.spawn(move || run(&pool.start(), jobs, warm_up, measure)));
        runs.map(|run| run.join().expect("a pool failed"))
    });
    let added = |cost: &Cost| cost.monitor.cpu_ms + cost.startd_ms - costs[0].startd_ms;
    let rows: [Row; 15] = [
        ("Monitor's CPU, ms/min", &|cost| cost.monitor.cpu_ms),
        ("Startd's CPU, ms/min", &|cost| cost.startd_ms),
        ("Both, ms/min", &|cost| cost.monitor.cpu_ms + cost.startd_ms),
        ("Both, over no monitor, ms/min", &added),
        ("Startd's longest stretch, ms", &|cost| cost.stretches.otherwise),
        ("The same as it advertises all slots, ms", &|cost| cost.stretches.advertising),
        ("Young jobs: startd's CPU, ms/min", &|cost| cost.early_startd_ms),
        ("Warm-up: its longest stretch, ms", &|cost| cost.early_stretches.otherwise),
        ("Warm-up: the same as it advertises, ms", &|cost| cost.early_stretches.advertising),
        ("Collector updates/min", &|cost| cost.updates),
        ("Driver calls/min", &|cost| cost.calls),
        ("Slow driver calls/min", &|cost| cost.slow_calls),
        ("Monitor's wake-ups/min", &|cost| cost.monitor.wakeups),
        ("Monitor's anonymous memory, KiB", &|cost| cost.monitor.anonymous_kib),
        ("Monitor's resident memory, KiB", &|cost| cost.monitor.resident_kib),
    ];
    let row = |(name, value): Row| {
        let [none, stock, ours] = costs.each_ref().map(|cost| value(cost).round() as i64);
        format!("| {name} | {none} | {stock} | {ours} |\n")
    };
    "| | No monitor | Stock | Ours |\n|---|--:|--:|--:|\n".to_owned() + &rows.map(row).concat()
}

fn run(pool: &Pool, jobs: usize, warm_up: Duration, measure: Duration) -> Cost {
    for _ in 0..jobs {
        pool.submit("gpu 0 0.6 2000; hold 86400", "");
    }
    pool.wait_until("every job to load its GPU", 600, || {
        pool.read("/pool/gpu/world").matches(" load ").count() == jobs
    });
    let proc = pool.path("/proc");
    let startd_pid = pool.startd_pid().unwrap();
    let startd = || Usage::of(&proc, startd_pid).expect("the startd has died");
    let counts = || {
        let calls = pool.world.calls();
        let slow = ["ProcessUtilization", "Energy", "Ecc", "FieldValues"];
        let slow = calls.iter().filter(|call| slow.iter().any(|name| call.0.contains(name)));
        let log = pool.log("CollectorLog");
        let updates = log
            .lines()
            .filter(|line| line.contains("Calling HandleReq") && line.contains("UPDATE_STARTD_AD"));
        [calls.values().sum::<u64>(), slow.map(|call| call.1).sum(), updates.count() as u64]
            .map(|count| count as f64)
    };
    let born = pool.query("condor_status -limit 1").number("DaemonStartTime").unwrap();
    // Samples the startd every 10 ms. A stretch ends where it has gone to sleep.
    let mut since = startd();
    let mut watch = |duration: Duration, longest: &mut Stretches| {
        let start = Instant::now();
        while start.elapsed() < duration {
            std::thread::sleep(Duration::from_millis(10));
            let usage = startd();
            let longest = match (now() - born) % UPDATE_INTERVAL < START_UP {
                true => &mut longest.advertising,
                false => &mut longest.otherwise,
            };
            *longest = longest.max(usage.cpu_ms - since.cpu_ms);
            if usage.wakeups > since.wakeups {
                since = usage;
            }
        }
    };

    // The startd's own work in starting the jobs is over by then.
    let settle = Duration::from_secs(15);
    watch(settle, &mut Stretches::default());
    let [mut early_stretches, mut stretches] = [Stretches::default(); 2];
    let (early, early_before) = (warm_up.min(YOUTH).saturating_sub(settle), startd());
    watch(early, &mut early_stretches);
    let early_startd_ms = (startd().cpu_ms - early_before.cpu_ms) * 60.0 / early.as_secs_f64();
    watch(warm_up.saturating_sub(YOUTH), &mut early_stretches);
    let mut meter = Meter::start(&proc, pool.monitor_pid());
    let (start, startd_before, counts_before) = (Instant::now(), startd(), counts());
    while start.elapsed() < measure {
        watch(Duration::from_secs(2), &mut stretches);
        meter.read();
    }
    let (minutes, counts_after) = (start.elapsed().as_secs_f64() / 60.0, counts());
    let startd_ms = (startd().cpu_ms - startd_before.cpu_ms) / minutes;
    let [calls, slow_calls, updates] =
        [0, 1, 2].map(|n| (counts_after[n] - counts_before[n]) / minutes);

    let ours = pool.sh(User::Root, "condor_status -af GPUsMonitorStatus").contains("ok");
    let right =
        pool.query("condor_status -constraint 'GPUsUsage > 0.57 && GPUsUsage < 0.63'").get("Name");
    assert!(!ours || right.lines().count() == jobs, "some jobs' figures are wrong");
    Cost {
        monitor: meter.rates(minutes),
        startd_ms,
        early_startd_ms,
        updates,
        calls,
        slow_calls,
        stretches,
        early_stretches,
    }
}
