//! What differs by system, for Windows.

use std::fs::File;
use std::io;
use std::os::windows::io::{AsRawHandle, RawHandle};

pub const NULL_DEVICE: &str = "NUL";

#[link(name = "kernel32")]
unsafe extern "system" {
    fn CreateFileMappingW(
        file: RawHandle,
        security: usize,
        protection: u32,
        size_high: u32,
        size_low: u32,
        name: usize,
    ) -> RawHandle;
    fn MapViewOfFile(map: RawHandle, access: u32, high: u32, low: u32, length: usize) -> *mut u8;
}

/// Maps the start of a file, for good, to be shared with other processes.
pub fn map(file: &File, length: usize) -> io::Result<*mut u8> {
    const PAGE_READWRITE: u32 = 4;
    const FILE_MAP_WRITE: u32 = 2;
    // SAFETY: the file is open, and the security and the name may be null. If the first call
    // fails, so does the second. Windows chooses the address, so the view replaces nothing.
    let start = unsafe {
        let mapping = CreateFileMappingW(file.as_raw_handle(), 0, PAGE_READWRITE, 0, 0, 0);
        MapViewOfFile(mapping, FILE_MAP_WRITE, 0, 0, length)
    };
    if start.is_null() { Err(io::Error::last_os_error()) } else { Ok(start) }
}

pub fn crash() {
    // SAFETY: nothing is ever mapped at address 0, so the store changes no memory, and faults.
    unsafe { std::arch::asm!("mov byte ptr [{}], 0", in(reg) 0usize) }
}
