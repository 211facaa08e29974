//! Which samples the firmware puts a pid into: all that have work, or those taken during a kernel.
//!
//! In the second case a process that is busy a tenth of the time is named in a tenth of them.

use super::recording::NamedSample;
use super::truth::Phase;

/// Below this usage a load is light enough for the two ways to differ widely.
const LIGHT: f64 = 0.4;
const FEWEST_SAMPLES: usize = 10;
/// A sample can have a little work that is no process's.
const NEARLY_ALL: f64 = 0.85;
/// How far chance may take a count from what is expected, in standard deviations.
const CHANCE: f64 = 4.0;

/// The samples with work in them, in a phase of one process.
pub struct Count {
    usage: f64,
    samples: usize,
    named: usize,
    /// How many of them would fall on a kernel.
    during_kernels: f64,
}

pub fn count(phases: &[Phase], samples: &[NamedSample]) -> Vec<Count> {
    let count = |phase: &Phase| {
        let [load] = &phase.loads[..] else { return None };
        // Some drivers name dead pids too. But in a container ours is not the one that they give.
        let knows_pid = samples.iter().flat_map(|it| &it.named).any(|(pid, _)| *pid == load.pid);
        let names_it = |it: &&NamedSample| it.named.iter().any(|n| n.0 == load.pid || !knows_pid);
        let own = || samples.iter().filter(|it| phase.from < it.at && it.at <= phase.to);
        (!phase.is_baseline).then(|| Count {
            usage: load.usage,
            samples: own().count(),
            named: own().filter(names_it).count(),
            during_kernels: own().map(|it| f64::from(it.percent.min(100)) / 100.0).sum(),
        })
    };
    phases.iter().filter_map(count).filter(|count| count.samples > 0).collect()
}

/// The way, or why it cannot be told.
pub fn conclude(counts: &[Count]) -> Result<&'static str, &'static str> {
    let light = || counts.iter().filter(|count| count.usage < LIGHT);
    let samples: usize = light().map(|count| count.samples).sum();
    let named = light().map(|count| count.named).sum::<usize>() as f64;
    let expected: f64 = light().map(|count| count.during_kernels).sum();
    // A driver that names nobody at all would otherwise pass for the second way.
    let names_heavy = counts.iter().any(|it| it.usage >= LIGHT && 2 * it.named > it.samples);
    if samples < FEWEST_SAMPLES {
        Err("too few samples of light work")
    } else if named >= NEARLY_ALL * samples as f64 {
        Ok("in any period with work")
    } else if !names_heavy {
        Err("no heavy work was named either")
    } else if (named - expected).abs() <= CHANCE * expected.sqrt() {
        Ok("only at the instant of the sample")
    } else {
        Err("the counts fit neither way")
    }
}

pub fn evidence(counts: &[Count]) -> Option<String> {
    let text = |it: &Count| format!("{} of {} at usage {:.2}", it.named, it.samples, it.usage);
    (!counts.is_empty()).then(|| counts.iter().map(text).collect::<Vec<_>>().join(", "))
}
