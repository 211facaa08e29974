//! The model of a run's GPUs, for a record that does not have it. The collector knows each node's.

use super::listing;
use super::run::Run;
use crate::htcondor::Ad;
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};

/// The model of each GPU, by its host and then its id.
#[derive(Default)]
pub struct Models(BTreeMap<String, BTreeMap<String, String>>);

impl Models {
    /// Each GPU's properties are an attribute that is named after it, so this needs whole ads.
    pub fn of_pool() -> Result<Self> {
        let mut models = Self::default();
        let arguments =
            ["-constraint", "AssignedGPUs isnt undefined && DynamicSlot =!= true", "-long"];
        listing::read("condor_status", &arguments, |slot| models.add(slot)).map(|()| models)
    }

    fn add(&mut self, slot: &Ad) {
        let Some(host) = slot.text("Machine") else { return };
        let properties = slot.entries().filter_map(|(_, value)| Ad::nested(value));
        let model = |gpu: Ad| gpu.text("Id").zip(gpu.text("DeviceName"));
        self.0.entry(host).or_default().extend(properties.filter_map(model));
    }

    /// A parallel job's record has no ids, and is taken to have had the model of its first node.
    pub fn of(&self, run: &Run) -> Option<String> {
        let of_host = self.0.get(run.host.as_ref()?)?;
        let models: BTreeSet<&str> = match run.gpus.is_empty() {
            true => of_host.values().map(String::as_str).collect(),
            false => {
                run.gpus.iter().map(|id| Some(of_host.get(id)?.as_str())).collect::<Option<_>>()?
            }
        };
        (models.len() == 1 || !run.gpus.is_empty()).then(|| Vec::from_iter(models).join(" + "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_has_the_models_of_its_own_gpus_or_none() {
        let mut models = Models::default();
        for (host, id, model) in [("one", "A", "H100"), ("two", "A", "L4"), ("two", "B", "T4")] {
            let gpu = format!("[ Id = \"{id}\"; DeviceName = \"{model}\" ]");
            models.add(&Ad::parse(&format!("Machine = \"{host}\"\nGPUs_{id} = {gpu}")));
        }
        for (host, ids, model) in [
            ("one", "A", Some("H100")),
            ("one", "", Some("H100")),
            ("one", "AB", None),
            ("two", "A", Some("L4")),
            ("two", "BA", Some("L4 + T4")),
            ("two", "", None),
            ("gone", "A", None),
        ] {
            let (host, gpus) = (Some(host.to_owned()), ids.chars().map(String::from).collect());
            assert_eq!(models.of(&Run { host, gpus, ..Run::default() }).as_deref(), model, "{ids}");
        }
    }
}
