//! Whom a GPU process belongs to.

use super::{BootTime, JobKey};
use crate::tuning::lookup::LATEST_FOLDER;
use std::rc::Rc;
use std::time::Duration;

/// An ended process that is listed this soon after a job's start may be the last job's.
const LAST_JOB_ENDS_WITHIN: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Whose {
    Job(JobKey),
    /// There is evidence that it belongs to no running job of our startd.
    SomeoneElse {
        pid: u32,
        name: Rc<str>,
    },
    /// A process that may or may not be a job's. Its work is never dropped, and never counts as 0.
    Unknown {
        pid: u32,
        /// When the driver first named it.
        since: BootTime,
        why: Untraced,
    },
}

/// Why a process could not be traced.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Untraced {
    /// It cannot be looked at, for this reason, so nothing could show that it is an outsider's.
    Hidden(&'static str),
    /// It ended before it could be looked at.
    Ended,
    /// It descends from no starter, but one of these jobs may have had a daemon start it.
    Stray(Rc<[JobKey]>),
    /// It seems to come from elsewhere, as from a login or an older container, but may be from a
    /// job's `ssh` or the like.
    Login(Rc<[JobKey]>),
    /// It is hidden, and its slot's job is not known. It belongs to none of these jobs.
    UnknownSlot(Rc<[JobKey]>),
}

/// What some use of a GPU means for one job, from the most to the least likely to be its own.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Verdict {
    Own,
    /// It has appeared during the job, and is the job's if the job has the GPU to itself.
    OwnIfAlone,
    Unknown,
    SomeoneElses,
}

impl Whose {
    pub fn job(&self) -> Option<JobKey> {
        match self {
            Whose::Job(job) => Some(*job),
            _ => None,
        }
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Whose::Unknown { .. })
    }

    /// These stand for whoever did the work for which the driver has named no process: one that was
    /// too short, one that it hides, or any while it gives no list.
    pub const UNSEEN: Self = Self::nameless(Untraced::Ended);
    pub const HIDDEN: Self = Self::nameless(Untraced::Hidden("it is in no list"));
    pub const UNLISTABLE: Self = Self::nameless(Untraced::Hidden("there is no list"));

    /// There is no telling since when it has been there, so it comes before no job.
    const fn nameless(why: Untraced) -> Self {
        Whose::Unknown { pid: 0, since: BootTime::NEVER, why }
    }

    pub fn is_nameless(&self) -> bool {
        matches!(self, Whose::Unknown { since: BootTime::NEVER, .. })
    }

    /// When it was found to have ended, if that was before it could be traced.
    pub fn ended_before(&self) -> Option<BootTime> {
        match self {
            Whose::Unknown { why: Untraced::Ended, since, .. } => Some(*since),
            _ => None,
        }
    }

    /// The jobs that may have had a daemon start it.
    pub fn suspects(&self) -> &[JobKey] {
        match self {
            Whose::Unknown { why: Untraced::Stray(jobs), .. } => jobs,
            _ => &[],
        }
    }

    /// For a job that may hold the GPU. To one that does not, only its traced processes count.
    pub fn verdict(&self, job: JobKey, may_hold: bool) -> Verdict {
        let (since, why) = match self {
            Whose::Job(owner) if *owner == job => return Verdict::Own,
            Whose::Unknown { since, why, .. } if may_hold => (*since, why),
            _ => return Verdict::SomeoneElses,
        };
        match why {
            Untraced::UnknownSlot(others) if others.contains(&job) => Verdict::SomeoneElses,
            // Where processes are hidden so are starters, and a job's start is known only roughly.
            Untraced::Hidden(_) | Untraced::UnknownSlot(_)
                if since + LATEST_FOLDER >= job.started =>
            {
                Verdict::Unknown
            }
            Untraced::Ended if since >= job.started + LAST_JOB_ENDS_WITHIN => Verdict::OwnIfAlone,
            Untraced::Ended if since >= job.started => Verdict::Unknown,
            Untraced::Stray(jobs) if jobs.contains(&job) => Verdict::OwnIfAlone,
            Untraced::Login(jobs) if jobs.contains(&job) => Verdict::Unknown,
            _ => Verdict::SomeoneElses,
        }
    }
}

impl Untraced {
    pub fn text(&self) -> &'static str {
        match self {
            Untraced::Hidden(why) => why,
            Untraced::Ended => "the driver lists a process that has ended",
            Untraced::Stray(_) => "a process outside any slot may be a job's",
            Untraced::Login(_) => "a process from a login or an older container may be a job's",
            Untraced::UnknownSlot(_) => {
                "/proc hides processes (hidepid), and a GPU process's job is not known"
            }
        }
    }
}
