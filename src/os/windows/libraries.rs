//! Where NVIDIA's libraries are.
//!
//! The monitor runs as Local System, and others may be able to write to the working folder or to one
//! on the `PATH`. So the folders come from the system, and none from the environment.

use super::{check, text_in, wide};
use std::io;
use std::path::PathBuf;
use std::ptr::null_mut;
use windows_sys::Win32::System::LibraryLoader::*;
use windows_sys::Win32::System::Registry::{HKEY_LOCAL_MACHINE, RRF_RT_REG_SZ, RegGetValueW};
use windows_sys::Win32::System::SystemInformation::GetSystemDirectoryW;

/// Applies to every later load in this process, those of a driver's own libraries too.
pub(super) fn restrict_search() -> io::Result<()> {
    // SAFETY: it takes plain flags.
    check(unsafe { SetDefaultDllDirectories(LOAD_LIBRARY_SEARCH_SYSTEM32) })
}

/// Older drivers have it in a folder of their own, where an upgrade can leave it behind.
pub fn nvml() -> PathBuf {
    let usual = system_folder().join("nvml.dll");
    let older = program_files().join(r"NVIDIA Corporation\NVSMI\nvml.dll");
    if !usual.exists() && older.is_absolute() && older.exists() { older } else { usual }
}

pub fn cuda() -> Vec<PathBuf> {
    vec![system_folder().join("nvcuda.dll")]
}

fn system_folder() -> PathBuf {
    let mut path = [0; 260];
    // SAFETY: the length is the buffer's.
    unsafe { GetSystemDirectoryW(path.as_mut_ptr(), path.len() as u32) };
    text_in(&path).into()
}

/// Empty if the registry does not say.
fn program_files() -> PathBuf {
    let (key, name) = (wide(r"SOFTWARE\Microsoft\Windows\CurrentVersion"), wide("ProgramFilesDir"));
    let mut path = [0_u16; 260];
    let (data, mut size) = (path.as_mut_ptr().cast(), size_of_val(&path) as u32);
    // SAFETY: both names end in a NUL, and the size is the buffer's.
    let error = unsafe {
        RegGetValueW(
            HKEY_LOCAL_MACHINE,
            key.as_ptr(),
            name.as_ptr(),
            RRF_RT_REG_SZ,
            null_mut(),
            data,
            &mut size,
        )
    };
    if error == 0 { text_in(&path).into() } else { PathBuf::new() }
}
