//! The monitor in real HTCondor pools. Run with `tests/pool/run.sh`.

#[path = "../support/fake.rs"]
mod fake;
#[path = "../support/fake_amd.rs"]
mod fake_amd;
#[path = "../support/pool.rs"]
mod pool;

mod aged;
mod amd;
mod amd_smi;
mod attribution;
mod autoclusters;
mod bill;
mod cases;
mod cut_short;
mod delivery;
mod devices;
mod diagnose;
mod endings;
mod faults;
mod fleet;
mod health;
mod history;
mod lookalikes;
mod lookups;
mod matching;
mod occupied;
mod owners;
mod per_job;
mod policies;
mod readers;
mod report;
mod restarts;
mod setup;
mod shutdown;
mod stalls;
mod streams;
mod sweeps;
mod switch;
mod updates;
mod whole;
mod whose;
mod work;
