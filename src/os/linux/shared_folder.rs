//! A folder whose files other programs read at any moment, as any user.

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The lock lasts until the file is dropped or our process ends. `None` if another holds it.
pub fn try_lock(folder: &Path) -> io::Result<Option<File>> {
    let folder = File::open(folder)?;
    match flock(&folder, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::WOULDBLOCK) => Ok(None),
        result => Ok(result.map(|()| Some(folder))?),
    }
}

/// The file appears whole, and readable by all whatever our umask is. Until then it is `draft`.
pub fn publish(path: &Path, draft: &Path, text: &str) -> io::Result<()> {
    fs::write(draft, text)
        .and_then(|()| fs::set_permissions(draft, Permissions::from_mode(0o644)))
        .and_then(|()| fs::rename(draft, path))
        .inspect_err(|_| drop(fs::remove_file(draft)))
}
