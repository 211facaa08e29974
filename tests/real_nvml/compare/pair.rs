//! The fake driver and NVIDIA's library, each in a process of its own, over one world.

use crate::fake::{self, Build, World};
use crate::real_nvml::{Branch, Machine};
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;

/// The error is NVML's return code.
pub type Answer<T> = Result<T, u32>;

/// About how many seconds lie between samples. So many, that none is taken during a test.
const PERIOD: f64 = 100.0;
pub const NEWEST_SLOT: i64 = 40;

static PROBE: LazyLock<PathBuf> = LazyLock::new(|| {
    let probe = Path::new(env!("CARGO_TARGET_TMPDIR")).join("nvml_probe");
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    rustc.args(["--edition=2024", "-Cstrip=debuginfo"]);
    rustc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real_nvml/compare/probe.rs"));
    assert!(rustc.arg("-o").arg(&probe).status().unwrap().success());
    probe
});

/// When the samples were taken, in Unix microseconds.
#[derive(Clone, Copy)]
pub struct Ticks {
    pub period: i64,
    newest: i64,
}

impl Ticks {
    /// Samples come at multiples of the period, so this picks one of which the last has just passed.
    fn new() -> Self {
        let now = fake::now();
        let serial = (now / PERIOD) as i64 / 72 * 72 + NEWEST_SLOT;
        let period = (now * 1e6) as i64 / serial;
        Self { period, newest: serial * period }
    }

    /// The time that many periods before the newest sample.
    pub fn time(self, age: f64) -> u64 {
        (self.newest - (age * self.period as f64) as i64) as u64
    }

    pub fn age(self, timestamp: u64) -> i64 {
        ((self.newest - timestamp as i64) as f64 / self.period as f64).round() as i64
    }
}

pub struct Pair {
    pub branch: Branch,
    pub ticks: Ticks,
    /// The real library, and the fake.
    pub both: [Library; 2],
    machine: Machine,
}

impl Pair {
    /// Runs a test for each branch, on GPUs that have long been as the directives say.
    pub fn each(directives: &str, test: impl Fn(&mut Self) + Sync) {
        std::thread::scope(|scope| {
            for branch in [Branch::R535, Branch::R550] {
                let test = &test;
                scope.spawn(move || test(&mut Self::new(branch, directives)));
            }
        });
    }

    fn new(branch: Branch, directives: &str) -> Self {
        let machine = Machine::new(branch);
        let mut fake = Command::new(&*PROBE);
        fake.env("LD_LIBRARY_PATH", fake::library_dir(Build::Current));
        fake.env("FAKE_GPU_DIR", machine.world.dir());
        let commands = [machine.command(&*PROBE), fake];
        let ticks = Ticks::new();
        let both = commands.map(Library::spawn);
        let pair = Self { branch, ticks, both, machine };
        pair.set_at(100.0, &format!("driver {}.0", branch.number()));
        let period = format!("period={}", ticks.period as f64 / 1e6);
        for directive in directives.split(';').map(str::trim) {
            let period = if directive.starts_with("gpu") { &period[..] } else { "" };
            pair.set_at(100.0, &format!("{directive} {period}"));
        }
        pair
    }

    pub fn world(&self) -> &World {
        &self.machine.world
    }

    pub fn split(&mut self) -> (&mut [Library; 2], &World) {
        (&mut self.both, &self.machine.world)
    }

    /// Applies a directive that many periods before the newest sample.
    pub fn set_at(&self, age: f64, directive: &str) {
        self.world().set_at(self.ticks.time(age) as f64 / 1e6, directive);
    }

    /// Starts NVML in both, and opens that many GPUs as `$0` and so on.
    pub fn start(&mut self, gpus: usize) {
        self.both.iter_mut().for_each(|library| library.start(gpus));
        // The first fit of the clocks is only good enough to tell a sample's age some time after.
        std::thread::sleep(std::time::Duration::from_millis(300));
    }

    /// The answer that both give.
    #[track_caller]
    pub fn agree<T: Debug + PartialEq>(&mut self, ask: impl Fn(&mut Library) -> T) -> T {
        let [real, fake] = self.both.each_mut().map(ask);
        assert_eq!(real, fake, "{:?} is on the left, and the fake on the right", self.branch);
        real
    }
}

/// A process of probe.rs.
pub struct Library {
    child: Child,
    replies: BufReader<ChildStdout>,
    handles: BTreeMap<String, u64>,
}

