//! What processes have used, read from a `/proc`.

use std::fs;
use std::path::Path;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub cpu_ms: f64,
    pub wakeups: f64,
    pub anonymous_kib: f64,
    pub resident_kib: f64,
}

fn read(proc: &Path, pid: u32, file: &str) -> String {
    fs::read_to_string(proc.join(pid.to_string()).join(file)).unwrap_or_default()
}

fn stat_field(proc: &Path, pid: u32, index: usize) -> Option<u32> {
    read(proc, pid, "stat").rsplit_once(')')?.1.split_whitespace().nth(index)?.parse().ok()
}

/// The process and its children.
fn family(proc: &Path, pid: u32) -> Vec<u32> {
    let pids = fs::read_dir(proc)
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|&other| other == pid || stat_field(proc, other, 1) == Some(pid)).collect()
}

impl Usage {
    /// `None` if the process has ended. CPU is to the nanosecond, where `stat` has only ticks.
    pub fn of(proc: &Path, pid: u32) -> Option<Self> {
        let status = read(proc, pid, "status");
        let first_number = |text: &str| text.split_whitespace().next()?.parse::<f64>().ok();
        let field = |name| first_number(status.lines().find_map(|line| line.strip_prefix(name))?);
        Some(Self {
            cpu_ms: first_number(&read(proc, pid, "schedstat"))? / 1e6,
            wakeups: field("voluntary_ctxt_switches:")?,
            anonymous_kib: field("RssAnon:")?,
            resident_kib: field("VmRSS:")?,
        })
    }
}

/// Follows a monitor and its children, which it may replace at any time.
pub struct Meter<'a> {
    proc: &'a Path,
    monitor: Option<u32>,
    /// Each process's first and last reading.
    seen: std::collections::BTreeMap<u32, (Usage, Usage)>,
    present: Usage,
}

impl<'a> Meter<'a> {
    pub fn start(proc: &'a Path, monitor: Option<u32>) -> Self {
        let mut meter = Self { proc, monitor, seen: Default::default(), present: Usage::default() };
        meter.read();
        meter.seen.values_mut().for_each(|(first, last)| *first = *last);
        meter
    }

    pub fn read(&mut self) {
        let pids = self.monitor.map(|pid| family(self.proc, pid)).unwrap_or_default();
        let usage = |pid| Usage::of(self.proc, pid);
        self.present = Usage::default();
        for (pid, usage) in pids.into_iter().filter_map(|pid| Some((pid, usage(pid)?))) {
            self.seen.entry(pid).or_default().1 = usage;
            self.present.anonymous_kib += usage.anonymous_kib;
            self.present.resident_kib += usage.resident_kib;
        }
    }

    /// CPU and wake-ups a minute since the start, and the memory now.
    pub fn rates(&self, minutes: f64) -> Usage {
        let rate = |value: fn(&Usage) -> f64| {
            self.seen.values().fold(0.0, |sum, (first, last)| sum + value(last) - value(first))
                / minutes
        };
        Usage {
            cpu_ms: rate(|usage| usage.cpu_ms),
            wakeups: rate(|usage| usage.wakeups),
            ..self.present
        }
    }
}
