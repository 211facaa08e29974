//! Which GPUs the startd offers, and what discovery has told it of each.
//!
//! The startd reads its list only when it starts, so one answer lasts for ever.

use super::classad::text_in;
use super::{Ad, Question, items};
use crate::model::{Offered, OfferedGpu, one_line};

pub const QUESTION: Question = Question::Slots(&[]);

/// Each GPU that a slot has comes with a nested ad, if discovery was asked for properties.
///
/// A job's string can add lines here, but no string with an id in it, since its quotes are escaped.
pub fn parse(ads: &str) -> Offered {
    let mut offered = Offered::new();
    for (name, value) in Ad::parse(ads).entries() {
        let nested = Ad::nested(value);
        let property = |name: &str| {
            let text = nested.as_ref()?.text(name)?;
            items(&text).next().map(|_| one_line(&text))
        };
        let name = name.to_lowercase();
        if let Some(id) = property("Id").filter(|_| name.starts_with("gpus_")) {
            let (address, uuid) = (property("DevicePciBusId"), property("DeviceUuid"));
            offered.insert(id, OfferedGpu { address, uuid });
        } else if ["assignedgpus", "offlinegpus", "detectedgpus"].contains(&name.as_str())
            && let Some(ids) = text_in(value)
        {
            items(&ids).for_each(|id| _ = offered.entry(one_line(id)).or_default());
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
