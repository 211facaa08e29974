//! Which figures a job is given, and which are held back.

use super::*;
use crate::htcondor::record::Record;

const NAMES: [&str; 5] =
    ["GPUsAverageUsage", "GPUsUsage", "RecentGPUsUsage", "GPUsMemoryUsage", "GPUsEnergyUsage"];
const UNKNOWN: [&str; 5] = ["undefined"; 5];
const ZEROS: [&str; 5] = ["0.000", "0.000", "0.000", "0", "0"];

/// A job whose program began at second 0, and has had no process on a GPU.
fn idle_job(measured_until: f64) -> JobReport {
    let mut job = job(1, 0);
    (job.average_usage, job.recent_usage) = (Some(0.0), Some(0.0));
    (job.memory_mib, job.energy_joules) = (Some(0), Some(0.0));
    (job.run.first_process, job.run.measured_until) = (None, at(measured_until));
    job
}

fn figures(record: Record) -> [String; 5] {
    NAMES.map(|name| in_a_slot(&record.attributes().iter().find(|it| it.0 == name).unwrap().1))
}

fn by_file(job: &JobReport) -> [String; 5] {
    figures(Record::for_file(job, &Clock::default()))
}

fn by_ad(job: &JobReport) -> [String; 5] {
    figures(Record::for_ad(job, Route::Ad, AD_DELAY, &Clock::default()))
}

#[test]
fn by_file_zeros_wait_until_the_program_and_its_first_process_have_been_measured() {
    assert_eq!(by_file(&idle_job(0.7)), UNKNOWN);
    assert_eq!(by_file(&idle_job(0.75)), ZEROS);
    let opened_at_20 = |measured_until| {
        let mut job = idle_job(measured_until);
        (job.run.first_process, job.memory_mib) = (Some(at(20)), Some(300));
        by_file(&job)
    };
    assert_eq!(opened_at_20(21.4), ["undefined", "undefined", "undefined", "300", "undefined"]);
    assert_eq!(opened_at_20(21.5), ["0.000", "0.000", "0.000", "300", "0"]);
}

#[test]
fn by_ad_zeros_wait_for_three_delays_after_the_program_and_its_first_process() {
    assert_eq!(by_ad(&idle_job(8.9)), UNKNOWN);
    assert_eq!(by_ad(&idle_job(9.0)), ZEROS);
    for (measured_until, expected) in [(28.9, UNKNOWN), (29.0, ZEROS)] {
        let mut job = idle_job(measured_until);
        job.run.first_process = Some(at(20));
        assert_eq!(by_ad(&job), expected);
    }
    for (measured_until, expected) in [(899.0, UNKNOWN), (900.0, ZEROS)] {
        let record = Record::for_ad(
            &idle_job(measured_until),
            Route::Ad,
            Duration::from_secs(300),
            &Clock::default(),
        );
        assert_eq!(figures(record), expected);
    }
}

#[test]
fn the_ads_of_an_idle_job_say_undefined_and_then_zero() {
    let mut bench = Bench::new(1, Route::Ad);
    bench.report.jobs = vec![idle_job(0.0)];
    bench.wait(30);
    let ads = bench.updates(0);
    let said: Vec<_> = ads.iter().map(|ad| (ad.at, NAMES.map(|name| ad.figure(name)))).collect();
    let expected = [(at(3), UNKNOWN), (at(9), ZEROS), (at(10), ZEROS)];
    assert_eq!(said, expected.map(|(at, figures)| (at, figures.map(str::to_owned))));
}

#[test]
fn a_job_that_still_fetches_its_input_has_no_zeros() {
    let mut job = idle_job(3600.0);
    job.run.program_started = None;
    assert_eq!([by_file(&job), by_ad(&job)], [UNKNOWN; 2]);
}

