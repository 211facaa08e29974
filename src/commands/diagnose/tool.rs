//! Runs one of HTCondor's tools, with a deadline.

use rustix::process::{Pid, Signal, kill_process_group};
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

const DEADLINE: Duration = Duration::from_secs(10);

pub enum Failure {
    NotInstalled,
    /// It ran and said no, in these words.
    Refused(String),
    Broken(String),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Failure::NotInstalled => f.write_str("not found"),
            Failure::Refused(text) | Failure::Broken(text) => f.write_str(text),
        }
    }
}

/// The tool's stdout, trimmed.
pub fn run(program: &str, arguments: &[&str]) -> Result<String, Failure> {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.process_group(0).spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => Failure::NotInstalled,
        _ => Failure::Broken(format!("{program}: {error}")),
    })?;
    let group = Pid::from_child(&child);
    let (send, receive) = std::sync::mpsc::channel();
    std::thread::spawn(move || send.send(child.wait_with_output()));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    match receive.recv_timeout(DEADLINE) {
        Ok(Ok(output)) if output.status.success() => Ok(text(&output.stdout)),
        Ok(Ok(output)) => Err(Failure::Refused(format!(
            "{program}: {}",
            text(&[output.stderr, output.stdout].concat())
        ))),
        Ok(Err(error)) => Err(Failure::Broken(format!("{program}: {error}"))),
        Err(_) => {
            let _ = kill_process_group(group, Signal::KILL);
            Err(Failure::Broken(format!(
                "{program} did not answer within {} s",
                DEADLINE.as_secs()
            )))
        }
    }
}
