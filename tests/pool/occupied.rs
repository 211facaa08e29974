//! A GPU that no job holds, and a process that uses it all the same.

use crate::diagnose::diagnose;
use crate::fake::short_id;
use crate::fleet::fleet;
use crate::health::{assert_runs_on, assert_waits, names, offlining};
use crate::pool::{PATIENCE, User};
use crate::work::*;

#[test]
fn a_leaked_process_is_named_and_its_gpu_avoided_until_it_has_gone() {
    let own = format!("OFFLINE_MACHINE_RESOURCE_GPUs = {}", short_id(2));
    let pool = offlining("gpu 0 memory=81920\ngpu 1\ngpu 2");
    let pool = pool.before_start(&format!("echo {own} >/etc/condor/config.d/50-own.conf"));
    let pool = with_arguments(pool, "-interval 1s -prometheus /pool/marks/metrics").start();
    let pid = pool.sh(User::Submitter, "setsid sleep 900 >/dev/null 2>&1 & echo $!");
    // A leak, a display, and work on a GPU that the admin has set aside.
    for load in
        [format!("0 {pid} 0 78000"), "1 1 0.1 400 lists=graphics".into(), format!("2 {pid} 1 9000")]
    {
        pool.world.set(&format!("load {load}"));
    }
    wait_for_slot(&pool, "slot1", &names("GPUsMonitorOccupied", 0));
    let why = format!("occupied by pid {pid} of submitter, with 78000 MiB");
    let reason = format!("{}: {why}", short_id(0));
    let assert_named = |text: String| {
        assert!(text.contains(&reason) && text.matches("occupied").count() == 1, "{text}")
    };
    assert_named(pool.slot("slot1").get("GPUsMonitorReason"));
    assert_says(&diagnose(&pool).1, &format!("warn: occupied: {reason}: end that process"));
    wait_for_slot(&pool, "slot1", &names("OfflineGPUs", 0));
    assert_says(
        &fleet(&pool, "", 4),
        &format!("{} localhost occupied, offline {why}", short_id(0)),
    );
    let labels = format!(r#"{{gpu="{}",pid="{pid}",user="submitter"}}"#, short_id(0));
    let metric = format!("condor_gpu_occupant_memory_bytes{labels} {}", 78_000_u64 << 20);
    assert_says(&pool.read("/pool/marks/metrics"), &metric);

    // The next monitor finds it offline, and knows that it is the startd's own.
    let monitor = pool.monitor_pid().unwrap();
    pool.sh(User::Root, &format!("kill {monitor}"));
    pool.wait_until("a new monitor", PATIENCE, || {
        pool.monitor_pid().is_some_and(|it| it != monitor)
    });
    let jobs = [(); 2].map(|()| pool.submit("hold 600", ""));
    assert_runs_on(&pool, jobs[0], 1);
    assert_waits(&pool, jobs[1]);
    wait_in_startd(&pool, "slot1", r#"GPUsMonitorStatus == "degraded""#);
    assert_named(pool.slot_in_startd("slot1").get("GPUsMonitorReason"));

    pool.sh(User::Submitter, &format!("kill {pid}"));
    pool.world.set(&format!("end 0 {pid}"));
    assert_runs_on(&pool, jobs[1], 0);
}
