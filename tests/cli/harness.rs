//! A scripted node, and the monitor running on it.

pub use crate::fake::{Build, mig_uuid, now, short_id, uuid};
pub use crate::startd::{Job, Startd};
pub use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM};
pub use serde_json::{Value, json};
pub use std::fs;
pub use std::process::{Command, Stdio};

use crate::{fake, fake_amd};
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::{fs::symlink, process::CommandExt};
use std::path::PathBuf;
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub const BINARY: &str = env!("CARGO_BIN_EXE_condor_gpu_monitor");
pub const ALL_BUILDS: [Build; 5] =
    [Build::Current, Build::R450, Build::R535Early, Build::V3Only, Build::Bare];
/// Quick reports and retries. A later option overrides an earlier one.
pub const FAST: &str = "-interval 200ms -retry-min 100ms -retry-max 400ms";
const DEADLINE: Duration = Duration::from_secs(30);

pub fn sleep(seconds: f64) {
    thread::sleep(Duration::from_secs_f64(seconds.max(0.0)));
}

/// A Unix time soon to come, for a steady load of that length whose total is to be exact.
///
/// NVML never gives the sample in its ring's first slot. Its neighbours can stand in for it only
/// if the load neither starts nor ends among them.
pub fn clear_start(seconds: f64) -> f64 {
    first_start(seconds, |_, _| true)
}

/// The same for a load that is not steady, and so must not meet that slot at all.
pub fn clear_start_of_bursts(seconds: f64) -> f64 {
    first_start(seconds, |first_slot, last_slot| first_slot < last_slot)
}

fn first_start(seconds: f64, fits: impl Fn(f64, f64) -> bool) -> f64 {
    const PERIOD: f64 = 0.166_667;
    let is_clear = |start: &f64| {
        let slots = [*start, start + seconds].map(|time| time / PERIOD % 72.0);
        slots.iter().all(|slot| (1.1..69.9).contains(slot)) && fits(slots[0], slots[1])
    };
    std::iter::successors(Some(now() + 0.2), |start| Some(start + 0.05)).find(is_clear).unwrap()
}

pub fn poll<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match look() {
            None if start.elapsed() < DEADLINE => sleep(0.01),
            found => return found,
        }
    }
}

#[track_caller]
pub fn wait_for(what: &str, mut done: impl FnMut() -> bool) {
    assert!(poll(|| done().then_some(())).is_some(), "timed out waiting for {what}");
}

/// Runs the cases side by side, since they mostly wait.
pub fn each<T: Send + std::fmt::Debug>(
    cases: impl IntoIterator<Item = T>,
    test: impl Fn(T) + Sync,
) {
    let parent = thread::current().name().unwrap_or_default().to_owned();
    thread::scope(|scope| {
        for case in cases {
            let named = thread::Builder::new().name(format!("{parent} {case:?}"));
            named.spawn_scoped(scope, || test(case)).unwrap();
        }
    });
}

/// Checks that less than `limit` seconds have passed since a Unix time.
#[track_caller]
pub fn assert_sooner(since: f64, limit: f64) {
    let taken = now() - since;
    assert!(taken < limit, "it took {taken} s, and the limit is {limit} s");
}

#[track_caller]
pub fn assert_near(value: impl Into<Value>, expected: f64, tolerance: f64) {
    let value = value.into();
    let near = value.as_f64().is_some_and(|value| (value - expected).abs() <= tolerance);
    assert!(near, "{value} is not within {tolerance} of {expected}");
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// NaN if absent, so that no comparison holds.
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

pub fn signal(pid: u32, signal: i32) {
    // SAFETY: kill takes plain numbers.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0, "cannot signal {pid}");
}

/// The fields of `/proc/<pid>/stat` after the name: state, parent and so on.
fn stat(pid: u32) -> Option<Vec<String>> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(stat.rsplit_once(')')?.1.split_whitespace().map(str::to_owned).collect())
}

pub fn is_alive(pid: u32) -> bool {
    stat(pid).is_some_and(|stat| stat[0] != "Z")
}

/// Ends a process that the test has started.
pub fn end(pid: u32) {
    signal(pid, SIGTERM);
    wait_for("a process to end", || !is_alive(pid));
}

pub fn parent(pid: u32) -> Option<u32> {
    stat(pid)?[1].parse().ok()
}

pub fn all_pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Zombies included.
pub fn children(of: u32) -> Vec<u32> {
    all_pids().filter(|&pid| parent(pid) == Some(of)).collect()
}

/// A machine with the fake driver and the fake `/sys`. Its folder is the monitor's working
/// directory, and its `bin` is all of `PATH`.
pub struct Node {
    pub world: fake::World,
}

impl Node {
    /// `script` has held for a minute already. See [`Node::set`].
    pub fn new(script: &str) -> Self {
        Self::with(Build::Current, script)
    }

