//! Jobs past their first five minutes, whose updates are rationed. This is the longest test, so
//! its name has it start first.

use crate::work::*;

#[test]
fn a_surge_in_the_last_minute_reaches_the_record() {
    let pool = ours("gpu 0\ngpu 1\ngpu 2").default_intervals().start();
    let climb = "for mib in 4000 12000 20000 28000 36000; do gpu 0 1 $mib; hold 8; done";
    let works = [
        Work::submit(&pool, &format!("gpu 0 0 1000; hold 335; {climb}"), "", 40.0, 36000),
        Work::submit(&pool, "gpu 0 0.5 1000; hold 340; gpu 0 0.5 39000; hold 6", "", 173.0, 39000),
        Work::submit(&pool, "gpu 0 0.1 1000; hold 325; gpu 0 1 1000; hold 50", "", 82.5, 1000),
    ];
    pool.wait_until("the jobs to age", 400, || {
        pool.event_log(works[1].job).contains("Job terminated")
    });
    works.iter().for_each(|work| work.assert_own_figures(&pool));
}
