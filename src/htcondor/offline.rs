//! Has the startd take sick GPUs offline, where `95-offline-unhealthy-gpus.conf` is in force.
//!
//! The startd reads a list of ids from a file of ours at each reconfig. What it has in force is
//! always asked and never remembered, so a restarted monitor carries on where the last left off.
//! Its runtime configuration would need no file, but can be switched on only by a restart.

use super::{Ad, Client, Question, items};
use crate::model::{BootTime, DeviceState, Report};
use crate::os::WaitSet;
use crate::tuning::polling::HEALTH_EVERY;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

/// A GPU returns once it has been healthy for this long, which spans a check of its health.
const HEALED_AFTER: Duration = HEALTH_EVERY;
/// How often the startd is asked what it has offline, while any GPU is sick or offline.
const RECHECK_EVERY: Duration = Duration::from_secs(30);
/// It is asked this long after a reconfig, to see that it has taken the new list.
const RECONFIG_TAKES: Duration = Duration::from_secs(3);
/// A reconfig has every slot advertised, so a GPU that keeps failing must not cause many. If it
/// has already returned within the first time, it has to be healthy for the second.
const RELAPSE_WITHIN: Duration = Duration::from_secs(3600);
const HEALED_AGAIN_AFTER: Duration = Duration::from_secs(600);
/// The wait after a reconfig that was refused, or had no effect.
const RECONFIG_AGAIN_AFTER: Duration = Duration::from_secs(120);

type Ids = BTreeSet<String>;

const FILE: &str = "GPU_OFFLINE_FILE";
pub const OURS: &str = "GPU_OFFLINE_IDS";
const ALL: &str = "OFFLINE_MACHINE_RESOURCE_GPUs";

pub struct Offline {
    client: Client,
    born: BootTime,
    plan: Plan,
    ask_at: BootTime,
    /// The file of ids, if the policy was in force at the last answer.
    file: Option<PathBuf>,
    fault: Option<String>,
}

/// A file to write, after which `reconfigure` is to be called.
pub struct NewList {
    pub file: PathBuf,
    pub text: String,
}

impl Offline {
    pub fn new(client: Client, now: BootTime) -> Self {
        Self { client, born: now, plan: Plan::default(), ask_at: now, file: None, fault: None }
    }

    /// What an admin should know, for the status.
    pub fn note(&self) -> Option<String> {
        match self.fault.as_ref().filter(|_| self.matters()) {
            Some(why) => Some(format!("GPUs cannot be taken offline or brought back: {why}")),
            None => self.plan.on_probation().map(|id| {
                let minutes = HEALED_AGAIN_AFTER.as_secs() / 60;
                format!("{id} has relapsed, and stays offline until healthy for {minutes} minutes")
            }),
        }
    }

    fn matters(&self) -> bool {
        self.file.is_some() || !self.plan.sick.is_empty()
    }

    pub fn follow(&mut self, report: &Report, now: BootTime) {
        if self.plan.follow(report, now) {
            self.ask_at = self.ask_at.min(now);
        }
    }

    /// Returns when to call `advance` at the latest.
    pub fn wake_in<'a>(&'a self, set: &mut WaitSet<'a>, now: BootTime) -> BootTime {
        self.client.wake_in(set, self.ask_at, now)
    }

    pub fn advance(&mut self, now: BootTime) -> Option<NewList> {
        if now >= self.client.due(self.ask_at) {
            self.client.ask(Question::HeldSettings(&[FILE, OURS, ALL]), now);
        }
        let answer = self.client.poll(now)?;
        match (answer.question, answer.text) {
            (Question::Reconfig, Ok(_)) => self.ask_at = now + RECONFIG_TAKES,
            (_, Ok(dump)) => return self.answered(&dump, now),
            (_, Err(failure)) => self.fail(failure.to_string(), now),
        }
        None
    }

    pub fn reconfigure(&mut self, now: BootTime) {
        self.client.ask(Question::Reconfig, now);
    }

    pub fn fail(&mut self, why: String, now: BootTime) {
        self.fault = Some(why);
        // A site may refuse the question for good, and have no use for the answer.
        self.ask_at = now
            + if self.matters() { RECHECK_EVERY } else { RECHECK_EVERY.max(now.since(self.born)) };
    }

    fn answered(&mut self, dump: &str, now: BootTime) -> Option<NewList> {
        let dump = Ad::parse(dump);
        let value = |name| dump.value(name).unwrap_or_default().trim();
        let ids = |name| items(value(name)).map(str::to_owned).collect::<Ids>();
        let listed = ids(OURS);
        self.plan.set_listed(listed.clone(), now);
        self.file = Some(PathBuf::from(value(FILE))).filter(|file| file.is_absolute());
        let is_quiet = listed.is_empty() && self.plan.sick.is_empty();
        self.ask_at = if is_quiet { BootTime::NEVER } else { now + RECHECK_EVERY };

        let Some(file) = self.file.clone() else {
            self.fault = None;
            return None;
        };
        if self.plan.tried.is_some() {
            let unread = || format!("after a reconfig the startd has not read {}", file.display());
            self.fault.get_or_insert_with(unread);
        } else {
            self.fault =
                (!listed.is_subset(&ids(ALL))).then(|| format!("a later file overrides {ALL}"));
        }
        let wanted = Vec::from_iter(self.plan.next_list(now)?).join(",");
        Some(NewList { file, text: format!("{OURS} = {wanted}\n") })
    }
}

/// Which GPUs should be offline, and when a reconfig is warranted.
#[derive(Default)]
struct Plan {
    /// What the startd had offline at its last answer.
    listed: Ids,
    sick: Ids,
    healthy_since: BTreeMap<String, BootTime>,
    /// The GPUs that have come back lately, and when.
    returned: BTreeMap<String, BootTime>,
    /// The last list that was tried and when, until the startd is seen to have it.
    tried: Option<(Ids, BootTime)>,
}

