//! What a stream writes to stdout and to the Prometheus file.

use super::files::AtomicFile;
use super::log::Log;
use super::screen::Screen;
use crate::cli::Format;
use crate::htcondor::ads::{Publisher, SavedTags};
use crate::model::{BootTime, Clock, Report};
use crate::os::WaitSet;
use crate::os::stdout::Outbox;
use crate::render::{json, prometheus};
use std::io::ErrorKind;
use std::path::Path;

pub struct Output {
    /// `None` for the formats other than ClassAds.
    pub publisher: Option<Publisher>,
    screen: Option<Screen>,
    outbox: Outbox,
    prometheus: Option<AtomicFile>,
}

impl Output {
    pub fn new(format: Format, publisher: Publisher, prometheus: Option<&Path>) -> Self {
        Self {
            publisher: (format == Format::ClassAds).then_some(publisher),
            screen: (format == Format::Table).then(Screen::new),
            outbox: Outbox::default(),
            prometheus: prometheus.map(AtomicFile::new),
        }
    }

    pub fn saved_tags(&self) -> SavedTags {
        self.publisher.as_ref().map(Publisher::save).unwrap_or_default()
    }

    /// Whether stdout has taken all that there is to write.
    pub fn is_empty(&self) -> bool {
        self.outbox.is_empty()
    }

    /// Whether a report can be published now. Ads gather their figures until stdout takes them.
    pub fn takes_report(&self) -> bool {
        self.publisher.is_some() || self.is_empty()
    }

    /// Why the Prometheus file cannot be written.
    pub fn fault(&self) -> Option<String> {
        self.prometheus.as_ref()?.fault.clone()
    }

    pub fn publish(&mut self, report: &Report, clock: &Clock) {
        match (&mut self.publisher, &mut self.screen) {
            (Some(publisher), _) => publisher.set_report(report, clock),
            (_, Some(screen)) => self.outbox.push(screen.draw(report)),
            _ => self.outbox.push(json::line(report)),
        }
    }

    pub fn write_prometheus(&mut self, report: &Report, log: &mut Log) {
        if let Some(file) = &mut self.prometheus {
            log.replace(file, &prometheus::render(report));
        }
    }

    /// Attends to whoever watches the table. Returns false if they have had enough.
    pub fn attend_terminal(&mut self) -> bool {
        let Some(screen) = &mut self.screen else { return true };
        screen.redraw().into_iter().for_each(|table| self.outbox.push(table));
        !screen.is_told_to_quit()
    }

    /// Takes the ads whose turn has come, or `all` that are due. They go out with `flush`.
    pub fn collect_ads(&mut self, clock: &Clock, all: bool) {
        if let (true, Some(publisher)) = (all || self.outbox.is_empty(), &mut self.publisher) {
            publisher.take_blocks(clock, all).into_iter().for_each(|block| self.outbox.push(block));
        }
    }

    /// Writes what stdout will take now. Returns false if it is closed.
    pub fn flush(&mut self, log: &mut Log) -> bool {
        let was_failing = self.outbox.failing;
        match self.outbox.flush() {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return false,
            Err(error) if !was_failing => log.say(&format!("cannot write to stdout: {error}")),
            _ => {}
        }
        true
    }

    /// Returns when the next ad is due.
    pub fn wake_in(&self, set: &mut WaitSet) -> BootTime {
        self.outbox.wake_in(set);
        self.screen.iter().for_each(|screen| screen.wake_in(set));
        let publisher = self.publisher.as_ref().filter(|_| self.is_empty());
        publisher.map_or(BootTime::NEVER, Publisher::next_wake)
    }
}
