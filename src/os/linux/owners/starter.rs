//! Recognizes a `condor_starter`, and the processes that have strayed from under one.

use super::STARTER;
use crate::model::{JobInfo, JobKey};
use crate::os::linux::procfs::{Procfs, Stat};
use std::collections::BTreeSet;

#[derive(Clone, Debug)]
pub struct Starter {
    pub key: JobKey,
    /// The slot's name without the host.
    pub slot: String,
}

/// `process`, if it is a starter that `parent` started as a startd.
///
/// A job can take any name and arguments, but not a startd for a parent, nor the startd's uid.
pub fn starter_of(proc: &Procfs, process: &Stat, parent: &Stat) -> Option<Starter> {
    if process.name != STARTER || proc.real_uid(process.pid)? != proc.real_uid(parent.pid)? {
        return None;
    }
    let words = proc.words(process.pid, "cmdline");
    let after = |flag: &str| words.iter().skip_while(|word| *word != flag).nth(1);
    // `-slot-name` is there whenever STARTER_LOG_NAME_APPEND has changed or removed `-a`.
    let slot = after("-slot-name").or_else(|| after("-a"))?;
    let key = JobKey { starter: process.pid, started: process.started };
    JobInfo::is_slot_name(slot).then(|| Starter { key, slot: slot.clone() })
}

/// A running job, and the marks that its processes carry wherever they are reparented.
pub struct Marks {
    pub job: Starter,
    cgroups: Vec<String>,
    sessions: Vec<u32>,
    uids: Vec<u32>,
    docker: bool,
}

impl Marks {
    /// `children` are the starter's: the job's first process, or its `docker start`.
    pub fn of(proc: &Procfs, job: Starter, children: &[Stat]) -> Self {
        let slot = format!("_{}@", job.slot);
        // The job's cgroup ends at the part that names its slot; it may have made more below.
        let own = |path: String| {
            let start = path.rfind(&slot)?;
            let end = path[start..].find('/').map_or(path.len(), |end| start + end);
            Some(format!("{}/", &path[..end]))
        };
        let pids = || children.iter().map(|child| child.pid);
        // Not by its arguments: reading those of a job's process blocks if that is stuck.
        let daemons = [Some(0), proc.real_uid("self")];
        let docker = children.iter().any(|child| {
            ["docker", "podman", "sudo"].contains(&child.name.as_str())
                && proc.real_uid(child.pid).is_some_and(|uid| daemons.contains(&Some(uid)))
        });
        // In a glidein the starter itself is in the cgroup of a slot, which is not this one.
        let inherited: Vec<_> = proc.cgroups(job.key.starter).into_iter().filter_map(own).collect();
        Self {
            cgroups: pids()
                .flat_map(|pid| proc.cgroups(pid))
                .filter_map(own)
                .filter(|path| !inherited.contains(path))
                .collect(),
            sessions: children.iter().filter(|c| c.session == c.pid).map(|c| c.session).collect(),
            uids: pids().filter(|_| !docker).filter_map(|pid| proc.real_uid(pid)).collect(),
            docker,
            job,
        }
    }
}

pub enum Stray {
    Of(Starter),
    /// It carries no mark, but nothing rules out that it is a job's.
    Doubtful,
    Outside,
}

/// Places a process that descends from no starter. The marks that a job cannot forge come first.
pub fn place(proc: &Procfs, lineage: &[Stat], jobs: &[Marks]) -> Stray {
    let process = &lineage[0];
    // What is older than a starter is left over from an earlier job.
    let older = || jobs.iter().filter(|marks| marks.job.key.started <= process.started);
    let cgroups = proc.cgroups(process.pid);
    let within = |own: &String| cgroups.iter().any(|path| format!("{path}/").starts_with(own));
    let marked = older()
        .find(|marks| marks.cgroups.iter().any(within))
        .or_else(|| older().find(|marks| marks.sessions.contains(&process.session)));
    if let Some(marks) = marked {
        return Stray::Of(marks.job.clone());
    }

    // A process cannot leave its job's cgroup, so a job that has one is ruled out by now.
    let uid = proc.real_uid(process.pid);
    let alike = |marks: &&Marks| {
        marks.cgroups.is_empty() && uid.is_some_and(|uid| marks.uids.contains(&uid))
    };
    let contained = cgroups.iter().any(|path| path.contains("docker") || path.contains("libpod"));
    let mut paths = proc.mounts(process.pid);
    if !contained {
        // Scratch folders on volumes of their own show in everyone's mounts.
        let ours = proc.mounts("self");
        paths.retain(|mount| !ours.contains(mount));
    }
    // The environment is readable only where jobs run as our own user, as in a glidein.
    let environment = proc.words(process.pid, "environ").into_iter();
    paths.extend(environment.filter(|variable| variable.starts_with("_CONDOR_SCRATCH_DIR=")));
    let parts = paths.iter().flat_map(|path| path.split('/'));
    let starters: BTreeSet<u32> =
        parts.filter_map(|part| part.strip_prefix("dir_")?.parse().ok()).collect();
    let mut named = older().filter(|marks| starters.contains(&marks.job.key.starter));
    match (named.next(), named.next()) {
        (Some(marks), None) if alike(&marks) || (marks.docker && contained) => {
            Stray::Of(marks.job.clone())
        }
        (Some(_), Some(_)) => Stray::Doubtful,
        _ if !starters.is_empty() => Stray::Outside,
        _ => {
            // A daemon that a job's user started during the job, and that init has adopted.
            let orphan =
                lineage.iter().take_while(|p| proc.real_uid(p.pid) == uid).find(|p| p.parent == 1);
            let during = |marks: &Marks| orphan.is_some_and(|p| marks.job.key.started <= p.started);
            if older().filter(alike).any(during) { Stray::Doubtful } else { Stray::Outside }
        }
    }
}
