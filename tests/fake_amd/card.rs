//! One card, or one die of an MI250: its loads, and what its firmware counts.

use crate::activity::Activity;
use crate::directive::amd::Process;
use crate::directive::amd::keys::{Address, Id, Keys};
use crate::directive::{Micros, Wave};

/// The firmware's period.
pub const TICK: Micros = 1000;

pub struct Card {
    pub n: u8,
    pub keys: Keys,
    pub present: bool,
    pub processes: Vec<Process>,
    /// The state of each partition's render node.
    pub access: [&'static str; 8],
    /// When a process last left it, or else when it appeared.
    pub last_used: Micros,
    xccs: [Activity; 8],
    video: Activity,
    /// The counters at the last change of settings.
    settled: (Micros, Counters),
}

#[derive(Clone, Copy, Default)]
pub struct Counters {
    /// Percent times milliseconds.
    pub activity: f64,
    pub xccs: [f64; 8],
    /// In 2^-16 J.
    pub energy: f64,
    pub ticks: f64,
}

impl Card {
    pub fn new(n: u8, time: Micros) -> Self {
        // They start high, as on a machine that has been up for a while.
        let counters = Counters { activity: 1e9, xccs: [1e9; 8], energy: 1e12, ticks: 1e8 };
        Self {
            n,
            keys: Keys::of("mi300x"),
            present: true,
            processes: Vec::new(),
            access: ["ok"; 8],
            last_used: time,
            xccs: Default::default(),
            video: Activity::default(),
            settled: (tick(time), counters),
        }
    }

    pub fn configure(&mut self, time: Micros, settings: &[(String, String)]) -> Result<(), String> {
        let (mut counters, layout) = (self.counters(time), (self.keys.partition, self.keys.xccs));
        self.keys.configure(settings)?;
        self.keys.check()?;
        for (key, _) in settings {
            match key.as_str() {
                "activity" => {
                    counters.activity = self.keys.activity as f64;
                    counters.xccs.fill(counters.activity);
                }
                "ticks" => counters.ticks = self.keys.ticks as f64,
                "model" if self.keys.model == "radeon" => counters.energy = 0.0,
                _ => {}
            }
        }
        if settings.iter().any(|(key, _)| key == "energy") {
            counters.energy = self.keys.energy as f64;
        }
        (self.settled, self.present) = ((tick(time), counters), true);
        if layout != (self.keys.partition, self.keys.xccs) {
            self.end(time, |_| true);
        }
        Ok(())
    }

    pub fn restart(&mut self, time: Micros) {
        (self.settled, self.last_used) = ((tick(time), Counters::default()), time);
    }

    pub fn load(&mut self, time: Micros, process: Process) -> Result<(), String> {
        if process.partition >= self.keys.partitions() {
            return Err(format!("pid {} loads a partition that does not exist", process.pid));
        }
        let key = |it: &Process| (it.pid, it.partition, it.context);
        self.processes.retain(|it| key(it) != key(&process));
        self.processes.push(process);
        self.add_up(time);
        Ok(())
    }

    pub fn end(&mut self, time: Micros, ends: impl Fn(&Process) -> bool) {
        if self.processes.iter().any(&ends) {
            self.processes.retain(|process| !ends(process));
            self.last_used = time;
            self.add_up(time);
        }
    }

    fn add_up(&mut self, time: Micros) {
        let each = self.xccs_per_partition();
        for (xcc, activity) in self.xccs.iter_mut().enumerate() {
            let own = self.processes.iter().filter(|it| usize::from(it.partition) == xcc / each);
            activity.set(time, own.map(|it| it.load.wave));
        }
        let video = |it: &Process| Wave { busy: it.load.video.iter().sum(), ..it.load.wave };
        self.video.set(time, self.processes.iter().map(video));
    }

    pub fn counters(&self, now: Micros) -> Counters {
        let ((since, mut counters), now, keys) = (self.settled, tick(now), &self.keys);
        let mut busy = 0.0;
        for xcc in 0..usize::from(keys.xccs) {
            let own = self.xccs[xcc].busy(since, now);
            counters.xccs[xcc] += keys.activity_scale * own * 100.0 / TICK as f64;
            busy += own / f64::from(keys.xccs);
        }
        let microjoules = keys.idle_watts * (now - since) as f64 + keys.busy_watts * busy;
        counters.activity += keys.activity_scale * busy * 100.0 / TICK as f64;
        counters.energy += keys.energy_scale * microjoules * 65536.0 / 1e6;
        counters.ticks += keys.ticks_scale * ((now - since) / TICK) as f64;
        counters
    }

    /// An XCC's busy fraction in the last whole tick.
    pub fn xcc_busy(&self, xcc: usize, now: Micros) -> f64 {
        self.xccs[xcc].mean(tick(now) - TICK, tick(now))
    }

    pub fn busy(&self, now: Micros) -> f64 {
        let xccs = (0..self.keys.xccs.into()).map(|xcc| self.xcc_busy(xcc, now));
        xccs.sum::<f64>() / f64::from(self.keys.xccs)
    }

    pub fn video(&self, now: Micros) -> f64 {
        self.video.mean(tick(now) - TICK, tick(now))
    }

    pub fn watts(&self, now: Micros) -> f64 {
        self.keys.idle_watts + self.keys.busy_watts * self.busy(now)
    }

    pub fn xccs_per_partition(&self) -> usize {
        (self.keys.xccs / self.keys.partitions()).into()
    }

    pub fn render_nodes(&self) -> u8 {
        if self.keys.is_mi300() { 8 } else { 1 }
    }

    /// By default the buses run against KFD's order.
    pub fn address(&self) -> Address {
        match self.keys.pci {
            given if given != Address::default() => given,
            none => Address { bus: 0xf0 - 3 * self.n, ..none },
        }
    }

    /// 0 if it has none.
    pub fn unique_id(&self) -> u64 {
        match self.keys.id {
            Id::Default => {
                (0xa0 + u64::from(self.n)) << 56 | 0x4c_afea_e17e_7600 | u64::from(self.n)
            }
            Id::Given(id) => id,
        }
    }

    pub fn partition_id(&self, partition: u8) -> u64 {
        let own = self.keys.partition_ids == "own" && self.keys.partitions() > 1;
        self.unique_id() ^ if own { u64::from(partition + 1) * 0x0800_0000_0001_0000 } else { 0 }
    }

    /// KFD's 16-bit name for a partition. It says nothing of the order, and changes with the mode.
    pub fn gpu_id(&self, partition: u8) -> u32 {
        let [n, count, partition] = [self.n, self.keys.partitions(), partition].map(u32::from);
        (n * 128 + count * 8 + partition) * 40_503 % 65_521
    }

    /// The bytes that a process can have on each partition.
    pub fn partition_bytes(&self) -> u64 {
        let mib = if self.uses_gtt() { self.keys.gtt } else { self.keys.memory };
        (mib << 20) / u64::from(self.keys.partitions())
    }

    pub fn uses_gtt(&self) -> bool {
        self.keys.model == "mi300a" || self.keys.is_apu() && self.keys.gtt > self.keys.memory
    }
}

fn tick(time: Micros) -> Micros {
    time - time % TICK
}
