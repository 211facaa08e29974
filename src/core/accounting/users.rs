//! Who is on one device now, and who has been lately.

use crate::model::{BootTime, JobKey, Process, Untraced, Verdict, Whose};
use crate::tuning::samples::MOST_LAG;
use crate::tuning::sharing::*;
use std::collections::BTreeMap;

pub type Owners = BTreeMap<u32, Whose>;

struct Listed {
    whose: Whose,
    since: BootTime,
    bytes: Option<u64>,
}

/// A process that has left the list, or that only per-process utilization has shown.
struct Unlisted {
    whose: Whose,
    named_at: BootTime,
    /// Some drivers keep giving a weight for a dead pid. After this instant it means nothing.
    works_until: BootTime,
    /// Whether it shows that work goes on which no list catches.
    is_elusive: bool,
}

/// The listed memory of some processes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bytes {
    pub known: u64,
    /// Whether the driver does not know that of some of them.
    pub is_partial: bool,
}

impl Bytes {
    fn add(&mut self, bytes: Option<u64>) {
        self.known = self.known.saturating_add(bytes.unwrap_or(0));
        self.is_partial |= bytes.is_none();
    }

    pub fn whole(self) -> Option<u64> {
        (!self.is_partial).then_some(self.known)
    }
}

/// The processes that have left the list since the reading before.
#[derive(Clone, Copy, Default)]
pub struct Departure {
    /// What they were last listed with.
    pub bytes: u64,
    /// Whether processes come and go here, so that memory which appears now need not be theirs.
    pub is_turnover: bool,
}

#[derive(Default)]
pub struct Users {
    listed: BTreeMap<u32, Listed>,
    unlisted: BTreeMap<u32, Unlisted>,
    /// Each user's listed memory. A job is one user, however many processes it has.
    memory: BTreeMap<Whose, Bytes>,
    /// The users whose listed memory has just grown.
    pub growing: Vec<Whose>,
    /// When a user last came or went.
    pub changed_at: BootTime,
    /// Whether some work may be credited to a server process (MPS), so that weights mean nothing.
    pub proxied: bool,
}

fn traced(pid: u32, at: BootTime, owners: &Owners) -> Whose {
    let why = Untraced::Hidden("processes are not traced");
    match owners.get(&pid).cloned() {
        // It is traced when the whole reading comes, which can be well after the look that found it.
        Some(Whose::Unknown { since, why, .. }) => {
            Whose::Unknown { pid, since: since.min(at), why }
        }
        whose => whose.unwrap_or(Whose::Unknown { pid, since: at, why }),
    }
}

/// A process that is still untraced keeps what was concluded about it before.
fn carried_over(before: Option<&Whose>, now: Whose) -> Whose {
    match (before, now) {
        (Some(&Whose::Unknown { since, .. }), Whose::Unknown { pid, why, .. }) => {
            Whose::Unknown { pid, since, why }
        }
        (Some(&Whose::Job(job)), now) if is_stray_of(&now, job) => Whose::Job(job),
        (_, now) => now,
    }
}

fn is_stray_of(whose: &Whose, job: JobKey) -> bool {
    matches!(whose, Whose::Unknown { why: Untraced::Stray(jobs), .. } if jobs.contains(&job))
}

impl Users {
    pub fn relist(&mut self, at: BootTime, list: &[Process], owners: &Owners) -> Option<Departure> {
        let mut before = std::mem::take(&mut self.listed);
        let has_newcomer = list.iter().any(|process| !before.contains_key(&process.pid));
        for &Process { pid, bytes, .. } in list {
            let listed = self.listed.entry(pid).or_insert_with(|| {
                let known = before.remove(&pid);
                let whose =
                    carried_over(known.as_ref().map(|it| &it.whose), traced(pid, at, owners));
                Listed { whose, since: known.map_or(at, |known| known.since), bytes: None }
            });
            // A pid can be in several lists, with the same memory in each. No process gets by with
            // none, so a 0 means that the driver does not know.
            listed.bytes = listed.bytes.max(bytes.filter(|bytes| *bytes > 0));
            self.unlisted.remove(&pid);
        }
        let mut departed: Option<Departure> = None;
        for (pid, Listed { whose, since, bytes }) in before {
            let is_elusive = at.since(since) <= SHORT_PROCESS;
            let departed = departed.get_or_insert_default();
            departed.bytes = departed.bytes.saturating_add(bytes.unwrap_or(0));
            departed.is_turnover |= is_elusive || has_newcomer;
            let gone = Unlisted { whose, named_at: at, works_until: at + MOST_LAG, is_elusive };
            self.unlisted.insert(pid, gone);
        }
        let users_before = self.add_up_memory();
        if !users_before.keys().eq(self.memory.keys()) {
            self.changed_at = at;
        }
        let had = |whose| users_before.get(whose).map_or(0, |bytes: &Bytes| bytes.known);
        let growing =
            self.memory.iter().filter(|it| it.1.known.saturating_sub(had(it.0)) > MEMORY_NOISE);
        self.growing = growing.map(|(whose, _)| whose.clone()).collect();
        self.proxied = list.iter().any(|process| process.proxied);
        departed
    }

