//! The monitor beside AMD's own `amd-smi`, over the same files.

use crate::fake::now;
use crate::fake_amd::{address, unique_id};
use crate::pool::{PATIENCE, Pool, User};
use crate::work::assert_near;
use serde_json::{Value, json};

/// A card for each revision of the table, and last a Radeon, whose table has no counters.
const WHOLE: [&str; 10] = [
    "model=mi210 metrics=1.1",
    "model=mi210 metrics=1.2",
    "model=mi210 metrics=1.3",
    "metrics=1.4",
    "metrics=1.5",
    "metrics=1.6",
    "metrics=1.7",
    "metrics=1.8",
    "metrics=1.9",
    "model=radeon",
];
const RADEON: u8 = 9;
/// The revisions that have figures for each partition.
const HALVED: [&str; 4] = ["1.6", "1.7", "1.8", "1.9"];

/// A machine with these cards, and the pid of a process that can load them.
fn machine(cards: impl IntoIterator<Item = String>) -> (Pool, u32) {
    let world = cards.into_iter().enumerate().map(|(n, keys)| format!("amd {n} {keys}\n"));
    let pool = Pool::builder().world(&String::from_iter(world)).without_daemons();
    // In a PID namespace amd-smi lists only the processes that have this file open.
    pool.sh(User::Root, "env -u LD_PRELOAD install -m 666 /dev/null /dev/kfd");
    let start = "env -u LD_PRELOAD sh -c 'setsid sleep 900 </dev/kfd >/dev/null 2>&1 & echo $!'";
    let pid = pool.sh(User::Submitter, start).parse().unwrap();
    (pool, pid)
}

/// The firmware's percentage is that of its last whole millisecond.
fn freeze(pool: &mut Pool) {
    std::thread::sleep(std::time::Duration::from_millis(5));
    pool.freeze();
}

#[track_caller]
fn json_of(pool: &Pool, command: &str) -> Value {
    let text = pool.sh(User::Submitter, command);
    serde_json::from_str(&text).unwrap_or_else(|error| panic!("{command}: {error}\n{text}"))
}

/// What these commands of amd-smi say of each GPU or partition, joined, in HIP's order.
fn amd_smi(pool: &Pool, commands: &[&str]) -> Vec<Value> {
    let Value::Array(mut gpus) = json_of(pool, "amd-smi list -e --json") else { panic!() };
    for command in commands {
        let answer = json_of(pool, &format!("amd-smi {command} --json"));
        let parts = answer.get("gpu_data").unwrap_or(&answer).as_array().unwrap();
        assert_eq!(parts.len(), gpus.len(), "{answer}");
        for (gpu, part) in gpus.iter_mut().zip(parts) {
            assert_eq!(gpu["gpu"], part["gpu"]);
            gpu.as_object_mut().unwrap().extend(part.as_object().unwrap().clone());
        }
    }
    gpus.sort_by_key(|gpu| gpu["hip_id"].as_u64().unwrap());
    gpus
}

/// The device of a report that HTCondor would call `GPU<number>`.
#[track_caller]
fn numbered(report: &Value, number: usize) -> &Value {
    let id = json!(format!("GPU{number}"));
    let mut gpus = report["gpus"].as_array().unwrap().iter();
    let found = gpus.find(|gpu| gpu["other_ids"].as_array().is_some_and(|ids| ids.contains(&id)));
    found.unwrap_or_else(|| panic!("no {id} in {report}"))
}

fn card_id(bdf: &Value) -> String {
    format!("PCI-{}", bdf.as_str().unwrap().replace([':', '.'], "-"))
}

fn percent(gpu: &Value) -> Value {
    json!(gpu["usage"].as_f64().map(|usage| (usage * 1e4).round() / 100.0))
}

#[track_caller]
fn assert_agree(what: &str, ours: &Value, theirs: &Value, planted: impl Into<f64>) {
    let planted = Some(planted.into());
    assert_eq!([ours.as_f64(), theirs.as_f64()], [planted; 2], "{what}: ours and amd-smi's");
}

