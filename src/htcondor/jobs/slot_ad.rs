//! What a slot's ad says of its job.

use crate::htcondor::config::Version;
use crate::htcondor::{Ad, Question, items};
use crate::model::{FOR_EVER, JobInfo, Slot, UnixTime, one_line};
use std::collections::BTreeSet;
use std::time::Duration;

/// For the attributes that `parse` reads. A job can put a newline in none of them.
pub const QUESTION: Question = Question::Slots(&[
    "Name",
    "JobId",
    "RemoteUser",
    "JobStart",
    "JobCurrentStartDate",
    "GPUs",
    "AssignedGPUs",
    "DetectedGPUs",
    "OfflineGPUs",
    "TotalGPUs",
    "GPUsJobUpdated",
    "GPUsStalledSeconds",
    "StarterPid",
    "SlotType",
    "IsDataSlot",
    "CondorVersion",
]);

/// `None` unless it is the ad of a slot with a plain name. `listed_gpus` are those of the
/// configuration, which the ad only counts.
pub fn parse(ad: &Ad, listed_gpus: &str) -> Option<Slot> {
    let number = |name| ad.number(name, f64::MAX);
    let name = ad.text("Name")?;
    let slot = name.split('@').next().filter(|slot| JobInfo::is_slot_name(slot))?.to_owned();
    // A data slot keeps the ids of the slot that it was cut from, and at first their count too.
    let holds = !ad.is_true("IsDataSlot");
    let assigned = ad.text("AssignedGPUs").filter(|_| holds).unwrap_or_default();
    let count = number("GPUs").filter(|_| holds).unwrap_or(0.0);
    let gpus: Vec<String> = items(&assigned).map(one_line).collect();
    // The node's list has a GPU once for each share of it, but some versions offer it only once.
    // That shows in `TotalGPUs`, which counts only what is online.
    let detected = &ad.text("DetectedGPUs").unwrap_or_else(|| listed_gpus.to_owned());
    let offline = ad.text("OfflineGPUs").unwrap_or_default();
    let is_online = |id: &&str| !items(&offline).any(|it| it == *id);
    let online: BTreeSet<&str> = items(detected).filter(is_online).collect();
    let version = ad.text("CondorVersion").and_then(|it| Version::parse(it.split(' ').nth(1)?));
    let is_divided = !matches!(version, Some(Version(23, 8.., _)))
        || number("TotalGPUs") > Some(online.len() as f64);
    let share = |gpu: &String| match items(detected).filter(|id| id == gpu).count() {
        0 => None,
        shares if is_divided => Some(1.0 / shares as f64),
        shares => (shares == 1 || online.contains(gpu.as_str())).then_some(1.0),
    };
    Some(Slot {
        job: JobInfo {
            id: ad.text("JobId").as_deref().map(one_line),
            owner: ad.text("RemoteUser").as_deref().map(one_line),
            slot,
            start: number("JobStart").map(UnixTime::from_seconds),
            start_at_access_point: number("JobCurrentStartDate").map(UnixTime::from_seconds),
            gpu_count: (count.ceil() as u32).max(gpus.len() as u32),
            whole_gpus: gpus.iter().map(share).sum::<Option<f64>>().filter(|sum| *sum > 0.0),
            stalled_at_age: stalled_at_age(ad),
            gpus,
        },
        name,
        starter: number("StarterPid").map(|pid| pid as u32),
        is_static: ad.text("SlotType").as_deref() == Some("Static"),
    })
}

/// The figures of the slot's last job are from before this one's start, and give no age.
fn stalled_at_age(ad: &Ad) -> Option<Duration> {
    let number = |name| ad.number(name, FOR_EVER.as_secs_f64());
    let stalled = number("GPUsStalledSeconds").filter(|seconds| *seconds > 0.0)?;
    Duration::try_from_secs_f64(number("GPUsJobUpdated")? - stalled - number("JobStart")?).ok()
}

