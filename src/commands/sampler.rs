//! Connects the pure monitor to the clock, the workers and `/proc`. Every mode runs on it.

use super::log::Log;
use crate::cli::{BackendChoice, Cli, Switch};
use crate::model::*;
use crate::monitor::{Action, Limits, Monitor, Settings, Timing};
use crate::slots::{Procfs, STARTD, Tracer};
use crate::worker::{Fleet, Heard, boot_time};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The time between polls, and between readings of power, unless reports come faster.
const POLL: Seconds = 1.0;
const POWER_PERIOD: Seconds = 10.0;
/// The first poll comes after this part of a period, so that the first report can follow it.
pub const FIRST_POLL: f64 = 0.7;
/// A poll's replies are left to gather for this part of a period, and are then read at one waking.
pub const GATHER: f64 = 0.1;
/// The time between polls while nothing changes, and how long a change suspends that.
const RESTING_POLL: Seconds = 5.0;
const ALERT_FOR: Seconds = 10.0;
/// The poll period of the modes that measure once.
const BRIEF_POLL: Seconds = 0.25;

pub fn unix_time() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

pub fn procfs() -> Procfs {
    Procfs { root: "/proc".into(), ticks_per_second: rustix::param::clock_ticks_per_second() }
}

/// The startd that runs us, directly or through a wrapper script.
pub fn our_startd(proc: &Procfs) -> Option<u32> {
    let ancestors = proc.lineage(proc.stat(std::process::id())?);
    let above = ancestors.iter().take_while(|ancestor| ancestor.name != "condor_starter");
    above.take(4).find(|ancestor| ancestor.name == STARTD).map(|startd| startd.pid).or_else(|| {
        // With hidepid the startd is the first ancestor that we cannot see.
        let pid = daemon_above()?;
        (ancestors.last()?.parent == pid).then_some(pid)
    })
}

/// The pid of the HTCondor daemon that our environment comes from.
pub fn daemon_above() -> Option<u32> {
    std::env::var("CONDOR_INHERIT").ok()?.split(' ').next()?.parse().ok()
}

pub struct Sampler {
    pub monitor: Monitor,
    pub tracer: Tracer,
    pub clock: Clock,
    pub log: Log,
    /// The longest time between polls.
    pub period: Seconds,
    /// The longest that each driver call has taken, by card, if calls are traced.
    pub call_times: BTreeMap<String, BTreeMap<String, Seconds>>,
    /// Whether nobody needs figures within the second, so that wakings can be saved.
    pub can_wait: bool,
    fleet: Fleet,
    backend: Backend,
    task: Task,
    tracing_processes: bool,
    verbose: bool,
    pause_file: Option<PathBuf>,
    /// Whether the options allow for `RESTING_POLL`, and whether it is in use.
    may_rest: bool,
    resting: bool,
    alert_until: Seconds,
    first_poll: Seconds,
    next_poll: Seconds,
    gathering_until: Seconds,
    /// When the supervisor next has something to do, and when we last meant to wake.
    deadline: Seconds,
    alarm: Seconds,
}

