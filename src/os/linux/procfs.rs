//! Reads what any user may read about a process, under a given `/proc`.

use crate::model::{BootTime, one_line};
use crate::os::process::Stat;
use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

pub struct Procfs {
    pub root: PathBuf,
    pub ticks_per_second: u64,
}

#[derive(PartialEq)]
pub struct Mount {
    pub device: String,
    /// The folder of that device that is mounted.
    pub source: String,
    pub point: String,
}

impl Procfs {
    pub fn system() -> Self {
        Self { root: "/proc".into(), ticks_per_second: rustix::param::clock_ticks_per_second() }
    }

    pub fn text(&self, process: impl ToString, file: &str) -> Option<String> {
        let file = fs::File::open(self.root.join(process.to_string()).join(file)).ok()?;
        // These files have no size to go by. A job decides how long some of them are.
        let mut bytes = Vec::with_capacity(1024);
        file.take(4 << 20).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// `None` for a process that is hidden or has ended.
    pub fn stat(&self, pid: u32) -> Option<Stat> {
        let text = self.text(pid, "stat")?;
        // The name is the process's own choice, and may hold spaces and parentheses.
        let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_whitespace().collect();
        let ticks: u64 = fields.get(19)?.parse().ok()?;
        // A zombie with threads left has only lost its first one.
        let ended = matches!(fields[0], "Z" | "X") && fields[17] == "1";
        let millis = ticks * 1000 / self.ticks_per_second;
        (!ended).then_some(Stat {
            pid,
            name: one_line(name),
            parent: fields[1].parse().ok()?,
            session: fields[3].parse().ok()?,
            started: BootTime::BOOT + Duration::from_millis(millis),
            stamp: millis,
        })
    }

    /// Whether there is such a process, even if it is hidden.
    pub fn exists(&self, pid: u32) -> bool {
        let answer = super::pid(pid).map(rustix::process::test_kill_process);
        matches!(answer, Some(Ok(()) | Err(rustix::io::Errno::PERM)))
    }

    /// Whether other users' processes are hidden from us.
    pub fn is_blind(&self) -> bool {
        self.stat(1).is_none()
    }

    /// Whether this one process keeps us from looking at it, which none can.
    pub fn refuses(&self, _pid: u32) -> bool {
        false
    }

    /// Its real uid.
    pub fn user(&self, process: impl ToString) -> Option<u32> {
        let status = self.text(process, "status")?;
        let line = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
        line.split_whitespace().next()?.parse().ok()
    }

    /// Whether it runs as root or as we do, so that its name is no user's choice. A job that has our
    /// uid, as in a glidein, has no need to deceive us: it can write its own record.
    pub fn is_daemon(&self, pid: u32) -> bool {
        self.user(pid).is_some_and(|uid| uid == 0 || Some(uid) == self.user("self"))
    }

    /// Whether it is a fork of its parent that has run no program since.
    pub fn is_copy_of_parent(&self, pid: u32) -> bool {
        const PF_FORKNOEXEC: u32 = 0x40;
        let text = self.text(pid, "stat").unwrap_or_default();
        let flags = text.rsplit_once(')').and_then(|(_, rest)| rest.split_whitespace().nth(6));
        flags.and_then(|it| it.parse::<u32>().ok()).is_some_and(|it| it & PF_FORKNOEXEC != 0)
    }

    /// In any other, a user may make mounts.
    pub fn is_in_our_user_namespace(&self, pid: u32) -> bool {
        self.text(pid, "uid_map") == self.text("self", "uid_map")
    }

    /// Whether it has one of the uids that users get for their containers, which names no user.
    pub fn has_subordinate_uid(&self, pid: u32) -> bool {
        let range = |line: &str| {
            let mut numbers = line.split(':').skip(1).map(|it| it.parse::<u32>().ok());
            let (first, count) = (numbers.next()??, numbers.next()??);
            Some(first..first.saturating_add(count))
        };
        let is_listed = |uid: u32| {
            let ranges = self.text("self", "root/etc/subuid").unwrap_or_default();
            ranges.lines().filter_map(range).any(|range| range.contains(&uid))
        };
        // On some hosts those ranges overlap the uids of real users.
        !self.is_in_our_user_namespace(pid) && self.user(pid).is_some_and(is_listed)
    }

    /// The entries of `cmdline` or `environ`.
    pub fn words(&self, pid: u32, file: &str) -> Vec<String> {
        self.text(pid, file).unwrap_or_default().split('\0').map(str::to_owned).collect()
    }

    pub fn arguments(&self, pid: u32) -> Vec<String> {
        let mut words = self.words(pid, "cmdline");
        words.pop_if(|last| last.is_empty());
        words
    }

    /// Its path in each hierarchy: one with cgroup v2, several with v1.
    pub fn cgroups(&self, process: impl ToString) -> Vec<String> {
        let text = self.text(process, "cgroup").unwrap_or_default();
        text.lines().filter_map(|line| Some(line.splitn(3, ':').nth(2)?.to_owned())).collect()
    }

    pub fn mounts(&self, process: impl ToString) -> Vec<Mount> {
        let mount = |line: &str| {
            let mut fields = line.split(' ').skip(2).map(str::to_owned);
            Some(Mount { device: fields.next()?, source: fields.next()?, point: fields.next()? })
        };
        self.text(process, "mountinfo").unwrap_or_default().lines().filter_map(mount).collect()
    }

    /// `None` on kernels that do not list children.
    pub fn child_pids(&self, pid: u32) -> Option<Vec<u32>> {
        let text = self.text(pid, &format!("task/{pid}/children"))?;
        Some(text.split_whitespace().filter_map(|child| child.parse().ok()).collect())
    }

    pub fn children(&self, pid: u32) -> Option<Vec<Stat>> {
        Some(self.child_pids(pid)?.into_iter().filter_map(|child| self.stat(child)).collect())
    }

    /// Every process. Its cost grows with the host's, so it is a last resort.
    pub fn all(&self) -> Vec<Stat> {
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        entries.filter_map(|entry| self.stat(entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    /// Whether our pids are the host's, which are the ones that the driver knows.
    pub fn has_host_pids(&self) -> bool {
        // The kernel fixes the number of the first pid namespace.
        let link = fs::read_link(self.root.join("self/ns/pid"));
        link.is_ok_and(|link| link.as_os_str() == "pid:[4026531836]")
    }
}
