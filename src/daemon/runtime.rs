//! Connects the pure core to the clock, the workers and the node's jobs. Every mode runs on it.

use super::log::Log;
use super::naming::{Naming, SavedNames};
use super::settings;
use crate::backend::{Backend, Options};
use crate::cli::{Cli, Mode, Switch};
use crate::core::{Action, Core, Event, Saved, Tracing};
use crate::htcondor::jobs::Finder;
use crate::model::*;
use crate::os::{self, CgroupTracer, Startd, Tracer, WaitSet};
use crate::tuning::polling::NORMAL_POLL;
use crate::worker::{Fleet, Heard, Task};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

/// What the core has for the mode to publish.
#[derive(Clone, Copy, Default)]
pub struct ToPublish {
    pub jobs: bool,
    pub report: bool,
}

/// What the runtime takes over from an earlier monitor.
#[derive(Default)]
pub struct Remembered {
    pub accounts: Saved,
    pub names: Option<SavedNames>,
}

pub struct Runtime {
    pub core: Core,
    pub clock: Clock,
    pub log: Log,
    /// `None` if processes are not traced through `/proc`.
    pub tracer: Option<Tracer>,
    /// Stands in for it where `/proc` hides our startd's jobs.
    cgroup_tracer: Option<CgroupTracer>,
    /// The longest that each driver call has taken, by card, if calls are traced.
    pub call_times: BTreeMap<DeviceId, BTreeMap<String, Duration>>,
    /// `None` on a node whose GPUs HTCondor knows by their UUIDs and ordinals.
    pub naming: Option<Naming>,
    pub jobs: Finder,
    fleet: Fleet,
    backends: Vec<Backend>,
    options: Options,
    traces_calls: bool,
    verbose: bool,
    pause_file: Option<PathBuf>,
    to_publish: ToPublish,
}

impl Runtime {
    /// Jobs that start after `last_job_start` are passed over.
    pub fn new(
        cli: &Cli,
        mode: Mode,
        startd: Option<&Startd>,
        (saved, log): (Remembered, Log),
        last_job_start: BootTime,
    ) -> Self {
        let backends = settings::backends(cli);
        let settings = settings::for_core(cli, mode, &backends, startd);
        let mut clock = Clock::default();
        os::read_clock(&mut clock);
        let (tracer, cgroup_tracer) = match settings.tracing {
            Tracing::On if startd.is_some_and(Startd::is_hidden) => (None, CgroupTracer::new()),
            Tracing::On => (Some(Tracer::new(startd.map(|startd| startd.pid))), None),
            Tracing::Off | Tracing::Impossible(_) => (None, None),
        };
        let mut jobs = match startd.filter(|_| settings.tracing != Tracing::Off) {
            Some(startd) => Finder::under(startd, last_job_start),
            None => Finder::by_hand(
                tracer.is_some() && mode.shows_details(cli),
                tracer.as_ref().is_some_and(Tracer::is_blind),
            ),
        };
        if cgroup_tracer.is_some() {
            jobs.catch_up(clock.now);
        }
        Self {
            tracer,
            cgroup_tracer,
            options: Options { interval: settings.interval, counters: cli.gpm == Switch::On },
            traces_calls: cli.verbose || matches!(mode, Mode::Diagnose { .. }),
            naming: backends.contains(&Backend::Amd).then(|| Naming::new(saved.names, startd)),
            core: Core::new(settings, saved.accounts, clock.now, fastrand::u64(..)),
            clock,
            log,
            call_times: BTreeMap::new(),
            jobs,
            fleet: Fleet::default(),
            backends,
            verbose: cli.verbose,
            pause_file: cli.pause_file.clone(),
            to_publish: ToPublish::default(),
        }
    }

    /// For the modes that measure once, which keep no state and answer to no startd.
    pub fn by_hand(cli: &Cli, mode: Mode) -> Self {
        let log = Log::new(cli.log.clone(), !cli.verbose);
        Self::new(cli, mode, None, (Remembered::default(), log), BootTime::NEVER)
    }

    /// Whether the startd is about to say whose the jobs are, or what it calls the GPUs.
    pub fn awaits_startd(&self) -> bool {
        self.jobs.is_asking(self.clock.now) || self.naming.as_ref().is_some_and(Naming::is_asking)
    }

