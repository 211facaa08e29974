//! What the startd's slots add to a report, and which questions a report makes pressing.

use super::Finder;
use crate::model::{Attribution, BootTime, DeviceId, JobReport, Report, Status};

impl Finder {
    pub fn complete(&mut self, report: &mut Report, now: BootTime) {
        report.notes.extend(self.notes());
        report.compose_reason();
        if report.has_unread_sick_card {
            self.name_unread_sick_card(report, now);
        }
        // Unless it has been described, such a job may hold a GPU that is unread or in doubt, or
        // use more GPUs than it holds.
        let in_doubt = |job: &&JobReport| {
            report.status != Status::Ok
                || job.attribution == Attribution::Device
                || job.gpus.len() > 1
        };
        for job in report.jobs.iter().filter(in_doubt) {
            self.jobs.entry(job.run.key.starter).and_modify(|job| job.ask_at(now));
        }
    }

    /// The startd is asked for its slots' ids, if they are not known yet.
    fn name_unread_sick_card(&mut self, report: &mut Report, now: BootTime) {
        let Some(offered) = &self.offered_gpus else {
            return self.offered_wanted_at = self.offered_wanted_at.min(now);
        };
        let known = report.names_of(|_| true);
        // An id such as CUDA0 can also go unmatched for want of CUDA.
        let is_unmatched =
            |id: &&String| DeviceId::try_from(id.to_string()).is_ok() && !known.contains(id);
        report.unread_sick_ids = offered.iter().filter(is_unmatched).cloned().collect();
    }

    /// Why jobs are not known as well as they could be.
    fn notes(&self) -> Vec<String> {
        let (without_config, without_slots) = match self.startd.is_hidden() {
            false => ("figures go by ad", "jobs are found only by their processes"),
            true => ("jobs cannot be found", "jobs cannot be found"),
        };
        let faults = [
            (without_config, &self.lookup.config_fault),
            (without_slots, &self.lookup.slots_fault),
        ];
        faults
            .iter()
            .filter_map(|(effect, why)| Some(format!("{effect}: {}", why.as_ref()?)))
            .collect()
    }
}
