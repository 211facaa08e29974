//! Random streams of jobs, each of which must end with true figures or with none.

use super::gpu::SAMPLE;
use super::node::Node;
use super::records::is_own;
use crate::model::JobReport;
use crate::tuning::sharing::MOST_DOUBT;
use fastrand::Rng;
use std::sync::LazyLock;

/// The GPU of each slot, and the most percent that its jobs use. Two slots share the last GPU.
const SLOTS: [(usize, u32); 4] = [(0, 100), (1, 100), (2, 50), (2, 50)];
const SEEDS: u64 = 20;
const STREAM_SECONDS: f64 = 120.0;

#[derive(Clone, Debug)]
struct Job {
    gpu: usize,
    start: f64,
    length: f64,
    described_after: f64,
    /// `None` if it never opens its GPU.
    opens_after: Option<f64>,
    percent: u32,
    mib: u64,
}

#[derive(Clone, Copy)]
enum Moment {
    Starts,
    IsDescribed,
    Opens,
    Ends,
}

/// A number in the range, with the small ones as likely as the large.
fn spread(rng: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(rng.f64())
}

fn stream(rng: &mut Rng) -> Vec<Job> {
    let mut jobs = Vec::new();
    for (gpu, most_percent) in SLOTS {
        let mut start = 3.0 + rng.f64();
        while start < STREAM_SECONDS {
            let length = spread(rng, 0.3, 30.0);
            let described_after = if rng.bool() { rng.f64() } else { 10.0 * rng.f64() };
            let opens_after = (rng.u32(..4) > 0).then(|| 0.5 * length * rng.f64());
            let (percent, mib) = (rng.u32(5..=most_percent), rng.u64(100..30_000));
            jobs.push(Job { gpu, start, length, described_after, opens_after, percent, mib });
            start += length + spread(rng, 0.05, 5.0);
        }
    }
    jobs
}

impl Job {
    /// From when to when it has a process on its GPU.
    fn on_gpu(&self) -> Option<(f64, f64)> {
        Some((self.start + self.opens_after?, self.start + self.length))
    }

    fn work_between(&self, from: f64, to: f64) -> f64 {
        let time = self.on_gpu().map_or(0.0, |(opens, ends)| ends.min(to) - opens.max(from));
        time.max(0.0) * f64::from(self.percent) / 100.0
    }

    fn work(&self) -> f64 {
        self.work_between(0.0, f64::INFINITY)
    }

    fn peak(&self) -> u64 {
        self.opens_after.map_or(0, |_| self.mib)
    }
}

struct Outcome {
    seed: u64,
    job: Job,
    record: Option<JobReport>,
    /// What a neighbour did during its run with a process that came and went between two polls.
    /// No reading says whose that work is.
    unseen_work: f64,
}

impl Outcome {
    fn own(&self) -> Option<&JobReport> {
        self.record.as_ref().filter(|record| is_own(record))
    }
}

fn run(seed: u64) -> Vec<Outcome> {
    let jobs = stream(&mut Rng::with_seed(seed));
    let mut moments = Vec::new();
    for (index, job) in jobs.iter().enumerate() {
        let described_after = Some(job.described_after).filter(|after| *after < job.length);
        for (after, moment) in [
            (Some(0.0), Moment::Starts),
            (described_after, Moment::IsDescribed),
            (job.opens_after, Moment::Opens),
            (Some(job.length), Moment::Ends),
        ] {
            moments.extend(after.map(|after| (job.start + after, index, moment)));
        }
    }
    moments.sort_by(|a, b| a.0.total_cmp(&b.0));

    let (mut node, mut records) = (Node::new(3), vec![None; jobs.len()]);
    for (time, index, moment) in moments {
        node.run_until(time);
        let (job, number) = (&jobs[index], index as u32 + 1);
        match moment {
            Moment::Starts => node.start_undescribed_job(number, node.now),
            Moment::IsDescribed => node.describe(number, &[job.gpu]),
            Moment::Opens => node.gpus[job.gpu].loads.push((number, job.percent, job.mib)),
            Moment::Ends => records[index] = node.end_job(number),
        }
    }

    let is_unseen = |job: &&Job| {
        let read_at = &node.gpus[job.gpu].read_at;
        job.on_gpu().is_some_and(|(from, to)| !read_at.iter().any(|at| (from..to).contains(at)))
    };
    let unseen: Vec<&Job> = jobs.iter().filter(is_unseen).collect();
    let outcome = |(job, record): (&Job, _)| {
        let beside = unseen.iter().filter(|other| other.gpu == job.gpu && other.start != job.start);
        let work = beside.map(|other| other.work_between(job.start, job.start + job.length));
        Outcome { seed, job: job.clone(), record, unseen_work: work.sum() }
    };
    jobs.iter().zip(records).map(outcome).collect()
}

