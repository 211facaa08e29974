//! Another program, whose output is collected without ever waiting for it.

use super::wait::WaitSet;
use rustix::event::PollFlags;
use rustix::process::{Pid, Signal, kill_process_group};
use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// The output of any of HTCondor's tools for one node is far shorter.
const LONGEST_OUTPUT: usize = 4 << 20;

pub struct Finished {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

pub struct Subprocess {
    child: Child,
    /// Stdout and stderr: the pipe until it ends, and what has come from it.
    outputs: [(Option<PipeReader>, Vec<u8>); 2],
}

impl Subprocess {
    pub fn start(mut command: Command) -> io::Result<Self> {
        let ((stdout, to_stdout), (stderr, to_stderr)) = (io::pipe()?, io::pipe()?);
        for pipe in [&stdout, &stderr] {
            rustix::io::ioctl_fionbio(pipe, true)?;
        }
        command.stdin(Stdio::null()).stdout(to_stdout).stderr(to_stderr).process_group(0);
        let outputs = [stdout, stderr].map(|pipe| (Some(pipe), Vec::new()));
        Ok(Self { child: command.spawn()?, outputs })
    }

    pub fn wake_in<'a>(&'a self, set: &mut WaitSet<'a>) {
        for pipe in self.outputs.iter().flat_map(|(pipe, _)| pipe) {
            set.add(pipe.as_fd(), PollFlags::IN);
        }
    }

    /// Whether it has closed its output, so that nothing will wake us when it exits.
    pub fn is_exiting(&self) -> bool {
        self.outputs.iter().all(|(pipe, _)| pipe.is_none())
    }

    /// Reads what has come, and returns all of it once the program has ended.
    pub fn collect(&mut self) -> Option<Finished> {
        for (pipe, bytes) in &mut self.outputs {
            let room = LONGEST_OUTPUT.saturating_sub(bytes.len()) as u64;
            pipe.take_if(|pipe| {
                let result = pipe.take(room).read_to_end(bytes);
                !result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
            });
        }
        let status = self.is_exiting().then(|| self.child.try_wait().ok()?)??;
        let text = |(_, bytes): &(_, Vec<u8>)| String::from_utf8_lossy(bytes).trim().to_owned();
        let [stdout, stderr] = self.outputs.each_ref().map(text);
        Some(Finished { succeeded: status.success(), stdout, stderr })
    }

    /// Kills it and whatever it has started. It still has to be collected.
    pub fn kill(&mut self) {
        // It is reaped only once its output has ended, so until then its pid is still its own.
        if !self.is_exiting() || matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        self.outputs.iter_mut().for_each(|(pipe, _)| *pipe = None);
    }
}

impl Drop for Subprocess {
    fn drop(&mut self) {
        self.kill();
    }
}
