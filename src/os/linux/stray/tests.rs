//! `/proc` trees laid out as HTCondor's source makes them: the starter's arguments from
//! `Starter::execDCStarter`, cgroup names from `VanillaProc::StartJob`, and container names and
//! volumes from `DockerProc::StartJob`.

use super::*;
use crate::model::{BootTime, Whose};
use crate::os::Tracer;
use std::fs;
use tempfile::TempDir;

const STARTD_PID: u32 = 20;
const USER: u32 = 1000;
const CONDOR: u32 = 64;
const USERS_SERVICES: &str = "/user.slice/user-1000.slice/user@1000.service";

struct Tree(TempDir);

/// Each process starts at the tick that is its pid, so higher pids are younger.
impl Tree {
    /// Init, the master, the startd, and two jobs: starters 100 and 200 with children 101 and 201.
    fn new() -> Self {
        let tree = Self(TempDir::new().unwrap());
        fs::create_dir_all(tree.0.path().join("self/ns")).unwrap();
        std::os::unix::fs::symlink("pid:[4026531836]", tree.0.path().join("self/ns/pid")).unwrap();
        tree.add(1, 0, 0, "systemd").add(10, 1, 0, "condor_master").add(STARTD_PID, 10, 0, STARTD);
        tree.add(
            100,
            STARTD_PID,
            0,
            "condor_starter -f -local-name slot_type_1 -a slot1_1 submit.example",
        );
        tree.add(
            200,
            STARTD_PID,
            0,
            "condor_starter -f -local-name slot_type_1 -a slot1_10 submit.example",
        );
        tree.add(101, 100, USER, "job").add(201, 200, USER, "job");
        tree
    }

    fn add(&self, pid: u32, parent: u32, uid: u32, command: &str) -> &Self {
        self.add_at(pid, parent, uid, command, pid, pid)
    }

    fn add_at(
        &self,
        pid: u32,
        parent: u32,
        uid: u32,
        command: &str,
        session: u32,
        tick: u32,
    ) -> &Self {
        let name = command.split(' ').next().unwrap();
        let stat = format!(
            "{pid} ({name}) S {parent} {pid} {session} 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 {tick} 0 0\n"
        );
        self.file(pid, "stat", &stat)
            .file(pid, "status", &format!("Name:\t{name}\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\n"))
            .file(pid, "cmdline", &(command.replace(' ', "\0") + "\0"))
    }

