//! A real one-machine HTCondor pool over the fake driver. Needs root.
//!
//! Each pool has its own namespaces and a throw-away overlay of a Debian root, and dies with
//! its [`Pool`] or with this process. PIDs are those seen inside the pool.
#![allow(dead_code)]

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::fake::{self, Build, World};
use super::fake_amd;

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";
const HIP: &str = "/pool/lib/libamdhip64.so.6";
const PRELOAD: &str = "/pool/lib/preload.so";
pub const MONITOR: &str = "/usr/bin/condor_gpu_monitor";
pub const BUILT_MONITOR: &str = env!("CARGO_BIN_EXE_condor_gpu_monitor");
/// Has `condor_status` ask the startd, and not the collector.
pub const DIRECT: &str = r#"-direct "$(head -n 1 /var/log/condor/.startd_address)""#;
const FAST_UPDATES: &str = "UPDATE_INTERVAL = 2
STARTER_INITIAL_UPDATE_INTERVAL = 1
STARTER_UPDATE_INTERVAL = 2
SHADOW_QUEUE_UPDATE_INTERVAL = 2
POLLING_INTERVAL = 1
PERIODIC_EXPR_INTERVAL = 2
";

/// Seconds to wait for something that takes a few on an idle machine.
pub const PATIENCE: u64 = 120;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Version {
    #[default]
    V25,
    V23_9,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Monitor {
    /// Installs this package's program and points `GPU_MONITOR` at it.
    #[default]
    Ours,
    /// Leaves `GPU_MONITOR` alone.
    Stock,
    /// Installs the program, and has the startd run no monitor.
    None,
}

/// How a job's figures can reach its starter, in a pool that root runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    /// With the nested scratch folder, which is the default on HTCondor 25.
    File,
    /// Without it.
    Ad,
}

#[derive(Clone, Copy, Debug)]
pub enum User {
    Root,
    Condor,
    Submitter,
}

/// A job's cluster id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Job(pub u32);

#[derive(Clone, Default)]
pub struct Builder {
    version: Version,
    monitor: Monitor,
    world: Vec<String>,
    listed_gpus: Option<String>,
    without_template: bool,
    config_files: Vec<String>,
    config: String,
    default_intervals: bool,
    hidepid: bool,
    personal: bool,
    program: Option<PathBuf>,
    hooks: Vec<String>,
    head_start: u64,
    monitor_cannot_start: bool,
    preload: Option<PathBuf>,
    driver_files: Vec<PathBuf>,
}

impl Builder {
    pub fn version(mut self, version: Version) -> Self {
        self.version = version;
        self
    }

    pub fn monitor(mut self, monitor: Monitor) -> Self {
        self.monitor = monitor;
        self
    }

    /// Adds directives for the fake driver or the fake AMD machine, one a line.
    pub fn world(mut self, directives: &str) -> Self {
        let lines = directives.lines().map(str::trim).filter(|l| !l.is_empty());
        self.world.extend(lines.map(String::from));
        self
    }

    /// Sets `MACHINE_RESOURCE_GPUs` instead of running `condor_gpu_discovery`.
    pub fn listed_gpus(mut self, ids: &str) -> Self {
        self.listed_gpus = Some(ids.into());
        self
    }

    /// Leaves out `use feature : GPUs`, so that `STARTD_DETECT_GPUS` finds any that are not listed.
    pub fn without_template(mut self) -> Self {
        self.without_template = true;
        self
    }

    /// Loads a file of the repository's `condor-config/`, after those added so far.
    pub fn config_file(mut self, name: &str) -> Self {
        self.config_files.push(name.into());
        self
    }

    /// Adds configuration that is read after every file.
    pub fn config(mut self, text: &str) -> Self {
        self.config += &format!("{text}\n");
        self
    }

    /// Keeps HTCondor's update intervals, which are minutes long, instead of 2 s.
    pub fn default_intervals(mut self) -> Self {
        self.default_intervals = true;
        self
    }

