//! What the monitor does only on Linux. No value of these types can be made.

use crate::model::{BootTime, Whose};
use crate::os::JobCgroups;
use std::collections::BTreeSet;
use std::io;
use std::path::Path;

fn unsupported<T>() -> io::Result<T> {
    Err(io::ErrorKind::Unsupported.into())
}

/// The monitor opens nothing in a job's folder. The job may write there, and could forge the slot's
/// ad or point Local System at another file. Also, the startd cannot replace a file that is open.
pub mod folders {
    use super::{Path, io, unsupported};
    use crate::os::WaitSet;
    use std::convert::Infallible;
    use std::fs::File;
    use std::path::PathBuf;

    #[derive(Clone, Debug, PartialEq)]
    pub struct OwnFolder(Infallible);

    impl OwnFolder {
        pub fn new(_configured: &Path, _below: &Path) -> io::Result<Self> {
            unsupported()
        }
        pub fn path(&self) -> PathBuf {
            match self.0 {}
        }
        pub fn open_to_read(&self, _name: &str) -> io::Result<File> {
            match self.0 {}
        }
        pub fn open_to_append(&self, _name: &str) -> io::Result<File> {
            match self.0 {}
        }
        pub fn create(&self, _name: &str) -> io::Result<()> {
            match self.0 {}
        }
    }

    /// Without it, a new starter is noticed at the next poll.
    pub enum FolderWatch {}

    impl FolderWatch {
        pub fn new() -> io::Result<Self> {
            unsupported()
        }
        pub fn watch_entries(&self, _folder: &Path) -> io::Result<WatchId> {
            match *self {}
        }
        pub fn watch_file(&self, _folder: &OwnFolder, _name: &str) -> io::Result<WatchId> {
            match *self {}
        }
        pub fn wake_in(&self, _set: &mut WaitSet) {}
        pub fn take_changes(&self) -> Changes {
            match *self {}
        }
    }

    #[derive(Clone, Copy)]
    pub struct WatchId;

    pub struct Changes(FolderWatch);

    impl Changes {
        pub fn is_empty(&self) -> bool {
            match self.0 {}
        }
        pub fn may_concern(&self, _watch: WatchId) -> bool {
            match self.0 {}
        }
    }
}

/// It would have only jobs' files to keep current.
pub mod successor {
    use super::{io, unsupported};
    use std::ffi::OsString;

    pub fn start(_startd: u32, _options: &[OsString], _state: &str) -> io::Result<()> {
        unsupported()
    }
    pub fn announce() -> io::Result<()> {
        unsupported()
    }
    pub fn dismiss(_startd: u32) {}
}

/// Only `-switch` writes there.
pub mod shared_folder {
    use super::{Path, io, unsupported};

    pub enum Lock {}

    impl Lock {
        pub fn try_take(_path: &Path) -> io::Result<Option<Self>> {
            unsupported()
        }
    }

    pub fn publish(_path: &Path, _draft: &Path, _text: &str) -> io::Result<()> {
        unsupported()
    }
}

/// Nobody can try things as Local System.
pub enum User {}

impl User {
    pub fn owning(_path: &Path) -> Option<Self> {
        None
    }
    pub fn may_run(&self, _program: &Path) -> io::Result<()> {
        match *self {}
    }
    pub fn may_write(&self, _path: &Path) -> io::Result<()> {
        match *self {}
    }
}

pub enum CgroupTracer {}

impl CgroupTracer {
    pub fn new() -> Option<Self> {
        None
    }
    pub fn next_poll(&mut self) {}
    pub fn retain(&mut self, _listed: &BTreeSet<u32>, _now: BootTime) {}
    pub fn owner(&mut self, _pid: u32, _at: BootTime, _jobs: &JobCgroups) -> Whose {
        match *self {}
    }
}
