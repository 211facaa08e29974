//! Jobs' figures, under a stand-in startd.

use super::*;

/// A startd that offers these ids, each with its bus if that follows an `@`.
fn startd<'a>(node: &'a Node, ids: &str) -> Startd<'a> {
    let mut ad = "Name = \"slot1@node\"\n".to_owned();
    for word in ids.split(' ') {
        let (id, bus) = word.split_once('@').unwrap_or((word, ""));
        let address = format!("; DevicePciBusId = \"0000:{bus}:00.0\"");
        ad += &format!(
            "GPUs_{id} = [ Id = \"{id}\"{} ]\n",
            if bus.is_empty() { "" } else { &address }
        );
    }
    let ids = Vec::from_iter(ids.split(' ').filter_map(|word| word.split('@').next())).join(",");
    fs::write(node.path("slots"), format!("{ad}AssignedGPUs = \"{ids}\"\n")).unwrap();
    Startd::new(node)
}

fn until_named(startd: &mut Startd, n: u8, name: &str) {
    startd.output.until_ad(|ad| ad.tag == id(n) && ad.get("SlotName").ends_with(name));
}

#[test]
fn a_job_that_holds_a_gpu_alone_gets_its_usage_memory_and_energy() {
    each(["model=mi300x", "model=mi300a", "model=mi210", "model=radeon"], |keys| {
        let node = node(&format!("amd 0 {keys}; amd 1 {keys}"));
        let mut startd = startd(&node, "X0@F0 X1@ED");
        startd.monitor("");
        until_named(&mut startd, 1, "X1");
        let (job, idle) =
            (startd.job_holding("slot1_1", "X1"), startd.job_holding("slot1_2", "X0"));
        let busy_from = now();
        node.set_at(
            busy_from,
            &format!("load amd1 {0} 0.3 700; load amd1 {0} 0.2 50 context=1", job.pid),
        );
        startd.output.until_ad(|_| now() > busy_from + 4.0);
        job.assert_usage("GPUsUsage", 0.5, busy_from);
        assert_eq!(job.figure("GPUsMemoryUsage"), "750");
        assert!(job.figure("GPUsEnergyUsage").parse::<f64>().unwrap() > 0.0, "{}", job.file());
        for (name, zero) in [("GPUsUsage", "0.000"), ("GPUsMemoryUsage", "0")] {
            idle.until_figure(name, zero);
        }
    });
}

#[test]
fn a_radeons_100_percent_is_no_jobs_own_whatever_the_power() {
    let radeon = "model=radeon idle-watts=70 busy-watts=200 limit=290";
    let cases = [(0.1, "yes", false), (0.9, "yes", false), (0.5, "no", true)];
    each(cases, |(busy, sticky, is_own)| {
        let node = node(&format!("amd 0 {radeon} sticky={sticky}"));
        let mut startd = startd(&node, "GPU0");
        startd.monitor("");
        until_named(&mut startd, 0, "GPU0");
        let (job, busy_from) = (startd.job_holding("slot1_1", "GPU0"), now());
        node.set_at(busy_from, &format!("load amd0 {} {busy} 9000", job.pid));
        startd.output.until_ad(|_| now() > busy_from + 6.0);
        assert_eq!(job.figure("GPUsUsage") != "undefined", is_own, "{}", job.file());
        assert_eq!(job.figure("GPUsMemoryUsage"), "9000");
    });
}

#[test]
fn on_a_shared_gpu_a_job_gets_its_own_memory_and_the_devices_usage() {
    let node = node("amd 0");
    let mut startd = startd(&node, "GPU0");
    startd.monitor("");
    until_named(&mut startd, 0, "GPU0");
    let jobs = ["slot1_1", "slot1_2"].map(|slot| startd.job_holding(slot, "GPU0"));
    let busy_from = now();
    let script = format!("load amd0 {} 0.1 500; load amd0 {} 0.6 8000", jobs[0].pid, jobs[1].pid);
    node.set_at(busy_from, &script);
    startd.output.until_ad(|ad| ad.is_for("slot1_1") && ad.get("GPUsAttribution") == "device");
    startd.output.until_ad(|_| now() > busy_from + 5.0);
    for (job, memory) in jobs.iter().zip(["500", "8000"]) {
        assert_eq!([job.figure("GPUsUsage"), job.figure("GPUsMemoryUsage")], ["undefined", memory]);
        job.assert_usage("GPUsAverageUsage", 0.7, busy_from);
    }
}

#[test]
fn a_job_is_not_called_idle_when_its_process_cannot_be_listed() {
    each(
        [
            "fault amd proc eperm",
            "fault amd0 gpu_id garbage",
            "load amd0 JOB 0.5 900 lists=graphics",
        ],
        |trouble| {
            let node = node("amd 0");
            let mut startd = startd(&node, "GPU0");
            if trouble.starts_with("fault") {
                node.set(trouble);
            }
            startd.monitor("");
            until_named(&mut startd, 0, "GPU0");
            let job = startd.job_holding("slot1_1", "GPU0");
            let busy_from = now();
            node.set_at(
                busy_from,
                &format!("load amd0 JOB 0.5 900; {trouble}").replace("JOB", &job.pid.to_string()),
            );
            startd.output.until_ad(|_| now() > busy_from + 5.0);
            assert_eq!(job.figure("GPUsUsage"), "undefined");
            job.assert_usage("GPUsAverageUsage", 0.5, busy_from);
        },
    );
}

