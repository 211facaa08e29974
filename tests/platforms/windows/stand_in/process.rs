//! A daemon or a job. It takes one command a line, and writes each reply, a number, to `C:\reply`.
//!
//! | Command | Effect | Reply |
//! |---|---|---|
//! | `spawn PROGRAM ARGUMENT...` | Starts a child that takes commands too | Its pid |
//! | `spawn-as PID PROGRAM ARGUMENT...` | The same, with the pid of a process that has ended | Its pid |
//! | `at PID COMMAND...` | Passes a command to such a child | The child's |
//! | `end PID` | Terminates that child alone, and lets go of its pid | 0 |
//! | `desktop` | Lets later cron jobs have a window | 0 |
//! | `cron PROGRAM NAME ARGUMENT...` | Starts a cron job | Its pid |
//! | `follow PID` | Copies a cron job's output to stdout from now on | 0 |
//! | `read PID BYTES` | Copies only so much | 0 |
//! | `waiting PID` | | The bytes in its pipe |
//! | `close PID` | Closes its pipe | 0 |
//! | `kill PID`, `break PID` | Terminates it, or sends it Ctrl-Break | 0 |
//! | `window PID` | | Its window, or 0 |
//! | `softkill PID` | Posts `WM_CLOSE` to that, as `condor_softkill` does | 0 |
//! | `wait PID` | Waits for it to end | Its exit code |

use crate::cron::{self, CronJob};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

#[link(name = "kernel32")]
unsafe extern "system" {
    safe fn GetCurrentThreadId() -> u32;
}

pub fn obey_stdin() {
    let mut children = BTreeMap::<u32, Child>::new();
    let mut cron_jobs = BTreeMap::<u32, CronJob>::new();
    for line in io::stdin().lines().map_while(Result::ok) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let number = |index: usize| words[index].parse::<u32>().unwrap();
        let mut adopt = |child: Child| {
            let pid = child.id();
            children.insert(pid, child);
            pid
        };
        let reply = match words[0] {
            "spawn" => adopt(spawn(&words[1..])),
            "spawn-as" => adopt(spawn_as(number(1), &words[2..])),
            "at" => {
                let mut stdin = children[&number(1)].stdin.as_ref().unwrap();
                stdin.write_all(format!("{}\n", words[2..].join(" ")).as_bytes()).unwrap();
                continue;
            }
            "end" => {
                end(children.remove(&number(1)).unwrap());
                0
            }
            "desktop" => {
                cron::prepare_desktop();
                0
            }
            "cron" => {
                let job = CronJob::start(words[1], &words[2..].join(" "));
                let pid = job.pid;
                cron_jobs.insert(pid, job);
                pid
            }
            verb => cron_jobs.get_mut(&number(1)).unwrap().obey(verb, || number(2)),
        };
        fs::write(r"C:\reply", format!("{reply}\n")).unwrap();
    }
    // An orphan's stdin closes with its parent.
    thread::sleep(Duration::from_secs(600));
}

fn spawn(words: &[&str]) -> Child {
    Command::new(words[0]).args(&words[1..]).stdin(Stdio::piped()).spawn().unwrap()
}

fn end(mut child: Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

/// Wine gives processes and threads their ids from one queue, to which free ones return. So threads
/// can go round it until the id in front of the wanted one has just been used.
fn spawn_as(pid: u32, words: &[&str]) -> Child {
    let (mut last, mut in_front) = (0, None);
    for _ in 0..20_000 {
        #[allow(clippy::redundant_closure, reason = "a foreign function is no `FnOnce`")]
        let id = thread::spawn(|| GetCurrentThreadId()).join().unwrap();
        if id == pid {
            in_front = Some(last);
        } else if Some(id) == in_front {
            let child = spawn(words);
            if child.id() == pid {
                return child;
            }
            end(child);
        }
        last = id;
    }
    panic!("pid {pid} is not given out again");
}
