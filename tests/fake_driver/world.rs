//! The machine that the directives describe. It is the same in every process.

use crate::activity::Activity;
use crate::directive::{Directive, Event, Fault, Load, Micros, PARTS, SECOND, Wave, micros};
use crate::functions;
use crate::keys::Keys;
use std::collections::{BTreeMap, VecDeque};

#[derive(Default)]
pub struct World {
    pub gpus: BTreeMap<u8, Box<Gpu>>,
    pub faults: Vec<(Option<u8>, functions::Set, Fault)>,
    pub events: Vec<(Micros, Event)>,
    pub cuda_reversed: bool,
    pub reloads: u32,
    pub leak: (usize, usize),
    pub banner: &'static str,
    /// When the host's clock stepped, and by how much.
    host_steps: Vec<(Micros, Micros)>,
    version: Option<String>,
}

#[derive(Default)]
pub struct Gpu {
    pub keys: Keys,
    pub present: bool,
    pub added: Micros,
    pub removals: u32,
    /// When it was last removed.
    pub removed: Micros,
    pub activity: Activity,
    /// That of each of `PARTS`, for the whole GPU or a GPU instance.
    fullness: BTreeMap<Option<u8>, [Activity; PARTS.len()]>,
    /// When its utilization last stuck at 100%, and when that ended.
    stuck: std::ops::Range<Micros>,
    /// Includes those that ended recently enough to be in the ring.
    pub processes: Vec<Process>,
    /// The last processes to have ended, oldest first, each with its pid and its end.
    pub dead: VecDeque<(u32, Life, Micros)>,
    pub mig: Option<Mig>,
    pub steps: Vec<(Micros, Micros)>,
    number: u8,
    next_generation: u8,
    /// The energy counter's reading, in mJ, at the last change of settings.
    settled: (Micros, f64),
}

pub struct Mig {
    pub count: u8,
    /// Compute instances in each GPU instance.
    pub share: u8,
    pub generation: u8,
    /// One for each GPU instance.
    pub activity: Vec<Activity>,
}

pub struct Process {
    pub pid: u32,
    pub instance: Option<u8>,
    pub load: Load,
    pub ended: Option<Micros>,
    pub activity: Activity,
    /// That of the video encoder, and of the decoder.
    pub video: [Activity; 2],
    pub life: Life,
}

/// What accounting mode keeps of a process.
#[derive(Clone, Copy, Default)]
pub struct Life {
    pub started: Micros,
    pub most_mib: u64,
}

const DEAD_KEPT: usize = 128;

impl World {
    pub fn apply(&mut self, time: Micros, directive: Directive) -> Result<(), String> {
        match directive {
            Directive::Gpu(n, settings) => {
                let gpu = self.gpu(n);
                if !gpu.present {
                    // The counter starts high, as on a machine that has been up for a while.
                    (gpu.present, gpu.added, gpu.settled) = (true, time, (time, 1e9));
                }
                gpu.settled = (time, gpu.energy(time));
                for (key, value) in settings {
                    gpu.keys.set(&key, &value)?;
                }
            }
            Directive::Remove(n) => {
                let gpu = self.gpu(n);
                gpu.present = false;
                gpu.removals += 1;
                gpu.removed = time;
                gpu.end_all(time);
            }
            Directive::Stick(n) => self.gpu(n).stuck = time..Micros::MAX,
            Directive::Load(place, pid, load) => {
                self.gpu(place.gpu).load(time, place.instance, pid, load)?
            }
            Directive::Mig { count: Some(_), .. } if cfg!(windows) => {
                return Err("MIG cannot be turned on under Windows".into());
            }
            Directive::Mig { gpu, count, share } => {
                let gpu = self.gpu(gpu);
                gpu.end_all(time);
                gpu.mig = count.map(|count| Mig {
                    count,
                    share,
                    generation: gpu.next_generation,
                    activity: (0..count.div_ceil(share)).map(|_| Activity::default()).collect(),
                });
                gpu.next_generation = gpu.next_generation.wrapping_add(u8::from(count > Some(0)));
            }
            Directive::Step(n, by) => self.gpu(n).steps.push((time, by)),
            Directive::HostStep(by) => self.host_steps.push((time, by)),
            Directive::Event(event) => self.events.push((time, event)),
            Directive::CudaReversed(reversed) => self.cuda_reversed = reversed,
            Directive::Fault(gpu, set, fault) => {
                self.faults.retain_mut(|(target, functions, _)| {
                    if gpu.is_none() || gpu == *target {
                        *functions &= !set;
                    }
                    *functions != 0
                });
                self.faults.extend(fault.map(|fault| (gpu, set, fault)));
            }
            Directive::Driver(version) => self.version = Some(version),
            Directive::Reload => {
                self.reloads += 1;
                for gpu in self.gpus.values_mut() {
                    gpu.end_all(time);
                    (gpu.added, gpu.settled) = (time, (time, 0.0));
                    (gpu.keys.ecc, gpu.keys.corrected, gpu.keys.recovery) = (0, 0, 0);
                    for repair in [&mut gpu.keys.remap, &mut gpu.keys.retirement] {
                        if *repair == "pending" {
                            *repair = "none";
                        }
                    }
                }
            }
            Directive::Leak { bytes, descriptors } => self.leak = (bytes, descriptors),
            Directive::Banner(when) => self.banner = when,
            Directive::Amd(_) => {}
        }
        Ok(())
    }

