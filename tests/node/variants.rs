//! Other ways to set up a node.

use crate::jobs::{Figures, Kind::*};
use crate::node::{Node, Setup, sh};

const BY_AD: &str = "STARTER_NESTED_SCRATCH = false";

#[test]
fn docker_jobs_get_their_own_figures_through_a_wrapper() {
    sh(r#"printf '#!/bin/sh\n/usr/bin/docker "$@"\n' | install /dev/stdin /node/site-wrapper"#);
    Node::start(Setup::Systemd, "DOCKER = /node/site-wrapper").check(&[
        Docker.on(0, 0.2, 1000),
        Docker.on(0, 0.5, 2000),
        SubCgroup.on(0, 0.1, 3000),
    ]);
}

#[test]
fn docker_run_beside_a_job_that_leaves_its_gpu_empty_gives_both_device_figures() {
    Node::start(Setup::Systemd, "").check(&[
        Idle.on(0, 0.0, 0).gets(Figures::Mixed),
        DockerRun.on(1, 0.6, 5000).gets(Figures::Mixed),
    ]);
}

#[test]
fn docker_run_on_a_shared_gpu_gives_device_figures() {
    Node::start(Setup::Systemd, "").check(&[
        DockerRun.on(0, 0.5, 1000).gets(Figures::Mixed),
        Plain.on(0, 0.2, 2000).gets(Figures::Mixed),
        Plain.on(1, 0.3, 3000),
    ]);
}

#[test]
fn containers_get_their_own_figures_by_ad() {
    Node::start(Setup::Systemd, BY_AD).check(&[
        Daemon.on(0, 0.1, 1000),
        Docker.on(0, 0.4, 2000),
        Apptainer.on(0, 0.25, 3000),
    ]);
}

#[test]
fn under_hidepid_a_slots_next_job_gets_only_its_own_figures() {
    Node::start(Setup::Hidepid, "NUM_CPUS = 2").check(&[
        Plain.on(0, 0.5, 9000),
        Daemon.on(0, 0.4, 8000),
        Plain.on(0, 0.1, 1000),
        Idle.on(0, 0.0, 0),
    ]);
    assert_eq!(sh("condor_history -limit 4 -af LastRemoteHost | sort -u | wc -l").trim(), "2");
}

#[test]
fn under_hidepid_a_job_that_works_at_once_gets_no_false_figures() {
    for config in ["", BY_AD] {
        Node::start(Setup::Hidepid, config).check(&[
            Eager.on(0, 0.1, 1000).gets(Figures::OwnOrMixed),
            Eager.on(0, 0.5, 2000).gets(Figures::OwnOrMixed),
            Eager.on(1, 0.3, 3000).gets(Figures::OwnOrMixed),
        ]);
    }
}

#[test]
fn under_hidepid_jobs_get_their_own_figures_by_ad_unless_a_container_shares_their_gpu() {
    Node::start(Setup::Hidepid, BY_AD).check(&[
        Plain.on(0, 0.1, 1000),
        Daemon.on(0, 0.5, 2000),
        Plain.on(1, 0.2, 3000).gets(Figures::Mixed),
        DockerRun.on(1, 0.4, 4000).gets(Figures::Mixed),
    ]);
}

fn jobs_keep_their_own_figures_when_the_monitor_is_killed(config: &str) {
    let node = Node::start(Setup::Hidepid, config);
    let killer = std::thread::spawn(|| {
        sh("sleep 15; pgrep -x load; kill -KILL $(pgrep -P $(pgrep condor_startd) condor_gpu_moni)")
    });
    node.check(&[Plain.on(0, 0.1, 1000), Plain.on(0, 0.5, 2000)]);
    killer.join().unwrap();
}

#[test]
fn under_hidepid_a_killed_monitor_costs_nothing_by_file() {
    jobs_keep_their_own_figures_when_the_monitor_is_killed("");
}

#[test]
fn under_hidepid_a_killed_monitor_costs_nothing_by_ad() {
    jobs_keep_their_own_figures_when_the_monitor_is_killed(BY_AD);
}

#[test]
fn under_hidepid_jobs_without_cgroups_get_device_figures() {
    let config = "BASE_CGROUP =\nSTARTD_CRON_GPUs_MONITOR_ARGS = -log $(LOG)/GPUMonitorLog";
    Node::start(Setup::Hidepid, config).check(&[
        Plain.on(0, 0.1, 1000).gets(Figures::Mixed),
        Plain.on(0, 0.5, 2000).gets(Figures::Mixed),
        Plain.on(1, 0.3, 3000).gets(Figures::Device),
    ]);
    let log = sh("cat /var/log/condor/GPUMonitorLog");
    assert!(log.contains("(hidepid), and a GPU process is in no job's cgroup"), "{log}");
}

#[test]
fn a_startd_in_a_container_with_the_hosts_pids_gives_own_figures() {
    Node::start(Setup::Container("--pid host"), "").check(&[
        Plain.on(0, 0.1, 1000),
        Plain.on(0, 0.5, 2000),
        Daemon.on(1, 0.3, 3000),
    ]);
}

#[test]
fn a_startd_in_a_container_with_its_own_pids_gives_device_figures() {
    Node::start(Setup::Container(""), "").check(&[
        Plain.on(0, 0.1, 1000).gets(Figures::Mixed),
        Plain.on(0, 0.5, 2000).gets(Figures::Mixed),
        Plain.on(1, 0.3, 3000).gets(Figures::Device),
    ]);
}
