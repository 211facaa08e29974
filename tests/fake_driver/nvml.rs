//! NVML's start-up, enumeration and handles: all that the bare build has.

use crate::abi::*;
use crate::directive::{Micros, Place};
use crate::driver::{self, Driver};
use crate::instances::Instance;
use crate::os;
use crate::world::Gpu;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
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
    /// The functions whose answer is cached, each with the handle.
    answered: BTreeSet<(usize, usize)>,
    pub instances: RefCell<Vec<Option<Instance>>>,
    /// The GPUs whose shared page of readings is in use.
    pub pages: BTreeSet<u8>,
    #[cfg(not(build = "bare"))]
    pub clocks: RefCell<std::collections::BTreeMap<u8, crate::clock::Fit>>,
    #[cfg(not(build = "bare"))]
    pub event_sets: Vec<Option<crate::events::Set>>,
    #[cfg(not(any(build = "bare", build = "r450")))]
    pub gpm_samples: Vec<Option<crate::gpm::Sample>>,
}

/// From the top: a tag, two bytes for the entry in the table of instances plus one, and the GPU.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(usize);

impl Handle {
    const TAG: usize = 0x7f;

    pub fn new(gpu: u8, entry: Option<usize>) -> Self {
        Self(Self::TAG << 24 | entry.map_or(0, |entry| entry + 1) << 8 | usize::from(gpu))
    }

    pub fn gpu(self) -> Option<u8> {
        (self.0 >> 24 == Self::TAG).then_some(self.0 as u8)
    }

    pub fn entry(self) -> Option<usize> {
        (self.0 >> 8 & 0xffff).checked_sub(1)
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

    /// That of the whole GPU.
    fn handle(&self) -> Handle {
        Handle::new(self.place.gpu, None)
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

    /// For queries that do not take a MIG handle for a handle at all.
    pub fn physical(&self) -> Status {
        require(self.place.instance.is_none(), INVALID_ARGUMENT)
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

    /// The GPU that a handle is of, or is on.
    pub fn card(&self, handle: Handle) -> Status<Device<'_>> {
        self.nvml_ready()?;
        self.gpu(handle.gpu().ok_or(INVALID_ARGUMENT)?)
    }

    pub fn card_even_if_lost(&self, handle: Handle) -> Status<Device<'_>> {
        require(self.nvml.inits > 0, UNINITIALIZED)?;
        let n = handle.gpu().ok_or(INVALID_ARGUMENT)?;
        let gpu = self.world.gpus.get(&n).ok_or(INVALID_ARGUMENT)?;
        Ok(Device { driver: self, gpu, place: Place { gpu: n, instance: None } })
    }

    pub fn device(&self, handle: Handle) -> Status<Device<'_>> {
        let card = self.card(handle)?;
        self.instance(handle)?.map_or(Ok(card), |instance| instance.on(card).ok_or(UNKNOWN))
    }

    /// A lost GPU is passed over, but its error is given if the search fails.
    fn find(&self, uuid: &[u8]) -> Status<Handle> {
        let mut error = NOT_FOUND;
        for &known in &self.nvml.gpus {
            let Ok(card) = self.surviving(known).map_err(|lost| error = lost) else { continue };
            if card.uuid().as_bytes() == uuid {
                return Ok(card.handle());
            }
            let instances = if uuid.starts_with(b"MIG-") { card.search() } else { Vec::new() };
            for handle in instances {
                if self.instance(handle)?.is_some_and(|known| known.uuid.as_bytes() == uuid) {
                    return Ok(handle);
                }
            }
        }
        Err(error)
    }

    fn nvml_init(&mut self) -> Status {
        require(self.attach(), DRIVER_NOT_LOADED)?;
        require(!self.stale(), LIB_RM_VERSION_MISMATCH)?;
        if self.nvml.inits == 0 {
            let allowed = self.world.present().filter(|(_, gpu)| !gpu.keys.denied);
            let gpus: Vec<_> = allowed.map(|(n, gpu)| (n, gpu.removals)).collect();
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
    body(&mut *driver::enter(function, |_| handle.gpu())?)
}

/// Wraps a call whose answer NVML keeps: once it has succeeded, no fault or loss touches it.
/// The body gets the whole GPU.
pub fn cached(function: usize, handle: Handle, body: impl FnOnce(Device) -> Status) -> Status {
    let driver = driver::lock();
    if driver.nvml.answered.contains(&(function, handle.0)) {
        driver.count(function);
        return body(driver.card_even_if_lost(handle)?);
    }
    drop(driver);
    changing(function, handle, |driver| {
        body(driver.card(handle)?)?;
        driver.nvml.answered.insert((function, handle.0));
        Ok(())
    })
}

fn by_index(function: usize, index: u32, body: impl FnOnce(Device) -> Status) -> Status {
    let known = driver::lock().nvml.gpus.get(index as usize).copied();
    cached(function, known.map_or(Handle(0), |(n, _)| Handle::new(n, None)), body)
}

fn by_uuid(function: usize, uuid: Ptr<u8>, body: impl FnOnce(Handle) -> Status) -> Status {
    let uuid = uuid.text()?;
    let driver = driver::enter(function, |driver| driver.find(uuid).ok()?.gpu())?;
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
    fn nvmlDeviceGetHandleByUUID(found: _, uuid: Ptr<u8>, handle: Ptr<Handle>) {
        handle.put(found)
    }
}

export! { cached;
    fn nvmlDeviceGetUUID(card: _, handle: Handle, uuid: Ptr<u8>, size: u32) {
        let instance = card.driver.instance(handle)?;
        uuid.put_text(size, instance.map_or_else(|| card.uuid(), |it| it.uuid).as_bytes())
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
