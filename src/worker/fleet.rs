//! The monitor's side: spawn workers, talk to them and reap them, never blocking on any.

use super::{FLAG, Task};
use crate::backend::HIDING_VARIABLES;
use crate::model::{Fault, FaultKind, Probe, Reply, Request, WorkerId};
use crate::os::{self, WaitSet, worker::Channel};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::process::{Child, Stdio};

/// More than this in one reply means that the worker is broken.
const LONGEST_REPLY: usize = 16 << 20;

pub enum Heard {
    Reply(Reply),
    /// The worker is of no more use: it crashed, was killed by someone else, or spoke nonsense.
    Ended(Fault),
    /// Its process is gone.
    Reaped,
}

struct Worker {
    child: Child,
    channel: Channel,
    unread: Vec<u8>,
    /// A worker speaks before it loads a driver.
    has_spoken: bool,
}

#[derive(Default)]
pub struct Fleet {
    workers: BTreeMap<WorkerId, Worker>,
    /// Killed, but perhaps stuck in the kernel.
    dying: BTreeMap<WorkerId, Child>,
}

impl Fleet {
    /// What a driver prints goes to our stderr if `verbose`, and never to our stdout.
    pub fn spawn(&mut self, id: WorkerId, task: Task, verbose: bool) -> Probe<()> {
        let worker = Worker::spawn(task, verbose)
            .map_err(|error| cannot_start(&os::worker::explain(&error)))?;
        self.workers.insert(id, worker);
        Ok(())
    }

    /// A worker that cannot take this has ended or hung, and is found out as such.
    pub fn ask(&mut self, id: WorkerId, request: &Request) {
        if let (Some(worker), Ok(mut line)) =
            (self.workers.get_mut(&id), serde_json::to_vec(request))
        {
            line.push(b'\n');
            let _ = worker.channel.write_all(&line);
        }
    }

    /// Returns false if the worker never started, so that there is nothing to reap.
    pub fn kill(&mut self, id: WorkerId) -> bool {
        let Some(mut worker) = self.workers.remove(&id) else { return false };
        let _ = worker.child.kill();
        self.dying.insert(id, worker.child);
        true
    }

    pub fn wake_in<'a>(&'a self, set: &mut WaitSet<'a>) {
        self.workers.values().for_each(|worker| os::worker::wake_on_message(&worker.channel, set));
    }

    /// Everything that has happened since the last call.
    pub fn listen(&mut self) -> Vec<(WorkerId, Heard)> {
        let mut heard = Vec::new();
        for (&id, worker) in &mut self.workers {
            if !worker.read(|reply| heard.push((id, Heard::Reply(reply)))) {
                let fault = match worker.has_spoken {
                    true => Fault::new(FaultKind::Crashed, "the worker crashed or was killed"),
                    false => cannot_start("this program ended as soon as it was executed"),
                };
                heard.push((id, Heard::Ended(fault)));
            }
        }
        self.dying.retain(|&id, child| {
            let stuck = matches!(child.try_wait(), Ok(None));
            heard.extend((!stuck).then_some((id, Heard::Reaped)));
            stuck
        });
        heard
    }
}

fn cannot_start(why: &str) -> Fault {
    Fault::new(FaultKind::Host, format!("cannot start a worker: {why}"))
}

impl Worker {
    fn spawn(task: Task, verbose: bool) -> io::Result<Self> {
        let task = serde_json::to_string(&task)?;
        let chatter = || if verbose { Stdio::from(io::stderr()) } else { Stdio::null() };
        let (child, channel) = os::worker::spawn(|command| {
            command.args([FLAG, &task]).stdout(chatter()).stderr(chatter());
            for variable in HIDING_VARIABLES {
                command.env_remove(variable);
            }
        })?;
        Ok(Self { child, channel, unread: Vec::new(), has_spoken: false })
    }

    /// Returns false once the worker has ended.
    fn read(&mut self, mut deliver: impl FnMut(Reply)) -> bool {
        let room = LONGEST_REPLY.saturating_sub(self.unread.len()) as u64;
        let result = (&self.channel).take(room).read_to_end(&mut self.unread);
        let whole = self.unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        self.has_spoken |= whole > 0;
        for reply in serde_json::Deserializer::from_slice(&self.unread[..whole]).into_iter() {
            match reply {
                Ok(reply) => deliver(reply),
                Err(_) => return false,
            }
        }
        self.unread.drain(..whole);
        result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        for worker in self.workers.values_mut() {
            let _ = worker.child.kill();
        }
    }
}