/// Compares the memory of the only process of a device.
#[track_caller]
fn assert_process(ours: &Value, theirs: &Value, pid: u32, mib: u32) {
    let (users, list) = (&ours["users"], &theirs["process_list"]);
    assert!(users.get(1).is_none() && list.get(1).is_none(), "{users}\n{list}");
    let process = &list[0]["process_info"];
    assert_agree(&format!("pid in {list}"), &users[0]["pid"], &process["pid"], pid);
    // This one is KFD's figure. Its `memory_usage` is from the process's own `fdinfo`.
    let bytes = process["mem_usage"]["value"].as_f64();
    let theirs = json!(bytes.map(|bytes| bytes / f64::from(1 << 20)));
    assert_agree(&format!("memory in {list}"), &users[0]["memory_mib"], &theirs, mib);
}

#[test]
fn whole_cards_of_each_revision_have_the_same_names_and_figures() {
    let keys = |(model, n): (&&str, u32)| {
        let power = format!("idle-watts={} busy-watts=200 limit={}", 50 + n, 270 + n);
        let memory = format!("memory={} reserve={}", 20000 + n, 100 + n);
        let health = format!("temperature={} ecc={} corrected={}", 60 + n, 1 + n, 30 + n);
        format!("{model} {power} default-limit={} {memory} {health}", 300 + n)
    };
    let (mut pool, pid) = machine(WHOLE.iter().zip(0..).map(keys));
    let (busy, mib) = (|n: u32| 9 * (n + 1), |n: u32| 1000 * (n + 1));
    for n in 0..WHOLE.len() as u32 {
        let load = format!("load amd{n} {pid} {} {}", f64::from(busy(n)) / 100.0, mib(n));
        pool.world.set(&load);
    }
    // The second time, the percentage can only come from the table.
    for files in ["off", "missing"] {
        pool.world.set(&format!("fault amd gpu_busy_percent {files}"));
        freeze(&mut pool);
        let metric = "metric --usage --power --temperature --ecc --mem-usage";
        let gpus = amd_smi(&pool, &[metric, "static --limit", "process"]);
        let report = json_of(&pool, "condor_gpu_monitor -once -json");
        assert_eq!([gpus.len(), report["gpus"].as_array().unwrap().len()], [WHOLE.len(); 2]);
        for (theirs, card) in gpus.iter().zip(0..) {
            let (ours, n) = (numbered(&report, card.into()), u32::from(card));
            let model = WHOLE[usize::from(card)];
            assert_same_names(ours, theirs, card);
            let agree = |field: &str, pointer: &str, planted: u32| {
                let ours = if field == "usage" { percent(ours) } else { ours[field].clone() };
                let what = format!("{field} of {model}");
                assert_agree(&what, &ours, theirs.pointer(pointer).unwrap_or(theirs), planted);
            };
            agree("usage", "/usage/gfx_activity/value", busy(n));
            agree("memory_mib", "/mem_usage/used_vram/value", 100 + n + mib(n));
            agree("memory_total_mib", "/mem_usage/total_vram/value", 20000 + n);
            agree("power_watts", "/power/socket_power/value", 50 + n + 2 * busy(n));
            agree("power_limit_watts", "/limit/ppt0/socket_power_limit/value", 270 + n);
            let is_mi300 = !model.starts_with("model=");
            let sensor = if is_mi300 { "hotspot" } else { "edge" };
            agree("temperature_celsius", &format!("/temperature/{sensor}/value"), 60 + n);
            if card == RADEON {
                // It counts no errors, for which amd-smi shows 0.
                assert_eq!(ours.get("ecc_uncorrected_errors"), None);
            } else {
                agree("ecc_uncorrected_errors", "/ecc/total_uncorrectable_count", 1 + n);
                agree("ecc_corrected_errors", "/ecc/total_correctable_count", 30 + n);
            }
            assert_process(ours, theirs, pid, mib(n));
        }
    }
}

#[track_caller]
fn assert_same_names(ours: &Value, theirs: &Value, card: u8) {
    assert_eq!(theirs["bdf"], address(card));
    assert_eq!(theirs["hip_uuid"], format!("GPU-{}", unique_id(card)));
    assert_eq!(ours["uuid"], card_id(&theirs["bdf"]));
    // Where amd-smi has the partition's number, `-fix-hip-guid` has ff.
    let uuid = theirs["uuid"].as_str().unwrap();
    let id = json!(format!("GPU-{}ff{}", &uuid[..2], &uuid[4..]));
    assert!(ours["other_ids"].as_array().unwrap().contains(&id), "no {id} in {ours}");
}

