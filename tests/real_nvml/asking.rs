//! How much the monitor asks of the kernel driver, in a pool. A job of six minutes is left to
//! `cargo bench --bench cost -- driver`.

use crate::ioctl_cost::{self, Asker, Scenario};

fn assert_targets_are_met(scenario: &Scenario) {
    let counts = Vec::from_iter(scenario.rows.iter().zip(scenario.run(Asker::Ours, 1)));
    counts.iter().for_each(|(row, rates)| println!("{}: {rates:?}", row.title));
    for (row, rates) in counts {
        assert!(rates.all > 0.0 && row.is_met_by(rates), "{rates:?} for {row:?}");
    }
}

#[test]
fn with_no_job() {
    assert_targets_are_met(&ioctl_cost::NO_JOB);
}

#[test]
fn with_a_job_a_minute_old_and_beside_it() {
    assert_targets_are_met(&ioctl_cost::YOUNG_JOB);
}

#[test]
fn with_jobs_of_a_minute() {
    assert_targets_are_met(&ioctl_cost::SHORT_JOBS);
}

#[test]
fn with_seven_busy_mig_instances() {
    assert_targets_are_met(&ioctl_cost::MIG);
}
