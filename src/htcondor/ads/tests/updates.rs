//! When a job's ad is sent, and when it asks for a collector update.

use super::*;

/// Gives the one job a new usage at every poll.
fn restless() -> impl FnMut(&mut Report, u32) {
    let mut rng = fastrand::Rng::with_seed(1);
    move |report, _| {
        let job = &mut report.jobs[0];
        (job.average_usage, job.recent_usage) = (Some(0.1 + 0.9 * rng.f64()), Some(rng.f64()));
        job.active = rng.bool();
    }
}

fn one_job(route: Route) -> Bench {
    let mut bench = Bench::new(1, route);
    bench.report.jobs = vec![job(1, 0)];
    bench
}

/// Raises the job's peak, and checks that an update carries it within two polls.
#[track_caller]
fn assert_advertised(bench: &mut Bench, mib: u64) {
    let from = bench.second;
    bench.run(2, |report, _| report.jobs[0].memory_mib = Some(mib));
    let last = bench.updates(from).last().map(|block| block.get("GPUsMemoryUsage").to_owned());
    assert_eq!(last, Some(mib.to_string()), "at {from} s");
}

#[test]
fn by_file_no_job_ad_ever_asks_for_an_update() {
    let (mut bench, mut rng) = (Bench::new(1, Route::File), fastrand::Rng::with_seed(1));
    let mut change = |report: &mut Report, now: u32| {
        let mut job = job(now / 500, now / 500 * 500);
        job.average_usage = rng.choice([None, Some(0.0), Some(0.3), Some(1.0)]).unwrap();
        job.memory_mib = Some(100 * u64::from(now % 500));
        job.energy_joules = Some(f64::from(now % 500) * 300.0);
        job.idle_seconds = rng.choice([None, Some(0.0), Some(20.0)]).unwrap();
        job.attribution = rng.choice([Attribution::Job, Attribution::Device]).unwrap();
        job.run.is_whole = rng.bool();
        report.jobs = vec![job];
    };
    bench.run(1100, &mut change);
    bench.report.gpus.push(gpu(instance(1)));
    bench.run(100, &mut change);
    bench.clock.set(at(bench.second), UnixTime::from_seconds(1.7e9));
    bench.run(100, &mut change);
    bench.restart();
    bench.run(100, &mut change);
    bench.report.findings.base_status = Status::Stopped;
    bench.run(1, &mut change);
    assert!(bench.blocks("job", 0).len() > 100);
    assert_eq!(bench.updates(0).len(), 0);
}

#[test]
fn a_job_that_loses_its_file_gets_an_update_at_once() {
    let mut bench = one_job(Route::File);
    bench.wait(1000);
    bench.route = Route::Ad;
    bench.wait(1);
    let ways: Vec<&str> = bench.updates(0).iter().map(|ad| ad.get("GPUsJobDelivery")).collect();
    assert_eq!(ways, ["\"ad\""]);
}

#[test]
fn by_ad_a_rising_peak_gets_an_update_at_any_age_and_after_any_restlessness() {
    for age in [4, 30, 305, 3600, DAY / 4] {
        let mut bench = one_job(Route::Ad);
        bench.run(age, restless());
        let mut mib = 100;
        while mib < 200_000 {
            mib += mib / 50 + 1;
            assert_advertised(&mut bench, mib);
        }
    }
}

#[test]
fn by_ad_a_rise_of_exactly_two_percent_is_enough() {
    let mut bench = one_job(Route::Ad);
    bench.report.jobs[0].memory_mib = Some(5000);
    bench.run(300, restless());
    assert_advertised(&mut bench, 5100);
}

#[test]
fn a_long_jobs_last_surge_is_advertised_although_its_memory_has_crept() {
    let mut bench = one_job(Route::Ad);
    bench.run(7200, |report, now| report.jobs[0].memory_mib = Some(1000 + u64::from(now) / 60));
    for mib in [5000, 20_000, 39_000] {
        assert_advertised(&mut bench, mib);
    }
}

