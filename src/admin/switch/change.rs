//! The switch itself: one reconfig with a passing file, and one without it.
//!
//! The monitor's cron job stays configured throughout. So a switch that is killed leaves a monitor
//! running, and a job that starts meanwhile gets a starter that knows the metrics.

use super::node::Node;
use super::poll;
use crate::daemon::rivals;
use crate::htcondor::cron::{self, Monitor};
use crate::htcondor::drop_ins::{self, MARK};
use crate::model::{Clock, UnixTime};
use crate::os;
use crate::os::monitors::{Kind, Process};
use anyhow::{Context, Error, Result, bail};
use std::time::Duration;

/// How long to wait for the startd to act on a reconfig.
const WAIT_FOR_STARTD: Duration = Duration::from_secs(30);
/// How long to wait for the old monitor to exit, which takes half a second unless it is frozen.
const WAIT_FOR_EXIT: Duration = Duration::from_secs(3);
const WAIT_FOR_RESTART: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// The stock monitor runs already. A new one would give the running jobs no usage.
    LeaveRunning,
    /// Ours follows ours, in the same cron job, so the startd keeps the devices' totals.
    Restart,
    /// At a change of its mode the startd kills a cron job, forgets its ads and its failures, and
    /// starts it anew.
    Replace,
}

/// Returns a time after which only the new monitor has sent ads.
pub fn start_afresh(node: &Node, monitor: &Monitor) -> Result<UnixTime> {
    let passing = &node.files.passing;
    passing.remove()?;
    let was_interrupted = node.startd.holds(MARK).map_err(Error::msg)?.is_some();
    let has_our_ads = node.startd.slots().map_err(Error::msg)?.monitor.is_some();
    let mode = monitor.setting("MODE").unwrap_or_default();
    let waits_for_exit = mode.eq_ignore_ascii_case("WaitForExit");
    let old = rivals::running(node.startd_pid);
    let way = match Vec::from_iter(old.iter().map(|it| it.kind))[..] {
        _ if was_interrupted => Way::Replace,
        [Kind::Stock] if monitor.is_stock() && !has_our_ads => Way::LeaveRunning,
        [Kind::Ours] if monitor.is_ours() && waits_for_exit && sends_same_ads(&old[0], monitor) => {
            Way::Restart
        }
        _ => Way::Replace,
    };
    // A periodic job that still runs is left alone, and one that has ended is started again.
    let other_mode = if waits_for_exit { "Periodic" } else { "WaitForExit" };
    let settings: &[_] = match way {
        Way::LeaveRunning => &[],
        Way::Restart => &[("PERIOD", "1")],
        Way::Replace => &[("MODE", other_mode), ("PERIOD", "300"), ("KILL", "false")],
    };
    let mark = fastrand::u64(..).to_string();
    passing.write(&drop_ins::passing_text(monitor, settings, &mark))?;
    let is_read = cron::setting(MARK).as_ref() == Some(&mark)
        && (way != Way::Replace || monitor.setting("MODE").as_deref() == Some(other_mode));
    if !is_read {
        passing.remove()?;
        bail!("HTCondor skips {}, or a later file overrides it", passing.path.display());
    }
    let first_half = with_passing_file(node, way, &old, &mark);
    passing.remove()?;
    let replaced_at = now();
    let second_half = reconfig(node, None);
    let stopped_at = first_half?;
    second_half?;
    if was_interrupted {
        // The startd may have had the other mode already, and then has dropped the old ads only
        // now. They leave the slots at the reconfig after that.
        reconfig(node, None)?;
    }
    Ok(if way == Way::Replace { replaced_at } else { stopped_at })
}

/// With another `-per-job`, the old monitor's ads would stay in the startd and never be renewed.
fn sends_same_ads(old: &Process, new: &Monitor) -> bool {
    let per_job = |words: &[String]| crate::cli::parse_words(words).ok().map(|cli| cli.per_job);
    old.arguments.get(1..).and_then(per_job) == per_job(&new.words())
}

/// Returns when the old monitor had ended.
fn with_passing_file(node: &Node, way: Way, old: &[Process], mark: &str) -> Result<UnixTime> {
    // The startd would kill ours outright, with no time to save the jobs' totals.
    let stop_ours =
        || old.iter().filter(|it| it.kind != Kind::Stock).for_each(|it| it.stop(WAIT_FOR_EXIT));
    if way == Way::Replace {
        stop_ours();
    }
    reconfig(node, Some(mark))?;
    stop_ours();
    let stopped_at = now();
    if way == Way::Restart {
        // The next reconfig brings back the longer wait.
        poll(WAIT_FOR_RESTART, || Ok(rivals::running(node.startd_pid).pop()))?;
    }
    Ok(stopped_at)
}

/// Returns once the startd holds the passing file with this mark, or none.
fn reconfig(node: &Node, mark: Option<&str>) -> Result<()> {
    node.reconfig()?;
    let has_read_it = || {
        let held = node.startd.holds(MARK).map_err(Error::msg)?;
        Ok((held.as_deref() == mark).then_some(()))
    };
    poll(WAIT_FOR_STARTD, has_read_it)?
        .context("the startd has not read the configuration again; see its StartLog")
}

fn now() -> UnixTime {
    let mut clock = Clock::default();
    os::read_clock(&mut clock);
    clock.unix()
}
