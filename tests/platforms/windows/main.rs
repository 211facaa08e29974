//! The zip for Windows, and its monitor under Wine over the Windows build of the fake driver. Run
//! `tests/platforms/run.sh windows`.

#[path = "../../support/fake.rs"]
mod fake;
#[path = "../../support/fake_amd.rs"]
mod fake_amd;
#[allow(dead_code, unused_imports)]
#[path = "../../cli/harness.rs"]
mod harness;
#[path = "../../support/packages.rs"]
mod packages;
#[path = "../../support/pool.rs"]
mod pool;
#[path = "../scenarios.rs"]
mod scenarios;
#[allow(dead_code)]
#[path = "../../cli/startd.rs"]
mod startd;

mod condor;
mod wine;

mod admin;
mod ending;
mod faults;
mod figures;
mod in_a_pool;
mod jobs;
mod libraries;
mod zip;