/// It gets 2 updates at its start, a burst of 30, and then one in 400 s, beside some renewals. Over a
/// day that is fewer than the 288 that the startd makes anyway.
#[test]
fn a_long_restless_job_at_most_doubles_the_update_rate() {
    let mut bench = one_job(Route::Ad);
    bench.run(DAY, restless());
    let count = bench.updates(0).len() as u32;
    assert!((DAY / 400..288).contains(&count), "{count}");
}

/// To the limited updates comes one for each 2% of memory and each 11% of energy or of time.
#[test]
fn growing_memory_and_energy_add_updates_only_by_their_logarithm() {
    let (mut bench, mut restless) = (one_job(Route::Ad), restless());
    let seconds = DAY / 4;
    bench.run(seconds, |report, now| {
        restless(report, now);
        report.jobs[0].memory_mib = Some(1000 + u64::from(now));
        report.jobs[0].energy_joules = Some(500.0 * f64::from(now + 1));
    });
    let for_memory = (f64::from(1000 + seconds) / 1000.0).log(1.02);
    let for_energy = f64::from(seconds).log(1.1);
    let most = f64::from(2 + 30 + seconds / 400) + for_memory + for_energy;
    let updates = bench.updates(0);
    assert!(updates.len() as f64 <= most, "{} of {most}", updates.len());
    let joules: f64 = updates.last().unwrap().get("GPUsEnergyUsage").parse().unwrap();
    assert!(joules * 1.11 >= 500.0 * f64::from(seconds), "{joules}");
}

#[test]
fn a_steady_job_asks_for_an_update_only_just_before_its_record_would_lapse() {
    let mut bench = one_job(Route::Ad);
    bench.wait(300);
    // Its card rests from now on.
    bench.period = 5;
    bench.wait(3300);
    bench.period = 1;
    for pair in bench.updates(10).windows(2) {
        let (cover, _) = Cover::parse(pair[0].get("GPUsUsage")).unwrap();
        let arrives = (pair[1].at + AD_DELAY).since(at(0)).as_secs_f64();
        assert!(cover.is_enough_for(arrives) && !cover.is_enough_for(arrives + 6.0), "{pair:?}");
    }
    bench.run(60, |report, now| report.jobs[0].average_usage = Some(1800.0 / f64::from(now)));
    let usage: f64 = bench.updates(3600).last().unwrap().figure("GPUsUsage").parse().unwrap();
    assert!((usage - 1800.0 / 3660.0).abs() <= 0.005, "{usage}");
}

/// A job's first seconds are idle, so its average keeps rising towards its rate of work.
#[test]
fn by_ad_a_light_jobs_record_follows_its_work_as_closely_as_a_heavy_ones() {
    for (rate, idle) in [(0.9, 2.0), (0.5, 1.0), (0.2, 2.0), (0.2, 4.0), (0.1, 3.0)] {
        let mut bench = one_job(Route::Ad);
        let average = |age: u32| f64::max(rate * (1.0 - idle / f64::from(age)), 0.0);
        bench.run(10, |report, now| report.jobs[0].average_usage = Some(average(now)));
        for age in 10..300 {
            bench.run(1, |report, now| report.jobs[0].average_usage = Some(average(now)));
            let sent: f64 = bench.updates(0).last().unwrap().figure("GPUsUsage").parse().unwrap();
            let allowed = f64::max(rate / f64::from(age), 0.005) + 0.0005;
            assert!(average(age) - sent <= allowed, "{sent} at {age} s, at a rate of {rate}");
        }
    }
}

#[test]
fn a_job_that_starts_idle_spends_no_update_on_less_than_a_second_of_its_work() {
    for rate in [0.2, 0.5, 1.0] {
        let mut bench = one_job(Route::Ad);
        bench.run(120, |report, now| {
            report.jobs[0].average_usage = Some(f64::max(rate * (1.0 - 40.0 / f64::from(now)), 0.0))
        });
        let usage = |ad: &Block| ad.figure("GPUsUsage").parse::<f64>().unwrap();
        let updates = bench.updates(41);
        assert!(updates.len() > 10);
        for pair in updates.windows(2) {
            let seconds_of_work =
                (usage(pair[1]) - usage(pair[0])) / rate * pair[1].at.since(at(0)).as_secs_f64();
            assert!(seconds_of_work > 0.95, "{seconds_of_work} s at {:?}", pair[1].at);
        }
    }
}

