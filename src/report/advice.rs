//! What a job's owner might do differently. It rests only on a job's own figures for its run.

use super::run::{Ending, Figures, NO_WORK, Run};
use crate::model::Usages;
use crate::render::text::{length_of_time, percent};
use serde::Serialize;
use std::time::Duration;

/// A record lacks a job's last second or so, which is too much of a shorter run to advise on.
const SHORTEST_RUN: Duration = Duration::from_secs(10);
/// Until a running job is this old, its waiting is taken for its start.
const START_TAKES_UP_TO: Duration = Duration::from_secs(600);
/// A part of the timeline is idle below this, and a wait is long from this part of the run.
const IDLE_PART: f64 = 0.015;
const LONG_WAIT: f64 = 0.25;
/// A stall is long from that part of the busy time, or from this length.
const LONG_STALL: Duration = Duration::from_secs(600);
/// Usage is low below this part of what the job holds.
pub const LOW_USAGE: f64 = 0.3;
/// Kernels are small if they fill less than this part of the GPU.
const SMALL_KERNELS: f64 = 0.1;
/// An allocation that fails is never counted, so memory need not be quite full to run out.
const NEARLY_FULL: f64 = 0.9;
/// A request for memory should be the peak times this, since a short spike can go unseen.
const MEMORY_MARGIN: f64 = 1.15;
/// It is worth lowering if this part of it would do.
const WORTH_LOWERING_TO: f64 = 0.7;

#[derive(Debug, Serialize)]
pub struct Advice {
    /// For scripts.
    pub kind: &'static str,
    pub text: String,
}

fn advice(kind: &'static str, text: String) -> Option<Advice> {
    Some(Advice { kind, text })
}

/// It is about the last of `runs`, and never goes against what an earlier one needed.
pub fn for_job(runs: &[Run]) -> Vec<Advice> {
    let last = runs.last().filter(|run| !run.figures.is_cut_short && run.owed_count() > 0);
    let Some((run, figures)) = last.and_then(|run| Some((run, run.own_figures()?))) else {
        return Vec::new();
    };
    let mut all = Vec::from_iter(memory_when_it_failed(run, figures));
    // The rest would take the stall for the way in which the job works.
    if let Some(stalled) = stalled(run, figures) {
        all.push(stalled);
        return all;
    }
    // A run that broke off may not have got to its work.
    let is_telling = matches!(run.ending, Ending::Running | Ending::Exited { exit_code: 0 });
    if !is_telling || run.seconds < SHORTEST_RUN.as_secs_f64() {
        return all;
    }
    let has_worked = |figures: &Figures| figures.average_usage >= Some(NO_WORK);
    if !has_worked(figures) && working_parts(&figures.timeline_usage).is_none() {
        // The last run of a job that resumes from a checkpoint may have had nothing left to do.
        let ever_worked = runs.iter().any(|run| has_worked(&run.figures));
        all.extend(no_work(run, figures).filter(|_| !ever_worked || run.ending == Ending::Running));
        return all;
    }
    let stray = other_gpu(figures);
    let timing =
        waiting(run, figures).or_else(|| low_usage(run, figures).filter(|_| stray.is_none()));
    let rest = [
        stray.or_else(|| idle_gpus(run, runs)),
        timing.filter(|_| is_under_way(run)),
        small_kernels(run, figures),
        memory_request(run, runs),
    ];
    all.extend(rest.into_iter().flatten());
    all
}

/// Whether a run is long enough for its usage to say anything. Every program needs a while to start.
pub fn is_under_way(run: &Run) -> bool {
    let least = if run.ending == Ending::Running { START_TAKES_UP_TO } else { SHORTEST_RUN };
    run.seconds >= least.as_secs_f64()
}

fn stalled(run: &Run, figures: &Figures) -> Option<Advice> {
    let (stalled, usage) = figures.stalled_usage.zip(figures.average_usage)?;
    let at_least = stalled / run.devices() as f64 * run.seconds;
    let is_long = stalled >= LONG_WAIT * usage || at_least >= LONG_STALL.as_secs_f64();
    (stalled > 0.0 && is_long).then_some(())?;
    let (is, did) =
        if run.ending == Ending::Running { ("is", "have done") } else { ("was", "did") };
    let text = format!(
        "It {is} probably stuck. For the last {} of their busy time its GPUs {did} next to no work, \
        as in a hung collective. Look for a process that has died or waits, and set a timeout.",
        percent(Some((stalled / usage).max(0.01)))
    );
    advice("stalled", text)
}

