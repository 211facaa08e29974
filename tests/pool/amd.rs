//! AMD's GPUs, with the real `condor_gpu_discovery` over the fake HIP library.

use crate::diagnose::diagnose;
use crate::fake::short_id;
use crate::pool::{Builder, Delivery, Job, PATIENCE, Pool, User, Version};
use crate::work::*;

const SECONDS: u32 = 40;
const LOADS: [(f64, u32); 6] =
    [(0.8, 9000), (0.2, 1500), (0.5, 4000), (0.35, 6500), (0.65, 2500), (0.95, 7700)];

/// The MiB that the driver counts as used on an idle card.
const MI300X: u32 = 283;
const MI200: u32 = 10;
const RADEON: u32 = 26;
const STRIX_HALO: u32 = 162;

/// HIP's order is neither that of the PCI addresses nor its reverse.
const THREE_MODELS: &str = "amd 0 pci=0000:c1:00.0
    amd 1 model=mi210 pci=0001:05:00.0
    amd 2 model=radeon pci=0000:2a:00.0";

fn discovering(world: &str, options: &str) -> Builder {
    ours(world).config(&format!("GPU_DISCOVERY_EXTRA = {options}"))
}

/// The submit command for a job that wants a GPU of this model. By its `Id` a job would match,
/// and the startd would then refuse it.
fn on(model: &str) -> String {
    format!(r#"require_gpus = regexp("{model}", DeviceName)"#)
}

fn slot_of(pool: &Pool, job: Job) -> String {
    pool.wait_running(job);
    pool.queued(job).get("splitSlotName(RemoteHost)[0]")
}

/// Starts a job on each GPU, given by its id and its idle memory, and returns them in that order
/// with their loads. The slots' own figures come from the device ads alone, so they show whether
/// the ids match.
fn load_each(pool: &Pool, gpus: &[(&str, u32)]) -> Vec<(Work, f64)> {
    let loads = &LOADS[..gpus.len()];
    let works = Vec::from_iter(
        loads.iter().map(|&(usage, mib)| Work::steady(pool, usage, mib, SECONDS, "")),
    );
    let mut placed = Vec::new();
    for (work, (usage, mib)) in works.into_iter().zip(loads) {
        let slot = slot_of(pool, work.job);
        let id = pool.queued(work.job).get("AssignedGPUs");
        let index = gpus.iter().position(|gpu| gpu.0 == id);
        let index = index.unwrap_or_else(|| panic!("{id} is not among {gpus:?}"));
        let peak = mib + gpus[index].1;
        let expected = format!("DeviceGPUsMemoryPeakUsage == {peak} && DeviceGPUsAverageUsage > 0");
        wait_for_slot(pool, &slot, &expected);
        placed.push((index, (work, *usage)));
    }
    placed.sort_by_key(|(index, _)| *index);
    assert!(placed.iter().map(|(index, _)| *index).eq(0..gpus.len()));
    placed.into_iter().map(|(_, work)| work).collect()
}

fn assert_own_figures(pool: &Pool, works: &[(Work, f64)]) {
    works.iter().for_each(|(work, _)| work.assert_own_figures(pool));
    assert_eq!(pool.slot("slot1").get("GPUsMonitorStatus"), "ok");
    pool.assert_startd_never_died();
}

fn each_gpu_has_its_own_figures(pool: Builder, gpus: &[(&str, u32)]) {
    let pool = pool.start();
    assert_own_figures(&pool, &load_each(&pool, gpus));
}

/// The first and the last reading may each miss a second or two.
#[track_caller]
fn assert_energy(pool: &Pool, jobs: &[&Work], watts: f64) {
    let joules = jobs.iter().map(|work| pool.history(work.job).number("GPUsEnergyUsage")).sum();
    assert_near(joules, watts * f64::from(SECONDS), watts * 3.0);
}

#[test]
fn by_default_each_job_has_its_own_usage_memory_and_energy() {
    let pool = ours(THREE_MODELS).start();
    let works = load_each(&pool, &[("GPU0", MI300X), ("GPU1", MI200), ("GPU2", RADEON)]);
    let models = works.iter().zip([(140.0, 600.0), (40.0, 250.0), (20.0, 300.0)]);
    let watts = Vec::from_iter(models.map(|((_, usage), (idle, busy))| idle + busy * usage));
    let total = watts.iter().sum::<f64>().round();
    let machine = format!("GPUsUsage > 1.48 && GPUsUsage < 1.52 && GPUsPowerWatts == {total}");
    wait_for_slot(&pool, "slot1", &machine);
    assert_own_figures(&pool, &works);
    for ((work, _), watts) in works.iter().zip(watts) {
        assert_energy(&pool, &[work], watts);
    }
}

#[test]
fn a_job_of_seconds_has_figures_and_one_that_never_opens_its_gpu_has_zeros() {
    let pool = ours(THREE_MODELS).default_intervals().start();
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let models = [("MI300X", 7000), ("MI210", 8000), ("Radeon", 9000)];
    for work in models.map(|(model, mib)| Work::steady(&pool, 0.8, mib, 5, &on(model))) {
        let outcome = work.outcome(&pool);
        assert_near(outcome.usage, outcome.true_usage, 2.0 * 0.8 / 5.0);
        assert_eq!(outcome.peak, Some(outcome.true_peak));
        assert_eq!(pool.history(work.job).number("GPUsUsage"), outcome.usage);
    }
    for job in models.map(|(model, _)| pool.submit("hold 5", &on(model))) {
        assert_eq!(figures(&pool.wait_finished(job, PATIENCE)), ZEROS);
    }
}

#[test]
fn ids_with_a_prefix_and_figures_by_ad() {
    let pool = discovering(THREE_MODELS, "-prefix X").delivery(Delivery::Ad);
    each_gpu_has_its_own_figures(pool, &[("X0", MI300X), ("X1", MI200), ("X2", RADEON)]);
}

/// Its discovery crashes when asked for the properties, so the startd knows no addresses.
#[test]
fn bare_ids_on_htcondor_23_9() {
    let inventory = "MACHINE_RESOURCE_INVENTORY_GPUs = $(LIBEXEC)/condor_gpu_discovery";
    let pool = ours(THREE_MODELS).version(Version::V23_9).config(inventory);
    each_gpu_has_its_own_figures(pool, &[("GPU0", MI300X), ("GPU1", MI200), ("GPU2", RADEON)]);
}

/// The argument is the PCI device id of only one of the two.
#[test]
fn short_ids_made_of_serial_numbers() {
    let pool = discovering("amd 0\namd 1 model=mi210", "-fix-hip-guid 74a1");
    each_gpu_has_its_own_figures(pool, &[("GPU-a0ff74a1", MI300X), ("GPU-a1ff74a1", MI200)]);
}

/// The short forms of these two would be the same.
#[test]
fn full_ids_made_of_serial_numbers() {
    let world = "amd 0 id=084cafeae17e7696\namd 1 model=mi210 id=08d1000000000042";
    let gpus = [
        ("GPU-08ff74a2-0000-1000-804c-afeae17e7696", MI300X),
        ("GPU-08ff74a2-0000-1000-80d1-000000000042", MI200),
    ];
    each_gpu_has_its_own_figures(discovering(world, "-fix-hip-guid 74a2 -uuid"), &gpus);
}

#[test]
fn the_id_of_the_only_gpu_without_a_serial_number() {
    let pool = ours("amd 0 model=strix-halo\namd 1 model=mi210");
    each_gpu_has_its_own_figures(pool, &[("GPU-58580000", STRIX_HALO), ("GPU1", MI200)]);
}

#[test]
fn an_id_that_two_gpus_share_gets_no_device_figures_and_no_zeros() {
    let pool = ours("amd 0 model=radeon id=none\namd 1 model=radeon id=none\namd 2").start();
    let reason = r#"regexp("could mean several GPUs: GPU-58580000", GPUsMonitorReason)"#;
    wait_for_slot(&pool, "slot1", reason);
    let shared = Work::steady(&pool, 0.8, 9000, SECONDS, &on("Radeon"));
    let idle = pool.submit("hold 20", &on("Radeon"));
    let other = Work::steady(&pool, 0.2, 1500, SECONDS, &on("MI300X"));
    let slots = [shared.job, other.job].map(|job| slot_of(&pool, job));
    wait_for_slot(&pool, &slots[0], "GPUsMemoryUsage == 9000");
    wait_for_slot(&pool, &slots[1], &format!("DeviceGPUsMemoryPeakUsage == {}", 1500 + MI300X));
    let slot = pool.slot_in_startd(&slots[0]);
    let of_device = ["DeviceGPUsAverageUsage", "DeviceGPUsMemoryPeakUsage"].map(|it| slot.get(it));
    assert_eq!(of_device, ["undefined"; 2]);
    assert_eq!(figures(&pool.wait_finished(idle, PATIENCE)), UNKNOWN);
    // A job's process shows which of the two it is on.
    shared.assert_own_figures(&pool);
    other.assert_own_figures(&pool);
}

#[test]
fn partitions_and_dies_have_their_own_figures_and_share_their_cards_energy() {
    let world = "amd 0 partition=dpx
        amd 1 model=mi250 pci=0000:c1:00.0
        amd 2 model=mi250-second pci=0000:c6:00.0
        amd 3 partition=dpx metrics=1.8";
    let gpus =
        [("GPU0", 0), ("GPU1", 0), ("GPU2", MI200), ("GPU3", MI200), ("GPU4", 0), ("GPU5", 0)];
    let pool = ours(world).start();
    let works = load_each(&pool, &gpus);
    assert_own_figures(&pool, &works);
    for (pair, (idle, busy)) in works.chunks(2).zip([(140.0, 300.0), (90.0, 200.0), (140.0, 300.0)])
    {
        assert_energy(&pool, &[&pair[0].0, &pair[1].0], idle + busy * (pair[0].1 + pair[1].1));
    }
}

#[test]
fn sharers_get_their_own_memory_and_the_devices_usage_and_their_records_say_so() {
    let pool = discovering("amd 0", "-repeat 2").start();
    let heavy = pool
        .submit("gpu 0 0.7 8000; mark heavy; until [[ -e /pool/marks/end ]]; do hold 1; done", "");
    pool.wait_for_mark("heavy");
    let light = pool.submit("gpu 0 0.1 500; hold 25", "");
    let flagged = r#"GPUsAttribution == "device" && GPUsMemoryUsage == 500"#;
    wait_for_slot(&pool, &slot_of(&pool, light), flagged);
    pool.wait_finished(light, PATIENCE);
    pool.write("/pool/marks/end", "");
    for (job, usage, peak) in [(light, 0.8, "500"), (heavy, 0.75, "8000")] {
        let record = pool.wait_finished(job, PATIENCE);
        assert_near(record.number("GPUsAverageUsage"), usage, 0.1);
        assert_eq!([record.get("GPUsUsage"), record.get("GPUsMemoryUsage")], ["undefined", peak]);
    }
}

const BOTH_VENDORS: &str = "gpu 0\ngpu 1\ncuda-order reverse\namd 0\namd 1 model=mi210";

#[test]
fn both_vendors() {
    let ids = [short_id(0), short_id(1)];
    let gpus = [(&*ids[0], 0), (&*ids[1], 0), ("GPU2", MI300X), ("GPU3", MI200)];
    each_gpu_has_its_own_figures(discovering(BOTH_VENDORS, "-cuda -hip"), &gpus);
}

#[test]
fn both_vendors_by_index() {
    let gpus = [("GPU0", 0), ("GPU1", 0), ("GPU2", MI300X), ("GPU3", MI200)];
    each_gpu_has_its_own_figures(discovering(BOTH_VENDORS, "-cuda -hip -by-index"), &gpus);
}

#[test]
fn by_default_only_nvidias_gpus_are_offered_and_amds_load_is_no_jobs() {
    let pool = ours(BOTH_VENDORS).start();
    let outsider = pool.sh(User::Root, "setsid sleep 500 >/dev/null 2>&1 & echo $!");
    (0..2).for_each(|n| pool.world.set(&format!("load amd{n} {outsider} 1 30000")));
    assert_eq!(pool.slot("slot1").get("TotalGPUs"), "2");
    assert_own_figures(&pool, &load_each(&pool, &[(&short_id(0), 0), (&short_id(1), 0)]));
    assert_eq!(diagnose(&pool), (0, String::new()));
}

#[test]
fn a_removed_card_is_unhealthy_by_its_id_and_so_is_the_one_that_takes_its_number() {
    let pool = with_arguments(ours(THREE_MODELS), "-interval 1s -retry-max 2s -rescan 3s").start();
    let work = Work::steady(&pool, 0.5, 4000, SECONDS, &on("MI300X"));
    wait_for_slot(&pool, &slot_of(&pool, work.job), "GPUsMemoryUsage == 4000");
    let listed = |list: &str| {
        let is_in = |n| format!(r#"stringListMember("GPU{n}", {list}) ? "GPU{n}" : """#);
        format!("strcat({})", [0, 1, 2].map(is_in).join(", "))
    };
    let (lost, unhealthy) = (listed("GPUsMonitorLost"), listed("GPUsMonitorUnhealthy"));
    pool.world.set("remove amd1");
    let sick = format!(r#"{lost} == "GPU1" && {unhealthy} == "GPU1GPU2""#);
    wait_for_slot(&pool, "slot1", &format!(r#"{sick} && GPUsMonitorStatus == "degraded""#));
    pool.world.set("amd 1");
    wait_for_slot(&pool, "slot1", r#"GPUsMonitorUnhealthy == "" && GPUsMonitorStatus == "ok""#);
    work.assert_own_figures(&pool);
}

/// The peak comes before the mark, so only the state file can carry it past the restart. No
/// samples tell of the time in between, which is too much of so short a run for `GPUsUsage`.
#[test]
fn a_monitor_that_is_killed_in_mid_job_keeps_its_totals() {
    let pool = ours(THREE_MODELS).config("STARTD_CRON_GPUs_MONITOR_PERIOD = 5");
    let pool = pool.default_intervals().start();
    let works = [0, 1, 2].map(|n| {
        let script =
            format!("gpu 0 0.5 900{n}; hold 12; gpu 0 0.5 1000; hold 3; mark past{n}; hold 50");
        Work::submit(&pool, &script, "", 32.5, 9000 + n)
    });
    (0..3).for_each(|n| _ = pool.wait_for_mark(&format!("past{n}")));
    let monitor = pool.monitor_pid().unwrap();
    pool.sh(User::Root, &format!("kill -9 {monitor}"));
    for work in works {
        work.outcome(&pool).assert_true();
        assert_eq!(pool.history(work.job).get("GPUsUsage"), "undefined");
    }
    assert!(pool.monitor_pid().is_some_and(|pid| pid != monitor));
}

/// What a job on a GPU of this model has in `CUDA_VISIBLE_DEVICES`.
fn visible_devices(pool: &Pool, model: &str) -> String {
    let job = pool.submit("echo $CUDA_VISIBLE_DEVICES", &on(model));
    pool.wait_finished(job, PATIENCE);
    pool.job_output(job).trim().into()
}

const SITE: &str = "/etc/condor/config.d/95-site.conf";
const SETTING: &str = "ENVIRONMENT_FOR_AssignedGPUs = CUDA_VISIBLE_DEVICES";

/// The warning about the environment, which must be the only finding.
#[track_caller]
fn warning(pool: &Pool) -> String {
    wait_for_slot(pool, "slot1", r#"GPUsMonitorStatus == "ok""#);
    let (code, findings) = diagnose(pool);
    let is_alone = findings.starts_with("warn: environment: ") && findings.lines().count() == 1;
    assert!(code == 4 && is_alone, "-diagnose exited with {code}, and found {findings:?}");
    findings
}

#[test]
fn the_default_environment_is_a_warning_and_its_fix_gives_a_job_hips_number() {
    let pool = ours(THREE_MODELS).start();
    assert_eq!(visible_devices(&pool, "MI300X"), "GPU0");
    let warning = warning(&pool);
    assert_says(&warning, "a job that holds GPU0 gets CUDA_VISIBLE_DEVICES=GPU0, which hides");
    assert!(warning.ends_with(&format!(": set {SETTING}")), "{warning}");
    pool.write(SITE, SETTING);
    pool.sh(User::Root, "condor_reconfig");
    assert_eq!(["MI210", "Radeon"].map(|model| visible_devices(&pool, model)), ["1", "2"]);
    assert_eq!(diagnose(&pool), (0, String::new()));
}

/// Where discovery has made a UUID, the starter puts that in the variable whatever the setting.
fn the_fix_keeps_a_uuid_from_the_job(world: &str, options: &str, id: &str) {
    const NO_UUIDS: &str = "AUTO_SET_NVIDIA_VISIBLE_DEVICES = false";
    let discovery = format!("GPU_DISCOVERY_EXTRA = {options}");
    let pool = ours(world).before_start(&format!("echo {discovery} >{SITE}")).start();
    let uuid = visible_devices(&pool, "Radeon");
    assert!(uuid.starts_with(&format!("{id}-")), "{uuid}");
    let first = warning(&pool);

    let numbered = format!("{discovery} -by-index\n{SETTING}");
    pool.write(SITE, &numbered);
    pool.sh(User::Root, "condor_restart -startd -fast");
    wait_for_slot(&pool, "slot1", r#"regexp("GPU0", AssignedGPUs)"#);
    assert_eq!(visible_devices(&pool, "Radeon"), uuid);
    let second = warning(&pool);
    assert_says(&first, &format!("holds {id} gets CUDA_VISIBLE_DEVICES={uuid}, which hides"));
    ["add -by-index", SETTING, NO_UUIDS].iter().for_each(|fix| assert_says(&first, fix));
    assert_says(&second, &format!("holds GPU0 gets CUDA_VISIBLE_DEVICES={uuid}, which hides"));
    assert_says(&second, NO_UUIDS);

    pool.write(SITE, &format!("{numbered}\n{NO_UUIDS}"));
    pool.sh(User::Root, "condor_reconfig");
    assert_eq!(["Radeon", "MI210"].map(|model| visible_devices(&pool, model)), ["0", "1"]);
    assert_eq!(diagnose(&pool), (0, String::new()));
}

#[test]
fn the_fix_for_the_environment_serves_ids_made_of_serial_numbers() {
    let world = "amd 0 model=radeon\namd 1 model=mi210";
    the_fix_keeps_a_uuid_from_the_job(world, "-fix-hip-guid 74a1", "GPU-a0ff74a1");
}

#[test]
fn the_fix_for_the_environment_serves_a_gpu_without_a_serial_number() {
    let world = "amd 0 model=radeon id=none\namd 1 model=mi210";
    the_fix_keeps_a_uuid_from_the_job(world, "", "GPU-58580000");
}
