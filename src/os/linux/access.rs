//! What another user may do with a file.

use rustix::fs::{Access, access};
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

pub struct User {
    uid: Uid,
    gid: Gid,
}

impl User {
    /// The owner of `path`, if that is us or we are root. Nobody else can try things as that user.
    pub fn owning(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        let user = Self { uid: Uid::from_raw(file.uid()), gid: Gid::from_raw(file.gid()) };
        let own = rustix::process::getuid();
        (own.is_root() || own == user.uid).then_some(user)
    }

    pub fn may_run(&self, program: &Path) -> io::Result<()> {
        match program.is_dir() {
            true => Err(io::ErrorKind::IsADirectory.into()),
            false => self.may(program, Access::EXEC_OK),
        }
    }

    pub fn may_write(&self, path: &Path) -> io::Result<()> {
        self.may(path, Access::WRITE_OK)
    }

    fn may(&self, path: &Path, wanted: Access) -> io::Result<()> {
        if rustix::process::getuid() == self.uid {
            return Ok(access(path, wanted)?);
        }
        let groups = self.groups();
        // On Linux each thread has a user of its own, so the rest of the process stays root.
        let try_as_user = || {
            set_thread_groups(&groups)?;
            set_thread_res_gid(groups[0], groups[0], groups[0])?;
            set_thread_res_uid(self.uid, self.uid, self.uid)?;
            Ok(access(path, wanted)?)
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, try_as_user)?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// `id` knows the groups that come from a directory service too. The main group is the first.
    fn groups(&self) -> Vec<Gid> {
        let output = Command::new("id").args(["-G", &self.uid.as_raw().to_string()]).output();
        let text = output.ok().and_then(|output| String::from_utf8(output.stdout).ok());
        let numbers = text.iter().flat_map(|text| text.split_whitespace()).flat_map(str::parse);
        let groups: Vec<Gid> = numbers.map(Gid::from_raw).collect();
        if groups.is_empty() { vec![self.gid] } else { groups }
    }
}
