//! A card's power, energy, limits and signs of hardware trouble.

use super::activity::integer;
use super::call::raw;
use crate::backend::Calls;
use crate::model::{Health, Power, Reply};
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::error::nvml_try;
use nvml_wrapper_sys::bindings as sys;
use std::mem::zeroed;

/// The Xids that call for a reset. Others, such as 13, 31 and 43, are a job's own fault.
const HARDWARE_XIDS: [u64; 8] = [48, 62, 64, 74, 79, 95, 119, 120];
/// A job can raise Xids in a storm; the rest wait for the next look.
const EVENTS_PER_LOOK: usize = 256;

pub fn power(card: &Device, with_counter: bool, calls: &mut Calls) -> Power {
    let counter = |calls: &mut Calls| {
        calls.nvml("nvmlDeviceGetTotalEnergyConsumption", || card.total_energy_consumption()).ok()
    };
    Power {
        milliwatts: calls.nvml("nvmlDeviceGetPowerUsage", || card.power_usage()).ok(),
        millijoules: with_counter.then(|| counter(calls)).flatten(),
    }
}

pub fn health(card: &Device, calls: &mut Calls) -> Health {
    let errors = || card.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
    let limit = || card.power_management_limit();
    let default = || card.power_management_limit_default();
    Health {
        wants_recovery: recovery_action(card, calls).map(|action| action != 0),
        memory_errors: calls.nvml("nvmlDeviceGetTotalEccErrors", errors).ok(),
        limit_milliwatts: calls.nvml("nvmlDeviceGetPowerManagementLimit", limit).ok(),
        default_limit_milliwatts: calls
            .nvml("nvmlDeviceGetPowerManagementDefaultLimit", default)
            .ok(),
    }
}

fn recovery_action(card: &Device, calls: &mut Calls) -> Option<u64> {
    // SAFETY: the struct holds only numbers, for which zero is valid.
    let mut field: sys::nvmlFieldValue_t = unsafe { zeroed() };
    field.fieldId = sys::field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;
    let query = || {
        // SAFETY: the handle is live, and one field is passed.
        unsafe { raw!(card, nvmlDeviceGetFieldValues(card.handle(), 1, &mut field)) }?;
        nvml_try(field.nvmlReturn)
    };
    calls.nvml("nvmlDeviceGetFieldValues", query).ok()?;
    // Before R565 this field's number was unused, so only documented actions count.
    integer(field.valueType, field.value).filter(|action| *action <= 4)
}

/// A card's queue of Xid events. It lives as long as the worker, so it is never freed.
#[derive(Default)]
pub struct Events {
    set: Option<sys::nvmlEventSet_t>,
    registered: bool,
}

impl Events {
    /// Tells the monitor of the latest hardware error, if there has been one.
    pub fn forward(&mut self, card: &Device, calls: &mut Calls) {
        let Some(set) = self.open(card, calls) else { return };
        let next = || {
            // SAFETY: the struct holds only numbers and a raw pointer, for which zero is valid.
            let mut event: sys::nvmlEventData_t = unsafe { zeroed() };
            // SAFETY: the set is live, and `event` outlives the call, which does not wait.
            let wait = || unsafe { raw!(card, nvmlEventSetWait_v2(set, &mut event, 0)) };
            calls.nvml("nvmlEventSetWait", wait).ok().map(|()| event.eventData)
        };
        let xids = std::iter::from_fn(next).take(EVENTS_PER_LOOK);
        if let Some(xid) = xids.filter(|xid| HARDWARE_XIDS.contains(xid)).last() {
            calls.reply(&Reply::HardwareError(xid));
        }
    }

    fn open(&mut self, card: &Device, calls: &mut Calls) -> Option<sys::nvmlEventSet_t> {
        if self.set.is_none() {
            let mut set = std::ptr::null_mut();
            // SAFETY: `set` outlives the call.
            let create = || unsafe { raw!(card, nvmlEventSetCreate(&mut set)) };
            calls.nvml("nvmlEventSetCreate", create).ok()?;
            self.set = Some(set);
        }
        let set = self.set?;
        if !self.registered {
            // Only this type: one that the card lacks would fail the whole registration.
            let xids = sys::nvmlEventTypeXidCriticalError.into();
            // SAFETY: the handle and the set are live.
            let register =
                || unsafe { raw!(card, nvmlDeviceRegisterEvents(card.handle(), xids, set)) };
            calls.nvml("nvmlDeviceRegisterEvents", register).ok()?;
            self.registered = true;
        }
        Some(set)
    }
}
