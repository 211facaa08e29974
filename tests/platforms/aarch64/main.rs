//! The Arm packages, and their monitor under qemu-user with glibc 2.28, over the Arm build of the
//! fake driver. Run `tests/platforms/run.sh aarch64`.

#[path = "../../support/fake.rs"]
mod fake;
#[path = "../../support/fake_amd.rs"]
mod fake_amd;
#[allow(dead_code, unused_imports)]
#[path = "../../cli/harness.rs"]
mod harness;
#[path = "../../support/packages.rs"]
mod packages;
#[path = "../scenarios.rs"]
mod scenarios;
#[allow(dead_code)]
#[path = "../../cli/startd.rs"]
mod startd;

use harness::*;
use scenarios::*;

/// What build.sh has laid out.
const BUILT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/aarch64");

/// A shell command that becomes the Arm monitor.
fn emulated(arguments: &str) -> String {
    format!(
        "QEMU='{BUILT}/qemu' QEMU_LD_PREFIX='{BUILT}/glibc' LD_LIBRARY_PATH='{BUILT}/lib' \
         LD_PRELOAD='{BUILT}/respawn.so' \
         exec '{BUILT}/qemu' '{BUILT}/deb/usr/bin/condor_gpu_monitor' {arguments}"
    )
}

fn start(node: &Node, arguments: &str) -> Monitor {
    let mut command = node.program("/bin/sh");
    command.args(["-c", &emulated(arguments)]);
    let mut monitor = Monitor::spawn(command);
    monitor.classads = !arguments.contains("-json");
    monitor
}

