//! One PCI device: the memory, processes and activity of its nodes, and its power.

use super::activity::{Gauge, Look, Meter};
use super::files::{Files, nonsense, thousandths};
use super::metrics::Table;
use super::processes::Processes;
use super::sampler::Sampler;
use super::topology::{self, Node, POWER_FILES};
use crate::backend::{Cadence, Calls, pci};
use crate::model::*;
use std::path::PathBuf;
use std::time::Duration;

/// A card whose firmware has been busy or silent for this long is not just in a passing reset.
const LONGEST_RESET: Duration = Duration::from_secs(30);
/// It is then asked only this often, since the kernel logs each failure.
const ASK_SICK_FIRMWARE: Duration = Duration::from_secs(10);
/// The driver counts its own memory as used. That has been seen to be 283 MiB, on an MI300X.
const MOST_RESERVED: u64 = 512 << 20;

/// RDNA3, Strix Halo and RDNA4 have been reported to read 100% for as long as a HIP queue exists.
const BUSY_WITH_ANY_QUEUE: [&str; 2] = ["gfx11", "gfx12"];

const PERCENT: &str = "gpu_busy_percent";
pub const SILENT: &str = "the firmware does not answer";

pub struct Die {
    pub nodes: Vec<Node>,
    pub folder: PathBuf,
    /// Since when its firmware has been busy, failing or late.
    pub silent_since: Option<BootTime>,
    /// Whether its last percentage was a 100 that an idle queue can have caused.
    pub may_overstate: bool,
    sensors: Option<PathBuf>,
    /// The size of its own memory or 0, once that has been read.
    vram: Option<u64>,
    meter: Meter,
    sampler: Sampler,
    retry_due: Cadence,
    table: Table,
}

impl Die {
    pub fn new(nodes: Vec<Node>) -> Self {
        let address = &nodes[0].listing.address;
        Self {
            folder: pci::folder(address),
            silent_since: None,
            may_overstate: false,
            sensors: topology::sensors_folder(address),
            vram: None,
            meter: Meter::default(),
            sampler: Sampler::default(),
            retry_due: Cadence::default(),
            table: Table::default(),
            nodes,
        }
    }

    pub fn sensor(&self, file: &str, files: &mut Files, calls: &mut Calls) -> Probe<u64> {
        let none = || Fault::new(FaultKind::Unsupported, "it has no sensors");
        files.number(&self.sensors.as_ref().ok_or_else(none)?.join(file), calls)
    }

    /// Only Instinct cards from the MI200 on do. The others' energy is 0, or of an unknown unit.
    pub fn has_counters(&self) -> bool {
        self.table.activity.is_some()
    }

    /// Each node's processes and memory. None of this reaches the firmware, or wakes the card.
    pub fn users(
        &mut self,
        processes: &mut Processes,
        files: &mut Files,
        calls: &mut Calls,
    ) -> Vec<(Probe<Vec<Process>>, Probe<Memory>)> {
        let before = self.memory(files, calls);
        let mut users = Vec::new();
        for node in &self.nodes {
            let list = node.gpu_id.clone().and_then(|id| processes.on(id, files, calls));
            let memory = before.clone().unwrap_or_else(|| memory_of_processes(node, &list));
            users.push((list, memory));
        }
        // The memory of a process that ended before it could be listed is nobody's now.
        if let (Some(Ok(after)), Ok(memory)) = (self.memory(files, calls), &mut users[0].1) {
            memory.used = memory.used.min(after.used);
        }
        users
    }

    /// `None` where the driver counts no memory for the node: for a partition, and on an MI300A.
    fn memory(&mut self, files: &mut Files, calls: &mut Calls) -> Option<Probe<Memory>> {
        let node = self.nodes.first().filter(|node| node.partition.is_none())?;
        let mut read = |file| files.number(&self.folder.join(file), calls);
        let vram = *self.vram.get_or_insert_with(|| read("mem_info_vram_total").unwrap_or(0));
        if vram == 0 {
            return None;
        }
        // An APU with little memory of its own computes in the host's, which it calls GTT.
        let (total, source) = (vram.max(node.bytes), Source::Vram);
        let used = read("mem_info_vram_used").and_then(|used| match total > vram {
            true => Ok(used.saturating_add(read("mem_info_gtt_used")?).min(total)),
            false => Ok(used),
        });
        // Nothing stands in for a reading that fails. The driver's own memory would seem to come
        // and go with it, and could be taken for a job's.
        let used = used.map_err(|fault| Fault { kind: FaultKind::Other, ..fault });
        Some(used.map(|used| Memory { used, total, source, most_reserved: MOST_RESERVED }))
    }