impl Library {
    fn spawn(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::inherit());
        let mut child = command.spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        Self { child, replies, handles: BTreeMap::new() }
    }

    pub fn start(&mut self, gpus: usize) {
        self.call("Init_v2").unwrap();
        for n in 0..gpus {
            self.keep(&format!("${n}"), &format!("DeviceGetHandleByIndex_v2 {n} @0")).unwrap();
        }
    }

    /// Takes a line for the probe, less its `nvml`, in which `$name` is a handle that was kept.
    pub fn call(&mut self, line: &str) -> Answer<Vec<u64>> {
        let words = line.split(' ').map(|word| match self.handles.get(word) {
            Some(handle) => handle.to_string(),
            None => word.into(),
        });
        let request = format!("nvml{}\n", words.collect::<Vec<_>>().join(" "));
        self.child.stdin.as_ref().unwrap().write_all(request.as_bytes()).unwrap();
        let mut reply = String::new();
        self.replies.read_line(&mut reply).unwrap();
        let mut words = reply.split_whitespace().map(|word| word.parse().unwrap());
        match words.next().unwrap_or_else(|| panic!("no answer to {line}")) {
            0 => Ok(words.collect()),
            code => Err(code as u32),
        }
    }

    /// The first words of an answer.
    pub fn get<const N: usize>(&mut self, line: &str) -> Answer<[u64; N]> {
        self.call(line).map(|words| words[..N].try_into().unwrap())
    }

    pub fn keep(&mut self, name: &str, line: &str) -> Answer<()> {
        let [handle] = self.get(line)?;
        self.handles.insert(name.into(), handle);
        Ok(())
    }

    pub fn uuid(&mut self, device: &str) -> Answer<String> {
        let words = self.call(&format!("DeviceGetUUID {device} @0 96"))?;
        let bytes = words.iter().flat_map(|word| word.to_ne_bytes());
        Ok(bytes.take_while(|&byte| byte != 0).map(char::from).collect())
    }

    pub fn find(&mut self, uuid: &str) -> Answer<()> {
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &it| word << 8 | u64::from(it));
        let words: Vec<_> = uuid.as_bytes().chunks(8).map(|it| word(it).to_string()).collect();
        self.keep("$found", &format!("DeviceGetHandleByUUID @1 @0 ; 0 {}", words.join(" ")))
    }

    /// Each sample's timestamp and value. Kind 1 is the GPU's utilization, and 2 the memory's.
    pub fn samples(&mut self, kind: u32, last_seen: u64, room: u32) -> Answer<Vec<(u64, u32)>> {
        let line = format!("DeviceGetSamples $0 {kind} {last_seen} @0 @1 @2 ; 0 {room}");
        let words = self.call(&line)?;
        Ok(words[2..].chunks(2).take(words[1] as usize).map(|it| (it[0], it[1] as u32)).collect())
    }

    pub fn timestamps(&mut self) -> Vec<u64> {
        self.samples(1, 0, 72).unwrap().into_iter().map(|sample| sample.0).collect()
    }

    /// Per-process utilization, by the older call.
    pub fn shares(&mut self, device: &str, last_seen: u64, room: u32) -> Answer<Vec<Share>> {
        let line = format!("DeviceGetProcessUtilization {device} @1 @0 {last_seen} ; {room}");
        let words = self.call(&line)?;
        let share = |it: &[u64]| {
            let [[sm, memory], [encoder, decoder]] = [it[2], it[3]].map(halves);
            (it[0] as u32, it[1], [sm, memory, encoder, decoder])
        };
        Ok(words[1..].chunks(4).take(words[0] as usize).map(share).collect())
    }

    /// Likewise by the newer.
    pub fn newer_shares(&mut self, device: &str, last_seen: u64, room: u32) -> Answer<Vec<Share>> {
        let head = 24 | 1 << 24 | u64::from(room) << 32;
        let line = format!("DeviceGetProcessesUtilizationInfo {device} @0 ; {head} {last_seen} @3");
        let words = self.call(&line)?;
        let share = |it: &[u64]| {
            let [[pid, sm], [memory, encoder], [decoder, _]] = [it[1], it[2], it[3]].map(halves);
            (pid, it[0], [sm, memory, encoder, decoder])
        };
        Ok(words[3..].chunks(5).take(halves(words[0])[1] as usize).map(share).collect())
    }

    /// Each process's pid, MiB, and GPU and compute instance ids.
    pub fn list(&mut self, kind: &str, device: &str, room: u32) -> Answer<Vec<Listed>> {
        let line = format!("DeviceGet{kind}RunningProcesses_v2 {device} @0 @1 ; {room}");
        let words = self.call(&line)?;
        let entry = |it: &[u64]| (it[0] as u32, it[1] >> 20, halves(it[2]));
        Ok(words[1..].chunks(3).take(words[0] as usize).map(entry).collect())
    }

    /// A GPM metric between two samples, to the nearest percent. `None` is NaN.
    pub fn metric(&mut self, id: u32, samples: &str) -> Answer<Option<u64>> {
        let head = 1 | 1u64 << 32;
        let [.., id_and_code, value] =
            self.get::<5>(&format!("GpmMetricsGet @0 ; {head} {samples} {id}"))?;
        let value = Some(f64::from_bits(value)).filter(|value| !value.is_nan());
        match halves(id_and_code)[1] {
            0 => Ok(value.map(|value| value.round() as u64)),
            code => Err(code),
        }
    }
}

/// A pid, a timestamp, and its percent of the multiprocessors, memory, encoder and decoder.
pub type Share = (u32, u64, [u32; 4]);
pub type Listed = (u32, u64, [u32; 2]);

pub fn halves(word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32]
}

impl Drop for Library {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