#[test]
fn apus_and_the_dies_of_an_mi250_have_the_same_figures() {
    let dies = ["model=mi250 pci=0000:c1:00.0", "model=mi250-second pci=0000:c6:00.0"];
    let models = dies.into_iter().chain(["model=mi300a", "model=strix-halo"]);
    let (mut pool, pid) = machine(models.map(String::from));
    for n in 0..4 {
        pool.world.set(&format!("load amd{n} {pid} 0.{} {}", n + 2, 1000 * (n + 1)));
    }
    freeze(&mut pool);
    let gpus = amd_smi(&pool, &["metric --usage --power --mem-usage", "process"]);
    let report = json_of(&pool, "condor_gpu_monitor -once -json");
    // Each one's memory, and the device for which amd-smi shows its card's power.
    let planted = [
        ("total_vram", 65520, 0, 190),
        ("total_vram", 65520, 0, 190),
        ("total_gtt", 131_072, 2, 260),
        ("total_gtt", 65536, 3, 60),
    ];
    for (n, (memory, mib, powered, watts)) in planted.into_iter().enumerate() {
        let (ours, theirs) = (numbered(&report, n), &gpus[n]);
        assert_eq!(ours["uuid"], card_id(&theirs["bdf"]));
        assert_eq!(ours["card_uuid"], card_id(&gpus[powered]["bdf"]));
        let usage = &theirs["usage"]["gfx_activity"]["value"];
        assert_agree("usage", &percent(ours), usage, 10 * (n as u32 + 2));
        assert_agree(memory, &ours["memory_total_mib"], &theirs["mem_usage"][memory]["value"], mib);
        let power = &gpus[powered]["power"]["socket_power"]["value"];
        assert_agree("power", &ours["power_watts"], power, watts);
        assert_process(ours, theirs, pid, 1000 * (n as u32 + 1));
    }
    let sum =
        gpus.iter().map(|gpu| gpu["power"]["socket_power"]["value"].as_f64()).sum::<Option<f64>>();
    assert_agree("the node's power", &report["power_watts"], &json!(sum), 510);
}

/// The values of a half's four compute dies, out of amd-smi's list for each partition.
fn of_half(revision: &str, half: usize, lists: impl Fn(usize) -> Value) -> Option<Vec<Value>> {
    let (list, first) = match (revision, half) {
        // amd-smi 10.1 takes each partition of 1.8 to be 16 bytes longer than Linux makes it.
        ("1.8", 1) => return None,
        ("1.9", _) => (lists(0), 4 * half),
        _ => (lists(half), 0),
    };
    Some(list.as_array().unwrap()[first..first + 4].to_vec())
}

#[test]
fn partitions_have_the_same_numbers_and_figures() {
    let (mut pool, pid) = machine(HALVED.map(|it| format!("metrics={it} partition=dpx")));
    let (busy, mib) = (|number: u32| 11 * (number + 1), |number: u32| 1000 * (number + 1));
    for number in 0..8 {
        let (device, usage) = (format!("amd{}/{}", number / 2, number % 2), busy(number));
        let load = format!("load {device} {pid} {} {}", f64::from(usage) / 100.0, mib(number));
        pool.world.set(&load);
    }
    freeze(&mut pool);
    let gpus = amd_smi(&pool, &["metric --usage --mem-usage", "process"]);
    let report = json_of(&pool, "condor_gpu_monitor -once -json");
    assert_eq!([gpus.len(), report["gpus"].as_array().unwrap().len()], [8; 2]);
    for (number, theirs) in gpus.iter().enumerate() {
        let (ours, half, revision) = (numbered(&report, number), number % 2, HALVED[number / 2]);
        let (card, planted) = (&gpus[number - half], busy(number as u32));
        assert_eq!(card["bdf"], address(number as u8 / 2));
        assert_eq!(ours["uuid"], format!("{}/{}", card_id(&card["bdf"]), theirs["partition_id"]));
        assert_eq!(percent(ours).as_f64(), Some(planted.into()), "{ours}");
        let lists = |index| card["usage"]["gfx_busy_inst"][format!("xcp_{index}")].clone();
        for die in of_half(revision, half, lists).into_iter().flatten() {
            assert_agree(revision, &percent(ours), &die["value"], planted);
        }
        // For a first partition amd-smi gives the whole card's memory.
        let total = &gpus[number | 1]["mem_usage"]["total_vram"]["value"];
        assert_agree(revision, &ours["memory_total_mib"], total, 196_592 / 2);
        assert_process(ours, theirs, pid, mib(number as u32));
    }
}

