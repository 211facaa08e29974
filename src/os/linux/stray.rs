//! Places a process that descends from none of our starters.
//!
//! A job can have a daemon start its processes, as `docker run` does, so the want of a mark proves
//! nothing. A process is outside only if it is older than the job, or is marked as another's. Users
//! choose names and make cgroups and mounts, so such a mark counts only if no user can have made it.

#[cfg(test)]
mod tests;

use super::procfs::{Mount, Procfs};
use crate::model::Untraced;
use crate::os::Starter;
use crate::os::process::{STARTD, STARTER, Stat};
use crate::os::tracer::Stray;
use std::collections::BTreeSet;

/// Docker and Podman keep one of these above each container.
const CONTAINER_PARENTS: [&str; 2] = ["containerd-shim", "conmon"];
/// The starts of the names of their containers' cgroups.
const CONTAINER_CGROUPS: [&str; 2] = ["docker-", "libpod-"];

/// A running job, and the marks that its processes carry wherever they are reparented.
pub struct Marks {
    job: Starter,
    cgroups: Vec<String>,
    sessions: Vec<u32>,
    uids: Vec<u32>,
    /// Whether the starter's child runs as root or as HTCondor, as a Docker client does under any
    /// name. The job's own processes then have some other uid.
    may_be_docker: bool,
    /// Whether that child has taken a subordinate uid.
    hides_its_user: bool,
}

impl Marks {
    /// `children` are the starter's: the job's first process, or its `docker start`.
    pub fn of(proc: &Procfs, job: Starter, children: &[Stat]) -> Self {
        let slot = slot_mark(&job);
        let pids = || children.iter().map(|child| child.pid);
        // In a glidein the starter itself is in the cgroup of a slot, which is not this one.
        let inherited = proc.cgroups(job.key.starter);
        // The job owns all below the first part that names its slot, and may have made more there.
        let own = |path: String| {
            let found = cgroups_apart(&path, &inherited).find(|(name, _)| name.contains(&slot));
            found.map(|(_, top)| top.to_owned())
        };
        Self {
            cgroups: pids().flat_map(|pid| proc.cgroups(pid)).filter_map(own).collect(),
            sessions: children.iter().filter(|c| c.session == c.pid).map(|c| c.session).collect(),
            may_be_docker: pids().any(|pid| proc.is_daemon(pid)),
            hides_its_user: pids().any(|pid| proc.has_subordinate_uid(pid)),
            uids: pids().filter_map(|pid| proc.user(pid)).collect(),
            job,
        }
    }
}

/// What the name of a job's cgroup has in it.
fn slot_mark(job: &Starter) -> String {
    format!("_{}@", job.slot)
}

/// The names and paths of the cgroups on the way down to `path` that have none of `others` in them.
fn cgroups_apart<'a>(path: &'a str, others: &[String]) -> impl Iterator<Item = (&'a str, &'a str)> {
    let ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
    let tops = ends.map(|end| &path[..end]);
    let apart = tops.filter(|top| !others.iter().any(|other| is_within(other, top)));
    apart.filter_map(|top| Some((top.rsplit_once('/')?.1, top)))
}

fn is_within(path: &str, top: &str) -> bool {
    path.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}

/// What root has made a cgroup for. The names below such a cgroup are its user's choice.
#[derive(PartialEq)]
enum Cgroup<'a> {
    /// HTCondor's or Slurm's, with its name.
    Slot(&'a str),
    Container,
    Login,
    /// The services and rootless containers of this uid.
    User(u32),
}

impl<'a> Cgroup<'a> {
    fn named(name: &'a str) -> Option<Self> {
        match name.strip_prefix("user@").and_then(|rest| rest.strip_suffix(".service")) {
            Some(uid) => uid.parse().ok().map(Self::User),
            None if name.starts_with("session-") => Some(Self::Login),
            None if name == "docker" || starts_with_any(name, &CONTAINER_CGROUPS) => {
                Some(Self::Container)
            }
            None => {
                (name.contains("_slot") || name.starts_with("slurm")).then_some(Self::Slot(name))
            }
        }
    }
}

