//! Time. All accounting runs on seconds since boot; Unix time appears only in output.

/// A duration, or an instant in seconds since boot (suspended time included).
pub type Seconds = f64;

/// The present instant, and how boot time has mapped to Unix time.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    pub now: Seconds,
    /// How often the host's clock has been stepped.
    pub steps: u64,
    /// From each instant on, Unix time was boot time plus the offset.
    offsets: Vec<(Seconds, f64)>,
}

impl Clock {
    const STEPS_KEPT: usize = 64;

    pub fn set(&mut self, now: Seconds, unix: f64) {
        self.now = now;
        let offset = unix - now;
        if self.offsets.last().is_none_or(|l| (l.1 - offset).abs() > 0.5) {
            if self.offsets.len() == Self::STEPS_KEPT {
                self.offsets.remove(0);
            }
            self.offsets.push((now, offset));
            self.steps += 1;
        }
    }

    /// What the host's clock showed at `instant`, even if it has been stepped since.
    pub fn unix_at(&self, instant: Seconds) -> f64 {
        let then = self.offsets.iter().rfind(|(from, _)| *from <= instant);
        instant + then.or(self.offsets.first()).map_or(0.0, |entry| entry.1)
    }

    pub fn unix(&self) -> f64 {
        self.unix_at(self.now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instant_before_a_step_keeps_its_unix_time() {
        let mut clock = Clock::default();
        clock.set(10.0, 1010.0);
        clock.set(20.0, 520.0);
        assert_eq!(clock.unix_at(5.0), 1005.0);
        assert_eq!(clock.unix_at(15.0), 1015.0);
        assert_eq!(clock.unix(), 520.0);
    }
}
