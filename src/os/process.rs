//! What either system tells of a process.

use super::system::{Processes, programs};
use crate::model::BootTime;

pub const STARTD: &str = "condor_startd";
pub const STARTER: &str = "condor_starter";

#[derive(Clone, Debug)]
pub struct Stat {
    pub pid: u32,
    /// As much of its program's name as the system keeps, without any `.exe`.
    pub name: String,
    /// On Windows this stays when the parent has ended, and may by now be another's pid.
    pub parent: u32,
    pub session: u32,
    pub started: BootTime,
    /// Its start as the system has it, which unlike `started` is sure to be the same in every monitor.
    pub stamp: u64,
}

impl Stat {
    pub fn is_named(&self, program: &str) -> bool {
        self.name == programs::process_name(program)
    }

    /// A parent that is younger than its child is a reused pid.
    pub fn is_child_of(&self, parent: &Stat) -> bool {
        self.parent == parent.pid && parent.started <= self.started
    }
}

impl Processes {
    /// The process, its parent and so on, as far as they can be seen.
    pub fn lineage(&self, process: Stat) -> Vec<Stat> {
        const DEEPEST: usize = 256;
        let parent = |child: &Stat| self.stat(child.parent).filter(|it| child.is_child_of(it));
        std::iter::successors(Some(process), parent).take(DEEPEST).collect()
    }
}
