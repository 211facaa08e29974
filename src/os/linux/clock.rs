//! The two clocks.

use crate::model::{BootTime, Clock, UnixTime};
use rustix::time::{ClockId, clock_gettime};
use std::time::{Duration, UNIX_EPOCH};

pub fn boot_time() -> BootTime {
    BootTime::BOOT + Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
}

pub fn read_clock(clock: &mut Clock) {
    let unix = UNIX_EPOCH.elapsed().unwrap_or_default();
    clock.set(boot_time(), UnixTime::from_seconds(unix.as_secs_f64()));
}
