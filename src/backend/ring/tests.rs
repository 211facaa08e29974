use super::*;
use crate::seeded;
use proptest::prelude::*;

const PERIOD: u64 = 166_667;
const EPOCH: u64 = 1 << 50;

fn instant(micros: u64) -> BootTime {
    BootTime::BOOT + Duration::from_micros(micros)
}

/// The ring at a time, as NVML gives it: all slots but the first, in their order, stamped along a line.
fn ring_at(now: u64, (slope, shift): (f64, i64), value: impl Fn(u64) -> u32) -> Vec<Stamped> {
    let newest = now / PERIOD;
    let mut numbers: Vec<u64> = (newest - 71..=newest).filter(|it| it % 72 > 0).collect();
    numbers.sort_by_key(|number| number % 72);
    let stamp =
        |n: u64| (EPOCH + ((n * PERIOD) as f64 * slope) as u64).saturating_add_signed(shift);
    numbers.into_iter().map(|number| (stamp(number), value(number))).collect()
}

/// NVML's lines: nearly true, or as they have been seen after steps from a second to a day.
fn line() -> impl Strategy<Value = (f64, i64)> {
    prop_oneof![
        (0.999_95..1.000_05, -200..200_i64),
        (0.9..1.1, -2_000_000..2_000_000_i64),
        (0.02..12_000.0, -1_000_000_000..1_000_000_000_i64),
    ]
}

/// Reads the ring after each wait, under each line. Returns the new samples, and their numbers.
fn follow(
    readings: &[(u64, (f64, i64))],
    value: impl Fn(u64) -> u32,
) -> (Vec<Sample>, RangeInclusive<u64>) {
    let (mut follower, mut now, mut samples) = (RingFollower::default(), 100_050_000, Vec::new());
    follower.read(ring_at(now, (1.0, 0), &value), 72, instant(now)..=instant(now));
    let first = now / PERIOD + 1;
    for (wait, line) in readings {
        now += wait;
        let (ring, at) =
            follower.read(ring_at(now, *line, &value), 72, instant(now)..=instant(now));
        assert_eq!((at, ring.is_first), (instant(now), false));
        samples.extend(ring.samples);
    }
    // While the first slot has the newest sample, nothing shows that there is one.
    let last = now / PERIOD;
    (samples, first..=last - u64::from(last.is_multiple_of(72)))
}

fn readings() -> impl Strategy<Value = Vec<(u64, (f64, i64))>> {
    prop::collection::vec((50_000..9_000_000_u64, line()), 1..60)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn each_sample_of_a_changing_load_counts_once(readings in readings(), seed: u64) {
        let value = |number| fastrand::Rng::with_seed(seed ^ number).u32(0..=100);
        let (samples, numbers) = follow(&readings, value);
        let percents: Vec<u32> = samples.iter().map(|sample| sample.percent()).collect();
        let known = |n: u64| if n.is_multiple_of(72) { value(n - 1).midpoint(value(n + 1)) } else { value(n) };
        prop_assert_eq!(percents, numbers.map(known).collect::<Vec<_>>());
        let lengths = samples.iter().map(|sample| sample.length().as_micros() as u64);
        prop_assert!(lengths.clone().all(|it| it.abs_diff(PERIOD) < PERIOD / 200), "{samples:?}");
    }

    #[test]
    fn a_steady_load_keeps_time_with_the_host(readings in readings()) {
        let (samples, numbers) = follow(&readings, |_| 60);
        prop_assert!(samples.len().abs_diff(numbers.clone().count()) <= 2, "{} of {numbers:?}", samples.len());
    }
}

#[test]
fn the_missing_sample_is_filled_in_even_where_the_ring_is_not_full() {
    let (now, at) = (730 * PERIOD, instant(730 * PERIOD));
    let mut ring = ring_at(now, (1.0, 0), |number| number as u32 - 650);
    ring.retain(|(_, percent)| *percent > 60);
    let (ring, _) = RingFollower::default().read(ring, 72, at..=at);
    assert!(ring.samples.iter().map(|sample| sample.percent()).eq(61..=80), "{ring:?}");
}

#[test]
fn a_silent_ring_gives_nothing_however_it_is_restamped() {
    let mut follower = RingFollower::default();
    for (second, line) in (100..).zip([(1.0, 0), (1.0, 0), (1.0, 30), (0.2, 0), (0.25, 77_000)]) {
        let at = instant(second * 1_000_000);
        let (ring, _) = follower.read(ring_at(100_000_000, line, |_| 90), 72, at..=at);
        assert_eq!(ring.samples.len(), if second == 100 { 72 } else { 0 });
    }
}

#[test]
fn samples_end_where_a_slow_call_saw_the_ring() {
    for seen in [101_000_000, 105_000_000] {
        let mut follower = RingFollower::default();
        let start = instant(100_000_000);
        follower.read(ring_at(100_000_000, (1.0, 0), |_| 0), 72, start..=start);
        let call = instant(101_000_000)..=instant(105_000_000);
        let (_, at) = follower.read(ring_at(seen, (1.0, 0), |_| 0), 72, call);
        assert!(at.apart_from(instant(seen)) < Duration::from_micros(PERIOD), "{at:?}");
    }
}

#[test]
fn a_mark_parts_the_same_samples_after_a_restamp() {
    let (mut follower, value) = (RingFollower::default(), |number| number as u32 % 100);
    let [first, second] = [100_000_000, 102_000_000];
    follower.read(ring_at(first, (1.0, 0), value), 72, instant(first)..=instant(first));
    // Three more samples are taken before the mark.
    let mark = follower.mark(instant(first + 500_000));
    let ring = ring_at(second, (0.2, -59_000_000), value);
    follower.read(ring.clone(), 72, instant(second)..=instant(second));
    let (from, timestamp) = follower.after(Some(mark));
    assert_eq!((from, ring.iter().filter(|it| it.0 > timestamp).count()), (mark.at, 9));
}