    /// Mounts `/proc` with `hidepid=2`.
    pub fn hidepid(mut self) -> Self {
        self.hidepid = true;
        self
    }

    pub fn delivery(self, delivery: Delivery) -> Self {
        match delivery {
            Delivery::File => self,
            Delivery::Ad => self.config("STARTER_NESTED_SCRATCH = false"),
        }
    }

    /// Runs the daemons as the user who submits the jobs, as a glidein does, and not as root.
    pub fn personal(mut self) -> Self {
        self.personal = true;
        self.before_start("chown -R submitter /run/{,lock/}condor /var/{lib,log,spool}/condor")
    }

    /// Installs another build of the monitor than this package's.
    pub fn program(mut self, path: impl Into<PathBuf>) -> Self {
        self.program = Some(path.into());
        self
    }

    /// Puts files into `/pool/lib`, in place of any of the fake driver's that have their names,
    /// and has every command preload a library.
    pub fn driver(mut self, files: &[PathBuf], preload: &Path) -> Self {
        (self.driver_files, self.preload) = (files.into(), Some(preload.into()));
        self
    }

    /// Has the collector log what [`Pool::collector_updates`] counts.
    pub fn count_collector_updates(self) -> Self {
        self.config("COLLECTOR_DEBUG = D_COMMAND:2")
    }

    /// Runs a shell command as root once the pool is configured, before its daemons start.
    pub fn before_start(mut self, command: &str) -> Self {
        self.hooks.push(command.into());
        self
    }

    /// Lets the monitor run this many seconds before any job.
    pub fn head_start(mut self, seconds: u64) -> Self {
        self.head_start = seconds;
        self
    }

    /// For a pool in which our monitor is configured, and will send no ad.
    pub fn monitor_cannot_start(mut self) -> Self {
        self.monitor_cannot_start = true;
        self
    }

    /// Starts the daemons, and waits until the pool can take jobs and our monitor has reported.
    /// On a busy machine a job could otherwise begin first, and be measured only in part.
    pub fn start(self) -> Pool {
        let pool = self.without_daemons();
        let owner = if self.personal { User::Submitter } else { User::Root };
        pool.sh(owner, "setsid --fork condor_master -f >/var/log/condor/MasterOutput 2>&1");
        pool.wait_until("the daemons to start", PATIENCE, || {
            let check = "condor_status -af Name | grep -q . && condor_q";
            pool.run(User::Submitter, check).status.success()
        });
        if self.monitor == Monitor::Ours && !self.monitor_cannot_start {
            pool.wait_until("the monitor's first status", PATIENCE, || pool.has_a_monitor_status());
        }
        std::thread::sleep(Duration::from_secs(self.head_start));
        pool
    }

    /// The machine as [`Builder::start`] has it just before the daemons start.
    pub fn without_daemons(&self) -> Pool {
        let mut pool = Pool::enter(self.version, self.hidepid);
        for directive in &self.world {
            pool.world.set(directive);
        }
        let has = |word| self.world.iter().any(|line| line.split(' ').next() == Some(word));
        if has("amd") {
            fake_amd::prepare(&pool.world);
            pool.copy_in(fake_amd::library(), HIP);
            pool.preload = Some(HIP);
            if !has("gpu") {
                pool.sh(User::Root, "rm /pool/lib/lib{cuda,nvidia}*");
            }
        }
        for file in &self.driver_files {
            let inside = format!("/pool/lib/{}", file.file_name().unwrap().display());
            // The fake's libraries are one file, which must not be written over.
            let _ = fs::remove_file(pool.path(&inside));
            pool.copy_in(file, &inside);
        }
        if let Some(library) = &self.preload {
            pool.copy_in(library, PRELOAD);
            pool.preload = Some(PRELOAD);
        }
        self.configure(&pool);
        for hook in &self.hooks {
            pool.sh(User::Root, hook);
        }
        pool
    }

