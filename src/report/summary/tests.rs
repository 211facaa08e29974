//! Totals over made-up runs.

use super::*;
use crate::model::Attribution;
use crate::report::run::Figures;
use proptest::prelude::*;

fn at(hour: f64) -> UnixTime {
    UnixTime::from_seconds(3600.0 * hour)
}

/// A job's runs, oldest first, from each one's hours and usage. An hour passes between them.
fn runs(job: u64, held_gpus: f64, plan: &[(f64, Option<f64>)]) -> Vec<Run> {
    let (mut hour, mut earlier) = (0.0, None);
    let run = |(number, &(hours, usage)): (u32, &(f64, Option<f64>))| {
        let run = Run {
            job: (job, 0),
            owner: format!("user{}", job % 3),
            number,
            start: at(hour),
            seconds: 3600.0 * hours,
            held_gpus,
            earlier,
            gpu_count: held_gpus.ceil() as u32,
            nodes: 1,
            figures: Figures {
                attribution: Some(usage.map_or(Attribution::Device, |_| Attribution::Job)),
                average_usage: usage.or(Some(0.9)),
                energy_kwh: Some(hours),
                ..Figures::default()
            },
            ..Run::default()
        };
        let (seconds, last) = (run.seconds_with_earlier(), run.stretch());
        earlier = Some(Earlier { seconds, first_start: at(0.0), last });
        hour += hours + 1.0;
        run
    };
    (1..).zip(plan).map(run).collect()
}

fn period(since: f64, until: f64) -> Period {
    Period { since: at(since), until: at(until), is_open: false }
}

/// Like the history, it gives the runs newest first, and none that ended well before the period.
fn summary_of(runs: &[Run], period: Period) -> Summary {
    let mut tally = Tally::new(period, By::User);
    let is_read = |run: &&Run| run.stretch().end().seconds() >= period.since.seconds() - 600.0;
    runs.iter().rev().filter(is_read).for_each(|run| tally.add(run.clone(), false));
    tally.finish()
}

fn summary(runs: Vec<Run>, since: f64) -> Summary {
    summary_of(&runs, period(since, 1e3))
}