    /// Tells the core of all that has happened, and does what it asks.
    pub fn step(&mut self) -> ToPublish {
        // Replies are collected first. Any job that was running when they were made is then known
        // before the core sees them.
        let heard = self.fleet.listen();
        let has_waited = self.jobs.holds_back_until(self.clock.now).is_some();
        os::read_clock(&mut self.clock);
        if has_waited {
            self.core.start_at(self.clock.now);
        }
        let paused = self.pause_file.as_ref().is_some_and(|path| path.symlink_metadata().is_ok());
        self.handle(Event::Paused(paused));
        self.tracer.iter_mut().for_each(Tracer::next_poll);
        self.cgroup_tracer.iter_mut().for_each(CgroupTracer::next_poll);
        self.follow_names(&heard);
        let has_reading = heard.iter().any(|(_, it)| matches!(it, Heard::Reply(Reply::Card(_))));
        self.jobs.refresh(&self.clock, self.tracer.as_mut(), has_reading);
        self.tell_of_jobs();
        let mut relisted = false;
        for (worker, heard) in heard {
            let event = match heard {
                Heard::Reaped => Event::WorkerGone(worker),
                Heard::Ended(fault) => Event::WorkerFailed(worker, fault),
                Heard::Reply(reply) => {
                    self.trace(worker, &reply);
                    let owners = self.owners(&reply);
                    relisted |= !owners.is_empty();
                    self.note_untraced(&reply, &owners);
                    Event::Reply { worker, reply, owners }
                }
            };
            self.handle(event);
        }
        if relisted {
            let listed = self.core.listed_pids().collect();
            self.tracer.iter_mut().for_each(|tracer| tracer.retain(&listed));
            self.cgroup_tracer.iter_mut().for_each(|tracer| tracer.retain(&listed, self.clock.now));
        }
        for (device, names, since) in self.core.lasting_uses() {
            if self.jobs.offers(&names, since, self.clock.now) {
                self.handle(Event::Occupied(device));
            }
        }
        if self.jobs.holds_back_until(self.clock.now).is_none() {
            self.handle(Event::Tick);
        }
        std::mem::take(&mut self.to_publish)
    }

    pub fn handle(&mut self, event: Event) {
        for action in self.core.handle(self.clock.now, event) {
            match action {
                Action::StartSampler(worker, driver) => {
                    let (backend, options) = (self.backend_of(driver), self.options);
                    self.spawn(worker, Task::Sample { backend, options, trace: self.traces_calls })
                }
                Action::StartLister(worker, driver) => {
                    self.spawn(worker, Task::ListOrdinals(self.backend_of(driver)))
                }
                Action::Ask(worker, request) => self.fleet.ask(worker, &request),
                Action::Kill(worker) if !self.fleet.kill(worker) => {
                    self.handle(Event::WorkerGone(worker))
                }
                Action::Kill(_) => {}
                Action::Log(text) => self.log.say(&text),
                Action::PublishJobs => self.to_publish.jobs = true,
                Action::PublishReport => self.to_publish.report = true,
            }
        }
    }

    fn backend_of(&self, driver: DriverId) -> Backend {
        self.backends.iter().copied().find(|it| it.driver() == driver).unwrap_or(self.backends[0])
    }

    fn spawn(&mut self, worker: WorkerId, task: Task) {
        if let Err(fault) = self.fleet.spawn(worker, task, self.verbose && self.log.is_uncapped()) {
            self.handle(Event::WorkerFailed(worker, fault));
        }
    }

    fn follow_names(&mut self, heard: &[(WorkerId, Heard)]) {
        let listed = heard.iter().rev().find_map(|(_, heard)| match heard {
            Heard::Reply(Reply::Listed(list)) => Some(list.clone()),
            _ => None,
        });
        if let Some(ids) = self.naming.as_mut().and_then(|it| it.advance(listed, self.clock.now)) {
            self.handle(Event::Named(ids));
        }
    }

    fn tell_of_jobs(&mut self) {
        for event in self.jobs.tracker.take_events() {
            if self.verbose {
                self.log.say(&format!("{event:?}"));
            }
            // Even while no GPU is read, a job must not keep the figures of its last run.
            self.to_publish.jobs |=
                matches!(&event, JobEvent::Described(_, info) if info.gpu_count > 0);
            self.handle(Event::Job(event));
        }
    }