    fn configure(&self, pool: &Pool) {
        let mut base = include_str!("../pool/pool.conf").to_owned();
        if !self.default_intervals {
            base += FAST_UPDATES;
        }
        if let Some(ids) = &self.listed_gpus {
            base += &format!("MACHINE_RESOURCE_GPUs = {ids}\n");
        }
        base += match self.listed_gpus {
            _ if self.without_template => "",
            Some(_) => "use feature : GPUsMonitor\n",
            None => "use feature : GPUs\n",
        };
        if self.monitor != Monitor::Stock {
            pool.copy_in(self.program.as_deref().unwrap_or(Path::new(BUILT_MONITOR)), MONITOR);
        }
        match self.monitor {
            Monitor::Ours => base += &format!("GPU_MONITOR = {MONITOR}\n"),
            Monitor::Stock => {}
            Monitor::None => base += "STARTD_CRON_JOBLIST =\n",
        }
        pool.write("/etc/condor/config.d/01-pool.conf", &base);
        for (index, name) in self.config_files.iter().enumerate() {
            pool.copy_in(
                format!("{REPOSITORY}/condor-config/{name}"),
                &format!("/etc/condor/config.d/90-{index:02}.conf"),
            );
        }
        pool.write("/etc/condor/config.d/zz-test.conf", &self.config);
    }
}

pub struct Pool {
    pub world: World,
    /// Holds the namespaces open until its stdin closes.
    holder: Child,
    /// The pool's PID 1, as seen from outside.
    init: u32,
    submissions: AtomicU32,
    /// What its commands run over: the fake `/sys`, or the stand-in for NVIDIA's kernel module.
    preload: Option<&'static str>,
    /// Mounted at `/pool`.
    shared: TempDir,
}

impl Pool {
    pub fn builder() -> Builder {
        Builder::default()
    }

    fn enter(version: Version, hidepid: bool) -> Self {
        let suite = match version {
            Version::V25 => "forky",
            Version::V23_9 => "trixie",
        };
        let setup =
            Command::new(format!("{REPOSITORY}/tests/pool/setup-root.sh")).arg(suite).output();
        let root = stdout_of("setup-root.sh", setup.unwrap());

        let shared = TempDir::with_prefix("condor-pool-").unwrap();
        let dir = shared.path();
        for name in ["", "gpu", "jobs", "marks"] {
            fs::create_dir_all(dir.join(name)).unwrap();
            let mode = if name.is_empty() { 0o755 } else { 0o777 };
            fs::set_permissions(dir.join(name), fs::Permissions::from_mode(mode)).unwrap();
        }
        // The libraries are hard links, and must stay so to be loaded as one.
        let mut copy = Command::new("cp");
        copy.arg("-aT").arg(fake::library_dir(Build::Current));
        stdout_of("cp", copy.arg(dir.join("lib")).output().unwrap());

        let mut holder = Command::new(format!("{REPOSITORY}/tests/pool/enter.sh"))
            .arg(root)
            .arg(dir)
            .args(hidepid.then_some("hidepid=2"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let ready = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        let Some(init) = ready.and_then(|line| line.ok()?.parse().ok()) else {
            panic!("enter.sh failed: {:?}", holder.wait());
        };
        let pool = Self {
            world: World::at(dir.join("gpu")),
            holder,
            init,
            submissions: AtomicU32::new(0),
            preload: None,
            shared,
        };
        pool.copy_in(format!("{REPOSITORY}/tests/pool/job.sh"), "/pool/job.sh");
        pool
    }

    /// Mounts the AMD machine as it is now, as plain files, at `/sys` and `/dev/dri`. Later
    /// commands run with no preloaded library.
    pub fn freeze(&mut self) {
        let root = TempDir::with_prefix_in("snapshot-", self.shared.path()).unwrap().keep();
        fake_amd::snapshot(&self.world, &root);
        self.preload = None;
        let root = format!("/pool/{}", root.file_name().unwrap().display());
        let mounts =
            format!("mount --bind {root}/sys /sys && mount --bind {root}/dev/dri /dev/dri");
        self.sh(User::Root, &format!("mkdir -p /dev/dri && cp -p {root}/dev/kfd /dev && {mounts}"));
    }

    /// Where this process finds an absolute path of the pool.
    pub fn path(&self, inside: &str) -> PathBuf {
        format!("/proc/{}/root{inside}", self.init).into()
    }

    /// A file of the pool, or nothing if it is missing.
    pub fn read(&self, inside: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(inside)).unwrap_or_default()).into()
    }