fn no_work(run: &Run, figures: &Figures) -> Option<Advice> {
    let text = match (run.ending, figures.memory_mib?) {
        (Ending::Running, 0) => "It has not opened a GPU so far. Check that the program finds one.",
        (_, 0) => {
            "It never opened a GPU. Check that the program finds one, or set request_gpus = 0."
        }
        (Ending::Running, _) => "It has opened a GPU, but computed next to nothing on it so far.",
        _ => {
            "It opened a GPU, but computed next to nothing on it. Unless it only encodes or decodes \
            video, check that its work goes to the GPU."
        }
    };
    advice("no-work", text.to_owned())
}

/// A job's usage counts every GPU that it was on, and the list only those that it held.
fn other_gpu(figures: &Figures) -> Option<Advice> {
    let on_its_own: f64 =
        figures.per_device_usage.as_ref()?.iter().copied().sum::<Option<f64>>()?;
    (figures.average_usage? - on_its_own > 2.0 * NO_WORK).then_some(())?;
    let text = "It worked on a GPU that it did not hold. Check that it leaves CUDA_VISIBLE_DEVICES \
        as HTCondor sets it.";
    advice("other-gpu", text.to_owned())
}

fn idle_gpus(run: &Run, runs: &[Run]) -> Option<Advice> {
    let working = |run: &Run| {
        let usages = run.figures.per_device_usage.as_ref()?;
        let works = |usage: &Option<f64>| usage.map(|usage| usize::from(usage >= NO_WORK));
        usages.iter().map(works).sum::<Option<usize>>()
    };
    let at_least =
        |run: &Run| working(run).or(run.figures.average_usage.map(|it| it.ceil() as usize));
    let most = runs.iter().filter_map(at_least).fold(working(run)?, usize::max);
    let held = run.devices().min(run.owed_count() as usize);
    (1..held).contains(&most).then_some(())?;
    let text = match run.ending {
        Ending::Running => {
            format!("So far only {most} of its {held} GPUs worked. If that stays so, ask")
        }
        _ => format!("Only {most} of its {held} GPUs worked. Ask"),
    };
    let text = format!("{text} for {most}, not {held}: request_gpus = {most}");
    advice("fewer-gpus", text)
}

/// A timeline without the last parts, which the figures have not reached.
fn known_parts(timeline: &Option<Usages>) -> Option<&[Option<f64>]> {
    let parts = timeline.as_ref()?;
    Some(&parts[..=parts.iter().rposition(Option::is_some)?])
}

/// The first and the last part of the run that have work, or may have.
fn working_parts(timeline: &Option<Usages>) -> Option<(usize, usize)> {
    let parts = known_parts(timeline)?;
    let may_work = |usage: &Option<f64>| usage.is_none_or(|usage| usage >= IDLE_PART);
    Some((parts.iter().position(may_work)?, parts.iter().rposition(may_work)?))
}

fn waiting(run: &Run, figures: &Figures) -> Option<Advice> {
    let (first, last) = working_parts(&figures.timeline_usage)?;
    let (known, count) =
        (known_parts(&figures.timeline_usage)?.len(), figures.timeline_usage.as_ref()?.len());
    let (before, after) = (first as f64 / count as f64, (known - 1 - last) as f64 / count as f64);
    let time = |part: f64| {
        let length = length_of_time(part * run.seconds);
        match (part - 0.5).abs() < 0.05 {
            true => format!("half of the run ({length})"),
            false => format!("{} of the run ({length})", percent(Some(part))),
        }
    };
    if before.max(after) < LONG_WAIT {
        None
    } else if before >= after {
        let fix = "Fetch and prepare the input in a job without a GPU.";
        advice("late-start", format!("The GPU waited for the first {}. {fix}", time(before)))
    } else {
        let fix = match run.ending {
            Ending::Running => "Check that the job is not stuck.",
            _ => "Do what follows the GPU's work in a job without one.",
        };
        advice("early-finish", format!("The GPU was idle for the last {}. {fix}", time(after)))
    }
}

fn low_usage(run: &Run, figures: &Figures) -> Option<Advice> {
    // Without the list, a low sum may be one busy GPU among idle ones.
    let busiest = match &figures.per_device_usage {
        Some(usages) => {
            usages.iter().try_fold(0.0, |most: f64, usage| Some(most.max((*usage)?)))?
        }
        None => figures.average_usage?,
    };
    let share = run.share();
    (run.knows_its_share && busiest < LOW_USAGE * share).then_some(())?;
    let text = format!(
        "It kept no GPU busy for more than {} of the time. That usually means waiting for data or \
        for CPUs.",
        percent(Some(busiest.max(0.01)))
    );
    advice("low-usage", text)
}

fn small_kernels(run: &Run, figures: &Figures) -> Option<Advice> {
    let usage = figures.average_usage.filter(|usage| *usage >= LOW_USAGE * run.owed_gpus())?;
    let worked = usage - figures.stalled_usage.unwrap_or(0.0);
    let filled = Some(figures.compute_usage? / worked).filter(|part| *part < SMALL_KERNELS)?;
    let text = format!(
        "While the GPU was busy, about {} of it was at work. Larger batches, or a smaller GPU, \
        would waste less.",
        percent(Some(filled.max(0.01)))
    );
    advice("small-kernels", text)
}

