//! Jittered exponential backoff.

use crate::model::Seconds;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub min: Seconds,
    pub max: Seconds,
}

#[derive(Debug, Default)]
pub struct Backoff {
    delay: Seconds,
    next_try: Seconds,
}

impl Backoff {
    pub fn fail(&mut self, now: Seconds, limits: Limits, rng: &mut fastrand::Rng) {
        self.delay = (self.delay * 2.0).max(limits.min).min(limits.max);
        // The jitter only shortens the wait, so that the cap holds.
        self.next_try = now + self.delay * (1.0 - rng.f64() / 4.0);
    }

    pub fn next_try(&self) -> Seconds {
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
        for nominal in [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300].map(f64::from) {
            backoff.fail(0.0, Limits { min: 1.0, max: 300.0 }, &mut rng);
            assert!((0.75 * nominal..=nominal).contains(&backoff.next_try()));
            waits.push(backoff.next_try());
        }
        assert_ne!(waits[9], waits[10]);
    }
}
