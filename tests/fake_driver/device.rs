//! NVML's plain queries: properties, memory, MIG layout, power and health.

use crate::abi::*;
use crate::directive::Micros;
use crate::nvml::{Device, Handle, cached, changing, on_device};

#[derive(Clone, Copy)]
#[repr(C)]
struct Memory {
    total: u64,
    free: u64,
    used: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct MemoryV2 {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct PciInfo {
    bus_id_legacy: [u8; 16],
    domain: u32,
    bus: u32,
    device: u32,
    ids: [u32; 2],
    bus_id: [u8; 32],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Attributes {
    multiprocessors: u32,
    engines: [u32; 5],
    slices: [u32; 2],
    memory_mib: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct FieldValue {
    id: u32,
    scope: u32,
    timestamp: i64,
    latency: i64,
    value_type: u32,
    status: u32,
    value: u64,
}

const RECOVERY_ACTION: u32 = 230;

fn memory(device: Device) -> Status<(u64, u64, u64)> {
    device.permitted()?;
    match device.gpu.keys.unified {
        "unsupported" => Err(NOT_SUPPORTED),
        "zero" => Ok((0, 0, 0)),
        _ => Ok(device.memory()),
    }
}

fn milliwatts(device: Device, watts: f64, out: Ptr<u32>) -> Status {
    device.whole()?;
    out.put((watts * 1e3).round() as u32)
}

/// Wraps a call that, from R550 on, reads a page which the firmware renews. Once the page is in
/// use, a lost GPU goes on giving its last readings.
pub fn on_page(function: usize, handle: Handle, body: impl FnOnce(Device) -> Status) -> Status {
    changing(function, handle, |driver| {
        let card = driver.card(handle).map(|card| card.place.gpu);
        if driver.world.branch() >= 550 {
            driver.nvml.pages.extend(card);
        }
        let is_mapped = handle.gpu().is_some_and(|n| driver.nvml.pages.contains(&n));
        if card == Err(GPU_IS_LOST) && is_mapped && handle.entry().is_none() {
            return body(driver.card_even_if_lost(handle)?);
        }
        body(driver.device(handle)?)
    })
}

impl Device<'_> {
    /// When the firmware took its last sample.
    pub fn last_tick(&self) -> Micros {
        let is_lost = self.driver.gpu(self.place.gpu).is_err();
        self.gpu.tick(if is_lost { self.gpu.removed } else { self.driver.now })
    }
}

fn driver_model(device: Device, current: Ptr<u32>, pending: Ptr<u32>) -> Status {
    device.physical()?;
    require(!(current.is_null() && pending.is_null()), INVALID_ARGUMENT)?;
    let model = ["wddm", "tcc", "mcdm"].iter().position(|&model| model == device.gpu.keys.model);
    let model = model.ok_or(NOT_SUPPORTED)? as u32;
    [current, pending].iter().filter(|out| !out.is_null()).try_for_each(|out| out.put(model))
}

fn padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
}

export! { on_device;
    fn nvmlDeviceGetMemoryInfo(device: _, handle: Handle, out: Ptr<Memory>) {
        let (total, reserved, used) = memory(device)?;
        out.put(Memory { total, free: total - reserved - used, used: reserved + used })
    }

    #[cfg(not(build = "r450"))]
    fn nvmlDeviceGetMemoryInfo_v2(device: _, handle: Handle, out: Ptr<MemoryV2>) {
        let version = size_of::<MemoryV2>() as u32 | 2 << 24;
        require(out.get()?.version == version, ARGUMENT_VERSION_MISMATCH)?;
        let (total, reserved, used) = memory(device)?;
        out.put(MemoryV2 { version, total, reserved, free: total - reserved - used, used })
    }

    fn nvmlDeviceGetMigMode(device: _, handle: Handle, current: Ptr<u32>, pending: Ptr<u32>) {
        device.physical()?;
        current.put(device.gpu.mig.is_some().into())?;
        pending.put(device.gpu.mig.is_some().into())
    }

    fn nvmlDeviceGetMaxMigDeviceCount(device: _, handle: Handle, count: Ptr<u32>) {
        device.physical()?;
        count.put(device.gpu.mig.as_ref().map_or(0, |mig| mig.count.max(7).into()))
    }

    fn nvmlDeviceGetMigDeviceHandleByIndex(device: _, parent: Handle, at: u32, out: Ptr<Handle>) {
        device.physical()?;
        out.put(*device.search().get(at as usize).ok_or(NOT_FOUND)?)
    }

    fn nvmlDeviceGetPowerManagementLimit(device: _, handle: Handle, out: Ptr<u32>) {
        milliwatts(device, device.gpu.keys.limit, out)
    }

    fn nvmlDeviceGetEnforcedPowerLimit(device: _, handle: Handle, out: Ptr<u32>) {
        milliwatts(device, device.gpu.keys.limit, out)
    }

    fn nvmlDeviceGetPowerManagementDefaultLimit(device: _, handle: Handle, out: Ptr<u32>) {
        milliwatts(device, device.gpu.keys.default_limit, out)
    }

    fn nvmlDeviceGetTotalEnergyConsumption(device: _, handle: Handle, out: Ptr<u64>) {
        device.whole()?;
        require(device.gpu.keys.energy != "unsupported", NOT_SUPPORTED)?;
        out.put(device.gpu.energy(device.driver.now) as u64)
    }

    fn nvmlDeviceGetRetiredPagesPendingStatus(device: _, handle: Handle, pending: Ptr<u32>) {
        device.physical()?;
        require(device.gpu.keys.retirement != "unsupported", NOT_SUPPORTED)?;
        pending.put((device.gpu.keys.retirement == "pending").into())
    }

    fn nvmlDeviceGetFieldValues(device: _, handle: Handle, count: i32, fields: Ptr<FieldValue>) {
        require(count > 0, INVALID_ARGUMENT)?;
        let known = device.whole().is_ok() && device.driver.world.branch() >= 565;
        for field in { fields }.slice(count as usize)? {
            field.status = code(require(known && field.id == RECOVERY_ACTION, NOT_SUPPORTED));
            if field.status == 0 {
                (field.timestamp, field.latency) = (device.driver.now, 1);
                field.value_type = UNSIGNED_INT;
                field.value = device.union(device.gpu.keys.recovery);
            }
        }
        Ok(())
    }

    fn nvmlDeviceGetComputeMode(device: _, handle: Handle, mode: Ptr<u32>) {
        device.physical()?;
        mode.put(device.compute_mode())
    }

    fn nvmlDeviceGetDriverModel(device: _, handle: Handle, current: Ptr<u32>, pending: Ptr<u32>) {
        driver_model(device, current, pending)
    }

    #[cfg(not(any(build = "r450", build = "r535-early", build = "v3-only")))]
    fn nvmlDeviceGetDriverModel_v2(device: _, at: Handle, current: Ptr<u32>, pending: Ptr<u32>) {
        driver_model(device, current, pending)
    }

    fn nvmlDeviceGetFanSpeed(_device: _, handle: Handle, _percent: Ptr<u32>) {
        Err(NOT_SUPPORTED)
    }

    fn nvmlDeviceGetPciInfo_v3(device: _, handle: Handle, out: Ptr<PciInfo>) {
        device.physical()?;
        out.put(PciInfo {
            bus_id_legacy: padded(&device.bus_id()),
            domain: 0,
            bus: device.place.gpu.wrapping_add(1).into(),
            device: 0,
            ids: [0x2331_10de, 0x1626_10de],
            bus_id: padded(&format!("0000{}", device.bus_id())),
        })
    }

    fn nvmlDeviceGetCudaComputeCapability(device: _, at: Handle, major: Ptr<i32>, minor: Ptr<i32>) {
        device.physical()?;
        major.put(device.capability())?;
        minor.put(0)
    }

    fn nvmlDeviceGetMaxClockInfo(_device: _, handle: Handle, _clock: u32, mhz: Ptr<u32>) {
        mhz.put(1410)
    }

    fn nvmlDeviceGetEccMode(_device: _, handle: Handle, current: Ptr<u32>, pending: Ptr<u32>) {
        current.put(1)?;
        pending.put(1)
    }

    // The first version has only the counts of multiprocessors and engines.
    fn nvmlDeviceGetAttributes(device: _, handle: Handle, out: Ptr<[u32; 6]>) {
        require(device.place.instance.is_some(), NOT_SUPPORTED)?;
        out.put([device.multiprocessors(), 1, 0, 0, 0, 0])
    }

    #[cfg(not(build = "r450"))]
    fn nvmlDeviceGetAttributes_v2(device: _, handle: Handle, out: Ptr<Attributes>) {
        require(device.place.instance.is_some(), NOT_SUPPORTED)?;
        out.put(Attributes {
            multiprocessors: device.multiprocessors(),
            engines: [1, 0, 0, 0, 0],
            slices: [1, 1],
            memory_mib: device.memory().0 / MIB,
        })
    }
}

export! { on_page;
    fn nvmlDeviceGetPowerUsage(device: _, handle: Handle, out: Ptr<u32>) {
        let gpu = device.gpu;
        let busy = gpu.sample(device.last_tick());
        milliwatts(device, gpu.keys.idle_watts + gpu.keys.busy_watts * busy, out)
    }

    fn nvmlDeviceGetTotalEccErrors(device: _, handle: Handle, kind: u32, age: u32, out: Ptr<u64>) {
        device.whole()?;
        require(kind < 2 && age < 2, INVALID_ARGUMENT)?;
        let volatile = [device.gpu.keys.corrected, device.gpu.keys.ecc][kind as usize];
        out.put(if age == 0 { volatile } else { 0 })
    }

    fn nvmlDeviceGetRemappedRows(
        device: _,
        handle: Handle,
        corrected: Ptr<u32>,
        uncorrected: Ptr<u32>,
        pending: Ptr<u32>,
        failed: Ptr<u32>,
    ) {
        device.whole()?;
        let remap = device.gpu.keys.remap;
        let has_instances = device.gpu.mig.as_ref().is_some_and(|mig| mig.count > 0);
        require(remap != "unsupported" && !has_instances, NOT_SUPPORTED)?;
        corrected.put(0)?;
        uncorrected.put((remap != "none").into())?;
        pending.put((remap == "pending").into())?;
        failed.put((remap == "failed").into())
    }

    fn nvmlDeviceGetTemperature(device: _, handle: Handle, _sensor: u32, celsius: Ptr<u32>) {
        device.physical()?;
        celsius.put(device.gpu.keys.temperature)
    }

    fn nvmlDeviceGetCurrentClocksThrottleReasons(device: _, handle: Handle, reasons: Ptr<u64>) {
        device.whole()?;
        let is_idle = device.gpu.running().next().is_none();
        reasons.put(device.gpu.keys.throttle | u64::from(is_idle))
    }
}

export! { cached;
    fn nvmlDeviceGetName(card: _, handle: Handle, name: Ptr<u8>, size: u32) {
        let device = if handle.entry().is_some() { card.driver.device(handle)? } else { card };
        name.put_text(size, &device.name())
    }
}

export! { changing;
    fn nvmlDeviceIsMigDeviceHandle(driver: _, handle: Handle, out: Ptr<u32>) {
        out.put(driver.instance(handle).is_ok_and(|instance| instance.is_some()).into())
    }

    fn nvmlDeviceGetGpuInstanceId(driver: _, handle: Handle, id: Ptr<u32>) {
        id.put(driver.instance(handle)?.ok_or(INVALID_ARGUMENT)?.ids[0])
    }

    fn nvmlDeviceGetComputeInstanceId(driver: _, handle: Handle, id: Ptr<u32>) {
        id.put(driver.instance(handle)?.ok_or(INVALID_ARGUMENT)?.ids[1])
    }
}
