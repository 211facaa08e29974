//! This program run again as a child, to call a driver. The two talk in lines of JSON over the
//! child's stdin, since a driver may print on stdout.

use crate::model::Probe;
use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Serialize, de::DeserializeOwned};
use std::io::{BufRead, BufReader, ErrorKind, Write, stdin};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::{net::UnixStream, process::CommandExt};
use std::process::{Command, Stdio};

pub struct Child {
    /// What messages call it.
    name: &'static str,
    process: std::process::Child,
    channel: BufReader<UnixStream>,
    /// What has come of the next answer.
    line: Vec<u8>,
}

impl Child {
    /// `flag` is its one argument.
    pub fn start(name: &'static str, flag: &str, environment: &[(&str, &str)]) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("condor_gpu_monitor_check").arg(flag).envs(environment.iter().copied());
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        let process = command.spawn().with_context(|| format!("cannot start {name}"))?;
        Ok(Self { name, process, channel: BufReader::new(ours), line: Vec::new() })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn order(&self, order: &impl Serialize) -> Result<()> {
        send(self.channel.get_ref(), order).map_err(|_| self.gone())
    }

    /// `None` until it has come.
    pub fn answer<T: DeserializeOwned>(&mut self) -> Result<Option<Probe<T>>> {
        match self.channel.read_until(b'\n', &mut self.line) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            Ok(_) if self.line.ends_with(b"\n") => {}
            _ => bail!(self.gone()),
        }
        Ok(Some(serde_json::from_slice(&std::mem::take(&mut self.line))?))
    }

    fn gone(&self) -> anyhow::Error {
        anyhow!("{} has crashed or was killed", self.name)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // It is not waited for, since a driver can hold a process beyond SIGKILL.
        let _ = self.process.kill();
    }
}

/// The check, as its child sees it.
pub struct Parent(BufReader<UnixStream>);

impl Parent {
    pub fn connect() -> Result<Self> {
        // If the check died before this call, the first answer to it ends us instead.
        set_parent_process_death_signal(Some(Signal::KILL))?;
        Ok(Self(BufReader::new(stdin().as_fd().try_clone_to_owned()?.into())))
    }

    /// An error once the check has gone.
    pub fn order<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }

    pub fn answer(&self, answer: Probe<impl Serialize>) -> Result<()> {
        send(self.0.get_ref(), &answer)
    }
}

fn send(mut channel: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(channel.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}
