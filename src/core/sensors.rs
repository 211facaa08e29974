//! A card's temperature and throttling as last read, and its counts of errors.

use crate::model::{BootTime, SensorReport, Sensors};
use crate::tuning::samples::STALE_CARD;

/// Cards shut down well below this temperature. One that reads more, or 0, has no sensor.
const MOST_CELSIUS: u32 = 150;

#[derive(Default)]
pub struct CardSensors {
    latest: Option<(BootTime, Sensors)>,
    xids: u64,
    last_xid: Option<u64>,
}

impl CardSensors {
    pub fn read(&mut self, at: BootTime, sensors: Option<Sensors>) {
        if let Some(sensors) = sensors {
            self.latest = Some((at, sensors));
        }
    }

    pub fn count_xids(&mut self, count: u64, last: u64) {
        (self.xids, self.last_xid) = (self.xids.saturating_add(count), Some(last));
    }

    /// A card that can no longer be read keeps its counts, which may tell why.
    pub fn report(
        &self,
        now: BootTime,
        is_readable: bool,
        uncorrected: Option<u64>,
    ) -> SensorReport {
        let last = self.latest.as_ref().map(|(_, sensors)| sensors);
        let is_fresh = self.latest.as_ref().is_some_and(|(at, _)| now.since(*at) < STALE_CARD);
        let fresh = last.filter(|_| is_fresh && is_readable);
        SensorReport {
            temperature_celsius: fresh
                .and_then(|sensors| sensors.celsius)
                .filter(|celsius| (1..=MOST_CELSIUS).contains(celsius)),
            throttling: fresh.and_then(|sensors| sensors.throttling.clone()),
            xid_errors: (self.xids > 0 || last.is_some_and(|it| it.hears_xids))
                .then_some(self.xids),
            last_xid: self.last_xid,
            ecc_corrected_errors: last.and_then(|sensors| sensors.corrected_errors),
            ecc_uncorrected_errors: uncorrected,
        }
    }
}