impl Sampler {
    pub fn new(cli: &Cli, startd: Option<u32>) -> Self {
        let brief = cli.once || cli.diagnose;
        let interval = if brief { BRIEF_POLL } else { cli.interval };
        let backend = match cli.backend {
            _ if cli.simulate => Backend::Simulated,
            BackendChoice::Cuda => Backend::Cuda,
            BackendChoice::Auto | BackendChoice::Nvml => Backend::Nvml,
        };
        let never = Limits { min: f64::INFINITY, max: f64::INFINITY };
        let timing = Timing {
            retry: if brief { never } else { Limits { min: cli.retry_min, max: cli.retry_max } },
            call_timeout: cli.call_timeout.unwrap_or(if brief { 5.0 } else { 20.0 }),
            init_timeout: cli.init_timeout.unwrap_or(if brief { 45.0 } else { 120.0 }),
            rescan: cli.rescan,
        };
        let tracer = Tracer::new(procfs(), startd);
        let per_job = cli.per_job == Switch::On;
        let obstacle = if per_job { tracer.obstacle() } else { Some("-per-job is off") };
        let settings = Settings {
            timing,
            recent: cli.recent,
            per_job,
            no_attribution: obstacle.map(str::to_owned),
            list_users: cli.table || cli.json || cli.diagnose,
            list_through_cuda: backend == Backend::Nvml && cli.backend == BackendChoice::Auto,
        };
        let (now, period) = (boot_time(), POLL.min(interval));
        let power_period = POWER_PERIOD.min(interval);
        let mut sampler = Self {
            monitor: Monitor::new(settings, now, fastrand::u64(..)),
            tracer,
            clock: Clock::default(),
            log: Log::new(cli.log.clone(), startd.is_some() || !cli.verbose),
            period,
            call_times: BTreeMap::new(),
            can_wait: false,
            fleet: Fleet::default(),
            backend,
            task: Task::Sample { backend, power_period, trace: cli.verbose || cli.diagnose },
            tracing_processes: obstacle.is_none(),
            verbose: cli.verbose,
            pause_file: cli.pause_file.clone(),
            may_rest: interval % RESTING_POLL == 0.0,
            resting: false,
            alert_until: now,
            first_poll: now + FIRST_POLL * period,
            next_poll: now + FIRST_POLL * period,
            gathering_until: now,
            deadline: now,
            alarm: now,
        };
        sampler.read_clock();
        sampler
    }

    fn read_clock(&mut self) -> Seconds {
        self.clock.set(boot_time(), unix_time());
        self.clock.now
    }

    /// Does whatever is due. Returns whether a reading came in.
    pub fn step(&mut self) -> bool {
        let now = self.read_clock();
        if now - self.alarm > POLL {
            self.monitor.supervisor.excuse(now - self.alarm);
        }
        let pause = self.pause_file.as_ref().is_some_and(|path| path.symlink_metadata().is_ok());
        if pause != self.monitor.supervisor.paused {
            self.monitor.set_paused(pause);
        }
        let read = self.listen(now);
        if now >= self.next_poll {
            self.poll(now);
        }
        self.deadline = self.monitor.supervisor.tick(now);
        self.act(now);
        read
    }

    fn poll(&mut self, now: Seconds) {
        let period = self.monitor.poll_period(self.period);
        let lazy = self.can_wait && now >= self.alert_until && self.monitor.supervisor.is_calm();
        let rest = lazy && self.may_rest && self.monitor.rings_outlast(RESTING_POLL);
        // Polls keep to a grid, so that one comes just before each report.
        let step = if rest { RESTING_POLL } else { period };
        self.next_poll =
            self.first_poll + step * (((now - self.first_poll) / step + 1e-6).floor() + 1.0);
        let polled = self.next_poll - step;
        let gathered = if now - polled < period { polled } else { now } + period * GATHER;
        self.gathering_until = if lazy && !rest { self.next_poll } else { gathered };
        self.resting = rest;
        self.monitor.poll(now, rest);
    }

    /// A worker has seen a change: polls come every second again, the first at once.
    pub fn alert(&mut self) {
        self.alert_until = self.clock.now + ALERT_FOR;
        if std::mem::take(&mut self.resting) {
            self.next_poll = 0.0;
        }
    }

    /// Takes one more reading, waiting for it until `deadline` at the most.
    pub fn last_poll(&mut self, deadline: Seconds) {
        self.monitor.poll(self.clock.now, false);
        self.resting = false;
        self.act(self.clock.now);
        (self.gathering_until, self.next_poll) = (0.0, f64::INFINITY);
        while self.monitor.supervisor.is_reading() && self.clock.now < deadline {
            self.wait(deadline, Vec::new());
            self.step();
        }
    }