#[test]
fn a_neighbours_work_that_no_list_shows_is_not_a_listed_jobs_own() {
    each(["radeon", "strix-halo"], |model| {
        let node = node(&format!("amd 0 model={model}"));
        let mut startd = startd(&node, "GPU0");
        startd.monitor("");
        until_named(&mut startd, 0, "GPU0");
        let [hip, vulkan] = ["slot1_1", "slot1_2"].map(|slot| startd.job_holding(slot, "GPU0"));
        node.set(&format!("load amd0 {} 0 500", hip.pid));
        hip.until_figure("GPUsMemoryUsage", "500");
        let busy_from = now();
        node.set_at(busy_from, &format!("load amd0 {} 0.5 200 lists=graphics", vulkan.pid));
        startd.output.until_ad(|_| now() > busy_from + 5.0);
        assert_eq!([hip.figure("GPUsUsage"), vulkan.figure("GPUsUsage")], ["undefined"; 2]);
        vulkan.assert_usage("GPUsAverageUsage", 0.5, busy_from);
    });
}

#[test]
fn a_gpu_that_was_lost_before_the_first_monitor_is_missed() {
    let node = node("amd 0; amd 2");
    let mut startd = startd(&node, "GPU0@F0 GPU1@ED GPU2@EA");
    startd.monitor("");
    let ad = startd.output.until_ad(|ad| ad.get("GPUsMonitorUnhealthy") == "GPU1,GPU2");
    assert!(ad.has_status("degraded") && ad.get("GPUsMonitorLost") == "GPU1", "{ad:?}");
}

#[test]
fn nvidias_driver_keeps_jobs_away_only_if_its_gpus_are_offered() {
    for (ids, has_failed) in [("GPU0@F0", "false"), ("GPU-a0c0de00@01 GPU1@F0", "true")] {
        let node = Node::new("gpu 0; amd 0; fault all nvmlInit error:18");
        let mut startd = startd(&node, ids);
        startd.monitor("-heartbeat 1s");
        until_named(&mut startd, 0, &ids[ids.len() - 7..][..4]);
        let ad = startd.output.until_ad(|ad| ad.get("GPUsMonitorReason").contains("differ"));
        assert_eq!(ad.get("GPUsMonitorDriverFailed"), has_failed);
    }
}

#[test]
fn an_id_that_two_gpus_share_names_neither() {
    let node = node("amd 0 model=strix-halo; amd 1 model=strix-halo; load amd0 PID 0.9 100");
    let mut startd = startd(&node, "GPU-58580000");
    startd.monitor("");
    let reason = "no figures for ids that could mean several GPUs: GPU-58580000";
    startd.output.until_ad(|ad| ad.get("GPUsMonitorReason").contains(reason));
    let job = startd.job_holding("slot1_1", "GPU-58580000");
    let busy_from = now();
    node.set_at(busy_from, &format!("load amd1 {} 0.2 300", job.pid));
    startd.output.until_ad(|_| now() > busy_from + 4.0);
    job.assert_usage("GPUsAverageUsage", 0.2, busy_from);
    let ads = Ad::parse_all(&startd.output.stdout());
    assert!(ads.iter().all(|ad| !ad.get("SlotName").contains("5858")), "{ads:?}");
}

#[test]
fn the_usual_ids_serve_until_the_startd_answers_which_it_is_asked_only_once() {
    let node = node("amd 0; amd 1");
    let mut startd = startd(&node, "X0@ED X1@F0");
    fs::rename(node.path("slots"), node.path("later")).unwrap();
    let monitor = startd.monitor("");
    startd.output.until_ad(|ad| ad.tag == id(1) && ad.get("SlotName").contains("GPU1"));
    fs::rename(node.path("later"), node.path("slots")).unwrap();
    until_named(&mut startd, 1, "-0,X0");

    startd.stop_monitor(monitor);
    startd.output.until_ad(|ad| ad.has_status("stopped"));
    fs::remove_file(node.path("queries")).unwrap();
    startd.monitor("");
    startd.output.until_ad(|ad| ad.has_status("ok"));
    until_named(&mut startd, 1, "-0,X0");
    assert_eq!(node.read("queries"), "");
}

#[test]
fn a_new_monitor_knows_which_ids_lead_to_a_lost_gpu_or_to_another() {
    let node = node("amd 0; amd 1; amd 2");
    let mut startd = startd(&node, "GPU0 GPU1 GPU2");
    let monitor = startd.monitor("");
    until_named(&mut startd, 2, "GPU2");
    startd.stop_monitor(monitor);
    node.set("remove amd1");
    startd.monitor("");
    let ad = startd.output.until_ad(|ad| ad.get("GPUsMonitorUnhealthy").contains("GPU2"));
    assert!(
        ad.get("GPUsMonitorUnhealthy").contains("GPU1")
            && !ad.get("GPUsMonitorUnhealthy").contains("GPU0")
    );
}
