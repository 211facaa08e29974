//! NVML's start-up, enumeration and handles: all that the bare build has.

use crate::abi::*;
use crate::directive::{Micros, Place};
use crate::driver::{self, Driver};
use crate::os;
use crate::world::Gpu;
use std::cell::Cell;
use std::fs::File;

#[derive(Default)]
pub struct Session {
    inits: u32,
    pub started: Micros,
    /// Each GPU present at init, and how often it had been removed by then.
    gpus: Vec<(u8, u32)>,
    /// They stand for the control device and each GPU's device file.
    _files: Vec<File>,
    /// How often in a row a process list did not fit.
    pub overflows: Cell<u32>,
    #[cfg(not(build = "bare"))]
    pub event_sets: Vec<Option<crate::events::Set>>,
    #[cfg(not(any(build = "bare", build = "r450")))]
    pub gpm_samples: Vec<Option<crate::gpm::Sample>>,
}

/// From the top: a tag, the MIG generation, the instance plus one, and the GPU, a byte each.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(usize);

impl Handle {
    const TAG: usize = 0x7f;

    pub fn new(place: Place, gpu: &Gpu) -> Self {
        let instance = place.instance.map_or(0, |index| usize::from(index) + 1);
        let generation = place.instance.and(gpu.mig.as_ref()).map_or(0, |mig| mig.generation);
        Self(
            Self::TAG << 24
                | usize::from(generation) << 16
                | instance << 8
                | usize::from(place.gpu),
        )
    }

    pub fn place(self) -> Option<Place> {
        let [gpu, instance, ..] = self.0.to_le_bytes();
        (self.0 >> 24 == Self::TAG).then_some(Place { gpu, instance: instance.checked_sub(1) })
    }
}

/// What a valid handle refers to.
#[derive(Clone, Copy)]
pub struct Device<'a> {
    pub driver: &'a Driver,
    pub gpu: &'a Gpu,
    pub place: Place,
}

impl Device<'_> {
    pub fn uuid(&self) -> String {
        let n = self.place.gpu;
        let own = format!("GPU-a0c0de{n:02x}-0000-4000-8000-0000000000{n:02x}");
        let (Some(index), Some(mig)) = (self.place.instance, &self.gpu.mig) else {
            return own;
        };
        if cfg!(build = "r450") {
            let [gi, ci] = self.gpu.instance_ids(self.place.instance);
            return format!("MIG-{own}/{gi}/{ci}");
        }
        format!("MIG-b0c0{n:02x}{index:02x}-0000-4000-8000-0000000000{:02x}", mig.generation)
    }

    pub fn instance(&self, index: u8) -> Self {
        Self { place: Place { instance: Some(index), ..self.place }, ..*self }
    }

    /// The GPU, then its MIG instances.
    pub fn family(self) -> impl Iterator<Item = Self> {
        let count = self.gpu.mig.as_ref().map_or(0, |mig| mig.count);
        std::iter::once(self).chain((0..count).map(move |index| self.instance(index)))
    }

    pub fn handle(&self) -> Handle {
        Handle::new(self.place, self.gpu)
    }

    pub fn name(&self) -> Vec<u8> {
        let model = if self.hopper() { "NVIDIA H100" } else { "NVIDIA A100" };
        let mut name = self.gpu.keys.name.clone().unwrap_or_else(|| model.into());
        if self.place.instance.is_some() {
            name.extend(format!(" MIG 1g.{}gb", self.memory().0 >> 30).bytes());
        }
        name
    }

    pub fn hopper(&self) -> bool {
        self.gpu.keys.arch == "hopper"
    }

    pub fn capability(&self) -> i32 {
        if self.hopper() { 9 } else { 8 }
    }

    pub fn multiprocessors(&self) -> u32 {
        if self.place.instance.is_some() { 14 } else { 108 }
    }

    pub fn bus_id(&self) -> String {
        format!("0000:{:02X}:00.0", self.place.gpu.wrapping_add(1))
    }

    pub fn compute_mode(&self) -> u32 {
        match self.gpu.keys.compute_mode {
            "prohibited" => 2,
            "exclusive" => 3,
            _ => 0,
        }
    }

    /// Total, reserved and used bytes. Compute instances report their GPU instance's.
    pub fn memory(&self) -> (u64, u64, u64) {
        let (gpu, keys) = (self.gpu, &self.gpu.keys);
        let group = gpu.group(self.place.instance);
        let inside = |instance| group.is_none() || gpu.group(instance) == group;
        let loads = gpu.running().filter(|p| inside(p.instance)).map(|p| p.load.mib);
        let contexts = self
            .driver
            .cuda
            .contexts()
            .filter(|at| at.gpu == self.place.gpu && inside(at.instance));
        let used =
            loads.sum::<u64>() + contexts.count() as u64 * crate::cuda::CONTEXT_MIB + keys.unlisted;
        let parts = group.and(gpu.mig.as_ref()).map_or(1, |mig| mig.activity.len() as u64);
        let (total, reserved) = (keys.memory / parts, keys.reserve.min(keys.memory) / parts);
        (total * MIB, reserved * MIB, (used * MIB + keys.extra_bytes).min((total - reserved) * MIB))
    }

    /// For queries that a MIG handle cannot answer.
    pub fn whole(&self) -> Status {
        require(self.place.instance.is_none(), NOT_SUPPORTED)
    }

    /// For totals, which take privileges on a GPU in MIG mode.
    pub fn permitted(&self) -> Status {
        require(
            self.gpu.mig.is_none() || self.place.instance.is_some() || self.gpu.keys.privileged,
            NO_PERMISSION,
        )
    }
}

