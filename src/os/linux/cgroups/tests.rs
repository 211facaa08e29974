//! Cgroup trees laid out as HTCondor 25 makes them under systemd.

use super::*;
use crate::model::Verdict;
use std::time::Duration;
use tempfile::TempDir;

const BASE: &str = "cgroup/system.slice/condor.service/htcondor";

fn at(seconds: u64) -> BootTime {
    BootTime::BOOT + Duration::from_secs(seconds)
}

fn job(starter: u32, started: u64) -> JobKey {
    JobKey { starter, started: at(started) }
}

struct Node {
    tree: TempDir,
    tracer: Option<CgroupTracer>,
    base: Option<&'static str>,
    slots: Vec<(JobKey, &'static str)>,
}

impl Node {
    /// Two jobs, whose starters 100 and 200 began at 10 s, with the processes 101 and 201.
    fn new() -> Self {
        let slots = vec![(job(100, 10), "slot1_1@node"), (job(200, 10), "slot1_10@node")];
        let mut node =
            Self { tree: TempDir::new().unwrap(), tracer: None, base: Some("htcondor"), slots };
        node.file("proc/self/cgroup", "0::/system.slice/condor.service/leaf\n");
        node.file("cgroup/cgroup.procs", "");
        fs::create_dir(node.path("proc/self/ns")).unwrap();
        std::os::unix::fs::symlink("pid:[4026531836]", node.path("proc/self/ns/pid")).unwrap();
        node.put("_execute_slot1_1@node.slice/job.scope", "101");
        node.put("_execute_slot1_10@node.slice/job.scope", "201");
        node.tracer = node.new_tracer();
        node
    }

    fn path(&self, path: &str) -> PathBuf {
        self.tree.path().join(path)
    }

