//! Keeps the fake driver honest: it and NVIDIA's library get one world, and must answer alike.

mod pair;

use crate::fake::{mig_uuid_of, now, uuid};
use crate::real_nvml::Branch;
use pair::{Answer, Library, NEWEST_SLOT, Pair, Share, Ticks, halves};
use std::thread::sleep;
use std::time::Duration;

const INVALID_ARGUMENT: u32 = 2;
const NOT_SUPPORTED: u32 = 3;
const NOT_FOUND: u32 = 6;
const INSUFFICIENT_SIZE: u32 = 7;
const GPU_IS_LOST: u32 = 15;

const GRAPHICS_UTIL: u32 = 1;
const SM_UTIL: u32 = 2;

/// Each sample's age and value.
fn ring(pair: &mut Pair, kind: u32, last_seen: u64, room: u32) -> Answer<Vec<(i64, u32)>> {
    let ticks = pair.ticks;
    let aged = |(timestamp, value)| (ticks.age(timestamp), value);
    pair.agree(|it| Ok(it.samples(kind, last_seen, room)?.into_iter().map(aged).collect()))
}

#[test]
fn the_ring_comes_in_slot_order_without_its_first_slot() {
    Pair::each("gpu 0; load 0 11 0.299 1; load 0 12 0.5 1 burst=170:260", |pair| {
        pair.start(1);
        let all = ring(pair, 1, 0, 72).unwrap();
        let ages: Vec<_> = (0..NEWEST_SLOT).rev().chain((NEWEST_SLOT + 1..72).rev()).collect();
        assert_eq!(all.iter().map(|sample| sample.0).collect::<Vec<_>>(), ages);
        assert_eq!(all.iter().map(|sample| sample.1).min(), Some(29));
        assert_eq!(ring(pair, 2, 0, 100).unwrap().len(), 71);
        assert_eq!(ring(pair, 1, 0, 5).unwrap(), all[..5]);
        assert_eq!(ring(pair, 1, 0, 0), Err(INVALID_ARGUMENT));
        assert_eq!(ring(pair, 1, pair.ticks.time(2.5), 72).unwrap().len(), 3);
        assert_eq!(ring(pair, 1, pair.ticks.time(-0.5), 72), Err(NOT_FOUND));
        assert_eq!(pair.agree(|it| it.get("DeviceGetSamples $0 1 0 @0 @1 0")), Ok([1, 72]));
    });
}

#[test]
fn a_sample_within_100_microseconds_of_the_last_seen_is_not_new() {
    Pair::each("gpu 0; load 0 11 0.5 1", |pair| {
        pair.start(1);
        // After a step back, nothing is restamped for that long.
        pair.both.iter_mut().for_each(|it| _ = it.timestamps());
        pair.world().set("host-step -3600");
        let is_new = pair.agree(|it| {
            let newest = it.timestamps().into_iter().max().unwrap();
            [0, 100, 101].map(|before| {
                [
                    it.samples(1, newest - before, 72).is_ok(),
                    it.shares("$0", newest - before, 72).is_ok(),
                ]
            })
        });
        assert_eq!(is_new, [[false; 2], [false; 2], [true; 2]]);
    });
}

/// What a call gave, and the times before and after it.
fn timed<T>(call: impl FnOnce() -> T) -> (f64, T, f64) {
    (now(), call(), now())
}

