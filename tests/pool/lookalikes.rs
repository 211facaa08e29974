//! Slots and jobs that could be taken for something else.

use crate::fake::short_id;
use crate::pool::{Builder, Delivery, Job, PATIENCE, Pool, User};
use crate::work::*;

fn holding_idle_jobs(pool: Builder) -> Pool {
    with_arguments(pool, "-heartbeat 3s -interval 3s")
        .config_file("policies/95-hold-idle-gpus.conf")
        .config("GPU_IDLE_LIMIT = 10\nGPU_IDLE_GRACE = 0")
        .start()
}

fn assert_held_as_idle(pool: &Pool, job: Job) {
    pool.wait_running(job);
    pool.wait_until("the hold", 60, || pool.queued(job).get("HoldReasonSubCode") == "701");
}

#[test]
fn a_job_that_is_named_like_a_starter_can_be_idle() {
    let pool = holding_idle_jobs(ours("gpu 0"));
    let job = pool.submit("cp /bin/sleep condor_starter; exec ./condor_starter 300", "");
    assert_held_as_idle(&pool, job);
}

both_ways!(lines_in_a_jobs_string_do_not_exempt_it);
fn lines_in_a_jobs_string_do_not_exempt_it(delivery: Delivery) {
    let pool = holding_idle_jobs(ours("gpu 0").delivery(delivery));
    // The startd evaluates this, and `%n` makes a newline.
    let lines = "a%nGPUs = 0%nIsDataSlot = true%nJobStart = 1%nb";
    let limits = format!(r#"TARGET.SlotType != "Dynamic" ? "a" : formatTime(0, "{lines}")"#);
    // A monitor that meets a running job finds its slot's ad on disk.
    let monitor = pool.monitor_pid().unwrap();
    pool.sh(User::Root, &format!("kill -STOP {monitor}"));
    let job = pool.submit("hold 300", &format!("+ConcurrencyLimits = {limits}"));
    let forged = "grep -qrx --include=.update.ad 'GPUs = 0' /var/lib/condor/execute";
    pool.wait_until("the lines", PATIENCE, || pool.run(User::Root, forged).status.success());
    pool.sh(User::Root, &format!("kill -CONT {monitor}"));
    assert_held_as_idle(&pool, job);
}

#[test]
fn a_data_slot_holds_no_gpu() {
    let pool = ours("gpu 0").start();
    pool.write("/pool/jobs/common.txt", "for every job");
    let script = "gpu 0 0.5 700 sm=0.6; hold 3; mark working; hold 27";
    let work = Work::submit(&pool, script, r#"MY.CommonInputFiles = "common.txt""#, 15.0, 700);
    pool.wait_for_mark("working");
    let data_slot = pool.query("condor_status -constraint IsDataSlot");
    let table = pool.sh(User::Submitter, "condor_gpu_monitor -once -table");

    work.assert_own_figures(&pool);
    assert_near(pool.history(work.job).number("GPUsComputeUsage"), 0.3, 0.05);
    assert_eq!(table.matches("job 1.0").count(), 1, "{table}");
    assert_eq!(data_slot.get("AssignedGPUs"), short_id(0));
    assert_eq!(data_slot.get("GPUsJobUpdated ?: GPUsUsage ?: GPUsIdleSeconds"), "undefined");
}

#[test]
fn a_share_stays_a_share_while_every_gpu_is_offline() {
    let pool = ours("gpu 0").config("GPU_DISCOVERY_EXTRA = -divide 3");
    let pool = pool.config("STARTD_CRON_GPUs_MONITOR_CONDITION = true").start();
    let job = pool.submit(&format!("gpu 0 0.2 1000; {}", until("end")), "");
    wait_in_startd(&pool, "slot1_1", "GPUsHeldUsage < 1");
    let offline = format!("OFFLINE_MACHINE_RESOURCE_GPUs = {}", short_id(0));
    pool.write("/etc/condor/config.d/zzz.conf", &offline);
    pool.sh(User::Root, "condor_reconfig");
    pool.wait_until("the slot's file", PATIENCE, || {
        pool.update_files().iter().any(|file| pool.read(file).contains("\nTotalGPUs = 0\n"))
    });
    // The next monitor reads the slot's ad anew.
    let monitor = pool.monitor_pid().unwrap();
    pool.sh(User::Root, &format!("kill -9 {monitor}"));
    let later = crate::fake::now() + 2.0;
    wait_in_startd(&pool, "slot1_1", &format!("GPUsJobUpdated > {later}"));
    pool.write("/pool/marks/end", "");
    assert_near(pool.wait_finished(job, PATIENCE).number("GPUsHeldUsage"), 0.333, 0.001);
}
