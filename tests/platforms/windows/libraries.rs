//! Where the driver's libraries may come from.

use crate::harness::*;
use crate::wine::*;

const NVSMI: &str = "Program Files/NVIDIA Corporation/NVSMI/nvml.dll";

fn node() -> Windows {
    Windows::new(&format!("gpu 0 model=tcc; load 0 {NOBODY} 0.5 100"))
}

#[test]
fn none_comes_from_the_working_folder_the_path_or_the_programs_folder() {
    let node = node();
    for name in ["nvml.dll", "nvcuda.dll"] {
        fs::remove_file(node.path("windows/system32").join(name)).unwrap();
        for folder in ["work", "on-path", "condor/bin", "windows"] {
            node.install("nvml.dll", &format!("{folder}/{name}"));
        }
    }
    for (backend, library) in [("auto", "NVML"), ("cuda", "CUDA")] {
        let report = node.run(&format!("-once -json -backend {backend}")).expect(3).report();
        assert_has(report.reason(), &format!("cannot load {library}"));
    }
    assert_eq!(node.calls(""), 0);
}

#[test]
fn the_environment_cannot_name_another_folder() {
    let node = node();
    fs::remove_file(node.path(NVML)).unwrap();
    node.install("nvml.dll", "work/NVIDIA Corporation/NVSMI/nvml.dll");
    node.install("nvml.dll", "work/system32/nvml.dll");
    let mut command = node.program(MONITOR);
    let names = ["ProgramFiles", "ProgramW6432", "SystemRoot", "windir"];
    command.args(["-once", "-json"]).envs(names.map(|name| (name, r"C:\work")));
    Monitor::spawn(command).finish().expect(3);
    assert_eq!(node.calls("nvml"), 0);
}

#[test]
fn an_older_drivers_folder_serves_only_if_system32_has_none() {
    let node = node();
    node.install("nvml.dll", NVSMI);
    let loaded = || {
        let mut monitor = node.json("");
        monitor.until(|report| report.usage(0) == 0.5);
        let maps = node.monitor_processes().into_iter().map(|pid| format!("/proc/{pid}/maps"));
        let maps: String = maps.flat_map(fs::read_to_string).collect();
        interrupt(&mut monitor);
        wait_for("the workers to end", || node.monitor_processes().is_empty());
        [NVML, NVSMI].map(|path| maps.contains(path))
    };
    assert_eq!(loaded(), [true, false]);
    fs::remove_file(node.path(NVML)).unwrap();
    assert_eq!(loaded(), [false, true]);
}
