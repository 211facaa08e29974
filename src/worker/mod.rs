//! The child processes that host a driver, so that its hangs, crashes and chatter stay there.

mod child;
mod fleet;

pub use child::serve;
pub use fleet::{Fleet, Heard};

use crate::model::Seconds;
use rustix::time::{ClockId, clock_gettime};

/// The first argument of a worker. It is no part of the command line that users see.
pub const WORKER_FLAG: &str = "--worker";

/// Seconds since boot: the clock that the monitor, its workers and `/proc` share.
pub fn boot_time() -> Seconds {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
