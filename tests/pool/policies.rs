//! The shipped policies for jobs, firing and not firing.

use crate::pool::{Builder, Delivery, Job, PATIENCE, Pool, User, Version};
use crate::work::*;

pub fn wait_held(pool: &Pool, job: Job, subcode: &str, pattern: &str) {
    pool.wait_until("the hold", PATIENCE, || pool.queued(job).get("JobStatus") == "5");
    assert_eq!(pool.queued(job).get("HoldReasonSubCode"), subcode);
    let reason = pool.queued(job).get("HoldReason");
    let matches = pool.queued(job).get(&format!(r#"regexp("{pattern}", HoldReason)"#));
    assert_eq!(matches, "true", "{reason}");
}

pub fn idle_policy(pool: Builder, grace: u32) -> Pool {
    with_arguments(pool, "-heartbeat 3s -interval 3s -call-timeout 3s")
        .config_file("policies/95-hold-idle-gpus.conf")
        .config(&format!("GPU_IDLE_LIMIT = 15\nGPU_IDLE_GRACE = {grace}"))
        .start()
}

#[test]
fn idle_jobs_are_held_and_busy_exempt_and_starting_ones_are_not() {
    let pool = idle_policy(ours("gpu 0").config("GPU_DISCOVERY_EXTRA = -repeat 6"), 30);
    let spared = [
        pool.submit("gpu 0 0.3 100; hold 50", ""),
        pool.submit("gpu 0 0 100; hold 50", "+AllowIdleGPUs = true"),
        pool.submit("gpu 0 0 100; hold 22; gpu 0 0.3 100; hold 28", ""),
        pool.submit("gpu 0 0 100 encode=0.5; hold 50", ""),
        pool.submit("hold 50", "request_gpus = 0"),
    ];
    for job in [
        pool.submit("gpu 0 0.3 100; hold 5; gpu 0 0 100; hold 200", ""),
        pool.submit("hold 200", ""),
    ] {
        wait_held(
            &pool,
            job,
            "701",
            "idle for [1-9][0-9] seconds, and the limit is 15.*AllowIdleGPUs",
        );
    }
    spared.into_iter().for_each(|job| assert_completes(&pool, job));
}

#[test]
fn the_idle_policy_spares_the_next_job_and_unknown_figures() {
    let pool = idle_policy(ours("gpu 0"), 0);
    let idle = pool.submit("gpu 0 0 100; hold 25", "+AllowIdleGPUs = true\npriority = 1");
    let next =
        pool.submit("gpu 0 0.5 100; hold 5; world fault 0 '*' hang; gpu 0 0 100; hold 35", "");
    wait_for_slot(&pool, "slot1_1", "GPUsIdleSeconds > 15");
    let grouped_by = pool.queued(next).get("AutoClusterAttrs");
    assert!(grouped_by.contains("AllowIdleGPUs") && !grouped_by.contains("Date"), "{grouped_by}");
    assert_completes(&pool, idle);
    assert_completes(&pool, next);
}

#[test]
fn on_device_figures_an_idle_job_is_held_and_no_other() {
    let pool =
        ours("gpu 0 name=0\ngpu 1 name=1").hidepid().config("GPU_DISCOVERY_EXTRA = -divide 2");
    let pool = idle_policy(pool.config_file("policies/95-hold-gpu-memory.conf"), 0);
    let on = |n| format!("require_gpus = DeviceName == \"{n}\"");
    // The second may be the one that works, for all that the monitor can tell.
    let spared = ["gpu 0 0.3 30000; hold 40", "gpu 0 0 100; hold 35"];
    let spared = spared.map(|script| pool.submit(script, &on(0)));
    let idle = pool.submit("gpu 0 0 100; hold 200", &on(1));
    pool.wait_until("device figures", PATIENCE, || {
        pool.queued(spared[0]).get("GPUsMemoryUsage >= 30000 && GPUsUsage =?= undefined") == "true"
    });
    wait_held(&pool, idle, "701", "idle for");
    spared.into_iter().for_each(|job| assert_completes(&pool, job));
}

/// A transfer plugin for `slow://`, which takes 30 s either way and moves nothing.
const SLOW_PLUGIN: &str = r#"#!/bin/sh
if [ "$1" = -classad ]; then
    printf 'MultipleFileSupport = true\nPluginType = "FileTransfer"\nSupportedMethods = "slow"\n'
    exit
fi
sleep 30
sed 's/Url =/TransferSuccess = true; TransferUrl =/g; s/LocalFileName/TransferFileName/g' "$2" >"$4"
"#;

pub fn with_slow_plugin(pool: Builder) -> Builder {
    pool.config("FILETRANSFER_PLUGINS = /pool/slow")
        .before_start(&format!("install /dev/stdin /pool/slow <<'END'\n{SLOW_PLUGIN}END"))
}

fn transfers_are_not_idle_time(version: Version) {
    let pool = idle_policy(with_slow_plugin(ours("gpu 0\ngpu 1").version(version)), 0);
    let jobs = [
        pool.submit("gpu 0 0 100; hold 9", "transfer_input_files = slow://store/in"),
        pool.submit(
            "gpu 0 0 100; hold 9; touch out",
            "transfer_output_files = out\ntransfer_output_remaps = \"out = slow://store/out\"",
        ),
    ];
    for job in jobs {
        assert_completes(&pool, job);
        let record = pool.history(job);
        assert!(record.number("RemoteWallClockTime") >= Some(38.0), "{}", record.long());
    }
}

#[test]
fn transfers_are_not_idle_time_on_25() {
    transfers_are_not_idle_time(Version::V25);
}

#[test]
fn transfers_are_not_idle_time_on_23_9() {
    transfers_are_not_idle_time(Version::V23_9);
}

#[test]
fn a_job_that_leaves_some_gpus_idle_is_held_only_if_that_has_a_limit() {
    let pool = idle_policy(ours(&gpus(4)), 0);
    let two = "request_gpus = 2";
    let partly = pool.submit("gpu 0 0.5 100; hold 200", two);
    let busy = pool.submit("gpu 0 0.5 100; gpu 1 0.1 100; hold 40", two);
    wait_for_slot(&pool, "slot1_1", "GPUsPartlyIdleSeconds > 20 && GPUsIdleSeconds == 0");
    assert_eq!(pool.queued(partly).get("JobStatus"), "2");
    pool.write("/etc/condor/config.d/zzz.conf", "GPU_PARTLY_IDLE_LIMIT = 15");
    pool.sh(User::Root, "condor_reconfig");
    wait_held(&pool, partly, "703", "of its 2 GPUs idle for [1-9][0-9] seconds");
    assert_completes(&pool, busy);
}

#[test]
fn a_job_is_not_held_for_idle_gpus_that_it_did_not_ask_for() {
    let pool = idle_policy(ours(&gpus(2)).config("GPU_PARTLY_IDLE_LIMIT = 15"), 0);
    pool.wait_running(pool.submit(&until("go"), "request_gpus = 2\n+AllowIdleGPUs = true"));
    let heir = pool.submit("gpu 0 0.5 100; hold 35", "");
    pool.write("/pool/marks/go", "");
    assert_completes(&pool, heir);
    assert_eq!(pool.history(heir).get("size(GPUsPerDeviceUsage)"), "2");
}

#[test]
fn a_job_over_its_memory_share_is_held_and_its_neighbour_and_successor_are_not() {
    let pool = ours("gpu 0").config("GPU_DISCOVERY_EXTRA = -divide 2");
    let pool = pool.config_file("policies/95-hold-gpu-memory.conf").start();
    let neighbour = pool.submit("gpu 0 0.2 15000; hold 30", "priority = 2");
    let greedy = pool.submit("gpu 0 0.2 1000; hold 5; gpu 0 0.2 24000; hold 200", "priority = 1");
    let successor = pool.submit("hold 5; gpu 0 0.2 20000; hold 12", "");
    wait_held(&pool, greedy, "702", "used 24000 MiB.*share is 20230 MiB.*memory above 24000");
    assert_completes(&pool, neighbour);
    assert_completes(&pool, successor);
}

#[test]
fn the_memory_policy_goes_by_what_is_certainly_the_jobs_whatever_else_is_in_doubt() {
    let pool = ours("gpu 0 memory=81920").config("GPU_DISCOVERY_EXTRA = -divide 4");
    let pool = pool.config_file("policies/95-hold-gpu-memory.conf").start();
    let managed = pool.submit("gpu 0 0.2 30000 managed=29600 lists=mps; hold 45", "");
    let script = "gpu 0 0.2 1000 lists=mps; hold 10; gpu 0 0.2 36222 lists=mps; hold 200";
    let greedy = pool.submit(script, "");
    wait_held(&pool, greedy, "702", "used 36222 MiB");
    assert_eq!(pool.queued(greedy).get("GPUsUsage"), "undefined");
    assert_completes(&pool, managed);
}

/// Without a suspension, HTCondor's own intervals would leave them the record of their first seconds.
/// Checks the figures of those that have `GPUsUsage`.
fn hold_two_jobs(pool: Builder) -> (Pool, [Job; 2]) {
    let pool = pool.world("gpu 0 memory=81920 name=0\ngpu 1 name=1").default_intervals();
    let pool = pool.config("GPU_DISCOVERY_EXTRA = -divide 2");
    let pool = idle_policy(pool.config_file("policies/95-hold-gpu-memory.conf"), 0);
    let on = |n| format!("require_gpus = DeviceName == \"{n}\"");
    let greedy = pool.submit("gpu 0 0.1 500; hold 20; gpu 0 0.5 60000; hold 200", &on(0));
    let idle = pool.submit("gpu 0 0.9 700; hold 20; gpu 0 0 700; hold 200", &on(1));
    wait_held(&pool, greedy, "702", "used 60000 MiB");
    wait_held(&pool, idle, "701", "idle for");
    // The fake's load goes on while its job is suspended.
    for (job, [first, then], peak) in [(greedy, [0.1, 0.5], "60000"), (idle, [0.9, 0.0], "700")] {
        let record = pool.queued(job);
        let seconds =
            pool.wait_for("its end", PATIENCE, || record.number("LastRemoteWallClockTime"));
        assert_eq!(record.get("TotalSuspensions"), "1");
        if record.number("GPUsUsage").is_none() {
            continue;
        }
        let at = |age: f64| (20.0 * first + (age - 20.0).max(0.0) * then) / age;
        let tolerance = (at(seconds) - at(seconds - 10.0)).abs() + USAGE_TOLERANCE;
        assert_near(record.number("GPUsAverageUsage"), at(seconds), tolerance);
        assert_eq!(record.get("GPUsMemoryUsage"), peak);
    }
    assert_says(&report(&pool, &format!("{}.0", idle.0)), "The job left its GPUs idle for");
    (pool, [greedy, idle])
}

both_ways!(held_jobs_have_their_usage);
fn held_jobs_have_their_usage(delivery: Delivery) {
    let (pool, jobs) = hold_two_jobs(ours("").delivery(delivery));
    for job in jobs {
        let epoch = pool.query(&format!("condor_history -epochs {} -limit 1", job.0));
        for record in [pool.queued(job), epoch] {
            assert_eq!(record.get("GPUsUsage == GPUsAverageUsage"), "true", "{}", record.long());
        }
    }
}

/// There the suspension passes on what the slot last advertised, which can be a minute old.
#[test]
fn on_23_9_held_jobs_have_a_true_usage_or_none() {
    hold_two_jobs(ours("").version(Version::V23_9));
}

#[test]
fn a_job_that_the_site_suspends_is_resumed_by_the_sites_rule_and_not_held() {
    let site = "printf '%s\\n' 'WANT_SUSPEND = TARGET.Suspendable is true' \
        'SUSPEND = TotalJobRunTime > 5 && TotalJobSuspendTime is undefined' \
        'CONTINUE = TotalJobSuspendTime > 30' >/etc/condor/config.d/50-site.conf";
    let pool = ours(&gpus(3)).config_file("policies/95-hold-gpu-memory.conf").before_start(site);
    let pool = idle_policy(pool, 0);
    // A suspended job does no work, but the fake would go on with its load.
    let script = "gpu 0 0.5 100; hold 3; gpu 0 0 100; for _ in {1..8}; do hold 1; done";
    let suspended = pool.submit(script, "+Suspendable = true");
    let other = pool.submit("gpu 0 0.5 100; hold 20", "");
    let idle = pool.submit("hold 200", "+Suspendable = true");
    [suspended, other].into_iter().for_each(|job| assert_completes(&pool, job));
    assert_near(pool.history(suspended).number("CumulativeSuspensionTime"), 32.0, 3.0);
    assert_eq!([suspended, other].map(|job| pool.history(job).get("TotalSuspensions")), ["1", "0"]);
    wait_held(&pool, idle, "701", "idle for");
}

#[test]
fn a_job_is_held_even_where_the_site_rules_out_its_suspension() {
    for site in ["SUSPEND = false", "SUSPEND_VANILLA = false", "WANT_SUSPEND_VANILLA = false"] {
        let pool = ours("gpu 0").config("GPU_DISCOVERY_EXTRA = -divide 2").config(site);
        let pool = pool.config_file("policies/95-hold-gpu-memory.conf").start();
        let job = pool.submit("gpu 0 0.2 24000; hold 200", "");
        wait_held(&pool, job, "702", "used 24000 MiB");
        assert_eq!(pool.queued(job).get("TotalSuspensions"), "0");
    }
}

#[test]
fn condor_q_shows_figures_after_a_minute_with_the_file_for_it() {
    let pool = ours("gpu 0").config_file("policies/95-quick-condor-q.conf");
    let pool = pool.default_intervals().start();
    let job = pool.submit("gpu 0 0.5 700; hold 300", "");
    pool.wait_running(job);
    pool.wait_until("the figures", 90, || pool.queued(job).get("GPUsMemoryUsage") == "700");
    assert_near(pool.queued(job).number("GPUsUsage"), 0.5, 0.05);
}
