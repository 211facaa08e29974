//! The situations in which per-job figures are hard. Each runs under either monitor, and
//! returns the outcomes of the jobs that it is about.

use crate::fake::short_id;
use crate::pool::{Builder, PATIENCE, Pool, User};
use crate::work::{BACKFILL_SLOTS, Outcome, Work};

const SHARED: &str = "GPU_DISCOVERY_EXTRA = -repeat 2";

fn heavy_and_light(pool: &Pool, light_extra: &str) -> Vec<Outcome> {
    let light = Work::steady(pool, 0.05, 500, 45, light_extra);
    pool.wait_running(light.job);
    let heavy = Work::steady(pool, 0.75, 8000, 45, "");
    pool.wait_running(heavy.job);
    assert!(!pool.event_log(light.job).contains("Job terminated"), "the jobs did not overlap");
    vec![light.outcome(pool), heavy.outcome(pool)]
}

pub fn shared_by_repeat(pool: Builder) -> Vec<Outcome> {
    heavy_and_light(&pool.world("gpu 0 under-read=0.77").config(SHARED).start(), "")
}

pub fn shared_by_divide(pool: Builder) -> Vec<Outcome> {
    heavy_and_light(&pool.world("gpu 0").config("GPU_DISCOVERY_EXTRA = -divide 2").start(), "")
}

pub fn shared_by_listing(pool: Builder) -> Vec<Outcome> {
    let ids = format!("{0}, {0}", short_id(0));
    heavy_and_light(&pool.world("gpu 0").listed_gpus(&ids).start(), "")
}

pub fn shared_with_backfill(pool: Builder) -> Vec<Outcome> {
    heavy_and_light(&pool.world("gpu 0").config(BACKFILL_SLOTS).start(), "+BackfillJob = true")
}

pub fn light_after_heavy(pool: Builder) -> Vec<Outcome> {
    let pool = pool.world("gpu 0").start();
    let heavy = Work::steady(&pool, 0.9, 30000, 40, "priority = 1");
    let light = Work::steady(&pool, 0.1, 1000, 40, "");
    let outcomes = vec![light.outcome(&pool), heavy.outcome(&pool)];
    let claims = pool.log("StartLog").matches("Request accepted").count();
    assert_eq!(claims, 1, "the claim was not reused");
    outcomes
}

pub fn starts_with_the_startd(pool: Builder) -> Vec<Outcome> {
    // Listed by hand, so that only the monitor waits for the slow driver.
    let pool = pool.world("gpu 0").listed_gpus(&short_id(0)).start();
    pool.sh(User::Root, "condor_off -fast -startd");
    pool.wait_until("the startd to stop", PATIENCE, || pool.startd_pid().is_none());
    pool.world.set("fault all nvmlInit slow:12");
    let work = Work::steady(&pool, 0.6, 3000, 60, "");
    pool.sh(User::Root, "condor_on -startd");
    vec![work.outcome(&pool)]
}

pub fn two_gpus_and_a_neighbour(pool: Builder) -> Vec<Outcome> {
    let pool = pool.world("gpu 0\ngpu 1").config(SHARED).start();
    let script = "gpu 0 0.4 9000; gpu 1 0.2 2000; hold 70";
    let both = Work::submit(&pool, script, "request_gpus = 2", 0.6 * 70.0, 9000);
    pool.wait_running(both.job);
    let neighbour = Work::steady(&pool, 0.5, 20000, 40, "");
    let neighbour = neighbour.outcome(&pool);
    assert!(!pool.event_log(both.job).contains("Job terminated"), "the neighbour ended last");
    vec![both.outcome(&pool), neighbour]
}

pub fn never_opens_its_gpu(pool: Builder) -> Vec<Outcome> {
    let pool = pool.world("gpu 0").config(SHARED).start();
    let heavy = Work::steady(&pool, 0.8, 8000, 60, "");
    pool.wait_running(heavy.job);
    let idle = Work::submit(&pool, "hold 37", "", 0.0, 0);
    vec![idle.outcome(&pool), heavy.outcome(&pool)]
}

pub fn load_changes(pool: Builder) -> Vec<Outcome> {
    let pool = pool.world("gpu 0\ngpu 1").start();
    let falling = "gpu 0 0.9 6000; hold 20; gpu 0 0.1 100; hold 25";
    let rising = "hold 20; gpu 0 0.3 100; hold 20; gpu 0 0.9 2000; hold 20";
    let works = [
        Work::submit(&pool, falling, "", 20.5, 6000).ending_at(0.1),
        Work::submit(&pool, rising, "", 24.0, 2000).ending_at(0.9),
    ];
    works.iter().map(|work| work.outcome(&pool)).collect()
}

pub fn idle_start_after_unlisted_work(pool: Builder) -> Vec<Outcome> {
    let pool = pool.world("gpu 0\ngpu 1").start();
    // A young job on the other GPU has the monitor poll often enough to notice 5 s of work.
    pool.submit("gpu 0 0.5 100; mark neighbour; hold 200", "");
    pool.wait_for_mark("neighbour");
    pool.world.set_in(2.0, "load 1 4000000 1 0 lists=none");
    pool.world.set_in(7.0, "end 1 4000000");
    std::thread::sleep(std::time::Duration::from_secs(13));
    let work = Work::submit(&pool, "hold 25; gpu 0 1 3000; hold 25", "", 25.0, 3000).ending_at(1.0);
    let outcome = work.outcome(&pool);
    assert_eq!(pool.history(work.job).get("AssignedGPUs"), short_id(1));
    vec![outcome]
}

pub fn monitor_is_killed(pool: Builder) -> Vec<Outcome> {
    let pool = pool.world("gpu 0").start();
    let script = "gpu 0 0.5 9000; hold 12; gpu 0 0.5 1000; hold 3; mark past-peak; hold 35";
    let work = Work::submit(&pool, script, "", 25.0, 9000);
    pool.wait_for_mark("past-peak");
    pool.sh(User::Root, &format!("kill -9 {}", pool.monitor_pid().unwrap()));
    vec![work.outcome(&pool)]
}
