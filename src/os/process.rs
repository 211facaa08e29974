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
        self.parent == parent.pid && parent.may_be_older_than(self)
    }

    /// Where stamps are by the host's clock, a step of it upsets their order if it falls between the
    /// two starts, and that of `started` if it falls between our first looks at the two.
    pub fn may_be_older_than(&self, other: &Stat) -> bool {
        self.stamp <= other.stamp || self.started <= other.started
    }
}

impl Processes {
    /// The host's startds. Any user can take the name, so theirs count only where no daemon has it.
    pub fn startds(&self) -> Vec<Stat> {
        let named = self.all().into_iter().filter(|process| process.name == STARTD);
        let (daemons, users): (Vec<_>, _) = named.partition(|startd| self.is_daemon(startd.pid));
        if daemons.is_empty() { users } else { daemons }
    }

    /// The process, its parent and so on, as far as they can be seen.
    pub fn lineage(&self, process: Stat) -> Vec<Stat> {
        const DEEPEST: usize = 256;
        let parent = |child: &Stat| self.stat(child.parent).filter(|it| child.is_child_of(it));
        std::iter::successors(Some(process), parent).take(DEEPEST).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    fn process(pid: u32, stamp: u64, started: u64) -> Stat {
        let started = BootTime::BOOT + Duration::from_secs(started);
        Stat { pid, name: String::new(), parent: 4, session: 0, started, stamp }
    }

    #[test]
    fn a_step_of_the_clock_parts_no_child_from_its_parent_but_a_reused_pid_does() {
        let parent = process(4, 1000, 100);
        assert!(process(8, 1001, 41).is_child_of(&parent), "stepped forward after its start");
        assert!(process(8, 941, 101).is_child_of(&parent), "stepped back before its start");
        assert!(!process(8, 999, 99).is_child_of(&parent));
    }
}
