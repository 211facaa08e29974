//! The kinds of job, and how each gets its load onto a GPU.

use crate::fake;

/// How long a job runs before it opens its GPU, and how long it then works.
const IDLE_SECONDS: u32 = 5;
const BUSY_SECONDS: u32 = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    /// It opens its GPU as soon as it can.
    Eager,
    /// It never opens its GPU.
    Idle,
    /// Its process is an orphan with a session of its own.
    Daemon,
    /// The same, in a cgroup that the job has made beside its own.
    SubCgroup,
    Docker,
    /// A plain job that calls `docker run`.
    DockerRun,
    Apptainer,
}

/// What a job's record must have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Figures {
    /// Its true usage and peak, marked as its own.
    Own,
    /// The same, not so marked, as the monitor cannot know that nobody else was on its GPU.
    Device,
    /// No less than the truth, and not marked as its own.
    Mixed,
    /// `Own` or `Mixed`, depending on whether its slot was known before its first work.
    OwnOrMixed,
}

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub kind: Kind,
    pub gpu: usize,
    pub busy: f64,
    pub mib: u32,
    pub figures: Figures,
}

impl Kind {
    pub fn on(self, gpu: usize, busy: f64, mib: u32) -> Job {
        Job { kind: self, gpu, busy, mib, figures: Figures::Own }
    }
}

impl Job {
    pub fn gets(self, figures: Figures) -> Self {
        Self { figures, ..self }
    }

    pub fn script(&self) -> String {
        let load = format!("/node/load {} {} {} {BUSY_SECONDS}", self.gpu, self.busy, self.mib);
        // The pipe stays open for as long as the daemon runs.
        let daemon = format!("setsid --fork env -i {load} | cat");
        let work = match self.kind {
            Kind::Eager => return format!("#!/bin/sh -e\n{load}\n"),
            Kind::Plain | Kind::Docker | Kind::Apptainer => load,
            Kind::Idle => format!("sleep {BUSY_SECONDS}"),
            Kind::Daemon => daemon,
            Kind::SubCgroup => format!(
                "own=/sys/fs/cgroup$(cut -d : -f 3 /proc/self/cgroup)/../made/below
                mkdir -p $own
                sh -ec \"echo 0 >$own/cgroup.procs; exec {daemon}\""
            ),
            Kind::DockerRun => format!("docker run --rm --network none -v /node:/node node {load}"),
        };
        // Only the guest itself has bash.
        let is_contained = matches!(self.kind, Kind::Docker | Kind::Apptainer);
        let check = if is_contained { "test ! -e /bin/bash" } else { "" };
        format!("#!/bin/sh -e\n{check}\nsleep {IDLE_SECONDS}\n{work}\n")
    }

    pub fn submit_commands(&self) -> String {
        let universe = match self.kind {
            Kind::Docker => "universe = docker\ndocker_image = node\ndocker_network_type = none",
            Kind::Apptainer => "container_image = /node/image/\ntransfer_container = false",
            _ => "environment = PATH=/usr/bin",
        };
        let uuid = fake::uuid(self.gpu).replace("GPU-", "");
        format!("{universe}\nrequest_gpus = 1\nrequire_gpus = DeviceUuid == \"{uuid}\"")
    }
}
