//! The optional state file, which carries job totals across a restart of the monitor.

use super::files::{AtomicFile, refuse_special};
use super::log::Log;
use super::naming::SavedNames;
use super::runtime::{Remembered, Runtime};
use crate::cli::Cli;
use crate::core::{Saved, saved_of_version_1};
use crate::htcondor::ads::SavedTags;
use crate::model::{BootTime, Bounds, DeviceId, DeviceState, JobKey, JobReport, Report};
use crate::os::{self, Startd};
use crate::tuning::polling::YOUNG_JOB;
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;
use std::time::SystemTime;

/// How often the state file is saved. A monitor that is killed loses what came after, though
/// never a peak.
const SAVE_EVERY: Duration = Duration::from_secs(30);
const SAVE_YOUNG_JOBS_EVERY: Duration = Duration::from_secs(5);

const VERSION: u64 = 2;
/// The startd runs its cron jobs in its log folder.
const DEFAULT_PATH: &str = ".condor_gpu_monitor.state";
/// A file that could not be replaced gets this date, which takes no room on a full disk.
const OUT_OF_DATE: SystemTime = SystemTime::UNIX_EPOCH;

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    version: u64,
    /// The boot and the startd that it holds for. Jobs and tags outlive neither. Simulated GPUs
    /// have a scope of their own, or they would be missed as lost.
    scope: String,
    accounts: Saved,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    names: Option<SavedNames>,
    tags: SavedTags,
}

impl State {
    pub fn parse(text: &str) -> Result<Self> {
        let mut state: serde_json::Value = serde_json::from_str(text)?;
        match state.get("version").and_then(serde_json::Value::as_u64) {
            Some(VERSION) => {}
            Some(1) => {
                let accounts = saved_of_version_1(state["accounts"].take())?;
                state["accounts"] = serde_json::to_value(accounts)?;
            }
            Some(other) => bail!("it has version {other}, and this program reads up to {VERSION}"),
            None => bail!("it has no version"),
        }
        Ok(serde_json::from_value(state)?)
    }

    pub fn split(self) -> (Remembered, SavedTags) {
        (Remembered { accounts: self.accounts, names: self.names }, self.tags)
    }
}

/// What a monitor that is killed must not lose. Any change in it is saved at once.
#[derive(Clone, Default, PartialEq)]
struct Essentials {
    peaks: Vec<(JobKey, Option<Bounds<u64>>)>,
    health: Vec<(DeviceId, DeviceState)>,
    tags: SavedTags,
}

pub struct StateFile {
    /// `None` if no file is kept.
    file: Option<AtomicFile>,
    scope: String,
    latest: Essentials,
    has_young_jobs: bool,
    saved: (BootTime, Essentials),
}

impl StateFile {
    pub fn new(cli: &Cli, startd: Option<&Startd>) -> Self {
        let default = (startd.is_some() && !cli.simulate).then_some(Path::new(DEFAULT_PATH));
        let path = cli.state_file.as_deref().or(default).filter(|path| *path != Path::new("none"));
        let (pid, stamp) = startd.map_or((0, 0), |startd| (startd.pid, startd.stamp()));
        let kind = if cli.simulate { " simulated" } else { "" };
        Self {
            file: path.map(AtomicFile::new),
            scope: format!("{} {pid} {stamp}{kind}", os::boot_id()),
            latest: Essentials::default(),
            has_young_jobs: false,
            saved: (os::boot_time(), Essentials::default()),
        }
    }

    pub fn load(&self, log: &mut Log) -> State {
        let state = self.file.as_ref().filter(|file| file.path.exists()).and_then(|file| {
            file.read()
                .map_err(Into::into)
                .and_then(|text| State::parse(&text))
                .map_err(|error| log.say(&format!("ignoring {}: {error}", file.path.display())))
                .ok()
        });
        match state {
            Some(state) if state.scope == self.scope && self.is_up_to_date() => state,
            // The last monitor may have seen a peak that the file lacks.
            Some(state) if state.scope == self.scope => {
                log.say("the state file could not be kept up to date, so running jobs start over");
                State { accounts: state.accounts.without_jobs(), ..state }
            }
            // A restart of the startd ends its jobs and its ads, but resets no GPU.
            Some(state) if hardware(&state.scope) == hardware(&self.scope) => {
                State { accounts: state.accounts.only_sick_cards(), ..State::default() }
            }
            _ => State::default(),
        }
    }

    /// Not if a failed write has marked it. Some disks allow no mark, so it must be writable too.
    fn is_up_to_date(&self) -> bool {
        self.file.as_ref().is_some_and(|file| {
            fs::metadata(&file.path).and_then(|it| it.modified()).is_ok_and(|at| at != OUT_OF_DATE)
                && file.read().and_then(|text| file.replace(&text)).is_ok()
        })
    }

    /// Leaves the file to another monitor.
    pub fn hand_over(&mut self) {
        self.file = None;
    }

    /// Why the file cannot be written.
    pub fn fault(&self) -> Option<String> {
        self.file.as_ref()?.fault.clone()
    }

    pub fn note_jobs(&mut self, jobs: &[JobReport], now: BootTime) {
        self.latest.peaks = jobs.iter().map(|job| (job.run.key, job.memory_bounds_mib)).collect();
        self.has_young_jobs = jobs.iter().any(|job| now.since(job.run.key.started) < YOUNG_JOB);
    }

    pub fn note_health(&mut self, report: &Report) {
        self.latest.health = report.gpus.iter().map(|gpu| (gpu.uuid.clone(), gpu.state)).collect();
    }

    pub fn save_if_due(&mut self, runtime: &mut Runtime, tags: SavedTags) {
        self.latest.tags = tags;
        let (saved_at, saved) = &self.saved;
        let period = if self.has_young_jobs { SAVE_YOUNG_JOBS_EVERY } else { SAVE_EVERY };
        if *saved != self.latest || runtime.clock.now.since(*saved_at) >= period {
            self.save(runtime, self.latest.tags.clone());
        }
    }

    pub fn save(&mut self, runtime: &mut Runtime, tags: SavedTags) {
        self.saved = (runtime.clock.now, self.latest.clone());
        let text = self.file.is_some().then(|| self.text(runtime, tags));
        if let (Some(file), Some(text)) = (&mut self.file, text)
            && !runtime.log.replace(file, &text)
        {
            let _ = refuse_special(&file.path)
                .and_then(|()| File::options().write(true).open(&file.path))
                .and_then(|file| file.set_modified(OUT_OF_DATE));
        }
    }

    pub fn text(&self, runtime: &Runtime, tags: SavedTags) -> String {
        let Remembered { accounts, names } = runtime.remember();
        let state = State { version: VERSION, scope: self.scope.clone(), accounts, names, tags };
        serde_json::to_string(&state).unwrap_or_default()
    }
}

/// The part of a scope that is not about the startd: the boot, and whether GPUs are simulated.
fn hardware(scope: &str) -> [Option<&str>; 2] {
    [0, 3].map(|word| scope.split(' ').nth(word))
}
