//! The check of how figures reach the jobs' records.

use super::Checks;
use crate::cli::{Cli, DeliveryChoice, Switch};
use crate::htcondor::config::Version;
use crate::htcondor::cron::setting;
use crate::os;

const NESTING_SINCE: Version = Version(24, 9, 0);

/// `options` are the configured monitor's, and `deliveries` what it says of each running job.
pub fn check(
    checks: &mut Checks,
    version: Option<Version>,
    options: Option<&Cli>,
    deliveries: &[String],
) {
    if options.is_some_and(|cli| cli.per_job == Switch::Off) {
        return checks.skip("delivery", "with -per-job off the startd derives the jobs' figures");
    }
    if let Some(why) = os::LIMITS.no_delivery_by_file {
        return checks.pass("delivery", why);
    }
    let by_file = deliveries.iter().filter(|way| *way == "file").count();
    let by_ad = deliveries.len() - by_file;
    let can_nest = version.is_none_or(|version| version >= NESTING_SINCE);
    let is_true =
        |value: String| ["true", "t", "yes", "1"].contains(&value.to_lowercase().as_str());
    let nested = can_nest && setting("STARTER_NESTED_SCRATCH").is_some_and(is_true);
    let hides_the_file = setting("STARTD_ENFORCE_DISK_LIMITS").is_some_and(is_true)
        && setting("LVM_HIDE_MOUNT")
            .is_some_and(|it| it.eq_ignore_ascii_case("auto") || is_true(it));
    if hides_the_file && !nested {
        let detail = "with STARTD_ENFORCE_DISK_LIMITS and LVM_HIDE_MOUNT, a job's private disk hides \
            the file that has its figures, so no monitor's figures reach it";
        let cure =
            if can_nest { "STARTER_NESTED_SCRATCH = true" } else { "LVM_HIDE_MOUNT = false" };
        let fix = format!("set {cure} and run condor_reconfig; it applies to new jobs");
        return checks.fail("delivery", detail, &fix);
    }
    let switched_off = options.is_some_and(|cli| cli.delivery == DeliveryChoice::Ad);

    // A startd without root runs jobs as its own user, and so needs no nested folder.
    let expected = (nested || os::has_only_unprivileged_startds()) && !switched_off;

    // What the running jobs show outranks what is expected.
    if by_ad == 0 && (by_file > 0 || expected) {
        return checks
            .pass("delivery", "jobs get their figures by file, at most a second or so late");
    }
    let fix = if switched_off {
        "leave out -delivery ad"
    } else if !can_nest {
        "upgrade to HTCondor 24.9 or later, and set STARTER_NESTED_SCRATCH = true"
    } else if !nested {
        "set STARTER_NESTED_SCRATCH = true and run condor_reconfig; it applies to new jobs"
    } else {
        "only jobs that start with STARTER_NESTED_SCRATCH on, in a folder that the condor user \
        can see, go by file; with -log the monitor names any file that it has given up"
    };
    let who = if by_file > 0 {
        format!("{by_ad} of {} jobs", deliveries.len())
    } else {
        "jobs".to_owned()
    };
    let detail =
        format!("{who} get their figures by ad, which is later and costs collector updates");
    checks.warn("delivery", &detail, fix);
}
