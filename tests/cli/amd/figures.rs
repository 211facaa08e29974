//! The figures of each kind of card, in each output.

use super::*;

#[test]
fn every_revision_gives_usage_power_and_energy_from_its_counters_across_their_wrap() {
    each(1..=9, |revision| {
        let model = if revision <= 3 { "mi210" } else { "mi300x" };
        let keys = format!("model={model} metrics=1.{revision} idle-watts=100 busy-watts=200");
        let node = node(&format!("amd 0 {keys}; load amd0 PID 0.25 1000"));
        let mut monitor = node.json("-interval 500ms");
        // A report that comes right after a late one keeps some busy time back for the next.
        let mut time = f64::NAN;
        let mut has_all = |report: &Report| {
            let length =
                number(&report["time"]) - std::mem::replace(&mut time, number(&report["time"]));
            number(&card(report, 0)["busy_seconds"]) < 0.9 * length
        };
        let first =
            monitor.until(|report| has_all(report) && card(report, 0)["usage_source"] == "counter");
        node.set(&format!("amd 0 activity={0} ticks={0}", u32::MAX - 50_000));
        let wrapped = now() + 2.5;
        has_all(&next(&mut monitor));
        let last = monitor.until(|report| {
            assert_ne!(card(report, 0)["usage_source"], "rates");
            has_all(report) && number(&report["last_reading"]) > wrapped
        });
        let gain = |name| number(&card(&last, 0)[name]) - number(&card(&first, 0)[name]);
        let seconds = number(&last["last_reading"]) - number(&first["last_reading"]);
        assert_near(gain("busy_seconds_total") / seconds, 0.25, 0.02);
        assert_near(gain("energy_joules_total") / seconds, 150.0, 8.0);
        assert_eq!(card(&last, 0)["power_watts"], 150.0);
        assert_eq!(card(&last, 0)["energy_source"], "counter");
    });
}

#[test]
fn the_counter_sees_bursts_that_fall_between_the_polls() {
    let node = node("amd 0");
    let mut monitor = node.json("-interval 1s");
    monitor.until(|report| card(report, 0)["usage_source"] == "counter");
    let start = now() + 1.0;
    for burst in 0..4 {
        let at = start + f64::from(burst);
        node.set_at(at, "load amd0 PID 1 100");
        node.set_at(at + 0.1, "load amd0 PID 0 100");
    }
    monitor.after(start + 3.2);
    assert_near(card(&next(&mut monitor), 0)["busy_seconds_total"].clone(), 0.4, 0.01);
}

#[test]
fn the_percentage_stands_in_for_a_counter_that_is_absent_unknown_or_wrong() {
    let cards = [
        "model=radeon",
        "model=strix-halo",
        "metrics=1.10",
        "metrics=4.1",
        "blank=yes",
        "activity-scale=0",
        "activity-scale=0.1",
        "activity-scale=2",
        "activity-scale=1024",
    ];
    each(cards, |keys| {
        let script = format!("amd 0 {keys} idle-watts=50 busy-watts=100; load amd0 PID 0.4 100");
        let node = node(&script);
        let mut monitor = node.json("");
        monitor.after(now() + 1.0);
        let report = next(&mut monitor);
        let gpu = card(&report, 0);
        assert_eq!((text(&gpu["usage_source"]), &gpu["power_watts"]), ("rates", &json!(90.0)));
        assert_near(gpu["usage"].clone(), 0.4, 0.001);
        let has_counter = keys.starts_with("activity");
        assert_eq!(gpu["energy_source"], if has_counter { "counter" } else { "power" });
    });
}

/// Each poll meets the same phase of such a load, and would read 0 or 1.
#[test]
fn a_radeons_load_that_keeps_step_with_the_polls_is_neither_idle_nor_full() {
    let node = node("amd 0 model=radeon; load amd0 PID 1 100 burst=0.05:0.05");
    let mut monitor = node.json("-interval 1s");
    let first = monitor.after(now() + 2.0);
    let last = monitor.after(number(&first["last_reading"]) + 19.5);
    let gain = |figure: &dyn Fn(&Report) -> f64| figure(&last) - figure(&first);
    let busy = gain(&|report| number(&card(report, 0)["busy_seconds_total"]));
    assert_near(busy / gain(&|report| number(&report["last_reading"])), 0.5, 0.3);
}

#[test]
fn each_partition_has_its_own_usage_and_memory_or_no_usage() {
    let cards = [
        ("metrics=1.6 partition=cpx", 8, true),
        ("metrics=1.7 partition=dpx", 2, true),
        ("metrics=1.8 partition=qpx", 4, true),
        ("metrics=1.9 partition=qpx partition-ids=own", 4, true),
        ("model=mi300a partition=tpx", 3, true),
        ("metrics=1.5 partition=dpx", 2, false),
        ("xcc-counters=no partition=dpx", 2, false),
    ];
    each(cards, |(keys, count, has_usage)| {
        let report = node(&format!("amd 0 {keys}; load amd0/1 PID 0.6 700")).once("");
        assert_eq!(report.list("gpus").len(), count);
        for (partition, gpu) in report.list("gpus").iter().enumerate() {
            let (usage, memory) = if partition == 1 { (0.6, 700) } else { (0.0, 0) };
            assert_eq!(
                [text(&gpu["id"]), text(&gpu["card_uuid"])],
                [format!("{}/{partition}", id(0)), id(0)]
            );
            assert_eq!(gpu["other_ids"][0], format!("GPU{partition}"));
            assert_eq!(gpu["memory_mib"], memory);
            if has_usage {
                assert_near(gpu["usage"].clone(), usage, 0.03);
            } else {
                assert!(gpu["usage"].is_null(), "{gpu}");
                assert_has(report.reason(), "no usage by partition");
            }
        }
        assert_eq!(report["power_watts"], report.list("gpus")[0]["power_watts"]);
    });
}

