//! Whether a card needs a reset, and its power limits.

use crate::model::{CardReading, Fault, FaultKind, Health};
use serde::{Deserialize, Serialize};

/// An Xid is an event, not a state, so it is kept until there is a sign of a reset.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PastErrors {
    pub xid: Option<u64>,
    /// The energy counter, which starts over when the driver is reloaded.
    millijoules: Option<u64>,
}

#[derive(Default)]
pub struct CardHealth {
    latest: Health,
    pub past: PastErrors,
}

impl CardHealth {
    pub fn read(&mut self, reading: &CardReading) {
        if let Some(health) = reading.health {
            let recovered =
                self.latest.wants_recovery == Some(true) && health.wants_recovery == Some(false);
            let zeroed = self.latest.memory_errors > Some(0) && health.memory_errors == Some(0);
            if recovered || zeroed {
                self.was_reset();
            }
            self.latest = health;
        }
        if let Some(counter) = reading.power.and_then(|power| power.millijoules)
            && self.past.millijoules.replace(counter) > Some(counter)
        {
            self.was_reset();
        }
    }

    pub fn was_reset(&mut self) {
        self.past.xid = None;
    }

    pub fn fault(&self) -> Option<Fault> {
        let text = if self.latest.wants_recovery == Some(true) {
            "the driver asks for a reset, a reboot or a drain".to_owned()
        } else if let Some(xid) = self.past.xid {
            format!("hardware error Xid {xid}")
        } else {
            let errors = self.latest.memory_errors.filter(|errors| *errors > 0)?;
            format!("{errors} uncorrectable ECC errors")
        };
        Some(Fault::new(FaultKind::NeedsReset, text))
    }

    /// The power limit and its default, in watts.
    pub fn limits(&self) -> [Option<f64>; 2] {
        [self.latest.limit_milliwatts, self.latest.default_limit_milliwatts].map(|mw| {
            mw.filter(|mw| (1_000..=10_000_000).contains(mw)).map(|mw| f64::from(mw) / 1e3)
        })
    }
}
