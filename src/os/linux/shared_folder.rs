//! A folder whose files other programs read at any moment, as any user.

use rustix::fs::{FlockOperation, Mode, OFlags, flock, open};
use rustix::io::Errno;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// A locked file that only its owner can open, since whoever can open one can keep it locked. It is
/// removed when this is dropped. If our process is killed, only the lock goes.
pub struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    /// `None` if another holds it.
    pub fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = File::from(open(path, flags, Mode::RUSR | Mode::WUSR)?);
        match flock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => return Ok(None),
            result => result?,
        }
        // Its last holder may have removed it since we opened it.
        let opened = file.metadata()?.ino();
        let is_still_there = path.metadata().is_ok_and(|now| now.ino() == opened);
        Ok(is_still_there.then(|| Self { path: path.to_owned(), _file: file }))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The file appears whole, and readable by all whatever our umask is. Until then it is `draft`.
pub fn publish(path: &Path, draft: &Path, text: &str) -> io::Result<()> {
    fs::write(draft, text)
        .and_then(|()| fs::set_permissions(draft, Permissions::from_mode(0o644)))
        .and_then(|()| fs::rename(draft, path))
        .inspect_err(|_| drop(fs::remove_file(draft)))
}