    pub fn with(build: Build, script: &str) -> Self {
        let node = Self { world: fake::World::new() };
        for folder in ["bin", "lib"] {
            fs::create_dir(node.path(folder)).unwrap();
        }
        node.install(build);
        fake_amd::prepare(&node.world);
        node.set_at(now() - 60.0, script);
        node
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.world.dir().join(name)
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn install(&self, build: Build) {
        let source = fake::library_dir(build);
        for name in ["libnvidia-ml.so.1", "libcuda.so.1", "libcuda.so"] {
            symlink(source.join(name), self.path("lib/new")).unwrap();
            fs::rename(self.path("lib/new"), self.path("lib").join(name)).unwrap();
        }
    }

    /// Leaves empty files, which keep the loader from finding a real driver further on.
    pub fn uninstall(&self, prefix: &str) {
        for entry in fs::read_dir(self.path("lib")).unwrap().flatten().collect::<Vec<_>>() {
            if entry.file_name().to_string_lossy().starts_with(prefix) {
                fs::remove_file(entry.path()).unwrap();
                fs::write(entry.path(), "").unwrap();
            }
        }
    }

    /// Directives with `;` between them. `PID` stands for this process, which is in no slot.
    pub fn set(&self, script: &str) {
        self.set_at(now(), script);
    }

    pub fn set_at(&self, time: f64, script: &str) {
        let script = script.replace("PID", &std::process::id().to_string());
        for directive in script.split(';').map(str::trim).filter(|line| !line.is_empty()) {
            self.world.set_at(time, directive);
        }
    }

    /// Keeps GPUs busy for exactly `seconds`, and returns the Unix time at which that ends.
    pub fn work(&self, gpus: impl IntoIterator<Item = usize>, busy: f64, seconds: f64) -> f64 {
        let start = clear_start(seconds);
        for n in gpus {
            self.set_at(start, &format!("load {n} PID {busy} 100"));
            self.set_at(start + seconds, &format!("end {n} PID"));
        }
        start + seconds
    }

    /// Calls so far of the functions whose names start so.
    pub fn calls(&self, prefix: &str) -> u64 {
        self.world.calls().iter().filter(|call| call.0.starts_with(prefix)).map(|call| call.1).sum()
    }

    /// Every read so far that went to the firmware of AMD card `n`, oldest first.
    pub fn firmware_reads(&self, n: u8) -> Vec<fake_amd::Read> {
        fake_amd::firmware_reads(&self.world, n)
    }

    pub fn copy_of_binary(&self) -> PathBuf {
        // A copy made by this process could be held open for writing by another test's child.
        let copy = self.path("program");
        assert!(Command::new("cp").arg(BINARY).arg(&copy).status().unwrap().success());
        copy
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(self.world.dir()).process_group(0);
        command.env("PATH", self.path("bin")).env("LD_LIBRARY_PATH", self.path("lib"));
        command.env("FAKE_GPU_DIR", self.world.dir()).env("LD_PRELOAD", fake_amd::library());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(arguments.split_whitespace());
        command
    }

    pub fn start(&self, arguments: &str) -> Monitor {
        Monitor::spawn(self.command(arguments))
    }

    /// A fast stream of ClassAds.
    pub fn ads(&self, arguments: &str) -> Monitor {
        self.start(&format!("{FAST} {arguments}"))
    }

    /// A fast stream of JSON.
    pub fn json(&self, arguments: &str) -> Monitor {
        self.start(&format!("{FAST} -json {arguments}"))
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Outcome {
        self.start(arguments).finish()
    }

    /// The report of `-once -json`, which must succeed.
    #[track_caller]
    pub fn once(&self, arguments: &str) -> Report {
        self.run(&format!("-once -json {arguments}")).expect(0).report()
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.stdout, self.stderr);
        self
    }

    pub fn report(&self) -> Report {
        Report::parse(&self.stdout)
    }

    pub fn ads(&self) -> Vec<Ad> {
        Ad::parse_all(&self.stdout)
    }
}

#[derive(Clone, Debug)]
pub struct Report(pub Value);

impl std::ops::Deref for Report {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Report {
    /// Also checks that no figure is impossible.
    pub fn parse(line: &str) -> Self {
        let report = Self(serde_json::from_str(line).unwrap_or_else(|e| panic!("{e}: {line}")));
        for gpu in report.list("gpus") {
            let within = |key, most| gpu[key].as_f64().is_none_or(|n| (0.0..=most).contains(&n));
            assert!(within("usage", 1.0) && within("busy_seconds", f64::MAX), "{line}");
            assert!(within("memory_mib", 1e6) && within("power_watts", 3000.0), "{line}");
        }
        report
    }

    pub fn list(&self, name: &str) -> &[Value] {
        self[name].as_array().map_or(&[], Vec::as_slice)
    }