#[test]
fn no_job_has_an_ad_before_it_is_three_seconds_old() {
    for route in [Route::File, Route::Ad] {
        // In each case but the first, all ads are to be sent again while the job is 2 s old.
        let events: [fn(&mut Bench); 5] = [
            |_| {},
            |bench| bench.report.gpus.push(gpu(instance(1))),
            |bench| bench.clock.set(at(20), UnixTime::from_seconds(1.7e9)),
            |bench| bench.report.findings.base_status = Status::Stopped,
            Bench::restart,
        ];
        for event in events {
            let mut bench = Bench::new(1, route);
            bench.wait(18);
            bench.run(2, |report, _| report.jobs = vec![job(1, 18)]);
            event(&mut bench);
            bench.wait(20);
            let first = bench.blocks("job", 0)[0].at;
            let latest = if route == Route::Ad { at(21) } else { at(30) };
            assert!((at(21)..=latest).contains(&first), "{route:?}: {first:?}");
        }
    }
}

#[test]
fn an_ad_that_waited_its_turn_has_the_latest_figures() {
    let peak = |starter: u32, second: u32| (1000.0 * 1.03_f64.powi(second as i32)) as u32 + starter;
    let mut bench = Bench::new(8, Route::Ad);
    bench.report.jobs = (0..64).map(|starter| job(starter, 0)).collect();
    bench.run(120, |report, now| {
        for job in &mut report.jobs {
            job.memory_mib = Some(peak(job.run.key.starter, now).into());
        }
    });
    let mut last = [at(3); 64];
    let mut longest_wait = Duration::ZERO;
    for ad in bench.updates(0) {
        let (starter, second) = (ad.starter().unwrap(), ad.at.since(at(0)).as_secs() as u32);
        assert_eq!(ad.get("GPUsMemoryUsage"), peak(starter, second).to_string(), "{ad:?}");
        let before = std::mem::replace(&mut last[starter as usize], ad.at);
        longest_wait = longest_wait.max(ad.at.since(before));
    }
    // Ten ads go out in a second, so a round of all takes 6.4 s.
    assert!((5..8).contains(&longest_wait.as_secs()), "{longest_wait:?}");
    assert!(last.iter().all(|&sent| sent > at(112)), "{last:?}");
}

#[test]
fn a_slot_hears_once_that_its_job_has_been_idle_for_a_minute() {
    let mut bench = one_job(Route::File);
    bench.run(30, |_, _| {});
    bench.run(200, |report, now| report.jobs[0].idle_seconds = Some(f64::from(now - 30)));
    let idle = Vec::from_iter(bench.blocks("job", 30).iter().map(|ad| ad.get("GPUsIdleSeconds")));
    assert_eq!(idle, ["60"]);
}

#[test]
fn a_job_that_is_no_longer_idle_has_its_ad_at_once() {
    for route in [Route::File, Route::Ad] {
        let mut bench = one_job(route);
        bench.run(1003, |report, now| report.jobs[0].idle_seconds = Some(now.into()));
        bench.run(1, |report, _| report.jobs[0].idle_seconds = Some(0.0));
        assert_eq!(bench.blocks("job", 1003)[0].get("GPUsIdleSeconds"), "0");
    }
}

/// Energy alone would earn about as many.
#[test]
fn renewals_and_growing_energy_share_their_updates() {
    for watts in [None, Some(300.0)] {
        let mut bench = one_job(Route::Ad);
        bench.run(DAY, |report, now| {
            report.jobs[0].energy_joules = watts.map(|it| it * f64::from(now))
        });
        let until = |age: u32| bench.updates(0).iter().filter(|ad| ad.at <= at(age)).count();
        assert_eq!([60, 300, 3600, DAY].map(until), [3, 12, 38, 68]);
    }
}
