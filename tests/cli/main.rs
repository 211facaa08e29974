//! Black-box tests: the real binary over the fake driver. They need no GPU, root or HTCondor.
//! Those in `extended` need other programs or minutes: `cargo test --test cli -- --ignored`.

#[path = "../support/fake.rs"]
mod fake;
#[path = "../support/fake_amd.rs"]
mod fake_amd;
mod harness;
mod startd;

mod amd;
mod by_hand;
mod changes;
mod check;
mod dashboards;
mod details;
mod diagnose;
mod extended;
mod fake_sysfs;
mod fallbacks;
mod hardware;
mod health;
mod isolation;
mod jobs;
mod known_jobs;
mod lifecycle;
mod mistakes;
mod output;
mod owners;
mod report;
mod resting;
mod sampling;
mod stopping;
mod terminal;
mod whose;
