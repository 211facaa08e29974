//! Properties of the core, on virtual time.

mod accounting;
mod jobs;
mod supervision;

use super::{Limits, Settings, Timing};
use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn settings() -> Settings {
    let retry = Limits { min: 1.0, max: 30.0 };
    Settings {
        timing: Timing { retry, call_timeout: 20.0, init_timeout: 120.0, rescan: 600.0 },
        recent: 60.0,
        per_job: true,
        no_attribution: None,
        list_users: true,
        list_through_cuda: false,
    }
}