#[test]
fn a_partition_that_a_cgroup_leaves_alone_is_not_taken_for_its_card() {
    let node = node("amd 0 partition=dpx; access amd0/1 cgroup; load amd0/1 PID 1 700");
    let report = node.once("");
    let [gpu] = report.list("gpus") else { panic!("{report:?}") };
    assert_eq!([&gpu["usage"], &gpu["memory_mib"]], [&json!(0.0), &json!(0)]);
}

#[test]
fn an_apus_memory_is_that_of_its_processes_or_includes_the_hosts() {
    for (model, used, total, source) in
        [("mi300a", 9000, 131_072, "processes"), ("strix-halo", 9162, 65_536, "vram")]
    {
        let report = node(&format!("amd 0 model={model}; load amd0 PID 0.5 9000")).once("");
        let gpu = card(&report, 0);
        assert_eq!([&gpu["memory_mib"], &gpu["memory_total_mib"]], [used, total]);
        assert_eq!(gpu["memory_source"], source);
    }
}

const MI250: &str = "amd 0 model=mi250 pci=0000:c1:00.0; amd 1 model=mi250-second pci=0000:c6:00.0";
const DIES: [&str; 2] = ["PCI-0000-c1-00-0", "PCI-0000-c6-00-0"];

#[test]
fn an_mi250s_dies_have_their_own_usage_and_one_power() {
    let node = node(&format!("{MI250}; load amd1 PID 0.5 100"));
    let report = node.once("");
    for (die, usage, name) in [(DIES[0], 0.0, "GPU0"), (DIES[1], 0.5, "GPU1")] {
        let gpu = report.device(die);
        assert_near(gpu["usage"].clone(), usage, 0.05);
        assert_eq!([&gpu["card_uuid"], &gpu["other_ids"][0]], [DIES[0], name]);
    }
    assert_eq!(report["power_watts"], 190.0);

    node.set("access amd1 cgroup");
    assert!(node.once("")["power_watts"].is_null());
}

#[test]
fn a_die_is_reported_once_while_its_twin_goes_and_comes_back() {
    let node = node(MI250);
    let mut monitor = node.json("");
    monitor.until_status("ok");
    for (change, state) in [("remove amd0", "lost"), ("amd 0", "ok")] {
        node.set(change);
        monitor.until(|report| {
            assert_eq!(report.list("gpus").len(), 2, "{report:?}");
            DIES.map(|die| text(&report.device(die)["state"])) == [state, "ok"]
        });
    }
}

#[test]
fn every_output_shows_the_card() {
    let keys = "temperature=61 limit=700 corrected=3 name=Odd\"card";
    let node = node(&format!("amd 0 {keys}; load amd0 PID 0.5 1000"));
    let report = node.once("-prometheus metrics");
    for (field, value) in [
        ("memory_mib", json!(1283)),
        ("memory_total_mib", json!(196_592)),
        ("power_limit_watts", json!(700.0)),
        ("power_default_limit_watts", json!(750.0)),
        ("temperature_celsius", json!(61)),
        ("ecc_corrected_errors", json!(3)),
        ("ecc_uncorrected_errors", json!(0)),
        ("xid_errors", json!(null)),
        ("compute_usage", json!(null)),
        ("name", json!("Odd\"card")),
    ] {
        assert_eq!(card(&report, 0)[field], value, "{field}");
    }
    assert_eq!(card(&report, 0)["users"][0]["memory_mib"], 1000);
    assert_has(&node.read("metrics"), &format!("power_watts{{card=\"{}\"}} 440", id(0)));
    let table = node.run("-once -table").expect(0).stdout;
    assert!(
        table.lines().any(|row| row.starts_with("GPU0 ") && row.contains("1283/196592")),
        "{table}"
    );
    let ads = node.run("-once").expect(0).ads();
    let ad = ads.iter().find(|ad| ad.tag == id(0)).unwrap();
    assert_eq!(ad.get("GPUsMemoryUsage"), "1283");
    assert_has(ad.get("SlotName"), "GPU0,GPU-a0ff74a1,");
}

#[test]
fn numbers_leave_out_the_gpus_that_hip_would_not_open() {
    for (access, expected) in [
        ("", ["GPU0", "GPU1", "GPU2"]),
        ("access amd1 cgroup", ["GPU0", "", "GPU1"]),
        ("access amd0 missing", ["GPU-a0ff74a1", "GPU0", "GPU1"]),
        ("access amd0 denied; access amd1 denied; access amd2 denied", ["GPU0", "GPU1", "GPU2"]),
    ] {
        let report = node(&format!("amd 0; amd 1; amd 2; {access}")).once("");
        assert_eq!(
            [0, 1, 2].map(|n| text(&card(&report, n)["other_ids"][0])),
            expected,
            "{access}"
        );
    }
}