/// Its command line does not show the activity counters, and its library does.
const COUNTERS: &str = r#"python3 -c '
import amdsmi, json
amdsmi.amdsmi_init()
cards = {amdsmi.amdsmi_get_gpu_device_bdf(it): it for it in amdsmi.amdsmi_get_processor_handles()}
tables = {bdf: amdsmi.amdsmi_get_gpu_metrics_info(it) for bdf, it in cards.items() if bdf[-1] == "0"}
print(json.dumps(tables))'"#;

/// amd-smi sees the machine frozen before and after some work, and the monitor sees it live.
/// The counters run fast, so that sums of the percentage and the power would not pass for them.
#[test]
fn the_counters_give_the_same_busy_time_and_energy() {
    const SECONDS: f64 = 4.0;
    let whole = WHOLE[..RADEON.into()].iter().map(|keys| keys.to_string());
    let cards = whole.chain(HALVED.map(|it| format!("metrics={it} partition=dpx")));
    // The idle power keeps the energy counter moving, and adds next to nothing.
    let fast = "idle-watts=0.01 busy-watts=400 activity-scale=1.15 energy-scale=1.25";
    let (mut pool, pid) = machine(cards.map(|keys| format!("{keys} {fast}")));
    // Each device's card, its half if it is one, and its load.
    let halves = (0..8).map(|index| (RADEON + index / 2, Some(usize::from(index % 2))));
    let devices = (0..RADEON).map(|card| (card, None)).chain(halves).zip(0..);
    let devices = Vec::from_iter(devices.map(|(it, n)| (it.0, it.1, 0.3 + 0.03 * f64::from(n))));

    pool.sh(User::Submitter, "setsid -f condor_gpu_monitor -json -interval 1s >/tmp/reports 2>&1");
    let report_after = |pool: &Pool, time: f64| {
        pool.wait_for("a report", PATIENCE, || {
            let text = pool.read("/tmp/reports");
            let last = text.lines().rev().find_map(|it| serde_json::from_str::<Value>(it).ok())?;
            (last["last_reading"].as_f64()? > time).then_some(last)
        })
    };
    let look = |pool: &mut Pool| {
        pool.freeze();
        (json_of(pool, COUNTERS), amd_smi(pool, &["metric --energy"]))
    };
    report_after(&pool, 0.0);
    let before = look(&mut pool);
    report_after(&pool, now());
    let start = now() + 1.0;
    let name = |card, half: Option<usize>| format!("amd{card}/{}", half.unwrap_or(0));
    for &(card, half, busy) in &devices {
        pool.world.set_at(start, &format!("load {} {pid} {busy} 1000", name(card, half)));
    }
    for &(card, half, _) in &devices {
        pool.world.set_at(start + SECONDS, &format!("end {} {pid}", name(card, half)));
    }
    let report = report_after(&pool, start + SECONDS + 2.0);
    let after = look(&mut pool);

    for (number, &(card, half, busy)) in devices.iter().enumerate() {
        let ours = numbered(&report, number);
        let seconds = 1.15 * busy * SECONDS;
        assert_near(ours["busy_seconds_total"].as_f64(), seconds, 0.03 * seconds);
        let counters = |(tables, _): &(Value, _)| {
            let table = &tables[address(card)];
            let Some(half) = half else { return vec![table["gfx_activity_acc"].clone()] };
            let lists = |index: usize| table["xcp_stats.gfx_busy_acc"][index].clone();
            of_half(HALVED[usize::from(card - RADEON)], half, lists).unwrap_or_default()
        };
        for (before, after) in counters(&before).iter().zip(counters(&after)) {
            // The firmware adds its percentage each millisecond.
            let gain = (after.as_f64().unwrap() - before.as_f64().unwrap()) / 1e5;
            assert_near(Some(gain), seconds, 0.001);
        }
        if half != Some(1) {
            let loads = Vec::from_iter(devices.iter().filter(|it| it.0 == card).map(|it| it.2));
            let joules = 1.25 * 400.0 * SECONDS * loads.iter().sum::<f64>() / loads.len() as f64;
            let [before, after] = [&before, &after].map(|(_, gpus)| {
                gpus[number]["energy"]["total_energy_consumption"]["value"].as_f64().unwrap()
            });
            // amd-smi rounds the unit of 2^-16 J to 15.3 microjoules.
            assert_near(Some((after - before) / (15.3e-6 * 65536.0)), joules, 0.002 * joules);
            assert_near(ours["energy_joules_total"].as_f64(), joules, 0.002 * joules);
        }
    }
}
