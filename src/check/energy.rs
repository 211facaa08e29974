//! The card's energy counter beside the sum of its power readings.

use crate::model::Power;
use std::time::Duration;

/// Power is read each second. Across a longer gap it stands for nothing, and both are left out.
const WIDEST_GAP: Duration = Duration::from_secs(3);

/// The comparison, or why there is none.
pub fn compare(readings: &[Power]) -> Result<String, &'static str> {
    if readings.iter().all(|power| power.millijoules.is_none()) {
        return Err("the driver gives no energy counter");
    }
    let both = |power: &Power| {
        Some((power.at, f64::from(power.milliwatts?) / 1e3, power.millijoules? as f64 / 1e3))
    };
    let points: Vec<_> = readings.iter().filter_map(both).collect();
    let (mut seconds, mut counted, mut summed) = (0.0, 0.0, 0.0);
    for (&(from, first_watts, start), &(to, watts, end)) in points.iter().zip(points.iter().skip(1))
    {
        if to.since(from) <= WIDEST_GAP {
            let gap = to.since(from).as_secs_f64();
            seconds += gap;
            counted += end - start;
            summed += (first_watts + watts) / 2.0 * gap;
        }
    }
    if summed == 0.0 {
        return Err("too few readings of power");
    }
    let ratio = counted / summed;
    Ok(format!("{ratio:.2} times: {counted:.0} J against {summed:.0} J, in {seconds:.0} s"))
}
