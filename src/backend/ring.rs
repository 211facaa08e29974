//! Follows a driver's ring of samples from one reading to the next, and says which are new.
//!
//! A timestamp does not identify a sample. NVML refits the GPU's clock to the host's every 5 s, and
//! restamps the whole ring: usually by microseconds, but for minutes after a step of the host's
//! clock by seconds, with the gaps stretched or squeezed. Then the time that has passed says about
//! how many samples are new, and the values of the old ones say exactly.

#[cfg(test)]
mod tests;

use crate::model::{BootTime, Ring, Sample};
use crate::tuning::samples::{SHORTEST_SAMPLE, USUAL_GAP, WIDEST_GAP};
use std::ops::RangeInclusive;
use std::time::Duration;

/// A timestamp that has moved by less than this part of a gap is still that of the same sample.
const SLIGHT_MOVE: f64 = 1.0 / 256.0;
/// Samples do not keep step with readings, so this many more can be new than the time has room for.
const SPARE_SAMPLES: u32 = 2;

/// As the driver gives it: a timestamp in microseconds of unknown epoch, and a percentage.
pub type Stamped = (u64, u32);

/// An instant, and the number of the sample that was the newest then.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub at: BootTime,
    number: u64,
}

pub struct RingFollower {
    /// The ring as last read, by timestamp, with a number for each sample that counts from 1.
    entries: Vec<(Stamped, u64)>,
    newest_number: u64,
    /// When the newest sample was read. `None` before the first reading.
    at: Option<BootTime>,
    /// How many seconds the samples so far are short of that, within one sample either way.
    shortfall: f64,
    /// Whether the last reading had nothing new, although it should have.
    is_silent: bool,
    period: Duration,
    /// The length of a second of the timestamps, in true seconds.
    scale: f64,
}

impl Default for RingFollower {
    fn default() -> Self {
        let (entries, newest_number, at, shortfall, is_silent) = Default::default();
        Self { entries, newest_number, at, shortfall, is_silent, period: USUAL_GAP, scale: 1.0 }
    }
}

impl RingFollower {
    /// Takes all that a call found in the ring. Returns what is new, and when that ends.
    pub fn read(
        &mut self,
        mut found: Vec<Stamped>,
        capacity: u32,
        call: RangeInclusive<BootTime>,
    ) -> (Ring, BootTime) {
        found.retain(|(stamp, _)| *stamp > 0);
        found.sort_unstable();
        found.dedup_by_key(|(stamp, _)| *stamp);
        fill_hole(&mut found);
        let (is_first, before) = (self.at.is_none(), self.at.unwrap_or(*call.end()));
        let passed = call.end().since(before);
        let numbers = self
            .recognize_by_timestamps(&found, passed)
            .unwrap_or_else(|| self.recognize_by_values(&found, passed));
        let samples = if found.is_empty() { Vec::new() } else { self.take_new(found, numbers) };

        let added: Duration = samples.iter().map(|sample| sample.length()).sum();
        // A slow call may have seen the ring at any time in it. New samples follow the old ones.
        let at = (before + added).clamp(*call.start(), *call.end());
        let period = self.period.as_secs_f64();
        let short = at.since(before).as_secs_f64() - added.as_secs_f64();
        self.shortfall =
            if is_first { 0.0 } else { (self.shortfall + short).clamp(-period, period) };
        self.is_silent = samples.is_empty() && passed > SPARE_SAMPLES * self.period;
        self.at = Some(at);
        let newest_timestamp = self.timestamp_of(self.newest_number).unwrap_or(0);
        (Ring { capacity, samples, is_first, newest_timestamp }, at)
    }

    /// The number of each sample that has been seen before. `None` if the timestamps have moved.
    fn recognize_by_timestamps(
        &self,
        found: &[Stamped],
        passed: Duration,
    ) -> Option<Vec<Option<u64>>> {
        let slight = self.slight_move();
        let mut old = self.entries.iter().peekable();
        let number = |&(stamp, percent): &Stamped| {
            while old.next_if(|((was, _), _)| stamp.saturating_sub(*was) > slight).is_some() {}
            let same = old.next_if(|(was, _)| was.0.abs_diff(stamp) <= slight && was.1 == percent);
            same.map(|(_, number)| *number)
        };
        let numbers: Vec<Option<u64>> = found.iter().map(number).collect();
        let new = numbers.iter().filter(|number| number.is_none()).count();
        let fits = new < found.len() && new <= self.most_new(passed);
        (fits || self.entries.is_empty()).then_some(numbers)
    }

    /// The same for a ring that has been restamped.
    fn recognize_by_values(&mut self, found: &[Stamped], passed: Duration) -> Vec<Option<u64>> {
        if let Some(gap) = usual_gap(found.iter()) {
            self.scale = self.period.as_micros() as f64 / gap;
        }
        let expected = match self.is_silent {
            true => 0.0,
            false => (passed.as_secs_f64() + self.shortfall) / self.period.as_secs_f64(),
        };
        let is_continuation = |new: &usize| {
            let kept = found[..found.len() - new].iter().rev();
            kept.zip(self.entries.iter().rev()).all(|(is, (was, _))| is.1 == was.1)
        };
        let distance = |new: &usize| (*new as f64 - expected).abs();
        let new = (0..=self.most_new(passed).min(found.len()))
            .filter(is_continuation)
            .min_by(|a, b| distance(a).total_cmp(&distance(b)))
            .unwrap_or((expected.round() as usize).min(found.len()));
        let kept = (0..(found.len() - new) as u64).rev();
        let kept = kept.map(|age| Some(self.newest_number.saturating_sub(age)));
        kept.chain(std::iter::repeat_n(None, new)).collect()
    }

