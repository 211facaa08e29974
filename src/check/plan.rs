//! The loads that the check makes, and their timing.

use std::ops::Range;
use std::time::Duration;

/// Each process runs one kernel in each cycle, so none is long enough for a display's watchdog.
///
/// The driver notes one pid for each sample. Its usual period of 1/6 s is 1.618 cycles, the golden
/// ratio, which spreads the samples over the cycle as evenly as can be. Periods of 0.1, 0.2 and
/// 1 s do not keep step with it either.
pub const CYCLE: Duration = Duration::from_millis(103);
/// Time for every process to get its order and allocate its memory, before the first cycle.
pub const LEAD: Duration = Duration::from_millis(100);
/// A sample can be a second long, so the last of a load's work shows only after such a rest.
pub const REST: Duration = Duration::from_millis(1500);
/// A bursty process works for the middle third of about each such time.
const BURST_EVERY: Duration = Duration::from_secs(6);

/// What the processes do in one phase.
pub struct Step {
    pub name: &'static str,
    /// For each process its pace, and how many blocks of memory it allocates on top of its last.
    pub loads: &'static [(Pace, u64)],
}

/// Each has the part of a cycle that a kernel takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    Steady(f64),
    Bursts(f64),
}

use Pace::{Bursts, Steady};

const IDLE: Pace = Steady(0.0);

/// Nobody knows in advance how much memory a context takes. So each new process is followed by an
/// idle phase, and the memory of the later phases is counted from that one's.
pub const STEPS: [Step; 8] = [
    Step { name: "one, idle", loads: &[(IDLE, 0)] },
    Step { name: "one, light", loads: &[(Steady(0.1), 1)] },
    Step { name: "one, medium", loads: &[(Steady(0.25), 1)] },
    Step { name: "one, heavy", loads: &[(Steady(0.9), 3)] },
    Step { name: "two, idle", loads: &[(IDLE, 0), (IDLE, 0)] },
    Step { name: "two, both work", loads: &[(Steady(0.5), 1), (Steady(0.2), 2)] },
    Step { name: "two, one works", loads: &[(IDLE, 0), (Steady(0.6), 1)] },
    // A heavier burst would leave no time between the two kernels.
    Step { name: "two, one bursts", loads: &[(Steady(0.1), 0), (Bursts(0.8), 0)] },
];

/// A block is this part of the free memory, so that the nine of them leave most of it alone. That
/// matters where the GPU shares the host's memory.
pub const BLOCKS_IN_FREE_MEMORY: u64 = 32;
/// In MiB. A block is a multiple of the first, which no allocator has to round up. With the second,
/// one process passes 4 GiB, where a count of 32 bits would show.
pub const SMALLEST_BLOCK: u64 = 32;
pub const LARGEST_BLOCK: u64 = 1024;

impl Pace {
    pub fn kernel(self) -> Duration {
        let (Steady(part) | Bursts(part)) = self;
        CYCLE.mul_f64(part)
    }

    /// Its kernel in one of a phase's cycles, which is zero while it rests.
    fn kernel_in(self, cycle: u32, cycles: u32) -> Duration {
        let bursts = ((CYCLE * cycles).div_duration_f64(BURST_EVERY).round() as u32).max(1);
        let third = 3 * bursts * cycle / cycles % 3;
        if matches!(self, Bursts(_)) && third != 1 { Duration::ZERO } else { self.kernel() }
    }

    pub fn usage(self, cycles: u32) -> f64 {
        let work: Duration = (0..cycles).map(|cycle| self.kernel_in(cycle, cycles)).sum();
        work.div_duration_f64(CYCLE * cycles)
    }
}

impl Step {
    pub fn is_baseline(&self) -> bool {
        self.loads.iter().all(|(pace, _)| *pace == IDLE)
    }

    pub fn has_bursts(&self) -> bool {
        self.loads.iter().any(|(pace, _)| matches!(pace, Bursts(_)))
    }

    pub fn length(&self, phase: Duration) -> Duration {
        if self.is_baseline() { phase / 4 } else { phase }
    }

    /// The times, from the phase's start, into each of which one kernel of a process must fit.
    ///
    /// A GPU time-slices kernels that overlap, and then their true shares are unknown, so the
    /// processes take turns. The idle time is divided like the work. The shares then come out the
    /// same whether the driver notes the process that is running or the one that ran last.
    pub fn turns(&self, index: usize, cycles: u32) -> impl Iterator<Item = Range<Duration>> {
        (0..cycles).filter_map(move |cycle| {
            let work = |count: usize| -> Duration {
                self.loads[..count].iter().map(|(pace, _)| pace.kernel_in(cycle, cycles)).sum()
            };
            let (before, after, all) = (work(index), work(index + 1), work(self.loads.len()));
            let at = |work: Duration| CYCLE * cycle + CYCLE.mul_f64(work.div_duration_f64(all));
            (before < after).then(|| at(before)..at(after))
        })
    }
}

/// How long launches are timed in each of the four rounds. Each has at least one of the monitor's
/// polls, and is short because nobody watches for a newcomer in two of them.
pub fn round(phase: Duration) -> Duration {
    (phase / 5).clamp(Duration::from_secs(1), Duration::from_secs(4))
}

/// Launches that are not timed, before a round. The GPU's clocks rise meanwhile, and the driver
/// finishes with a monitor that has just started or ended.
pub fn warm_up(round: Duration) -> Duration {
    round / 4
}

/// Roughly how long the launches and all the steps take.
pub fn length(phase: Duration) -> Duration {
    // A rest lasts until the next report, and each new process is followed by one more.
    let rests = |step: &Step| Duration::from_secs(if step.is_baseline() { 5 } else { 2 });
    let new_monitor_and_rests = Duration::from_secs(8);
    let launches = (warm_up(round(phase)) + round(phase)) * 4 + new_monitor_and_rests;
    launches + STEPS.iter().map(|step| step.length(phase) + rests(step)).sum::<Duration>()
}
