//! The default mode: a report every interval, until a signal, a closed stdout or the key `q`.

use super::files::{AtomicFile, cannot_write};
use super::log::Log;
use super::output::Output;
use super::rivals;
use super::runtime::Runtime;
use super::state::StateFile;
use crate::cli::Exit;
use crate::cli::{Cli, DeliveryChoice, Switch};
use crate::cli::{Format, Mode};
use crate::core::Event;
use crate::htcondor::Client;
use crate::htcondor::ads::{Publisher, Settings};
use crate::htcondor::delivery::Delivery;
use crate::htcondor::offline::{Change, Offline};
use crate::model::{Attribution, BootTime, JobReport, Report, Status};
use crate::os::{self, Signal, Signals, Startd, WaitSet};
use crate::tuning::delivery::UPDATE_DELAY;
use crate::tuning::restart::LAST_STEP;
use anyhow::{Context, Result};
use std::ffi::OsString;

struct Stream {
    runtime: Runtime,
    output: Output,
    delivery: Delivery,
    by_file: bool,
    under_startd: bool,
    state: StateFile,
    /// `None` unless a startd reads our ads.
    rivals: Option<rivals::Watch>,
    offline: Option<Offline>,
    /// About options that have no effect.
    warnings: Vec<String>,
}

/// `options` are those of the command line, for a successor.
pub fn run(
    cli: &Cli,
    format: Format,
    startd: Option<Startd>,
    options: &[OsString],
) -> Result<Exit> {
    let mut signals = Signals::catch().context("cannot handle signals")?;
    if let Some(startd) = startd.as_ref().filter(|_| format == Format::ClassAds)
        && !rivals::stand_by(startd, &mut signals, &mut Log::new(cli.log.clone(), true))
    {
        return Ok(Exit::Success);
    }
    startd.iter().for_each(|startd| os::successor::dismiss(startd.pid));
    let mut stream = Stream::new(cli, format, startd.as_ref());
    let stopped_by = loop {
        if !stream.output.attend_terminal() || !stream.step() {
            break None;
        }
        let mut set = WaitSet::default();
        signals.wake_in(&mut set);
        stream.delivery.wake_in(&mut set);
        let next_ad = stream.output.wake_in(&mut set);
        let offline = stream.offline.as_ref().map(|it| it.wake_in(&mut set, os::boot_time()));
        stream.runtime.wait(next_ad.min(offline.unwrap_or(BootTime::NEVER)), set);
        if let Some(sender) = take_signals(&mut signals, &mut stream.runtime) {
            break Some(sender);
        }
    };
    // A startd that shuts down stops us, and lets its jobs run on for days. Its SIGKILL can follow
    // at once, so the successor comes before anything else.
    if let Some(startd) = startd.filter(|startd| Some(startd.pid) == stopped_by) {
        stream.leave_successor(&startd, options);
    }
    stream.stop();
    stream.flush_for_the_last_time();
    Ok(Exit::Success)
}

/// Passes signals on to the core. Returns the sender of one that asks us to stop.
pub fn take_signals(signals: &mut Signals, runtime: &mut Runtime) -> Option<u32> {
    os::read_clock(&mut runtime.clock);
    for signal in signals.pending() {
        match signal {
            Signal::Stop { sender } => return Some(sender),
            Signal::Rediscover => runtime.handle(Event::Rediscover),
            Signal::Change => runtime.handle(Event::ChangeNoticed),
        }
    }
    None
}

/// Writes the jobs' figures into their starters' files.
pub fn deliver(delivery: &mut Delivery, jobs: &[JobReport], runtime: &mut Runtime) {
    delivery.deliver(jobs, |job| runtime.jobs.folder_of(job), &runtime.clock);
    delivery.take_complaints().iter().for_each(|complaint| runtime.log.say(complaint));
}

impl Stream {
    fn new(cli: &Cli, format: Format, startd: Option<&Startd>) -> Self {
        let mut log = Log::new(cli.log.clone(), startd.is_some() || !cli.verbose);
        let state = StateFile::new(cli, startd);
        let (saved, tags) = state.load(&mut log).split();
        let runtime =
            Runtime::new(cli, Mode::Stream(format), startd, (saved, log), BootTime::NEVER);
        let settings = Settings {
            paced: startd.is_some(),
            per_job: cli.per_job == Switch::On,
            interval: cli.interval,
            heartbeat: cli.heartbeat,
        };
        let publisher = Publisher::new(settings, &runtime.clock, tags);
        let reader = startd.filter(|_| format == Format::ClassAds);
        let client = reader.map(Client::of).filter(|client| client.address.is_some());
        let offline = client.map(|client| Offline::new(client, runtime.clock.now));
        Self {
            rivals: reader.map(|startd| rivals::Watch::new(startd, runtime.clock.now)),
            offline,
            output: Output::new(format, publisher, cli.prometheus.as_deref()),
            runtime,
            delivery: Delivery::default(),
            by_file: cli.delivery == DeliveryChoice::Auto && format == Format::ClassAds,
            under_startd: startd.is_some(),
            state,
            warnings: crate::cli::warnings(cli, Mode::Stream(format), startd.is_some()),
        }
    }