impl Driver {
    pub fn nvml_ready(&self) -> Status {
        require(self.nvml.inits > 0, UNINITIALIZED)?;
        require(!self.stale(), UNKNOWN)
    }

    /// A GPU that has been there ever since it had been removed `removals` times.
    pub fn surviving(&self, (n, removals): (u8, u32)) -> Status<Device<'_>> {
        let gpu = self.world.gpus.get(&n).filter(|gpu| gpu.present && gpu.removals == removals);
        Ok(Device {
            driver: self,
            gpu: gpu.ok_or(GPU_IS_LOST)?,
            place: Place { gpu: n, instance: None },
        })
    }

    pub fn gpu(&self, n: u8) -> Status<Device<'_>> {
        self.surviving(*self.nvml.gpus.iter().find(|known| known.0 == n).ok_or(INVALID_ARGUMENT)?)
    }

    pub fn device(&self, handle: Handle) -> Status<Device<'_>> {
        self.nvml_ready()?;
        let place = handle.place().ok_or(INVALID_ARGUMENT)?;
        let device = Device { place, ..self.gpu(place.gpu)? };
        if let Some(index) = place.instance {
            let exists = device.gpu.mig.as_ref().is_some_and(|mig| index < mig.count);
            let alive = device.gpu.keys.handles == "reused" || device.handle().0 == handle.0;
            require(exists && alive, INVALID_ARGUMENT)?;
        }
        Ok(device)
    }

    /// The search opens each GPU in turn, so a lost one hides those after it.
    fn find(&self, uuid: &[u8]) -> Status<Device<'_>> {
        for &known in &self.nvml.gpus {
            if let Some(device) =
                self.surviving(known)?.family().find(|d| d.uuid().as_bytes() == uuid)
            {
                return Ok(device);
            }
        }
        Err(NOT_FOUND)
    }

    fn nvml_init(&mut self) -> Status {
        require(self.attach(), DRIVER_NOT_LOADED)?;
        require(!self.stale(), LIB_RM_VERSION_MISMATCH)?;
        if self.nvml.inits == 0 {
            let gpus: Vec<_> = self.world.present().map(|(n, gpu)| (n, gpu.removals)).collect();
            let files = (0..=gpus.len()).map(|_| File::open(os::NULL_DEVICE).or(Err(UNKNOWN)));
            let _files = files.collect::<Status<_>>()?;
            self.nvml = Session { started: self.now, gpus, _files, ..Session::default() };
        }
        self.nvml.inits += 1;
        Ok(())
    }
}

/// Wraps a call that concerns no one GPU and needs no init.
pub fn any_time<T>(function: usize, _: T, body: impl FnOnce(&mut Driver) -> Status) -> Status {
    body(&mut *driver::enter(function, |_| None)?)
}

/// Wraps a call that concerns no one GPU.
pub fn system<T>(function: usize, _: T, body: impl FnOnce(&mut Driver) -> Status) -> Status {
    any_time(function, (), |driver| driver.nvml_ready().and_then(|()| body(driver)))
}