/// Whether an ad is from the startd at `address`. One daemon's address can be written with
/// different extras, so only its port and the name of its socket are compared.
pub fn is_from(ad: &Ad, address: &str) -> bool {
    fn identity(address: &str) -> (Option<&str>, Option<&str>) {
        let mut parts = address.trim_matches(['<', '>']).split(['?', '&']);
        let port = parts.next().and_then(|host| host.rsplit(':').next());
        (port, parts.find(|part| part.starts_with("sock=")))
    }
    ad.text("MyAddress").as_deref().map(identity) == Some(identity(address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_gpu_jobs_slot() {
        let ad = Ad::parse(
            "AssignedGPUs = \"GPU-a0c0de00, CUDA1\"\nGpus = 2\n\
             DetectedGPUs = \"GPU-a0c0de00, CUDA1, GPU-a0c0de00, GPU-a0c0de00, GPU-a0c0de00\"\n\
             JobId = \"12.3\"\nJobStart = 1798226091\nJobCurrentStartDate = 1798226300\n\
             MyAddress = \"<10.0.0.1:9618?addrs=10.0.0.1-9618&noUDP&sock=startd_40_03e0>\"\n\
             Name = \"slot1_4@second@node\"\nRemoteUser = \"a\x1bb@pool\"\nStarterPid = 88\n\
             TotalGPUs = 5\n",
        );
        let slot = parse(&ad, "").unwrap();
        let job = JobInfo {
            stalled_at_age: None,
            id: Some("12.3".into()),
            owner: Some("a?b@pool".into()),
            slot: "slot1_4".into(),
            start: Some(UnixTime::from_seconds(1798226091.0)),
            start_at_access_point: Some(UnixTime::from_seconds(1798226300.0)),
            gpu_count: 2,
            gpus: vec!["GPU-a0c0de00".into(), "CUDA1".into()],
            whole_gpus: Some(1.25),
        };
        assert_eq!((&slot.job, slot.starter, slot.is_static), (&job, Some(88), false));
        assert!(is_from(&ad, "<10.0.0.1:9618?sock=startd_40_03e0&alias=node>"));
        assert!(!is_from(&ad, "<10.0.0.1:9618?sock=second_40_03e0>"));
    }

    fn job(attributes: &str) -> Option<JobInfo> {
        Some(
            parse(&Ad::parse_if_sound(&format!("{attributes}\nName = \"slot1_1@node\"\n"))?, "")?
                .job,
        )
    }

    #[test]
    fn a_data_slot_holds_no_gpu_but_a_slot_whose_gpu_is_offline_does() {
        let held = |more| job(&format!("AssignedGPUs = \"A\"\n{more}")).unwrap();
        let [data, offline] =
            ["GPUs = 1\nIsDataSlot = true", "GPUs = 0\nOfflineGPUs = \"A\""].map(held);
        assert_eq!([data.gpu_count, offline.gpu_count], [0, 1]);
        assert!(data.gpus.is_empty());
    }

    #[test]
    fn a_share_does_not_grow_when_gpus_go_offline() {
        for (version, offline, total, expected) in [
            ("25.14.1", "", 5, Some(0.25)),
            ("25.14.1", "A", 1, Some(0.25)),
            ("25.14.1", "A,B", 0, Some(0.25)),
            ("23.10.20", "", 5, Some(0.25)),
            ("23.9.6", "", 2, Some(1.0)),
            ("23.9.6", "A,B", 0, None),
        ] {
            let ad = format!(
                "AssignedGPUs = \"A\"\nCondorVersion = \"$CondorVersion: {version} 2026-01-01 $\"\n\
                 DetectedGPUs = \"A, B, A, A, A\"\nOfflineGPUs = \"{offline}\"\nTotalGPUs = {total}"
            );
            assert_eq!(job(&ad).unwrap().whole_gpus, expected, "{ad}");
        }
    }

    #[test]
    fn an_ad_with_lines_of_its_jobs_is_not_believed() {
        let group = |text| job(&format!("AccountingGroup = \"{text}\"\nAssignedGPUs = \"A\""));
        for text in ["a\nAssignedGPUs = 0\nb", "a\\\"\nIsDataSlot = true\nB = \\\"", "\\\n\n"] {
            assert_eq!(group(text), None, "{text}");
        }
        assert_eq!(group("a \\\" b").unwrap().gpu_count, 1);
    }

    #[test]
    fn our_own_figures_and_odd_names_are_no_slot() {
        assert_eq!(parse(&Ad::parse("# condor_gpu_monitor\nGPUsUsage = 0.5\n"), ""), None);
        assert_eq!(parse(&Ad::parse("Name = \"a\\\" || true@node\"\n"), ""), None);
    }
}
