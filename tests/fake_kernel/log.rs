//! A line for each ioctl, in `$FAKE_GPU_DIR/ioctls` if that exists.

use crate::abi::{Status, code};
use crate::directive::Micros;
use std::fs::File;
use std::io::Write;
use std::path::Path;

pub struct Log(Option<File>);

/// What became of an ioctl.
pub struct Entry {
    pub card: Option<u8>,
    /// `list` for the two control commands of a process list; or `control`, `allocate` or `escape`.
    pub kind: &'static str,
    /// The command, the class or the ioctl's own number.
    pub number: u32,
    pub status: Status,
}

impl Log {
    pub fn open(dir: &Path) -> Self {
        Self(File::options().append(true).open(dir.join("ioctls")).ok())
    }

    pub fn add(&mut self, now: Micros, Entry { card, kind, number, status }: Entry) {
        let Some(file) = &mut self.0 else { return };
        let card = card.map_or("-".into(), |n| n.to_string());
        let (pid, status) = (std::process::id(), code(status));
        // One write, so that processes do not mix their lines.
        let line = format!("{now} {pid} {card} {kind} {number:x} {status:x}\n");
        file.write_all(line.as_bytes()).expect("cannot log an ioctl");
    }
}
