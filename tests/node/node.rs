//! HTCondor in the guest: starting it, running jobs, and holding their records against the truth.

use crate::jobs::{Figures, Job, Kind};
use crate::{driver, fake};
use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

const JOBS: &str = "/node/jobs";
const EXECUTE: &str = "/var/lib/condor/execute";
/// The container runs the guest's own HTCondor, and the guest's tools find its daemons.
const SHARED_WITH_CONTAINER: [&str; 9] = [
    "/usr",
    "/etc",
    "/tmp",
    "/node",
    "/var/lib/condor",
    "/var/lock/condor",
    "/var/log/condor",
    "/var/run/condor",
    "/var/spool/condor",
];
const PATIENCE: Duration = Duration::from_secs(200);
/// A job's usage may be off by this many seconds of its work.
const SECONDS_OFF: f64 = 2.0;
/// On a shared GPU by this many busy seconds more: three samples, each of which names one process.
const SHARE_OFF: f64 = 0.5;

#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    Systemd,
    /// The same, with `/proc` mounted so.
    Hidepid,
    /// In a Docker container, which has these further options.
    Container(&'static str),
}

pub struct Node(Setup);

/// Runs a command as root, which must succeed. Returns its stdout.
#[track_caller]
pub fn sh(command: &str) -> String {
    let mut bash = Command::new("bash");
    let output = bash.args(["-ec", command]).env("FAKE_GPU_DIR", driver::FOLDER).output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{command}: {}\n{stdout}{stderr}", output.status);
    stdout.trim().into()
}

#[track_caller]
fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "waited {PATIENCE:?} for {what}");
        thread::sleep(Duration::from_secs(2));
    }
}

impl Node {
    /// Starts HTCondor with empty logs and history, and waits for the monitor's first report.
    pub fn start(setup: Setup, config: &str) -> Self {
        assert!(fs::exists("/node/guest.sh").unwrap(), "run these tests by tests/node/run.sh");
        driver::start();
        let node = Self(setup);
        sh(&format!(
            "rm -rf {JOBS} /run/{{,lock/}}condor /var/{{log,spool}}/condor {EXECUTE}
            install -d -o condor -g condor /run/{{,lock/}}condor /var/{{log,spool}}/condor {EXECUTE}
            install -d -o submitter {JOBS}"
        ));
        fs::write("/etc/condor/config.d/zz-test.conf", config).unwrap();
        match setup {
            Setup::Systemd => sh("systemctl start condor"),
            Setup::Hidepid => sh("mount -o remount,hidepid=2 /proc; systemctl start condor"),
            Setup::Container(options) => {
                let shared =
                    SHARED_WITH_CONTAINER.map(|path| format!("-v {path}:{path}")).join(" ");
                sh(&format!(
                    "docker run --detach --name condor --network host --uts host -e FAKE_GPU_DIR \
                    {options} {shared} node /usr/sbin/condor_master -f"
                ))
            }
        };
        let status = "condor_status -af GPUsMonitorStatus 2>&1 || true";
        wait_until("the monitor", || sh(status) == "ok");
        node
    }

