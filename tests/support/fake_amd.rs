//! Builds the fake AMD machine and looks into it. See tests/fake_amd/README.md.

#![allow(dead_code)]

use super::fake::{self, World};
use std::ffi::{CString, c_char};
use std::fs::{self, Permissions};
use std::os::unix::{ffi::OsStrExt, fs::PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The library for `LD_PRELOAD`, which is also `libamdhip64.so.6`.
pub fn library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| fake::preload_library("fake_amd"));
    &LIBRARY
}

/// Starts the log of firmware reads, without which no read keeps a card awake.
pub fn prepare(world: &World) {
    let log = world.dir().join("reads");
    fs::write(&log, "").unwrap();
    fs::set_permissions(log, Permissions::from_mode(0o666)).unwrap();
}

#[derive(Clone, Debug)]
pub struct Read {
    /// A Unix time.
    pub time: f64,
    pub file: String,
    /// `awake`, `woken` by this read, or `refused` while suspended or in reset.
    pub outcome: String,
}

/// Every read so far, by any process, that went to the firmware of card `n`.
pub fn firmware_reads(world: &World, n: u8) -> Vec<Read> {
    let log = fs::read_to_string(world.dir().join("reads")).unwrap();
    let read = |line: &str| {
        let words: Vec<_> = line.strip_suffix('\n')?.split(' ').collect();
        let [micros, card, file, outcome] = words[..] else { panic!("bad line {line:?}") };
        let time = micros.parse::<f64>().unwrap() / 1e6;
        (card.parse() == Ok(n)).then(|| Read { time, file: file.into(), outcome: outcome.into() })
    };
    log.split_inclusive('\n').filter_map(read).collect()
}

/// Writes the machine as it is now into `root/sys` and `root/dev`, as plain files.
pub fn snapshot(world: &World, root: &Path) {
    let [dir, root] =
        [world.dir(), root].map(|it| CString::new(it.as_os_str().as_bytes()).unwrap());
    // SAFETY: the library runs nothing when loaded, its function takes two C strings, and a local
    // load leaves this process with glibc's own functions.
    unsafe {
        let library = libloading::Library::new(library()).unwrap();
        let write =
            library.get::<unsafe extern "C" fn(*const c_char, *const c_char)>(b"fake_amd_snapshot");
        write.unwrap()(dir.as_ptr(), root.as_ptr());
    }
}

/// Card `n`'s default PCI address.
pub fn address(n: u8) -> String {
    format!("0000:{:02x}:00.0", 0xf0 - 3 * n)
}

/// Card `n`'s default unique id.
pub fn unique_id(n: u8) -> String {
    format!("{:02x}4cafeae17e76{n:02x}", 0xa0 + n)
}
