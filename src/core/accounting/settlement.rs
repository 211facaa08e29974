//! A stretch of a device's time whose work has been shared out, and each job's part of it.

use super::span::{Span, Timeline};
use crate::model::{BootTime, JobKey, Untraced, Verdict, Whose};
use crate::tuning::sharing::{IDLE_NOISE, LAST_JOB_WORKS_FOR};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Stands for whoever did the work for which the driver has named no process. There is no telling
/// since when it has been there, so it comes before no job.
pub fn unlisted(why: Untraced) -> Whose {
    Whose::Unknown { pid: 0, since: BootTime::NEVER, why }
}

#[derive(Debug)]
pub struct Settlement {
    pub timeline: Timeline,
    pub parts: Parts,
    /// The fraction of each part that no weight has accounted for, and that was spread evenly.
    pub spread: f64,
}

#[derive(Debug)]
pub enum Parts {
    /// Each user's own busy time.
    Own(BTreeMap<Whose, Duration>),
    /// These users were there together, and nothing tells how much each of them did.
    Together(BTreeSet<Whose>),
}

/// One job's part of a settlement.
#[derive(Default)]
pub struct Part {
    /// The time within its run, and all the work in it that can be the job's.
    pub span: Span,
    /// How much of that work is the job's only if it is alone, and how much is of unknown origin.
    pub if_alone: Duration,
    pub unknown: Duration,
    /// The work that no weight has accounted for, and that has gone to other users.
    pub spread_on_others: Duration,
    /// Whether somebody who is no job has worked too.
    pub has_active_outsider: bool,
}

impl Settlement {
    pub fn part_of(&self, job: JobKey, may_hold: bool) -> Part {
        let in_run = self.timeline.after(job.started);
        let surely_in_run = self.timeline.after(job.started + LAST_JOB_WORKS_FOR);
        let verdict = |whose: &Whose| whose.verdict(job, may_hold);
        let is_outsider =
            |whose: &Whose| whose.job().is_none() && verdict(whose) == Verdict::SomeoneElses;
        let (own, if_alone, unknown, outsiders) = match &self.parts {
            Parts::Own(parts) => {
                let sum = |wanted: &dyn Fn(&Whose) -> bool| -> Duration {
                    parts.iter().filter(|(whose, _)| wanted(whose)).map(|(_, busy)| *busy).sum()
                };
                let own = sum(&|whose| verdict(whose) == Verdict::Own).min(in_run.busy);
                // What is not traced to the job may be the last work of the job before it.
                let mut room = surely_in_run.busy.saturating_sub(own);
                let mut take = |wanted: &dyn Fn(&Whose) -> bool| {
                    let taken = sum(wanted).min(room);
                    room -= taken;
                    taken
                };
                let unknown = take(&|whose| verdict(whose) == Verdict::Unknown);
                let if_alone = take(&|whose| verdict(whose) == Verdict::OwnIfAlone);
                (own, if_alone, unknown, take(&is_outsider))
            }
            Parts::Together(users) => {
                let has = |wanted| users.iter().any(|whose| verdict(whose) == wanted);
                let if_any = |condition| if condition { in_run.busy } else { Duration::ZERO };
                let may_be_own = has(Verdict::Own) || has(Verdict::OwnIfAlone);
                let is_mixed = has(Verdict::Unknown) || (may_be_own && has(Verdict::SomeoneElses));
                let outsiders = if_any(users.iter().any(is_outsider)).min(surely_in_run.busy);
                (Duration::ZERO, if_any(may_be_own && !is_mixed), if_any(is_mixed), outsiders)
            }
        };
        let busy = own + if_alone + unknown;
        Part {
            span: Span { known: in_run.known, busy },
            spread_on_others: surely_in_run.busy.saturating_sub(busy).mul_f64(self.spread),
            if_alone,
            unknown,
            has_active_outsider: outsiders > in_run.known.mul_f64(IDLE_NOISE),
        }
    }

    fn has_work_of(&self, wanted: impl Fn(&Whose) -> bool) -> bool {
        let Span { known, busy } = self.timeline.total();
        let work = match &self.parts {
            Parts::Own(parts) => parts.iter().filter(|it| wanted(it.0)).map(|it| *it.1).sum(),
            Parts::Together(users) if users.iter().any(wanted) => busy,
            Parts::Together(_) => Duration::ZERO,
        };
        work > known.mul_f64(IDLE_NOISE)
    }

    /// Whether there may have been work for which the driver has named no process.
    pub fn has_unlisted_work(&self) -> bool {
        self.has_work_of(|whose| matches!(whose, Whose::Unknown { pid: 0, .. }))
    }

    /// Whether there was work by a process that nobody has seen alive.
    pub fn has_unseen_work(&self) -> bool {
        self.has_unlisted_work() || self.has_work_of(Whose::ended_untraced)
    }

    /// Whether there was work that is traced to no job.
    pub fn has_outside_work(&self) -> bool {
        self.has_work_of(|whose| whose.job().is_none())
    }

    /// The busy time that each user is charged with in the split of energy.
    pub fn charges(&self) -> Vec<(&Whose, Duration)> {
        match &self.parts {
            Parts::Own(parts) => parts.iter().map(|(whose, busy)| (whose, *busy)).collect(),
            Parts::Together(users) => {
                let each = self.timeline.total().busy / users.len() as u32;
                users.iter().map(|whose| (whose, each)).collect()
            }
        }
    }
}
