//! Jobs that the stand-in startd describes, and the two ways in which figures reach them.

use crate::harness::*;

fn watched<'a>(node: &'a Node, arguments: &str) -> Startd<'a> {
    let mut startd = Startd::new(node);
    startd.monitor(arguments);
    startd.output.until_ad(|ad| ad.has_status("ok"));
    startd
}

#[test]
fn figures_are_appended_to_the_jobs_file_and_put_back_after_a_rename() {
    let node = Node::new("gpu 0");
    let mut startd = watched(&node, "");
    let job = startd.gpu_job("slot1_1", 0);
    let busy_from = now();
    node.set_at(busy_from, &format!("load 0 {} 0.5 700", job.pid));
    let ad = startd.output.until_ad(|ad| ad.is_for("slot1_1"));
    assert_eq!([ad.get("GPUsJobDelivery"), ad.get("GPUsMemoryUsage")], ["file", "700"]);
    assert_has(ad.get("Name"), &format!("TARGET.JobStart == {}", job.started as u64));
    assert!(job.file().starts_with(&job.slot_ad), "{}", job.file());
    assert_eq!(job.figure("GPUsMemoryUsage"), "700");
    job.assert_usage("GPUsUsage", 0.5, busy_from);

    let advertised = format!("{}GPUsMemoryUsage = 1\nGPUsUsage = 0.999\n", job.slot_ad);
    job.replace_file(&advertised);
    job.until_figure("GPUsMemoryUsage", "700");
    assert!(job.file().starts_with(&advertised), "{}", job.file());
    job.assert_usage("GPUsUsage", 0.5, busy_from);

    node.set(&format!("load 0 {} 0.5 9000", job.pid));
    job.until_figure("GPUsMemoryUsage", "9000");
    startd.output.until_ad(|ad| {
        assert!(!(ad.is_for("slot1_1") && ad.update), "{ad:?}");
        ad.is_for("slot1_1") && ad.get("GPUsMemoryUsage") == "9000"
    });
    assert!(!ad.update, "{ad:?}");
    assert_eq!(node.read("queries"), "", "the slot's ad was on disk");
}

/// This job's figures never change, so only the rename can bring them back.
#[test]
fn a_job_that_never_opens_its_gpu_reads_zero_beside_a_busy_outsider() {
    let node = Node::new("gpu 0; load 0 PID 0.8 5000");
    let mut startd = watched(&node, "");
    let job = startd.gpu_job("slot1_1", 0);
    for name in ["GPUsUsage", "GPUsAverageUsage", "RecentGPUsUsage"] {
        job.until_figure(name, "0.000");
    }
    assert_eq!([job.figure("GPUsMemoryUsage"), job.figure("GPUsEnergyUsage")], ["0", "0"]);
    job.replace_file(&job.slot_ad);
    job.until_figure("GPUsUsage", "0.000");
}

#[test]
fn with_delivery_by_ad_the_file_is_left_alone() {
    let node = Node::new("gpu 0");
    let mut startd = watched(&node, "-delivery ad");
    let job = startd.gpu_job("slot1_1", 0);
    node.set(&format!("load 0 {} 0.5 700", job.pid));
    let ad = startd.output.until_ad(|ad| ad.is_for("slot1_1"));
    assert_eq!([ad.get("GPUsJobDelivery"), ad.get("GPUsMemoryUsage")], ["ad", "700"]);
    assert!(ad.update, "{ad:?}");
    assert_eq!(job.file(), job.slot_ad);
}

#[test]
fn a_link_in_place_of_the_file_is_not_followed_and_the_job_gets_ads() {
    let node = Node::new("gpu 0");
    let mut startd = watched(&node, "");
    let job = startd.gpu_job("slot1_1", 0);
    node.set(&format!("load 0 {} 0.5 700", job.pid));
    job.until_figure("GPUsMemoryUsage", "700");
    fs::write(node.path("other"), "Other = 1\n").unwrap();
    std::os::unix::fs::symlink(node.path("other"), node.path("link")).unwrap();
    fs::rename(node.path("link"), job.file_path()).unwrap();
    let ad = startd.output.until_ad(|ad| ad.get("GPUsJobDelivery") == "ad");
    assert!(ad.update && ad.get("GPUsMemoryUsage") == "700", "{ad:?}");
    startd.output.until_logged("the job in slot1_1 gets its figures by ad");
    assert_eq!(node.read("other"), "Other = 1\n");
}

#[test]
fn a_job_without_a_folder_is_described_by_the_startd_and_gets_ads() {
    let node = Node::new("gpu 0; gpu 1; load 0 PID 0.8 5000");
    let mut startd = watched(&node, "");
    let job = startd.gpu_job_without_folder("slot1_1", 1);
    fs::write(node.path("slots"), &job.slot_ad).unwrap();
    let ad =
        startd.output.until_ad(|ad| ad.is_for("slot1_1") && ad.get("GPUsUsage") != "undefined");
    assert_eq!([ad.get("GPUsUsage"), ad.get("GPUsMemoryUsage")], ["0.000", "0"]);
    assert!(ad.update && ad.get("GPUsJobDelivery") == "ad", "{ad:?}");
    let queries = node.read("queries");
    assert!(queries.starts_with(&format!("-direct {} ", Startd::ADDRESS)), "{queries}");
    assert_eq!(queries.lines().count(), 1, "{queries}");
}

#[test]
fn a_hung_condor_status_blocks_no_report_and_is_killed_and_named() {
    let node = Node::new("gpu 0");
    fs::write(node.path("hang"), "").unwrap();
    let mut startd = watched(&node, "");
    let job = startd.job("slot1_1");
    wait_for("the query", || node.read("hung").ends_with('\n'));
    let hung: Vec<u32> = node.read("hung").split_whitespace().flat_map(str::parse).collect();
    assert_eq!(hung.len(), 2);

    node.set(&format!("load 0 {job} 0.5 700"));
    let ads = &mut startd.output;
    ads.until_ad(|ad| ad.is_for("slot1_1") && ad.get("GPUsMemoryUsage") == "700");
    for _ in 0..2 {
        ads.until_ad(|ad| ad.tag.starts_with("machine") && ad.get("GPUsUsage") == "0.500");
    }
    assert!(hung.iter().all(|&pid| is_alive(pid)), "the reports waited for the query");

    let status = ads.until_ad(|ad| ad.get("GPUsMonitorReason").contains("condor_status"));
    assert_eq!(
        status.get("GPUsMonitorReason"),
        "jobs are found only by their processes: condor_status did not answer within 10 s"
    );
    assert!(status.has_status("ok"), "{status:?}");
    wait_for("the tool and its child to end", || !hung.iter().any(|&pid| is_alive(pid)));
}
