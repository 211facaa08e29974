//! Making one NVML call, and naming its failure.

use crate::backend::Calls;
use crate::backend::nvidia::cuda::call::cannot_load;
use crate::model::{Fault, FaultKind, Probe};
use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

/// Calls a raw NVML function of the library that `$device` came from, or fails if the symbol is
/// missing. The caller vouches for the arguments, in an `unsafe` block.
macro_rules! raw {
    ($device:expr, $name:ident($($argument:expr),*)) => {
        nvml_wrapper::error::nvml_sym($device.nvml().lib().$name.as_ref())
            .and_then(|function| nvml_wrapper::error::nvml_try(function($($argument),*)))
    };
}
pub(super) use raw;

impl Calls {
    pub(super) fn nvml<T>(
        &mut self,
        name: &str,
        call: impl FnOnce() -> Result<T, NvmlError>,
    ) -> Probe<T> {
        let result = self.timed(name, call).map_err(|error| fault(name, &error));
        // Any call can be the one to say that the GPU needs a reset, whoever ignores its error.
        if !result.as_ref().is_err_and(Fault::is_limitation) {
            let outcome = result.as_ref().map(|_| ()).map_err(|fault| fault.kind);
            self.outcomes.push((name.to_owned(), outcome));
        }
        result
    }

    /// For calls that say `NOT_FOUND` when they merely have nothing to give.
    pub(super) fn nvml_or_none<T>(
        &mut self,
        name: &str,
        call: impl FnOnce() -> Result<T, NvmlError>,
    ) -> Probe<Option<T>> {
        self.nvml(name, || match call() {
            Err(NvmlError::NotFound) => Ok(None),
            result => result.map(Some),
        })
    }
}

pub fn fault(name: &str, error: &NvmlError) -> Fault {
    use FaultKind::*;
    let (kind, text) = match error {
        NvmlError::LibloadingError(cause) => return cannot_load("NVML", cause),
        NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound => {
            (Unsupported, "not in this driver")
        }
        NvmlError::NotSupported => (Unsupported, "not supported"),
        NvmlError::LibraryNotFound => (NoLibrary, "a driver library is missing"),
        NvmlError::DriverNotLoaded => (NoDriver, "the NVIDIA kernel module is not loaded"),
        NvmlError::Uninitialized => (NoDriver, "the driver was unloaded or reloaded"),
        NvmlError::LibRmVersionMismatch => {
            (Mismatch, "the library and the kernel module differ in version")
        }
        NvmlError::NoPermission => (NoPermission, "no permission"),
        NvmlError::OperatingSystem => (NoPermission, "blocked by the operating system or a cgroup"),
        NvmlError::GpuLost => (Lost, "the GPU is lost"),
        NvmlError::ResetRequired => (NeedsReset, "the GPU needs a reset"),
        other => return Fault::new(Other, format!("{name}: {other}")),
    };
    Fault::new(kind, format!("{name}: {text}"))
}

/// Calls `fetch` with room for ever more entries until they fit, since a list can grow between
/// two calls. `fetch` sets the count to what it wrote, or to what it needs.
pub fn until_it_fits<T>(
    room: &mut u32,
    mut fetch: impl FnMut(&mut u32) -> Result<T, NvmlError>,
) -> Result<T, NvmlError> {
    const MOST: u32 = 1 << 16;
    loop {
        let mut count = *room;
        match fetch(&mut count) {
            Err(NvmlError::InsufficientSize(_)) if *room < MOST => {
                *room = count.max(*room).saturating_mul(2).min(MOST);
            }
            result => return result,
        }
    }
}

/// A source that fails gives way to the next, whatever its error. If both fail, the fault is the
/// first one's, unless that source is merely unsupported.
pub fn or_next<T>(first: Probe<T>, next: impl FnOnce() -> Probe<T>) -> Probe<T> {
    first.or_else(|fault| {
        next().map_err(|later| {
            let is_telling = |fault: &Fault| fault.kind != FaultKind::Unsupported;
            if is_telling(&later) && !is_telling(&fault) { later } else { fault }
        })
    })
}

/// A handle is only a number, and nothing closes it, but the wrapper does not let it be copied.
pub fn copy_of(device: &Device<'static>) -> Device<'static> {
    // SAFETY: this library has given the handle.
    unsafe { Device::new(device.handle(), device.nvml()) }
}
