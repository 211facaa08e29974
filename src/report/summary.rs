//! GPU hours by user, and the jobs that wasted most.
//!
//! Runs pass through one at a time. Only the users, the worst jobs, and the jobs whose earlier runs
//! are still to come are kept.

use super::run::{JobId, Run, Stretch, id_text};
use crate::model::{UnixTime, sum_known};
use serde::Serialize;
use std::cmp::Ordering;
use std::collections::BTreeMap;

/// So many of the jobs that waste most are named.
const WORST_JOBS: usize = 10;

/// Used, wasted and kWh are those of the time that has figures of the job's own, and are unknown if
/// there is none. The serialized field names here are the JSON output.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Hours {
    pub runs: u64,
    pub gpu_hours_held: f64,
    pub gpu_hours_used: Option<f64>,
    pub gpu_hours_wasted: Option<f64>,
    pub gpu_hours_without_figures: f64,
    pub energy_kwh: Option<f64>,
    pub gpu_hours_without_energy: f64,
    /// Of runs with figures that do not say whether their GPUs were divided.
    pub gpu_hours_assumed_whole: f64,
}

#[derive(Debug, Serialize)]
pub struct Entry {
    /// `None` in a user's entry.
    pub job_id: Option<String>,
    pub owner: String,
    #[serde(flatten)]
    pub hours: Hours,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub since: UnixTime,
    pub until: UnixTime,
    pub total: Hours,
    /// Both have the most wasteful first.
    pub users: Vec<Entry>,
    pub worst_jobs: Vec<Entry>,
    pub notes: Vec<String>,
}

impl Hours {
    fn unknown(held: f64, runs: u64) -> Self {
        Self {
            runs,
            gpu_hours_held: held,
            gpu_hours_without_figures: held,
            gpu_hours_without_energy: held,
            ..Self::default()
        }
    }

    /// A run that began before `since` counts in proportion.
    fn of(run: &Run, since: UnixTime) -> Self {
        let seconds = run.stretch().seconds_after(since);
        let all_held = run.held_gpus * seconds / 3600.0;
        let Some(figures) = run.own_figures() else { return Self::unknown(all_held, 1) };
        let measured = figures.measured_seconds.unwrap_or(run.seconds);
        let in_period = (seconds - (run.seconds - measured)).max(0.0);
        if in_period == 0.0 && seconds > 0.0 {
            return Self::unknown(all_held, 1);
        }
        let (hours, held) = (in_period / 3600.0, run.held_gpus * in_period / 3600.0);
        let used = figures.average_usage.map(|usage| usage * hours);
        let part = if in_period < measured { in_period / measured } else { 1.0 };
        let mut all = Self::unknown((all_held - held).max(0.0), 1);
        all.add(&Self {
            runs: 0,
            gpu_hours_held: held,
            gpu_hours_used: used,
            // A job can use more than its share of a divided GPU.
            gpu_hours_wasted: used.map(|used| (held - used).max(0.0)),
            gpu_hours_without_figures: 0.0,
            energy_kwh: figures.energy_kwh.map(|kwh| kwh * part),
            gpu_hours_without_energy: if figures.energy_kwh.is_some() { 0.0 } else { held },
            gpu_hours_assumed_whole: if run.knows_its_share { 0.0 } else { held },
        });
        all
    }

    fn add(&mut self, other: &Self) {
        self.runs += other.runs;
        self.gpu_hours_held += other.gpu_hours_held;
        self.gpu_hours_used = sum_known([self.gpu_hours_used, other.gpu_hours_used]);
        self.gpu_hours_wasted = sum_known([self.gpu_hours_wasted, other.gpu_hours_wasted]);
        self.gpu_hours_without_figures += other.gpu_hours_without_figures;
        self.energy_kwh = sum_known([self.energy_kwh, other.energy_kwh]);
        self.gpu_hours_without_energy += other.gpu_hours_without_energy;
        self.gpu_hours_assumed_whole += other.gpu_hours_assumed_whole;
    }
}

fn most_wasteful_first(a: &Entry, b: &Entry) -> Ordering {
    let key = |entry: &Entry| (entry.hours.gpu_hours_wasted, entry.hours.gpu_hours_held);
    key(b).partial_cmp(&key(a)).unwrap_or(Ordering::Equal)
}

/// A job that has runs before those seen so far.
struct OpenJob {
    owner: String,
    hours: Hours,
    earlier: Stretch,
    earlier_runs: u32,
    previous_start: Option<UnixTime>,
    held_gpus: f64,
}

