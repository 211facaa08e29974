//! The loop of a monitor that runs on: read the GPUs, publish, save, wait.

use super::files::{AtomicFile, cannot_write};
use super::output::Output;
use super::rivals;
use super::runtime::Runtime;
use super::state::StateFile;
use crate::core::Event;
use crate::htcondor::Route;
use crate::htcondor::delivery::Delivery;
use crate::htcondor::offline::{NewList, Offline};
use crate::model::{Attribution, BootTime, JobReport, Report, Status};
use crate::os::{self, Signal, Signals, Startd, WaitSet};
use crate::tuning::delivery::UPDATE_DELAY;
use crate::tuning::restart::LAST_STEP;
use std::ffi::OsString;

pub struct Monitor {
    pub runtime: Runtime,
    pub output: Output,
    pub state: StateFile,
    /// `None` if no figures go into starters' files.
    pub delivery: Option<Delivery>,
    /// These two are `None` unless a startd reads our ads.
    pub rivals: Option<rivals::Watch>,
    pub offline: Option<Offline>,
    /// About options that have no effect.
    pub warnings: Vec<String>,
    pub role: Role,
}

pub enum Role {
    ByHand,
    UnderStartd,
    /// It stays behind when this startd has stopped the monitor, to keep the running jobs' files
    /// current. It ends with the last of those jobs, with the startd, or when the next monitor says so.
    Successor(Startd),
}

impl Monitor {
    /// Returns the pid that has told it to stop, unless it has ended for another reason.
    pub fn run(&mut self, signals: &mut Signals) -> Option<u32> {
        while self.output.attend_terminal() && self.step() {
            let mut set = WaitSet::default();
            signals.wake_in(&mut set);
            self.delivery.iter().for_each(|delivery| delivery.wake_in(&mut set));
            let next_ad = self.output.wake_in(&mut set);
            let offline = self.offline.as_ref().map(|it| it.wake_in(&mut set, os::boot_time()));
            self.runtime.wait(next_ad.min(offline.unwrap_or(BootTime::NEVER)), set);

            os::read_clock(&mut self.runtime.clock);
            for signal in signals.pending() {
                match signal {
                    Signal::Stop { sender } => return Some(sender),
                    Signal::Rediscover => self.runtime.handle(Event::Rediscover),
                    Signal::Change => self.runtime.handle(Event::ChangeNoticed),
                }
            }
        }
        None
    }

    /// Does whatever is due. Returns false if stdout is closed, or a successor has nothing left to do.
    fn step(&mut self) -> bool {
        self.delivery.iter_mut().for_each(|delivery| delivery.repair(self.runtime.clock.now));
        let due = self.runtime.step();
        if let Role::Successor(startd) = &self.role
            && !(startd.is_running() && self.runtime.jobs.may_have_file_jobs())
        {
            return false;
        }
        if due.report && self.output.takes_report() {
            let mut report = self.runtime.take_report();
            self.add_flaws_of_the_setup(&mut report);
            self.publish(&mut report);
            self.publish_jobs(&mut report.jobs);
        } else if due.report {
            // While stdout is stuck the interval goes on, and its next report has it all.
            let report = self.runtime.report();
            self.output.write_prometheus(&report, &mut self.runtime.log);
        } else if due.jobs && !matches!(self.role, Role::ByHand) {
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
        let Some(NewList { file, text }) = offline.advance(now) else { return };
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
        if let Some(delivery) = &mut self.delivery {
            let Runtime { jobs: finder, clock, log, .. } = &mut self.runtime;
            delivery.deliver(jobs, |job| finder.folder_of(job), clock);
            delivery.take_complaints().iter().for_each(|complaint| log.say(complaint));
        }
        if let Some(publisher) = self.output.publisher() {
            let route = |job| self.delivery.as_ref().map_or(Route::Ad, |it| it.route(job));
            let ad_delay =
                self.runtime.jobs.config().map_or(UPDATE_DELAY, |config| config.ad_delay);
            publisher.set_jobs(jobs, route, ad_delay, &self.runtime.clock);
        }
    }

    /// Publishes the usage that has not been reported yet.
    pub fn stop(&mut self) {
        self.runtime.last_poll(LAST_STEP);
        let mut report = self.runtime.take_report();
        report.findings.base_status = Status::Stopped;
        self.publish(&mut report);
        self.publish_jobs(&mut report.jobs);
        self.output.collect_ads(&self.runtime.clock, true);
        // By now the file may be that of a new startd's monitor.
        if matches!(&self.role, Role::Successor(startd) if !startd.is_running()) {
            self.state.hand_over();
        }
        self.state.save(&mut self.runtime, self.output.saved_tags());
        self.flush_for_the_last_time();
    }

    /// `options` are those of the command line.
    pub fn leave_successor(&mut self, startd: &Startd, options: &[OsString]) {
        if self.delivery.is_some() && self.runtime.jobs.may_have_file_jobs() {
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