    /// Submits these jobs together, and checks each one's record.
    #[track_caller]
    pub fn check(&self, jobs: &[Job]) {
        let clusters: Vec<u32> = jobs.iter().map(submit).collect();
        let mut starts = BTreeMap::new();
        wait_until("the jobs to end", || {
            starts.extend(running_jobs());
            clusters.iter().all(|cluster| has_ended(*cluster))
        });
        let mut records = BTreeMap::new();
        wait_until("the history", || {
            records = history();
            clusters.iter().all(|cluster| records.contains_key(cluster))
        });
        println!(
            "\n  {:10}{:>4}{:>8}{:>7}{:>8}{:>7}{:>7}  Figures",
            "Job", "GPU", "Run, s", "Usage", "Record", "Peak", "Record"
        );
        let is_wrong = |(job, id): &(&Job, u32)| {
            let neighbours = jobs.iter().filter(|it| it.gpu == job.gpu).count() - 1;
            !compare(job, neighbours > 0, starts[id], &records[id])
        };
        let wrong: Vec<_> = jobs.iter().zip(clusters).filter(is_wrong).collect();
        assert!(wrong.is_empty(), "these jobs have wrong records: {wrong:?}");
        let master = fs::read_to_string("/var/log/condor/MasterLog").unwrap();
        assert!(!master.contains("The STARTD (pid"), "the startd has exited");
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if thread::panicking() {
            let tails = "cd /var/log/condor
                tail -n 12 StartLog StarterLog.slot* /node/gpu/world /node/jobs/*.{log,err}
                condor_status -af Name GPUsMonitorStatus GPUsMonitorReason; condor_q -all
                tail -n 12 MasterLog; docker logs condor";
            eprintln!("{}", sh(&format!("set +e; exec 2>&1; {tails}; true")));
        }
        match self.0 {
            Setup::Systemd => sh("systemctl stop condor"),
            Setup::Hidepid => sh("systemctl stop condor; mount -o remount,hidepid=0 /proc"),
            Setup::Container(_) => sh("docker rm --force condor"),
        };
    }
}

/// Returns the job's cluster id.
fn submit(job: &Job) -> u32 {
    let name = format!("{JOBS}/{:?}-{}-{}", job.kind, job.gpu, job.mib);
    fs::write(format!("{name}.sh"), job.script()).unwrap();
    let commands = format!(
        "executable = {name}.sh
        initialdir = {JOBS}
        should_transfer_files = yes
        log = $(Cluster).log
        error = $(Cluster).err
        request_memory = 256MB
        request_disk = 10MB
        {}
        queue\n",
        job.submit_commands()
    );
    fs::write(format!("{name}.sub"), commands).unwrap();
    let as_user = "setpriv --reuid submitter --regid submitter --init-groups";
    let ids = sh(&format!("chmod +x {name}.sh; {as_user} condor_submit -terse {name}.sub"));
    ids.split('.').next().unwrap().parse().unwrap()
}

fn has_ended(cluster: u32) -> bool {
    let events = fs::read_to_string(format!("{JOBS}/{cluster}.log")).unwrap();
    let mishaps = ["Job was held", "Job was evicted", "Shadow exception"];
    assert!(!mishaps.iter().any(|words| events.contains(words)), "{events}");
    events.contains("Job terminated")
}

/// Each running job's cluster id, and the Unix time at which its starter made its folder.
fn running_jobs() -> impl Iterator<Item = (u32, f64)> {
    fs::read_dir(EXECUTE).unwrap().flatten().filter_map(|folder| {
        let read = |name| fs::read_to_string(folder.path().join(name)).ok();
        let ad = read("scratch/.job.ad").or_else(|| read(".job.ad"))?;
        let cluster = ad.lines().find_map(|line| line.strip_prefix("ClusterId = "))?;
        let made = folder.metadata().ok()?.created().unwrap();
        Some((cluster.parse().ok()?, made.duration_since(UNIX_EPOCH).unwrap().as_secs_f64()))
    })
}

#[derive(Debug)]
struct Record {
    exit_code: Option<i32>,
    gpus: String,
    usage: Option<f64>,
    own_usage: Option<f64>,
    peak: Option<f64>,
}

/// By cluster.
fn history() -> BTreeMap<u32, Record> {
    let names = "ClusterId ExitCode AssignedGPUs GPUsAverageUsage GPUsUsage GPUsMemoryUsage";
    let record = |line: &str| {
        let words = Vec::from_iter(line.split('\t').map(str::trim));
        let [usage, own_usage, peak] = [3, 4, 5].map(|index| words[index].parse().ok());
        let (exit_code, gpus) = (words[1].parse().ok(), words[2].to_owned());
        (words[0].parse().expect(line), Record { exit_code, gpus, usage, own_usage, peak })
    };
    sh(&format!("condor_history -af:t {names}")).lines().map(record).collect()
}

/// Prints a job's record beside the truth, and says whether it is as it must be.
fn compare(job: &Job, is_shared: bool, start: f64, record: &Record) -> bool {
    assert_eq!((record.exit_code, &record.gpus), (Some(0), &fake::short_id(job.gpu)), "{job:?}");
    let (run, usage, tolerance) = match job.kind {
        Kind::Idle => (None, 0.0, 0.0),
        _ => {
            let (began, ended) = driver::times_of(job.mib).expect("a job has made no load");
            let run = ended - start;
            let off = job.busy * SECONDS_OFF + if is_shared { SHARE_OFF } else { 0.0 };
            (Some(run), job.busy * (ended - began) / run, off / run)
        }
    };
    let peak = f64::from(job.mib);
    let text =
        |figure: Option<f64>, decimals| figure.map_or("-".into(), |it| format!("{it:.decimals$}"));
    println!(
        "  {:10}{:4}{:>8}{usage:7.3}{:>8}{peak:7}{:>7}  {}",
        format!("{:?}", job.kind),
        job.gpu,
        text(run, 1),
        text(record.usage, 3),
        text(record.peak, 0),
        if record.own_usage.is_some() { "own" } else { "device" }
    );
    let is_near = record.usage.is_some_and(|it| (it - usage).abs() <= tolerance);
    let is_true = is_near && record.peak == Some(peak);
    let is_no_less = record.usage >= Some(usage - tolerance) && record.peak >= Some(peak);
    match job.figures {
        Figures::Own => is_true && record.own_usage == record.usage,
        Figures::Device => is_true && record.own_usage.is_none(),
        Figures::Mixed => is_no_less && record.own_usage.is_none(),
        Figures::OwnOrMixed if record.own_usage.is_some() => {
            is_true && record.own_usage == record.usage
        }
        Figures::OwnOrMixed => is_no_less,
    }
}
