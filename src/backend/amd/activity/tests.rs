use super::*;
use crate::model::{Fault, FaultKind};
use crate::seeded;
use proptest::prelude::*;
use std::time::Duration;

/// A firmware on virtual time, whose load at each millisecond is given.
struct Firmware<F> {
    load: F,
    scale: f64,
    has_ticks: bool,
    millisecond: u64,
    counter: f64,
}

impl<F: Fn(u64) -> f64> Firmware<F> {
    fn new(load: F) -> Self {
        Self { load, scale: 1.0, has_ticks: true, millisecond: 0, counter: 1e9 }
    }

    fn look_after(&mut self, milliseconds: u64) -> Look {
        for _ in 0..milliseconds {
            self.millisecond += 1;
            self.counter += self.scale * (self.load)(self.millisecond);
        }
        let counters = Some(vec![u64::from(self.counter as u64 as u32)]);
        Look {
            at: BootTime::BOOT + Duration::from_millis(self.millisecond),
            ticks: self.has_ticks.then_some((self.millisecond + (1 << 32) - 2500) % (1 << 32)),
            gauges: vec![Gauge { percent: Ok((self.load)(self.millisecond)), counters }],
        }
    }

    /// Polls at the next whole second.
    fn poll(&mut self, meter: &mut Meter) -> (f64, Source) {
        let look = self.look_after(1000 - self.millisecond % 1000);
        let rates = meter.rates(look, || self.look_after(CLOSE_GAP.as_millis() as u64));
        let rate = rates[0].clone().unwrap();
        (rate.percent, rate.source)
    }
}

proptest! {
    #![proptest_config(seeded(128))]

    /// Many of these periods divide a second, so that every poll meets the same phase.
    #[test]
    fn the_counter_gives_the_exact_work_of_any_bursts_across_its_wrap(
        period in prop_oneof![prop::sample::select(vec![2_u64, 10, 40, 100, 250, 1000]), 2..3000_u64],
        (duty, phase) in (0.0..=1.0, 0..3000_u64),
        before_wrap in 0..500_000_u32,
        has_ticks in any::<bool>(),
    ) {
        let is_busy = |at: u64| (((at + phase) % period) as f64) < duty * period as f64;
        let mut firmware = Firmware::new(|at| if is_busy(at) { 100.0 } else { 0.0 });
        (firmware.counter, firmware.has_ticks) = ((u32::MAX - before_wrap).into(), has_ticks);
        let mut meter = Meter::default();
        firmware.poll(&mut meter);
        let counted: f64 = (0..12).map(|_| firmware.poll(&mut meter).0 / 100.0).sum();
        let truth = (1001..=13_000).filter(|at| is_busy(*at)).count() as f64 / 1e3;
        prop_assert!((counted - truth).abs() < 1e-6, "{counted} s, and not {truth} s");
    }

    #[test]
    fn a_counter_of_the_wrong_scale_is_never_believed_under_a_steady_load(
        scale in prop_oneof![Just(0.0), 0.001..0.65, 1.45..1000.0],
        percent in 20..=100_u32,
    ) {
        let mut firmware = Firmware { scale, ..Firmware::new(|_| percent.into()) };
        let mut meter = Meter::default();
        for _ in 0..8 {
            prop_assert_eq!(firmware.poll(&mut meter), (percent.into(), Source::Rates));
        }
    }
}

#[test]
fn a_counter_that_is_wrong_stays_distrusted_under_bursts_and_is_taken_back_when_it_agrees() {
    let load = |at| if (4001..9000).contains(&at) && at % 20 >= 10 { 0.0 } else { 40.0 };
    let (mut firmware, mut meter) =
        (Firmware { scale: 2.0, ..Firmware::new(load) }, Meter::default());
    for _ in 0..12 {
        assert_eq!(firmware.poll(&mut meter).1, Source::Rates);
    }
    firmware.scale = 1.0;
    let polls: Vec<_> = (0..7).map(|_| firmware.poll(&mut meter)).collect();
    assert_eq!(polls[6], (40.0, Source::Counter));
}

#[test]
fn a_counter_that_starts_over_costs_one_poll() {
    let (mut firmware, mut meter) = (Firmware::new(|_| 10.0), Meter::default());
    firmware.poll(&mut meter);
    firmware.counter = 0.0;
    assert_eq!(firmware.poll(&mut meter), (10.0, Source::Rates));
    assert_eq!(firmware.poll(&mut meter), (10.0, Source::Counter));
}

#[test]
fn the_work_in_a_gap_is_not_laid_on_the_poll_after_it() {
    for has_failed_poll in [true, false] {
        let load = |at| if at <= 2000 { 80.0 } else { 0.0 };
        let (mut firmware, mut meter) = (Firmware::new(load), Meter::default());
        firmware.poll(&mut meter);
        let gauge = Gauge { percent: Err(Fault::new(FaultKind::Hung, "busy")), counters: None };
        if has_failed_poll {
            let nothing = Look { gauges: vec![gauge], ..firmware.look_after(1000) };
            assert!(meter.rates(nothing, || unreachable!())[0].is_err());
        } else {
            firmware.look_after(4000);
        }
        assert_eq!(firmware.poll(&mut meter), (0.0, Source::Rates));
    }
}

#[test]
fn the_ticks_correct_a_late_reading_unless_they_have_another_scale() {
    for (late, ticks, expected) in [(100, 1000, 50.0), (0, 100, 50.0), (0, 0, 50.0)] {
        let mut firmware = Firmware::new(|_| 50.0);
        let first = Look { ticks: Some(7), ..firmware.look_after(1000) };
        let mut second = Look { ticks: Some(7 + ticks), ..firmware.look_after(1000) };
        second.at = second.at + Duration::from_millis(late);
        assert_eq!(second.counted_since(&first, 0), Some(expected), "{late} {ticks}");
    }
}