    fn listen(&mut self, now: Seconds) -> bool {
        let (mut read, mut relisted) = (false, false);
        self.tracer.next_poll();
        for (id, heard) in self.fleet.listen() {
            match heard {
                Heard::Reaped => self.monitor.supervisor.reaped(id),
                Heard::Ended => {
                    let fault = Fault::new(FaultKind::Crashed, "the worker crashed or was killed");
                    self.monitor.supervisor.fail(id, now, fault);
                }
                Heard::Reply(reply) => {
                    self.trace(id, &reply);
                    // A new worker takes no glances until a poll tells it to.
                    if matches!(reply, Reply::Ready(_)) && self.resting {
                        self.alert();
                    }
                    let mut listed_at = now;
                    if let Reply::Card(Ok(reading)) = &reply {
                        (read, listed_at) = (true, reading.at);
                    }
                    let mut owner_of = |pid| {
                        relisted = true;
                        match self.tracing_processes {
                            true => self.tracer.owner(pid, listed_at),
                            false => Owner::Unknown { pid, why: "processes are not traced" },
                        }
                    };
                    self.monitor.reply(id, now, reply, &mut owner_of);
                }
            }
        }
        if relisted {
            self.tracer.retain(&self.monitor.listed_pids());
        }
        // A reading may be younger than the start of this step.
        if read {
            self.read_clock();
        }
        read
    }

    fn trace(&mut self, id: WorkerId, reply: &Reply) {
        if self.verbose && !matches!(reply, Reply::Alive) {
            self.log.write(&format!(
                "worker {id}: {}",
                serde_json::to_string(reply).unwrap_or_default()
            ));
        }
        let Reply::Card(Ok(reading)) = reply else { return };
        if let (Some(device), false) = (reading.devices.first(), reading.calls.is_empty()) {
            let times = self.call_times.entry(device.ids[0].clone()).or_default();
            for (call, took) in &reading.calls {
                let longest = times.entry(call.clone()).or_default();
                *longest = took.max(*longest);
            }
        }
    }

    fn act(&mut self, now: Seconds) {
        while !self.monitor.supervisor.actions.is_empty() {
            for action in std::mem::take(&mut self.monitor.supervisor.actions) {
                match action {
                    Action::SpawnSampler(id) => self.spawn(id, self.task, now),
                    Action::SpawnLister(id) => {
                        self.spawn(id, Task::ListOrdinals(self.backend), now)
                    }
                    Action::Ask(id, request) => self.fleet.ask(id, &request),
                    Action::Kill(id) if !self.fleet.kill(id) => self.monitor.supervisor.reaped(id),
                    Action::Kill(_) => {}
                    Action::Log(text) => self.log.say(&text),
                }
            }
        }
    }

    fn spawn(&mut self, id: WorkerId, task: Task, now: Seconds) {
        if let Err(error) = self.fleet.spawn(id, task, self.verbose && self.log.is_uncapped()) {
            let fault = Fault::new(FaultKind::Other, format!("cannot start a worker: {error}"));
            self.monitor.supervisor.fail(id, now, fault);
        }
    }

    /// Sleeps until `until`, until something is due, or until one of `fds` or a worker is ready.
    pub fn wait<'a>(&'a mut self, until: Seconds, mut fds: Vec<PollFd<'a>>) {
        let now = boot_time();
        self.alarm = until.min(self.next_poll).min(self.deadline).max(now);
        if now < self.gathering_until && !self.monitor.supervisor.is_starting() {
            self.alarm = self.alarm.min(self.gathering_until);
        } else if !self.resting
            || self.monitor.supervisor.is_reading()
            || !self.monitor.supervisor.is_calm()
        {
            fds.extend(
                self.fleet.sockets().map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN)),
            );
        }
        let longest = if self.pause_file.is_some() { POLL } else { RESTING_POLL };
        let timeout =
            Timespec::try_from(Duration::from_secs_f64((self.alarm - now).min(longest))).ok();
        // Whatever ends the wait, a signal included, the next step finds out what is due.
        let _ = poll(&mut fds, timeout.as_ref());
    }

    pub fn jobs(&mut self) -> Vec<JobReport> {
        self.monitor.accounts.sweep(false, &mut |job| self.tracer.is_running(job));
        self.monitor.jobs(self.clock.now)
    }

    /// Ends the interval.
    pub fn report(&mut self) -> Report {
        self.monitor.accounts.sweep(true, &mut |job| self.tracer.is_running(job));
        let mut report = self.monitor.report(&self.clock);
        report.simulated = self.backend == Backend::Simulated;
        report.gpus.iter_mut().for_each(|gpu| gpu.trusted &= self.tracer.is_proven());
        report
    }
}
