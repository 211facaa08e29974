//! Recordings of `condor_gpu_monitor_check -save`, replayed through the core. Every file in
//! `tests/fixtures/recordings/` takes part.
//!
//! In each phase, each load is a new job that holds the GPU. So the figures that are tested are
//! those that a job's record would get.

mod version_1;

use super::node::settings;
use super::seconds;
use crate::check::recording::{Line, VERSION};
use crate::check::truth::{MEMORY_ERROR, Phase};
use crate::core::*;
use crate::model::*;
use std::collections::BTreeMap;
use std::fs;
use version_1::Upgrade;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/recordings");

struct Recorded {
    card: Identity,
    device: DeviceId,
    phases: Vec<Phase>,
    readings: Vec<CardReading>,
}

fn parse(text: &str) -> Result<Recorded, String> {
    let mut upgrade = Upgrade::default();
    let mut lines = (1..).zip(text.lines()).map(|(number, line)| {
        let line = serde_json::from_str(line).and_then(|line| upgrade.line(line));
        line.and_then(serde_json::from_value).map_err(|error| format!("line {number}: {error}"))
    });
    let Some(Line::Recording { version: VERSION, card, device, .. }) = lines.next().transpose()?
    else {
        return Err(format!("it is no recording of a version up to {VERSION}"));
    };
    let (mut phases, mut readings) = (Vec::new(), Vec::<CardReading>::new());
    // A worker leaves out a list that has not changed, but here the processes change hands.
    let mut lists = BTreeMap::new();
    for line in lines {
        match line? {
            Line::Phase(phase) => phases.push(phase),
            Line::Reading(mut reading) => {
                for device in &mut reading.devices {
                    let list = lists.entry(device.ids.clone()).or_insert(None);
                    for look in device.earlier_looks.iter_mut().chain([&mut device.look]) {
                        *list = look.processes.take().or(list.take());
                        look.processes.clone_from(list);
                    }
                }
                readings.push(reading);
            }
            // These are the check's own measurements, which the core never sees.
            Line::Launches(_) | Line::Sample(_) => {}
            Line::Recording { .. } => return Err("it has two headers".into()),
        }
    }
    Ok(Recorded { card, device, phases, readings })
}

/// A core with one worker, which answers from the recording.
struct Player {
    core: Core,
    worker: WorkerId,
}

impl Player {
    fn new(card: &Identity, now: BootTime) -> Self {
        // With such an interval a poll is due whenever a reading comes.
        let settings = Settings { interval: seconds(0.001), may_rest: false, ..settings() };
        let mut core = Core::new(settings, Saved::default(), now, 1);
        let actions = core.handle(now, Event::Tick);
        let [Action::StartSampler(worker, _)] = actions[..] else { panic!("{actions:?}") };
        for reply in [Reply::Ready(Ok(1)), Reply::Found(card.clone())] {
            core.handle(now, Event::Reply { worker, reply, owners: BTreeMap::new() });
        }
        Self { core, worker }
    }

    fn read(&mut self, reading: &CardReading, jobs: &[JobKey]) {
        let reply = Reply::Card(Ok(Box::new(reading.clone())));
        let owner = |pid| Some((pid, Whose::Job(*jobs.iter().find(|job| job.starter == pid)?)));
        let owners = reply.pids().filter_map(owner).collect();
        // The core's deadlines do not matter here, so it is ticked only to have it ask.
        self.core.handle(reading.at, Event::Tick);
        assert!(self.core.is_reading(), "the core did not ask for the reading at {:?}", reading.at);
        self.core.handle(reading.at, Event::Reply { worker: self.worker, reply, owners });
    }

    fn start_job(&mut self, job: JobKey, device: &DeviceId) {
        let slot = format!("slot{}", job.starter);
        let gpus = vec![device.to_string()];
        let info = JobInfo { slot: slot.clone(), gpu_count: 1, gpus, ..JobInfo::default() };
        for event in [
            JobEvent::Started { job, slot: Some(slot) },
            JobEvent::Described(job, info),
            JobEvent::ProgramStarted(job, job.started),
        ] {
            self.core.handle(job.started, Event::Job(event));
        }
    }

    fn end_job(&mut self, job: JobKey, now: BootTime) -> Option<JobReport> {
        let report = self.core.jobs(now).into_iter().find(|report| report.run.key == job);
        self.core.handle(now, Event::Job(JobEvent::Ended(job)));
        report
    }
}

/// For each phase, each load's figures as its job ends.
fn play(recorded: &Recorded) -> Vec<Vec<Option<JobReport>>> {
    let Some(first) = recorded.readings.first() else { return Vec::new() };
    let mut player = Player::new(&recorded.card, first.at);
    let mut readings = recorded.readings.iter().peekable();
    let play_phase = |phase: &Phase| {
        while let Some(reading) = readings.next_if(|reading| reading.at <= phase.from) {
            player.read(reading, &[]);
        }
        let key = |pid| JobKey { starter: pid, started: phase.from };
        let jobs: Vec<JobKey> = phase.loads.iter().map(|load| key(load.pid)).collect();
        jobs.iter().for_each(|job| player.start_job(*job, &recorded.device));
        while let Some(reading) = readings.next_if(|reading| reading.at <= phase.to) {
            player.read(reading, &jobs);
        }
        jobs.iter().map(|job| player.end_job(*job, phase.to)).collect()
    };
    recorded.phases.iter().map(play_phase).collect()
}