    fn most_new(&self, passed: Duration) -> usize {
        passed.div_duration_f64(self.period) as usize + SPARE_SAMPLES as usize
    }

    fn gap_in_timestamps(&self) -> f64 {
        self.period.as_micros() as f64 / self.scale
    }

    fn slight_move(&self) -> u64 {
        (self.gap_in_timestamps() * SLIGHT_MOVE) as u64
    }

    /// Numbers the samples that have no number, and returns them with their lengths.
    fn take_new(&mut self, found: Vec<Stamped>, numbers: Vec<Option<u64>>) -> Vec<Sample> {
        let known = self.newest_number;
        let mut number = |old: Option<u64>| {
            self.newest_number += u64::from(old.is_none());
            old.unwrap_or(self.newest_number)
        };
        self.entries = found.into_iter().zip(numbers.into_iter().map(&mut number)).collect();
        // After a step of the driver's clock, this is not the order of the timestamps.
        let mut in_order = self.entries.clone();
        in_order.sort_by_key(|(_, number)| *number);
        let true_length = |gap: f64| Duration::from_micros((gap * self.scale).round() as u64);
        let period = usual_gap(in_order.iter().map(|(sample, _)| sample)).map(true_length);
        self.period =
            period.filter(|it| (SHORTEST_SAMPLE..=WIDEST_GAP).contains(it)).unwrap_or(self.period);
        let (mut samples, mut before) = (Vec::new(), 0);
        for ((stamp, percent), number) in in_order {
            let gap =
                true_length(stamp.saturating_sub(std::mem::replace(&mut before, stamp)) as f64);
            let is_usual = (self.period / 2..self.period * 3 / 2).contains(&gap);
            if number > known {
                samples.push(Sample::new(if is_usual { gap } else { self.period }, percent));
            }
        }
        samples
    }

    fn timestamp_of(&self, number: u64) -> Option<u64> {
        self.entries.iter().rfind(|entry| entry.1 == number).map(|((stamp, _), _)| *stamp)
    }

    /// The utilization of the sample that has this timestamp, if it has been read.
    pub fn percent_at(&self, stamp: u64) -> Option<u32> {
        let slight = self.slight_move();
        self.entries.iter().rfind(|((it, _), _)| it.abs_diff(stamp) <= slight).map(|it| it.0.1)
    }

    /// Marks an instant before or after the last reading.
    pub fn mark(&self, at: BootTime) -> Mark {
        let samples_in = |time: Duration| time.div_duration_f64(self.period).round() as u64;
        let read_at = self.at.unwrap_or(at);
        let newest = self.newest_number + samples_in(at.since(read_at));
        Mark { at, number: newest.saturating_sub(samples_in(read_at.since(at))) }
    }

    /// The samples after a mark: when they begin, and the timestamp that they now lie above. They
    /// are all that the ring has if it does not reach back so far.
    pub fn after(&self, mark: Option<Mark>) -> (BootTime, u64) {
        let half_gap = (self.gap_in_timestamps() / 2.0) as u64;
        let known = mark.and_then(|mark| {
            let stamp = self.timestamp_of(mark.number.min(self.newest_number))?;
            Some((mark.at, stamp.saturating_add(half_gap)))
        });
        known.unwrap_or((self.at.unwrap_or_default() - self.period * self.entries.len() as u32, 0))
    }
}

/// NVML never gives the sample in the ring's first slot. The mean of its neighbours stands in.
fn fill_hole(ring: &mut Vec<Stamped>) {
    let Some(gap) = usual_gap(ring.iter()) else { return };
    let is_hole = |pair: &[Stamped]| ((pair[1].0 - pair[0].0) as f64 / gap).round() == 2.0;
    // A ring with several holes leaves out samples for another reason.
    let holes: Vec<usize> = (1..ring.len()).filter(|at| is_hole(&ring[at - 1..=*at])).collect();
    if let [index] = holes[..] {
        let ((from, before), (to, after)) = (ring[index - 1], ring[index]);
        // Garbage must stay recognizable.
        let percent =
            if before.max(after) > 100 { before.max(after) } else { before.midpoint(after) };
        ring.insert(index, (from.midpoint(to), percent));
    }
}

/// The median gap in microseconds. Single ones can be a silence, or a step of the driver's clock.
fn usual_gap<'a>(ring: impl Iterator<Item = &'a Stamped> + Clone) -> Option<f64> {
    let gap = |(earlier, later): (&Stamped, &Stamped)| later.0.checked_sub(earlier.0);
    let mut gaps: Vec<u64> = ring.clone().zip(ring.skip(1)).filter_map(gap).collect();
    let middle = gaps.len().checked_sub(1)? / 2;
    Some(*gaps.select_nth_unstable(middle).1 as f64)
}
