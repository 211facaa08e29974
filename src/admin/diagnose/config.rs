//! The checks of the monitor that HTCondor's configuration names.

use super::Checks;
use crate::admin::configured::{self, Flaw, SWITCH};
use crate::daemon::files::refuse_special;
use crate::htcondor::config::{self, Config};
use crate::htcondor::cron::{Monitor, setting};
use crate::htcondor::drop_ins::{DropIns, MARK};
use crate::htcondor::local_startd::LocalStartd;
use crate::htcondor::{Client, items};
use crate::os::User;
use crate::os::advice::{SHIPPED_FILE, WHO_CAN_TRY_FILES};
use std::io;
use std::path::{Path, PathBuf};

/// Those of the shipped configuration, beyond the stock monitor's two.
const MORE_METRICS: [&str; 10] = [
    "PEAK:GPUsEnergy",
    "PEAK:GPUsPerDevice",
    "PEAK:GPUsTimeline",
    "PEAK:GPUsCompute",
    "PEAK:GPUsBandwidth",
    "PEAK:GPUsTensor",
    "PEAK:GPUsStalled",
    "PEAK:GPUsHeld",
    "PEAK:GPUsMemoryCapacity",
    "PEAK:GPUsJobStart",
];

/// Returns the configured monitor, if it is one that can send our ads.
pub fn check(checks: &mut Checks, startd: Option<&LocalStartd>) -> Option<Monitor> {
    let files = DropIns::find();
    let log_folder = PathBuf::from(setting("LOG").unwrap_or_default());
    let user = User::owning(startd.map_or(&log_folder, |startd| &startd.address_file));
    unfinished_switch(checks, files.as_ref(), startd);
    resources(checks);
    let monitor = usable_monitor(files.as_ref(), user.as_ref())
        .map_err(|flaw| checks.fail("config", &flaw.detail, &flaw.fix))
        .ok()?;
    metrics(checks, &monitor);
    let folder = log_folder.join(monitor.setting("CWD").unwrap_or_default());
    output_files(checks, &monitor, &folder, user.as_ref());
    Some(monitor)
}

fn usable_monitor(files: Option<&DropIns>, user: Option<&User>) -> Result<Monitor, Flaw> {
    let then_switch = |flaw: Flaw| Flaw { fix: format!("{}, then run {SWITCH}", flaw.fix), ..flaw };
    let monitor = configured::the_monitor().map_err(then_switch)?;
    if monitor.is_stock() {
        let detail = format!("the stock monitor is configured: {}", monitor.program);
        return Err(match files.map(|files| &files.stock.path).filter(|path| path.exists()) {
            Some(path) => {
                Flaw { detail, fix: format!("run {SWITCH}, which removes {}", path.display()) }
            }
            None => then_switch(Flaw { detail, fix: configured::set_the_program(&monitor) }),
        });
    }
    configured::can_start(&monitor, user).map_err(then_switch)?;
    Ok(monitor)
}

fn unfinished_switch(checks: &mut Checks, files: Option<&DropIns>, startd: Option<&LocalStartd>) {
    let file = files.map(|files| &files.passing.path).filter(|path| path.exists());
    let sign = match file {
        Some(path) => format!("{} is still there", path.display()),
        None if startd.is_some_and(|startd| matches!(startd.holds(MARK), Ok(Some(_)))) => {
            "the startd still has its settings".to_owned()
        }
        None => return,
    };
    let detail = format!("a switch is under way, or was killed: {sign}");
    checks.warn("switch", &detail, &format!("run {SWITCH}"));
}

fn resources(checks: &mut Checks) {
    let dump = Client::default().wait_for(config::QUESTION).unwrap_or_default();
    if let Some(detail) = Config::parse(&dump).misnamed_gpus {
        let fix = "call the resource GPUs; the startd reads its resources only when it starts";
        checks.fail("resource", &detail, fix);
    }
}

fn metrics(checks: &mut Checks, monitor: &Monitor) {
    let detail = format!("the startd is set to run {} as {}", monitor.program, monitor.name);
    let knob = monitor.knob("METRICS");
    let fix = format!("set {knob} as {SHIPPED_FILE} does, then run {SWITCH}");
    let copied = setting("STARTD_JOB_ATTRS").unwrap_or_default();
    if !(monitor.has_metric("SUM:GPUs") && monitor.has_metric("PEAK:GPUsMemory")) {
        checks.fail("config", &format!("{detail}, but jobs get no usage or no memory"), &fix);
    } else if let Some(metric) = MORE_METRICS.iter().find(|it| !monitor.has_metric(it)) {
        checks.warn(
            "config",
            &format!("{detail}, but without {metric} jobs lack some figures"),
            &fix,
        );
    } else if !items(&copied).any(|name| name.eq_ignore_ascii_case("JobCurrentStartDate")) {
        let detail = format!("{detail}, but a job's runs are told apart by this node's clock");
        let fix = "add JobCurrentStartDate to STARTD_JOB_ATTRS, and run condor_reconfig";
        checks.warn("config", &detail, fix);
    } else {
        checks.pass("config", &detail);
    }
}

/// The monitor runs in `folder`, as `user`.
fn output_files(checks: &mut Checks, monitor: &Monitor, folder: &Path, user: Option<&User>) {
    let Ok(cli) = crate::cli::parse_words(&monitor.words()) else { return };
    for (option, path, appends) in [("-log", cli.log, true), ("-prometheus", cli.prometheus, false)]
    {
        let Some(path) = path.map(|path| folder.join(path)) else { continue };
        let name = path.display();
        match user.map(|user| try_writing(user, &path, appends)) {
            None => checks.skip("files", &format!("{WHO_CAN_TRY_FILES} {name}")),
            Some(Ok(())) => checks.pass("files", &format!("the monitor can write {name}")),
            Some(Err(error)) => checks.warn(
                "files",
                &format!("the monitor cannot write {name}: {error}"),
                &format!(
                    "let its user write to that file and its folder, or change {option} in {}",
                    monitor.knob("ARGS")
                ),
            ),
        }
    }
}

/// Even a file that is appended to needs its folder, as it is renamed when it is full.
fn try_writing(user: &User, path: &Path, appends: bool) -> io::Result<()> {
    refuse_special(path)?;
    user.may_write(&path.with_file_name("."))?;
    if appends && path.exists() { user.may_write(path) } else { Ok(()) }
}
