//! Takes the loads through the plan, in step with the monitor's reports.

use super::choice::InUse;
use super::launches;
use super::load::{Load, Order, Part, Ready, Work};
use super::monitor::{Gpu, Monitor};
use super::plan::*;
use super::recording::{Line, Recording, Round, VERSION};
use super::truth::{Obstacles, Phase, Truth};
use super::usage::Meter;
use super::verdict::{self, Row, Tally};
use super::witness::Witness;
use crate::model::{BootTime, CardReading, Identity};
use crate::os::boot_time;
use crate::tuning::{sharing::WAIT_FOR_WEIGHTS, workers::INIT_TIMEOUT};
use anyhow::{Result, bail, ensure};
use serde::de::DeserializeOwned;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

/// In MiB, with room to spare.
const LARGEST_CONTEXT: u64 = 1024;
/// How often an answer is looked for while there are no reports to wait for.
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub struct Trial {
    // The loads come first, so that they are the first to be stopped.
    loads: Vec<Load>,
    pub monitor: Monitor,
    /// It starts after the launches, which it would disturb.
    pub witness: Option<Witness>,
    pub gpu: Gpu,
    began: BootTime,
    /// The monitor's CPU and memory.
    pub cost: Meter<'static>,
    pub cost_since: BootTime,
    /// What the first load learned of the GPU.
    pub ready: Option<Ready>,
    rounds: Vec<Round>,
    pub phases: Vec<Phase>,
    /// What the loads have been told to allocate so far.
    allocated_mib: u64,
}

impl Trial {
    pub fn new(monitor: Monitor, gpu: Gpu) -> Self {
        let cost = cost_of(&monitor);
        let (loads, rounds, phases) = Default::default();
        Self {
            loads,
            monitor,
            witness: None,
            gpu,
            began: boot_time(),
            cost,
            cost_since: boot_time(),
            ready: None,
            rounds,
            phases,
            allocated_mib: 0,
        }
    }

    /// Prints each phase's rows as it ends.
    pub fn run(&mut self, length: Duration, out: &mut impl Write) -> Result<Tally> {
        let ready = self.add_load()?;
        let (free_mib, may_be_shared) = (ready.free_mib, ready.may_be_shared);
        self.ready = Some(ready);
        let block = (free_mib / BLOCKS_IN_FREE_MEMORY).min(LARGEST_BLOCK);
        let block = block - block % SMALLEST_BLOCK;
        let least = SMALLEST_BLOCK * BLOCKS_IN_FREE_MEMORY;
        ensure!(block > 0, "the GPU has {free_mib} MiB free, and the check needs {least}");

        writeln!(out, "{}", launches::HEADING)?;
        self.time_launches(round(length))?;
        launches::write_rows(&self.rounds, out)?;
        self.witness = Some(Witness::start(&self.gpu.card_uuid));
        self.let_work_pass()?;

        let mut tally = Tally::default();
        writeln!(out, "\n{}", verdict::HEADING)?;
        for (number, step) in STEPS.iter().enumerate() {
            let rows = if step.loads.len() > 1 && !may_be_shared {
                vec![Row::unchecked(step.name, "the GPU's compute mode allows only one process")]
            } else {
                if step.loads.len() > self.loads.len() {
                    self.add_load()?;
                    self.let_work_pass()?;
                }
                let phase = self.take_step(number, step.length(length), block)?;
                self.phases.push(phase);
                verdict::rows(&self.phases, &self.monitor.reports, &self.gpu.uuid)
            };
            for row in rows {
                writeln!(out, "{row}")?;
                tally.count(&row);
            }
        }
        self.cost.read();
        Ok(tally)
    }

    fn add_load(&mut self) -> Result<Ready> {
        self.loads.push(Load::start(&self.gpu)?);
        self.answer_of(self.loads.len() - 1, boot_time())
    }