pub struct Tally {
    since: UnixTime,
    users: BTreeMap<String, Hours>,
    worst: Vec<Entry>,
    open: BTreeMap<JobId, OpenJob>,
}

impl Tally {
    pub fn new(since: UnixTime) -> Self {
        Self { since, users: BTreeMap::new(), worst: Vec::new(), open: BTreeMap::new() }
    }

    /// Each job's runs must come newest first. `is_last_recorded` says that no earlier one will.
    pub fn add(&mut self, run: Run, is_last_recorded: bool) {
        if run.stretch().end < self.since {
            return;
        }
        let mut hours = Hours::of(&run, self.since);
        if let Some(later) = self.open.remove(&run.job) {
            hours.add(&later.hours);
            // A run between the two has left no record if its shadow was killed.
            if later.previous_start > Some(run.start) {
                let runs = later.earlier_runs.saturating_sub(run.number).max(1);
                let lost = (later.earlier.seconds - run.earlier.seconds - run.seconds).max(0.0);
                hours.add(&Hours::unknown(run.held_gpus * lost / 3600.0, runs.into()));
            }
        }
        let Run { job, owner, earlier, previous_start, held_gpus, number, .. } = run;
        let open =
            OpenJob { owner, hours, earlier, earlier_runs: number - 1, previous_start, held_gpus };
        if is_last_recorded || open.earlier_runs == 0 || earlier.end < self.since {
            self.close(job, open);
        } else {
            self.open.insert(job, open);
        }
    }

    /// The runs that have left no record of their own count as hours without figures.
    fn close(&mut self, job: JobId, open: OpenJob) {
        let OpenJob { owner, mut hours, earlier, earlier_runs, held_gpus, .. } = open;
        let seconds = earlier.seconds_after(self.since);
        if seconds > 0.0 {
            let runs = f64::from(earlier_runs) * (seconds / earlier.seconds);
            hours.add(&Hours::unknown(held_gpus * seconds / 3600.0, runs.ceil() as u64));
        }
        self.users.entry(owner.clone()).or_default().add(&hours);
        if hours.gpu_hours_wasted > Some(0.0) {
            self.worst.push(Entry { job_id: Some(id_text(job)), owner, hours });
            self.worst.sort_by(most_wasteful_first);
            self.worst.truncate(WORST_JOBS);
        }
    }

