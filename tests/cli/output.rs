//! Stdout, stderr and files: what reaches them, and what happens when they fail.

use crate::harness::*;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::{fs::MetadataExt, process::CommandExt};

#[test]
fn what_a_driver_prints_stays_out_of_the_stream() {
    let node = Node::new("gpu 0; banner always");
    each(["", "-verbose"], |verbose| {
        let mut monitor = node.ads(verbose);
        monitor.until_ad(|ad| ad.get("SlotName").contains("CUDA0"));
        let outcome = monitor.stop();
        assert!(!outcome.stdout.contains("anner"));
        assert_eq!(outcome.stderr.contains("prints a banner"), !verbose.is_empty());
    });
}

#[test]
fn a_hostile_name_breaks_no_format() {
    let node = Node::new("gpu 0 name=hostile; load 0 PID 0.5 100");
    let formats = ["-once -verbose", "-once -json", "-once -table -prometheus m", "-diagnose"];
    let printable = |text: &str| text.chars().all(|c| c == '\n' || !c.is_control());
    each(formats, |format| {
        let outcome = node.run(format).expect(0);
        assert!(printable(&outcome.stdout) && printable(&outcome.stderr), "{outcome:?}");
        match format {
            "-once -verbose" => assert_eq!(outcome.ads().len(), 1),
            "-once -json" => assert_has(text(&outcome.report().gpu(0)["name"]), "\""),
            _ => assert!(outcome.stdout.lines().all(|line| line.len() <= 80), "{outcome:?}"),
        }
    });
    let metrics = node.read("m");
    assert_has(&metrics, "\\\"");
    assert!(printable(&metrics));
    assert!(metrics.lines().all(|line| line.starts_with("# ") || line.starts_with("condor_gpu_")));
}

#[test]
fn blocks_stay_small_on_a_node_with_many_sick_gpus() {
    let node = Node::new("");
    (0..80).for_each(|n| node.set(&format!("gpu {n} recovery=1 limit=200")));
    let mut monitor = node.ads("");
    monitor.until_ad(|ad| ad.tag == uuid(79));
    monitor.until_ad(|ad| ad.get("GPUsMonitorNeedsReset").contains(&short_id(40)));
    assert!(monitor.stop().ads().len() > 160);
}

#[test]
fn a_stalled_reader_loses_no_busy_seconds() {
    let node = Node::new("gpu 0");
    let (reader, writer) = std::io::pipe().unwrap();
    // SAFETY: the descriptor is open, and the request takes a number.
    assert!(unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_SETPIPE_SZ, 4096) } > 0);
    let mut command = node.command("-interval 50ms");
    command.stdout(writer);
    let mut monitor = Monitor::spawn(command);
    wait_for("the pipe to fill", || node.calls("nvmlDeviceGetSamples") > 10);
    sleep(node.work([0], 0.5, 2.0) + 0.3 - now());
    let calls = node.calls("nvmlDeviceGetSamples");
    wait_for("sampling to go on", || node.calls("nvmlDeviceGetSamples") > calls + 2);
    monitor.read_from(reader);
    monitor.until_ad(|ad| ad.number("UptimeGPUsSeconds") > 0.5);
    assert_near(busy_seconds(&monitor.stop().ads(), 0), 1.0, 0.01);
}

#[test]
fn a_stalled_reader_does_not_freeze_the_prometheus_file() {
    each(["", "-json", "-table"], |format| {
        let node = Node::new("gpu 0");
        let (_reader, mut writer) = std::io::pipe().unwrap();
        // SAFETY: the descriptor is open, and the request takes a number.
        let size = unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_SETPIPE_SZ, 4096) };
        writer.write_all(&vec![b'\n'; size as usize]).unwrap();
        let mut command = node.command(&format!("-interval 50ms -prometheus m {format}"));
        command.stdout(writer);
        let _monitor = Monitor::spawn(command);
        for mib in [100, 200] {
            node.set(&format!("load 0 PID 0.5 {mib}"));
            wait_for("the new memory", || node.read("m").contains(&format!(" {}\n", mib << 20)));
        }
    });
}

#[test]
fn sigterm_ends_it_though_nobody_reads_stdout_or_stderr() {
    let node = Node::new("gpu 0");
    let (_reader, writer) = std::io::pipe().unwrap();
    let mut command = node.command("-interval 5ms -verbose");
    command.stdout(writer.try_clone().unwrap()).stderr(writer);
    let mut monitor = Monitor::spawn(command);
    wait_for("the pipe to fill", || node.calls("nvmlDeviceGetSamples") > 200);
    monitor.stop();
}

#[test]
fn a_full_disk_tears_no_ad_and_loses_no_busy_seconds() {
    let limit = |pid: u32, bytes| {
        let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: `limit` outlives the call, and the old limit may be null.
        unsafe { libc::prlimit(pid as i32, libc::RLIMIT_FSIZE, &limit, std::ptr::null_mut()) }
    };
    let node = Node::new("gpu 0");
    let mut command = node.command("-interval 100ms");
    command.stdout(fs::File::create(node.path("out")).unwrap());
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(move || Ok(_ = limit(0, 10_000))) };
    let mut monitor = Monitor::spawn(command);
    monitor.until_logged("cannot write to stdout");
    sleep(node.work([0], 0.5, 1.0) + 0.3 - now());
    // The start of an ad shows for a moment at each attempt.
    wait_for("a whole ad", || node.read("out").lines().last().unwrap().starts_with("- "));
    assert_eq!(limit(monitor.pid(), libc::RLIM_INFINITY), 0);
    wait_for("more output", || node.read("out").len() > 16_000);
    assert_eq!(monitor.stop().stderr.matches("cannot write").count(), 1);
    assert_near(busy_seconds(&Ad::parse_all(&node.read("out")), 0), 0.5, 0.01);
}

