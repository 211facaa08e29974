//! The default mode: a report every interval, until a signal or a closed stdout.

use super::Exit;
use super::files::AtomicFile;
use super::outbox::{self, Outbox};
use super::sampler::{FIRST_POLL, GATHER, Sampler, our_startd, procfs};
use super::state::StateFile;
use crate::cli::{Cli, Switch};
use crate::model::{Report, Seconds, Status};
use crate::output::classad::{Publisher, Settings};
use crate::output::{json, prometheus, table};
use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::stdio::stdout;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGURG, SIGXFSZ};
use signal_hook::iterator::{backend::SignalDelivery, exfiltrator::SignalOnly};
use std::io::ErrorKind;
use std::os::unix::net::UnixStream;

/// The startd follows SIGTERM with SIGKILL after a second. The last reading may take this long,
/// and the last report this long again.
const FAREWELL: Seconds = 0.12;
const SAVE_PERIOD: Seconds = 30.0;

struct Stream<'a> {
    cli: &'a Cli,
    sampler: Sampler,
    /// `None` for the formats other than ClassAds.
    publisher: Option<Publisher>,
    outbox: Outbox,
    stdout_failing: bool,
    prometheus: Option<AtomicFile>,
    state: Option<StateFile>,
    saved_at: Seconds,
}

pub fn run(cli: &Cli) -> Result<Exit> {
    // SIGXFSZ is caught so that a file size limit is an error like a full disk. SIGURG is
    // how a worker tells of a change.
    let mut signals = UnixStream::pair()
        .and_then(|(read, write)| {
            SignalDelivery::with_pipe(
                read,
                write,
                SignalOnly,
                [SIGTERM, SIGINT, SIGHUP, SIGURG, SIGXFSZ],
            )
        })
        .context("cannot handle signals")?;
    let startd = our_startd(&procfs());
    let mut stream = Stream::new(cli, startd);
    let mut next_report = stream.sampler.clock.now + (FIRST_POLL + GATHER) * stream.sampler.period;
    let mut had_figures = true;
    loop {
        let read = stream.sampler.step();
        let now = stream.sampler.clock.now;
        let due = now >= next_report;
        if due {
            next_report += cli.interval * (((now - next_report) / cli.interval).floor() + 1.0);
        }
        // A driver that turns up between two reports is not left waiting for the second, unless
        // that is so near that it would have no reading of its own.
        let far = due || next_report - now > stream.sampler.period;
        let awaited = !had_figures && read && far && stream.sampler.monitor.has_news();
        // While output is stuck the accounts go on gathering, and the next report has it all.
        let stuck = !stream.outbox.is_empty()
            || stream.publisher.as_ref().is_some_and(Publisher::is_backlogged);
        if (due || awaited) && !stuck {
            let report = stream.sampler.report();
            had_figures = awaited || matches!(report.status, Status::Ok | Status::Degraded);
            stream.publish(&report);
        } else if let (true, Some(publisher)) =
            (read && startd.is_some() && !stuck, &mut stream.publisher)
        {
            publisher.jobs(&stream.sampler.jobs(), &stream.sampler.clock);
        }
        if !stream.write(false) {
            return Ok(Exit::Success);
        }

        stream.sampler.can_wait = stream.publisher.as_ref().is_some_and(Publisher::can_wait);
        let burst = stream
            .publisher
            .as_ref()
            .filter(|_| stream.outbox.is_empty())
            .and_then(Publisher::next_burst);
        let fds = vec![PollFd::new(signals.get_read(), PollFlags::IN), stream.stdout_watch()];
        stream.sampler.wait(next_report.min(burst.unwrap_or(next_report)), fds);
        for signal in signals.pending() {
            match signal {
                SIGHUP => stream.sampler.monitor.rediscover(),
                SIGURG => stream.sampler.alert(),
                SIGTERM | SIGINT => {
                    stream.finish();
                    return Ok(Exit::Success);
                }
                _ => {}
            }
        }
    }
}