    fn file(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    fn put(&self, cgroup: &str, pids: &str) {
        self.file(&format!("{BASE}/{cgroup}/cgroup.procs"), &pids.replace(' ', "\n"));
    }

    fn new_tracer(&self) -> Option<CgroupTracer> {
        let proc = Procfs { root: self.path("proc"), ticks_per_second: 100 };
        CgroupTracer::under(&proc, &self.path("cgroup"))
    }

    /// Makes a poll at that second, and says what the pid means for each of these jobs.
    fn verdicts<const N: usize>(&mut self, pid: u32, now: u64, jobs: [JobKey; N]) -> [Verdict; N] {
        let execute = ["/execute".into()].into();
        let cgroups = JobCgroups { base: self.base, execute: &execute, slots: self.slots.clone() };
        let tracer = self.tracer.as_mut().unwrap();
        tracer.next_poll();
        let whose = tracer.owner(pid, at(now), &cgroups);
        jobs.map(|job| whose.verdict(job, true))
    }

    fn for_both(&mut self, pid: u32, now: u64) -> [Verdict; 2] {
        self.verdicts(pid, now, [job(100, 10), job(200, 10)])
    }
}

const FIRST: [Verdict; 2] = [Verdict::Own, Verdict::SomeoneElses];
const SECOND: [Verdict; 2] = [Verdict::SomeoneElses, Verdict::Own];
const NEITHER: [Verdict; 2] = [Verdict::SomeoneElses; 2];
const UNKNOWN: [Verdict; 2] = [Verdict::Unknown; 2];

#[test]
fn a_job_has_all_below_its_cgroup_whatever_it_names_that() {
    let mut node = Node::new();
    node.put("_execute_slot1_10@node.slice/_execute_slot1_1@node.slice/deep", "202 203");
    node.put("_execute_slot1_1@node/sshd.slice/sshd.scope", "102");
    node.put("_execute_slot1_1@node", "103");
    let verdicts = [101, 102, 103, 201, 203].map(|pid| node.for_both(pid, 20));
    assert_eq!(verdicts, [FIRST, FIRST, FIRST, SECOND, SECOND]);
}

#[test]
fn a_starter_that_lingers_does_not_keep_the_next_jobs_process() {
    let (mut node, next) = (Node::new(), job(300, 19));
    node.put("_execute_slot1_1@node.slice/job.scope", "301");
    node.verdicts(301, 20, [next]);
    node.slots.push((next, "slot1_1@node"));
    assert_eq!(node.verdicts(301, 21, [next]), [Verdict::Own]);
}

#[test]
fn a_process_in_no_slots_cgroup_may_be_anybodys() {
    let mut node = Node::new();
    node.put("docker-0a1b.scope", "300");
    assert_eq!([300, 301].map(|pid| node.for_both(pid, 20)), [UNKNOWN; 2]);
}

#[test]
fn nothing_is_concluded_without_a_base() {
    for base in [None, Some(""), Some("elsewhere")] {
        let mut node = Node { base, ..Node::new() };
        assert_eq!(node.for_both(101, 20), UNKNOWN);
    }
}

#[test]
fn another_startds_slot_of_the_same_name_is_not_ours() {
    let mut node = Node::new();
    node.put("_execute_slot1_1@second@node.slice", "300");
    node.put("_other_execute_slot1_1@node.slice", "301");
    assert_eq!([300, 301].map(|pid| node.for_both(pid, 20)), [NEITHER; 2]);
}

#[test]
fn a_job_whose_cgroup_has_an_unexpected_name_is_not_taken_for_idle() {
    let mut node = Node::new();
    node.slots[0].1 = "slot1_1@alias";
    assert_eq!(node.for_both(101, 20), [Verdict::Unknown, Verdict::SomeoneElses]);
}

#[test]
fn a_job_gets_its_process_once_its_slot_is_known_and_its_neighbour_never_has_it() {
    let mut node = Node::new();
    let first = node.slots.remove(0);
    assert_eq!(node.for_both(101, 11), [Verdict::Unknown, Verdict::SomeoneElses]);
    node.slots.push(first);
    assert_eq!(node.for_both(101, 12), FIRST);
}

#[test]
fn a_slots_next_job_does_not_get_what_the_last_has_left() {
    let mut node = Node::new();
    let (last, next) = (job(100, 10), job(400, 21));
    node.put("_execute_slot1_1@node.slice/job.scope", "101 102");
    assert_eq!([101, 102].map(|pid| node.verdicts(pid, 20, [last, next])), [FIRST; 2]);
    node.slots[0].0 = next;
    node.put("_execute_slot1_1@node.slice/job.scope", "102 401");
    let verdicts = [101, 102, 401].map(|pid| node.verdicts(pid, 22, [last, next]));
    assert_eq!(verdicts, [FIRST, NEITHER, SECOND]);
}

#[test]
fn nor_what_was_on_the_gpu_before_it_began() {
    let mut node = Node::new();
    let first = node.slots.remove(0);
    node.for_both(101, 1);
    node.slots.push(first);
    assert_eq!(node.for_both(101, 12), NEITHER);
}

#[test]
fn a_verdict_outlasts_a_move_and_an_exit_but_not_the_reuse_of_the_pid() {
    let mut node = Node::new();
    assert_eq!(node.for_both(101, 20), FIRST);
    node.put("_execute_slot1_1@node.slice/job.scope", "");
    node.put("_execute_slot1_1@node.slice/own", "101");
    assert_eq!(node.for_both(101, 21), FIRST);
    node.put("_execute_slot1_1@node.slice/own", "");
    assert_eq!(node.for_both(101, 22), FIRST);
    node.put("_execute_slot1_10@node.slice/job.scope", "201 101");
    assert_eq!(node.for_both(101, 23), SECOND);
}

#[test]
fn all_cgroups_are_read_only_for_a_new_process_and_ever_more_rarely_for_a_missing_one() {
    let mut node = Node::new();
    let mut searches = |pid| {
        let searched = |now: &u64| {
            node.for_both(pid, *now);
            node.tracer.as_ref().unwrap().places.is_some()
        };
        (20..100).filter(searched).collect::<Vec<_>>()
    };
    assert_eq!(searches(101), [20]);
    assert_eq!(searches(300), [20, 21, 22, 24, 28, 36, 52, 84]);
}

#[test]
fn a_job_with_endless_cgroups_does_not_hide_anothers_processes() {
    let mut node = Node::new();
    node.put(&format!("_execute_slot1_1@node.slice{}", "/a".repeat(MOST_CGROUPS_OF_A_JOB)), "102");
    assert_eq!([102, 201].map(|pid| node.for_both(pid, 20)), [UNKNOWN, SECOND]);
}

#[test]
fn it_takes_cgroup_v2_and_the_hosts_pids() {
    for missing in ["cgroup/cgroup.procs", "proc/self/ns/pid"] {
        let node = Node::new();
        fs::remove_file(node.path(missing)).unwrap();
        assert!(node.new_tracer().is_none(), "{missing}");
    }
}