fn memory_when_it_failed(run: &Run, figures: &Figures) -> Option<Advice> {
    let (peak, total) = figures.memory_mib.zip(figures.memory_total_mib)?;
    let has_failed = match run.ending {
        Ending::Exited { exit_code } => exit_code != 0,
        ending => matches!(ending, Ending::Killed { .. }),
    };
    (has_failed && peak as f64 >= NEARLY_FULL * total as f64).then_some(())?;
    let text = format!(
        "GPU memory was nearly full ({peak} of {total} MiB) in the run that failed. Unless the \
        program reserves it all up front, use less, or ask for a larger GPU: gpus_minimum_memory = {}GB",
        gigabytes_for(total)
    );
    advice("memory-full", text)
}

fn memory_request(run: &Run, runs: &[Run]) -> Option<Advice> {
    // A running job's peak may be still to come.
    let peak = run.figures.memory_mib.filter(|peak| *peak > 0 && run.ending != Ending::Running)?;
    let peak = runs.iter().filter_map(|run| run.own_figures()?.memory_mib).fold(peak, u64::max);
    let enough = memory_to_ask_for(run, peak)?;
    let text = match run.minimum_memory_mib.filter(|asked| *asked < peak) {
        Some(asked) => format!(
            "It used {peak} MiB but asked for only {asked}, so it may land on a GPU that is too \
            small: gpus_minimum_memory = {enough}"
        ),
        None => format!("Its peak was {peak} MiB, so gpus_minimum_memory = {enough} would do."),
    };
    advice("memory-request", text)
}

/// A `gpus_minimum_memory` for this peak, if the run asked for too little, or had far more.
pub fn memory_to_ask_for(run: &Run, peak: u64) -> Option<String> {
    let (gigabytes, total) = (gigabytes_for(peak), run.figures.memory_total_mib);
    if run.minimum_memory_mib.is_some_and(|asked| asked < peak) {
        // It has fitted on this card, so the advice must not rule that out.
        let most = total.map_or(u64::MAX, |total| peak.max(total / 100 * 95));
        return Some(format!("{}MB", most.min(gigabytes << 10)));
    }
    let asked = run.minimum_memory_mib.map(|mib| mib as f64);
    let had = asked.or(total.map(|mib| mib as f64 * run.share()))?;
    ((gigabytes << 10) as f64 <= WORTH_LOWERING_TO * had).then(|| format!("{gigabytes}GB"))
}

