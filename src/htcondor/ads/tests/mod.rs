//! The ads that a startd is sent over hours and days of virtual time.

mod pacing;
mod records;
mod tags;
mod updates;

use super::{Publisher, SavedTags, Settings};
use crate::htcondor::cover::Cover;
use crate::htcondor::record::Route;
use crate::model::*;
use std::time::Duration;

const SETTINGS: Settings = Settings {
    on_a_terminal: false,
    paced: true,
    per_job: true,
    interval: Duration::from_secs(10),
    heartbeat: Duration::from_secs(300),
};
const AD_DELAY: Duration = Duration::from_secs(3);
const DAY: u32 = 86_400;

/// An instant of the test, which begins well after the boot.
fn at(seconds: impl Into<f64>) -> BootTime {
    BootTime::BOOT + Duration::from_secs_f64(100_000.0 + seconds.into())
}

fn instance(n: usize) -> String {
    format!("MIG-{n:08x}-0000-4000-8000-000000000000")
}

fn gpu(uuid: String) -> DeviceReport {
    let uuid = DeviceId::try_from(uuid).unwrap();
    DeviceReport {
        tensor_usage: None,
        traffic: Default::default(),
        occupant: None,
        id: uuid.short().to_owned(),
        card_uuid: uuid.clone(),
        uuid,
        aliases: Vec::new(),
        cuda_ordinal: None,
        other_ids: Vec::new(),
        name: String::new(),
        state: DeviceState::Ok,
        reason: None,
        usage: Some(0.25),
        busy_seconds: Some(2.5),
        busy_seconds_total: None,
        usage_source: None,
        memory_mib: Some(100),
        memory_total_mib: None,
        memory_source: None,
        power: PowerReport::default(),
        attribution: Attribution::Job,
        compute_usage: None,
        bandwidth_usage: None,
        sensors: SensorReport::default(),
        missing: Default::default(),
        users: Vec::new(),
    }
}

/// A job in `slot1_<starter>` that has been half busy with 100 MiB since the second `started`.
fn job(starter: u32, started: u32) -> JobReport {
    let (slot, started) = (format!("slot1_{starter}"), at(started));
    JobReport {
        tensor_usage: None,
        stalled_seconds: None,
        stalled_usage: None,
        run: Run {
            key: JobKey { starter, started },
            info: Some(JobInfo { slot: slot.clone(), gpu_count: 1, ..JobInfo::default() }),
            program_started: Some(started),
            first_process: Some(started),
            measured_until: started,
            reach: Duration::ZERO,
            unread: Duration::ZERO,
            is_whole: true,
        },
        slot,
        job_id: None,
        owner: None,
        gpus: Vec::new(),
        held_gpus: None,
        unheld_gpus: None,
        per_device_usage: None,
        timeline_usage: None,
        compute_usage: None,
        bandwidth_usage: None,
        memory_total_mib: None,
        attribution: Attribution::Job,
        average_usage: Some(0.5),
        usage_bounds: None,
        memory_bounds_mib: None,
        recent_usage: Some(0.5),
        busy_seconds: None,
        idle_seconds: Some(0.0),
        partly_idle_seconds: Some(0.0),
        memory_mib: Some(100),
        energy_joules: None,
        active: true,
    }
}

fn in_a_slot(value: &str) -> String {
    match Cover::parse(value) {
        Some((cover, Some(own))) if cover.is_whole => format!("{own:.3}"),
        Some(_) => "undefined".to_owned(),
        None => value.to_owned(),
    }
}

#[derive(Debug)]
struct Block {
    at: BootTime,
    text: String,
}

impl Block {
    fn tag(&self) -> &str {
        self.text.lines().last().unwrap().strip_prefix("- ").unwrap().split(' ').next().unwrap()
    }

    /// The expression, or `absent`.
    fn get(&self, name: &str) -> &str {
        let mut lines = self.text.lines();
        lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(" = ")).unwrap_or("absent")
    }

    /// The same, but `GPUsUsage` as a slot evaluates it.
    fn figure(&self, name: &str) -> String {
        in_a_slot(self.get(name))
    }

    fn asks_for_update(&self) -> bool {
        self.text.ends_with(" update:true\n")
    }

    fn is_retirement(&self) -> bool {
        self.get("Name") == "false"
    }

    /// The number in the name of a job's slot.
    fn starter(&self) -> Option<u32> {
        self.get("Name").split_once("\"slot1_")?.1.split('"').next()?.parse().ok()
    }
}

/// Drives a publisher as the stream does.
struct Bench {
    publisher: Publisher,
    clock: Clock,
    /// The second of the next poll, and the seconds between polls.
    second: u32,
    period: u32,
    route: Route,
    report: Report,
    sent: Vec<Block>,
}

impl Bench {
    fn new(devices: usize, route: Route) -> Self {
        Self::with(SETTINGS, devices, route)
    }

    fn with(settings: Settings, devices: usize, route: Route) -> Self {
        let mut clock = Clock::default();
        clock.set(at(0), UnixTime::from_seconds(1.8e9));
        let gpus = (0..devices).map(instance).map(gpu).collect();
        Self {
            publisher: Publisher::new(settings, &clock, SavedTags::default()),
            clock,
            second: 0,
            period: 1,
            route,
            report: Report {
                findings: Findings { base_status: Status::Ok, ..Findings::default() },
                gpus,
                ..Report::default()
            },
            sent: Vec::new(),
        }
    }

    /// Puts a new monitor in place, whose state file has these tags.
    fn restart_with(&mut self, tags: &str) {
        self.publisher = Publisher::new(SETTINGS, &self.clock, serde_json::from_str(tags).unwrap());
    }

    fn restart(&mut self) {
        self.restart_with(&serde_json::to_string(&self.publisher.save()).unwrap());
    }

    /// `change` is called before each poll, with its second.
    fn run(&mut self, seconds: u32, mut change: impl FnMut(&mut Report, u32)) {
        for _ in 0..seconds / self.period {
            let now = at(self.second);
            self.clock.now = now;
            change(&mut self.report, self.second);
            for JobReport { run, .. } in &mut self.report.jobs {
                (run.measured_until, run.reach) = (now, now.since(run.key.started));
            }
            if self.second.is_multiple_of(10) {
                self.publisher.set_report(&self.report, &self.clock);
            }
            self.publisher.set_jobs(&self.report.jobs, |_| self.route, AD_DELAY, &self.clock);
            self.second += self.period;
            self.send_until(at(self.second));
        }
    }

    fn wait(&mut self, seconds: u32) {
        self.run(seconds, |_, _| {});
    }

    fn send_until(&mut self, end: BootTime) {
        loop {
            let now = self.publisher.next_wake().max(self.clock.now);
            if now >= end {
                return;
            }
            self.clock.now = now;
            let blocks = self.publisher.take_blocks(&self.clock, false);
            assert!(!blocks.is_empty(), "woken for nothing at {now:?}");
            self.sent.extend(blocks.into_iter().map(|text| Block { at: now, text }));
        }
    }

    fn blocks(&self, start_of_tag: &str, from_second: u32) -> Vec<&Block> {
        let recent = self.sent.iter().filter(|block| block.at >= at(from_second));
        recent.filter(|block| block.tag().starts_with(start_of_tag)).collect()
    }

    /// The job ads that ask for a collector update.
    fn updates(&self, from_second: u32) -> Vec<&Block> {
        let mut blocks = self.blocks("job", from_second);
        blocks.retain(|block| block.asks_for_update());
        blocks
    }
}
