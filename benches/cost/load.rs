//! The jobs that a pool runs while it is measured.

use crate::pool::{Pool, User};
use std::time::Duration;

const GPUS: u64 = 8;
/// At 8 of the node's 128 CPUs each.
const CPU_JOBS_AT_ONCE: u64 = 16;
const WORK: &str = "gpu 0 0.6 2000";

#[derive(Clone, Copy)]
pub enum Load {
    /// One job on each device, from start to end.
    Steady { jobs: usize },
    /// Jobs of 30 to 90 s, one on each GPU.
    GpuStream,
    /// The same lengths, with no GPU.
    CpuStream,
}

/// The same jobs in every pool, enough to keep `at_once` of them running for `duration`.
fn stream(work: &str, at_once: u64, duration: Duration) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let count = at_once * (duration.as_secs() / 60 + 5);
    (0..count).map(|_| format!("{work}; hold {}", random.u32(30..=90))).collect()
}

impl Load {
    /// Returns once the node is full.
    pub fn start(self, pool: &Pool, duration: Duration) {
        let (scripts, extra, at_once) = match self {
            Self::Steady { jobs } => (vec![format!("{WORK}; hold 86400"); jobs], "", jobs as u64),
            Self::GpuStream => (stream(WORK, GPUS, duration), "", GPUS),
            Self::CpuStream => {
                let extra = "request_gpus = 0\nrequest_cpus = 8";
                (stream(":", CPU_JOBS_AT_ONCE, duration), extra, CPU_JOBS_AT_ONCE)
            }
        };
        let cluster = pool.submit_all(&scripts, extra);
        pool.wait_until("the node to fill", 600, || {
            pool.event_log(cluster).matches("Job executing on host").count() as u64 >= at_once
        });
    }

    /// A cost means something only if the load lasted, and our monitor did its work.
    pub fn check(self, pool: &Pool, is_ours: bool) {
        let count = |tool: &str, constraint: &str| {
            let command = format!("{tool} -constraint '{constraint}' -af ProcId");
            pool.sh(User::Submitter, &command).lines().count()
        };
        match self {
            Self::Steady { jobs } => assert_eq!(count("condor_q", "JobStatus == 2"), jobs),
            _ => assert!(count("condor_q", "JobStatus == 1") > 0, "the stream ran dry"),
        }
        if !is_ours {
            return;
        }
        assert_eq!(pool.query("condor_status -limit 1").get("GPUsMonitorStatus"), "ok");
        match self {
            // With many devices the job ads reach the slots slowly, but the files are current.
            Self::Steady { jobs } => {
                let usages: Vec<_> =
                    pool.update_files().iter().map(|f| usage_in(pool, f)).collect();
                let right = usages.iter().flatten().filter(|usage| (0.57..0.63).contains(*usage));
                assert_eq!(right.count(), jobs, "some jobs' figures are wrong: {usages:?}");
            }
            Self::GpuStream => {
                let right = "GPUsUsage > 0.54 && GPUsUsage < 0.63 && GPUsMemoryUsage == 2000";
                let [right, all] = [right, "true"].map(|which| count("condor_history", which));
                assert!(all > 0 && right * 100 >= all * 95, "{right} of {all} records are right");
            }
            Self::CpuStream => assert_eq!(count("condor_history", "GPUsUsage >= 0"), 0),
        }
    }
}

/// The last line for a name is the one that the starter takes.
fn usage_in(pool: &Pool, update_file: &str) -> Option<f64> {
    let text = pool.read(update_file);
    let mut lines = text.lines().filter_map(|line| line.split_once('='));
    lines.rfind(|(name, _)| name.trim() == "GPUsAverageUsage")?.1.trim().parse().ok()
}
