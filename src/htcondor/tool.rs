//! Runs one of HTCondor's tools, with a deadline.

use crate::model::{BootTime, one_line};
use crate::os::{self, Finished, Subprocess, WaitSet};
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

/// A tool that has not finished by then is killed.
const TOOL_DEADLINE: Duration = Duration::from_secs(10);

/// How often a tool that has closed its output is checked for having exited.
const EXIT_CHECK: Duration = Duration::from_millis(5);

#[derive(Clone, Debug)]
pub struct Failure {
    pub not_installed: bool,
    text: String,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&one_line(&self.text))
    }
}

impl Failure {
    pub fn new(text: impl Into<String>) -> Self {
        Self { not_installed: false, text: text.into() }
    }
}

pub struct Tool {
    name: String,
    process: Subprocess,
    deadline: BootTime,
}

impl Tool {
    /// `folder` is that of our startd's tools.
    pub fn start(name: &str, arguments: &[&str], folder: Option<&Path>) -> Result<Self, Failure> {
        let mut command = os::tool_command(name, folder);
        command.args(arguments);
        match Subprocess::start(command) {
            Ok(process) => Ok(Self {
                name: name.to_owned(),
                process,
                deadline: os::boot_time() + TOOL_DEADLINE,
            }),
            Err(error) => Err(Failure {
                not_installed: error.kind() == ErrorKind::NotFound,
                text: format!("cannot run {name}: {error}"),
            }),
        }
    }

    /// Adds its output to `set`, and returns when to call `outcome` at the latest.
    pub fn wake_in<'a>(&'a self, set: &mut WaitSet<'a>, now: BootTime) -> BootTime {
        self.process.wake_in(set);
        match (self.process.is_exiting(), now < self.deadline) {
            (false, _) => self.deadline,
            (true, true) => now + EXIT_CHECK,
            // It has been killed, but may be stuck in the kernel for long.
            (true, false) => now + EXIT_CHECK.max(now.since(self.deadline)),
        }
    }

    /// Its stdout, trimmed, once it has ended.
    pub fn outcome(&mut self, now: BootTime) -> Option<Result<String, Failure>> {
        let overdue = now >= self.deadline;
        let finished = self.process.collect();
        if overdue {
            self.process.kill();
        }
        let Finished { succeeded, stdout, stderr } = finished?;
        Some(match (succeeded, overdue) {
            (true, _) => Ok(stdout),
            (false, true) => Err(self.timed_out()),
            (false, false) => Err(Failure::new(format!("{}: {stderr}{stdout}", self.name))),
        })
    }

    /// Waits for its outcome.
    pub fn finish(mut self) -> Result<String, Failure> {
        loop {
            let now = os::boot_time();
            match self.outcome(now) {
                Some(outcome) => return outcome,
                None if now >= self.deadline => return Err(self.timed_out()),
                None => {}
            }
            let mut set = WaitSet::default();
            let until = self.wake_in(&mut set, now);
            set.wait(until.since(now));
        }
    }

    fn timed_out(&self) -> Failure {
        Failure::new(format!("{} did not answer within {} s", self.name, TOOL_DEADLINE.as_secs()))
    }
}
