//! What a user of a device is to one job.

use crate::model::{JobKey, Verdict, Whose};

pub struct Standing<'a> {
    pub job: JobKey,
    /// False if the job is known not to hold the device.
    pub may_hold: bool,
    /// The jobs that are likely to have put a stray here: those that may hold the device, and those
    /// that have left their own GPUs empty.
    pub claimants: &'a [JobKey],
}

impl Standing<'_> {
    pub fn verdict(&self, whose: &Whose) -> Verdict {
        let jobs = whose.suspects();
        let is_claimant = |job: &JobKey| self.claimants.contains(job);
        let is_in_doubt = jobs.contains(&self.job)
            && match self.may_hold {
                true => jobs.iter().any(|other| *other != self.job && is_claimant(other)),
                false => jobs.len() == 1 || is_claimant(&self.job),
            };
        if is_in_doubt { Verdict::Unknown } else { whose.verdict(self.job, self.may_hold) }
    }

    /// Whether this user, if active, keeps the job from being alone. One that had ended before the
    /// job began says nothing of who is there now.
    pub fn is_company(&self, whose: &Whose) -> bool {
        let is_outsider = whose.job().is_none() && self.verdict(whose) == Verdict::SomeoneElses;
        (is_outsider && whose.ended_before().is_none()) || *whose == Whose::HIDDEN
    }
}
