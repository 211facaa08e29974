//! A simulated node. It stands where the runtime does, and knows the core only by its edge.
//!
//! A test changes the world, and lets time `run`. Times are seconds from the first monitor's start.

use super::gpu::{Call, Gpu, Load, SAMPLE, uuid};
use super::seconds;
use super::worker::{Said, Worker};
use crate::core::*;
use crate::model::*;
use crate::tuning::workers::{CALL_TIMEOUT, INIT_TIMEOUT, MOST_WORKERS};
use std::collections::BTreeMap;

/// A job's number is also the pid of its process. From here on, pids are no job's.
pub const OUTSIDER: u32 = 1000;
/// From here on, a daemon has started them, and any job that was running then may have asked it to.
pub const STRAY: u32 = 8000;
/// From here on, they cannot be looked at.
pub const UNKNOWN: u32 = 9000;
/// Further processes of job `n` have pids from `n` times this.
pub const CHILDREN: u32 = 100_000;

/// The defaults under a startd, but with a shorter window of recent usage and shorter retries.
pub fn settings() -> Settings {
    Settings {
        drivers: vec![Driver { id: DriverId::default(), has_ordinals: true }],
        timing: Timing {
            retry: Limits { min: seconds(1.0), max: seconds(30.0) },
            call_timeout: CALL_TIMEOUT,
            init_timeout: INIT_TIMEOUT,
            rescan: seconds(600.0),
        },
        interval: seconds(10.0),
        recent: seconds(60.0),
        tracing: Tracing::On,
        may_rest: true,
        list_users: false,
        shows_sensors: false,
        list_without_driver: false,
    }
}

pub fn instant(elapsed: f64) -> BootTime {
    BootTime::BOOT + seconds(1000.0 + elapsed)
}

pub fn elapsed(at: BootTime) -> f64 {
    at.since(instant(0.0)).as_secs_f64()
}

/// Spoils a reading on its way to the monitor.
type Spoiler = Box<dyn FnMut(&mut CardReading)>;

pub struct Node {
    pub core: Core,
    pub now: BootTime,
    pub gpus: Vec<Gpu>,
    /// A single measurement takes none of the reports that fall due.
    pub takes_reports: bool,
    /// What becomes of a new worker's start.
    pub driver_start: Call,
    /// Whether a hung worker outlives SIGKILL, and those that have.
    pub unkillable: bool,
    pub stuck: Vec<WorkerId>,
    pub workers: BTreeMap<WorkerId, Worker>,

    /// All that the monitor has asked for and published, with the time.
    pub polls: Vec<(f64, Request)>,
    pub samplers_started: Vec<f64>,
    pub reports: Vec<(f64, Report)>,
    /// The jobs' figures as last published, which a job keeps if it ends.
    pub published: Vec<JobReport>,

    settings: Settings,
    spoiler: Option<Spoiler>,
    /// The running jobs, and what a new monitor would be told of each.
    jobs: BTreeMap<u32, (JobKey, Vec<JobEvent>)>,
    /// The listed processes that have been traced. They keep their owner even if they end.
    traced: BTreeMap<u32, Whose>,
    /// What the monitor has yet to hear. Replies wake it only if it wants them to.
    news: Vec<Event>,
    replies: Vec<(WorkerId, Reply)>,
    /// By device, when a report last had busy seconds.
    last_figure_at: BTreeMap<DeviceId, BootTime>,
}

impl Node {
    pub fn new(gpus: usize) -> Self {
        Self::with(gpus, settings())
    }

    pub fn with(gpus: usize, settings: Settings) -> Self {
        Self {
            core: Core::new(settings.clone(), Saved::default(), instant(0.0), 1),
            now: instant(0.0),
            gpus: (0..gpus)
                .map(|index| Gpu::new(SAMPLE, (0.4 + 0.3 * index as f64) % 1.0))
                .collect(),
            takes_reports: true,
            driver_start: Call::Works,
            unkillable: false,
            stuck: Vec::new(),
            workers: BTreeMap::new(),
            polls: Vec::new(),
            samplers_started: Vec::new(),
            reports: Vec::new(),
            published: Vec::new(),
            settings,
            spoiler: None,
            jobs: BTreeMap::new(),
            traced: BTreeMap::new(),
            news: Vec::new(),
            replies: Vec::new(),
            last_figure_at: BTreeMap::new(),
        }
    }

    /// A node whose monitor has been running for some seconds.
    pub fn warm(gpus: usize) -> Self {
        let mut node = Self::new(gpus);
        node.run(3.0);
        node
    }

    pub fn time(&self) -> f64 {
        elapsed(self.now)
    }

    /// Starts a job that holds these GPUs, and is described at once.
    pub fn start_job(&mut self, job: u32, gpus: &[usize]) {
        self.start_undescribed_job(job, self.now);
        self.describe(job, gpus);
    }