    fn gpu(&mut self, n: u8) -> &mut Gpu {
        self.gpus.entry(n).or_insert_with(|| Box::new(Gpu { number: n, ..Gpu::default() }))
    }

    /// What the host's clock read at `time`, as NVML sees it.
    pub fn host_clock(&self, time: Micros) -> Micros {
        let steps = self.host_steps.iter().filter(|step| step.0 <= time);
        time + steps.map(|step| step.1).sum::<Micros>()
    }

    pub fn present(&self) -> impl Iterator<Item = (u8, &Gpu)> {
        self.gpus.iter().filter(|(_, gpu)| gpu.present).map(|(&n, gpu)| (n, &**gpu))
    }

    pub fn version(&self) -> &str {
        match &self.version {
            Some(version) => version,
            None if cfg!(build = "r450") => "450.80.02",
            None if cfg!(any(build = "r535-early", build = "v3-only")) => "535.54.03",
            None => "580.65.06",
        }
    }

    /// The driver's branch, such as 580.
    pub fn branch(&self) -> u32 {
        self.version().split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0)
    }
}

impl Gpu {
    pub fn period(&self) -> Micros {
        micros(self.keys.period).max(1)
    }

    /// When the latest sample was taken.
    pub fn tick(&self, now: Micros) -> Micros {
        now - now % self.period()
    }

    /// The length of the ring, which per-process utilization has even where samples are not given.
    pub fn slots(&self) -> Micros {
        if self.keys.ring == 0 { 72 } else { self.keys.ring.into() }
    }

    /// How far back the driver remembers.
    pub fn history(&self) -> Micros {
        (self.period() * (self.slots() + 1)).max(10 * SECOND)
    }

    /// The busy fraction of the sample taken at `tick`.
    pub fn sample(&self, tick: Micros) -> f64 {
        self.activity.mean(tick - self.period(), tick)
    }

    /// What that sample says.
    pub fn reading(&self, tick: Micros) -> f64 {
        if self.stuck.contains(&tick) { 1.0 } else { self.sample(tick) }
    }

    /// The one process, if any, that the sample taken at `tick` names, before `pid-offset`.
    ///
    /// Under `naming=any` a context stays on the engine while it is idle, so that a process
    /// which only uses the video engines is named when nobody computes.
    pub fn named(&self, tick: Micros) -> Option<u32> {
        let on_video = || (0..2).find_map(|engine| self.named_on_video(engine, tick));
        self.draw(tick, |process| &process.activity)
            .or_else(|| on_video().filter(|_| self.keys.naming == "any"))
    }

    /// Likewise for the video encoder (0) or decoder (1).
    pub fn named_on_video(&self, engine: usize, tick: Micros) -> Option<u32> {
        self.draw(tick, |process| &process.video[engine])
    }

    /// Draws a process in proportion to its work. Under `naming=instant` idle time is in the draw.
    fn draw(&self, tick: Micros, engine: impl Fn(&Process) -> &Activity) -> Option<u32> {
        let work = |process| engine(process).mean(tick - self.period(), tick);
        let all: f64 = self.processes.iter().map(work).sum();
        let mut left = self.dice(tick) * if self.keys.naming == "any" { all } else { all.max(1.0) };
        let drawn = self.processes.iter().find(|&process| {
            left -= work(process);
            left < 0.0
        });
        drawn.map(|process| process.pid)
    }

    /// From 0 up to 1. Multiples of √2 spread evenly. Those of the golden ratio would keep step
    /// with the hardware check's kernels.
    fn dice(&self, tick: Micros) -> f64 {
        const ROOT_2: u64 = 0x6a09_e667_f3bc_c909;
        let serial = (tick / self.period()) as u64 + (u64::from(self.number) << 48);
        let mut bits = serial.wrapping_mul(ROOT_2);
        if self.keys.draw == "random" {
            bits = (0..3).fold(bits, |bits, _| (bits ^ bits >> 31).wrapping_mul(ROOT_2));
        }
        (bits >> 11) as f64 / (1u64 << 53) as f64
    }