    /// The rounds without the monitor lie between those with it, so that a drift in the GPU's
    /// speed falls on both alike. It is ended and not just stopped, since NVML has the firmware go
    /// on with some work for as long as it is open.
    fn time_launches(&mut self, length: Duration) -> Result<()> {
        self.time_round(length, true)?;
        self.monitor.stop()?;
        self.time_round(length, false)?;
        self.time_round(length, false)?;
        self.monitor = self.monitor.successor()?;
        self.monitor.await_start()?;
        // By then its look at CUDA has ended, which is no part of its steady work.
        self.next_report()?;
        (self.cost_since, self.cost) = (boot_time(), cost_of(&self.monitor));
        self.time_round(length, true)
    }

    fn time_round(&mut self, length: Duration, has_monitor: bool) -> Result<()> {
        self.loads[0].order(&Order::TimeLaunches(length))?;
        let wait = match has_monitor {
            true => Self::next_report,
            false => |_: &mut Self| {
                std::thread::sleep(LOOK_EVERY);
                Ok(boot_time())
            },
        };
        let times = self.await_answer(0, boot_time() + length, wait)?;
        self.rounds.push(Round { has_monitor, times });
        Ok(())
    }

    /// Making a context is work too, as are the launches. It must not count in the next phase.
    fn let_work_pass(&mut self) -> Result<()> {
        let deadline = self.wait_until(boot_time() + REST)? + WAIT_FOR_WEIGHTS + REST;
        // If the driver has noted no pid for that work, the monitor waits a while for one.
        let is_unshared =
            |gpu: &Gpu| gpu.usage.is_some() && gpu.users.iter().any(|user| user.usage.is_none());
        while self.last_figures().is_some_and(is_unshared) && self.next_report()? < deadline {}
        Ok(())
    }

    /// It begins and ends as a report comes.
    fn take_step(&mut self, number: usize, length: Duration, block: u64) -> Result<Phase> {
        let step = &STEPS[number];
        let from = self.monitor.reports.last().map_or(self.began, |report| report.received);
        let start = boot_time() + LEAD;
        let cycles = length.div_duration_f64(CYCLE) as u32;
        for (index, (load, &(_, blocks))) in self.loads.iter().zip(step.loads).enumerate() {
            let allocate_mib = blocks * block;
            self.allocated_mib += allocate_mib;
            load.order(&Order::Play(Part { step: number, index, allocate_mib, start, cycles }))?;
        }
        let (end, seconds) = (start + CYCLE * cycles, (CYCLE * cycles).as_secs_f64());
        let before = self.phases.last().filter(|_| !step.is_baseline());
        let before: Vec<Truth> = before.map(|phase| phase.loads.clone()).unwrap_or_default();
        let mut loads = Vec::new();
        for (index, &(_, blocks)) in step.loads.iter().enumerate() {
            let work: Work = self.answer_of(index, end)?;
            loads.push(Truth {
                pid: self.loads[index].pid(),
                usage: (work.each * work.kernels).as_secs_f64() / seconds,
                mib: before.get(index).map_or(0, |truth| truth.mib) + blocks * block,
            });
        }
        let to = self.wait_until(end + REST)?;
        let (is_baseline, has_bursts) = (step.is_baseline(), step.has_bursts());
        let (name, obstacles) = (step.name.to_owned(), self.obstacles(step, cycles, &loads));
        Ok(Phase { name, from, to, seconds, is_baseline, has_bursts, loads, obstacles })
    }

    fn obstacles(&self, step: &Step, cycles: u32, loads: &[Truth]) -> Obstacles {
        let (uuid, is_instance) = (&self.gpu.uuid, self.gpu.uuid.is_instance());
        // A load far below its plan would prove little, and one far above it overlaps the next.
        let is_off_plan = |(truth, (pace, _)): (&Truth, &(Pace, u64))| {
            let planned = pace.usage(cycles);
            !(0.5 * planned..=1.3 * planned).contains(&truth.usage)
        };
        let usage = match self.gpu.missing.get("usage") {
            Some(why) if is_instance => Some(why.as_str()),
            _ if loads.iter().zip(step.loads).any(is_off_plan) => {
                Some("the load could not keep to its timing; is the host very busy?")
            }
            _ => None,
        };
        let mut lists = self.monitor.lists(uuid);
        let mut users = self.last_figures().into_iter().flat_map(|gpu| &gpu.users);
        let processes = if !lists.any(|(_, pids)| loads.iter().all(|it| pids.contains(&it.pid))) {
            Some("the driver does not list our pids, as happens in a container")
        } else if users.any(|user| user.slot.is_some()) {
            Some("inside an HTCondor job, all the loads count as that one job")
        } else {
            None
        };
        let shares = (is_instance && loads.len() > 1 && !step.is_baseline())
            .then_some("the driver does not divide a MIG instance's usage among processes");
        let [usage, processes, shares] = [usage, processes, shares].map(|why| why.map(Into::into));
        Obstacles { usage, processes, shares }
    }

