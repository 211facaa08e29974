//! Another program, whose output is collected without ever waiting for it.

use super::WaitSet;
use super::system::children::{Family, Inbox};
use std::io::{self, ErrorKind, Read};
use std::process::{Child, Command, Stdio};

/// The output of any of HTCondor's tools for one node is far shorter.
const LONGEST_OUTPUT: usize = 4 << 20;

/// Lines end in `\n` on either system.
pub struct Finished {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

pub struct Subprocess {
    child: Child,
    family: Family,
    /// Stdout and stderr: the pipe until it ends, and what has come from it.
    outputs: [(Option<Inbox>, Vec<u8>); 2],
}

impl Subprocess {
    pub fn start(mut command: Command) -> io::Result<Self> {
        let ((stdout, to_stdout), (stderr, to_stderr)) = (io::pipe()?, io::pipe()?);
        let outputs = [Inbox::new(stdout)?, Inbox::new(stderr)?].map(|it| (Some(it), Vec::new()));
        command.stdin(Stdio::null()).stdout(to_stdout).stderr(to_stderr);
        let (child, family) = Family::spawn(&mut command)?;
        Ok(Self { child, family, outputs })
    }

    pub fn wake_in<'a>(&'a self, set: &mut WaitSet<'a>) {
        self.outputs.iter().flat_map(|(pipe, _)| pipe).for_each(|pipe| pipe.wake_in(set));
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
                let result = (&*pipe).take(room).read_to_end(bytes);
                !result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
            });
        }
        let status = self.is_exiting().then(|| self.child.try_wait().ok()?)??;
        let text =
            |(_, bytes): &(_, Vec<u8>)| String::from_utf8_lossy(bytes).trim().replace("\r\n", "\n");
        let [stdout, stderr] = self.outputs.each_ref().map(text);
        Some(Finished { succeeded: status.success(), stdout, stderr })
    }

    /// Kills it and whatever it has started. It still has to be collected.
    pub fn kill(&mut self) {
        // It is reaped only once its output has ended, so until then its pid is still its own.
        if !self.is_exiting() || matches!(self.child.try_wait(), Ok(None)) {
            self.family.kill();
        }
        self.outputs.iter_mut().for_each(|(pipe, _)| *pipe = None);
    }
}

impl Drop for Subprocess {
    fn drop(&mut self) {
        self.kill();
    }
}
