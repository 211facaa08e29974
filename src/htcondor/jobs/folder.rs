//! Where a job's `.update.ad` is, and whether we may use it.

use crate::os::OwnFolder;
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq)]
pub enum Folder {
    /// The starter has not finished making it, or it is somewhere that we do not know of.
    NotFound,
    Ours(OwnFolder),
    /// It is the job's, or hidden from us.
    OutOfReach,
}

impl Folder {
    pub fn find(execute: &BTreeSet<PathBuf>, starter: u32) -> Self {
        let found = execute.iter().map(|execute| Self::find_in(execute, starter));
        found.into_iter().find(|folder| *folder != Self::NotFound).unwrap_or(Self::NotFound)
    }

    /// The layout is told from the files, and not from `STARTER_NESTED_SCRATCH`, since a reconfig
    /// can change that. A folder is ours for a moment before the starter hands it to the job's
    /// user, so only what the starter makes afterwards counts.
    fn find_in(execute: &Path, starter: u32) -> Self {
        let top = PathBuf::from(format!("dir_{starter}"));
        let has = |name: &str| execute.join(&top).join(name).symlink_metadata().is_ok();
        let folder = match OwnFolder::new(execute, &top) {
            Ok(flat) if has(".job.ad") => Ok(flat),
            Ok(_) if has("scratch") => OwnFolder::new(execute, &top.join("htcondor")),
            Ok(_) => return Self::NotFound,
            // The configuration can name another startd's folder, which we may not even enter.
            Err(_) if !has("") => return Self::NotFound,
            Err(error) => Err(error),
        };
        match folder {
            Ok(folder) => Self::Ours(folder),
            Err(error) if error.kind() == ErrorKind::NotFound => Self::NotFound,
            Err(_) => Self::OutOfReach,
        }
    }
}

/// The pids of the starters that have a folder.
pub fn starters_in(execute: &BTreeSet<PathBuf>) -> Vec<u32> {
    let entries = execute.iter().flat_map(std::fs::read_dir).flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.strip_prefix("dir_")?.parse().ok())
        .collect()
}
