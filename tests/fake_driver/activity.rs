//! How busy something was over any stretch of time.

use crate::directive::{Micros, Wave};

#[derive(Default)]
pub struct Activity(Vec<Span>);

/// A time during which the loads did not change. It lasts until the next one starts.
struct Span {
    start: Micros,
    steady: f64,
    bursts: Vec<Wave>,
}

impl Activity {
    /// Replaces the loads from `start` on.
    pub fn set(&mut self, start: Micros, waves: impl IntoIterator<Item = Wave>) {
        let mut span = Span { start, steady: 0.0, bursts: Vec::new() };
        for wave in waves {
            match wave.period {
                0 => span.steady += wave.busy,
                _ => span.bursts.push(wave),
            }
        }
        self.0.pop_if(|last| last.start == start);
        self.0.push(span);
    }

    /// Busy microseconds between two times.
    pub fn busy(&self, from: Micros, mut to: Micros) -> f64 {
        let mut total = 0.0;
        for span in self.0[..self.0.partition_point(|span| span.start < to)].iter().rev() {
            if to <= from {
                break;
            }
            total += span.busy(from.max(span.start), to);
            to = span.start;
        }
        total
    }

    pub fn mean(&self, from: Micros, to: Micros) -> f64 {
        self.busy(from, to) / (to - from).max(1) as f64
    }
}

impl Span {
    fn busy(&self, mut from: Micros, to: Micros) -> f64 {
        let mut total = 0.0;
        // Skipping whole cycles keeps a query over hours cheap.
        if let Some(&Wave { period, .. }) = self.bursts.first()
            && to - from > period
            && self.bursts.iter().all(|wave| wave.period == period)
        {
            let cycles = (to - from) / period;
            total = cycles as f64 * self.busy(from, from + period);
            from += cycles * period;
        }
        while from < to {
            let (mut level, mut edge) = (self.steady, to);
            for wave in &self.bursts {
                let phase = from % wave.period;
                let on = phase < wave.on;
                level += if on { wave.busy } else { 0.0 };
                edge = edge.min(from - phase + if on { wave.on } else { wave.period });
            }
            total += level.min(1.0) * (edge - from) as f64;
            from = edge;
        }
        total
    }
}
