//! A stand-in startd, with its tools, its execute folder and its jobs.

use crate::harness::*;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

/// A shell named `condor_startd`, which runs monitors and starters. They all write to `output`.
pub struct Startd<'a> {
    node: &'a Node,
    pub output: Monitor,
}

impl<'a> Startd<'a> {
    /// It names no host, and only the stand-in tools are ever given it.
    pub const ADDRESS: &'static str = "<stand-in>";

    pub fn new(node: &'a Node) -> Self {
        for name in ["condor_startd", "condor_starter"] {
            symlink("/bin/sh", node.path(name)).unwrap();
        }
        // Without these the monitor would find the tools of an HTCondor that is installed.
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
        for tool in ["condor_config_val", "condor_status"] {
            symlink(fixtures.join(tool), node.path("bin").join(tool)).unwrap();
        }
        fs::create_dir(node.path("execute")).unwrap();
        let mut command = node.program(node.path("condor_startd"));
        command.stdin(Stdio::piped());
        Self { node, output: Monitor::spawn(command) }
    }

    /// Runs a line that writes a pid to the file `pid`.
    fn launch(&mut self, line: &str) -> u32 {
        let _ = fs::remove_file(self.node.path("pid"));
        self.output.write_line(line);
        poll(|| self.node.read("pid").strip_suffix('\n')?.parse().ok()).expect("no pid")
    }

    /// Starts a fast monitor, and returns its pid.
    pub fn monitor(&mut self, arguments: &str) -> u32 {
        let json = arguments.contains("-json");
        self.output.classads &= !json;
        // A monitor that knows that the startd reads its output refuses to write JSON.
        let inherit =
            if json { String::new() } else { format!("CONDOR_INHERIT=\"$$ {}\"", Self::ADDRESS) };
        self.launch(&format!("{inherit} '{BINARY}' {FAST} {arguments} & echo $! > pid"))
    }

    /// Sends a monitor SIGTERM from the startd's own process, and waits for it to exit.
    pub fn stop_monitor(&mut self, monitor: u32) {
        self.launch(&format!("kill {monitor}; wait {monitor}; echo {monitor} > pid"));
    }

    /// The same, with SIGKILL 50 ms later.
    pub fn stop_and_kill_monitor(&mut self, monitor: u32) {
        let kill = format!("kill {monitor}; /bin/sleep 0.05; kill -9 {monitor}");
        self.launch(&format!("{kill}; wait {monitor} 2>&-; echo {monitor} > pid"));
    }

    /// The processes that have stayed behind for this startd's jobs.
    pub fn successors(&self) -> Vec<u32> {
        let arguments = format!("\0--successor\0{}\0", self.output.pid());
        let is_successor = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|line| line.contains(&arguments))
        };
        // For a moment, a child that it starts has the same arguments.
        let pids: Vec<u32> = all_pids().filter(is_successor).collect();
        let is_child = |pid: u32| parent(pid).is_none_or(|parent| pids.contains(&parent));
        pids.iter().copied().filter(|&pid| !is_child(pid)).collect()
    }

    /// Starts a job that nothing describes, and returns its pid. Its starter exits when it does.
    pub fn job(&mut self, slot: &str) -> u32 {
        let script = "/bin/sleep 600 & echo $! > pid; wait";
        self.launch(&format!("./condor_starter -c '{script}' starter -f -a {slot} 2>&- &"))
    }

    /// Ends a job and reaps its starter.
    pub fn end_job(&mut self, job: u32) {
        let starter = parent(job).unwrap();
        self.launch(&format!("kill {job}; wait {starter}; echo {job} > pid"));
    }

    /// Starts a job that holds GPU `n`, and has no folder.
    pub fn gpu_job_without_folder(&mut self, slot: &str, n: usize) -> Job {
        self.folderless_job(slot, &short_id(n))
    }

    fn folderless_job(&mut self, slot: &str, id: &str) -> Job {
        let started = now();
        let pid = self.job(slot);
        let starter = parent(pid).unwrap();
        let slot_ad = format!(
            "AssignedGPUs = \"{id}\"\nGPUs = 1\nJobId = \"{starter}.0\"\nJobStart = {}\n\
             MyAddress = \"{}\"\nName = \"{slot}@node\"\nStarterPid = {starter}\n",
            started as u64,
            Self::ADDRESS,
        );
        Job { pid, started, slot_ad, folder: self.node.path(&format!("execute/dir_{starter}")) }
    }

    /// Starts a job that holds GPU `n`, and has its slot's ad in a nested scratch folder.
    pub fn gpu_job(&mut self, slot: &str, n: usize) -> Job {
        self.job_holding(slot, &short_id(n))
    }

    /// The same for the GPU that has this id.
    pub fn job_holding(&mut self, slot: &str, id: &str) -> Job {
        let job = self.folderless_job(slot, id);
        fs::create_dir_all(job.folder.join("htcondor")).unwrap();
        job.replace_file(&job.slot_ad);
        fs::create_dir(job.folder.join("scratch")).unwrap();
        job
    }
}

pub struct Job {
    pub pid: u32,
    /// In Unix time.
    pub started: f64,
    pub slot_ad: String,
    folder: PathBuf,
}

impl Job {
    pub fn file_path(&self) -> PathBuf {
        self.folder.join("htcondor/.update.ad")
    }

    pub fn file(&self) -> String {
        fs::read_to_string(self.file_path()).unwrap()
    }

    /// Replaces the file as the startd does, by a rename.
    pub fn replace_file(&self, text: &str) {
        let new = self.folder.join("htcondor/.update.ad.tmp");
        fs::write(&new, text).unwrap();
        fs::rename(new, self.file_path()).unwrap();
    }

    /// What the starter would read, which is the last value in the file, or else `absent`.
    fn text(&self, name: &str) -> String {
        let file = self.file();
        let value =
            file.lines().rev().find_map(|line| line.strip_prefix(name)?.strip_prefix(" = "));
        value.unwrap_or("absent").to_owned()
    }

    pub fn figure(&self, name: &str) -> String {
        in_a_slot(&self.text(name)).to_owned()
    }

    /// How many seconds longer the job could run and still have its `GPUsUsage`.
    pub fn usage_lasts(&self) -> f64 {
        let text = self.text("GPUsUsage");
        let longest = text.split(" <= ").nth(1).unwrap().split(')').next().unwrap().split(" + ");
        self.started + longest.map(|it| it.parse::<f64>().unwrap()).sum::<f64>() - now()
    }

    #[track_caller]
    pub fn until_figure(&self, name: &str, value: &str) {
        let found = poll(|| (self.figure(name) == value).then_some(()));
        assert!(found.is_some(), "{name} is not {value} in:\n{}", self.file());
    }

    /// Checks a usage in the file, to within half a second's work, for a job that was idle until
    /// the Unix time `busy_from` and has been `busy` ever since.
    #[track_caller]
    pub fn assert_usage(&self, name: &str, busy: f64, busy_from: f64) {
        let (figure, age) = (self.figure(name), now() - self.started);
        let usage: f64 = figure.parse().unwrap_or_else(|_| panic!("{name} is {figure}"));
        assert_near(usage, busy * (now() - busy_from) / age, 0.5 * busy / age);
    }
}