fn figures(hours: &Hours) -> (f64, Option<f64>, Option<f64>, f64, Option<f64>) {
    let Hours { gpu_hours_held, gpu_hours_used, gpu_hours_wasted, energy_kwh, .. } = *hours;
    (gpu_hours_held, gpu_hours_used, gpu_hours_wasted, hours.gpu_hours_without_figures, energy_kwh)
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
fn a_day_gets_the_work_that_was_done_on_it() {
    let mut all = runs(1, 1.0, &[(48.0, Some(0.5))]);
    all[0].figures.timeline_usage = Some([[Some(1.0); 12], [Some(0.0); 12]].concat());
    let day = |from| figures(&summary_of(&all, period(from, from + 24.0)).total);
    assert_eq!(day(0.0), (24.0, Some(24.0), Some(0.0), 0.0, Some(24.0)));
    assert_eq!(day(24.0), (24.0, Some(0.0), Some(24.0), 0.0, Some(24.0)));
}

#[test]
fn a_stall_is_wasted_and_falls_on_the_end_of_the_run() {
    for (held, usage, stalled, days) in
        [(2.0, 2.0, 1.5, [(24.0, 24.0), (0.0, 48.0)]), (0.25, 1.0, 0.5, [(24.0, 0.0), (0.0, 6.0)])]
    {
        let mut run = runs(1, held, &[(48.0, Some(usage))]).remove(0);
        run.figures.stalled_usage = Some(stalled);
        for (since, (used, wasted)) in [0.0, 24.0].into_iter().zip(days) {
            let hours = Hours::of(&run, &period(since, since + 24.0));
            let found = [hours.gpu_hours_used, hours.gpu_hours_wasted, hours.gpu_hours_stalled];
            assert_eq!(found, [used, wasted, wasted].map(Some));
        }
    }
}

#[test]
fn gpus_that_a_job_neither_asked_for_nor_worked_on_are_the_pools() {
    for (asked, usages, held, wasted) in [
        (1, Some([0.5, 0.0, 0.0, 0.0]), 1.0, Some(0.5)),
        (1, Some([0.5, 0.5, 0.0, 0.0]), 2.0, Some(1.0)),
        (0, Some([0.0; 4]), 0.0, Some(0.0)),
        (2, None, 2.0, None),
        (0, None, 1.0, None),
        (4, Some([0.5, 0.0, 0.0, 0.0]), 4.0, Some(3.5)),
    ] {
        let mut all = runs(1, 4.0, &[(1.0, usages.map(|it| it.iter().sum()))]);
        all[0].requested_gpus = Some(asked);
        all[0].figures.per_device_usage = usages.map(|it| it.map(Some).to_vec());
        let total = summary(all, 0.0).total;
        let found = (total.gpu_hours_held, total.gpu_hours_wasted, total.gpu_hours_surplus);
        assert_eq!(found, (held, wasted, 4.0 - held), "{asked} {usages:?}");
    }
}

#[test]
fn the_neighbours_work_on_a_divided_gpu_makes_no_surplus_the_jobs() {
    let mut all = runs(1, 0.5, &[(1.0, None)]);
    (all[0].gpus, all[0].gpu_count, all[0].requested_gpus) = (vec!["A".to_owned()], 2, Some(1));
    let total = summary(all, 0.0).total;
    assert_eq!((total.gpu_hours_held, total.gpu_hours_surplus), (0.25, 0.25));
}

#[test]
fn jobs_of_two_schedds_with_one_id_are_two_jobs() {
    let (mut tally, all) =
        (Tally::new(period(0.0, 1e3), By::User), runs(1, 1.0, &[(1.0, Some(0.0)); 2]));
    for (schedd, run) in [("a", &all[1]), ("b", &all[0])] {
        tally.turn_to(Some(schedd));
        tally.add(run.clone(), false);
    }
    let summary = tally.finish();
    assert_eq!((summary.total.runs, summary.worst_jobs.len()), (3, 2));
}

#[test]
fn jobs_are_ranked_by_all_their_runs_together() {
    let mut all = runs(100, 1.0, &[(1.0, Some(0.0)); 30]);
    all.extend((1..=25).flat_map(|job| runs(job, 1.0, &[(job as f64, Some(0.0))])));
    all.sort_by_key(|run| run.stretch().end().whole_seconds());
    let worst = summary(all, 0.0).worst_jobs;
    let ids: Vec<&str> = worst.iter().map(|job| job.job_id.as_str()).collect();
    assert_eq!((&ids[..3], ids.len()), (&["100.0", "25.0", "24.0"][..], WORST_JOBS));
}

#[test]
fn a_long_history_leaves_only_its_users_and_its_worst_jobs() {
    let mut tally = Tally::new(period(0.0, 1e3), By::User);
    for job in 0..10_000 {
        let runs = runs(job, 1.0, &[(1.0, Some(0.5)); 2]);
        runs.into_iter().rev().for_each(|run| tally.add(run, false));
    }
    assert_eq!((tally.rows.len(), tally.worst.len(), tally.open.len()), (3, WORST_JOBS, 0));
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
        all.sort_by_key(|run| run.stretch().end().whole_seconds());
        let total = summary(all, 0.0).total;
        let [known_used, wasted] = [total.gpu_hours_used, total.gpu_hours_wasted].map(|it| it.unwrap_or(0.0));
        prop_assert!((total.gpu_hours_held - held).abs() < 1e-6 && (known_used - used).abs() < 1e-6);
        prop_assert!((known_used + wasted + total.gpu_hours_without_figures - held).abs() < 1e-6);
        prop_assert_eq!(total.runs, count);
    }

    /// With lost records, unknown lengths, timelines, surplus and figures that are cut short. The
    /// cuts fall on whole hours, as the runs' ends do.
    #[test]
    fn adjoining_periods_add_up(
        plan in prop::collection::vec((1..30u8, prop::option::of(0.0..=2.0), 0..6u8), 1..7),
        timeline in prop::collection::vec(prop::option::of(0.0..=2.5), 0..25),
        cuts in prop::collection::btree_set(0..200u8, 1..8),
    ) {
        let hours: Vec<_> = plan.iter().map(|run| (run.0.into(), run.1)).collect();
        let (mut all, mut was_lost) = (Vec::new(), false);
        for (mut run, (.., quirk)) in runs(1, 2.0, &hours).into_iter().zip(&plan) {
            run.figures.timeline_usage = Some(timeline.clone());
            run.figures.measured_seconds = (*quirk == 1).then_some(run.seconds / 3.0);
            run.figures.stalled_usage = run.figures.average_usage.map(|it| it * f64::from(*quirk % 4) / 3.0);
            run.requested_gpus = (*quirk == 2).then_some(1);
            if *quirk == 3 && !was_lost {
                run.earlier.iter_mut().for_each(|earlier| earlier.last.seconds = 0.0);
            }
            was_lost = *quirk == 0 && !was_lost && (run.number as usize) < plan.len();
            all.extend((!was_lost).then_some(run));
        }
        let edges = [vec![-1.0], cuts.into_iter().map(f64::from).collect(), vec![1e3]].concat();
        let mut sum = Hours::default();
        edges.windows(2).for_each(|it| sum.add(&summary_of(&all, period(it[0], it[1])).total));
        let [sum, whole] = [sum, summary(all, -1.0).total].map(|it| serde_json::json!(it));
        prop_assert_eq!(whole.as_object().unwrap().len(), Hours::NAMES.len());
        prop_assert_eq!(&whole["runs"], plan.len());
        for name in Hours::NAMES {
            let [sum, whole] = [&sum, &whole].map(|it| it[name].as_f64().unwrap_or(0.0));
            prop_assert!((sum - whole).abs() < 1e-9, "{name}: {sum} and {whole}");
        }
    }
}
