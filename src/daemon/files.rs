//! Files that are rewritten whole, and whose failure must stop nothing else.

use crate::model::one_line;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// The state of 80 devices and as many jobs takes about 1 MiB.
const LONGEST_READ: u64 = 16 << 20;

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Renaming over a device would destroy it, and opening a FIFO would block.
pub fn refuse_special(path: &Path) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(metadata) if !metadata.is_file() => Err(io::Error::other("not a regular file")),
        _ => Ok(()),
    }
}

pub fn cannot_write(path: &Path, error: &io::Error) -> String {
    one_line(&format!("cannot write {}: {error}", path.display()))
}

pub struct AtomicFile {
    pub path: PathBuf,
    /// Why the last `Log::replace` failed.
    pub fault: Option<String>,
}

impl AtomicFile {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), fault: None }
    }

    pub fn read(&self) -> io::Result<String> {
        refuse_special(&self.path)?;
        let length = fs::metadata(&self.path)?.len();
        if length > LONGEST_READ {
            return Err(io::Error::other(format!("at {length} bytes it is too large to be ours")));
        }
        fs::read_to_string(&self.path)
    }

    /// Replaces the file at one stroke.
    pub fn replace(&self, text: &str) -> io::Result<()> {
        let temporary = with_suffix(&self.path, ".tmp");
        let _ = fs::remove_file(&temporary);
        refuse_special(&self.path)
            .and_then(|()| File::create_new(&temporary))
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .and_then(|()| fs::rename(&temporary, &self.path))
            .inspect_err(|_| drop(fs::remove_file(&temporary)))
    }
}