    pub fn start_undescribed_job(&mut self, job: u32, started: BootTime) {
        let key = JobKey { starter: job, started };
        self.jobs.insert(job, (key, Vec::new()));
        self.tell_of_job(job, JobEvent::Started { job: key, slot: Some(format!("slot{job}")) });
    }

    pub fn describe(&mut self, job: u32, gpus: &[usize]) {
        self.describe_by_names(job, gpus.iter().map(|gpu| uuid(*gpu).short().to_owned()).collect());
    }

    pub fn describe_by_names(&mut self, job: u32, gpus: Vec<String>) {
        let (key, gpu_count) = (self.jobs[&job].0, gpus.len() as u32);
        let info = JobInfo { slot: format!("slot{job}"), gpu_count, gpus, ..JobInfo::default() };
        self.tell_of_job(job, JobEvent::Described(key, info));
        if gpu_count > 0 {
            self.tell_of_job(job, JobEvent::ProgramStarted(key, key.started));
        }
    }

    fn tell_of_job(&mut self, job: u32, event: JobEvent) {
        self.jobs.get_mut(&job).unwrap().1.push(event.clone());
        self.tell(Event::Job(event));
    }

    /// Ends a job and its processes. Returns the figures that it ends with.
    pub fn end_job(&mut self, job: u32) -> Option<JobReport> {
        self.gpus
            .iter_mut()
            .for_each(|gpu| gpu.loads.retain(|load| load.0 != job && load.0 / CHILDREN != job));
        let (key, _) = self.jobs.remove(&job).unwrap();
        self.tell(Event::Job(JobEvent::Ended(key)));
        self.published.iter().find(|report| report.run.key == key).cloned()
    }

    pub fn tell(&mut self, event: Event) {
        self.news.push(event);
    }

    pub fn spoil_readings(&mut self, spoiler: impl FnMut(&mut CardReading) + 'static) {
        self.spoiler = Some(Box::new(spoiler));
    }

    /// Runs for a while with these processes on the first GPU.
    pub fn work(&mut self, time: f64, loads: &[Load]) {
        self.gpus[0].loads = loads.to_vec();
        self.run(time);
    }

    pub fn run(&mut self, time: f64) {
        self.pass(self.now + seconds(time), true);
    }

    pub fn run_until(&mut self, time: f64) {
        self.pass(instant(time), true);
    }

    /// The monitor and its workers are stopped, and the GPUs carry on.
    pub fn freeze(&mut self, time: f64) {
        self.pass(self.now + seconds(time), false);
    }

    /// The host is suspended, and the GPUs with it.
    pub fn suspend(&mut self, time: f64) {
        self.now = self.now + seconds(time);
    }

    /// Replaces the monitor, after a while with none, by one that has its state file.
    pub fn restart(&mut self, gap: f64) {
        let state = serde_json::to_string(&self.core.save(self.now)).unwrap();
        self.freeze(gap);
        self.start_monitor(serde_json::from_str(&state).unwrap());
    }

    pub fn start_monitor(&mut self, saved: Saved) {
        self.core = Core::new(self.settings.clone(), saved, self.now, 1);
        self.workers.clear();
        self.traced.clear();
        self.replies.clear();
        self.news = self.jobs.values().flat_map(|job| job.1.clone()).map(Event::Job).collect();
    }

    /// The job's figures as last published.
    #[track_caller]
    pub fn job(&self, job: u32) -> &JobReport {
        self.published.iter().find(|report| report.run.key.starter == job).expect("no figures")
    }

    /// The report that would be published now.
    pub fn report(&self) -> Report {
        let mut clock = Clock::default();
        clock.set(self.now, UnixTime::from_seconds(1e9 + self.time()));
        self.core.report(&clock)
    }

    /// The GPU's busy seconds in all reports so far, and in the one to come.
    pub fn reported_busy(&self, gpu: usize) -> f64 {
        let coming = self.report();
        let reports = self.reports.iter().map(|(_, report)| report).chain([&coming]);
        let devices = reports.flat_map(|report| &report.gpus).filter(|it| it.uuid == uuid(gpu));
        devices.filter_map(|device| device.busy_seconds).sum()
    }

    fn pass(&mut self, end: BootTime, monitor_runs: bool) {
        for turn in 0.. {
            assert!(turn < 1_000_000, "the monitor does not sleep");
            let next = if monitor_runs { self.next_event().max(self.now) } else { BootTime::NEVER };
            let time = next.min(end).since(self.now);
            self.gpus.iter_mut().for_each(|gpu| gpu.advance(time));
            self.now = self.now + time;
            if next > end {
                return;
            }
            if self.monitor_wakes_at() <= self.now {
                self.step();
            }
            self.run_workers();
        }
    }

    fn monitor_wakes_at(&self) -> BootTime {
        let wake = self.core.next_wake();
        let is_woken = !self.news.is_empty() || (wake.on_reply && !self.replies.is_empty());
        if is_woken { self.now } else { wake.at }
    }

