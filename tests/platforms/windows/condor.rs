//! HTCondor on a [`Windows`] machine, played by `stand_in/`. Pids are those of Windows.

use crate::harness::*;
use crate::wine::*;

const TOOLS: [&str; 5] =
    ["condor_config_val", "condor_history", "condor_q", "condor_status", "condor_version"];

/// A stand-in, as the pids that lead to it from the first, which has none.
#[derive(Clone, Debug, Default)]
pub struct Process(Vec<u32>);

impl Process {
    pub fn pid(&self) -> u32 {
        *self.0.last().unwrap()
    }
}

pub struct Condor<'a> {
    node: &'a Windows,
    /// What the startd has read from its cron jobs.
    pub output: Monitor,
    pub startd: Process,
    slots: String,
    gpus: String,
}

/// Installs the tools in a folder below `C:\`.
pub fn install_tools(node: &Windows, folder: &str) {
    TOOLS.iter().for_each(|tool| node.install("stand_in.exe", &format!("{folder}/{tool}.exe")));
    fs::create_dir(node.path(folder).join("answers")).unwrap();
}

/// Sets what a tool in that folder prints. See stand_in/tool.rs.
pub fn answer(node: &Windows, folder: &str, question: &str, text: &str) {
    let answers = node.path(folder).join("answers");
    fs::write(answers.join("new"), text).unwrap();
    fs::rename(answers.join("new"), answers.join(question)).unwrap();
}

impl<'a> Condor<'a> {
    /// A startd that offers GPU 0 twice, and GPU 1 once.
    pub fn new(node: &'a Windows) -> Self {
        install_tools(node, "condor/bin");
        for name in ["condor_master", "condor_startd", "condor_starter", "job"] {
            node.install("stand_in.exe", &format!("condor/bin/{name}.exe"));
        }
        let mut master = node.program(r"C:\condor\bin\condor_master.exe");
        master.stdin(Stdio::piped());
        let (output, gpus) = (Monitor::spawn(master), [0, 0, 1].map(short_id).join(", "));
        let mut condor =
            Self { node, output, startd: Process::default(), slots: String::new(), gpus };
        condor.startd = condor.spawn(&Process::default(), "condor_startd.exe");
        condor
            .answer("condor_config_val -dump", "CONDOR_VERSION = 25.14.1\nUPDATE_INTERVAL = 300\n");
        condor.advertise("slot1", "SlotType = \"Partitionable\"\n");
        condor
    }

    pub fn answer(&self, question: &str, text: &str) {
        answer(self.node, "condor/bin", question, text);
    }

    fn advertise(&mut self, slot: &str, attributes: &str) {
        let gpus = &self.gpus;
        self.slots += &format!(
            "Name = \"{slot}@node\"\nDetectedGPUs = \"{gpus}\"\nTotalGPUs = 3\n{attributes}\n"
        );
        self.answer("condor_status -long", &self.slots);
    }

    /// Has a process obey a command of stand_in/process.rs, and returns the reply.
    #[track_caller]
    pub fn tell(&self, process: &Process, command: &str) -> u32 {
        let _ = fs::remove_file(self.node.path("reply"));
        let route: String = process.0.iter().map(|pid| format!("at {pid} ")).collect();
        self.output.write_line(&(route + command));
        let reply = poll(|| self.node.read("reply").strip_suffix('\n')?.parse().ok());
        reply.unwrap_or_else(|| panic!("no reply to {command:?}:\n{}", self.output.stderr()))
    }

    /// Has the startd obey a command about a cron job.
    #[track_caller]
    pub fn on(&self, verb: &str, pid: u32) -> u32 {
        self.tell(&self.startd, &format!("{verb} {pid}"))
    }

    #[track_caller]
    fn child(&self, parent: &Process, command: &str) -> Process {
        Process([&parent.0[..], &[self.tell(parent, command)]].concat())
    }

    #[track_caller]
    pub fn spawn(&self, parent: &Process, program: &str) -> Process {
        self.child(parent, &format!(r"spawn C:\condor\bin\{program}"))
    }