/// `lineage` is the process, and those of its ancestors that it does not share with our startd.
pub fn place(proc: &Procfs, lineage: &[Stat], jobs: &[Marks]) -> Stray {
    let process = &lineage[0];
    // What is older than a starter is left over from an earlier job.
    let older = Vec::from_iter(jobs.iter().filter(|it| it.job.key.started <= process.started));
    let paths = proc.cgroups(process.pid);
    let is_in = |top: &String| paths.iter().any(|path| is_within(path, top));
    let marked = (older.iter().find(|marks| marks.cgroups.iter().any(is_in)))
        .or_else(|| older.iter().find(|marks| marks.sessions.contains(&process.session)));
    if let Some(marks) = marked {
        return Stray::Of(marks.job.clone());
    }
    let origin = Origin::of(proc, lineage, &paths);
    if origin.is_another_batch_job(&older) {
        return Stray::Outside;
    }

    let (contained, witness) = (origin.is_in_roots_container(), origin.witness());
    let mounts_are_roots = proc.is_in_our_user_namespace(witness);
    let scratch = match contained && !mounts_are_roots {
        true => BTreeSet::new(),
        false => scratch_folders(proc, witness, contained, jobs),
    };
    let is_named = |marks: &&Marks| scratch.contains(&marks.job.key.starter);
    let is_foreign_starter = |pid: &u32| {
        !jobs.iter().any(|marks| marks.job.key.starter == *pid) && is_starter(proc, *pid)
    };
    let has_user = |marks: &Marks| marks.uids.iter().any(|uid| origin.users.contains(uid));
    let may_be_anybodys = contained || origin.users.is_empty();
    let mut suspects = older;
    suspects.retain(|marks| may_be_anybodys || marks.hides_its_user || has_user(marks));
    if suspects.iter().any(is_named) {
        suspects.retain(is_named);
    } else if mounts_are_roots && scratch.iter().any(is_foreign_starter) {
        return Stray::Outside;
    }
    let keys = suspects.iter().map(|marks| marks.job.key).collect();
    match suspects[..] {
        [] => Stray::Outside,
        [marks] if is_named(&marks) && (has_user(marks) || (marks.may_be_docker && contained)) => {
            Stray::Of(marks.job.clone())
        }
        // The folder of a starter that has ended is a sign of an earlier job, but no proof.
        _ if mounts_are_roots && scratch.iter().any(|pid| proc.stat(*pid).is_none()) => {
            Stray::Untraced(Untraced::Login(keys))
        }
        _ if origin.is_login(&suspects) => Stray::Untraced(Untraced::Login(keys)),
        _ => Stray::Untraced(Untraced::Stray(keys)),
    }
}

/// Where a process comes from.
struct Origin<'a> {
    proc: &'a Procfs,
    lineage: &'a [Stat],
    paths: &'a [String],
    cgroups: Vec<Cgroup<'a>>,
    /// Where in the lineage its outermost container's parent is. Below that a job can have any
    /// uid, and can run a startd.
    container_at: Option<usize>,
    /// The uids that have had a hand in it. A rootless container's parent has its user's.
    users: Vec<u32>,
}

impl<'a> Origin<'a> {
    fn of(proc: &'a Procfs, lineage: &'a [Stat], paths: &'a [String]) -> Self {
        let ours = proc.cgroups("self");
        let topmost = |path| cgroups_apart(path, &ours).find_map(|(name, _)| Cgroup::named(name));
        let cgroups: Vec<Cgroup> = paths.iter().map(String::as_str).filter_map(topmost).collect();
        let user = |it: &Stat| proc.user(it.pid).filter(|_| !proc.has_subordinate_uid(it.pid));
        let ancestors = lineage[1..].iter().filter_map(user).filter(|uid| *uid != 0);
        let managers = cgroups.iter().filter_map(|cgroup| match cgroup {
            Cgroup::User(uid) => Some(*uid),
            _ => None,
        });
        let users = user(&lineage[0]).into_iter().chain(ancestors).chain(managers).collect();
        let is_parent = |at: &usize| starts_with_any(&lineage[*at].name, &CONTAINER_PARENTS);
        let container_at = (1..lineage.len()).rfind(is_parent);
        Self { proc, lineage, paths, cgroups, container_at, users }
    }

    fn roots_container_at(&self) -> Option<usize> {
        self.container_at.filter(|at| self.proc.user(self.lineage[*at].pid) == Some(0))
    }

    fn is_in_roots_container(&self) -> bool {
        self.roots_container_at().is_some() || self.cgroups.contains(&Cgroup::Container)
    }

    /// The process whose mounts count. A container's first still has those that its daemon made.
    fn witness(&self) -> u32 {
        self.lineage[self.roots_container_at().map_or(0, |at| at - 1)].pid
    }

    fn descends_from(&self, daemons: &[&str]) -> bool {
        let is_one = |it: &Stat| starts_with_any(&it.name, daemons) && self.proc.is_daemon(it.pid);
        let above = &self.lineage[self.container_at.unwrap_or(1)..];
        !self.is_in_roots_container() && above.iter().any(is_one)
    }