    /// Each node's rate. A die that `is_in_use` and has no counter is also read until the next poll.
    pub fn rates(
        &mut self,
        is_in_use: bool,
        files: &mut Files,
        calls: &mut Calls,
    ) -> Vec<Probe<Rate>> {
        let now = calls.now();
        if self.is_sick(now) && !self.retry_due.due(now, ASK_SICK_FIRMWARE) {
            return vec![Err(Fault::new(FaultKind::Hung, SILENT)); self.nodes.len()];
        }
        let (look, mut meter) = (self.look(files, calls), std::mem::take(&mut self.meter));
        let mut rates = meter.rates(look, || {
            std::thread::sleep(super::activity::CLOSE_GAP);
            self.look(files, calls)
        });
        self.meter = meter;
        let sampled = mean(&self.sampler.take());
        self.may_overstate = false;
        if let ([Ok(rate)], None) = (&mut rates[..], self.nodes[0].partition)
            && rate.source == Source::Rates
        {
            self.may_overstate = rate.percent >= 100.0
                && BUSY_WITH_ANY_QUEUE.iter().any(|it| self.nodes[0].target.starts_with(it));
            rate.percent = sampled.unwrap_or(rate.percent);
            if is_in_use {
                self.sampler.start(self.folder.join(PERCENT));
            }
        }
        rates
    }

    /// The driver resets a card by itself, and only one that it fails to bring back is sick.
    pub fn is_sick(&self, now: BootTime) -> bool {
        self.silent_since.is_some_and(|since| now.since(since) >= LONGEST_RESET)
    }

    fn look(&mut self, files: &mut Files, calls: &mut Calls) -> Look {
        let percent = self.percent(PERCENT, files, calls);
        let path = self.folder.join("gpu_metrics");
        let table = files.bytes(&path, calls);
        let at = calls.now();
        let faults = [percent.as_ref().err(), table.as_ref().err()].map(|it| it.map(|it| it.kind));
        let is_silent = !faults.contains(&None) && faults.contains(&Some(FaultKind::Hung));
        self.silent_since = self.silent_since.or(Some(at)).filter(|_| is_silent);

        let unknown =
            || Fault::new(FaultKind::Other, "gpu_metrics: damaged, or of an unknown revision");
        let table = table.and_then(|bytes| Table::parse(&bytes).ok_or_else(unknown));
        let gauge = |node: &Node| match (node.partition, &table) {
            (None, Ok(table)) => Gauge {
                percent: percent
                    .clone()
                    .or_else(|fault| mean(table.percent.as_slice()).ok_or(fault)),
                counters: table.activity.map(|counter| vec![counter]),
            },
            (None, Err(_)) => Gauge { percent: percent.clone(), counters: None },
            (Some(partition), Ok(table)) => {
                let [percents, counters] = table.of_partition(partition, node.xccs);
                let why = "the firmware gives no usage by partition";
                let percent = percents.and_then(|percents| mean(&percents));
                Gauge { percent: percent.ok_or(Fault::new(FaultKind::Unsupported, why)), counters }
            }
            (Some(_), Err(fault)) => Gauge { percent: Err(fault.clone()), counters: None },
        };
        let gauges = self.nodes.iter().map(gauge).collect();
        self.table = table.unwrap_or_default();
        Look { at, ticks: self.table.ticks, gauges }
    }

    fn percent(&self, file: &str, files: &mut Files, calls: &mut Calls) -> Probe<f64> {
        let path = self.folder.join(file);
        mean(&[files.number(&path, calls)?]).ok_or_else(|| nonsense(&path))
    }

    /// Whether the video encoder or decoder is at work, on any of its nodes.
    pub fn has_video(&self, files: &mut Files, calls: &mut Calls) -> bool {
        self.silent_since.is_none()
            && self.percent("vcn_busy_percent", files, calls).is_ok_and(|percent| percent > 0.0)
    }

    /// As of the last call of `rates`.
    pub fn power(&self, files: &mut Files, calls: &mut Calls) -> Power {
        let Table { watts, energy, .. } = self.table;
        let of_table = watts.filter(|watts| *watts > 0).and_then(|it| it.checked_mul(1_000_000));
        let of_sensor = || {
            let names = POWER_FILES.iter().filter(|_| self.silent_since.is_none());
            names.into_iter().find_map(|file| self.sensor(file, files, calls).ok())
        };
        let energy = energy.filter(|energy| *energy > 0 && self.has_counters());
        Power {
            milliwatts: of_table.or_else(of_sensor).and_then(thousandths),
            at: calls.now(),
            millijoules: energy.map(|energy| ((u128::from(energy) * 1000) >> 16) as u64),
        }
    }
}

/// `None` unless there are some, and each is a percentage.
fn mean(percents: &[u64]) -> Option<f64> {
    (!percents.is_empty() && percents.iter().all(|percent| *percent <= 100))
        .then(|| percents.iter().sum::<u64>() as f64 / percents.len() as f64)
}

fn memory_of_processes(node: &Node, list: &Probe<Vec<Process>>) -> Probe<Memory> {
    let mut list = list.as_ref().map_err(Fault::clone)?.iter();
    let used = list.try_fold(0_u64, |sum, process| sum.checked_add(process.bytes?));
    let unknown = || Fault::new(FaultKind::Other, "a process's memory cannot be read");
    Ok(Memory::new(used.ok_or_else(unknown)?, node.bytes, Source::Processes))
}
