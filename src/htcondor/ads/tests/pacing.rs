//! How many ads the startd is sent, and in what pieces.

use super::*;
use crate::os::stdout::PIPE_BUF;

#[test]
fn a_device_that_waits_for_its_heartbeat_loses_no_seconds() {
    let mut bench = Bench::new(1, Route::File);
    bench.wait(3600);
    bench.run(1, |report, _| report.findings.base_status = Status::Stopped);
    let blocks = bench.blocks("MIG", 0);
    let seconds = blocks.iter().map(|block| block.get("UptimeGPUsSeconds").parse::<f64>().unwrap());
    assert_eq!(seconds.sum::<f64>(), 361.0 * 2.5);
    assert!(blocks.len() < 25, "{}", blocks.len());
}

#[test]
fn the_nodes_figures_are_sent_when_they_move_by_a_tenth_and_never_lapse() {
    let mut bench = Bench::new(1, Route::File);
    let steps = [Some(2.0), Some(2.1), Some(2.3), Some(0.01), Some(0.0), None, Some(0.0)];
    bench.run(70, |report, now| report.usage = steps[now as usize / 10]);
    let usages = |bench: &Bench| {
        Vec::from_iter(bench.blocks("machine", 0).iter().map(|it| it.get("GPUsUsage").to_owned()))
    };
    assert_eq!(usages(&bench), ["2.000", "2.300", "0.010", "0.000", "undefined", "0.000"]);

    bench.wait(3600);
    let blocks = bench.blocks("machine", 70);
    assert_eq!(blocks.len(), 60);
    for pair in blocks.windows(2) {
        let until: f64 = pair[0].get("Name").strip_prefix("time() <= ").unwrap().parse().unwrap();
        assert!(bench.clock.unix_at(pair[1].at).seconds() < until);
    }
}

#[test]
fn devices_that_jobs_depend_on_are_sent_every_interval() {
    let mut bench = Bench::with(Settings { per_job: false, ..SETTINGS }, 8, Route::Ad);
    bench.wait(600);
    for n in 0..8 {
        let blocks = bench.blocks(&instance(n), 0);
        assert_eq!(blocks.len(), 60, "device {n}");
        assert!(blocks.iter().all(|block| block.get("GPUsAverageUsage") == "absent"));
    }
}

#[test]
fn many_devices_go_out_in_short_bursts_of_whole_blocks() {
    let mut bench = Bench::new(100, Route::Ad);
    bench.period = 5;
    bench.report.findings.notes = vec!["\"\n- x\\".repeat(1000)];
    bench.report.jobs = (0..100).map(|starter| job(starter, 0)).collect();
    bench.report.gpus.iter_mut().for_each(|gpu| gpu.state = DeviceState::Lost);
    bench.wait(600);
    for Block { text, .. } in &bench.sent {
        assert!(text.len() <= PIPE_BUF, "{text}");
        assert_eq!(text.lines().filter(|line| line.starts_with('-')).count(), 1, "{text}");
    }
    for burst in bench.sent.chunk_by(|a, b| a.at == b.at) {
        assert!(burst.iter().all(|block| block.tag() == burst[0].tag()), "{burst:?}");
    }
    // The devices' first ads, which come before all others, take up the first interval.
    assert_eq!(bench.blocks("machine", 10).len(), 10);
}

#[test]
fn a_job_ad_is_one_block_even_with_the_longest_slot_name() {
    let mut bench = Bench::new(1, Route::Ad);
    bench.report.jobs = vec![JobReport { slot: "s".repeat(100), ..job(1, 0) }];
    bench.wait(4);
    assert_eq!(bench.blocks("job", 0).len(), 1);
}

/// By ad, each job's record is also renewed at every tenth of its run.
#[test]
fn fifty_six_steady_jobs_cause_about_six_ads_a_minute_by_file_and_fifteen_by_ad() {
    for (route, most) in [(Route::File, 7), (Route::Ad, 16)] {
        let mut bench = Bench::new(56, route);
        bench.period = 10;
        bench.report.jobs = (0..56).map(|starter| job(starter, 0)).collect();
        bench.wait(600 + 7200);
        let a_minute = bench.blocks("", 600).len() / 120;
        assert!((5..=most).contains(&a_minute), "{route:?}: {a_minute}");
    }
}

/// The bound is up to 6 machine ads, a status ad, and a routine ad every 5 s or slower.
#[test]
fn fifty_six_young_jobs_by_file_cause_at_most_two_dozen_ads_a_minute() {
    let (mut bench, mut rng) = (Bench::new(56, Route::File), fastrand::Rng::with_seed(1));
    bench.wait(60);
    bench.run(900, |report, now| {
        let young = |slot: u32| {
            let length = 30 + slot;
            let (round, age) = ((now - 60) / length, (now - 60) % length);
            JobReport {
                average_usage: Some(rng.f64()),
                recent_usage: Some(rng.f64()),
                memory_mib: Some(100 * u64::from(age)),
                energy_joules: Some(300.0 * f64::from(age)),
                ..job(100 * round + slot, now - age)
            }
        };
        report.jobs = (0..56).map(young).collect();
        report.gpus.iter_mut().for_each(|gpu| gpu.memory_mib = Some(now.into()));
    });
    for minute in 1..16 {
        let count = bench.blocks("", 60 * minute).len() - bench.blocks("", 60 * minute + 60).len();
        assert!(count <= 24, "{count} in minute {minute}");
    }
    assert!(bench.blocks("job", 0).len() >= 15);
    assert_eq!(bench.updates(0).len(), 0);
}