impl<'a> Stream<'a> {
    fn new(cli: &'a Cli, startd: Option<u32>) -> Self {
        let mut sampler = Sampler::new(cli, startd);
        let state = StateFile::new(cli, &procfs(), startd);
        let saved = state.as_ref().map(|file| file.load(&mut sampler.log)).unwrap_or_default();
        sampler.monitor.accounts.restore(saved.accounts);
        let settings = Settings {
            paced: startd.is_some(),
            per_job: cli.per_job == Switch::On && sampler.tracer.obstacle().is_none(),
            interval: cli.interval,
            heartbeat: cli.heartbeat,
        };
        Self {
            cli,
            publisher: cli
                .writes_classads()
                .then(|| Publisher::new(settings, &sampler.clock, saved.tags)),
            outbox: Outbox::default(),
            stdout_failing: false,
            prometheus: cli.prometheus.as_deref().map(AtomicFile::new),
            state,
            saved_at: sampler.clock.now,
            sampler,
        }
    }

    fn publish(&mut self, report: &Report) {
        self.sampler.log.changes(report);
        match &mut self.publisher {
            Some(publisher) => publisher.report(report, &self.sampler.clock),
            None if self.cli.json => self.outbox.push(json::line(report)),
            None => self.outbox.push(screen(table::lines(report))),
        }
        if let Some(file) = &mut self.prometheus {
            file.write(&prometheus::render(report), &mut self.sampler.log);
        }
    }

    /// Writes what is waiting, after saving the state behind it. False if stdout is closed.
    fn write(&mut self, last: bool) -> bool {
        let now = self.sampler.clock.now;
        let unsaved = self.publisher.as_mut().is_some_and(|p| std::mem::take(&mut p.unsaved));
        if let (true, Some(state)) =
            (unsaved || last || now - self.saved_at > SAVE_PERIOD, &mut self.state)
        {
            let tags = self.publisher.as_ref().map(Publisher::save).unwrap_or_default();
            state.save(self.sampler.monitor.accounts.save(), tags, &mut self.sampler.log);
            self.saved_at = now;
        }
        if let (true, Some(publisher)) = (last || self.outbox.is_empty(), &mut self.publisher) {
            publisher.take_burst(now, last).into_iter().for_each(|block| self.outbox.push(block));
        }
        let result = self.outbox.flush();
        match (std::mem::replace(&mut self.stdout_failing, result.is_err()), result) {
            (_, Err(error)) if error.kind() == ErrorKind::BrokenPipe => return false,
            (false, Err(error)) => {
                self.sampler.log.say(&format!("cannot write to stdout: {error}"))
            }
            _ => {}
        }
        !outbox::is_closed()
    }

    /// Wakes us when stdout closes, or has room again. A full disk always claims to have room.
    fn stdout_watch(&self) -> PollFd<'static> {
        let stalled = !self.outbox.is_empty() && !self.stdout_failing;
        PollFd::from_borrowed_fd(
            stdout(),
            if stalled { PollFlags::OUT } else { PollFlags::empty() },
        )
    }

    /// Writes the usage that has not been reported yet.
    fn finish(&mut self) {
        self.sampler.step();
        self.sampler.last_poll(self.sampler.clock.now + FAREWELL);
        let mut report = self.sampler.report();
        (report.status, report.reason) = (Status::Stopped, Some("stopped by a signal".to_owned()));
        // Nobody will be watching the jobs that start from now on.
        report.gpus.iter_mut().for_each(|gpu| gpu.watched_since = None);
        self.publish(&report);
        let deadline = self.sampler.clock.now + FAREWELL;
        let mut last = true;
        while self.write(std::mem::take(&mut last))
            && !self.outbox.is_empty()
            && self.sampler.clock.now < deadline
        {
            let fds = vec![self.stdout_watch()];
            self.sampler.wait(deadline, fds);
            self.sampler.step();
        }
    }
}

/// On a terminal the table replaces the one before it, cut to the window's height.
fn screen(mut lines: Vec<String>) -> String {
    if !rustix::termios::isatty(stdout())
        || std::env::var_os("TERM").is_some_and(|term| term == "dumb")
    {
        return lines.join("\n") + "\n\n";
    }
    let rows = rustix::termios::tcgetwinsize(stdout()).map_or(0, |size| usize::from(size.ws_row));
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