    /// The same, with the pid of a process that has ended.
    #[track_caller]
    pub fn spawn_as(&self, pid: u32, parent: &Process, program: &str) -> Process {
        self.child(parent, &format!(r"spawn-as {pid} C:\condor\bin\{program}"))
    }

    /// Ends this one process. Its children become orphans, and take no more commands.
    pub fn end(&self, process: &Process) {
        let (pid, parent) = process.0.split_last().unwrap();
        self.tell(&Process(parent.to_vec()), &format!("end {pid}"));
    }

    /// Starts a starter, for a job that holds GPU `n`.
    pub fn starter(&mut self, slot: &str, n: usize) -> Process {
        let started = now() as u64;
        let starter = self.spawn(&self.startd, &format!("condor_starter.exe -f -a {slot} node"));
        self.advertise_job(slot, n, starter.pid(), started);
        starter
    }

    /// Ends the only starter, and starts another in its slot that has its pid.
    pub fn replace_starter(&mut self, old: &Process, slot: &str, n: usize) -> Process {
        self.end(old);
        let program = format!("condor_starter.exe -f -a {slot} node");
        let starter = self.spawn_as(old.pid(), &self.startd, &program);
        self.slots.clear();
        self.advertise_job(slot, n, starter.pid(), now() as u64);
        starter
    }

    fn advertise_job(&mut self, slot: &str, n: usize, pid: u32, started: u64) {
        let gpu = short_id(n);
        let attributes = format!(
            "AssignedGPUs = \"{gpu}\"\nGPUs = 1\nJobId = \"{pid}.0\"\nJobStart = {started}\n\
             RemoteUser = \"ann@pool\"\nSlotType = \"Dynamic\"\nStarterPid = {pid}\n"
        );
        self.advertise(slot, &attributes);
    }

    pub fn job(&mut self, slot: &str, n: usize) -> Process {
        let starter = self.starter(slot, n);
        self.spawn(&starter, "job.exe")
    }

    /// Starts a fast monitor, whose output nobody reads yet. It keeps `C:\condor\log\metrics`.
    pub fn unread_monitor(&self, arguments: &str) -> u32 {
        let command = format!("cron {MONITOR} GPUs_MONITOR {FAST} -prometheus metrics {arguments}");
        self.tell(&self.startd, &command)
    }

    /// Starts a fast monitor, and waits until it measures.
    #[track_caller]
    pub fn monitor(&mut self, arguments: &str) -> u32 {
        let pid = self.unread_monitor(arguments);
        self.on("follow", pid);
        self.output.until_ad(|ad| ad.has_status("ok"));
        pid
    }

    /// Terminates a monitor, as the startd does.
    pub fn kill(&self, monitor: u32) {
        self.on("kill", monitor);
        self.on("wait", monitor);
    }

    /// The first value of `condor_gpu_<name>` that has this text among its labels, or NaN.
    pub fn metric(&self, name: &str, label: &str) -> f64 {
        let (metrics, start) = (self.node.read("condor/log/metrics"), format!("condor_gpu_{name}"));
        let line = metrics.lines().find(|line| line.starts_with(&start) && line.contains(label));
        line.and_then(|line| line.rsplit(' ').next()?.parse().ok()).unwrap_or(f64::NAN)
    }

    /// Waits until the metrics have a reading from after this Unix time.
    #[track_caller]
    pub fn until_reading_after(&self, time: f64) {
        wait_for("a reading", || self.metric("monitor_last_reading_timestamp", "") > time);
    }
}

impl Drop for Condor<'_> {
    /// Every stand-in holds the pipes of `output`, which waits for them to close.
    fn drop(&mut self) {
        // Wine ends its programs in no order, and the startd could be in the middle of an ad.
        let stream = self.output.stdout();
        let whole = stream.rfind("\n- ").and_then(|at| Some(at + stream[at + 1..].find('\n')? + 2));
        self.output.classads = false;
        self.node.shut_down();
        if std::thread::panicking() {
            let metrics = self.node.read("condor/log/metrics");
            metrics.lines().filter(|it| !it.starts_with('#')).for_each(|it| eprintln!("{it}"));
        } else {
            Ad::parse_all(&stream[..whole.unwrap_or(0)]);
        }
    }
}