#[test]
fn the_packages_hold_one_arm_build_for_glibc_2_28_and_64_kib_pages() {
    let sh = |script: &str| packages::sh("aarch64", script);
    let fields = sh(r#"dpkg-deb --field "$DEB" Architecture
        rpm --dbpath "$PWD" -qp --queryformat '%{ARCH}\n' "$RPM"
        tar -tf "$TARBALL" | sed -n '1s/.*-linux-//p'"#);
    assert_eq!(fields, "arm64\naarch64\naarch64/\n");

    for program in ["bin/condor_gpu_monitor", "bin/condor_gpu_monitor_check"] {
        let headers = sh(&format!(
            r#"tar -xf "$TARBALL" --strip-components 1
            dpkg-deb --extract "$DEB" deb
            rpm2archive - <"$RPM" | tar -xz
            for copy in deb/usr usr '{BUILT}/deb/usr'; do cmp {program} "$copy/{program}"; done
            "$REPOSITORY/packaging/check-glibc.sh" {program} 2.28
            LC_ALL=C readelf --file-header --segments --wide {program}"#
        ));
        let last_words = |start: &str| -> Vec<&str> {
            let lines = headers.lines().filter(|line| line.trim_start().starts_with(start));
            lines.filter_map(|line| line.split_whitespace().last()).collect()
        };
        assert_eq!(last_words("Machine:"), ["AArch64"], "{headers}");
        let mut alignments = last_words("LOAD ");
        alignments.dedup();
        assert_eq!(alignments, ["0x10000"], "{headers}");
    }
}

#[test]
fn once_prints_an_ad_for_each_gpu() {
    let node = Node::new("gpu 0; gpu 1; load 0 PID 0.4 1234");
    let outcome = start(&node, "-once -call-timeout 20s").finish().expect(0);
    assert_eq!(outcome.stderr, "");
    let ads = outcome.ads();
    let figures = ads.iter().map(|ad| [&ad.tag, ad.get("GPUsUsage"), ad.get("GPUsMemoryUsage")]);
    assert_eq!(Vec::from_iter(figures), [[&uuid(0), "0.400", "1234"], [&uuid(1), "0.000", "0"]]);
    assert_has(ads[1].get("SlotName"), "CUDA1");
}

#[test]
fn once_gives_each_process_its_own_figures() {
    let (own, other) = (std::process::id(), std::os::unix::process::parent_id());
    let node = Node::new(&format!("gpu 0; load 0 {own} 0 500; load 0 {other} 0.8 8000"));
    let report = start(&node, "-once -json -call-timeout 20s").finish().expect(0).report();
    let gpu = Report(report.gpu(0).clone());
    let figures = ["name", "usage", "memory_mib", "power_watts"].map(|name| &gpu[name]);
    assert_eq!(json!(figures), json!(["NVIDIA H100", 0.8, 8500, 210.0]));
    for (pid, usage, memory) in [(own, 0.0, 500), (other, 0.8, 8000)] {
        let user = gpu.list("users").iter().find(|user| user["pid"] == pid);
        let user = user.unwrap_or_else(|| panic!("no process {pid} in {gpu:?}"));
        assert_near(user["usage"].clone(), usage, 0.01);
        assert_eq!(user["memory_mib"], memory);
    }
}

#[test]
fn the_energy_is_that_of_the_work() {
    // With so little idle power, it hardly matters when the counter is read.
    let node = Node::new("gpu 0 idle-watts=1 busy-watts=200");
    let mut monitor = start(&node, &format!("{FAST} -json"));
    let joules = |report: &Report| number(&report.gpu(0)["energy_joules_total"]);
    let first = monitor.until(|report| joules(report) > 0.0);
    let from = soon();
    node.set_at(from, "load 0 PID 0.5 100");
    node.set_at(from + 4.0, "end 0 PID");
    let last = monitor.after(from + 6.0);
    let idle = number(&last["last_reading"]) - number(&first["last_reading"]);
    assert_near(joules(&last) - joules(&first), 400.0 + idle, 4.0);
    assert_eq!(last.gpu(0)["energy_source"], "counter");
}

#[test]
fn the_stream_adds_up_to_the_work_and_stops_cleanly() {
    let node = Node::new("gpu 0 ring=600 linear=yes; gpu 1");
    let mut monitor = start(&node, FAST);
    monitor.until_ad(|ad| ad.has_status("ok"));
    let from = soon();
    node.set_at(from, "load 0 PID 0.5 3000");
    monitor.until_ad(|ad| ad.tag == uuid(0) && ad.get("UptimeGPUsMemoryPeakUsage") == "3000");
    let end = soon() + 2.0;
    node.set_at(end, "end 0 PID");
    monitor.until_ad(|ad| {
        ad.tag == uuid(0)
            && ad.number("UptimeGPUsSeconds") == 0.0
            && ad.get("UptimeGPUsMemoryPeakUsage") == "0"
    });
    let ads = monitor.stop().ads();
    assert_near(busy_seconds(&ads, 0), 0.5 * (end - from), 0.05);
    assert_eq!(busy_seconds(&ads, 1), 0.0);
    assert!(ads.last().unwrap().has_status("stopped"), "{:?}", ads.last());
}

#[test]
fn under_a_startd_jobs_that_share_a_gpu_get_their_own_figures() {
    let node = Node::new("gpu 0 ring=600 linear=yes");
    let mut startd = Startd::new(&node);
    startd.output.classads = false;
    startd.output.write_line(&format!("({}) &", emulated(&format!("{FAST} -json"))));
    let jobs = [("slot1_1", 0.2, 500), ("slot1_2", 0.6, 8000)];
    let pids = jobs.map(|(slot, ..)| startd.job(slot));
    let load = |time, factor: f64| {
        for (pid, (_, busy, memory)) in pids.iter().zip(jobs) {
            node.set_at(time, &format!("load 0 {pid} {} {memory}", factor * busy));
        }
    };
    load(now(), 0.0);
    startd.output.until(|report| report.usage(0) == 0.0 && report.list("jobs").len() == 2);
    let from = soon();
    load(from, 1.0);
    load(from + 4.0, 0.0);
    let report = startd.output.after(from + 6.0);
    for (slot, busy, memory) in jobs {
        let job = report.job(slot);
        assert_near(job["busy_seconds"].clone(), 4.0 * busy, SHARE_ERROR);
        assert_eq!((&job["memory_mib"], &job["attribution"]), (&json!(memory), &json!("job")));
    }
}

#[test]
fn a_hung_gpu_costs_only_its_own_figures_and_comes_back() {
    let node = Node::new("gpu 0 ring=600 linear=yes; gpu 1; load 1 PID 0.3 100");
    let mut monitor = start(&node, &format!("{FAST} -json -call-timeout 5s"));
    a_fault_costs_only_its_own_gpu(&node, &mut monitor, std::process::id(), "* hang");
}

#[test]
fn a_hung_worker_does_not_outlive_the_monitor() {
    each([(SIGTERM, Some(0)), (SIGKILL, None)], |(ending, code)| {
        let node = Node::new("gpu 0; fault 0 nvmlDeviceGetSamples hang");
        let mut monitor = start(&node, "-call-timeout 1h");
        wait_for("the call that hangs", || node.calls("nvmlDeviceGetSamples") > 0);
        let workers = monitor.workers();
        assert!(workers.iter().any(|&pid| is_alive(pid)), "{workers:?}");
        signal(monitor.pid(), ending);
        assert_eq!(monitor.finish().code, code);
        wait_for("the workers to end", || !workers.iter().any(|&pid| is_alive(pid)));
    });
}
