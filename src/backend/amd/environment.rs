//! Whether HTCondor tells a job of its AMD GPU in words that HIP understands.
//!
//! HIP reads `CUDA_VISIBLE_DEVICES` up to the first word that is neither a number nor a UUID of
//! its own. The starter puts ids such as `GPU0` there, so that by default a job sees no GPU.

use super::names::hip_uuid;
use crate::model::Listing;
use std::collections::BTreeMap;

pub const SETTING: &str = "ENVIRONMENT_FOR_AssignedGPUs";
/// Unless this is false, the starter overwrites `VARIABLE` with any UUID that discovery has made.
pub const AUTO_SET: &str = "AUTO_SET_NVIDIA_VISIBLE_DEVICES";
const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
const HIPS_OWN: [&str; 2] = ["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"];

/// By the startd's id, each AMD GPU and the UUID that discovery has made for it.
pub type Gpus = BTreeMap<String, (Listing, Option<String>)>;

#[derive(Debug, PartialEq)]
pub enum Environment {
    /// It sets none of HIP's variables, so the site has some other way.
    Unset,
    Works,
    Wrong {
        detail: String,
        fix: String,
    },
}

fn digits(id: &str) -> String {
    id.chars().filter(char::is_ascii_digit).collect()
}

/// Each of HIP's variables that `setting` sets, and whether it gets only the digits of an id.
/// Otherwise it gets the id as it is, since the starter's patterns remove nothing.
fn variables(mut setting: &str) -> Vec<(&str, bool)> {
    let mut all = Vec::new();
    while let Some((name, rest)) = setting.split_once('=') {
        let mut characters = rest.trim_start().chars();
        let Some(slash) = characters.next() else { break };
        let [pattern, _, rest] = characters.as_str().splitn(3, slash).collect::<Vec<_>>()[..]
        else {
            break;
        };
        all.push((name.trim(), name.trim() == VARIABLE && pattern.is_empty()));
        setting = rest.trim_start_matches(',');
    }
    all.push((setting.trim(), setting.trim() == VARIABLE));
    all.retain(|(name, _)| *name == VARIABLE || HIPS_OWN.contains(name));
    all
}

/// Takes the values of `SETTING` and `AUTO_SET`. `has_others` says whether the startd offers more.
pub fn check([setting, auto_set]: [&str; 2], gpus: &Gpus, has_others: bool) -> Environment {
    let is_understood = |word: &str, gpu: &Listing| {
        word.parse().is_ok_and(|number| Some(number) == gpu.number)
            || hip_uuid(gpu).is_some_and(|uuid| uuid == word)
    };
    let variables = variables(setting);
    let wrong = variables.iter().find_map(|&(name, only_digits)| {
        gpus.iter().find_map(|(id, (gpu, _))| {
            let word = if only_digits { digits(id) } else { id.clone() };
            (!is_understood(&word, gpu)).then_some((id, name, word))
        })
    });
    let overwrites = !["false", "f", "no", "0"].contains(&auto_set.to_lowercase().as_str());
    let mut uuids = gpus.iter().filter_map(|(id, (_, uuid))| Some((id, uuid.as_ref()?)));
    let overwritten = uuids.next().filter(|_| overwrites);
    let uuid = overwritten.map(|(id, uuid)| (id, VARIABLE, format!("GPU-{uuid}")));
    let Some((id, name, word)) = uuid.or(wrong) else {
        return if variables.is_empty() { Environment::Unset } else { Environment::Works };
    };
    let no_uuids = overwritten.map(|_| format!(" and {AUTO_SET} = false")).unwrap_or_default();
    let set = format!("set {SETTING} = {VARIABLE}{no_uuids}");
    let fix = if has_others {
        format!(
            "no setting serves two vendors: have a USER_JOB_WRAPPER set {VARIABLE}, or offer only \
            AMD's GPUs with GPU_DISCOVERY_EXTRA = -hip -by-index and {set}"
        )
    } else if gpus.iter().all(|(id, (gpu, _))| is_understood(&digits(id), gpu)) {
        set
    } else {
        format!("add -by-index to GPU_DISCOVERY_EXTRA, {set}, and restart the startd")
    };
    let detail =
        format!("a job that holds {id} gets {name}={word}, which hides that GPU from HIP and ROCm");
    Environment::Wrong { detail, fix }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULT: &str = "GPU_DEVICE_ORDINAL=/(CUDA|OCL)//  CUDA_VISIBLE_DEVICES=/CUDA//";

    fn outcome(setting: &str, id: &str) -> String {
        let gpu = Listing {
            device: "PCI-0000-c1-00-0".to_owned().try_into().unwrap(),
            address: "0000:c1:00.0".into(),
            number: Some(1),
            serial: Some(0x084c_afea_e17e_7696),
            model: 0x74a1,
        };
        match check([setting, ""], &[(id.to_owned(), (gpu, None))].into(), false) {
            Environment::Wrong { fix, .. } => fix.split(' ').next().unwrap().to_owned(),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn knows_what_the_starter_makes_of_each_form_of_the_setting() {
        for (setting, id, expected) in [
            (DEFAULT, "GPU1", "set"),
            (DEFAULT, "1", "Works"),
            (DEFAULT, "GPU-084cafeae17e7696", "Works"),
            (DEFAULT, "GPU-08ff74a1", "add"),
            ("CUDA_VISIBLE_DEVICES=/GPU//", "GPU1", "set"),
            ("HIP_VISIBLE_DEVICES", "GPU1", "set"),
            ("CUDA_VISIBLE_DEVICES", "GPU1", "Works"),
            ("CUDA_VISIBLE_DEVICES", "GPU3", "add"),
            ("CUDA_VISIBLE_DEVICES", "GPU-08ff74a1", "add"),
            ("A=/x/y/, CUDA_VISIBLE_DEVICES", "GPU1", "Works"),
            ("CUDA_VISIBLE_DEVICES=|||", "GPU1", "Works"),
            ("GPU_DEVICE_ORDINAL", "GPU1", "Unset"),
            ("CUDA_VISIBLE_DEVICES=/", "GPU1", "Unset"),
        ] {
            assert_eq!(outcome(setting, id), expected, "{setting} with {id}");
        }
    }
}