    /// How busy the video encoder (0) or decoder (1) of the GPU or of a GPU instance was.
    pub fn video(&self, engine: usize, group: Option<u8>, from: Micros, to: Micros) -> f64 {
        let inside =
            self.processes.iter().filter(|p| group.is_none() || self.group(p.instance) == group);
        inside.map(|process| process.video[engine].mean(from, to)).sum::<f64>().min(1.0)
    }

    /// How full one of `PARTS` was.
    pub fn fullness(&self, part: usize, group: Option<u8>, from: Micros, to: Micros) -> f64 {
        self.fullness.get(&group).map_or(0.0, |parts| parts[part].mean(from, to))
    }

    pub fn energy(&self, now: Micros) -> f64 {
        let (since, reading) = self.settled;
        let microjoules = self.keys.idle_watts * (now - since) as f64
            + self.keys.busy_watts * self.activity.busy(since, now);
        match self.keys.energy {
            "stuck" => reading,
            "absurd" => reading + microjoules,
            _ => reading + self.keys.energy_factor * microjoules / 1e3,
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().filter(|process| process.ended.is_none())
    }

    /// Which GPU instance a MIG instance is in, counting from 0.
    pub fn group(&self, instance: Option<u8>) -> Option<u8> {
        Some(instance? / self.mig.as_ref()?.share)
    }

    /// The GPU instance id, which starts at 1 so that it differs from the index,
    /// and the compute instance id.
    pub fn instance_ids(&self, instance: Option<u8>) -> [u32; 2] {
        match (instance, &self.mig) {
            (Some(index), Some(mig)) => {
                [u32::from(index / mig.share) + 1, u32::from(index % mig.share)]
            }
            _ => [u32::MAX; 2],
        }
    }

    fn load(
        &mut self,
        time: Micros,
        instance: Option<u8>,
        pid: u32,
        load: Option<Load>,
    ) -> Result<(), String> {
        if load.is_some()
            && instance.is_some()
            && instance >= self.mig.as_ref().map(|mig| mig.count)
        {
            return Err(format!("pid {pid} loads a MIG instance that does not exist"));
        }
        let forgotten = time - self.history();
        self.processes.retain(|process| process.ended.is_none_or(|ended| ended > forgotten));
        let known = self.processes.iter().position(|p| (p.pid, p.instance) == (pid, instance));
        let index = known.unwrap_or_else(|| {
            let (load, activity, video, life) = Default::default();
            let ended = Some(time);
            self.processes.push(Process { pid, instance, load, ended, activity, video, life });
            self.processes.len() - 1
        });
        let process = &mut self.processes[index];
        if load.is_none() && process.ended.is_none() {
            if self.stuck.contains(&process.life.started) {
                self.stuck.end = self.stuck.end.min(time);
            }
            self.dead.push_back((pid, process.life, time));
            self.dead.drain(..self.dead.len().saturating_sub(DEAD_KEPT));
        }
        process.set(time, load);
        self.add_up(time);
        Ok(())
    }

    fn end_all(&mut self, time: Micros) {
        self.processes.iter_mut().for_each(|process| process.set(time, None));
        self.add_up(time);
    }

    fn add_up(&mut self, time: Micros) {
        let waves: Vec<_> = self.running().map(|p| (self.group(p.instance), p.load.wave)).collect();
        let loads: Vec<_> = self.running().map(|p| (self.group(p.instance), p.load)).collect();
        loads.iter().for_each(|(group, _)| _ = self.fullness.entry(*group).or_default());
        for (group, parts) in &mut self.fullness {
            for (part, activity) in parts.iter_mut().enumerate() {
                let own = loads.iter().filter(|it| it.0 == *group).map(|it| it.1);
                activity.set(
                    time,
                    own.map(|it| Wave { busy: it.wave.busy * it.fills[part], ..it.wave }),
                );
            }
        }
        let groups = self.mig.as_mut().map_or(&mut [][..], |mig| &mut mig.activity);
        let part = 1.0 / groups.len().max(1) as f64;
        self.activity
            .set(time, waves.iter().map(|&(_, wave)| Wave { busy: wave.busy * part, ..wave }));
        for (index, activity) in groups.iter_mut().enumerate() {
            let own = waves.iter().filter(|(group, _)| *group == Some(index as u8));
            activity.set(time, own.map(|&(_, wave)| wave));
        }
    }
}

impl Process {
    fn set(&mut self, time: Micros, load: Option<Load>) {
        if self.ended.is_some() {
            self.life = Life { started: time, most_mib: 0 };
        }
        self.ended = load.is_none().then(|| self.ended.unwrap_or(time));
        self.load = load.unwrap_or_default();
        self.life.most_mib = self.life.most_mib.max(self.load.listed_mib());
        self.activity.set(time, [self.load.wave]);
        for (engine, busy) in self.video.iter_mut().zip(self.load.video) {
            engine.set(time, [Wave { busy, ..self.load.wave }]);
        }
    }
}
