//! The whole core on virtual time. Every test drives it through the simulated `node`.

mod gpu;
mod mixes;
mod node;
mod reader;
mod worker;

mod details;
mod draws;
mod energy;
mod gaps;
mod health;
mod occupied;
mod records;
mod replay;
mod samples;
mod saved;
mod schedule;
mod sharing;
mod slowness;
mod stalls;
mod streams;
mod stuck;
mod supervision;
mod unlisted;
mod whose;

use crate::seeded;
use std::time::Duration;

fn seconds(count: f64) -> Duration {
    Duration::from_secs_f64(count)
}

#[track_caller]
fn assert_near(figure: impl Into<Option<f64>>, truth: f64, within: f64) {
    let figure = figure.into();
    let is_near = figure.is_some_and(|figure| (figure - truth).abs() <= within);
    assert!(is_near, "{figure:?} is not within {within} of {truth}");
}