    /// Does whatever is due. Returns false if stdout is closed.
    fn step(&mut self) -> bool {
        self.delivery.repair(self.runtime.clock.now);
        let due = self.runtime.step();
        if due.report && self.output.takes_report() {
            let mut report = self.runtime.take_report();
            self.add_flaws_of_the_setup(&mut report);
            self.publish(&mut report);
            self.publish_jobs(&mut report.jobs);
        } else if due.report {
            // While stdout is stuck the interval goes on, and its next report has it all.
            let report = self.runtime.report();
            self.output.write_prometheus(&report, &mut self.runtime.log);
        } else if due.jobs && self.under_startd {
            self.publish_jobs(&mut self.runtime.core.jobs(self.runtime.clock.now));
        }
        self.take_gpus_offline();
        self.output.collect_ads(&self.runtime.clock, false);
        // The state is saved first, so that a monitor that takes over knows all that was sent.
        if due.jobs || !self.output.is_empty() {
            self.state.save_if_due(&mut self.runtime, self.output.saved_tags());
        }
        self.output.flush(&mut self.runtime.log)
    }

    /// With any of these the GPUs are read well, and an admin still has something to mend.
    fn add_flaws_of_the_setup(&mut self, report: &mut Report) {
        let Some(rivals) = &mut self.rivals else { return };
        let misnamed = self.runtime.jobs.config().and_then(|it| it.misnamed_gpus.as_ref());
        report.findings.flaws.extend(rivals.notes(self.runtime.clock.now));
        report.findings.flaws.extend(misnamed.cloned());
    }

    fn take_gpus_offline(&mut self) {
        let (Some(offline), now) = (&mut self.offline, self.runtime.clock.now) else { return };
        let Some(Change { file, text }) = offline.advance(now) else { return };
        self.runtime.log.say(&format!("reconfiguring the startd with {}", text.trim_end()));
        match AtomicFile::new(&file).replace(&text) {
            Ok(()) => offline.reconfigure(now),
            Err(error) => offline.fail(cannot_write(&file, &error), now),
        }
    }

    fn publish(&mut self, report: &mut Report) {
        if let Some(offline) = &mut self.offline {
            offline.follow(report, self.runtime.clock.now);
            report.findings.notes.extend(offline.note());
        }
        report.findings.notes.extend(self.warnings.iter().cloned());
        self.runtime.log.changes(report);
        self.output.write_prometheus(report, &mut self.runtime.log);
        // These have been logged as they happened.
        let unwritable = [self.output.fault(), self.runtime.log.fault(), self.state.fault()];
        report.findings.notes.extend(unwritable.into_iter().flatten());
        self.state.note_health(report);
        self.output.publish(report, &self.runtime.clock);
    }

    fn publish_jobs(&mut self, jobs: &mut [JobReport]) {
        if self.rivals.as_ref().is_some_and(rivals::Watch::has_seen_stock) {
            jobs.iter_mut().for_each(|job| job.attribution = Attribution::Device);
        }
        self.state.note_jobs(jobs, self.runtime.clock.now);
        if self.by_file {
            deliver(&mut self.delivery, jobs, &mut self.runtime);
        }
        if let Some(publisher) = &mut self.output.publisher {
            let ad_delay =
                self.runtime.jobs.config().map_or(UPDATE_DELAY, |config| config.ad_delay);
            publisher.set_jobs(jobs, |job| self.delivery.route(job), ad_delay, &self.runtime.clock);
        }
    }

    /// Publishes the usage that has not been reported yet.
    fn stop(&mut self) {
        self.runtime.last_poll(LAST_STEP);
        let mut report = self.runtime.take_report();
        report.findings.stage = Status::Stopped;
        self.publish(&mut report);
        self.publish_jobs(&mut report.jobs);
        self.output.collect_ads(&self.runtime.clock, true);
        self.state.save(&mut self.runtime, self.output.saved_tags());
    }

    fn leave_successor(&mut self, startd: &Startd, options: &[OsString]) {
        if self.by_file && self.runtime.jobs.may_have_file_jobs() {
            let state = self.state.text(&self.runtime, self.output.saved_tags());
            match os::successor::start(startd.pid, options, &state) {
                Ok(()) => self.state.hand_over(),
                Err(error) => self
                    .runtime
                    .log
                    .say(&format!("cannot stay behind for the running jobs: {error}")),
            }
        }
    }

    fn flush_for_the_last_time(&mut self) {
        let deadline = os::boot_time() + os::stdout::LAST_FLUSH;
        while self.output.flush(&mut self.runtime.log)
            && !self.output.is_empty()
            && os::boot_time() < deadline
        {
            let mut set = WaitSet::default();
            self.output.wake_in(&mut set);
            set.wait(deadline.since(os::boot_time()));
        }
    }
}
