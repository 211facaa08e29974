//! What `.ci/run` runs.

use crate::jobs::{Figures, Kind::*};
use crate::node::{Node, Setup, sh};

#[test]
fn every_kind_of_job_gets_its_own_figures() {
    Node::start(Setup::Systemd, "").check(&[
        Eager.on(0, 0.1, 1000),
        Daemon.on(0, 0.2, 2000),
        Docker.on(0, 0.3, 3000),
        Apptainer.on(0, 0.15, 4000),
        DockerRun.on(1, 0.6, 5000),
    ]);
}

#[test]
fn under_hidepid_cgroups_give_all_but_docker_jobs_their_own_figures() {
    let node = Node::start(Setup::Hidepid, "");
    let as_condor = "setpriv --reuid condor --regid condor --init-groups";
    sh(&format!("{as_condor} test ! -e /proc/1"));
    node.check(&[
        Plain.on(0, 0.1, 1000),
        SubCgroup.on(0, 0.4, 2000),
        Apptainer.on(0, 0.25, 3000),
        Idle.on(0, 0.0, 0),
        Docker.on(1, 0.6, 4000).gets(Figures::Device),
    ]);
    let checks = sh(&format!("{as_condor} condor_gpu_monitor -diagnose -json || true"));
    assert!(checks.contains("only jobs that are found by their cgroups"), "{checks}");
}
