//! Call counters in a file that every process maps.

use crate::functions::NAMES;
use crate::os;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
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

/// Gives one counter for each function id.
pub fn map(mut file: &File) -> io::Result<&'static [Counter]> {
    let length = NAMES.len() * size_of::<Counter>();
    // Windows refuses to set the length of a file that another process has mapped.
    if file.metadata()?.len() != length as u64 {
        file.set_len(length as u64)?;
    }
    for (id, name) in NAMES.iter().enumerate() {
        file.seek(SeekFrom::Start((id * size_of::<Counter>()) as u64))?;
        file.write_all(name.as_bytes())?;
    }
    let start = os::map(file, length)?;
    // SAFETY: the mapping is new, aligned to a page, as long as the slice and never unmapped,
    // and a `Counter` is all atomics, so other processes may write to it.
    Ok(unsafe { std::slice::from_raw_parts(start.cast(), NAMES.len()) })
}
