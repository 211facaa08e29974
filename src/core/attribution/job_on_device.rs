//! One job on one device.

use super::device::Device;
use super::split::Split;
use super::standing::Standing;
use super::totals::{Step, Totals, has_company};
use super::window::Window;
use crate::model::{BootTime, Bounds, JobKey, Verdict};
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct JobOnDevice {
    /// Of the slices that are closed.
    closed: Totals,
    /// A copy with the open ones too. It is made anew at each reading, so late evidence has
    /// nothing to undo.
    pub totals: Totals,
    /// Whether a process of the job has been seen on the device.
    pub opened: bool,
    /// Whether it has a process there now, traced or not.
    pub is_active: bool,
    /// The memory that the device has, and the time between its samples.
    pub total_mib: Option<u64>,
    period: Duration,
}

impl JobOnDevice {
    pub fn new(totals: Totals, opened: bool) -> Self {
        Self { closed: totals.clone(), totals, opened, ..Self::default() }
    }

    /// Takes a reading that ends `at`, with the splits of the device's open slices. The first `due`
    /// slices are about to be closed.
    pub fn read(
        &mut self,
        job: &Standing,
        (device, splits, due): (&Device, &[Split], usize),
        at: BootTime,
        recent: Duration,
    ) {
        let window @ Window { slices, presence, .. } = &device.window;
        // A look from before a job's start shows the job before it.
        let open =
            window.open().zip(splits).filter(|(index, _)| slices[*index].at > job.job.started);
        let has_company =
            |(index, split)| has_company(job, &slices[..=index], split, self.closed.foreign);
        let company: Vec<bool> = open.clone().map(has_company).collect();
        let last_company = company.iter().rposition(|it| *it);
        let steps = open.zip(company).enumerate().map(|(place, ((index, split), has_company))| {
            let company_comes = last_company >= Some(place);
            Step { slices: &slices[..=index], split, has_company, company_comes }
        });
        let mut steps = steps.peekable();
        while let Some(step) = steps.next_if(|step| step.slices.len() <= due) {
            self.closed.add(job, step, recent);
        }
        self.totals = self.closed.clone();
        steps.for_each(|step| self.totals.add(job, step, recent));

        self.opened |= presence.stays().any(|stay| stay.whose.job() == Some(job.job));
        let most = if self.is_alone(at) { Verdict::OwnIfAlone } else { Verdict::Own };
        self.is_active = presence.listed.values().any(|stay| job.verdict(&stay.whose) <= most);
        self.total_mib = device.total_mib().or(self.total_mib);
        self.period = device.busy.period;
    }

    /// The time up to its last sample that none covers. Samples do not keep step with readings, so
    /// they can be two short without a gap.
    pub fn unread(&self, job: JobKey) -> Duration {
        let missing =
            self.totals.read_until.since(job.started).saturating_sub(self.totals.measured.known);
        if missing > 2 * self.period { missing } else { Duration::ZERO }
    }

    /// The untraced memory of the open slices can still turn out to be a neighbour's.
    pub fn certain_peak(&self) -> u64 {
        self.closed.peak.low.max(self.totals.traced_peak)
    }

    /// For when the open slices cannot be judged again, as by the next monitor.
    pub fn final_totals(&self) -> Totals {
        let low = self.certain_peak();
        Totals { peak: Bounds { low, ..self.totals.peak }, ..self.totals.clone() }
    }

    pub fn is_alone(&self, at: BootTime) -> bool {
        at >= self.totals.alone_from
    }
}