    fn next_event(&self) -> BootTime {
        self.workers.values().map(Worker::due).fold(self.monitor_wakes_at(), BootTime::min)
    }

    fn run_workers(&mut self) {
        for (&id, worker) in self.workers.iter_mut().filter(|(_, worker)| worker.due() <= self.now)
        {
            for said in worker.work(self.now, &mut self.gpus, self.driver_start) {
                match said {
                    Said::Reply(reply) => self.replies.push((id, reply)),
                    Said::Change => self.news.push(Event::ChangeNoticed),
                    Said::Crashed => {
                        let fault = Fault::new(FaultKind::Crashed, "the worker crashed");
                        self.news.push(Event::WorkerFailed(id, fault));
                    }
                }
            }
        }
    }

    /// One waking of the monitor. A worker's end is heard after its last replies.
    fn step(&mut self) {
        let news = std::mem::take(&mut self.news).into_iter();
        let (ends, mut events): (Vec<_>, Vec<_>) =
            news.partition(|event| matches!(event, Event::WorkerFailed(..)));
        let mut publish_jobs =
            events.iter().any(|event| matches!(event, Event::Job(JobEvent::ProgramStarted(..))));
        for (worker, mut reply) in std::mem::take(&mut self.replies) {
            if let (Reply::Card(Ok(reading)), Some(spoil)) = (&mut reply, &mut self.spoiler) {
                spoil(reading);
            }
            events.push(Event::Reply { worker, owners: self.owners(&reply), reply });
        }
        let mut publish_report = false;
        for event in events.into_iter().chain(ends).chain([Event::Tick]) {
            for action in self.core.handle(self.now, event) {
                publish_jobs |= action == Action::PublishJobs;
                publish_report |= action == Action::PublishReport;
                self.act(action);
            }
        }
        self.traced.retain(|pid, _| self.core.listed_pids().any(|listed| listed == *pid));
        assert!(self.workers.len() + self.stuck.len() <= MOST_WORKERS);
        if publish_jobs || publish_report {
            self.published = self.core.jobs(self.now);
        }
        if publish_report && self.takes_reports {
            self.publish_report();
        }
    }

    fn act(&mut self, action: Action) {
        let (now, interval) = (self.now, self.settings.interval);
        match action {
            Action::StartSampler(id, _) => {
                self.samplers_started.push(self.time());
                self.workers.insert(id, Worker::new(now, false, interval));
            }
            Action::StartLister(id, _) => {
                _ = self.workers.insert(id, Worker::new(now, true, interval))
            }
            Action::Ask(id, request) => {
                self.workers.get_mut(&id).unwrap().ask(now, &request);
                self.polls.push((self.time(), request));
            }
            Action::Kill(id) => {
                match self.workers.remove(&id).unwrap().is_hung() && self.unkillable {
                    true => self.stuck.push(id),
                    false => self.tell(Event::WorkerGone(id)),
                }
            }
            Action::Log(_) | Action::PublishJobs | Action::PublishReport => {}
        }
    }

    fn owners(&mut self, reply: &Reply) -> BTreeMap<u32, Whose> {
        let (Reply::Card(Ok(reading)), Tracing::On) = (reply, self.settings.tracing) else {
            return BTreeMap::new();
        };
        let whose = |pid| {
            let unknown = |why| Whose::Unknown { pid, since: reading.at, why };
            let is_alive = self.gpus.iter().flat_map(|gpu| &gpu.loads).any(|load| load.0 == pid);
            match (self.jobs.get(&pid).or(self.jobs.get(&(pid / CHILDREN))), pid) {
                (_, UNKNOWN..CHILDREN) => unknown(Untraced::Hidden("a process cannot be traced")),
                _ if !is_alive => unknown(Untraced::Ended),
                (Some((key, _)), _) => Whose::Job(*key),
                (_, STRAY..UNKNOWN) if !self.jobs.is_empty() => {
                    unknown(Untraced::Stray(self.jobs.values().map(|job| job.0).collect()))
                }
                _ => Whose::SomeoneElse { pid, name: "x".into() },
            }
        };
        let trace = |pid| (pid, self.traced.entry(pid).or_insert_with(|| whose(pid)).clone());
        reply.pids().map(trace).collect()
    }

    /// No report, in any test, may have an impossible figure.
    fn publish_report(&mut self) {
        let report = self.report();
        for gpu in &report.gpus {
            assert!(gpu.usage.is_none_or(|usage| (0.0..=1.0).contains(&usage)), "{gpu:?}");
            if let Some(busy) = gpu.busy_seconds {
                let last = self.last_figure_at.insert(gpu.uuid.clone(), self.now);
                let passed = self.now.since(last.unwrap_or(instant(0.0))).as_secs_f64();
                assert!((0.0..=passed).contains(&busy), "in {passed} s: {gpu:?}");
            }
        }
        self.reports.push((self.time(), report));
        assert_eq!(self.core.handle(self.now, Event::Reported), []);
    }
}
