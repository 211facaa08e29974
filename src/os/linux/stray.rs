//! Places a process that descends from none of our starters.
//!
//! A job can have a daemon start its processes, as `docker run` does, so the want of a mark proves
//! nothing. A process is outside only if it is older than the job, or is marked as another's.

#[cfg(test)]
mod tests;

use super::procfs::Procfs;
use crate::model::Untraced;
use crate::os::Starter;
use crate::os::process::{STARTD, Stat};
use crate::os::tracer::Stray;
use std::collections::BTreeSet;

/// Docker and Podman keep one of these above each container.
const CONTAINER_PARENTS: [&str; 2] = ["containerd-shim", "conmon"];

/// A running job, and the marks that its processes carry wherever they are reparented.
pub struct Marks {
    job: Starter,
    cgroups: Vec<String>,
    sessions: Vec<u32>,
    uids: Vec<u32>,
    /// Whether the starter's child runs as root or as HTCondor, as a Docker client does under any
    /// name. The job's own processes then have some other uid.
    may_be_docker: bool,
}

impl Marks {
    /// `children` are the starter's: the job's first process, or its `docker start`.
    pub fn of(proc: &Procfs, job: Starter, children: &[Stat]) -> Self {
        let slot = format!("_{}@", job.slot);
        let pids = || children.iter().map(|child| child.pid);
        // In a glidein the starter itself is in the cgroup of a slot, which is not this one.
        let inherited = proc.cgroups(job.key.starter);
        // The job owns all below the first part that names its slot, and may have made more there.
        let own = |path: String| {
            let is_own = |top: &&str| !inherited.iter().any(|starters| is_within(starters, top));
            slot_cgroups(&path, &slot).find(is_own).map(str::to_owned)
        };
        let uids: Vec<u32> = pids().filter_map(|pid| proc.user(pid)).collect();
        let daemons = [Some(0), proc.user("self")];
        Self {
            cgroups: pids().flat_map(|pid| proc.cgroups(pid)).filter_map(own).collect(),
            sessions: children.iter().filter(|c| c.session == c.pid).map(|c| c.session).collect(),
            may_be_docker: uids.iter().any(|uid| daemons.contains(&Some(*uid))),
            uids,
            job,
        }
    }
}

/// The cgroups on the way to `path` whose names have `mark` in them, from the top.
fn slot_cgroups<'a>(path: &'a str, mark: &'a str) -> impl Iterator<Item = &'a str> {
    let end_of_part = |start: usize| path[start..].find('/').map_or(path.len(), |end| start + end);
    path.match_indices(mark).map(move |(start, _)| &path[..end_of_part(start)])
}

fn is_within(path: &str, top: &str) -> bool {
    path.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// `lineage` is the process, and those of its ancestors that it does not share with our startd.
/// The marks that a job cannot forge come first.
pub fn place(proc: &Procfs, lineage: &[Stat], jobs: &[Marks]) -> Stray {
    let process = &lineage[0];
    // What is older than a starter is left over from an earlier job.
    let older = || jobs.iter().filter(|marks| marks.job.key.started <= process.started);
    let cgroups = proc.cgroups(process.pid);
    let is_in = |top: &String| cgroups.iter().any(|path| is_within(path, top));
    let marked = older()
        .find(|marks| marks.cgroups.iter().any(is_in))
        .or_else(|| older().find(|marks| marks.sessions.contains(&process.session)));
    if let Some(marks) = marked {
        return Stray::Of(marks.job.clone());
    }

    let ours = proc.cgroups("self");
    let is_foreign = |top: &str| !ours.iter().any(|path| is_within(path, top));
    let is_in_cgroup = |mark| cgroups.iter().any(|path| slot_cgroups(path, mark).any(is_foreign));
    let descends_from =
        |start: &str| lineage[1..].iter().any(|ancestor| ancestor.name.starts_with(start));
    if is_in_cgroup("_slot") || [STARTD, "slurmstepd"].into_iter().any(descends_from) {
        return Stray::Outside;
    }
    let contained = ["docker-", "libpod-"].into_iter().any(is_in_cgroup)
        || cgroups.iter().any(|path| path.contains("/docker/") && is_foreign(path))
        || CONTAINER_PARENTS.into_iter().any(descends_from);
    let uid = proc.user(process.pid);
    let has_uid = |marks: &Marks| uid.is_some_and(|uid| marks.uids.contains(&uid));

    let scratch = scratch_folders(proc, process.pid, contained);
    let is_named = |marks: &&Marks| scratch.contains(&marks.job.key.starter);
    let suspects: Vec<&Marks> = match scratch.is_empty() {
        // A container can run under any uid. Otherwise another user's process is not the job's.
        true => older().filter(|marks| contained || has_uid(marks)).collect(),
        false => older()
            .filter(is_named)
            .filter(|it| contained || it.may_be_docker || has_uid(it))
            .collect(),
    };
    let keys = suspects.iter().map(|marks| marks.job.key).collect();
    match suspects[..] {
        [] => Stray::Outside,
        [marks] if is_named(&marks) && (has_uid(marks) || (marks.may_be_docker && contained)) => {
            Stray::Of(marks.job.clone())
        }
        _ => {
            // A container, shell or notebook server from before these jobs is as good as a login.
            let is_old =
                |it: &Stat| suspects.iter().all(|marks| it.started < marks.job.key.started);
            let is_users = |it: &Stat| match contained {
                true => CONTAINER_PARENTS.iter().any(|name| it.name.starts_with(name)),
                false => uid != Some(0) && proc.user(it.pid) == uid,
            };
            // systemd names the cgroups of logins and of users' own services so.
            let is_login = descends_from("sshd")
                || ["session-", "user-"].into_iter().any(is_in_cgroup)
                || lineage[1..].iter().any(|it| is_old(it) && is_users(it));
            Stray::Untraced(if is_login { Untraced::Login(keys) } else { Untraced::Stray(keys) })
        }
    }
}

/// The pids of the starters whose scratch folders a process has among its mounts or variables.
fn scratch_folders(proc: &Procfs, pid: u32, contained: bool) -> BTreeSet<u32> {
    let mut paths = proc.mounts(pid);
    if !contained {
        // Scratch folders on volumes of their own show in everyone's mounts.
        let ours = proc.mounts("self");
        paths.retain(|mount| !ours.contains(mount));
    }
    // The environment is readable only where jobs run as our own user, as in a glidein.
    let environment = proc.words(pid, "environ").into_iter();
    paths.extend(environment.filter(|variable| variable.starts_with("_CONDOR_SCRATCH_DIR=")));
    let parts = paths.iter().flat_map(|path| path.split('/'));
    parts.filter_map(|part| part.strip_prefix("dir_")?.parse().ok()).collect()
}
