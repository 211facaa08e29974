//! The few settings of HTCondor's that the monitor needs.

use super::{Ad, Question, items};
use crate::tuning::ads::DEFAULT_UPDATE_INTERVAL;
use crate::tuning::delivery::UPDATE_DELAY;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

/// `Config::parse` reads its answer.
pub const QUESTION: Question = Question::Settings(&[
    r"(^|\.|^SLOT[0-9]+_)EXECUTE$",
    "^BASE_CGROUP$",
    "^UPDATE_INTERVAL$",
    "^CONDOR_VERSION$",
    "^STARTD_ADDRESS_FILE$",
    "^MACHINE_RESOURCE_",
]);

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('.').map(str::parse);
        Some(Self(parts.next()?.ok()?, parts.next()?.ok()?, parts.next()?.ok()?))
    }

    /// Whether `update:true` has the startd advertise a slot at once.
    pub fn honours_updates(self) -> bool {
        match self {
            Self(24, 0 | 12, patch) => patch >= 18,
            Self(25, 0, patch) => patch >= 8,
            _ => self >= Self(25, 7, 2),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// Every folder that may hold our startd's jobs, and perhaps those of other startds.
    pub execute: BTreeSet<PathBuf>,
    /// Where the jobs' cgroups are. It is empty if they get none.
    pub base_cgroup: Option<String>,
    /// The longest that an ad which asks for an update takes to reach its job.
    pub ad_delay: Duration,
    pub address_file: Option<PathBuf>,
    /// The node's GPUs, if they are listed by hand.
    pub listed_gpus: String,
    /// What to tell the admin, if GPUs are offered as a resource of another name.
    pub misnamed_gpus: Option<String>,
}

/// What is safe to assume while the configuration cannot be read.
impl Default for Config {
    fn default() -> Self {
        Self {
            execute: BTreeSet::new(),
            base_cgroup: None,
            ad_delay: DEFAULT_UPDATE_INTERVAL,
            address_file: None,
            listed_gpus: String::new(),
            misnamed_gpus: None,
        }
    }
}

impl Config {
    pub fn parse(dump: &str) -> Self {
        let dump = Ad::parse(dump);
        let value = |name| dump.value(name);
        let folders = dump.entries().filter(|(name, _)| name.to_uppercase().ends_with("EXECUTE"));
        let prompt =
            value("CONDOR_VERSION").and_then(Version::parse).is_some_and(Version::honours_updates);
        let interval =
            value("UPDATE_INTERVAL").and_then(interval).unwrap_or(DEFAULT_UPDATE_INTERVAL);
        Self {
            execute: folders
                .map(|(_, path)| PathBuf::from(path))
                .filter(|p| p.is_absolute())
                .collect(),
            base_cgroup: Some(value("BASE_CGROUP").unwrap_or_default().to_owned()),
            ad_delay: if prompt { UPDATE_DELAY } else { interval.max(UPDATE_DELAY) },
            address_file: value("STARTD_ADDRESS_FILE").map(PathBuf::from),
            listed_gpus: value("MACHINE_RESOURCE_GPUs").unwrap_or_default().to_owned(),
            misnamed_gpus: dump.entries().find_map(misnamed_gpus).map(|name| {
                format!(
                    "jobs that request {name} get no figures, as that resource is not called GPUs"
                )
            }),
        }
    }
}

/// The resource that a setting makes of GPUs, unless it is called GPUs.
fn misnamed_gpus<'a>((name, value): (&'a str, &str)) -> Option<&'a str> {
    let after = |prefix: &str| {
        let (start, rest) = name.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then_some(rest)
    };
    let is_gpu = |id: &str| {
        let number = id.strip_prefix("CUDA").or(id.strip_prefix("GPU"));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
            || id.starts_with("GPU-")
            || id.starts_with("MIG-")
    };
    let resource = match after("MACHINE_RESOURCE_INVENTORY_") {
        Some(resource) => value.contains("condor_gpu_discovery").then_some(resource),
        None => after("MACHINE_RESOURCE_").filter(|_| items(value).any(is_gpu)),
    };
    resource.filter(|resource| !resource.eq_ignore_ascii_case("GPUs"))
}

/// Reads a number of seconds, or the `min({a, b})` that the shipped configuration makes of it.
fn interval(value: &str) -> Option<Duration> {
    let list =
        value.strip_prefix("min({").and_then(|rest| rest.strip_suffix("})")).unwrap_or(value);
    let numbers = list.split(',').filter_map(|number| number.trim().parse::<u32>().ok());
    numbers.min().map(|seconds| Duration::from_secs(seconds.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_which_versions_honour_updates() {
        let honours = |version| Version::parse(version).map(Version::honours_updates);
        for version in ["24.0.18", "24.12.18", "25.0.8", "25.7.2", "25.14.1", "26.0.0"] {
            assert_eq!(honours(version), Some(true), "{version}");
        }
        for version in ["23.9.6", "24.0.17", "24.11.20", "24.12.17", "25.0.7", "25.6.9", "25.7.1"] {
            assert_eq!(honours(version), Some(false), "{version}");
        }
    }

    #[test]
    fn an_ad_is_as_late_as_the_update_interval_where_requests_are_ignored() {
        let delay = |version, interval| {
            let dump = format!("CONDOR_VERSION = {version}\nUPDATE_INTERVAL = {interval}");
            Config::parse(&dump).ad_delay.as_secs()
        };
        assert_eq!(delay("25.14.1", "300"), 3);
        assert_eq!(delay("23.9.6", "min({300, 60})"), 60);
        assert_eq!(delay("23.9.6", "10 * 60"), 300);
    }

    #[test]
    fn finds_gpus_in_a_resource_of_another_name() {
        for (setting, expected) in [
            (("MACHINE_RESOURCE_Cards", "CUDA0, CUDA1"), Some("Cards")),
            (("MACHINE_RESOURCE_Radeons", "GPU0"), Some("Radeons")),
            (("machine_resource_inventory_A100", "/x/condor_gpu_discovery -extra"), Some("A100")),
            (("MACHINE_RESOURCE_INVENTORY_GPUS", "/x/condor_gpu_discovery"), None),
            (("MACHINE_RESOURCE_gpus", "GPU-a0c0de00"), None),
            (("MACHINE_RESOURCE_NAMES", "CUDA GPUs"), None),
            (("MACHINE_RESOURCE_FPGAs", "a b"), None),
        ] {
            assert_eq!(misnamed_gpus(setting), expected, "{setting:?}");
        }
    }

    #[test]
    fn every_execute_folder_is_a_candidate() {
        let dump = "# match EXECUTE = /no\nEXECUTE = /a\nslot2_execute = /b c\nTWO.EXECUTE = /a\n";
        assert_eq!(Config::parse(dump).execute, ["/a", "/b c"].map(PathBuf::from).into());
    }
}
