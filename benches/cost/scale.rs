//! How the monitor's own cost grows with devices, GPU processes and other processes.

use crate::fake::{Build, World, library_dir};
use condor_gpu_monitor::internal::usage::Meter;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

const WARM_UP: Duration = Duration::from_secs(12);
const MEASURE: Duration = Duration::from_secs(30);

/// Stand-ins for a startd and a starter per device, with sleeping processes as the jobs.
const STARTD: &str = r#"
    (for _ in $(seq "$OTHERS"); do sleep 600 & done; wait) &
    for n in $(seq 0 $((DEVICES - 1))); do
        n=$n ./condor_starter -c 'for _ in $(seq "$EACH"); do
            sleep 600 & echo "$EPOCHREALTIME load $n $! 0.01 100" >>world
        done; wait' starter -a "slot1_$((n + 1))" &
    done
    until (($(grep -c load world) == DEVICES * EACH)); do sleep 0.2; done
    "$MONITOR" > >(cat >/dev/null) 2>/dev/null &
    echo $!
    wait"#;

pub fn table() -> String {
    let sizes = [(8, 1, 0), (8, 1, 5000), (20, 13, 0), (40, 13, 0), (80, 1, 0), (80, 13, 0)];
    let head = "| Devices | GPU processes | Other processes | CPU, ms/min | Anonymous memory, KiB |\n|--:|--:|--:|--:|--:|\n";
    head.to_owned() + &sizes.map(|(devices, each, others)| row(devices, each, others)).concat()
}

fn row(devices: u32, each: u32, others: u32) -> String {
    let world = World::new();
    (0..devices).for_each(|n| world.set(&format!("gpu {n}")));
    for name in ["condor_startd", "condor_starter"] {
        std::os::unix::fs::symlink("/bin/bash", world.dir().join(name)).unwrap();
    }
    let mut startd = Command::new(world.dir().join("condor_startd"))
        .args(["-c", STARTD])
        .envs(
            [("DEVICES", devices), ("EACH", each), ("OTHERS", others)]
                .map(|(k, n)| (k, n.to_string())),
        )
        .env("MONITOR", env!("CARGO_BIN_EXE_condor_gpu_monitor"))
        .env("LD_LIBRARY_PATH", library_dir(Build::Current))
        .env("FAKE_GPU_DIR", world.dir())
        .current_dir(world.dir())
        .stdout(Stdio::piped())
        .process_group(0)
        .spawn()
        .unwrap();
    let pid = BufReader::new(startd.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    std::thread::sleep(WARM_UP);
    let mut meter = Meter::start(Path::new("/proc"), Some(pid.parse().unwrap()));
    std::thread::sleep(MEASURE);
    meter.read();
    let usage = meter.rates(MEASURE.as_secs_f64() / 60.0);
    rustix::process::kill_process_group(
        rustix::process::Pid::from_child(&startd),
        rustix::process::Signal::KILL,
    )
    .unwrap();
    startd.wait().unwrap();
    format!(
        "| {devices} | {} | {others} | {:.0} | {:.0} |\n",
        devices * each,
        usage.cpu_ms,
        usage.anonymous_kib
    )
}