    /// `null` if there is no such entry.
    pub fn find(&self, list: &str, key: &str, value: &str) -> &Value {
        self.list(list).iter().find(|entry| entry[key] == value).unwrap_or(&Value::Null)
    }

    pub fn device(&self, uuid: &str) -> &Value {
        self.find("gpus", "uuid", uuid)
    }

    pub fn gpu(&self, n: usize) -> &Value {
        self.device(&uuid(n))
    }

    pub fn job(&self, slot: &str) -> &Value {
        self.find("jobs", "slot", slot)
    }

    pub fn usage(&self, n: usize) -> f64 {
        number(&self.gpu(n)["usage"])
    }

    pub fn busy(&self, n: usize) -> f64 {
        number(&self.gpu(n)["busy_seconds_total"])
    }

    pub fn reason(&self) -> &str {
        text(&self["reason"])
    }
}

#[derive(Clone, Debug, Default)]
pub struct Ad {
    pub tag: String,
    /// Whether it asks for a collector update.
    pub update: bool,
    attributes: BTreeMap<String, String>,
}

impl Ad {
    /// Panics unless `stream` holds only whole, tagged blocks that each fit one write to a pipe.
    pub fn parse_all(stream: &str) -> Vec<Self> {
        let (mut ads, mut ad, mut size) = (Vec::new(), Self::default(), 0);
        for line in stream.split_inclusive('\n') {
            size += line.len();
            let line = line.strip_suffix('\n').unwrap_or_else(|| panic!("torn line {line:?}"));
            assert!(line.bytes().all(|b| (b' '..=b'~').contains(&b)), "unprintable: {line:?}");
            if let Some(tag) = line.strip_prefix("- ") {
                ad.tag = tag.trim_end_matches(" update:true").to_owned();
                ad.update = ad.tag != tag;
                assert!(!ad.tag.is_empty() && !ad.tag.contains(' '), "bad tag: {line:?}");
                assert!(ad.attributes.contains_key("SlotMergeConstraint"), "{ad:?}");
                assert!(std::mem::take(&mut size) <= 4096, "too long: {ad:?}");
                ads.push(std::mem::take(&mut ad));
                continue;
            }
            let (name, value) = line.split_once(" = ").unwrap_or_else(|| panic!("stray {line:?}"));
            assert!(name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_'), "{line:?}");
            assert!(value.matches('"').count() % 2 == 0 && !value.contains('\\'), "{line:?}");
            assert!(ad.attributes.insert(name.into(), value.into()).is_none(), "twice: {line:?}");
        }
        assert_eq!(size, 0, "untagged: {ad:?}");
        ads
    }

    /// The expression without outer quotes, or `absent`.
    pub fn get(&self, name: &str) -> &str {
        self.attributes.get(name).map_or("absent", |value| in_a_slot(value).trim_matches('"'))
    }

    pub fn number(&self, name: &str) -> f64 {
        self.get(name).parse().unwrap_or(f64::NAN)
    }

    pub fn is_for(&self, slot: &str) -> bool {
        self.get("Name").contains(&format!("== \"{slot}\""))
    }

    pub fn has_status(&self, status: &str) -> bool {
        self.get("GPUsMonitorStatus").contains(&format!("? \"{status}\""))
    }
}

/// A job's `GPUsUsage` as a slot evaluates it. Any other value stays as it is.
pub fn in_a_slot(value: &str) -> &str {
    match value.split_once(" && GPUsAverageUsage == ") {
        Some(("true", rest)) => rest.rsplit(' ').nth(2).unwrap(),
        Some(_) => "undefined",
        None => value,
    }
}

/// What the startd would add up for GPU `n`.
pub fn busy_seconds(ads: &[Ad], n: usize) -> f64 {
    let own = ads.iter().filter(|ad| ad.tag == uuid(n));
    own.map(|ad| ad.number("UptimeGPUsSeconds")).filter(|seconds| !seconds.is_nan()).sum()
}

/// The lines that have come from a pipe.
#[derive(Default)]
struct Capture {
    lines: Arc<Mutex<Vec<String>>>,
    reader: Option<JoinHandle<()>>,
}

impl Capture {
    fn of(pipe: impl Read + Send + 'static) -> Self {
        let lines = Arc::<Mutex<Vec<String>>>::default();
        let (shared, mut pipe) = (lines.clone(), BufReader::new(pipe));
        let reader = thread::spawn(move || {
            let mut line = Vec::new();
            // A terminal ends with an error.
            while pipe.read_until(b'\n', &mut line).is_ok() && !line.is_empty() {
                shared.lock().unwrap().push(String::from_utf8_lossy(&line).into_owned());
                line.clear();
            }
        });
        Self { lines, reader: Some(reader) }
    }

