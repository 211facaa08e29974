//! A card's temperature, what throttles it, and its count of corrected memory errors.

use super::call::raw;
use crate::backend::{Cadence, Calls};
use crate::model::{Sensors, Throttle};
use crate::tuning::polling::{HEALTH_EVERY, SENSORS_EVERY};
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper_sys::bindings as sys;

/// The other bits say that the card is idle, or that somebody has set its clocks.
const THROTTLES: [(Throttle, u32); 4] = [
    (Throttle::PowerLimit, sys::nvmlClocksThrottleReasonSwPowerCap),
    (
        Throttle::Thermal,
        sys::nvmlClocksThrottleReasonSwThermalSlowdown
            | sys::nvmlClocksThrottleReasonHwThermalSlowdown,
    ),
    (Throttle::PowerBrake, sys::nvmlClocksThrottleReasonHwPowerBrakeSlowdown),
    (Throttle::Hardware, sys::nvmlClocksThrottleReasonHwSlowdown),
];

#[derive(Default)]
pub struct SensorReader {
    due: Cadence,
    errors_due: Cadence,
    corrected_errors: Option<u64>,
}

impl SensorReader {
    pub fn read(&mut self, card: &Device, hears_xids: bool, calls: &mut Calls) -> Option<Sensors> {
        if !self.due.due(calls.now(), SENSORS_EVERY) {
            return None;
        }
        if self.errors_due.due(calls.now(), HEALTH_EVERY) {
            let errors = || card.total_ecc_errors(MemoryError::Corrected, EccCounter::Volatile);
            self.corrected_errors = calls.nvml("nvmlDeviceGetTotalEccErrors", errors).ok();
        }
        let temperature = || card.temperature(TemperatureSensor::Gpu);
        Some(Sensors {
            celsius: calls.nvml("nvmlDeviceGetTemperature", temperature).ok(),
            throttling: throttling(card, calls),
            corrected_errors: self.corrected_errors,
            hears_xids,
        })
    }
}

/// The call has a newer name too, which older drivers lack.
fn throttling(card: &Device, calls: &mut Calls) -> Option<Vec<Throttle>> {
    let mut bits = 0;
    // SAFETY: the handle is live, and `bits` outlives the call.
    let query = || unsafe {
        raw!(card, nvmlDeviceGetCurrentClocksThrottleReasons(card.handle(), &mut bits))
    };
    calls.nvml("nvmlDeviceGetCurrentClocksThrottleReasons", query).ok()?;
    let holds = |(_, mask): &&(Throttle, u32)| bits & u64::from(*mask) != 0;
    Some(THROTTLES.iter().filter(holds).map(|(throttle, _)| *throttle).collect())
}
