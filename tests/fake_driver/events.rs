//! Event sets, which deliver the events that come after their registration.

use crate::abi::*;
use crate::directive::Micros;
use crate::driver::{self, Driver};
use crate::functions;
use crate::nvml::{Device, Handle, allocate, changing, free, look_up, on_device, system};
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Set {
    /// Each GPU whose events are wanted, their types, and since when.
    registered: Vec<(u8, u64, Micros)>,
    /// How many of the world's events have been delivered or passed over.
    seen: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Event {
    device: Handle,
    kind: u64,
    data: u64,
    instance_ids: [u32; 2],
}

fn supported(device: Device) -> u64 {
    if cfg!(windows) { 0 } else { device.gpu.keys.events }
}

fn next(driver: &mut Driver, set: usize) -> Status<Option<Event>> {
    driver.nvml_ready()?;
    let set = look_up(&mut driver.nvml.event_sets, set)?;
    while let Some(&(time, event)) = driver.world.events.get(set.seen) {
        set.seen += 1;
        let wants = |&(gpu, kinds, since): &(u8, u64, Micros)| {
            gpu == event.via && kinds & event.kind != 0 && since <= time
        };
        if set.registered.iter().any(wants) {
            let place = event.place;
            // A GPU that has gone still reports the Xid that took it.
            let instance_ids = driver.world.gpus[&place.gpu].instance_ids(place.instance);
            return Ok(Some(Event {
                device: Handle::new(place.gpu, None),
                kind: event.kind,
                data: event.data,
                instance_ids,
            }));
        }
    }
    Ok(None)
}

fn wait(set: usize, event: Ptr<Event>, timeout: Duration) -> Status {
    let deadline = Instant::now() + timeout;
    let mut driver = driver::enter(const { functions::id("nvmlEventSetWait_v2") }, |_| None)?;
    loop {
        if let Some(found) = next(&mut driver, set)? {
            return event.put(found);
        }
        drop(driver);
        let left = deadline.saturating_duration_since(Instant::now());
        require(!left.is_zero(), TIMEOUT)?;
        std::thread::sleep(left.min(Duration::from_millis(50)));
        driver = driver::lock();
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetWait_v2(set: usize, event: Ptr<Event>, milliseconds: u32) -> u32 {
    code(wait(set, event, Duration::from_millis(milliseconds.into())))
}

export! { system;
    fn nvmlEventSetCreate(driver: _, set: Ptr<usize>) {
        set.put(allocate(&mut driver.nvml.event_sets, Set::default()))
    }

    fn nvmlEventSetFree(driver: _, set: usize) {
        free(&mut driver.nvml.event_sets, set)
    }
}

export! { changing;
    fn nvmlDeviceRegisterEvents(driver: _, handle: Handle, kinds: u64, set: usize) {
        let device = driver.device(handle)?;
        device.whole()?;
        require(kinds & !supported(device) == 0, NOT_SUPPORTED)?;
        let registration = (device.place.gpu, kinds, driver.now);
        look_up(&mut driver.nvml.event_sets, set)?.registered.push(registration);
        Ok(())
    }
}

export! { on_device;
    fn nvmlDeviceGetSupportedEventTypes(device: _, handle: Handle, kinds: Ptr<u64>) {
        device.physical()?;
        kinds.put(supported(device))
    }
}
