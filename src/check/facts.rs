//! What a run shows of the driver and the GPU, beyond pass or fail.

use super::trial::Trial;
use super::truth::Phase;
use super::verdict::Figures;
use super::{energy, naming};
use crate::model::{Clock, Ring, one_line};
use crate::os::{boot_time, read_clock};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Names and values. The monitor's cost is known only for a run that `is_complete`.
pub fn gather(trial: &Trial, is_complete: bool) -> Vec<(String, String)> {
    let (monitor, uuid) = (&trial.monitor, &trial.gpu.uuid);
    let reported = || monitor.reports.iter().filter_map(|report| report.gpu(uuid));
    let sources =
        reported().flat_map(|gpu| [&gpu.usage_source, &gpu.memory_source, &gpu.energy_source]);
    // The loads are no jobs, so there is no attribution to lack.
    let missing = reported().flat_map(|gpu| &gpu.missing).filter(|it| it.0 != "attribution");
    let weights = monitor.readings(uuid).filter_map(|(_, device)| device.weights.as_ref());
    let faults = weights.filter_map(|weights| Some(weights.percents.as_ref().err()?.to_string()));
    let remarks: Vec<String> = missing.map(|(_, why)| why.clone()).chain(faults).collect();
    let rings: Vec<&Ring> = monitor
        .readings(uuid)
        .filter_map(|(_, device)| device.activity.as_ref().ok()?.ring.as_ref())
        .collect();
    let samples = rings.iter().flat_map(|ring| &ring.samples);
    let stamp = rings.iter().map(|ring| ring.newest_timestamp).rfind(|stamp| *stamp > 0);
    let figures = Figures { reports: &monitor.reports, uuid };
    let context = trial.phases.first().and_then(|idle| figures.last(idle, |gpu| gpu.memory_mib));
    let memory = trial.gpu.memory_mib.zip(context);

    let witnessed = trial.witness.as_ref().map_or(&[][..], |witness| &witness.samples);
    let counts = naming::count(&trial.phases, witnessed);
    let way = naming::conclude(&counts).map(str::to_owned).unwrap_or_else(|why| {
        let failure = trial.witness.as_ref().and_then(|witness| witness.failure());
        format!("cannot tell: {}", failure.as_deref().unwrap_or(why))
    });
    let power = monitor.readings(uuid).filter_map(|(card, _)| card.power);
    let energy = energy::compare(&Vec::from_iter(power));

    let named = [
        ("Version of the check", Some(env!("CARGO_PKG_VERSION").to_owned())),
        ("Options of the monitor", Some(monitor.options.join(" "))),
        ("GPU", Some(trial.gpu.name.clone())),
        ("Driver", trial.ready.as_ref().and_then(|ready| ready.driver.clone())),
        ("Sources", listed(sources.flatten())),
        ("Why the monitor lacked a figure", listed(remarks.iter()).or(Some("-".into()))),
        ("Memory when free, and with one context", memory.map(|(a, b)| format!("{a}, {b} MiB"))),
        ("Sample ring", rings.last().map(|ring| format!("{} entries", ring.capacity))),
        ("Sample period", spread(samples.map(|it| it.length()).collect())),
        ("Timestamps count from", stamp.map(epoch)),
        ("The firmware names a process", Some(way)),
        ("Samples with work that name it", naming::evidence(&counts)),
        ("A light process beside bursts is given", light_share(&trial.phases, &figures)),
        ("The energy counter, against summed power", energy.map_or_else(unknown, Some)),
        ("The monitor, with -verbose and on all GPUs", is_complete.then(|| cost(trial)).flatten()),
    ];
    let mut times: BTreeMap<&str, Vec<Duration>> = BTreeMap::new();
    for (call, took) in monitor.readings(uuid).flat_map(|(card, _)| &card.calls) {
        times.entry(call).or_default().push(*took);
    }
    let calls = times.into_iter().map(|(call, times)| (call, spread(times)));
    let fact = |(name, value): (&str, Option<String>)| {
        (one_line(name), one_line(value.as_deref().unwrap_or("unknown")))
    };
    named.into_iter().chain(calls).map(fact).collect()
}

fn unknown(why: &str) -> Option<String> {
    Some(format!("unknown: {why}"))
}

/// An error that is small in GPUs, and so passes, can be a large part of a light process's work.
fn light_share(phases: &[Phase], figures: &Figures) -> Option<String> {
    let (phase, light) = phases.iter().find_map(|phase| Some((phase, phase.beside_bursts()?)))?;
    if let Some(why) = phase.obstacles.to_process_usage() {
        return unknown(why);
    }
    let (given, truth) = (figures.work_of(light.pid, phase)?, light.usage * phase.seconds);
    Some(format!("{:.0}% of its work: {given:.2} s for {truth:.2} s", 100.0 * given / truth))
}

/// Each different text once.
fn listed<'a>(texts: impl Iterator<Item = &'a String>) -> Option<String> {
    let texts: BTreeSet<&str> = texts.map(String::as_str).collect();
    (!texts.is_empty()).then(|| Vec::from_iter(texts).join(", "))
}

fn spread(mut times: Vec<Duration>) -> Option<String> {
    times.sort();
    let [median, most] = [times.get(times.len() / 2)?, times.last()?];
    let [median, most] = [median, most].map(|time| time.as_secs_f64() * 1e3);
    Some(format!("median {median:.3} ms, most {most:.3} ms"))
}

/// What the newest timestamp, in microseconds, counts from. NVIDIA does not say.
fn epoch(stamp: u64) -> String {
    let mut clock = Clock::default();
    read_clock(&mut clock);
    let seconds = stamp as f64 / 1e6;
    let since_boot = clock.now.since(Default::default()).as_secs_f64();
    let clocks = [("the Unix epoch", clock.unix().seconds()), ("the boot", since_boot)];
    let near = clocks.iter().find(|(_, now)| (now - seconds).abs() < 60.0);
    near.map_or_else(|| format!("{seconds:.0} s ago"), |(name, _)| (*name).to_owned())
}

fn cost(trial: &Trial) -> Option<String> {
    let rates = trial.cost.rates(boot_time().since(trial.cost_since).as_secs_f64() / 60.0);
    let (percent, mib) = (rates.cpu_ms / 60_000.0 * 100.0, rates.resident_kib / 1024.0);
    (mib > 0.0).then(|| format!("{percent:.2}% of a core, {mib:.0} MiB resident"))
}
