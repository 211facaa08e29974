//! The ads that a startd is sent over days of virtual time.

use super::*;
use crate::model::*;
use std::collections::BTreeSet;
use std::rc::Rc;

struct Bench {
    publisher: Publisher,
    clock: Clock,
    report: Report,
    /// Each block, with the time that it was written.
    sent: Vec<(Seconds, String)>,
}

fn gpu(uuid: String) -> DeviceReport {
    let (id, card_uuid) = (short_id(&uuid).to_owned(), uuid.clone());
    let figures =
        DeviceReport { busy_seconds: Some(2.5), memory_mib: Some(100), ..DeviceReport::default() };
    DeviceReport {
        id,
        uuid,
        card_uuid,
        state: DeviceState::Ok,
        watched_since: Some(0.0),
        trusted: true,
        ..figures
    }
}

fn job(starter: u32, first_seen: Seconds) -> JobReport {
    let slot = format!("slot1_{starter}");
    JobReport {
        job: Rc::new(Job { slot: slot.clone(), starter, started_ms: 1000 * first_seen as u64 }),
        slot,
        gpus: Vec::new(),
        attribution: Attribution::Job,
        average_usage: Some(0.5),
        recent_usage: Some(0.5),
        busy_seconds: None,
        idle_seconds: Some(0.0),
        memory_mib: Some(100),
        energy_joules: None,
        active: true,
        first_seen,
    }
}

fn tag(block: &str) -> &str {
    block.lines().last().unwrap().strip_prefix("- ").unwrap().split(' ').next().unwrap()
}

fn value<'a>(block: &'a str, name: &str) -> Option<&'a str> {
    block.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(" = "))
}

impl Bench {
    fn new(devices: usize) -> Self {
        let mut clock = Clock::default();
        clock.set(0.0, 1e9);
        let settings = Settings { paced: true, per_job: true, interval: 10.0, heartbeat: 300.0 };
        let gpus = (0..devices).map(|n| gpu(format!("MIG-{n:08x}-0000-4000-8000-000000000000")));
        let report = Report { status: Status::Ok, gpus: gpus.collect(), ..Report::default() };
        Self {
            publisher: Publisher::new(settings, &clock, SavedTags::default()),
            clock,
            report,
            sent: Vec::new(),
        }
    }

    /// `change` is called before each poll.
    fn run(&mut self, seconds: u32, mut change: impl FnMut(&mut Report, Seconds)) {
        for _ in 0..4 * seconds {
            let now = self.clock.now;
            if now % 1.0 == 0.0 {
                change(&mut self.report, now);
                match now % 10.0 {
                    0.0 => self.publisher.report(&self.report, &self.clock),
                    _ => self.publisher.jobs(&self.report.jobs, &self.clock),
                }
            }
            self.sent.extend(
                self.publisher.take_burst(now, false).into_iter().map(|block| (now, block)),
            );
            self.clock.now += 0.25;
        }
    }

    fn blocks(&self, start_of_tag: &str, from: Seconds) -> Vec<&str> {
        let wanted = self
            .sent
            .iter()
            .filter(|(at, block)| *at >= from && tag(block).starts_with(start_of_tag));
        wanted.map(|(_, block)| block.as_str()).collect()
    }

    fn updates(&self, from: Seconds) -> usize {
        self.blocks("", from).iter().filter(|block| block.ends_with(" update:true\n")).count()
    }
}

#[test]
fn a_long_restless_job_at_most_doubles_the_update_rate() {
    let (mut bench, mut rng) = (Bench::new(1), fastrand::Rng::with_seed(1));
    bench.run(300 + 86_400, |report, now| {
        let memory_mib = Some(now as u64);
        report.jobs = vec![JobReport {
            average_usage: Some(rng.f64()),
            memory_mib,
            active: rng.bool(),
            ..job(1, 0.0)
        }];
    });
    assert!(bench.updates(0.0) - bench.updates(300.0) > 100);
    assert!((200..=86_400 / 300).contains(&bench.updates(300.0)), "{}", bench.updates(300.0));
}

#[test]
fn a_steady_job_asks_for_no_update_until_its_gpu_work_ends() {
    let mut bench = Bench::new(1);
    bench.run(3600, |report, _| report.jobs = vec![job(1, 0.0)]);
    assert_eq!(bench.updates(20.0), 0);
    bench.run(1, |report, _| report.jobs[0].active = false);
    assert_eq!(bench.updates(20.0), 1);
}

#[test]
fn a_long_jobs_last_surge_is_advertised_although_its_memory_has_crept() {
    let mut bench = Bench::new(1);
    bench.run(7200, |report, now| {
        report.jobs = vec![JobReport { memory_mib: Some(1000 + now as u64 / 60), ..job(1, 0.0) }]
    });
    for mib in [5000, 20_000, 39_000] {
        bench.run(2, |report, _| report.jobs[0].memory_mib = Some(mib));
    }
    let last = *bench.blocks("job", 0.0).last().unwrap();
    assert!(
        last.ends_with("update:true\n") && value(last, "GPUsMemoryUsage") == Some("39000"),
        "{last}"
    );
}

#[test]
fn tags_stay_bounded_over_thousands_of_jobs() {
    let mut bench = Bench::new(2);
    bench.run(20_000, |report, now| {
        let newest = now as u32 / 7;
        report.jobs = (newest..newest + 3).map(|starter| job(starter, now)).collect();
    });
    assert_eq!(
        bench.blocks("", 0.0).into_iter().map(tag).collect::<BTreeSet<_>>().len(),
        2 + 3 + 3
    );
}

