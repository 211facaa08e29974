//! What a stream writes to stdout and to the Prometheus file.

use super::files::AtomicFile;
use super::log::Log;
use super::mode::Format;
use crate::htcondor::ads::{Publisher, SavedTags};
use crate::model::{BootTime, Clock, Report};
use crate::os::WaitSet;
use crate::os::stdout::{self, Outbox};
use crate::render::{json, prometheus, table};
use std::io::ErrorKind;
use std::path::Path;

pub struct Output {
    format: Format,
    /// `None` for the formats other than ClassAds.
    pub publisher: Option<Publisher>,
    outbox: Outbox,
    prometheus: Option<AtomicFile>,
}

impl Output {
    pub fn new(format: Format, publisher: Publisher, prometheus: Option<&Path>) -> Self {
        Self {
            format,
            publisher: (format == Format::ClassAds).then_some(publisher),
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

    pub fn publish(&mut self, report: &Report, clock: &Clock, log: &mut Log) {
        match &mut self.publisher {
            Some(publisher) => publisher.set_report(report, clock),
            None if self.format == Format::Json => self.outbox.push(json::line(report)),
            None => self.outbox.push(screen(table::lines(report))),
        }
        if let Some(file) = &mut self.prometheus {
            file.write(&prometheus::render(report), log);
        }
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
        !stdout::is_closed()
    }

    /// Returns when the next ad is due.
    pub fn wake_in(&self, set: &mut WaitSet) -> BootTime {
        self.outbox.wake_in(set);
        let publisher = self.publisher.as_ref().filter(|_| self.is_empty());
        publisher.map_or(BootTime::NEVER, Publisher::next_wake)
    }
}

/// On a terminal the table replaces the one before it, cut to the window's height.
fn screen(mut lines: Vec<String>) -> String {
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    let Some(rows) = stdout::terminal_rows().filter(|_| !is_dumb) else {
        return lines.join("\n") + "\n\n";
    };
    if rows > 2 && lines.len() >= rows {
        let all = lines.len();
        while lines.len() > rows - 2 {
            // The users' rows, which are indented, give way before any device's does.
            let user = lines.iter().rposition(|line| line.starts_with("  "));
            lines.remove(user.unwrap_or(lines.len() - 1));
        }
        lines.push(format!("... and {} more lines", all - lines.len()));
    }
    format!("\x1b[H{}\x1b[K\n\x1b[J", lines.join("\x1b[K\n"))
}
