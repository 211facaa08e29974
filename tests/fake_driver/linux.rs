//! What differs by system, for Linux.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

pub const NULL_DEVICE: &str = "/dev/null";

unsafe extern "C" {
    fn mmap(at: usize, length: usize, protection: i32, flags: i32, fd: i32, offset: i64)
    -> *mut u8;
    fn signal(number: i32, handler: usize) -> usize;
    fn raise(number: i32) -> i32;
}

/// Maps the start of a file, for good, to be shared with other processes.
pub fn map(file: &File, length: usize) -> io::Result<*mut u8> {
    const READ_WRITE: i32 = 3;
    const SHARED: i32 = 1;
    // SAFETY: the kernel chooses the address, so the mapping replaces nothing.
    let start = unsafe { mmap(0, length, READ_WRITE, SHARED, file.as_raw_fd(), 0) };
    if start.addr() == usize::MAX { Err(io::Error::last_os_error()) } else { Ok(start) }
}

pub fn crash() {
    // SAFETY: both take plain numbers: SIGSEGV and SIG_DFL. The host's handler is reset
    // because Rust's would return from a signal that no instruction caused.
    unsafe {
        signal(11, 0);
        raise(11);
    }
}
