//! The shipped policies for sick GPUs and drivers.

use crate::diagnose::diagnose;
use crate::fake::short_id;
use crate::pool::{Builder, Job, PATIENCE, Pool, User, Version};
use crate::switch::{SWITCH, assert_exits};
use crate::work::*;

fn avoiding(world: &str) -> Builder {
    with_arguments(ours(world), "-interval 1s -retry-max 2s -rescan 3s -pause-file /pool/pause")
        .config_file("policies/95-avoid-unhealthy-gpus.conf")
}

pub fn offlining(world: &str) -> Builder {
    avoiding(world).config_file("policies/95-offline-unhealthy-gpus.conf")
}

pub fn names(list: &str, gpu: usize) -> String {
    format!(r#"stringListMember("{}", {list} ?: "")"#, short_id(gpu))
}

/// Shows that the slot has been matched since the job was submitted, and has not taken it.
pub fn assert_waits(pool: &Pool, job: Job) {
    assert_completes(pool, pool.submit("hold 5", "request_gpus = 0"));
    assert!(!pool.event_log(job).contains("Job executing"), "{}", pool.event_log(job));
}

pub fn assert_runs_on(pool: &Pool, job: Job, gpu: usize) {
    let running = format!(r#"JobStatus == 2 && AssignedGPUs =?= "{}""#, short_id(gpu));
    pool.wait_until(&running, PATIENCE, || pool.queued(job).get(&running) == "true");
}

fn kill_monitor(pool: &Pool) {
    let monitor = pool.monitor_pid().unwrap();
    pool.sh(
        User::Root,
        &format!("kill -9 {monitor}; rm /var/log/condor/.condor_gpu_monitor.state"),
    );
    pool.wait_until("a new monitor", PATIENCE, || {
        pool.monitor_pid().is_some_and(|it| it != monitor)
    });
}

#[test]
fn a_static_slot_takes_no_gpu_job_until_its_gpu_heals() {
    let pool = avoiding("gpu 0 recovery=1\ngpu 1").config(STATIC_SLOTS).start();
    wait_for_slot(&pool, "slot1", &names("GPUsMonitorNeedsReset", 0));
    let jobs = [(); 2].map(|()| pool.submit("hold 200", ""));
    assert_runs_on(&pool, jobs[0], 1);
    assert_waits(&pool, jobs[1]);
    pool.world.set("gpu 0 recovery=0");
    pool.wait_running(jobs[1]);
}

#[test]
fn a_dead_or_mismatched_driver_gets_no_gpu_job() {
    let pool = avoiding("gpu 0\nfault all nvmlInit error:9").listed_gpus(&short_id(0)).start();
    // In the second case the worker that has the old library goes on reading the GPU.
    for (error, status) in [(9, "failed"), (18, "degraded")] {
        pool.world.set(&format!("fault all nvmlInit error:{error}"));
        let failed = format!(r#"GPUsMonitorDriverFailed && GPUsMonitorStatus == "{status}""#);
        wait_for_slot(&pool, "slot1", &failed);
        let job = pool.submit("true", "");
        assert_waits(&pool, job);
        pool.write("/pool/pause", "");
        wait_for_slot(
            &pool,
            "slot1",
            r#"GPUsMonitorStatus == "paused" && GPUsMonitorDriverFailed"#,
        );
        pool.sh(User::Root, "rm /pool/pause");
        pool.world.set("fault all * off");
        assert_completes(&pool, job);
    }
}

/// With the default options and intervals.
fn a_lost_gpu_costs_only_itself(version: Version) -> (Pool, Job) {
    let pool = ["avoid-unhealthy", "evict-from-lost", "offline-unhealthy"]
        .iter()
        .fold(ours(&gpus(3)), |pool, name| {
            pool.config_file(&format!("policies/95-{name}-gpus.conf"))
        });
    let pool = pool.version(version).default_intervals().config(STRICT_SECURITY);
    // An access point can otherwise take five minutes to ask for a match for an evicted job.
    let pool = pool.config("SCHEDD_INTERVAL = 5").start();
    let victim = pool.submit("gpu 0 0.5 100; hold 600", "");
    assert_runs_on(&pool, victim, 0);
    let neighbour = Work::steady(&pool, 0.3, 2000, 75, "");
    assert_runs_on(&pool, neighbour.job, 1);

    pool.world.set("fault 0 * error:15");
    assert_runs_on(&pool, victim, 2);
    assert_eq!(pool.slot_in_startd("slot1").get("OfflineGPUs"), short_id(0));
    assert!(!pool.event_log(victim).contains("held"), "{}", pool.event_log(victim));

    let last = pool.submit("hold 600", "request_gpus = 2");
    pool.world.set("fault 0 * off");
    assert_near(neighbour.outcome(&pool).usage, 0.3, 0.04);
    assert_eq!(pool.history(neighbour.job).get("NumJobStarts"), "1");
    pool.wait_running(last);
    (pool, victim)
}

/// What HTCondor's packages come with, in place of the test pools' trust in everybody.
const STRICT_SECURITY: &str = "use security : recommended_v9_0
    SEC_DEFAULT_AUTHENTICATION_METHODS = FS";

#[test]
fn a_lost_gpu_costs_only_itself_on_25() {
    let (pool, victim) = a_lost_gpu_costs_only_itself(Version::V25);
    assert_says(&pool.event_log(victim), "Reason: A GPU of the job was lost");
}

#[test]
fn a_lost_gpu_costs_only_itself_on_23_9() {
    a_lost_gpu_costs_only_itself(Version::V23_9);
}

#[test]
fn jobs_on_a_shared_gpu_that_goes_offline_run_on_with_their_figures() {
    let pool = offlining("gpu 0").config("GPU_DISCOVERY_EXTRA = -divide 3").start();
    // The sick GPU gets one new worker after another, and each finds the first job's time alone in the ring.
    let first = Work::steady(&pool, 0.2, 1000, 30, "");
    pool.wait_running(first.job);
    std::thread::sleep(std::time::Duration::from_secs(4));
    let works = [first, Work::steady(&pool, 0.5, 3000, 25, "")];
    pool.wait_running(works[1].job);
    pool.world.set("gpu 0 recovery=1");
    wait_for_slot(&pool, "slot1", &names("OfflineGPUs", 0));
    let next = pool.submit("hold 200", "request_gpus = 3");
    let heir = pool.submit("true", "");
    works.iter().for_each(|work| work.assert_own_figures(&pool));
    assert_waits(&pool, heir);
    pool.world.set("gpu 0 recovery=0");
    pool.wait_running(next);
}

#[test]
fn an_offline_gpu_stays_so_while_its_state_is_unknown() {
    let pool = offlining("gpu 0 recovery=1\ngpu 1");
    let pool = pool.config(&format!("MACHINE_RESOURCE_GPUs = {}", short_id(0))).start();
    wait_for_slot(&pool, "slot1", &format!("{} && GPUs == 0", names("OfflineGPUs", 0)));
    // The next monitor has no state file and no driver, and the startd has no GPU left.
    pool.world.set("fault all nvmlInit error:4");
    kill_monitor(&pool);
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "failed" && GPUsMonitorUnhealthy == """#);
    pool.sh(User::Root, "condor_reconfig");
    let job = pool.submit("hold 200", "");
    std::thread::sleep(std::time::Duration::from_secs(35));
    assert_waits(&pool, job);
    pool.world.set("gpu 0 recovery=0");
    pool.world.set("fault all * off");
    assert_runs_on(&pool, job, 0);
}

#[test]
fn a_gpu_that_was_offline_at_a_restart_of_the_startd_can_still_return() {
    let pool = offlining("gpu 0 recovery=1\ngpu 1");
    let own = format!("OFFLINE_MACHINE_RESOURCE_GPUs = {}", short_id(1));
    let pool = pool.before_start(&format!("echo {own} >/etc/condor/config.d/50-own.conf")).start();
    wait_for_slot(&pool, "slot1", &names("OfflineGPUs", 0));
    let started = pool.slot("slot1").get("DaemonStartTime");
    pool.sh(User::Root, "condor_restart -startd -fast");
    let again = format!("DaemonStartTime > {started} && {}", names("OfflineGPUs", 0));
    wait_for_slot(&pool, "slot1", &again);
    pool.world.set("gpu 0 recovery=0");
    assert_runs_on(&pool, pool.submit("hold 200", ""), 0);
    assert_eq!(pool.slot_in_startd("slot1").get("OfflineGPUs"), short_id(1));
}

#[test]
fn a_gpu_that_was_lost_before_the_monitor_met_it_goes_offline_too() {
    let listed = format!("{}, {}", short_id(0), short_id(1));
    let pool = offlining("gpu 0\ngpu 1\nfault 0 * error:15").listed_gpus(&listed).start();
    wait_for_slot(&pool, "slot1", &names("GPUsMonitorUnhealthy", 0));
    assert_runs_on(&pool, pool.submit("hold 200", ""), 1);
    let checks = pool.run(User::Condor, "condor_gpu_monitor -diagnose").stdout;
    assert_says(&String::from_utf8_lossy(&checks), "PASS count: the startd advertises 1 GPUs");
}

#[test]
fn ids_by_index_get_no_job_once_a_gpu_has_gone_and_shifted_them() {
    let pool = offlining(&gpus(3)).config("GPU_DISCOVERY_EXTRA = -by-index").start();
    wait_for_slot(&pool, "slot1", "DeviceGPUsMemoryPeakUsage >= 0");
    pool.world.set("remove 1");
    let lost = r#"stringListMember("CUDA1", GPUsMonitorLost) && OfflineGPUs == "CUDA1,CUDA2""#;
    wait_for_slot(&pool, "slot1", lost);
    let jobs = [(); 2].map(|()| pool.submit("hold 200", ""));
    pool.wait_running(jobs[0]);
    assert_waits(&pool, jobs[1]);
    pool.world.set("gpu 1");
    pool.wait_running(jobs[1]);
}

#[test]
fn no_job_is_blamed_for_a_sick_gpu_or_evicted_only_to_come_back() {
    let pool = offlining(&gpus(2)).config("GPU_DISCOVERY_EXTRA = -divide 2 -packed");
    let pool = ["evict-from-lost-gpus", "hold-gpu-memory", "hold-idle-gpus"]
        .iter()
        .fold(pool, |pool, name| pool.config_file(&format!("policies/95-{name}.conf")));
    let pool = with_arguments(pool, "-interval 1s -heartbeat 3s");
    let pool = pool.config("GPU_IDLE_LIMIT = 15\nGPU_IDLE_GRACE = 0");
    let pool = pool.config("GPU_EVICT_FROM = MY.GPUsMonitorUnhealthy\nSTART = true").start();
    // It has both shares of the first GPU, and so may use this much. The other job has the last share.
    let large = pool.submit("gpu 0 0 30000; hold 40", "request_gpus = 3");
    pool.wait_running(large);
    let last = pool.submit("gpu 0 0.5 100; hold 35", "");
    pool.wait_running(last);
    pool.world.set("xid 1 119");
    for job in [large, last] {
        assert_completes(&pool, job);
        assert_eq!(pool.history(job).get("NumJobStarts"), "1");
    }
    let (_, findings) = diagnose(&pool);
    assert_says(&findings, "95-avoid-unhealthy-gpus.conf is not in force, as START is last set in");
    assert_eq!(findings.matches("not in force").count(), 1, "{findings}");
}

#[test]
fn a_cpu_job_in_a_static_gpu_slot_is_neither_held_nor_evicted() {
    let pool = with_arguments(avoiding(&gpus(2)), "-interval 1s -heartbeat 3s")
        .config_file("policies/95-evict-from-lost-gpus.conf")
        .config_file("policies/95-hold-idle-gpus.conf");
    let pool = pool.config(STATIC_SLOTS).config("GPU_IDLE_LIMIT = 15\nGPU_IDLE_GRACE = 0").start();
    let jobs = [(); 2].map(|()| pool.submit("hold 30", "request_gpus = 0"));
    pool.world.set("fault 0 * error:15");
    for job in jobs {
        assert_completes(&pool, job);
        assert_eq!(pool.history(job).get("NumJobStarts"), "1");
    }
}

#[test]
fn a_refused_reconfig_is_in_the_reason_and_the_file_can_hold_nothing_but_ids() {
    let pool = offlining("gpu 0 recovery=1\ngpu 1");
    let pool = pool.config("ALLOW_ADMINISTRATOR = submitter@*");
    let pool = pool.start();
    wait_for_slot(
        &pool,
        "slot1",
        r#"regexp("cannot be taken offline.*DENIED", GPUsMonitorReason)"#,
    );
    assert_waits(&pool, pool.submit("hold 200", ""));

    pool.sh(User::Root, &format!("kill -STOP {}", pool.monitor_pid().unwrap()));
    let text = format!("no setting\nSTART = false\nGPU_OFFLINE_IDS = {}\n", short_id(1));
    pool.write(&pool.sh(User::Root, "ls /run/lock/condor/offline-gpus.*"), &text);
    pool.sh(User::Submitter, "condor_reconfig -startd");
    wait_for_slot(&pool, "slot1", &names("OfflineGPUs", 1));
    assert_completes(&pool, pool.submit("true", "request_gpus = 0"));
}

#[test]
fn with_the_stock_monitor_the_admin_is_told_of_offline_gpus_and_idle_policies() {
    let pool = offlining("gpu 0 recovery=2\ngpu 1").start();
    wait_for_slot(&pool, "slot1", &names("OfflineGPUs", 0));
    let told = format!("These GPUs stay offline, even if they heal: {}", short_id(0));
    assert_exits(&pool, User::Root, &format!("{SWITCH} stock"), 0, &told);
    let checks = pool.run(User::Condor, "condor_gpu_monitor -diagnose").stdout;
    let checks = String::from_utf8_lossy(&checks);
    assert_says(
        &checks,
        "95-avoid-unhealthy-gpus.conf does nothing while this monitor does not run",
    );
    assert_says(&checks, &format!("stay offline while this monitor does not run: {}", short_id(0)));
    assert!(!checks.contains("in force"), "{checks}");

    pool.sh(User::Root, "rm $(grep -l GPU_OFFLINE_IDS /etc/condor/config.d/*) && condor_reconfig");
    wait_for_slot(&pool, "slot1", "GPUs == 2");
}
