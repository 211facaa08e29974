//! What the startd's slots add to a report, and which questions a report makes pressing.

use super::Finder;
use crate::model::{Attribution, BootTime, DeviceId, DeviceState, JobReport, Report, Status};

impl Finder {
    pub fn complete(&mut self, report: &mut Report, now: BootTime) {
        report.notes.extend(self.notes());
        report.compose_reason();
        if report.has_unread_sick_card || !report.shifted_ids.is_empty() {
            self.add_ids_without_a_gpu(report, now);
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

    /// Lists the slots' ids that lead to no working GPU. The startd is asked for them if need be.
    fn add_ids_without_a_gpu(&mut self, report: &mut Report, now: BootTime) {
        let Some(offered) = &self.offered_gpus else {
            return self.offered_wanted_at = self.offered_wanted_at.min(now);
        };
        let known = report.names_of(|_| true);
        // An id such as CUDA0 can also go unmatched merely for want of CUDA.
        let is_sick = |id: &&String| match DeviceId::try_from(id.to_string()) {
            Ok(_) => report.has_unread_sick_card && !known.contains(id),
            Err(_) => report.shifted_ids.contains(id),
        };
        let sick = offered.iter().filter(is_sick).map(|id| (id.clone(), DeviceState::Unresponsive));
        report.other_sick_ids.extend(sick);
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
