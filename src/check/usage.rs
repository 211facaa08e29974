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

/// The milliseconds in a pair of `stat`'s user and system times.
fn stat_ms(proc: &Path, pid: u32, first: usize) -> f64 {
    let ticks: u32 = [first, first + 1].iter().filter_map(|&at| stat_field(proc, pid, at)).sum();
    f64::from(ticks) * 1000.0 / rustix::param::clock_ticks_per_second() as f64
}

/// All the CPU that a process and its children have used. A child is counted by itself while it
/// lives and in its parent's total once reaped, so none is missed for being brief, or counted twice.
fn family_cpu_ms(proc: &Path, pid: u32) -> f64 {
    const OWN: usize = 11;
    const REAPED: usize = 13;
    let own = |pid| {
        // The precise figure is for the main thread only.
        let precise = Usage::of(proc, pid).map_or(0.0, |usage| usage.cpu_ms);
        precise.max(stat_ms(proc, pid, OWN))
    };
    loop {
        let members = family(proc, pid);
        let total = members.iter().map(|&pid| own(pid) + stat_ms(proc, pid, REAPED)).sum();
        // A child that was reaped meanwhile may be in the sum twice, or not at all.
        if family(proc, pid) == members {
            return total;
        }
    }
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
    cpu_ms_at_start: f64,
}

impl<'a> Meter<'a> {
    pub fn start(proc: &'a Path, monitor: Option<u32>) -> Self {
        let cpu_ms_at_start = monitor.map_or(0.0, |pid| family_cpu_ms(proc, pid));
        let (seen, present) = Default::default();
        let mut meter = Self { proc, monitor, seen, present, cpu_ms_at_start };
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
        let cpu_ms = self.monitor.map_or(0.0, |pid| family_cpu_ms(self.proc, pid));
        assert!(cpu_ms >= self.cpu_ms_at_start, "the monitor has ended");
        let wakeups = self.seen.values().map(|(first, last)| last.wakeups - first.wakeups);
        Usage {
            cpu_ms: (cpu_ms - self.cpu_ms_at_start) / minutes,
            wakeups: wakeups.fold(0.0, |sum, count| sum + count) / minutes,
            ..self.present
        }
    }
}
