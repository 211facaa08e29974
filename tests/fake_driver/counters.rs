//! Call counters in a file that every process maps.

use crate::functions::NAMES;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

#[repr(C)]
pub struct Counter {
    name: [AtomicU64; 7],
    calls: AtomicU64,
}

impl Counter {
    pub fn add(&self) {
        self.calls.fetch_add(1, Ordering::Relaxed);
    }
}

unsafe extern "C" {
    fn mmap(
        at: usize,
        length: usize,
        protection: i32,
        flags: i32,
        fd: i32,
        offset: i64,
    ) -> *const Counter;
}

/// Gives one counter for each function id.
pub fn map(file: &File) -> io::Result<&'static [Counter]> {
    const READ_WRITE: i32 = 3;
    const SHARED: i32 = 1;
    let length = NAMES.len() * size_of::<Counter>();
    file.set_len(length as u64)?;
    for (id, name) in NAMES.iter().enumerate() {
        file.write_all_at(name.as_bytes(), (id * size_of::<Counter>()) as u64)?;
    }
    // SAFETY: the mapping is new, checked, as long as the slice and never unmapped,
    // and a `Counter` is all atomics, so other processes may write to it.
    unsafe {
        let start = mmap(0, length, READ_WRITE, SHARED, file.as_raw_fd(), 0);
        if start.addr() == usize::MAX {
            return Err(io::Error::last_os_error());
        }
        Ok(std::slice::from_raw_parts(start, NAMES.len()))
    }
}
