//! Careful access to a job's folder, and notice of changes in folders.

use super::wait::WaitSet;
use rustix::event::PollFlags;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{Mode, OFlags, fchmod, fstat, open, openat};
use rustix::process::geteuid;
use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A folder of our own user's, below one that the configuration names.
///
/// It is opened anew for each use, since an open folder would keep a job's volume from being
/// unmounted. No link below the configured folder is ever followed.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnFolder {
    configured: PathBuf,
    below: PathBuf,
}

fn refusal(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
}

impl OwnFolder {
    pub fn new(configured: &Path, below: &Path) -> io::Result<Self> {
        let folder = Self { configured: configured.to_owned(), below: below.to_owned() };
        folder.open().map(|_| folder)
    }

    pub fn path(&self) -> PathBuf {
        self.configured.join(&self.below)
    }

    fn open(&self) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let mut folder = open(&self.configured, flags, Mode::empty())?;
        for name in &self.below {
            folder = openat(&folder, name, flags | OFlags::NOFOLLOW, Mode::empty())?;
        }
        match fstat(&folder)?.st_uid == geteuid().as_raw() {
            true => Ok(folder),
            false => Err(refusal("the folder is another user's")),
        }
    }

    pub fn open_to_read(&self, name: &str) -> io::Result<File> {
        self.open_file(name, OFlags::RDONLY)
    }

    /// Opens a file to read and append.
    pub fn open_to_append(&self, name: &str) -> io::Result<File> {
        self.open_file(name, OFlags::RDWR | OFlags::APPEND)
    }

    /// Makes an empty file that any user may read, unless something has that name already.
    pub fn create(&self, name: &str) -> io::Result<()> {
        match self.open_file(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            // The mode is set apart from the creation so that the umask has no say.
            created => Ok(fchmod(created?, Mode::from_raw_mode(0o644))?),
        }
    }

    fn open_file(&self, name: &str, flags: OFlags) -> io::Result<File> {
        // Without NONBLOCK, opening a FIFO would wait for its other end.
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(openat(self.open()?, name, flags, Mode::from_raw_mode(0o644))?);
        let metadata = file.metadata()?;
        match metadata.is_file() && metadata.nlink() <= 1 && metadata.uid() == geteuid().as_raw() {
            true => Ok(file),
            false => Err(refusal("it is not a plain file of ours")),
        }
    }
}

/// Wakes the monitor when a folder or file changes. A watch ends with what it watches.
pub struct FolderWatch(OwnedFd);

impl FolderWatch {
    pub fn new() -> io::Result<Self> {
        Ok(Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?))
    }

    /// Watches for entries that are made or removed.
    pub fn watch_entries(&self, folder: &Path) -> io::Result<WatchId> {
        self.watch(folder, WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::ONLYDIR)
    }

    /// Watches for the file being replaced, after which the new one has to be watched. Its folder
    /// is not watched instead, since a job can rename thousands of files a second in there.
    pub fn watch_file(&self, folder: &OwnFolder, name: &str) -> io::Result<WatchId> {
        // A rename over the file takes away its last link, which is a change of its attributes.
        self.watch(&folder.path().join(name), WatchFlags::ATTRIB | WatchFlags::DONT_FOLLOW)
    }

    fn watch(&self, path: &Path, flags: WatchFlags) -> io::Result<WatchId> {
        Ok(WatchId(inotify::add_watch(&self.0, path, flags)?))
    }

    pub fn wake_in<'a>(&'a self, set: &mut WaitSet<'a>) {
        set.add(self.0.as_fd(), PollFlags::IN);
    }

    /// The watches that have seen a change since the last call.
    pub fn take_changes(&self) -> Changes {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.0, &mut buffer);
        Changes(std::iter::from_fn(|| Some(events.next().ok()?.wd())).collect())
    }
}

#[derive(Clone, Copy)]
pub struct WatchId(i32);

pub struct Changes(BTreeSet<i32>);

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn may_concern(&self, watch: WatchId) -> bool {
        // The kernel gives this in place of the events that it had no room for.
        const OVERFLOW: i32 = -1;
        self.0.contains(&watch.0) || self.0.contains(&OVERFLOW)
    }
}