fn gigabytes_for(mib: u64) -> u64 {
    (mib as f64 * MEMORY_MARGIN / 1024.0).ceil() as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Attribution;

    /// An hour on that many whole GPUs, with 60000 of 81920 MiB.
    fn run(per_device: &[f64]) -> Run {
        let usage: f64 = per_device.iter().sum();
        Run {
            seconds: 3600.0,
            ending: Ending::Exited { exit_code: 0 },
            gpu_count: per_device.len() as u32,
            nodes: 1,
            held_gpus: per_device.len() as f64,
            knows_its_share: true,
            figures: Figures {
                attribution: Some(Attribution::Job),
                average_usage: Some(usage),
                per_device_usage: Some(per_device.iter().copied().map(Some).collect()),
                timeline_usage: Some(vec![Some(usage); 24]),
                compute_usage: Some(usage * 0.8),
                memory_mib: Some(60_000),
                memory_total_mib: Some(81_920),
                ..Figures::default()
            },
            ..Run::default()
        }
    }

    fn changed(per_device: &[f64], change: impl FnOnce(&mut Run)) -> Run {
        let mut run = run(per_device);
        change(&mut run);
        run
    }

    fn idle_in(parts: std::ops::Range<usize>, usage: Option<f64>) -> impl FnOnce(&mut Run) {
        move |run| run.figures.timeline_usage.as_mut().unwrap()[parts].fill(usage)
    }

    fn failed_at(mib: u64) -> impl FnOnce(&mut Run) {
        move |run| {
            (run.ending, run.figures.memory_mib) = (Ending::Exited { exit_code: 1 }, Some(mib))
        }
    }

    fn stalled_for(usage: f64) -> impl FnOnce(&mut Run) {
        move |run| (run.figures.stalled_usage, run.figures.compute_usage) = (Some(usage), Some(0.1))
    }

    fn warranted() -> Vec<(Run, &'static str, &'static str)> {
        vec![
            (run(&[0.0, 0.99, 0.0, 0.0]), "fewer-gpus", "Ask for 1, not 4: request_gpus = 1"),
            (
                changed(&[0.0, 0.99, 0.0, 0.0], |run| run.requested_gpus = Some(2)),
                "fewer-gpus",
                "Ask for 1, not 2",
            ),
            (
                changed(&[0.45], idle_in(0..12, Some(0.0))),
                "late-start",
                "first half of the run (30m 00s)",
            ),
            (
                changed(&[0.45], idle_in(16..24, Some(0.0))),
                "early-finish",
                "last 33% of the run (20m 00s)",
            ),
            (run(&[0.1, 0.12]), "low-usage", "more than 12%"),
            (
                changed(&[1.0], |run| run.figures.compute_usage = Some(0.008)),
                "small-kernels",
                "about 1%",
            ),
            (
                changed(&[0.9], |run| run.figures.memory_mib = Some(9000)),
                "memory-request",
                "= 11GB would do",
            ),
            (
                changed(&[0.9], |run| run.minimum_memory_mib = Some(8192)),
                "memory-request",
                "= 69632MB",
            ),
            (changed(&[0.9, 0.0], failed_at(80_000)), "memory-full", "(80000 of 81920 MiB)"),
            (
                changed(&[0.0, 0.0], |run| run.figures.memory_mib = Some(0)),
                "no-work",
                "request_gpus = 0",
            ),
            (
                changed(&[0.9], |run| run.figures.per_device_usage = Some(vec![Some(0.0)])),
                "other-gpu",
                "did not hold",
            ),
            (
                changed(&[0.9, 0.0], |run| run.figures.average_usage = Some(1.8)),
                "other-gpu",
                "did not hold",
            ),
            (run(&[0.0]), "no-work", "next to nothing"),
            (
                changed(&[1.0, 1.0], stalled_for(1.8)),
                "stalled",
                "was probably stuck. For the last 90%",
            ),
            (changed(&[1.0, 0.1], stalled_for(0.4)), "stalled", "the last 36%"),
            (
                changed(&[1.0], |run| (run.ending, _) = (Ending::Removed, stalled_for(0.2)(run))),
                "stalled",
                "the last 20%",
            ),
        ]
    }

    #[test]
    fn each_kind_of_advice_is_given_where_the_figures_warrant_it() {
        for (run, kind, words) in warranted() {
            let advice = for_job(&[run]);
            assert_eq!(Vec::from_iter(advice.iter().map(|it| it.kind)), [kind]);
            assert!(advice[0].text.contains(words), "{advice:?}");
        }
    }

    #[test]
    fn device_figures_and_those_of_a_part_of_the_run_lead_to_no_advice() {
        for (mut run, ..) in warranted() {
            let mut cut_short = run.clone();
            cut_short.figures.is_cut_short = true;
            assert!(for_job(&[cut_short]).is_empty());
            run.figures.attribution = Some(Attribution::Device);
            assert!(for_job(&[run]).is_empty());
        }
    }

    #[test]
    fn unknowns_and_good_or_broken_off_runs_lead_to_no_advice() {
        let small = |run: &mut Run| run.figures.memory_mib = Some(9000);
        let jobs = [
            vec![run(&[0.5, 0.5, 0.5, 0.5])],
            vec![changed(&[0.45], idle_in(0..12, None))],
            vec![changed(&[0.9, 0.0], |run| {
                run.figures.per_device_usage = Some(vec![Some(0.9), None])
            })],
            vec![changed(&[0.9, 0.0], |run| run.figures.per_device_usage = None)],
            vec![changed(&[0.2], |run| run.held_gpus = 0.25)],
            vec![changed(&[0.9, 0.0], failed_at(9000))],
            vec![changed(&[0.9, 0.0], |run| run.ending = Ending::Evicted)],
            vec![changed(&[0.9, 0.0], |run| run.seconds = 3.0)],
            vec![changed(&[0.9], |run| (run.ending, _) = (Ending::Running, small(run)))],
            vec![changed(&[0.9], |run| (run.minimum_memory_mib, _) = (Some(12_000), small(run)))],
            vec![changed(&[0.2], |run| run.knows_its_share = false)],
            vec![changed(&[0.1], |run| (run.ending, run.seconds) = (Ending::Running, 60.0))],
            // It has waited for a minute or so.
            vec![changed(&[1.0], stalled_for(0.02))],
            // GPUs that it did not ask for.
            vec![changed(&[0.9, 0.0, 0.0, 0.0], |run| run.requested_gpus = Some(1))],
            vec![changed(&[0.0], |run| run.requested_gpus = Some(0))],
            // What an earlier run needed still counts.
            vec![run(&[0.9, 0.9]), changed(&[0.9, 0.0], small)],
            vec![changed(&[0.9, 0.9], |run| run.figures.per_device_usage = None), run(&[0.9, 0.0])],
            vec![run(&[0.9]), run(&[0.0])],
        ];
        for (index, runs) in jobs.iter().enumerate() {
            assert!(for_job(runs).is_empty(), "{index}: {:?}", for_job(runs));
        }
    }
}