    fn last_figures(&self) -> Option<&Gpu> {
        self.monitor.reports.last()?.gpu(&self.gpu.uuid)
    }

    /// Waits for an answer that is `due` at some time.
    fn answer_of<T: DeserializeOwned>(&mut self, index: usize, due: BootTime) -> Result<T> {
        self.await_answer(index, due, Self::next_report)
    }

    /// `wait` lets some time pass, and gives the time.
    fn await_answer<T: DeserializeOwned>(
        &mut self,
        index: usize,
        due: BootTime,
        wait: fn(&mut Self) -> Result<BootTime>,
    ) -> Result<T> {
        loop {
            if let Some(answer) = self.loads[index].answer()? {
                return Ok(answer);
            }
            ensure!(wait(self)? < due + INIT_TIMEOUT, "a call of CUDA does not return");
        }
    }

    /// Waits for a report from `instant` or later, and says when it came.
    fn wait_until(&mut self, instant: BootTime) -> Result<BootTime> {
        loop {
            let received = self.next_report()?;
            if received >= instant {
                return Ok(received);
            }
        }
    }

    /// While the monitor runs every wait goes through here, so that the loads give way to a newcomer
    /// within a second or so.
    fn next_report(&mut self) -> Result<BootTime> {
        let received = self.monitor.next_report()?;
        self.witness.iter_mut().for_each(Witness::listen);
        // Processes are counted and not named, since in a container the driver's pids are not ours.
        let mut lists = self.monitor.lists(&self.gpu.uuid).filter(|(at, _)| *at > self.began);
        if lists.any(|(_, pids)| pids.len() > self.loads.len()) || self.has_strange_memory() {
            bail!(InUse(format!("another process has opened {}, so we left it", self.gpu.id)));
        }
        Ok(received)
    }

    /// Where the driver lists no processes, only its memory gives a newcomer away.
    fn has_strange_memory(&self) -> bool {
        let is_listing = self.monitor.lists(&self.gpu.uuid).any(|(_, pids)| !pids.is_empty());
        let ours = self.allocated_mib + LARGEST_CONTEXT * self.loads.len() as u64;
        let most = self.gpu.memory_mib.map(|free| free + ours);
        let used = self.last_figures().and_then(|gpu| gpu.memory_mib);
        !is_listing && used.zip(most).is_some_and(|(used, most)| used > most)
    }

    pub fn recording(&self, facts: &[(String, String)]) -> Recording {
        let header = Line::Recording {
            version: VERSION,
            card: Identity { uuid: self.gpu.card_uuid.clone(), name: self.gpu.name.clone() },
            device: self.gpu.uuid.clone(),
            facts: facts.to_vec(),
            monitor_options: self.monitor.options.clone(),
        };
        let rounds = self.rounds.iter().cloned().map(Line::Launches);
        let phases = self.phases.iter().cloned().map(Line::Phase);
        let readings = self.monitor.readings(&self.gpu.uuid).map(|(card, _)| card.clone());
        let readings = readings.map(|card| Line::Reading(CardReading { calls: vec![], ..card }));
        let samples = self.witness.iter().flat_map(|it| &it.samples).cloned().map(Line::Sample);
        let lines = [header].into_iter().chain(rounds).chain(phases).chain(readings);
        Recording(lines.chain(samples).collect())
    }
}

fn cost_of(monitor: &Monitor) -> Meter<'static> {
    Meter::start(Path::new("/proc"), Some(monitor.pid()))
}
