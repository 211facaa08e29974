//! What a slot's ad says of its job.

use crate::htcondor::{assignments, items};
use crate::model::{JobInfo, UnixTime, one_line};
use std::collections::BTreeSet;

/// The attributes that `SlotAd::parse` reads.
pub const ATTRIBUTES: &str = "Name,JobId,RemoteUser,JobStart,JobCurrentStartDate,GPUs,AssignedGPUs,DetectedGPUs,OfflineGPUs,TotalGPUs,StarterPid,SlotType";

#[derive(Clone, Debug, PartialEq)]
pub struct SlotAd {
    /// Its `start` is `None` if the slot runs no job.
    pub job: JobInfo,
    /// The slot's name with the host.
    pub name: String,
    /// Older versions of HTCondor do not give it.
    pub starter: Option<u32>,
    pub is_static: bool,
    pub startd_address: Option<String>,
}

impl SlotAd {
    /// `None` unless the text is the ad of a slot with a plain name. `listed_gpus` are those of
    /// the configuration, which the ad only counts.
    pub fn parse(text: &str, listed_gpus: &str) -> Option<Self> {
        // An ad has hundreds of lines, so it is split only once.
        let attributes: Vec<(&str, &str)> = assignments(text).collect();
        let value = |wanted: &str| {
            let found = attributes.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
            found.map(|(_, value)| *value)
        };
        let string = |name| value(name)?.strip_prefix('"')?.strip_suffix('"');
        let number = |name| value(name)?.parse::<f64>().ok().filter(|number| number.is_finite());
        let slot = string("Name")?.split('@').next().filter(|slot| JobInfo::is_slot_name(slot))?;
        let gpus: Vec<String> = items(string("AssignedGPUs").unwrap_or("")).map(one_line).collect();
        // The node's list has a GPU once for each share of it, but some versions offer it only once.
        let detected = string("DetectedGPUs").unwrap_or(listed_gpus);
        let is_online = |id: &&str| !items(string("OfflineGPUs").unwrap_or("")).any(|it| it == *id);
        let online: BTreeSet<&str> = items(detected).filter(is_online).collect();
        let is_divided = number("TotalGPUs") > Some(online.len() as f64);
        let share = |gpu: &String| match items(detected).filter(|id| id == gpu).count() {
            0 => None,
            shares if is_divided => Some(1.0 / shares as f64),
            _ => Some(1.0),
        };
        Some(Self {
            job: JobInfo {
                id: string("JobId").map(one_line),
                owner: string("RemoteUser").map(one_line),
                slot: slot.to_owned(),
                start: number("JobStart").map(UnixTime::from_seconds),
                start_at_access_point: number("JobCurrentStartDate").map(UnixTime::from_seconds),
                gpu_count: (number("GPUs").unwrap_or(0.0).ceil() as u32).max(gpus.len() as u32),
                whole_gpus: gpus.iter().map(share).sum::<Option<f64>>().filter(|sum| *sum > 0.0),
                gpus,
            },
            name: string("Name")?.to_owned(),
            starter: number("StarterPid").map(|pid| pid as u32),
            is_static: string("SlotType") == Some("Static"),
            startd_address: string("MyAddress").map(str::to_owned),
        })
    }

    /// Whether this ad is from the startd at `address`. One daemon's address can be written with
    /// different extras, so only its port and the name of its socket are compared.
    pub fn is_from(&self, address: &str) -> bool {
        fn identity(address: &str) -> (Option<&str>, Option<&str>) {
            let mut parts = address.trim_matches(['<', '>']).split(['?', '&']);
            let port = parts.next().and_then(|host| host.rsplit(':').next());
            (port, parts.find(|part| part.starts_with("sock=")))
        }
        self.startd_address.as_deref().map(identity) == Some(identity(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_gpu_jobs_slot() {
        let ad = SlotAd::parse(
            "AssignedGPUs = \"GPU-a0c0de00, CUDA1\"\nGpus = 2\n\
             DetectedGPUs = \"GPU-a0c0de00, CUDA1, GPU-a0c0de00, GPU-a0c0de00, GPU-a0c0de00\"\n\
             JobId = \"12.3\"\nJobStart = 1798226091\nJobCurrentStartDate = 1798226300\n\
             MyAddress = \"<10.0.0.1:9618?addrs=10.0.0.1-9618&noUDP&sock=startd_40_03e0>\"\n\
             Name = \"slot1_4@second@node\"\nRemoteUser = \"a\x1bb@pool\"\nStarterPid = 88\n\
             TotalGPUs = 5\n",
            "",
        )
        .unwrap();
        let job = JobInfo {
            id: Some("12.3".into()),
            owner: Some("a?b@pool".into()),
            slot: "slot1_4".into(),
            start: Some(UnixTime::from_seconds(1798226091.0)),
            start_at_access_point: Some(UnixTime::from_seconds(1798226300.0)),
            gpu_count: 2,
            gpus: vec!["GPU-a0c0de00".into(), "CUDA1".into()],
            whole_gpus: Some(1.25),
        };
        assert_eq!((&ad.job, ad.starter, ad.is_static), (&job, Some(88), false));
        assert!(ad.is_from("<10.0.0.1:9618?sock=startd_40_03e0&alias=node>"));
        assert!(!ad.is_from("<10.0.0.1:9618?sock=second_40_03e0>"));
    }

    #[test]
    fn our_own_figures_and_odd_names_are_no_slot() {
        assert_eq!(SlotAd::parse("# condor_gpu_monitor\nGPUsUsage = 0.5\n", ""), None);
        assert_eq!(SlotAd::parse("Name = \"a\\\" || true@node\"\n", ""), None);
    }
}