#[test]
fn a_device_that_waits_for_its_heartbeat_loses_no_seconds() {
    let mut bench = Bench::new(1);
    bench.run(3600, |_, _| {});
    bench.run(1, |report, _| report.status = Status::Stopped);
    let blocks = bench.blocks("MIG", 0.0);
    let seconds = blocks
        .iter()
        .map(|block| value(block, "UptimeGPUsSeconds").unwrap().parse::<f64>().unwrap());
    assert_eq!(seconds.sum::<f64>(), 361.0 * 2.5);
    assert!(blocks.len() < 25, "{}", blocks.len());
    assert_eq!(bench.blocks("machine", 0.0).len(), 361);
}

#[test]
fn a_device_that_jobs_depend_on_is_sent_every_interval() {
    let mut bench = Bench::new(8);
    bench.run(600, |report, _| report.gpus[0].trusted = false);
    assert_eq!(bench.blocks("MIG-00000000", 0.0).len(), 60);
}

#[test]
fn a_late_device_precedes_new_tags_and_zeros_never_show_through() {
    let mut bench = Bench::new(1);
    bench.run(20, |report, _| report.jobs = vec![job(1, 0.0)]);
    bench.report.gpus.push(gpu("GPU-a0c0de00-0000".into()));
    bench.run(5, |_, _| {});
    let old = tag(bench.blocks("job", 0.0)[0]).strip_prefix("job0").unwrap();
    let blocks = bench.blocks("", 20.0);
    let describe =
        |block: &&str| match (tag(block).split('-').next().unwrap(), value(block, "SlotName")) {
            _ if tag(block).ends_with(old) => {
                Some(format!("retire {}", value(block, "Name").unwrap()))
            }
            ("MIG", _) => None,
            ("unused", Some("{}")) => Some("no zeros".to_owned()),
            (kind, _) => Some(kind.to_owned()),
        };
    let order: Vec<String> = blocks.iter().filter_map(describe).collect();
    assert_eq!(
        order,
        ["GPU", "machine", "no zeros", "job0", "unused", "retire false", "retire false"]
    );
}

#[test]
fn many_devices_go_out_in_short_bursts_of_whole_blocks() {
    let mut bench = Bench::new(100);
    bench.report.reason = Some("\"\n- x\\".repeat(1000));
    bench.report.jobs = (0..100).map(|starter| job(starter, 0.0)).collect();
    bench.report.gpus.iter_mut().for_each(|gpu| (gpu.state, gpu.blind) = (DeviceState::Lost, true));
    bench.run(600, |_, _| {});
    for (_, block) in &bench.sent {
        assert!(
            block.len() <= PIPE_BUF
                && block.lines().filter(|line| line.starts_with('-')).count() == 1
        );
    }
    assert!(bench.sent.chunk_by(|a, b| a.0 == b.0).all(|burst| burst.len() == 1));
    assert_eq!(bench.blocks("machine", 0.0).len(), 60);
}

#[test]
fn fifty_six_steady_jobs_cause_about_a_dozen_ads_a_minute() {
    let mut bench = Bench::new(56);
    bench.report.jobs = (0..56).map(|starter| job(starter, 0.0)).collect();
    bench.run(600 + 7200, |_, _| {});
    let a_minute = bench.blocks("", 600.0).len() / 120;
    assert!((10..=12).contains(&a_minute), "{a_minute}");
}

#[test]
fn a_list_too_long_for_a_block_takes_zeros_away_and_never_adds_any() {
    let names = |count: usize, length: usize| (0..count).map(move |n| format!("{n:0length$}"));
    for (late, except) in [(61, 111), (62, 112), (500, 500)] {
        let watched = watched::Watched {
            ids: names(500, 40).collect(),
            late: names(late, 40).collect(),
            except: names(except, 8).collect(),
            since: 1_800_000_000,
            late_since: 1_800_000_999,
        };
        let dates = blocks::Dates { made: 0.0, current_until: 0, valid_until: 1_800_001_000 };
        let blocks = blocks::unused("unused-00000000", &watched, dates).blocks();
        assert!(blocks.iter().all(|block| block.len() <= PIPE_BUF));
        assert_eq!(value(&blocks[0], "Name"), Some("false"));
        let test = value(blocks.last().unwrap(), "Name").unwrap();
        if late == 61 {
            assert!(watched.late.iter().chain(&watched.except).all(|name| test.contains(name)));
        } else {
            assert!(test.ends_with(" && TARGET.JobStart >= 1800000999 && false"), "{test}");
        }
    }
}

#[test]
fn a_job_ad_is_one_block_and_matches_nothing_if_it_cannot_name_all_blind_gpus() {
    let far = 1_800_001_000;
    let dates = blocks::Dates { made: far as f64, current_until: far, valid_until: far };
    let job = job(1000, 0.0);
    for (count, fits) in [(73, true), (74, false), (500, false)] {
        let blind: Vec<String> = (0..count).map(|n| format!("{n:040}")).collect();
        let blocks = blocks::job("job100-00000000", &job, far, &blind, dates).blocks();
        assert_eq!(blocks.len(), 1);
        let test = value(&blocks[0], "Name").unwrap();
        assert_eq!(blind.iter().all(|id| test.contains(id)), fits);
        let missed = matching::may_miss(std::slice::from_ref(&job), &blind).contains(&job.slot);
        assert_eq!([test.ends_with("&& false)"), missed], [!fits; 2]);
    }
}
