//! How much longer a small kernel's launch takes while the monitor runs.

use super::recording::{LaunchTimes, Round};
use std::io::{self, Write};

pub const HEADING: &str =
    "LAUNCHES, IN MICROSECONDS     COUNT    MEDIAN       99%    99.99%      MOST      MEAN";

/// The monitor's few calls can hold up only some launches each second. Those show in the last
/// three figures, and the first two show what it does to all launches.
const QUANTILES: [f64; 4] = [0.5, 0.99, 0.9999, 1.0];

struct Summary {
    count: u64,
    /// The quantiles, and then the mean.
    microseconds: Vec<f64>,
}

impl Summary {
    /// `None` if there was no such launch.
    fn of(rounds: &[Round], has_monitor: bool) -> Option<Self> {
        let mut times = LaunchTimes::new();
        let alike = rounds.iter().filter(|round| round.has_monitor == has_monitor);
        for (time, count) in alike.flat_map(|round| &round.times) {
            *times.entry(*time).or_default() += count;
        }
        let count: u64 = times.values().sum();
        let quantile = |part: f64| {
            let mut so_far = 0;
            times.iter().find_map(|(&time, launches)| {
                so_far += launches;
                (so_far as f64 >= part * count as f64).then_some(time as f64)
            })
        };
        let total: u64 = times.iter().map(|(time, launches)| time * launches).sum();
        let all = QUANTILES.map(quantile).into_iter().chain([Some(total as f64 / count as f64)]);
        let microseconds = all.map(|nanoseconds| Some(nanoseconds? / 1e3));
        Some(Self { count, microseconds: microseconds.collect::<Option<_>>()? })
    }
}

/// The rows under `HEADING`.
pub fn write_rows(rounds: &[Round], out: &mut impl Write) -> io::Result<()> {
    let (Some(without), Some(with)) = (Summary::of(rounds, false), Summary::of(rounds, true))
    else {
        return writeln!(out, "unknown: the load had no time to launch; is the host very busy?");
    };
    for (name, summary) in [("without the monitor", &without), ("with the monitor", &with)] {
        write!(out, "{name:<25}{:>10}", summary.count)?;
        summary.microseconds.iter().try_for_each(|time| write!(out, " {time:>9.2}"))?;
        writeln!(out)?;
    }
    write!(out, "{:<35}", "longer by")?;
    let mut pairs = with.microseconds.iter().zip(&without.microseconds);
    pairs.try_for_each(|(with, without)| write!(out, " {:>+9.2}", with - without))?;
    writeln!(out)
}