    pub fn finish(mut self, until: UnixTime, notes: Vec<String>) -> Summary {
        for (job, open) in std::mem::take(&mut self.open) {
            self.close(job, open);
        }
        let mut total = Hours::default();
        self.users.values().for_each(|hours| total.add(hours));
        let entry = |(owner, hours)| Entry { job_id: None, owner, hours };
        let mut users: Vec<Entry> = self.users.into_iter().map(entry).collect();
        users.sort_by(most_wasteful_first);
        Summary { since: self.since, until, total, users, worst_jobs: self.worst, notes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Attribution;
    use crate::report::run::Figures;
    use proptest::prelude::*;

    fn at(hour: f64) -> UnixTime {
        UnixTime::from_seconds(3600.0 * hour)
    }

    /// A job's runs, oldest first, from each one's hours and usage. An hour passes between them.
    fn runs(job: u64, held_gpus: f64, plan: &[(f64, Option<f64>)]) -> Vec<Run> {
        let (mut hour, mut earlier, mut previous) = (0.0, Stretch::default(), None);
        let run = |(number, &(hours, usage)): (u32, &(f64, Option<f64>))| {
            let run = Run {
                job: (job, 0),
                owner: format!("user{}", job % 3),
                number,
                start: at(hour),
                seconds: 3600.0 * hours,
                held_gpus,
                earlier,
                previous_start: previous.replace(at(hour)),
                figures: Figures {
                    attribution: Some(usage.map_or(Attribution::Device, |_| Attribution::Job)),
                    average_usage: usage.or(Some(0.9)),
                    energy_kwh: Some(hours),
                    ..Figures::default()
                },
                ..Run::default()
            };
            earlier = Stretch { seconds: earlier.seconds + run.seconds, end: run.stretch().end };
            hour += hours + 1.0;
            run
        };
        (1..).zip(plan).map(run).collect()
    }

    fn summary(runs: Vec<Run>, since: f64) -> Summary {
        let mut tally = Tally::new(at(since));
        runs.into_iter().rev().for_each(|run| tally.add(run, false));
        tally.finish(at(1e3), Vec::new())
    }

    fn figures(hours: &Hours) -> (f64, Option<f64>, Option<f64>, f64, Option<f64>) {
        let Hours { gpu_hours_held, gpu_hours_used, gpu_hours_wasted, energy_kwh, .. } = *hours;
        (
            gpu_hours_held,
            gpu_hours_used,
            gpu_hours_wasted,
            hours.gpu_hours_without_figures,
            energy_kwh,
        )
    }

    #[test]
    fn four_jobs_that_keep_a_divided_gpu_full_waste_nothing() {
        let all = (1..=4).flat_map(|job| runs(job, 0.25, &[(8.0, Some(0.25))])).collect();
        let summary = summary(all, 0.0);
        assert_eq!(figures(&summary.total), (8.0, Some(8.0), Some(0.0), 0.0, Some(32.0)));
        assert!(summary.worst_jobs.is_empty());
    }

    #[test]
    fn device_figures_count_as_none_and_leave_used_and_wasted_unknown() {
        let summary = summary(runs(1, 2.0, &[(3.0, None)]), 0.0);
        assert_eq!(figures(&summary.total), (6.0, None, None, 6.0, None));
    }

    #[test]
    fn a_run_that_began_before_the_period_counts_in_proportion() {
        let summary = summary(runs(1, 2.0, &[(1.0, Some(2.0)), (4.0, Some(0.5))]), 5.0);
        assert_eq!(figures(&summary.total), (2.0, Some(0.5), Some(1.5), 0.0, Some(1.0)));
        assert_eq!(summary.total.runs, 1);
    }

    #[test]
    fn of_a_run_that_was_cut_short_only_the_measured_part_has_figures() {
        let mut cut_short = runs(1, 2.0, &[(10.0, Some(0.5))]);
        cut_short[0].figures.measured_seconds = Some(4.0 * 3600.0);
        let total = |since| figures(&summary(cut_short.clone(), since).total);
        assert_eq!(total(0.0), (20.0, Some(2.0), Some(6.0), 12.0, Some(10.0)));
        assert_eq!(total(3.0), (14.0, Some(0.5), Some(1.5), 12.0, Some(2.5)));
        assert_eq!(total(5.0), (10.0, None, None, 10.0, None));
    }

    #[test]
    fn jobs_are_ranked_by_all_their_runs_together() {
        let mut all = runs(100, 1.0, &[(1.0, Some(0.0)); 30]);
        all.extend((1..=25).flat_map(|job| runs(job, 1.0, &[(job as f64, Some(0.0))])));
        all.sort_by_key(|run| run.stretch().end.whole_seconds());
        let worst = summary(all, 0.0).worst_jobs;
        let ids: Vec<&str> = worst.iter().flat_map(|job| job.job_id.as_deref()).collect();
        assert_eq!((&ids[..3], ids.len()), (&["100.0", "25.0", "24.0"][..], WORST_JOBS));
    }

    #[test]
    fn a_long_history_leaves_only_its_users_and_its_worst_jobs() {
        let mut tally = Tally::new(at(0.0));
        for job in 0..10_000 {
            let runs = runs(job, 1.0, &[(1.0, Some(0.5)); 2]);
            runs.into_iter().rev().for_each(|run| tally.add(run, false));
        }
        assert_eq!((tally.users.len(), tally.worst.len(), tally.open.len()), (3, WORST_JOBS, 0));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        /// Whichever records are lost, short of a job's last.
        #[test]
        fn every_hour_held_is_used_or_wasted_or_without_figures(
            jobs in prop::collection::vec(
                prop::collection::vec((0.1..50.0, prop::option::of(0.0..=2.0), any::<bool>()), 1..5),
                1..12,
            ),
        ) {
            let (mut all, mut held, mut used, mut count) = (Vec::new(), 0.0, 0.0, 0);
            for (job, plan) in (1..).zip(&jobs) {
                let hours: Vec<_> = plan.iter().map(|run| (run.0, run.1)).collect();
                for (run, &(hours, usage, is_lost)) in runs(job, 2.0, &hours).into_iter().zip(plan) {
                    (held, count) = (held + 2.0 * hours, count + 1);
                    if !is_lost || run.number as usize == plan.len() {
                        used += usage.unwrap_or(0.0) * hours;
                        all.push(run);
                    }
                }
            }
            all.sort_by_key(|run| run.stretch().end.whole_seconds());
            let total = summary(all, 0.0).total;
            let [known_used, wasted] = [total.gpu_hours_used, total.gpu_hours_wasted].map(|it| it.unwrap_or(0.0));
            prop_assert!((total.gpu_hours_held - held).abs() < 1e-6 && (known_used - used).abs() < 1e-6);
            prop_assert!((known_used + wasted + total.gpu_hours_without_figures - held).abs() < 1e-6);
            prop_assert_eq!(total.runs, count);
        }
    }
}
