//! The monitor under test: running it, and keeping its reports and its raw readings.

use crate::model::{BootTime, CardReading, DeviceId, DeviceReading, Reply, one_line};
use crate::os::boot_time;
use crate::tuning::workers::INIT_TIMEOUT;
use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

const NAME: &str = "condor_gpu_monitor";
/// It then polls as it does under a startd.
const OPTIONS: [&str; 8] =
    ["--json", "--verbose", "--interval", "1s", "--state-file", "none", "--backend", "nvml"];
/// The monitor reports each second whatever the driver does, so this is no matter of slowness.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// The part of a `-json` report that the check reads.
#[derive(Deserialize)]
pub struct Report {
    #[serde(skip, default = "boot_time")]
    pub received: BootTime,
    pub interval_seconds: f64,
    pub status: String,
    pub reason: Option<String>,
    pub gpus: Vec<Gpu>,
}

#[derive(Clone, Deserialize)]
pub struct Gpu {
    pub id: String,
    pub uuid: DeviceId,
    pub card_uuid: DeviceId,
    pub cuda_ordinal: Option<u32>,
    pub name: String,
    pub state: String,
    pub usage: Option<f64>,
    pub busy_seconds: Option<f64>,
    pub memory_mib: Option<u64>,
    pub usage_source: Option<String>,
    pub memory_source: Option<String>,
    pub energy_source: Option<String>,
    pub missing: BTreeMap<String, String>,
    pub users: Vec<User>,
}

#[derive(Clone, Deserialize)]
pub struct User {
    pub slot: Option<String>,
    pub pid: Option<u32>,
    pub usage: Option<f64>,
    pub memory_mib: Option<u64>,
}

impl Report {
    pub fn gpu(&self, uuid: &DeviceId) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.uuid == *uuid)
    }
}

impl Gpu {
    pub fn user(&self, pid: u32) -> Option<&User> {
        self.users.iter().find(|user| user.pid == Some(pid))
    }
}

enum Heard {
    Report(serde_json::Result<Report>),
    Logged(String),
}

pub struct Monitor {
    program: PathBuf,
    pub options: Vec<String>,
    child: Child,
    heard: Receiver<Heard>,
    last_logged: String,
    pub reports: Vec<Report>,
    pub replies: Vec<Reply>,
}

impl Monitor {
    pub fn start(program: Option<&Path>, more_options: &[String]) -> Result<Self> {
        let beside = std::env::current_exe()?.with_file_name(NAME);
        let usual = if beside.exists() { beside } else { PathBuf::from(NAME) };
        let options = OPTIONS.map(String::from).into_iter().chain(more_options.iter().cloned());
        Self::run(program.map_or(usual, Path::to_owned), options.collect())
    }

    /// A new monitor like this one, which has heard nothing yet.
    pub fn successor(&self) -> Result<Self> {
        Self::run(self.program.clone(), self.options.clone())
    }

    fn run(program: PathBuf, options: Vec<String>) -> Result<Self> {
        // If we are killed, its closed stdout ends it. The group is for a script that wraps it.
        let mut child = Command::new(&program)
            .args(&options)
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run the monitor {program:?}; see -monitor"))?;
        let (sender, heard) = channel();
        let report = |line: String| Heard::Report(serde_json::from_str(&line));
        forward(child.stdout.take().context("no stdout")?, sender.clone(), report);
        forward(child.stderr.take().context("no stderr")?, sender, Heard::Logged);
        let (last_logged, reports, replies) = Default::default();
        Ok(Self { program, options, child, heard, last_logged, reports, replies })
    }

    /// Waits until NVML and CUDA have both answered it.
    pub fn await_start(&mut self) -> Result<()> {
        let deadline = self.next_report()? + INIT_TIMEOUT;
        while !self.has_started() && self.next_report()? < deadline {}
        Ok(())
    }

    fn has_started(&self) -> bool {
        let status = self.reports.last().map(|report| report.status.as_str());
        let has_ordinals = self.replies.iter().any(|reply| matches!(reply, Reply::Ordinals(_)));
        status == Some("failed") || (status != Some("starting") && has_ordinals)
    }

    /// Ends it, and waits for its workers, which share its stderr.
    pub fn stop(&mut self) -> Result<()> {
        self.kill();
        loop {
            match self.heard.recv_timeout(LONGEST_SILENCE) {
                Ok(_) => {}
                Err(RecvTimeoutError::Timeout) => bail!("a worker of the monitor does not end"),
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    }

    /// Its workers die with it. It is never reaped, so its pid cannot have become another's.
    fn kill(&self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for the next report, and says when it came.
    pub fn next_report(&mut self) -> Result<BootTime> {
        let deadline = boot_time() + LONGEST_SILENCE;
        loop {
            match self.heard.recv_timeout(deadline.since(boot_time())) {
                Ok(Heard::Report(report)) => {
                    let report = report.context("cannot read the monitor's report")?;
                    let received = report.received;
                    self.reports.push(report);
                    return Ok(received);
                }
                Ok(Heard::Logged(line)) => match reply_in(&line) {
                    Some(reply) => self.replies.push(reply),
                    None => self.last_logged = one_line(&line),
                },
                Err(RecvTimeoutError::Timeout) => bail!("the monitor has stopped reporting"),
                Err(_) => bail!("the monitor has ended, and last logged {:?}", self.last_logged),
            }
        }
    }

    /// Each reading of the device, with that of its card.
    pub fn readings(
        &self,
        uuid: &DeviceId,
    ) -> impl Iterator<Item = (&CardReading, &DeviceReading)> {
        self.replies.iter().filter_map(move |reply| {
            let Reply::Card(Ok(card)) = reply else { return None };
            Some((&**card, card.devices.iter().find(|device| device.ids.contains(uuid))?))
        })
    }

    /// Each list of the device's processes that the driver gave, with its time.
    pub fn lists(&self, uuid: &DeviceId) -> impl Iterator<Item = (BootTime, BTreeSet<u32>)> {
        self.readings(uuid).flat_map(|(_, device)| device.looks()).filter_map(|look| {
            let list = look.processes.as_ref()?.as_ref().ok()?;
            Some((look.at, list.iter().map(|process| process.pid).collect()))
        })
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.kill();
    }
}

/// `-verbose` logs a reply as `<time> worker <number>: <JSON>`.
fn reply_in(line: &str) -> Option<Reply> {
    serde_json::from_str(line.split_once(" worker ")?.1.split_once(": ")?.1).ok()
}

/// Reads a pipe in a thread of its own, since the monitor drops what it has no room to log.
fn forward(pipe: impl Read + Send + 'static, to: Sender<Heard>, parse: fn(String) -> Heard) {
    std::thread::spawn(move || {
        let mut lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
        lines.try_for_each(|line| to.send(parse(String::from_utf8_lossy(&line).into_owned())).ok())
    });
}
