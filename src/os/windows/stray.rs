//! Places a process that descends from none of our starters.
//!
//! Its parent may have ended, or a job may have had a service start it. Only its account speaks for
//! a job, and other processes can have that too, so a stray is never certain to be a job's.

use super::processes::{Account, Processes};
use crate::model::{JobKey, Untraced};
use crate::os::Starter;
use crate::os::process::Stat;
use crate::os::tracer::Stray;

/// A running job, and what its processes keep when their parents end.
pub struct Marks {
    job: JobKey,
    /// `None` if it has just ended.
    starter: Option<Stat>,
    accounts: Vec<Account>,
    sessions: Vec<u32>,
    /// Whether its processes can have any account. That is so if the starter's child has the
    /// starter's own, as a Docker client does, or one that we cannot read.
    may_be_anybody: bool,
}

impl Marks {
    /// `children` are the starter's.
    pub fn of(proc: &Processes, job: Starter, children: &[Stat]) -> Self {
        let accounts: Vec<_> = children.iter().map(|child| proc.user(child.pid)).collect();
        Self {
            job: job.key,
            starter: proc.stat(job.key.starter),
            may_be_anybody: accounts.contains(&None)
                || accounts.contains(&proc.user(job.key.starter)),
            accounts: accounts.into_iter().flatten().collect(),
            sessions: children.iter().map(|child| child.session).collect(),
        }
    }

    fn began_before(&self, process: &Stat) -> bool {
        self.starter.as_ref().is_some_and(|starter| starter.may_be_older_than(process))
    }
}

/// `lineage` is the process and its ancestors.
pub fn place(proc: &Processes, lineage: &[Stat], jobs: &[Marks]) -> Stray {
    let (process, account) = (&lineage[0], proc.user(lineage[0].pid));
    let has_account =
        |marks: &Marks| account.as_ref().is_some_and(|it| marks.accounts.contains(it));
    // What is older than a starter is left over from an earlier job.
    let suspects: Vec<&Marks> = (jobs.iter())
        .filter(|marks| marks.began_before(process))
        .filter(|marks| marks.may_be_anybody || account.is_none() || has_account(marks))
        .collect();
    let is_like_orphan_of = |marks: &&Marks| {
        has_account(marks)
            && marks.sessions.contains(&process.session)
            && lineage.iter().all(|it| marks.began_before(it))
    };
    let keys = suspects.iter().map(|marks| marks.job).collect();
    match suspects[..] {
        [] => Stray::Outside,
        _ if suspects.iter().all(is_like_orphan_of) => Stray::Untraced(Untraced::Stray(keys)),
        _ => Stray::Untraced(Untraced::Login(keys)),
    }
}
