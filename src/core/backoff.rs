//! Jittered exponential backoff.

use crate::model::BootTime;
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub min: Duration,
    pub max: Duration,
}

#[derive(Debug, Default)]
pub struct Backoff {
    delay: Duration,
    next_try: BootTime,
}

impl Backoff {
    pub fn fail(&mut self, now: BootTime, limits: Limits, rng: &mut fastrand::Rng) {
        self.delay = (self.delay * 2).max(limits.min).min(limits.max);
        // The jitter only shortens the wait, so that the cap holds.
        self.next_try = now + self.delay.mul_f64(1.0 - rng.f64() / 4.0);
    }

    /// Whether it waits as long as it ever will.
    pub fn is_at(&self, limits: Limits) -> bool {
        self.delay >= limits.max
    }

    pub fn next_try(&self) -> BootTime {
        self.next_try
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_cap_with_jitter() {
        let (mut backoff, mut rng) = (Backoff::default(), fastrand::Rng::with_seed(1));
        let mut waits = Vec::new();
        for nominal in [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300].map(Duration::from_secs) {
            let limits = Limits { min: Duration::from_secs(1), max: Duration::from_secs(300) };
            backoff.fail(BootTime::BOOT, limits, &mut rng);
            let wait = backoff.next_try().since(BootTime::BOOT);
            assert!((nominal.mul_f64(0.75)..=nominal).contains(&wait));
            waits.push(backoff.next_try());
        }
        assert_ne!(waits[9], waits[10]);
    }
}
