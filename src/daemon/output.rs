//! What a stream writes to stdout and to the Prometheus file.

use super::files::AtomicFile;
use super::log::Log;
use super::screen::Screen;
use crate::htcondor::ads::{Publisher, SavedTags};
use crate::model::{BootTime, Clock, Report};
use crate::os::WaitSet;
use crate::os::stdout::Outbox;
use crate::render::{json, prometheus};
use std::io::ErrorKind;
use std::path::Path;

/// Who reads stdout.
pub enum Reader {
    Ads(Box<Publisher>),
    Table(Box<Screen>),
    Json,
    /// A successor has no stdout. It only keeps the tags for the next monitor.
    Nobody(SavedTags),
}

pub struct Output {
    reader: Reader,
    outbox: Outbox,
    prometheus: Option<AtomicFile>,
}

impl Output {
    pub fn new(reader: Reader, prometheus: Option<&Path>) -> Self {
        Self { reader, outbox: Outbox::default(), prometheus: prometheus.map(AtomicFile::new) }
    }

    pub fn publisher(&mut self) -> Option<&mut Publisher> {
        match &mut self.reader {
            Reader::Ads(publisher) => Some(publisher),
            _ => None,
        }
    }

    pub fn saved_tags(&self) -> SavedTags {
        match &self.reader {
            Reader::Ads(publisher) => publisher.save(),
            Reader::Nobody(tags) => tags.clone(),
            Reader::Table(_) | Reader::Json => SavedTags::default(),
        }
    }

    /// Whether stdout has taken all that there is to write.
    pub fn is_empty(&self) -> bool {
        self.outbox.is_empty()
    }

    /// Whether a report can be published now. Ads gather their figures until stdout takes them.
    pub fn takes_report(&self) -> bool {
        matches!(self.reader, Reader::Ads(_)) || self.is_empty()
    }

    /// Why the Prometheus file cannot be written.
    pub fn fault(&self) -> Option<String> {
        self.prometheus.as_ref()?.fault.clone()
    }

    pub fn publish(&mut self, report: &Report, clock: &Clock) {
        match &mut self.reader {
            Reader::Ads(publisher) => publisher.set_report(report, clock),
            Reader::Table(screen) => self.outbox.push(screen.draw(report)),
            Reader::Json => self.outbox.push(json::line(report)),
            Reader::Nobody(_) => {}
        }
    }

    pub fn write_prometheus(&mut self, report: &Report, log: &mut Log) {
        if let Some(file) = &mut self.prometheus {
            log.replace(file, &prometheus::render(report));
        }
    }

    /// Attends to whoever watches the table. Returns false if they have had enough.
    pub fn attend_terminal(&mut self) -> bool {
        let Reader::Table(screen) = &mut self.reader else { return true };
        screen.redraw().into_iter().for_each(|table| self.outbox.push(table));
        !screen.is_told_to_quit()
    }

    /// Takes the ads whose turn has come, or `all` that are due. They go out with `flush`.
    pub fn collect_ads(&mut self, clock: &Clock, all: bool) {
        if let (true, Reader::Ads(publisher)) = (all || self.outbox.is_empty(), &mut self.reader) {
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
        match &self.reader {
            Reader::Ads(publisher) if self.is_empty() => return publisher.next_wake(),
            Reader::Table(screen) => screen.wake_in(set),
            _ => {}
        }
        BootTime::NEVER
    }
}