/// Wraps a call that reads a device.
pub fn on_device(function: usize, handle: Handle, body: impl FnOnce(Device) -> Status) -> Status {
    changing(function, handle, |driver| body(driver.device(handle)?))
}

/// Wraps a call on a device that changes the session.
pub fn changing(
    function: usize,
    handle: Handle,
    body: impl FnOnce(&mut Driver) -> Status,
) -> Status {
    body(&mut *driver::enter(function, |_| Some(handle.place()?.gpu))?)
}

fn by_index(function: usize, index: u32, body: impl FnOnce(Device) -> Status) -> Status {
    let known = |driver: &Driver| driver.nvml.gpus.get(index as usize).copied();
    let driver = driver::enter(function, |driver| Some(known(driver)?.0))?;
    driver.nvml_ready()?;
    body(driver.surviving(known(&driver).ok_or(INVALID_ARGUMENT)?)?)
}

fn by_uuid(function: usize, uuid: Ptr<u8>, body: impl FnOnce(Device) -> Status) -> Status {
    let uuid = uuid.text()?;
    let driver = driver::enter(function, |driver| Some(driver.find(uuid).ok()?.place.gpu))?;
    driver.nvml_ready()?;
    body(driver.find(uuid)?)
}

/// Stores an object in a session's table, and returns its opaque, non-null handle.
pub fn allocate<T>(table: &mut Vec<Option<T>>, object: T) -> usize {
    let index = table.iter().position(Option::is_none).unwrap_or_else(|| {
        table.push(None);
        table.len() - 1
    });
    table[index] = Some(object);
    index + 1
}

pub fn look_up<T>(table: &mut [Option<T>], handle: usize) -> Status<&mut T> {
    table.get_mut(handle.wrapping_sub(1)).and_then(Option::as_mut).ok_or(INVALID_ARGUMENT)
}

pub fn free<T>(table: &mut [Option<T>], handle: usize) -> Status {
    look_up(table, handle)?;
    table[handle - 1] = None;
    Ok(())
}

export! { any_time;
    fn nvmlInit_v2(driver: _) {
        driver.nvml_init()
    }

    fn nvmlInitWithFlags(driver: _, _flags: u32) {
        driver.nvml_init()
    }

    fn nvmlShutdown(driver: _) {
        driver.nvml.inits = driver.nvml.inits.checked_sub(1).ok_or(UNINITIALIZED)?;
        Ok(())
    }
}

export! { system;
    fn nvmlDeviceGetCount_v2(driver: _, count: Ptr<u32>) {
        count.put(driver.nvml.gpus.len() as u32)
    }

    #[cfg(not(build = "bare"))]
    fn nvmlSystemGetDriverVersion(driver: _, version: Ptr<u8>, size: u32) {
        version.put_text(size, driver.world.version().as_bytes())
    }
}

export! { by_index;
    fn nvmlDeviceGetHandleByIndex_v2(device: _, index: u32, handle: Ptr<Handle>) {
        handle.put(device.handle())
    }
}

export! { by_uuid;
    fn nvmlDeviceGetHandleByUUID(device: _, uuid: Ptr<u8>, handle: Ptr<Handle>) {
        handle.put(device.handle())
    }
}

export! { on_device;
    fn nvmlDeviceGetUUID(device: _, handle: Handle, uuid: Ptr<u8>, size: u32) {
        uuid.put_text(size, device.uuid().as_bytes())
    }
}

#[cfg(not(build = "bare"))]
#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(error: u32) -> *const std::ffi::c_char {
    let text = match error {
        0 => c"Success",
        UNINITIALIZED => c"Uninitialized",
        INVALID_ARGUMENT => c"Invalid Argument",
        NOT_SUPPORTED => c"Not Supported",
        NO_PERMISSION => c"Insufficient Permissions",
        NOT_FOUND => c"Not Found",
        INSUFFICIENT_SIZE => c"Insufficient Size",
        DRIVER_NOT_LOADED => c"Driver Not Loaded",
        TIMEOUT => c"Timeout",
        GPU_IS_LOST => c"GPU is lost",
        16 => c"GPU requires reset",
        17 => c"GPU access blocked by the operating system",
        LIB_RM_VERSION_MISMATCH => c"Driver/library version mismatch",
        ARGUMENT_VERSION_MISMATCH => c"Argument version mismatch",
        _ => c"Unknown Error",
    };
    text.as_ptr()
}
