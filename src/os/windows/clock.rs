//! The two clocks, and processes' starts on the first.

use super::wait::lock;
use crate::model::{BootTime, Clock, UnixTime};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, UNIX_EPOCH};
use windows_sys::Win32::System::Performance::{QueryPerformanceCounter, QueryPerformanceFrequency};

/// Windows counts in tenths of a microsecond from 1601.
const UNIX_EPOCH_STAMP: u64 = 116_444_736_000_000_000;
/// The two clocks may move this far apart before it counts.
const SLACK: Duration = Duration::from_millis(10);

/// The performance counter is the same in every process, and counts suspended time.
pub fn boot_time() -> BootTime {
    let (mut count, mut per_second) = (0, 1);
    // SAFETY: both outlive the calls, which cannot fail.
    unsafe {
        QueryPerformanceFrequency(&mut per_second);
        QueryPerformanceCounter(&mut count);
    }
    BootTime::BOOT
        + Duration::from_nanos((count as u128 * 1_000_000_000 / per_second as u128) as u64)
}

fn since_1970() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn read_clock(clock: &mut Clock) {
    clock.set(boot_time(), UnixTime::from_seconds(since_1970().as_secs_f64()));
}

struct Starts {
    /// The Unix time of the boot. It stays while it can, so that starts keep their order.
    boot: Duration,
    /// By pid, of which Windows uses few, again and again.
    known: BTreeMap<u32, (u64, BootTime)>,
}

/// Windows stamps a process with the host's clock, which drifts and can be stepped. A start tells a
/// process from the next with its pid, so it is worked out only once.
pub(super) fn start_of(pid: u32, stamp: u64) -> BootTime {
    static STARTS: Mutex<Starts> =
        Mutex::new(Starts { boot: Duration::ZERO, known: BTreeMap::new() });
    let mut starts = lock(&STARTS);
    if let Some((_, started)) = starts.known.get(&pid).filter(|(known, _)| *known == stamp) {
        return *started;
    }
    let (before, now, after) = (boot_time(), since_1970(), boot_time());
    let boot_if_at = |instant: BootTime| now.saturating_sub(instant.since(BootTime::BOOT));
    if !(boot_if_at(after + SLACK)..=boot_if_at(before - SLACK)).contains(&starts.boot) {
        starts.boot = boot_if_at(after);
    }
    let created = Duration::from_nanos(stamp.saturating_sub(UNIX_EPOCH_STAMP).saturating_mul(100));
    let started = after.min(BootTime::BOOT + created.saturating_sub(starts.boot));
    starts.known.insert(pid, (stamp, started));
    started
}