    /// Whether another startd or Slurm runs it, or it is in a slot that none of `jobs` has.
    fn is_another_batch_job(&self, jobs: &[&Marks]) -> bool {
        // A job's first process need not be in the job's cgroup, which is then known only by name.
        let may_have =
            |it: &Marks, name: &str| it.cgroups.is_empty() && name.contains(&slot_mark(&it.job));
        let is_foreign = |cgroup: &Cgroup| match cgroup {
            Cgroup::Slot(name) => !jobs.iter().any(|marks| may_have(marks, name)),
            _ => false,
        };
        self.descends_from(&[STARTD, "slurmstepd"])
            || (self.roots_container_at().is_none() && self.cgroups.iter().any(is_foreign))
    }

    /// A container, shell or notebook server from before these jobs is as good as a login.
    fn is_login(&self, jobs: &[&Marks]) -> bool {
        let Self { proc, lineage, .. } = self;
        let is_old = |it: &Stat| jobs.iter().all(|marks| it.started < marks.job.key.started);
        let is_users =
            |it: &Stat| proc.user(it.pid).is_some_and(|uid| uid != 0 && self.users.contains(&uid));
        let has_old_origin = match self.is_in_roots_container() {
            true => self.roots_container_at().is_some_and(|at| is_old(&lineage[at])),
            false => lineage[1..].iter().any(|it| is_old(it) && is_users(it)),
        };
        let is_persons = |cgroup: &Cgroup| match cgroup {
            Cgroup::User(_) => !is_container_without_login(proc, lineage[0].pid, self.paths),
            other => *other == Cgroup::Login,
        };
        // A container with a startd of its own may be a job's pilot, or the site's backfill.
        let is_pilot = self.is_in_roots_container() && lineage.iter().any(|it| it.name == STARTD);
        has_old_origin
            || is_pilot
            || self.descends_from(&["sshd"])
            || self.cgroups.iter().any(is_persons)
    }
}

/// systemd puts a rootless container among its user's services, whoever starts it. One that a
/// person has started keeps that person's login uid, and a job's has the startd's.
fn is_container_without_login(proc: &Procfs, pid: u32, cgroups: &[String]) -> bool {
    let mut names = cgroups.iter().flat_map(|path| path.split('/'));
    names.any(|name| starts_with_any(name, &CONTAINER_CGROUPS))
        && proc.text(pid, "loginuid").is_some_and(|it| Some(it) == proc.text("self", "loginuid"))
}

/// The pids of the starters whose scratch folders a process has among its mounts or variables.
fn scratch_folders(proc: &Procfs, pid: u32, contained: bool, jobs: &[Marks]) -> BTreeSet<u32> {
    let mut mounts = proc.mounts(pid);
    if !contained {
        // Scratch folders on volumes of their own show in everyone's mounts.
        let ours = proc.mounts("self");
        mounts.retain(|mount| !ours.contains(mount));
    }
    // The environment is readable only where jobs run as our own user, as in a glidein.
    let environment = proc.words(pid, "environ");
    let variables = environment.iter().filter(|it| it.starts_with("_CONDOR_SCRATCH_DIR="));
    let sources = mounts.iter().map(|mount| &mount.source);
    let mut found: BTreeSet<u32> =
        sources.chain(variables).flat_map(|it| starters_in(it)).collect();
    // A job chooses where its scratch folder is mounted, so a volume is known by its device.
    let has_volume_of = |starter: &u32| {
        let is_volume =
            |it: &&Mount| it.source == "/" && starters_in(&it.point).last() == Some(*starter);
        let is_mounted = |volume: &Mount| mounts.iter().any(|mount| mount.device == volume.device);
        !mounts.is_empty() && proc.mounts(starter).iter().filter(is_volume).any(is_mounted)
    };
    let points = mounts.iter().flat_map(|mount| starters_in(&mount.point));
    let others = points.filter(|pid| is_starter(proc, *pid));
    let starters: BTreeSet<u32> = jobs.iter().map(|it| it.job.key.starter).chain(others).collect();
    found.extend(starters.into_iter().filter(has_volume_of));
    found
}

fn is_starter(proc: &Procfs, pid: u32) -> bool {
    proc.stat(pid).is_some_and(|process| process.name == STARTER) && proc.is_daemon(pid)
}

fn starters_in(path: &str) -> impl Iterator<Item = u32> {
    path.split('/').filter_map(|part| part.strip_prefix("dir_")?.parse().ok())
}
