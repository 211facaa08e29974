//! A folder whose files other programs read at any moment, as any user.

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// Locks a file that only its owner can open, since whoever can open one can keep it locked. The
/// lock lasts until the file is dropped or our process ends, and its holder may remove the file.
/// `None` if another holds it.
pub fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = File::options().append(true).create(true).mode(0o600).open(path)?;
    match flock(&file, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::WOULDBLOCK) => return Ok(None),
        result => result?,
    }
    let is_still_there = file.metadata()?.nlink() > 0;
    Ok(is_still_there.then_some(file))
}

/// The file appears whole, and readable by all whatever our umask is. Until then it is `draft`.
pub fn publish(path: &Path, draft: &Path, text: &str) -> io::Result<()> {
    fs::write(draft, text)
        .and_then(|()| fs::set_permissions(draft, Permissions::from_mode(0o644)))
        .and_then(|()| fs::rename(draft, path))
        .inspect_err(|_| drop(fs::remove_file(draft)))
}
