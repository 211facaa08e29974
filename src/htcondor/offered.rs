//! Asks the startd which GPUs it offers, and what discovery has told it of each.
//!
//! The startd reads its list only when it starts, so one answer lasts for ever.

use super::tool::Tool;
use super::{assignments, items, string_in};
use crate::model::{BootTime, Offered, OfferedGpu, one_line};
use crate::os::WaitSet;
use crate::tuning::lookup::{QUERY_GAP, RETRY};
use std::path::PathBuf;
use std::time::Duration;

pub struct Query {
    address: String,
    tools_folder: Option<PathBuf>,
    running: Option<Tool>,
    ask_at: BootTime,
    wait: Duration,
    pub has_failed: bool,
}

impl Query {
    pub fn new(address: String, tools_folder: Option<PathBuf>) -> Self {
        let (ask_at, wait) = (BootTime::BOOT, QUERY_GAP);
        Self { address, tools_folder, running: None, ask_at, wait, has_failed: false }
    }

    /// Returns when to call `advance` at the latest.
    pub fn wake_in<'a>(&'a self, set: &mut WaitSet<'a>, now: BootTime) -> BootTime {
        self.running.as_ref().map_or(self.ask_at, |tool| tool.wake_in(set, now))
    }

    /// Starts the query if it is due, or collects its answer.
    pub fn advance(&mut self, now: BootTime) -> Option<Offered> {
        let answer = match &mut self.running {
            Some(tool) => tool.outcome(now)?.ok(),
            None if now < self.ask_at => return None,
            None => {
                let query = ["-direct", &self.address, "-long"];
                self.running =
                    Tool::start("condor_status", &query, self.tools_folder.as_deref()).ok();
                if self.running.is_some() {
                    return None;
                }
                None
            }
        };
        // A startd that is still starting shows no slots.
        let offered = answer.filter(|ads| !ads.is_empty()).map(|ads| parse(&ads));
        (self.running, self.has_failed) = (None, offered.is_none());
        (self.ask_at, self.wait) = (now + self.wait, RETRY.min(2 * self.wait));
        offered
    }
}

/// Each GPU that a slot has comes with a nested ad, if discovery was asked for properties.
///
/// A job's string can add lines here, but no string with an id in it, since its quotes are escaped.
fn parse(ads: &str) -> Offered {
    let mut offered = Offered::new();
    for (name, value) in assignments(ads) {
        let nested = value.strip_prefix('[').and_then(|value| value.strip_suffix(']'));
        let property = |wanted: &str| {
            let mut properties = nested?.split(';').filter_map(|it| it.trim().split_once(" = "));
            let (_, value) = properties.find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
            string_in(value).filter(|text| items(text).next().is_some()).map(one_line)
        };
        let name = name.to_lowercase();
        if let Some(id) = property("Id").filter(|_| name.starts_with("gpus_")) {
            let (address, uuid) = (property("DevicePciBusId"), property("DeviceUuid"));
            offered.insert(id, OfferedGpu { address, uuid });
        } else if ["assignedgpus", "offlinegpus", "detectedgpus"].contains(&name.as_str())
            && let Some(ids) = string_in(value)
        {
            items(ids).for_each(|id| _ = offered.entry(one_line(id)).or_default());
        }
    }
    offered
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_each_id_with_what_any_slot_knows_of_it() {
        let offered = parse(
            "AssignedGPUs = \"GPU0,GPU1\"\nDetectedGPUs = 3\nOfflineGPUs = \"GPU2\"\n\
             GPUs_GPU0 = [ DeviceName = \"MI; 300\"; Id = \"GPU0\"; DevicePciBusId = \"0000:F0:00.0\" ]\n\
             Other = [ Id = \"X9\" ]\n\nAssignedGPUs = \"GPU0\"\n",
        );
        assert_eq!(Vec::from_iter(offered.keys()), ["GPU0", "GPU1", "GPU2"]);
        assert_eq!(
            offered["GPU0"],
            OfferedGpu { address: Some("0000:F0:00.0".into()), uuid: None }
        );
        assert_eq!(offered["GPU1"], OfferedGpu::default());
    }

    #[test]
    fn takes_nothing_from_the_lines_of_jobs_strings() {
        let ads = r#"AssignedGPUs = "GPU0"
ChildAccountingGroup = { "a
AssignedGPUs = ","CUDA7
GPUs_X = [ Id = ","; b = 1 ]
GPUs_GPU0 = [ Id = \"GPU0\"; DevicePciBusId = \"0000:F0:00.0\" ]
OfflineGPUs = ","CUDA8" }"#;
        assert_eq!(parse(ads), [("GPU0".to_owned(), OfferedGpu::default())].into());
    }
}
