//! Loading CUDA, making one call, and naming its failure.

use crate::model::{Fault, FaultKind, Probe};
use libloading::Library;
use std::error::Error;
use std::ffi::{c_int, c_uint};
use std::path::PathBuf;

/// Calls a function of `cuda.h` that returns a `CUresult`. The caller vouches for the
/// signature and the arguments, in an `unsafe` block.
macro_rules! cuda {
    ($library:expr, $name:ident($($value:expr => $type:ty),*)) => {
        match $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name).as_bytes()) {
            Ok(function) => check(stringify!($name), function($($value),*)),
            Err(_) => Err(Fault::new(
                FaultKind::Unsupported,
                concat!("this CUDA library has no ", stringify!($name)),
            )),
        }
    };
}
pub(crate) use cuda;

pub fn check(name: &str, code: c_int) -> Probe<()> {
    let (kind, text) = match code {
        0 => return Ok(()),
        2 => (FaultKind::Other, "out of memory"),
        3 | 4 => (FaultKind::NoDriver, "the driver is not initialized"),
        34 => (FaultKind::NoLibrary, "this is the toolkit's stub library, not a driver"),
        46 => (FaultKind::Other, "the GPU is taken, or its compute mode forbids a context"),
        100 => (FaultKind::NoDriver, "no device: the kernel module is not loaded, or has no GPU"),
        221 => (FaultKind::NoLibrary, "the driver's libnvidia-ptxjitcompiler is missing"),
        304 | 800 => (FaultKind::NoPermission, "blocked by the operating system"),
        803 | 804 => (FaultKind::Mismatch, "the library and the kernel module differ in version"),
        999 if name == "cuInit" => {
            (FaultKind::NoDriver, "the kernel module nvidia or nvidia_uvm is not loaded")
        }
        _ => (FaultKind::Other, "failed"),
    };
    Err(Fault::new(kind, format!("{name}: {text} (CUDA error {code})")))
}

/// Loads and starts the first of these libraries that there is. That makes no context.
pub fn open(names: &[PathBuf]) -> Probe<Library> {
    // SAFETY: loading runs the library's initializers, which is what this process is for.
    let open = |name: &PathBuf| unsafe { Library::new(name) };
    let library = open(&names[0])
        .or_else(|first| names[1..].iter().find_map(|name| open(name).ok()).ok_or(first))
        .map_err(|error| cannot_load("CUDA", &error))?;
    // SAFETY: the signature is cuda.h's, and 0 is the only valid value of the flags.
    unsafe { cuda!(library, cuInit(0 => c_uint)) }?;
    Ok(library)
}

pub fn cannot_load(library: &str, error: &libloading::Error) -> Fault {
    // On Windows the error names only the call that failed, and its source says why.
    Fault::new(
        FaultKind::NoLibrary,
        format!("cannot load {library}: {}", error.source().unwrap_or(error)),
    )
}

/// A `CUuuid` as NVML writes it after `GPU-` or `MIG-`.
pub fn uuid_text(bytes: [u8; 16]) -> String {
    let mut text = format!("{:032x}", u128::from_be_bytes(bytes));
    for position in [8, 13, 18, 23] {
        text.insert(position, '-');
    }
    text
}