/// The next fit comes when the host's clock has gone 5 s on, and spreads a step over all the time
/// since the start. Each bound allows for the moment, within its call, at which NVML read the clock.
fn assert_restamps(library: &mut Library, ticks: Ticks, step: f64, take_step: impl FnOnce()) {
    let stretch = |stamps: &[u64]| (stamps[1] - stamps[0]) as f64 / ticks.period as f64 - 1.0;
    let (before_start, (), after_start) = timed(|| library.start(1));
    sleep(Duration::from_millis(300));
    let (before_fit, first, after_fit) = timed(|| library.timestamps());
    assert!(stretch(&first).abs() < 1e-4, "{first:?}");
    take_step();
    let (before, second, after) = loop {
        // The stand-in learns of a step at an ioctl.
        library.call("DeviceGetMemoryInfo $0 @0").unwrap();
        let (before, stamps, after) = timed(|| library.timestamps());
        if stamps != first {
            break (before, stamps, after);
        }
        assert!(before - after_fit + step < 5.0, "the ring was not restamped");
        sleep(Duration::from_millis(100));
    };
    assert!(after - before_fit + step >= 5.0, "restamped after {} s", after - before_fit);
    let [a, b] = [after - before_start, before - after_start].map(|elapsed| step / elapsed);
    let stretch = stretch(&second);
    assert!((a.min(b) - 1e-5..a.max(b) + 1e-5).contains(&stretch), "{stretch}, not {a} to {b}");
    // The line goes through the present, which the step has moved.
    let newest = ticks.time(0.0) as f64 / 1e6;
    let [was, is] = [first, second].map(|it| it.into_iter().max().unwrap() as f64 / 1e6);
    let shift = is - was;
    let at = |time: f64| step + stretch * (newest - time);
    let (low, high) = (at(before).min(at(after)), at(before).max(at(after)));
    assert!((low - 5e-3..high + 5e-3).contains(&shift), "{shift}, not {low} to {high}");
}

fn restamps_after_a_step_of(step: f64) {
    Pair::each("gpu 0", |pair| {
        let (ticks, (both, world)) = (pair.ticks, pair.split());
        for library in both {
            assert_restamps(library, ticks, step, || world.set(&format!("host-step {step}")));
        }
    });
}

#[test]
fn the_ring_is_restamped_a_little_after_5_s() {
    restamps_after_a_step_of(0.0);
}

#[test]
fn a_step_forward_of_the_hosts_clock_stretches_the_ring_at_once() {
    restamps_after_a_step_of(60.0);
}

#[test]
fn a_step_back_shrinks_the_ring_once_the_clock_has_caught_up() {
    restamps_after_a_step_of(-2.0);
}

/// Per-process utilization by the older call, with ages for timestamps. 550 has the newer too.
fn shares(pair: &mut Pair, device: &str, since_age: f64, room: u32) -> Answer<Vec<Share>> {
    let (ticks, last_seen) = (pair.ticks, pair.ticks.time(since_age));
    let aged = |shares: Vec<Share>| -> Vec<Share> {
        shares.into_iter().map(|(pid, time, use_)| (pid, ticks.age(time) as u64, use_)).collect()
    };
    if pair.branch == Branch::R550 {
        let _ = pair.agree(|it| it.newer_shares(device, last_seen, room).map(aged));
    }
    pair.agree(|it| it.shares(device, last_seen, room).map(aged))
}

#[test]
fn per_process_utilization_is_the_same_under_each_naming_and_draw() {
    let ways = ["any draw=even", "any draw=random", "instant draw=even", "instant draw=random"];
    let gpus = (0..).zip(ways).map(|(n, way)| {
        format!(
            "gpu {n} naming={way} pid-offset={n}; load {n} 11 0.25 1; load {n} 21 0.7 1 burst=900:600;
             load {n} 31 0 1 encode=0.4; load {n} 41 0.1 1 decode=0.3 burst=250:250"
        )
    });
    Pair::each(&gpus.collect::<Vec<_>>().join(";"), |pair| {
        pair.start(4);
        for device in ["$0", "$1", "$2", "$3"] {
            assert_eq!(shares(pair, device, 80.0, 72).unwrap().len(), 4);
            for age in 0..72 {
                let _ = shares(pair, device, f64::from(age) + 0.5, 100);
            }
        }
    });
}

#[test]
fn per_process_utilization_counts_only_samples_that_name_somebody() {
    Pair::each("gpu 0; gpu 1; gpu 2 naming=instant; load 2 13 0 1 encode=0.5", |pair| {
        pair.set_at(50.0, "load 0 11 1 1");
        pair.set_at(43.0, "end 0 11");
        pair.set_at(6.0, "load 1 12 0.6 1");
        pair.start(3);
        // Busy in seven samples of 72, whose sevenths add up to a little over 100.
        assert_eq!(shares(pair, "$0", 80.0, 72).unwrap()[0].2, [101, 50, 0, 0]);
        assert_eq!(shares(pair, "$0", 42.5, 72), Err(NOT_FOUND));
        assert_eq!(shares(pair, "$1", 80.0, 72).unwrap()[0].2[0], 60);
        assert_eq!(shares(pair, "$1", 80.0, 71), Err(INSUFFICIENT_SIZE));
        assert_eq!(shares(pair, "$2", 80.0, 72), Err(NOT_FOUND));
        // The timestamp is that of the last slot, which is not the newest.
        pair.set_at(90.0, "load 0 11 1 1");
        assert_eq!(shares(pair, "$0", 80.0, 72).unwrap()[0].1, 43);
    });
}