    /// Traces the processes that a reply lists, and tells the core of any job that is new.
    fn owners(&mut self, reply: &Reply) -> BTreeMap<u32, Whose> {
        let Reply::Card(Ok(reading)) = reply else { return BTreeMap::new() };
        if let Some(tracer) = &mut self.cgroup_tracer
            && let Some(jobs) = self.jobs.cgroups()
        {
            return reply.pids().map(|pid| (pid, tracer.owner(pid, reading.at, &jobs))).collect();
        }
        let Some(tracer) = &mut self.tracer else { return BTreeMap::new() };
        let owners = reply.pids().map(|pid| (pid, tracer.owner(pid, reading.at))).collect();
        for starter in tracer.take_found().into_iter().filter(|it| tracer.is_running(it.key)) {
            self.jobs.tracker.saw_on_gpu(starter.key, starter.slot, self.clock.now);
        }
        self.tell_of_jobs();
        owners
    }

    fn note_untraced(&mut self, reply: &Reply, owners: &BTreeMap<u32, Whose>) {
        let is_untraced = |pid: &u32| owners.get(pid).is_none_or(Whose::is_unknown);
        let is_new = |pid: u32| !self.core.listed_pids().any(|listed| listed == pid);
        if reply.pids().filter(is_untraced).any(is_new) {
            self.jobs.tracker.saw_untraced_process();
        }
    }

    fn trace(&mut self, worker: WorkerId, reply: &Reply) {
        if self.verbose && !matches!(reply, Reply::Alive) {
            let text = serde_json::to_string(reply).unwrap_or_default();
            self.log.write(&format!("worker {worker}: {text}"));
        }
        let Reply::Card(Ok(reading)) = reply else { return };
        if let (Some(device), false) = (reading.devices.first(), reading.calls.is_empty()) {
            let times = self.call_times.entry(device.ids[0].clone()).or_default();
            for (call, took) in &reading.calls {
                let longest = times.entry(call.clone()).or_default();
                *longest = (*longest).max(*took);
            }
        }
    }

    /// Sleeps until `until`, until something is due, or until something in `set` is ready.
    pub fn wait<'a>(&'a self, until: BootTime, mut set: WaitSet<'a>) {
        let (now, wake) = (os::boot_time(), self.core.next_wake());
        if wake.on_reply {
            self.fleet.wake_in(&mut set);
        }
        let for_core = self.jobs.holds_back_until(self.clock.now).unwrap_or(wake.at);
        let for_jobs = self.jobs.wake_in(&mut set, now);
        // Nothing wakes us for the pause file.
        let for_pause = if self.pause_file.is_some() { now + NORMAL_POLL } else { BootTime::NEVER };
        let for_names =
            self.naming.as_ref().map_or(BootTime::NEVER, |it| it.wake_in(&mut set, now));
        set.wait(until.min(for_core).min(for_jobs).min(for_names).min(for_pause).since(now));
    }

    /// Takes one more reading, waiting for it for `longest` at the most.
    pub fn last_poll(&mut self, longest: Duration) {
        self.step();
        let deadline = self.clock.now + longest;
        self.handle(Event::Stopping);
        self.step();
        while self.core.is_reading() && self.clock.now < deadline {
            self.wait(deadline, WaitSet::default());
            self.step();
        }
    }

    /// What a later monitor needs to carry on.
    pub fn remember(&self) -> Remembered {
        let names = self.naming.as_ref().map(Naming::save);
        Remembered { accounts: self.core.save(self.clock.now), names }
    }

    /// The interval's report. A new interval then begins.
    pub fn take_report(&mut self) -> Report {
        let report = self.report();
        self.handle(Event::Reported);
        report
    }

    /// The report for the interval so far.
    pub fn report(&mut self) -> Report {
        let mut report = self.core.report(&self.clock);
        report.tell_of_occupants(os::user_of);
        self.naming.iter().for_each(|naming| naming.complete(&mut report));
        self.jobs.complete(&mut report, self.clock.now);
        Report { simulated: self.backends == [Backend::Simulated], ..report }
    }
}
