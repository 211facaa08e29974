//! What HTCondor tells us, and what we tell it. `docs/dev/startd.md` has the rules behind this.

pub mod ads;
mod change;
mod classad;
mod client;
pub mod config;
pub mod cover;
pub mod cron;
pub mod delivery;
pub mod drop_ins;
mod job_file;
pub mod jobs;
pub mod local_startd;
pub mod offered;
pub mod offline;
mod record;
pub mod tool;

pub use classad::{Ad, items};
pub use client::{Client, Question, daemon_above};
pub use record::Route;

/// A number as an ad has it.
fn real(value: Option<f64>, decimals: usize) -> Option<String> {
    // Adding zero turns -0 into 0.
    value.filter(|value| value.is_finite()).map(|value| format!("{:.decimals$}", value + 0.0))
}