impl Plan {
    /// Returns whether a GPU has fallen sick.
    fn follow(&mut self, report: &Report, now: BootTime) -> bool {
        let sick = Ids::from_iter(report.names_of(DeviceState::is_unhealthy));
        let healthy = report.names_of(|state| state == DeviceState::Ok);
        self.set_health(sick, healthy, now)
    }

    fn set_health(&mut self, sick: Ids, healthy: Vec<String>, now: BootTime) -> bool {
        let since = |id: String| {
            let since = self.healthy_since.get(&id).copied().unwrap_or(now);
            (id, since)
        };
        self.healthy_since = healthy.into_iter().map(since).collect();
        self.returned.retain(|_, at| now.since(*at) < RELAPSE_WITHIN);
        let before = std::mem::replace(&mut self.sick, sick);
        !self.sick.is_subset(&before)
    }

    /// One of the GPUs that are healthy, and offline only because they have relapsed before.
    fn on_probation(&self) -> Option<&String> {
        let waits =
            |id: &&String| self.returned.contains_key(*id) && self.healthy_since.contains_key(*id);
        let waiting = || self.listed.iter().filter(waits);
        waiting().find(|id| !id.starts_with("CUDA")).or(waiting().next())
    }

    /// A GPU whose state is unknown stays as it is.
    fn wanted(&self, now: BootTime) -> Ids {
        let has_healed = |id: &String| {
            let needed =
                if self.returned.contains_key(id) { HEALED_AGAIN_AFTER } else { HEALED_AFTER };
            self.healthy_since.get(id).is_some_and(|at| now.since(*at) >= needed)
        };
        self.listed.iter().filter(|id| !has_healed(id)).chain(&self.sick).cloned().collect()
    }

    fn set_listed(&mut self, listed: Ids, now: BootTime) {
        self.tried.take_if(|(tried, _)| *tried == listed);
        self.returned.extend(self.listed.difference(&listed).map(|id| (id.clone(), now)));
        self.listed = listed;
    }

    /// The list to put in force now.
    fn next_list(&mut self, now: BootTime) -> Option<Ids> {
        let wanted = self.wanted(now);
        let is_due = match &self.tried {
            // Even if the startd has what is wanted by now, the file does not.
            Some((_, at)) => now.since(*at) >= RECONFIG_AGAIN_AFTER,
            None => wanted != self.listed,
        };
        if is_due {
            self.tried = Some((wanted.clone(), now));
        }
        is_due.then_some(wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    /// A plan beside a startd that is asked at each step.
    #[derive(Default)]
    struct Bench {
        plan: Plan,
        listed: Ids,
        now: BootTime,
        reconfigs: usize,
        refuses: bool,
    }

    impl Bench {
        /// Each letter is a GPU. Returns those that are offline afterwards.
        fn run(&mut self, seconds: u64, sick: &str, healthy: &str) -> String {
            let ids = |letters: &str| letters.chars().map(String::from).collect::<Vec<_>>();
            for _ in 0..seconds / 10 {
                self.now = self.now + Duration::from_secs(10);
                self.plan.set_health(Ids::from_iter(ids(sick)), ids(healthy), self.now);
                self.plan.set_listed(self.listed.clone(), self.now);
                let list = self.plan.next_list(self.now);
                self.reconfigs += usize::from(list.is_some());
                self.listed = list.filter(|_| !self.refuses).unwrap_or(self.listed.clone());
            }
            self.listed.iter().cloned().collect()
        }
    }

    #[test]
    fn a_gpu_returns_when_it_has_healed_and_never_for_being_unknown() {
        let mut bench = Bench::default();
        assert_eq!(bench.run(10, "a", "b"), "a");
        assert_eq!(bench.run(86_400, "", ""), "a");
        bench.plan = Plan::default();
        assert_eq!(bench.run(86_400, "", "b"), "a");
        assert_eq!(bench.run(20, "", "ab"), "a");
        assert_eq!(bench.run(20, "", "ab"), "");
        assert_eq!((bench.reconfigs, bench.plan.on_probation()), (2, None));
    }

    #[test]
    fn a_flapping_gpu_causes_few_reconfigs_and_delays_no_other() {
        let mut bench = Bench::default();
        for _ in 0..864 {
            assert_eq!(bench.run(10, "a", "b"), "a");
            bench.run(90, "", "ab");
        }
        assert!(bench.reconfigs <= 2 * 24 + 1, "{}", bench.reconfigs);
        assert_eq!(bench.run(700, "", "ab"), "");
        assert_eq!(bench.run(10, "ab", ""), "ab");
        assert_eq!(bench.run(40, "", "ab"), "a");
        assert_eq!(bench.plan.on_probation().unwrap(), "a");
        assert_eq!(bench.run(600, "", "ab"), "");
    }

    #[test]
    fn gpus_that_fell_sick_one_by_one_all_return_at_once() {
        let (mut bench, all) = (Bench::default(), "abcdefghijklmnop");
        for count in 1..=all.len() {
            assert_eq!(bench.run(10, &all[..count], &all[count..]), &all[..count]);
        }
        assert_eq!(bench.run(40, "", all), "");
    }

    #[test]
    fn a_startd_that_ignores_the_reconfig_is_not_pestered() {
        let mut bench = Bench { refuses: true, ..Bench::default() };
        bench.run(3600, "a", "b");
        assert!(bench.reconfigs <= 30, "{}", bench.reconfigs);
        bench.refuses = false;
        assert_eq!(bench.run(120, "a", "b"), "a");
    }
}