/// Every figure that can be checked, with whether it is right.
fn compare(recorded: &Recorded) -> Vec<(String, bool)> {
    let (mut results, mut baseline) = (Vec::new(), Vec::new());
    for (phase, jobs) in recorded.phases.iter().zip(play(recorded)) {
        let peak = |job: &Option<JobReport>| Some(job.as_ref()?.memory_mib? as f64);
        if phase.is_baseline {
            baseline = jobs.iter().map(peak).collect();
        }
        for ((load, job), before) in phase.loads.iter().zip(&jobs).zip(&baseline) {
            let mut check = |name: &str, figure: Option<f64>, truth: f64, error: f64| {
                let text = format!("{}: pid {}: {name} {figure:?}", phase.name, load.pid);
                let is_right = figure.is_some_and(|figure| (figure - truth).abs() <= error);
                results.push((format!("{text}, and truly {truth}"), is_right));
            };
            // A job that is alone gets the right figures even if its pid is not known.
            let (obstacles, is_alone) = (&phase.obstacles, jobs.len() == 1);
            let is_traced = obstacles.processes.is_none();
            if obstacles.to_process_usage().is_none() || (is_alone && obstacles.usage.is_none()) {
                // The job's run includes the rest after the work.
                let part = phase.seconds / phase.to.since(phase.from).as_secs_f64();
                let own =
                    job.as_ref().filter(|it| it.attribution == Attribution::Job || !is_traced);
                let usage = own.and_then(|job| job.average_usage);
                check("usage", usage, load.usage * part, phase.process_usage_error(load) * part);
            }
            if is_traced && !phase.is_baseline {
                let added = peak(job).zip(*before).map(|(peak, before)| peak - before);
                check("MiB added", added, load.mib as f64, MEMORY_ERROR);
            }
        }
    }
    results
}

fn wrong_figures(recorded: &Recorded) -> Vec<String> {
    let results = compare(recorded);
    let nothing = results.is_empty().then(|| "it has no figure that can be checked".to_owned());
    results.into_iter().filter(|result| !result.1).map(|result| result.0).chain(nothing).collect()
}

#[test]
fn every_recording_gives_its_jobs_their_true_figures() {
    let paths: Vec<_> = fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let recorded = parse(&fs::read_to_string(&path).unwrap());
        let wrong = recorded.map_or_else(|why| vec![why], |recorded| wrong_figures(&recorded));
        assert!(wrong.is_empty(), "{path:?}: {wrong:#?}");
    }
}

fn fixture(name: &str) -> Recorded {
    parse(&fs::read_to_string(format!("{FOLDER}/{name}.jsonl")).unwrap()).unwrap()
}

#[test]
fn a_light_job_that_loses_its_work_to_a_bursty_one_fails_the_replay() {
    let mut recorded = fixture("fake-driver-2");
    // Twelve loads in eight phases have a usage, and the nine not in a baseline have memory.
    assert_eq!(compare(&recorded).len(), 21);
    let phase = recorded.phases.iter().find(|phase| phase.has_bursts).unwrap();
    let (light, bursty) = (phase.loads[0].pid, phase.loads[1].pid);
    let readings = recorded.readings.iter_mut().filter(|reading| reading.at > phase.from);
    for device in readings.flat_map(|reading| &mut reading.devices) {
        let weights = device.weights.iter_mut().flat_map(|it| &mut it.percents).flatten();
        weights.for_each(|(pid, _)| *pid = bursty);
    }
    let wrong = wrong_figures(&recorded);
    let own = format!("two, one bursts: pid {light}: usage");
    assert!(wrong.iter().any(|text| text.starts_with(&own)), "{wrong:#?}");
    assert!(wrong.iter().all(|text| text.starts_with("two, one bursts")), "{wrong:#?}");
}

#[test]
fn readings_that_belie_the_loads_fail_the_replay() {
    let mut recorded = fixture("fake-driver");
    // Nine loads in six phases have a usage, and the six that are not in a baseline have memory.
    assert_eq!(compare(&recorded).len(), 15);
    for device in recorded.readings.iter_mut().flat_map(|reading| &mut reading.devices) {
        let weights = device.weights.iter_mut().flat_map(|it| &mut it.percents).flatten();
        weights.for_each(|(_, percent)| *percent = 100 - *percent);
    }
    let wrong = wrong_figures(&recorded);
    assert!(wrong.iter().any(|text| text.starts_with("two, both work")), "{wrong:#?}");
    assert!(wrong.iter().all(|text| text.starts_with("two")), "{wrong:#?}");
}