    fn last(&self, count: usize) -> String {
        let lines = self.lines.lock().unwrap();
        lines[lines.len().saturating_sub(count)..].concat()
    }
}

/// A running program. Each `until` goes on from where the last one stopped reading.
pub struct Monitor {
    child: Child,
    stdout: Capture,
    stderr: Capture,
    cursor: usize,
    /// Whether its stdout must hold nothing but ClassAds.
    pub classads: bool,
}

impl Monitor {
    pub fn spawn(mut command: Command) -> Self {
        let other = ["json", "table", "diagnose", "report", "help", "version"];
        let is_other = |word: &str| other.contains(&word.trim_start_matches('-'));
        let classads = !command.get_args().any(|word| is_other(&word.to_string_lossy()));
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let stdout = child.stdout.take().map(Capture::of).unwrap_or_default();
        let stderr = child.stderr.take().map(Capture::of).unwrap_or_default();
        Self { child, stdout, stderr, cursor: 0, classads }
    }

    /// For a monitor that was given a stdout of the test's own.
    pub fn read_from(&mut self, pipe: impl Read + Send + 'static) {
        self.stdout = Capture::of(pipe);
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn write_line(&self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn workers(&self) -> Vec<u32> {
        children(self.pid())
    }

    pub fn stdout(&self) -> String {
        self.stdout.last(usize::MAX)
    }

    pub fn stderr(&self) -> String {
        self.stderr.last(usize::MAX)
    }

    pub fn reports(&self) -> Vec<Report> {
        self.stdout().lines().map(Report::parse).collect()
    }

    #[track_caller]
    fn scan<T>(&mut self, mut look: impl FnMut(&str) -> Option<T>) -> T {
        let found = poll(|| {
            let lines = self.stdout.lines.lock().unwrap()[self.cursor..].to_vec();
            lines.iter().inspect(|_| self.cursor += 1).find_map(|line| look(line))
        });
        let Some(found) = found else {
            let tail = self.stdout.last(if self.classads { 60 } else { 1 });
            panic!("timed out after:\n{tail}\n{}", self.stderr.last(12));
        };
        found
    }

    #[track_caller]
    pub fn until(&mut self, mut wanted: impl FnMut(&Report) -> bool) -> Report {
        self.scan(|line| Some(Report::parse(line)).filter(&mut wanted))
    }

    #[track_caller]
    pub fn until_status(&mut self, status: &str) -> Report {
        self.until(|report| report["status"] == status)
    }

    /// The first report with a reading from after this Unix time.
    #[track_caller]
    pub fn after(&mut self, time: f64) -> Report {
        self.until(|report| number(&report["last_reading"]) > time)
    }

    /// Checks the GPUs' total busy seconds, once the work that ends at `end` has been reported.
    #[track_caller]
    pub fn assert_busy(&mut self, end: f64, gpus: &[usize], seconds: f64, error: f64) {
        self.after(end + 0.4);
        let report =
            self.until(|report| gpus.iter().all(|&n| report.gpu(n)["busy_seconds"] == 0.0));
        for &n in gpus {
            let busy = report.busy(n);
            assert!((busy - seconds).abs() <= seconds * error, "GPU {n}: {busy} s, not {seconds}");
        }
    }

    #[track_caller]
    pub fn until_ad(&mut self, mut wanted: impl FnMut(&Ad) -> bool) -> Ad {
        let mut block = String::new();
        self.scan(|line| {
            block += line;
            let whole = line.starts_with('-').then(|| std::mem::take(&mut block))?;
            Ad::parse_all(&whole).pop().filter(&mut wanted)
        })
    }

    #[track_caller]
    pub fn until_logged(&self, part: &str) {
        poll(|| self.stderr().contains(part).then_some(()));
        assert_has(&self.stderr(), part);
    }

    /// Waits for it to exit, and for every process that holds its pipes.
    #[track_caller]
    pub fn finish(&mut self) -> Outcome {
        let status = poll(|| self.child.try_wait().unwrap()).expect("it did not exit");
        for reader in [&self.stdout.reader, &self.stderr.reader].into_iter().flatten() {
            wait_for("its pipes to close", || reader.is_finished());
        }
        Outcome { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    #[track_caller]
    pub fn stop(&mut self) -> Outcome {
        signal(self.pid(), SIGTERM);
        self.finish().expect(0)
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            // SAFETY: kill takes plain numbers, and the unreaped child still leads its group.
            unsafe { libc::kill(-(self.pid() as i32), SIGKILL) };
        }
        if thread::panicking() {
            let _ = self.child.wait();
            return eprintln!("last output:\n{}{}", self.stdout.last(1), self.stderr.last(8));
        }
        let outcome = self.finish();
        assert!(!outcome.stderr.contains("panicked"), "{}", outcome.stderr);
        if self.classads {
            outcome.ads();
        }
    }
}