#[test]
fn rates_memory_and_lists_are_the_same() {
    let world = "gpu 0 unlisted=70; load 0 11 0.4 3000 managed=1000; load 0 12 0.2 500 lists=graphics;
                 load 0 13 0 20 lists=compute,graphics; load 0 14 0 30 lists=none encode=0.3; gpu 1";
    Pair::each(world, |pair| {
        pair.start(2);
        let rates =
            |it: &mut Library| halves(it.call("DeviceGetUtilizationRates $0 @0").unwrap()[0]);
        assert_eq!(pair.agree(|it| rates(it)[0]), 60);
        // The stand-in gives the memory's rate only through the shared page.
        if pair.branch == Branch::R550 {
            assert_eq!(pair.agree(rates), [60, 30]);
        }
        assert_eq!(pair.agree(|it| it.get("DeviceGetEncoderUtilization $0 @0 @1")), Ok([30]));
        let v1 = pair.agree(|it| it.get::<3>("DeviceGetMemoryInfo $0 @0"));
        assert_eq!(v1.unwrap()[2] >> 20, 4120);
        let v2 = format!("DeviceGetMemoryInfo_v2 $0 @0 ; {}", 40 | 2 << 24);
        assert_eq!(pair.agree(|it| it.get::<5>(&v2)).unwrap()[4] >> 20, 3620);
        let whole = [u32::MAX; 2];
        let compute = pair.agree(|it| it.list("Compute", "$0", 2));
        assert_eq!(compute.unwrap(), [(11, 2000, whole), (13, 20, whole)]);
        let graphics = pair.agree(|it| it.list("Graphics", "$0", 9));
        assert_eq!(graphics.unwrap(), [(12, 500, whole), (13, 20, whole)]);
        assert_eq!(pair.agree(|it| it.list("MPSCompute", "$0", 9)), Ok(vec![]));
        assert_eq!(pair.agree(|it| it.list("Compute", "$0", 1)), Err(INSUFFICIENT_SIZE));
        assert_eq!(pair.agree(|it| it.list("Compute", "$1", 0)), Ok(vec![]));
    });
}

#[test]
fn a_denied_gpu_is_left_out() {
    Pair::each("gpu 0; gpu 1 denied=yes; gpu 2", |pair| {
        pair.start(2);
        assert_eq!(pair.agree(|it| it.get("DeviceGetCount_v2 @0")), Ok([2]));
        assert_eq!(pair.agree(|it| it.uuid("$1")), Ok(uuid(2)));
        assert_eq!(pair.agree(|it| it.find(&uuid(1))), Err(NOT_FOUND));
        let third = pair.agree(|it| it.get::<0>("DeviceGetHandleByIndex_v2 2 @0"));
        assert_eq!(third, Err(INVALID_ARGUMENT));
    });
}

#[test]
fn a_lost_gpu_still_gives_what_nvml_has_kept() {
    Pair::each("gpu 0; gpu 1; gpu 2; load 0 11 0.6 1", |pair| {
        pair.start(3);
        let kept = |it: &mut Library| (it.uuid("$0"), it.get::<0>("DeviceGetName $0 @0 96"));
        let rates =
            |it: &mut Library| it.get("DeviceGetUtilizationRates $0 @0").map(|[w]| w as u32);
        let before = (pair.agree(kept), pair.agree(rates));
        pair.world().set("remove 0");
        pair.world().set("remove 1");
        assert_eq!(pair.agree(kept), before.0);
        let has_page = pair.branch == Branch::R550;
        assert_eq!(pair.agree(rates), if has_page { before.1 } else { Err(GPU_IS_LOST) });
        assert_eq!(pair.agree(|it| it.get::<0>("DeviceGetHandleByIndex_v2 0 @0")), Ok([]));
        assert_eq!(pair.agree(|it| it.find(&uuid(2))), Ok(()));
        let errors = pair.agree(|it| {
            [
                it.uuid("$1").err(),
                it.find(&uuid(1)).err(),
                it.call("DeviceGetUtilizationRates $1 @0").err(),
                it.call("DeviceGetMemoryInfo $0 @0").err(),
                it.call("DeviceGetMigMode $0 @0 @1").err(),
                it.samples(1, 0, 72).err(),
                it.shares("$0", 0, 72).err(),
                it.list("Compute", "$0", 9).err(),
            ]
        });
        assert_eq!(errors, [Some(GPU_IS_LOST); 8]);
    });
}