#[test]
fn only_changes_are_logged_to_stderr_and_the_log() {
    let node = Node::new("gpu 0; load 0 PID 0.5 100");
    let mut monitor = node.json("-interval 50ms -log log");
    monitor.until_status("ok");
    monitor.after(now() + 0.5);
    let log = node.read("log");
    assert_has(&log, "status ok");
    monitor.after(now() + 1.0);
    assert_eq!(node.read("log"), log);
    node.set("gpu 0 ecc=3");
    wait_for("the log", || node.read("log").contains("3 uncorrectable"));
    assert_eq!(monitor.stop().stderr.lines().count(), node.read("log").lines().count());
}

#[test]
fn under_a_startd_stderr_is_capped_and_the_log_is_bounded() {
    let node = Node::new("gpu 0; gpu 1; gpu 2; gpu 3; banner always");
    let mut startd = Startd::new(&node);
    startd.monitor("-interval 5ms -verbose -log log");
    wait_for("the log to turn over", || node.path("log.old").exists() && node.path("log").exists());
    assert!(node.read("log.old").len() <= 1 << 20);
    startd.output.until_logged("reached its limit");
    assert!(startd.output.stderr().len() < 70_000);
}

#[test]
fn unwritable_files_are_reported_once_and_stop_nothing() {
    let node = Node::new("gpu 0; load 0 PID 0.5 100");
    let mut monitor = node.json("-prometheus no/metrics -log no/log -state-file no/state");
    monitor.until(|report| report.busy(0) > 0.4);
    for name in ["metrics", "log"] {
        let complaints = monitor.stderr().matches(&format!("cannot write no/{name}")).count();
        assert_eq!(complaints, 1, "{}", monitor.stderr());
    }
    fs::create_dir(node.path("no")).unwrap();
    wait_for("the metrics", || node.read("no/metrics").contains("condor_gpu_usage_ratio"));
    let once = node.run("-once -prometheus never/metrics").expect(1);
    assert_eq!(once.ads().len(), 1);
}

#[test]
fn the_prometheus_file_is_replaced_whole() {
    let node = Node::new("gpu 0; load 0 PID 0.5 100");
    let _monitor = node.ads("-interval 10ms -prometheus gpu.prom");
    let gpu = format!("{{gpu=\"{}\"}}", short_id(0));
    let usage = format!("condor_gpu_usage_ratio{gpu} 0.5\n");
    wait_for("a usage figure", || node.read("gpu.prom").contains(&usage));
    wait_for("an energy figure", || node.read("gpu.prom").contains("energy_joules_total"));
    let held = fs::File::open(node.path("gpu.prom")).unwrap();
    let end = now() + 1.0;
    while now() < end {
        let metrics = node.read("gpu.prom");
        assert_has(&metrics, "condor_gpu_monitor_status{status=\"ok\"} 1\n");
        assert!(metrics.lines().last().unwrap().starts_with("condor_gpu_energy_joules_total{"));
        sleep(0.001);
    }
    wait_for("the old file to be unlinked", || held.metadata().unwrap().nlink() == 0);
    let memory = format!("condor_gpu_memory_used_bytes{gpu} {}\n", 100 << 20);
    wait_for("a memory figure", || node.read("gpu.prom").contains(&memory));
}

#[test]
fn the_table_shows_slots_and_outsiders_in_plain_80_columns() {
    let node =
        Node::new("gpu 0; gpu 1 memory=200000; mig 1 2; gpu 2 recovery=1; gpu 3 unified=zero");
    let mut startd = Startd::new(&node);
    let job = startd.job("slot1_7");
    // The few samples of `-once` give exact shares only to those who work alone.
    node.set_at(now() - 30.0, &format!("load 0 {job} 0.8 30000; load 3 PID 0.2 222"));
    let table = node.run("-once -table").expect(4).stdout;
    let row = |start: &str| {
        let row = table.lines().find(|line| line.starts_with(start)).expect(&table);
        row.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_has(&row(&format!("{} ", short_id(0))), "80% 64% 40% 30000/40960 210 W 40 C ok");
    assert_eq!(row("  slot1_7"), "slot1_7 80% 30000 job");
    assert_has(&row(&format!("  pid {}", std::process::id())), "20% 222 outside");
    assert_has(&row(&mig_uuid(1, 1)[..12]), "0% 0% 0% 0/100000");
    assert_has(&row(&format!("{} ", short_id(2))), "needs-reset");

    let mut monitor = node.ads("-table");
    wait_for("three tables", || monitor.stdout().matches("MEMORY").count() >= 3);
    let tables = table.clone() + &monitor.stop().stdout;
    assert!(tables.lines().all(|line| line.len() <= 80 && !line.contains('\x1b')), "{tables}");
}