    pub fn write(&self, inside: &str, text: &str) {
        fs::write(self.path(inside), text).unwrap_or_else(|e| panic!("{inside}: {e}"));
    }

    /// Copies a file into the pool, keeping its mode.
    pub fn copy_in(&self, from: impl AsRef<Path>, inside: &str) {
        // A file that this process has open for writing leaks into other threads' forks,
        // and cannot be executed until they exec.
        let mut copy = Command::new("cp");
        copy.arg("--preserve=mode").arg(from.as_ref());
        stdout_of("cp", copy.arg(self.path(inside)).output().unwrap());
    }

    /// Runs a bash command in the pool, with the fake driver loadable.
    pub fn run(&self, user: User, command: &str) -> Output {
        let user = match user {
            User::Root => "root",
            User::Condor => "condor",
            User::Submitter => "submitter",
        };
        Command::new("nsenter")
            .args(["--target", &self.init.to_string()])
            .args(["--mount", "--net", "--pid", "--uts", "--ipc"])
            .args(["setpriv", "--reuid", user, "--regid", user, "--init-groups"])
            .args(["env", "LD_LIBRARY_PATH=/pool/lib", "FAKE_GPU_DIR=/pool/gpu"])
            .args(self.preload.map(|library| format!("LD_PRELOAD={library}")))
            .args(["bash", "-c", command])
            .env_clear()
            .env("PATH", PATH)
            .output()
            .unwrap()
    }

    /// Like [`Pool::run`], but the command must succeed. Returns its trimmed stdout.
    #[track_caller]
    pub fn sh(&self, user: User, command: &str) -> String {
        stdout_of(command, self.run(user, command))
    }

    /// Submits a script for `tests/pool/job.sh`. The job asks for one GPU unless `extra`, which
    /// holds more submit commands, says otherwise.
    pub fn submit(&self, script: &str, extra: &str) -> Job {
        self.submit_all(&[script], extra)
    }

    /// Like [`Pool::submit`], for one cluster with a job for each script.
    pub fn submit_all(&self, scripts: &[impl AsRef<str>], extra: &str) -> Job {
        let number = self.submissions.fetch_add(1, Ordering::Relaxed);
        let (stem, count) = (format!("/pool/jobs/submission-{number}"), scripts.len());
        for (index, script) in scripts.iter().enumerate() {
            self.write(&format!("{stem}.{index}.sh"), script.as_ref());
        }
        self.write(
            &format!("{stem}.sub"),
            &format!(
                "executable = /pool/job.sh
                 arguments = {stem}.$(Process).sh
                 transfer_executable = false
                 should_transfer_files = yes
                 initialdir = /pool/jobs
                 log = $(Cluster).log
                 output = $(Cluster).$(Process).out
                 error = $(Cluster).$(Process).err
                 request_gpus = 1
                 request_memory = 128MB
                 request_disk = 1MB
                 {extra}
                 queue {count}\n"
            ),
        );
        let ids = self.sh(User::Submitter, &format!("condor_submit -terse {stem}.sub"));
        let cluster = ids.split('.').next().and_then(|id| id.parse().ok());
        Job(cluster.unwrap_or_else(|| panic!("condor_submit printed {ids:?}")))
    }

