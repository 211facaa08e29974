//! The processes on a device, across driver versions.

use super::call::{or_next, raw, until_it_fits};
use crate::backend::Calls;
use crate::model::{FaultKind, Probe, Process};
use crate::os;
use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::nvmlDriverModel_enum_NVML_DRIVER_WDDM as WDDM;

/// The size of an entry of the `_v3` lists, in 8-byte words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout(usize);

/// No driver's entries are larger. Buffers always have this much room.
const WIDEST: usize = 4;

impl Layout {
    /// Drivers 535.43 to 535.86 added a field to the entry without renaming the call.
    pub fn of(driver_version: &str) -> Self {
        let mut parts = driver_version.split('.').map(str::parse::<u32>);
        match (parts.next(), parts.next()) {
            (Some(Ok(535)), Some(Ok(43..=86))) => Self(WIDEST),
            _ => Self(3),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum List {
    Compute,
    Graphics,
    Mps,
}

/// Whether Windows manages the GPU's memory, and not the driver.
pub fn is_under_wddm(device: &Device, calls: &mut Calls) -> Probe<bool> {
    macro_rules! ask {
        ($name:ident) => {{
            let (mut current, mut pending) = (0, 0);
            // SAFETY: the handle is live, and both numbers outlive the call.
            let answer = calls.nvml("nvmlDeviceGetDriverModel", || unsafe {
                raw!(device, $name(device.handle(), &mut current, &mut pending))
            });
            answer.map(|()| current)
        }};
    }
    match or_next(ask!(nvmlDeviceGetDriverModel_v2), || ask!(nvmlDeviceGetDriverModel)) {
        Err(fault) if fault.kind == FaultKind::Unsupported || !os::HAS_DRIVER_MODELS => Ok(false),
        model => model.map(|model| model == WDDM),
    }
}

/// The processes of all of `handles`. Each MIG compute instance lists only its own.
pub fn list(
    handles: &[Device],
    list: List,
    layout: Layout,
    calls: &mut Calls,
) -> Probe<Vec<Process>> {
    let lists = handles.iter().map(|device| list_one(device, list, layout, calls));
    Ok(lists.collect::<Probe<Vec<_>>>()?.concat())
}

fn list_one(device: &Device, list: List, layout: Layout, calls: &mut Calls) -> Probe<Vec<Process>> {
    /// Tries each version of a call until one answers, and gives that one's entry size.
    macro_rules! first_of {
        ($buffer:ident, $count:ident; $($name:ident => $words:expr),+) => {{
            let room = *$count;
            let mut result = Err(NvmlError::FunctionNotFound);
            $(result = or_next_version(result, || {
                *$count = room;
                // SAFETY: the handle is live, and the buffer is 8-byte aligned with room for
                // `count` entries of the largest size that any driver writes.
                unsafe { raw!(device, $name(device.handle(), $count, $buffer.as_mut_ptr().cast())) }
                    .map(|()| $words)
            });)+
            result
        }};
    }
    let fetch = |count: &mut u32| {
        let mut buffer = vec![0_u64; *count as usize * WIDEST];
        let words = match list {
            List::Compute => first_of!(buffer, count;
                nvmlDeviceGetComputeRunningProcesses_v2 => 3,
                nvmlDeviceGetComputeRunningProcesses_v3 => layout.0,
                nvmlDeviceGetComputeRunningProcesses => 2),
            List::Graphics => first_of!(buffer, count;
                nvmlDeviceGetGraphicsRunningProcesses_v2 => 3,
                nvmlDeviceGetGraphicsRunningProcesses_v3 => layout.0,
                nvmlDeviceGetGraphicsRunningProcesses => 2),
            List::Mps => first_of!(buffer, count;
                nvmlDeviceGetMPSComputeRunningProcesses_v2 => 3,
                nvmlDeviceGetMPSComputeRunningProcesses_v3 => layout.0,
                nvmlDeviceGetMPSComputeRunningProcesses => 2),
        }?;
        // Every version starts with a 32-bit pid, padding, and the bytes used.
        let process = |entry: &[u64]| {
            let [a, b, c, d, ..] = entry[0].to_ne_bytes();
            Process {
                pid: u32::from_ne_bytes([a, b, c, d]),
                bytes: Some(entry[1]).filter(|&bytes| bytes != u64::MAX),
                proxied: list == List::Mps,
            }
        };
        Ok(buffer.chunks_exact(words).take(*count as usize).map(process).collect())
    };
    let name = match list {
        List::Compute => "nvmlDeviceGetComputeRunningProcesses",
        List::Graphics => "nvmlDeviceGetGraphicsRunningProcesses",
        List::Mps => "nvmlDeviceGetMPSComputeRunningProcesses",
    };
    calls.nvml(name, || until_it_fits(&mut 32, fetch))
}

/// A list that is too long for the buffer is an answer. Of two errors, the more telling is kept.
fn or_next_version<T>(
    first: Result<T, NvmlError>,
    next: impl FnOnce() -> Result<T, NvmlError>,
) -> Result<T, NvmlError> {
    use NvmlError::*;
    match first {
        Ok(_) | Err(InsufficientSize(_)) => first,
        Err(error) => next().map_err(|later| match later {
            FunctionNotFound | FailedToLoadSymbol(_) => error,
            NotSupported if !matches!(error, FunctionNotFound) => error,
            later => later,
        }),
    }
}
