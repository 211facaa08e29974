//! The fake `/sys` itself, as a Rust program under the preloaded library sees it.

use crate::fake_amd::address;
use crate::harness::*;
use std::io::Read;

const KFD: &str = "/sys/class/kfd/kfd";

/// Runs the calling test again on a node, where it gets the node's world.
fn on_node(script: &str, test: impl FnOnce(&crate::fake::World)) {
    if let Some(dir) = std::env::var_os("FAKE_GPU_DIR") {
        return test(&crate::fake::World::at(dir));
    }
    run_on(&Node::new(script));
}

fn run_on(node: &Node) {
    let mut command = node.program(std::env::current_exe().unwrap());
    let output =
        command.args(["--exact", std::thread::current().name().unwrap()]).output().unwrap();
    assert_has(&String::from_utf8_lossy(&output.stdout), "ok. 1 passed");
}

fn card(n: u8, file: &str) -> String {
    format!("/sys/bus/pci/devices/{}/{file}", address(n))
}

fn line(path: &str) -> String {
    fs::read_to_string(path).unwrap().trim().into()
}

fn error(path: &str) -> Option<i32> {
    fs::read(path).err()?.raw_os_error()
}

fn names(path: &str) -> Vec<String> {
    let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = entries.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn folders_links_and_devices_follow_the_world() {
    let script = "gpu 0; amd 0 partition=dpx; amd 1 model=radeon; load amd0/1 42 1 100 context=3";
    on_node(script, |world| {
        let devices = ["00:00.0", "01:00.0", "ed:00.0", "ed:00.1", "f0:00.0"];
        assert_eq!(names("/sys/bus/pci/devices"), devices.map(|it| format!("0000:{it}")));
        assert!(fs::read_link(card(0, "driver")).unwrap().ends_with("drivers/amdgpu"));
        assert!(fs::canonicalize(card(0, "")).unwrap().starts_with("/sys/devices"));
        let mut nodes = fs::read_dir(format!("{KFD}/topology/nodes")).unwrap();
        assert!(nodes.all(|node| node.unwrap().metadata().unwrap().is_dir()));
        let id = line(&format!("{KFD}/topology/nodes/3/gpu_id"));
        assert_eq!(line(&format!("{KFD}/proc/42/vram_{id}")), "0");
        assert_eq!(line(&format!("{KFD}/proc/42/context_3/vram_{id}")), "104857600");
        assert_eq!(line(&card(0, "gpu_busy_percent")), "50");

        world.set("access amd0/1 cgroup");
        assert_eq!(error(&format!("{KFD}/topology/nodes/3/gpu_id")), Some(libc::EPERM));
        let may_open = |path: &std::ffi::CStr| {
            // SAFETY: the path is a C string.
            unsafe { libc::access(path.as_ptr(), libc::R_OK | libc::W_OK) == 0 }
        };
        assert!(may_open(c"/dev/dri/renderD128") && !may_open(c"/dev/dri/renderD129"));
        world.set("remove amd0");
        assert_eq!(names(&format!("{KFD}/topology/nodes")), ["0", "1", "2"]);
        world.set("amdgpu unloaded");
        assert!(!fs::exists(KFD).unwrap() && !fs::exists(card(1, "driver")).unwrap());
    });
}

#[test]
fn tables_have_the_kernels_sizes_and_counters_are_exact() {
    on_node("amd 0; load amd0 42 0.25 1", |world| {
        let sizes = [96, 104, 120, 288, 360, 1664, 2208, 3872];
        for (revision, size) in
            (1..).map(|n| format!("1.{n}")).zip(sizes).chain([("3.0".into(), 264)])
        {
            world.set(&format!("amd 0 metrics={revision}"));
            assert_eq!(fs::read(card(0, "gpu_metrics")).unwrap().len(), size, "{revision}");
        }
        world.set(&format!("amd 0 metrics=1.6 activity={}", u32::MAX - 100));
        let counters = || {
            let table = fs::read(card(0, "gpu_metrics")).unwrap();
            [32, 68].map(|at| u32::from_le_bytes(table[at..at + 4].try_into().unwrap()))
        };
        let before = counters();
        sleep(0.05);
        let after = counters();
        assert!(after[0] >= before[0] + 50 && after[1] < 1 << 31);
        assert_eq!(after[1].wrapping_sub(before[1]), 25 * (after[0] - before[0]));
    });
}

#[test]
fn faults_strike_at_the_read_and_can_be_lifted() {
    on_node("amd 0; amd 1", |world| {
        let path = card(0, "gpu_busy_percent");
        let mut file = fs::File::open(&path).unwrap();
        world.set("amd 0 resetting=yes");
        assert_eq!(file.read(&mut [0; 8]).unwrap_err().raw_os_error(), Some(libc::EBUSY));
        world.set("amd 0 resetting=no");
        world.set("fault amd0 gpu_busy_percent missing");
        assert_eq!([error(&path), error(&card(1, "gpu_busy_percent"))], [Some(libc::ENOENT), None]);
        world.set("fault amd0 gpu_busy_percent block");
        let lifted = now() + 0.2;
        world.set_at(lifted, "fault amd * off");
        assert_eq!(line(&path), "0");
        assert!(now() >= lifted);
    });
}

#[test]
fn a_suspended_card_refuses_a_read_or_is_woken_by_it() {
    let radeon = "model=radeon autosuspend=50000";
    on_node(&format!("amd 0 {radeon} runtime-pm=ebusy; amd 1 {radeon} runtime-pm=wake"), |world| {
        let states = || [0, 1].map(|n| line(&card(n, "power/runtime_status")));
        assert_eq!(states(), ["suspended", "suspended"]);
        assert_eq!(error(&card(0, "gpu_busy_percent")), Some(libc::EBUSY));
        assert_eq!(line(&card(1, "gpu_busy_percent")), "100");
        assert_eq!(states(), ["suspended", "active"]);
        let reads = [0, 1].map(|n| crate::fake_amd::firmware_reads(world, n)).concat();
        assert_eq!(Vec::from_iter(reads.iter().map(|read| &read.outcome)), ["refused", "woken"]);
    });
}

#[test]
fn only_reads_that_reach_the_firmware_are_logged() {
    if std::env::var_os("FAKE_GPU_DIR").is_some() {
        return ["vendor", "gpu_metrics"]
            .iter()
            .for_each(|file| assert_eq!(error(&card(0, file)), None));
    }
    let (node, start) = (Node::new("amd 0; amd 1"), now());
    run_on(&node);
    let [read] = &node.firmware_reads(0)[..] else { panic!("{}", node.read("reads")) };
    assert!(read.file == "gpu_metrics" && (start..now()).contains(&read.time), "{read:?}");
    assert!(node.firmware_reads(1).is_empty());
}