    /// Polls until `probe` gives a value. Fails early if the startd dies.
    #[track_caller]
    pub fn wait_for<T>(&self, what: &str, seconds: u64, mut probe: impl FnMut() -> Option<T>) -> T {
        let deadline = Instant::now() + Duration::from_secs(seconds);
        loop {
            if let Some(value) = probe() {
                return value;
            }
            self.assert_startd_never_died();
            assert!(Instant::now() < deadline, "waited {seconds} s for {what}");
            thread::sleep(Duration::from_millis(500));
        }
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, seconds: u64, mut condition: impl FnMut() -> bool) {
        self.wait_for(what, seconds, || condition().then_some(()));
    }

    /// Waits for a job to call `mark NAME`, and returns the PID that did.
    #[track_caller]
    pub fn wait_for_mark(&self, name: &str) -> u32 {
        let path = format!("/pool/marks/{name}");
        self.wait_for(&path, PATIENCE, || self.read(&path).trim().parse().ok())
    }

    #[track_caller]
    pub fn wait_running(&self, job: Job) {
        self.wait_until(&format!("{job:?} to start"), PATIENCE, || {
            self.event_log(job).contains("Job executing on host")
        });
    }

    /// Waits for a job to reach the history, and returns its record.
    #[track_caller]
    pub fn wait_finished(&self, job: Job, seconds: u64) -> Ad<'_> {
        self.wait_until(&format!("{job:?} to finish"), seconds, || {
            let events = self.event_log(job);
            (events.contains("Job terminated") || events.contains("Job was aborted"))
                && !self.history(job).get("ClusterId").is_empty()
        });
        self.history(job)
    }

    pub fn history(&self, job: Job) -> Ad<'_> {
        self.query(&format!("condor_history {}", job.0))
    }

    pub fn queued(&self, job: Job) -> Ad<'_> {
        self.query(&format!("condor_q {}", job.0))
    }

    /// The collector's ad for a slot such as `slot1_2`.
    pub fn slot(&self, name: &str) -> Ad<'_> {
        self.query(&format!(r#"condor_status -constraint 'splitSlotName(Name)[0] == "{name}"'"#))
    }

    /// The same ad as the startd holds it now, which the collector may not see for minutes.
    pub fn slot_in_startd(&self, name: &str) -> Ad<'_> {
        self.query(&format!("{} {DIRECT}", self.slot(name).command))
    }

    /// The collector of 23.9 hears of it minutes late, and a startd may refuse direct queries.
    fn has_a_monitor_status(&self) -> bool {
        let query = "condor_status -constraint 'GPUsMonitorStatus isnt undefined' -af Name";
        let check = format!("{query} | grep -q @ || {query} {DIRECT} | grep -q @");
        self.run(User::Submitter, &check).status.success()
    }

    /// The ads of any command that takes `-af` and `-long`.
    pub fn query(&self, command: &str) -> Ad<'_> {
        Ad { pool: self, command: command.into() }
    }

    pub fn event_log(&self, job: Job) -> String {
        self.read(&format!("/pool/jobs/{}.log", job.0))
    }

    /// What a finished job wrote to stdout.
    pub fn job_output(&self, job: Job) -> String {
        self.output_of(job, 0)
    }

    /// The same for one job of a cluster.
    pub fn output_of(&self, cluster: Job, index: usize) -> String {
        self.read(&format!("/pool/jobs/{}.{index}.out", cluster.0))
    }

    /// The path of each running job's `.update.ad`, in a pool with the nested scratch folder.
    pub fn update_files(&self) -> Vec<String> {
        let found = self.run(User::Root, "ls /var/lib/condor/execute/dir_*/htcondor/.update.ad");
        String::from_utf8_lossy(&found.stdout).lines().map(String::from).collect()
    }

    /// How many slot ads the collector has received.
    pub fn collector_updates(&self) -> usize {
        let is_update =
            |line: &&str| line.contains("Calling HandleReq") && line.contains("UPDATE_STARTD_AD");
        self.log("CollectorLog").lines().filter(is_update).count()
    }

    /// A daemon's log, such as `StartLog`.
    pub fn log(&self, name: &str) -> String {
        self.read(&format!("/var/log/condor/{name}"))
    }

    pub fn startd_pid(&self) -> Option<u32> {
        self.oldest("--exact condor_startd")
    }

    /// The monitor that the startd runs now, whichever program it is.
    pub fn monitor_pid(&self) -> Option<u32> {
        self.oldest(&format!("-P {} -f GPUs_MONITOR", self.startd_pid()?))
    }

    /// The process that a stopped monitor leaves behind for its running jobs.
    pub fn successor_pid(&self) -> Option<u32> {
        // The brackets keep the pattern from matching the command that holds it.
        self.oldest("-f '[-]-successor'")
    }

    /// A process, of any monitor, that may hold the driver.
    pub fn worker_pid(&self) -> Option<u32> {
        self.oldest("--runstates D,R,S,T --exact gpu_mon_worker")
    }

    fn oldest(&self, pattern: &str) -> Option<u32> {
        let found = self.run(User::Root, &format!("pgrep --oldest {pattern}"));
        String::from_utf8_lossy(&found.stdout).trim().parse().ok()
    }

    /// Fails if the startd crashed or exited with an error. Orderly restarts pass.
    #[track_caller]
    pub fn assert_startd_never_died(&self) {
        for line in self.log("MasterLog").lines() {
            let ended = line.contains(" died ") || line.contains(" exited with status ");
            let died = line.contains("The STARTD (pid") && ended && !line.ends_with("status 0");
            assert!(!died, "{line}");
        }
    }

    fn print_tails(&self) {
        let tails = "cd /var/log/condor
            tail -n 40 StartLog
            tail -n 12 Master* SchedLog ShadowLog GPUMonitorLog /pool/gpu/world /pool/jobs/*.log
            tail -n 12 $(ls StarterLog.slot* | head -n 8) $(find /pool/jobs -name '*.err' -size +0)";
        let output = self.run(User::Root, tails);
        eprintln!("==> StartLog <==");
        eprintln!("{}", String::from_utf8_lossy(&output.stdout));
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if thread::panicking() {
            self.print_tails();
        }
        // Waiting closes the holder's stdin first.
        let _ = self.holder.wait();
    }
}

/// A job or slot ad, fetched afresh by each call. Text is empty if there is no such ad.
pub struct Ad<'a> {
    pool: &'a Pool,
    command: String,
}

impl Ad<'_> {
    /// Evaluates an attribute or expression. Strings come without quotes.
    #[track_caller]
    pub fn get(&self, expression: &str) -> String {
        self.ask("-af", expression)
    }

    /// An attribute as it is stored, unevaluated.
    #[track_caller]
    pub fn raw(&self, attribute: &str) -> String {
        self.ask("-af:r", attribute)
    }

    #[track_caller]
    pub fn number(&self, expression: &str) -> Option<f64> {
        self.get(expression).parse().ok()
    }

    #[track_caller]
    pub fn long(&self) -> String {
        let command = format!("{} -long", self.command);
        self.pool.sh(User::Submitter, &command)
    }

    #[track_caller]
    fn ask(&self, option: &str, expression: &str) -> String {
        let quoted = expression.replace('\'', r"'\''");
        let command = format!("{} {option} '{quoted}'", self.command);
        self.pool.sh(User::Submitter, &command)
    }
}

/// The path of the last release's program, which is built once from the repository's history.
pub fn last_release() -> String {
    let built = Command::new(format!("{REPOSITORY}/tests/pool/last-release.sh")).output();
    stdout_of("last-release.sh", built.unwrap())
}

#[track_caller]
pub fn stdout_of(what: &str, output: Output) -> String {
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    let status = output.status;
    assert!(status.success(), "{what}: {status}\n{stdout}{stderr}");
    stdout.trim().into()
}