    fn file(&self, process: impl ToString, name: &str, text: &str) -> &Self {
        let path = self.0.path().join(process.to_string()).join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    fn mount(&self, process: impl ToString, source: &str, target: &str) -> &Self {
        let text = format!(
            "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 8:1 {source} {target} rw - ext4 /dev/sda1 rw\n"
        );
        self.file(process, "mountinfo", &text)
    }

    /// Makes 200 a Docker job's starter, and us the `condor` user's.
    fn with_docker_job() -> Self {
        let tree = Self::new();
        tree.add(201, 200, CONDOR, "docker start");
        tree.file("self", "status", &format!("Uid:\t{CONDOR}\n"));
        tree
    }

    fn cgroup(&self, pid: u32, path: &str) -> &Self {
        self.file(pid, "cgroup", &format!("0::{path}\n"))
    }

    fn user_namespace(&self, pid: u32) -> &Self {
        self.file(pid, "uid_map", &format!("0 {USER} 1\n"))
    }

    fn tracer(&self) -> Tracer {
        Tracer::under(
            Procfs { root: self.0.path().into(), ticks_per_second: 100 },
            Some(STARTD_PID),
        )
    }

    fn owner(&self, pid: u32) -> String {
        name(&mut self.tracer(), pid, 1_000_000)
    }
}

/// The slot of a pid that the driver listed so many seconds after the boot.
fn name(tracer: &mut Tracer, pid: u32, seconds: u64) -> String {
    match tracer.owner(pid, BootTime::BOOT + std::time::Duration::from_secs(seconds)) {
        Whose::Job(job) => tracer.found.iter().find(|found| found.key == job).unwrap().slot.clone(),
        Whose::SomeoneElse { .. } => "outside".into(),
        Whose::Unknown { why: Untraced::Hidden(_) | Untraced::UnknownSlot(_), .. } => {
            "unknown".into()
        }
        Whose::Unknown { why: Untraced::Ended, .. } => "ended".into(),
        Whose::Unknown { why: Untraced::Stray(jobs), .. } => {
            format!("stray of {:?}", Vec::from_iter(jobs.iter().map(|job| job.starter)))
        }
        Whose::Unknown { why: Untraced::Login(_), .. } => "login".into(),
    }
}

#[test]
fn descendants_belong_to_their_starter_apptainer_included() {
    let tree = Tree::new();
    tree.add(300, 101, USER, "starter-suid")
        .add(301, 300, USER, "appinit")
        .add(302, 301, USER, "a)S(1)");
    assert_eq!([101, 302, 201].map(|pid| tree.owner(pid)), ["slot1_1", "slot1_1", "slot1_10"]);
}

#[test]
fn every_form_of_the_starters_arguments_names_the_slot() {
    for (arguments, slot) in [
        ("-f -a slot3 host", "slot3"),
        ("-f -local-name slot_type_2 -a backfill2_7 host", "backfill2_7"),
        ("-f -a 1234.0 -slot-name gpu1_2 host", "gpu1_2"),
        ("-f -a2 D_ALL,/log -slot-name slot1_3 host", "slot1_3"),
        ("-f host", "unknown"),
        ("-f -a sl\"ot host", "unknown"),
    ] {
        let tree = Tree::new();
        tree.add(300, STARTD_PID, 0, &format!("condor_starter {arguments}"))
            .add(301, 300, USER, "job");
        assert_eq!(tree.owner(301), slot, "{arguments}");
    }
}

#[test]
fn a_job_cannot_pass_for_another_slot() {
    let tree = Tree::new();
    tree.add(300, 201, USER, STARTD)
        .add(301, 300, USER, "condor_starter -f -a slot1_1")
        .add(302, 301, USER, "job");
    assert_eq!(tree.owner(302), "slot1_10");
    // Not even if it is reparented to the startd.
    tree.add(400, STARTD_PID, USER, "condor_starter -f -a slot1_1").add(401, 400, USER, "job");
    assert_eq!(tree.owner(401), "unknown");
}

#[test]
fn other_users_logins_cron_jobs_and_a_second_startds_jobs_are_outside() {
    let tree = Tree::new();
    tree.add(5, 1, 0, "sshd").add(300, 5, USER + 1, "python").add(301, STARTD_PID, 64, "benchmark");
    tree.add(30, 10, 0, STARTD)
        .add(400, 30, 0, "condor_starter -f -a slot1_1")
        .add(401, 400, USER, "job");
    assert_eq!([300, 301, 401].map(|pid| tree.owner(pid)), ["outside"; 3]);
}

#[test]
fn a_daemon_is_found_by_its_cgroup_v1_or_v2() {
    for (start, end) in
        [("0::/system.slice/htcondor/", ".slice/job.scope"), ("9:pids:/\n4:memory:/htcondor/", "")]
    {
        let tree = Tree::new();
        let cgroup =
            |execute: &str, slot: &str| format!("{start}_var_lib_{execute}_{slot}@node{end}\n");
        tree.file(101, "cgroup", &cgroup("execute", "slot1_1")).file(
            201,
            "cgroup",
            &cgroup("execute", "slot1_10"),
        );
        tree.add(300, 1, USER, "daemon").file(
            300,
            "cgroup",
            &cgroup("execute", "slot1_10").replace('\n', "/below\n"),
        );
        // It has forged the mount of another job.
        tree.mount(300, "/execute/dir_100/tmp", "/tmp");
        tree.add(301, 1, USER, "daemon").file(301, "cgroup", &cgroup("second", "slot1_1"));
        tree.add(50, 1, USER, "leftover").file(50, "cgroup", &cgroup("execute", "slot1_1"));
        assert_eq!([300, 301, 50].map(|pid| tree.owner(pid)), ["slot1_10", "outside", "outside"]);
    }
}

#[test]
fn a_daemon_is_found_in_any_child_cgroup_of_the_jobs_slice() {
    let tree = Tree::new();
    let slice = "0::/system.slice/htcondor/_var_lib_execute_slot1_1@node.slice";
    tree.file(101, "cgroup", &format!("{slice}/_var_lib_execute_slot1_1@node.scope\n"));
    tree.add(300, 1, USER + 1, "daemon").file(300, "cgroup", &format!("{slice}/other.scope\n"));
    assert_eq!(tree.owner(300), "slot1_1");
}

#[test]
fn without_cgroups_a_daemon_is_found_by_session_mounts_or_environment() {
    let tree = Tree::new();
    tree.add_at(300, 1, USER, "forked", 201, 300);
    tree.add(301, 1, USER, "daemon").mount(
        301,
        "/var/lib/condor/execute/dir_100/scratch/tmp",
        "/tmp",
    );
    tree.add(302, 1, USER, "daemon").file(
        302,
        "environ",
        "A=b\0_CONDOR_SCRATCH_DIR=/glidein/execute/dir_200\0",
    );
    tree.add(303, 1, USER, "forger").mount(303, "/var/lib/condor/execute/dir_60/tmp", "/tmp");
    tree.add(304, 1, USER + 1, "forger").mount(304, "/home/forger/dir_100", "/tmp");
    tree.add(305, 1, USER, "unmarked").add(306, 1, USER + 1, "stranger");
    let owners = [300, 301, 302, 303, 304, 305, 306].map(|pid| tree.owner(pid));
    assert_eq!(
        owners,
        ["slot1_10", "slot1_1", "slot1_10", "login", "outside", "stray of [100, 200]", "outside"]
    );
}

#[test]
fn a_scratch_volume_that_everyone_sees_marks_nobody() {
    let tree = Tree::new();
    tree.add(5, 1, 0, "sshd").add(300, 5, USER, "python");
    tree.mount("self", "/", "/execute/dir_100").mount(300, "/", "/execute/dir_100");
    assert_eq!(tree.owner(300), "login");
}

#[test]
fn what_a_daemon_starts_under_a_jobs_uid_may_be_the_jobs_unless_it_is_older() {
    let tree = Tree::new();
    tree.add(201, 200, USER + 1, "job").add(6, 1, 0, "dockerd").add(7, 1, USER, "jupyter");
    tree.add(300, 6, USER, "python").add(50, 6, USER, "python").add(301, 7, USER, "kernel");
    assert_eq!([300, 50, 301].map(|pid| tree.owner(pid)), ["stray of [100]", "outside", "login"]);
}

#[test]
fn what_comes_from_a_login_an_older_container_or_slurm_is_not_presumed_a_jobs() {
    let tree = Tree::new();
    tree.add(6, 1, 0, "containerd-shim").add(7, 6, USER + 1, "jupyter").add(8, 1, 0, "slurmstepd");
    tree.add(300, 7, USER + 1, "kernel").add(301, 8, USER, "python");
    tree.add(302, 1, USER, "nohup");
    tree.file(302, "cgroup", "0::/user.slice/user-1000.slice/session-4.scope\n");
    tree.add(303, 1, USER, "conmon").add(304, 303, USER, "python");
    tree.cgroup(304, &format!("{USERS_SERVICES}/libpod-0a.scope"));
    let owners = [300, 301, 302, 304].map(|pid| tree.owner(pid));
    assert_eq!(owners, ["login", "outside", "login", "login"]);
}

#[test]
fn an_orphan_that_a_containers_subreaper_adopts_may_be_the_jobs() {
    let tree = Tree::new();
    tree.add(3, 1, 0, "containerd-shim").add(10, 3, 0, "condor_master");
    tree.add(201, 200, USER + 1, "job").add(300, 3, USER, "daemon").add(301, 3, USER + 2, "other");
    for process in ["self", "100", "101", "300", "301"] {
        tree.file(process, "cgroup", "0::/system.slice/docker-0a1b.scope\n");
    }
    assert_eq!([300, 301].map(|pid| tree.owner(pid)), ["stray of [100]", "outside"]);
}

#[test]
fn a_docker_job_is_found_by_its_scratch_volume() {
    // `DOCKER` can name a wrapper script, which need not `exec` the client.
    for (cgroup, client) in [
        ("0::/system.slice/docker-0a1b.scope\n", "docker start -a HTCJob7_0_slot1_10_PID200"),
        ("4:memory:/docker/0a1b\n", "sh /usr/local/bin/site-wrapper start"),
    ] {
        let tree = Tree::new();
        tree.add(201, 200, 64, client).add(300, 1, 0, "containerd-shim");
        tree.file("self", "status", "Uid:\t64\t64\t64\t64\n");
        let scratch = "/var/lib/condor/execute/dir_200";
        tree.add(301, 300, USER, "job").file(301, "cgroup", cgroup).mount(301, scratch, scratch);
        tree.add(302, 300, USER, "other").file(302, "cgroup", cgroup).mount(302, "/data", "/data");
        tree.add(303, 1, USER, "forger").mount(303, "/home/forger/dir_200", "/mnt");
        let owners = [301, 302, 303].map(|pid| tree.owner(pid));
        assert_eq!(owners, ["slot1_10", "stray of [100, 200]", "stray of [100]"]);
    }
}

#[test]
fn the_kernels_lists_of_children_spare_a_scan() {
    let tree = Tree::new();
    tree.add_at(300, 1, USER + 1, "forked", 201, 300).add_at(301, 1, USER + 1, "forked", 101, 301);
    tree.file(STARTD_PID, "task/20/children", "200 ").file(200, "task/200/children", "201 ");
    // A scan would have found starter 100 too.
    assert_eq!([300, 301].map(|pid| tree.owner(pid)), ["slot1_10", "outside"]);
}

#[test]
fn a_verdict_lasts_as_long_as_the_process_and_its_job() {
    let tree = Tree::new();
    let mut tracer = tree.tracer();
    tree.add(300, 101, USER, "job");
    assert_eq!(name(&mut tracer, 300, 1_000_000), "slot1_1");
    tree.add(300, 1, USER, "reparented");
    assert_eq!(name(&mut tracer, 300, 1_000_000), "slot1_1");
    tree.add_at(100, STARTD_PID, 0, "condor_starter -a slot1_1", 100, 5000);
    tracer.next_poll();
    assert_eq!(name(&mut tracer, 300, 1_000_000), "outside");
    tree.add_at(300, 201, USER, "reused", 201, 6000);
    assert_eq!(name(&mut tracer, 300, 1_000_000), "slot1_10");
    // Listed at 59 s, so not the process that began at 60 s.
    assert_eq!(name(&mut tree.tracer(), 300, 59), "unknown");
}

#[test]
fn a_missing_pid_has_ended_only_if_all_the_hosts_pids_are_visible() {
    let tree = Tree::new();
    let owners = || {
        let mut tracer = tree.tracer();
        [999, 101, 999].map(|pid| name(&mut tracer, pid, 1_000_000))
    };
    assert_eq!(owners(), ["unknown", "slot1_1", "ended"]);
    fs::remove_file(tree.0.path().join("self/ns/pid")).unwrap();
    assert_eq!(owners(), ["unknown", "slot1_1", "unknown"]);
}

#[test]
fn a_pilot_in_a_docker_job_is_that_jobs_whatever_it_runs_and_mounts() {
    for uid in [USER, CONDOR, 0] {
        let tree = Tree::with_docker_job();
        tree.add(300, 1, 0, "containerd-shim").add(301, 300, uid, "pilot");
        tree.mount(301, "/execute/dir_200/scratch", "/srv");
        tree.add(302, 301, uid, STARTD).add(303, 302, uid, "condor_starter -f -a slot1");
        tree.add(304, 303, uid, "conmon").add(305, 304, uid, "payload");
        tree.cgroup(305, "/system.slice/docker-0a.scope/htcondor/_srv_execute_slot1@pilot.slice");
        tree.user_namespace(305).mount(305, "/glidein/execute/dir_100", "/srv");
        assert_eq!([303, 305].map(|pid| tree.owner(pid)), ["slot1_10"; 2], "uid {uid}");
    }
}

#[test]
fn no_name_that_a_job_gives_a_process_counts() {
    for name in [STARTD, "slurmstepd", "sshd", "conmon", "containerd-shim"] {
        let tree = Tree::with_docker_job();
        tree.add(300, 1, USER, name).add(301, 300, USER, "python");
        tree.mount(301, "/home/forger/dir_200", "/mnt");
        assert_eq!(tree.owner(301), "stray of [100]", "{name}");
    }
    // Nor does that of an orphan which the startd has adopted.
    let tree = Tree::with_docker_job();
    assert_eq!(tree.add(300, STARTD_PID, USER, "benchmark").owner(300), "stray of [100]");
}

#[test]
fn no_cgroup_that_a_job_makes_counts() {
    for name in ["_execute_slot7@node.scope", "docker-0a.scope", "docker/0a"] {
        let tree = Tree::with_docker_job();
        tree.add(300, 1, USER, "python").cgroup(300, &format!("{USERS_SERVICES}/{name}"));
        tree.mount(300, "/home/forger/dir_200", "/mnt");
        assert_eq!(tree.owner(300), "login", "{name}");
    }
}

#[test]
fn a_job_whose_first_process_leaves_its_cgroup_does_not_lose_the_rest() {
    let tree = Tree::with_docker_job();
    tree.cgroup(101, &format!("{USERS_SERVICES}/run-1.scope"));
    tree.add(300, 1, USER, "daemon").cgroup(300, "/htcondor/_execute_slot1_1@node.slice/a");
    tree.add(301, 1, USER, "other").cgroup(301, "/htcondor/_execute_slot7@node.slice/a");
    assert_eq!([300, 301].map(|pid| tree.owner(pid)), ["stray of [100]", "outside"]);
}

#[test]
fn only_roots_mount_of_a_running_starters_folder_shows_another_startds_job() {
    let tree = Tree::with_docker_job();
    tree.add(30, 10, 0, STARTD).add(40, 30, 0, "condor_starter -f -a slot1");
    tree.add(41, 1, USER, "condor_starter");
    for (pid, starter) in [(300, 40), (301, 40), (302, 41), (303, 42), (304, 200)] {
        tree.add(pid, 1, USER, "daemon").mount(pid, &format!("/execute/dir_{starter}/tmp"), "/tmp");
    }
    tree.user_namespace(301);
    assert_eq!(tree.owner(300), "outside");
    assert_eq!([301, 302, 304].map(|pid| tree.owner(pid)), ["stray of [100]"; 3]);
    assert_eq!(tree.owner(303), "login");
}

#[test]
fn a_docker_job_cannot_pass_for_another_by_its_mounts() {
    let tree = Tree::with_docker_job();
    tree.add(101, 100, CONDOR, "docker start").add(300, 1, 0, "containerd-shim");
    tree.add(301, 300, USER, "job").mount(301, "/execute/dir_200", "/dir_100");
    tree.add(302, 300, USER, "job").user_namespace(302).mount(302, "/made/dir_100", "/srv");
    // The scratch folder is a volume of its own.
    tree.file(200, "mountinfo", "5 1 253:2 / /execute/dir_200 rw\n");
    tree.file(100, "mountinfo", "4 1 253:1 / /execute/dir_100 rw\n");
    tree.add(303, 300, USER, "job").file(303, "mountinfo", "9 8 253:2 /scratch /dir_100 rw\n");
    let owners = [301, 302, 303].map(|pid| tree.owner(pid));
    assert_eq!(owners, ["slot1_10", "stray of [100, 200]", "slot1_10"]);
}

#[test]
fn a_rootless_container_can_only_be_a_job_of_its_user() {
    let tree = Tree::new();
    tree.add(201, 200, USER + 1, "job").file("self", "loginuid", "4294967295");
    for (conmon, uid) in [(300, USER), (310, USER + 2), (320, USER), (330, USER)] {
        tree.add(conmon, 1, uid, "conmon").add(conmon + 1, conmon, 100_999, "python");
    }
    for (pid, login) in [(321, "4294967295"), (331, "1000")] {
        tree.cgroup(pid, &format!("{USERS_SERVICES}/user.slice/libpod-0a.scope/container"));
        tree.file(pid, "loginuid", login);
    }
    let owners = [301, 311, 321, 331].map(|pid| tree.owner(pid));
    assert_eq!(owners, ["stray of [100]", "outside", "stray of [100]", "login"]);
}

#[test]
fn a_subordinate_uid_does_not_make_a_process_another_users() {
    let tree = Tree::new();
    tree.add(201, 200, USER + 1, "job").file("self", "root/etc/subuid", "ann:100000:65536\n");
    tree.add(300, 1, 100_999, "daemon").add(301, 1, USER, "daemon");
    assert_eq!(tree.owner(300), "outside", "a real user with a high uid");
    assert_eq!(tree.user_namespace(300).owner(300), "stray of [100, 200]");
    assert_eq!(tree.add(201, 200, 100_000, "job").owner(301), "stray of [100]");
    assert_eq!(tree.user_namespace(201).owner(301), "stray of [100, 200]");
}

#[test]
fn a_glidein_tells_another_glideins_jobs_from_its_own() {
    let tree = Tree::new();
    tree.file("self", "status", &format!("Uid:\t{USER}\n")).add(300, 1, USER, STARTD);
    tree.add(301, 300, USER, "condor_starter -f -a slot1_1").add(302, 301, USER, "job");
    tree.add(303, 1, USER, "daemon").file(303, "environ", "_CONDOR_SCRATCH_DIR=/b/dir_301\0");
    assert_eq!([302, 303].map(|pid| tree.owner(pid)), ["outside"; 2]);
}

#[test]
fn by_hand_a_users_startd_counts_only_where_no_daemon_is_one() {
    let tree = Tree::with_docker_job();
    tree.add(300, 1, USER, STARTD).add(301, 300, USER, "condor_starter -f -a slot9");
    tree.add(302, 301, USER, "job");
    let by_hand = || {
        let proc = Procfs { root: tree.0.path().into(), ticks_per_second: 100 };
        name(&mut Tracer::under(proc, None), 302, 1_000_000)
    };
    assert_eq!(by_hand(), "stray of [100]");
    tree.add(STARTD_PID, 10, 0, "other");
    assert_eq!(by_hand(), "slot9");
}

#[test]
fn what_seems_to_be_an_ended_jobs_a_backfill_pilots_or_slurms_is_not_presumed_a_jobs() {
    let tree = Tree::new();
    tree.add(300, 1, USER, "worker").mount(300, "/execute/dir_60/tmp", "/tmp");
    tree.add(310, 1, 0, "containerd-shim").add(311, 310, USER + 1, STARTD);
    tree.add(312, 311, USER + 1, "python").add(320, 1, USER + 1, "python");
    tree.cgroup(320, "/system.slice/slurmstepd.scope/job_7/step_0/libpod-0a.scope");
    assert_eq!([300, 312, 320].map(|pid| tree.owner(pid)), ["login", "login", "outside"]);
}