#[test]
fn a_figure_that_would_be_written_as_zero_is_held_back_and_any_other_is_not() {
    let mut job = idle_job(0.1);
    (job.average_usage, job.energy_joules) = (Some(0.0004), Some(0.9));
    assert_eq!([by_file(&job), by_ad(&job)], [UNKNOWN; 2]);
    (job.average_usage, job.recent_usage) = (Some(0.001), Some(0.002));
    (job.memory_mib, job.energy_joules) = (Some(1), Some(1.0));
    assert_eq!([by_file(&job), by_ad(&job)], [["0.001", "0.001", "0.002", "1", "1"]; 2]);
}

#[test]
fn a_run_that_is_not_whole_has_no_usage_of_its_own_and_no_zeros() {
    let mut job = idle_job(3600.0);
    job.run.is_whole = false;
    assert_eq!([by_file(&job), by_ad(&job)], [UNKNOWN; 2]);
    (job.average_usage, job.recent_usage) = (Some(0.5), Some(0.25));
    (job.memory_mib, job.energy_joules) = (Some(700), Some(9000.0));
    assert_eq!([by_file(&job), by_ad(&job)], [["0.500", "undefined", "0.250", "700", "9000"]; 2]);
}

#[test]
fn a_run_that_stops_being_whole_has_its_usage_taken_back_at_once() {
    let mut bench = Bench::new(1, Route::Ad);
    bench.report.jobs = vec![job(1, 0)];
    bench.wait(1003);
    bench.run(1, |report, _| report.jobs[0].run.is_whole = false);
    let ad = bench.updates(1003)[0];
    assert_eq!([ad.figure("GPUsUsage"), ad.figure("GPUsAverageUsage")], ["undefined", "0.500"]);
}

#[test]
fn device_figures_are_not_given_as_the_jobs_own() {
    let job = JobReport { attribution: Attribution::Device, ..job(1, 0) };
    let expected = ["0.500", "undefined", "0.500", "100", "undefined"];
    assert_eq!([by_file(&job), by_ad(&job)], [expected; 2]);
}

#[test]
fn a_job_whose_slot_has_no_gpu_gets_no_figures() {
    let mut job = job(1, 0);
    job.run.info = Some(JobInfo::default());
    assert_eq!([by_file(&job), by_ad(&job)], [UNKNOWN; 2]);
}

#[test]
fn a_record_may_lack_a_time_or_a_part_of_its_run_and_unread_time_counts_against_that() {
    let longest = |route, delay, reach, unread| {
        let mut job = job(1, 0);
        (job.run.reach, job.run.unread) = (Duration::from_secs(reach), Duration::from_secs(unread));
        let record = Record::for_ad(&job, route, Duration::from_secs(delay), &Clock::default());
        let (cover, _) = Cover::parse(&record.attributes()[1].1).unwrap();
        assert_eq!(Some(cover), record.cover);
        (0..).take_while(|length| cover.is_enough_for(f64::from(*length))).last().unwrap()
    };
    assert_eq!([40, 980].map(|reach| longest(Route::File, 3, reach, 0)), [43, 1000]);
    assert_eq!([40, 900].map(|reach| longest(Route::Ad, 3, reach, 0)), [70, 1000]);
    assert_eq!([9, 90, 900].map(|reach| longest(Route::Ad, 60, reach, 0)), [12, 100, 1000]);
    assert_eq!(longest(Route::File, 3, 995, 15), 1000);
}

#[test]
fn the_file_of_a_job_whose_figures_stand_still_is_renewed_long_before_it_lapses() {
    let record = |reach: u64| {
        let mut job = idle_job(reach as f64);
        job.run.reach = Duration::from_secs(reach);
        Record::for_file(&job, &Clock::default())
    };
    let is_news = |old, new| {
        crate::htcondor::change::is_news_for_file(
            &record(old),
            &record(new),
            Duration::from_secs(new),
        )
    };
    assert!(is_news(100, 101) && is_news(100_000, 100_300) && !is_news(100_000, 100_100));
}
