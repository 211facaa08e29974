//! The events by which the driver tells of hardware errors. It tells of each only once.

use super::call::raw;
use crate::backend::Calls;
use crate::model::{HardwareEvent, Probe};
use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings as sys;
use std::mem::zeroed;

/// The Xids that call for a reset. Others, such as 13, 31 and 43, are a job's own fault.
const HARDWARE_XIDS: [u64; 9] = [48, 62, 64, 74, 79, 95, 119, 120, 140];
const CONTAINED_ECC_XID: u64 = 94;
/// A job can raise Xids in a storm; the rest wait for the next look.
const EVENTS_PER_LOOK: usize = 256;

const XID: u64 = sys::nvmlEventTypeXidCriticalError as u64;
const UNAVAILABLE: u64 = sys::nvmlEventTypeGpuUnavailableError as u64;

/// A card's queue of events.
#[derive(Default)]
pub enum Events {
    #[default]
    Unregistered,
    /// The set, and its types of event. It lives as long as the worker, so it is never freed.
    Registered(sys::nvmlEventSet_t, u64),
    Unsupported,
}

impl Events {
    /// The hardware events since the last look, each with the handle of the device that it names.
    pub fn take(
        &mut self,
        card: &Device,
        calls: &mut Calls,
    ) -> Vec<(sys::nvmlDevice_t, HardwareEvent)> {
        if let Self::Unregistered = self {
            match register(card, calls) {
                Ok(registered) => *self = registered,
                Err(fault) if fault.is_limitation() => *self = Self::Unsupported,
                Err(_) => {}
            }
        }
        let Self::Registered(set, _) = *self else { return Vec::new() };
        let next = || {
            // SAFETY: the struct holds only numbers and a raw pointer, for which zero is valid.
            let mut event: sys::nvmlEventData_t = unsafe { zeroed() };
            // SAFETY: the set is live, and `event` outlives the call, which does not wait.
            let wait = || match unsafe { raw!(card, nvmlEventSetWait_v2(set, &mut event, 0)) } {
                Err(NvmlError::Timeout) => Ok(None),
                result => result.map(|()| Some(event)),
            };
            calls.nvml("nvmlEventSetWait", wait).ok()?
        };
        let all: Vec<_> = std::iter::from_fn(next).take(EVENTS_PER_LOOK).collect();
        let mut events: Vec<_> =
            all.iter().filter_map(|event| Some((event.device, meaning(event)?))).collect();
        events.dedup();
        let xids: Vec<_> = all.iter().filter(|event| event.eventType == XID).collect();
        events.extend(xids.chunk_by(|a, b| a.device == b.device).map(|run| {
            let last = run[run.len() - 1];
            (last.device, HardwareEvent::Xids { count: run.len() as u64, last: last.eventData })
        }));
        events
    }

    pub fn hears_xids(&self) -> bool {
        matches!(self, Self::Registered(_, types) if types & XID != 0)
    }
}

fn meaning(event: &sys::nvmlEventData_t) -> Option<HardwareEvent> {
    match (event.eventType, event.eventData) {
        (UNAVAILABLE, _) => Some(HardwareEvent::Unavailable),
        (XID, CONTAINED_ECC_XID) => Some(HardwareEvent::ContainedError),
        (XID, xid) if HARDWARE_XIDS.contains(&xid) => Some(HardwareEvent::Xid(xid)),
        _ => None,
    }
}

fn register(card: &Device, calls: &mut Calls) -> Probe<Events> {
    // One type that the card lacks would fail the whole registration. Xids are the oldest type.
    let mut supported = 0;
    // SAFETY: the handle is live, and `supported` outlives the call.
    let answer = calls.nvml("nvmlDeviceGetSupportedEventTypes", || unsafe {
        raw!(card, nvmlDeviceGetSupportedEventTypes(card.handle(), &mut supported))
    });
    let types = answer.map_or(XID, |()| supported & (XID | UNAVAILABLE));

    let mut set = std::ptr::null_mut();
    // SAFETY: `set` outlives the call.
    calls.nvml("nvmlEventSetCreate", || unsafe { raw!(card, nvmlEventSetCreate(&mut set)) })?;
    // SAFETY: the handle and the set are live.
    let registered = calls.nvml("nvmlDeviceRegisterEvents", || unsafe {
        raw!(card, nvmlDeviceRegisterEvents(card.handle(), types, set))
    });
    // After some errors the set is in an undefined state, so the next try has a new one.
    if registered.is_err() {
        // SAFETY: the set is live, and is not used again.
        let _ = calls.nvml("nvmlEventSetFree", || unsafe { raw!(card, nvmlEventSetFree(set)) });
    }
    registered.map(|()| Events::Registered(set, types))
}
