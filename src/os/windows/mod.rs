//! Windows.
//!
//! Its pipes cannot be waited for, so each has a thread that only moves bytes. The monitor's work is
//! all done on the main thread, as on Linux.

mod absent;
pub mod advice;
pub mod children;
pub mod clock;
pub mod libraries;
pub mod monitors;
pub mod node;
mod processes;
pub mod programs;
pub mod signals;
pub mod stdout;
pub mod stray;
pub mod terminal;
pub mod wait;
pub mod worker;

pub use absent::{CgroupTracer, User, folders, shared_folder, successor};
pub use processes::Processes;

use super::Limits;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::os::windows::io::{FromRawHandle, OwnedHandle};
use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE};

pub const LIMITS: Limits = Limits {
    no_switch: Some("Windows has no -switch; windows.md in the manual says what to do instead"),
    no_delivery_by_file: Some("jobs get their figures by ad, which is the only way on Windows"),
    no_amd: Some("AMD GPUs are read only on Linux"),
};

/// A pid is free again as soon as its process has ended.
pub const REUSES_PIDS_AT_ONCE: bool = true;
/// A process whose parent has ended gets no other.
pub const ADOPTS_ORPHANS: bool = false;
/// Any GPU may be under WDDM, unless its driver says otherwise.
pub const HAS_DRIVER_MODELS: bool = true;

/// The outcome of a call that returns a `BOOL`.
fn check(succeeded: i32) -> io::Result<()> {
    if succeeded != 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The outcome of a call that returns a handle.
///
/// # Safety
/// The call must just have made the handle for us to close.
unsafe fn own(handle: HANDLE) -> io::Result<OwnedHandle> {
    check((!handle.is_null() && handle != INVALID_HANDLE_VALUE).into())?;
    // SAFETY: it is valid, and the caller vouches that it is ours alone.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

/// The text that a call has written into `buffer`.
fn text_in(buffer: &[u16]) -> OsString {
    OsString::from_wide(buffer.split(|&unit| unit == 0).next().unwrap_or_default())
}
