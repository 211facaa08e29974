//! Files that are rewritten whole, and whose failure must stop nothing else.

use super::log::Log;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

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

pub struct AtomicFile {
    pub path: PathBuf,
    failing: bool,
}

impl AtomicFile {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), failing: false }
    }

    /// Replaces the file at one stroke. A failure is logged once, and so is the recovery.
    pub fn write(&mut self, text: &str, log: &mut Log) -> bool {
        let temporary = with_suffix(&self.path, ".tmp");
        let _ = fs::remove_file(&temporary);
        let result = refuse_special(&self.path)
            .and_then(|()| File::create_new(&temporary))
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .and_then(|()| fs::rename(&temporary, &self.path));
        if result.is_err() {
            let _ = fs::remove_file(&temporary);
        }
        let path = self.path.display();
        match (std::mem::replace(&mut self.failing, result.is_err()), result) {
            (false, Err(error)) => log.say(&format!("cannot write {path}: {error}")),
            (true, Ok(())) => log.say(&format!("writing {path} again")),
            _ => {}
        }
        !self.failing
    }
}