    /// Returns the sums that it has replaced.
    fn add_up_memory(&mut self) -> BTreeMap<Whose, Bytes> {
        let before = std::mem::take(&mut self.memory);
        for process in self.listed.values() {
            self.memory.entry(process.whose.clone()).or_default().add(process.bytes);
        }
        before
    }

    /// Takes the pids that have a weight in this reading, and forgets those of long ago.
    pub fn note_working(&mut self, at: BootTime, pids: impl Iterator<Item = u32>, owners: &Owners) {
        for pid in pids.filter(|pid| !self.listed.contains_key(pid)) {
            let known = self.unlisted.entry(pid).or_insert_with(|| {
                let whose = traced(pid, at, owners);
                let works_until =
                    if whose.ended_untraced() { at + MOST_LAG } else { BootTime::NEVER };
                Unlisted { whose, named_at: at, works_until, is_elusive: true }
            });
            known.named_at = at;
            known.is_elusive &= at <= known.works_until;
        }
        self.unlisted.retain(|_, known| at.since(known.named_at) < REMEMBER_PROCESSES);
    }

    /// Makes a job the owner of the strays that have shared its otherwise empty GPU for a while,
    /// so that they stay its own if a neighbour comes. `rivals` may turn out to hold the GPU too.
    pub fn adopt_strays(&mut self, job: JobKey, rivals: &[JobKey], at: BootTime) {
        let mut any = false;
        for process in self.listed.values_mut() {
            let is_of = |job: &JobKey| is_stray_of(&process.whose, *job);
            let is_contested = rivals.iter().any(|rival| *rival != job && is_of(rival));
            if is_of(&job) && !is_contested && at.since(process.since) >= CERTAIN_AFTER {
                (process.whose, any) = (Whose::Job(job), true);
            }
        }
        if any {
            self.add_up_memory();
        }
    }

    /// The owner of a pid that is listed, or that the driver has named lately.
    pub fn owner(&self, pid: u32, at: BootTime) -> Option<&Whose> {
        let unlisted = self.unlisted.get(&pid).filter(|known| at <= known.works_until);
        self.listed.get(&pid).map(|it| &it.whose).or(unlisted.map(|it| &it.whose))
    }

    pub fn listed(&self) -> impl Iterator<Item = (u32, &Whose)> {
        self.listed.iter().map(|(pid, process)| (*pid, &process.whose))
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.listed.keys().copied()
    }

    /// The listed pids, and those that the driver has named lately.
    pub fn known_pids(&self) -> impl Iterator<Item = u32> {
        self.pids().chain(self.unlisted.keys().copied())
    }

    /// Those who have lately worked with short or unlisted processes, and may be doing so now.
    pub fn elusive(&self) -> impl Iterator<Item = &Whose> + Clone {
        self.unlisted.values().filter(|known| known.is_elusive).map(|known| &known.whose)
    }

    pub fn all(&self) -> impl Iterator<Item = &Whose> + Clone {
        self.memory.keys()
    }

    /// All who may be at work now. A user can come more than once.
    pub fn listed_or_elusive(&self) -> impl Iterator<Item = &Whose> + Clone {
        self.all().chain(self.elusive())
    }

    pub fn count(&self) -> usize {
        self.memory.len()
    }

    pub fn with_memory(&self) -> impl Iterator<Item = (&Whose, Option<u64>)> {
        self.memory.iter().map(|(whose, bytes)| (whose, bytes.whole()))
    }

    /// The listed memory of the processes that `wanted` picks, or `None` if there are none.
    pub fn memory_of(&self, wanted: impl Fn(&Whose) -> bool) -> Option<Bytes> {
        let mut sum: Option<Bytes> = None;
        for process in self.listed.values().filter(|process| wanted(&process.whose)) {
            sum.get_or_insert_default().add(process.bytes);
        }
        sum
    }

    pub fn all_memory(&self) -> Bytes {
        self.memory_of(|_| true).unwrap_or_default()
    }

    /// Whether telling the users' work apart could change this job's figures.
    pub fn need_telling_apart(&self, job: JobKey) -> bool {
        let verdicts = self.listed_or_elusive().map(|whose| whose.verdict(job, true));
        let has = |verdict| verdicts.clone().any(|other| other == verdict);
        has(Verdict::SomeoneElses)
            || (has(Verdict::Unknown) && (has(Verdict::Own) || has(Verdict::OwnIfAlone)))
    }

    /// Whether the memory of any user who has left has had time to be freed.
    pub fn are_settled(&self, at: BootTime) -> bool {
        at.since(self.changed_at) >= SAME_USERS_FOR
    }
}