const MIG: &str = "gpu 0 gpm=no-graphics; gpu 1; mig 0 2; load 0/1 11 0.5 700; load 1 12 0.25 1";

/// Keeps the handle of the card's second instance as `$mig`.
fn open_instance(library: &mut Library) -> Answer<()> {
    library.keep("$mig", "DeviceGetMigDeviceHandleByIndex $0 1 @0")
}

#[test]
fn a_mig_handle_is_refused_by_the_same_calls() {
    Pair::each(MIG, |pair| {
        pair.start(2);
        pair.agree(open_instance).unwrap();
        let refusals = [
            ("MigMode $mig @0 @1", INVALID_ARGUMENT),
            ("MaxMigDeviceCount $mig @0", INVALID_ARGUMENT),
            ("MigDeviceHandleByIndex $mig 0 @0", INVALID_ARGUMENT),
            ("Samples $mig 1 0 @0 @1 @2 ; 0 72", INVALID_ARGUMENT),
            ("ProcessUtilization $mig @1 @0 0 ; 72", INVALID_ARGUMENT),
            ("EncoderUtilization $mig @0 @1", INVALID_ARGUMENT),
            ("Temperature $mig 0 @0", INVALID_ARGUMENT),
            ("RetiredPagesPendingStatus $mig @0", INVALID_ARGUMENT),
            ("SupportedEventTypes $mig @0", INVALID_ARGUMENT),
            ("ComputeMode $mig @0", INVALID_ARGUMENT),
            ("PciInfo_v3 $mig @0", INVALID_ARGUMENT),
            ("CudaComputeCapability $mig @0 @1", INVALID_ARGUMENT),
            ("DriverModel $mig @0 @1", INVALID_ARGUMENT),
            ("UtilizationRates $mig @0", NOT_SUPPORTED),
            ("PowerUsage $mig @0", NOT_SUPPORTED),
            ("TotalEnergyConsumption $mig @0", NOT_SUPPORTED),
            ("TotalEccErrors $mig 1 0 @0", NOT_SUPPORTED),
            ("CurrentClocksThrottleReasons $mig @0", NOT_SUPPORTED),
            ("AccountingMode $mig @0", NOT_SUPPORTED),
            ("Samples $0 1 0 @0 @1 @2 ; 0 72", NOT_SUPPORTED),
            ("ProcessUtilization $0 @1 @0 0 ; 72", NOT_SUPPORTED),
            ("ProcessUtilization $0 0 @0 0", INSUFFICIENT_SIZE),
            ("GpuInstanceId $0 @0", INVALID_ARGUMENT),
            ("MigDeviceHandleByIndex $0 2 @0", NOT_FOUND),
            ("MigDeviceHandleByIndex $0 7 @0", NOT_FOUND),
            ("MigDeviceHandleByIndex $1 0 @0", NOT_FOUND),
        ];
        for (call, code) in refusals {
            let answer = pair.agree(|it| (call, it.get::<0>(&format!("DeviceGet{call}"))));
            assert_eq!(answer, (call, Err(code)));
        }
        assert_eq!(pair.agree(|it| it.get("DeviceGetSamples $0 1 0 @0 @1 0")), Ok([1, 72]));
        assert_eq!(pair.agree(|it| it.get("DeviceGetMaxMigDeviceCount $0 @0")), Ok([7]));
        assert_eq!(pair.agree(|it| it.get("DeviceGetMaxMigDeviceCount $1 @0")), Ok([0]));
    });
}

/// The UUID of `$mig`, its GPU instance id, its MiB in use and its pids.
type Instance = (Answer<String>, Answer<[u64; 1]>, Answer<u64>, Answer<Vec<u32>>);