static OUTCOMES: LazyLock<Vec<Outcome>> = LazyLock::new(|| (0..SEEDS).flat_map(run).collect());

/// Holds every job that `applies` picks to a rule, and lists those that break it.
#[track_caller]
fn check(applies: impl Fn(&Outcome) -> bool, rule: impl Fn(&Outcome) -> bool) {
    let show = |Outcome { seed, job, record, .. }: &Outcome| {
        let figures =
            |it: &JobReport| (is_own(it), it.average_usage, it.busy_seconds, it.memory_mib);
        let (work, figures) = (job.work(), record.as_ref().map(figures));
        format!("seed {seed}: {job:.2?} did {work:.2} s and got {figures:.4?}")
    };
    let picked = || OUTCOMES.iter().filter(|it| applies(it));
    let broken: Vec<String> = picked().filter(|it| !rule(it)).map(show).collect();
    assert!(picked().count() >= 100, "only {} jobs", picked().count());
    assert!(broken.is_empty(), "{} of {}:\n{}", broken.len(), picked().count(), broken.join("\n"));
}

#[test]
fn a_jobs_own_figures_never_hold_another_jobs_memory() {
    let rule = |it: &Outcome| {
        it.own().unwrap().memory_mib.is_none_or(|mib| mib == 0 || mib == it.job.peak())
    };
    check(|it| it.own().is_some(), rule);
}

#[test]
fn a_jobs_own_figures_hold_one_sample_at_most_of_each_other_jobs_work() {
    let rule = |it: &Outcome| {
        let too_little_to_matter = it.unseen_work.min(MOST_DOUBT * it.job.length);
        it.own().unwrap().busy_seconds <= Some(it.job.work() + too_little_to_matter + SAMPLE)
    };
    check(|it| it.own().is_some(), rule);
}

#[test]
fn a_job_that_never_opens_its_gpu_reads_zero() {
    // It has to be described, and to live through a poll after that.
    let applies = |Outcome { job, unseen_work, .. }: &Outcome| {
        job.opens_after.is_none() && job.described_after + 1.1 < job.length && *unseen_work == 0.0
    };
    let is_zero = |own: &JobReport| (own.average_usage, own.memory_mib) == (Some(0.0), Some(0));
    check(applies, |it| it.own().is_some_and(is_zero));
}

fn works_for_three_seconds(it: &Outcome) -> bool {
    it.job.opens_after.is_some() && it.job.length >= 3.0
}

#[test]
fn a_job_of_three_seconds_has_its_exact_peak_and_its_usage_within_two_seconds_work() {
    let rule = |Outcome { job, record, .. }: &Outcome| {
        let is_near = |usage: f64| (usage * job.length - job.work()).abs() <= 2.0;
        record.as_ref().is_some_and(|record| {
            record.memory_mib == Some(job.peak()) && record.average_usage.is_some_and(is_near)
        })
    };
    check(works_for_three_seconds, rule);
}

#[test]
fn a_described_job_of_three_seconds_has_figures_of_its_own() {
    // Until it is described, unclaimed work on any GPU may be the job's.
    let applies = |it: &Outcome| {
        works_for_three_seconds(it)
            && it.job.described_after + 1.1 < it.job.length
            && it.unseen_work == 0.0
    };
    check(applies, |it| it.own().is_some());
}
