//! What `-report` adds to `condor_history`'s own time, and how long `-pool` takes in a large pool:
//! `cargo bench --bench report`. Needs root.

#[path = "../tests/support/fake.rs"]
mod fake;
#[path = "../tests/support/fake_amd.rs"]
mod fake_amd;
#[path = "../tests/support/pool.rs"]
mod pool;

use pool::{Monitor, PATIENCE, Pool, User};
use std::time::Instant;

/// Stands in for `condor_history`, and notes the highest memory of the program that runs it.
const WRAPPER: &str = r#"mkdir /pool/bin && install /dev/stdin /pool/bin/condor_history <<'END'
#!/bin/bash
began=$EPOCHREALTIME
/usr/bin/condor_history "$@" >/pool/marks/listing
echo "$began $EPOCHREALTIME" >>/pool/marks/times
cat /pool/marks/listing
awk '/VmHWM/ { print $2 }' /proc/$PPID/status >/pool/marks/memory
END"#;

/// Runs of an hour by 200 users, two for each job, that end in the last days.
fn history(runs: u64) -> String {
    let timeline = ["0.5"; 24].join(",");
    let record = |run: u64| {
        let (cluster, earlier, end) = (1 + run / 2, run % 2, fake::now() as u64 - runs + run);
        format!(
            "ClusterId = {cluster}\nProcId = 0\nOwner = \"user{}\"\nJobStatus = 2\n\
             NumShadowStarts = {}\nRemoteWallClockTime = {}\nJobCurrentStartDate = {}\n\
             GPUsProvisioned = 1\nAssignedGPUs = \"GPU-a0c0de00\"\nGPUsUsage = 0.5\n\
             GPUsAverageUsage = 0.5\nGPUsTimelineUsage = {{{timeline}}}\nGPUsMemoryUsage = 9000\n\
             GPUsEnergyUsage = 500000\n{}EpochWriteDate = {end}\n\
             *** EPOCH ClusterId={cluster} ProcId=0 RunInstanceId={earlier} Owner=\"x\" CurrentTime={end}\n",
            cluster % 200,
            1 + earlier,
            3600 * earlier,
            end - 3600,
            format!("JobLastStartDate = {}\n", end - 3601).repeat(earlier as usize),
        )
    };
    (0..runs).map(record).collect()
}

/// 200 nodes with copies of this slot's ad, in 128 slots that each hold a share of one of 8 GPUs.
fn fleet(slot: &str) -> String {
    let now = fake::now() as u64;
    let ad = |index: u64| {
        let (node, number) = (index / 128, 1 + index % 128);
        format!(
            "{slot}\nName = \"slot{number}@node{node}\"\nMachine = \"node{node}\"\nSlotID = {number}\n\
             PartitionableSlot = false\nRequirements = false\nActivity = \"Busy\"\n\
             DetectedGPUs = 8\nAssignedGPUs = \"CUDA{}\"\nJobId = \"{index}.0\"\nJobStart = 1\n\
             GPUsJobUpdated = {now}\nGPUsIdleSeconds = {}\nGPUsMonitorStatus = \"ok\"\n\n",
            number % 8,
            600 * u64::from(index.is_multiple_of(100)),
        )
    };
    (0..200 * 128).map(ad).collect()
}

fn time_pool(pool: &Pool) {
    pool.write("/pool/fleet", &fleet(&pool.slot("slot1").long()));
    pool.sh(User::Root, "condor_advertise -multiple UPDATE_STARTD_AD /pool/fleet");
    let slots = || pool.query("condor_status").get("SlotID").lines().count();
    pool.wait_until("all the slots", PATIENCE, || slots() > 200 * 128);
    let began = Instant::now();
    let output = pool.run(User::Submitter, "condor_gpu_monitor -pool -json").stdout;
    let seconds = began.elapsed().as_secs_f64();
    let found: serde_json::Value = serde_json::from_slice(&output).expect("JSON");
    assert_eq!(
        ["nodes", "idle_jobs"].map(|it| found[it].as_array().map(Vec::len)),
        [Some(201), Some(256)]
    );
    println!("\n-pool, for 200 nodes of 128 slots: {seconds:.1} s");
}

fn main() {
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let pool = Pool::builder().monitor(Monitor::None).world("gpu 0").before_start(WRAPPER).start();
    println!(
        "| Runs | condor_history, s | -report adds, s | Its highest memory, KiB |\n|--:|--:|--:|--:|"
    );
    for runs in [1000, 100_000, 300_000] {
        pool.write("/var/spool/condor/epoch_history", &history(runs));
        let began = Instant::now();
        let command = ": >/pool/marks/times; PATH=/pool/bin:$PATH condor_gpu_monitor -report -json";
        let summary: serde_json::Value =
            serde_json::from_str(&pool.sh(User::Submitter, command)).expect("JSON");
        let all = began.elapsed().as_secs_f64();
        assert_eq!(summary["total"]["runs"], runs);
        let times: Vec<f64> =
            pool.read("/pool/marks/times").split_whitespace().flat_map(str::parse).collect();
        let tool: f64 = times.chunks(2).map(|call| call[1] - call[0]).sum();
        println!(
            "| {runs} | {tool:.1} | {:.1} | {} |",
            all - tool,
            pool.read("/pool/marks/memory").trim()
        );
    }
    time_pool(&pool);
}