fn instance(pair: &mut Pair) -> Instance {
    pair.agree(|it| {
        let id = it.get("DeviceGetGpuInstanceId $mig @0");
        let used = it.get("DeviceGetMemoryInfo $mig @0").map(|[_, _, used]| used >> 20);
        let list = it.list("Compute", "$mig", 9);
        (it.uuid("$mig"), id, used, list.map(|list| list.iter().map(|it| it.0).collect()))
    })
}

#[test]
fn a_remade_instance_keeps_its_old_uuid_until_nvml_is_shut_down() {
    Pair::each(MIG, |pair| {
        let [old, new] = [0, 1].map(|generation| mig_uuid_of(0, 1, generation));
        pair.start(1);
        pair.agree(open_instance).unwrap();
        assert_eq!(instance(pair), (Ok(old.clone()), Ok([2]), Ok(950), Ok(vec![11])));
        pair.world().set("mig 0 2");
        pair.world().set("load 0/1 21 0.5 50");
        let mixed = (Ok(old.clone()), Ok([2]), Ok(300), Ok(vec![21]));
        assert_eq!(instance(pair), mixed);
        pair.agree(open_instance).unwrap();
        assert_eq!(instance(pair), mixed);
        assert_eq!(pair.agree(|it| [it.find(&old), it.find(&new)]), [Ok(()), Err(NOT_FOUND)]);
        pair.agree(|it| it.get::<0>("Shutdown")).unwrap();
        pair.start(1);
        pair.agree(open_instance).unwrap();
        assert_eq!(instance(pair).0, Ok(new));
    });
}

#[test]
fn the_handle_of_an_instance_that_has_gone_ends_at_the_next_search() {
    Pair::each(MIG, |pair| {
        pair.start(1);
        pair.agree(open_instance).unwrap();
        pair.world().set("mig 0 1");
        assert_eq!(
            instance(pair),
            (Ok(mig_uuid_of(0, 1, 0)), Ok([2]), Err(INVALID_ARGUMENT), Err(INVALID_ARGUMENT))
        );
        assert_eq!(pair.agree(open_instance), Err(NOT_FOUND));
        assert_eq!(instance(pair).0, Err(INVALID_ARGUMENT));
        pair.world().set("mig 0 2");
        pair.agree(open_instance).unwrap();
        assert_eq!(instance(pair), (Ok(mig_uuid_of(0, 1, 2)), Ok([2]), Ok(250), Ok(vec![])));
    });
}

/// Fills `$a`, and a while later `$b`, and gives the graphics and the SM activity between them.
fn activity(pair: &mut Pair, call: &str) -> [Answer<Option<u64>>; 2] {
    pair.agree(|it| it.get::<0>(&format!("{call} $a"))).unwrap();
    sleep(Duration::from_millis(300));
    pair.agree(|it| it.get::<0>(&format!("{call} $b"))).unwrap();
    pair.agree(|it| [GRAPHICS_UTIL, SM_UTIL].map(|id| it.metric(id, "$a $b")))
}

#[test]
fn gpm_samples_can_be_reused_even_after_the_instance_is_remade() {
    Pair::each(MIG, |pair| {
        pair.start(2);
        for name in ["$a", "$b", "$fresh"] {
            pair.agree(|it| it.keep(name, "GpmSampleAlloc @0")).unwrap();
        }
        assert!(pair.agree(|it| it.metric(SM_UTIL, "$a $b")).is_err());
        assert_eq!(activity(pair, "GpmSampleGet $1"), [Ok(Some(25)), Ok(Some(20))]);
        assert_eq!(activity(pair, "GpmMigSampleGet $0 2"), [Ok(None), Ok(Some(40))]);
        assert_eq!(pair.agree(|it| it.metric(SM_UTIL, "$b $a")), Ok(Some(100)));
        assert_eq!(pair.agree(|it| it.metric(SM_UTIL, "$a $a")), Err(INVALID_ARGUMENT));
        pair.world().set("mig 0 2");
        pair.world().set("load 0/1 21 1 50");
        assert_eq!(activity(pair, "GpmMigSampleGet $0 2"), [Ok(None), Ok(Some(80))]);
        pair.world().set("mig 0 1");
        let mut take =
            |sample| pair.agree(|it| it.get::<0>(&format!("GpmMigSampleGet $0 2 {sample}")));
        assert_eq!([take("$a"), take("$fresh")], [Err(INVALID_ARGUMENT), Err(INVALID_ARGUMENT)]);
    });
}
