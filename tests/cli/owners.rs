//! Whose each job is and which GPUs it holds, in the table, the JSON and the metrics.

use crate::harness::*;

const OWNER: &str = "al\\\"i\x1bce@pool";

/// One job that has not opened GPU 0, and one that holds GPU 1 but works on GPU 2.
fn two_jobs(node: &Node, startd: &mut Startd) -> [String; 2] {
    let jobs = [startd.gpu_job("slot1_1", 0), startd.gpu_job("slot1_2", 1)];
    let ad = |job: &Job, owner| format!("{}RemoteUser = \"{owner}\"\n", job.slot_ad);
    let ads = [ad(&jobs[0], OWNER), ad(&jobs[1], "bob@pool")];
    jobs.iter().zip(&ads).for_each(|(job, ad)| job.replace_file(ad));
    fs::write(node.path("slots"), ads.join("\n")).unwrap();
    fs::write(node.path("address"), format!("{}\nversion\n", Startd::ADDRESS)).unwrap();
    node.set_at(now() - 5.0, &format!("load 2 {} 0.5 700", jobs[1].pid));
    jobs.map(|job| format!("{}.0", parent(job.pid).unwrap()))
}

#[test]
fn by_hand_every_output_names_jobs_and_flags_a_gpu_that_is_not_held() {
    let node = Node::new("gpu 0; gpu 1; gpu 2");
    let mut startd = Startd::new(&node);
    let ids = two_jobs(&node, &mut startd);

    let report = node.once("-prometheus m");
    let facts =
        |slot| json!(["job_id", "held_gpus", "unheld_gpus"].map(|name| &report.job(slot)[name]));
    assert_eq!(facts("slot1_1"), json!([ids[0], [uuid(0)], []]));
    assert_eq!(facts("slot1_2"), json!([ids[1], [uuid(1)], [uuid(2)]]));
    assert_eq!(report.job("slot1_2")["owner"], "bob@pool");
    let queries = node.read("queries");
    assert!(queries.starts_with(&format!("-direct {} ", Startd::ADDRESS)), "{queries}");

    let metrics = node.read("m");
    assert_has(
        &metrics,
        &format!(r#"slot_info{{slot="slot1_1",job_id="{}",owner="al\"i?ce@pool"}} 1"#, ids[0]),
    );
    for (gpu, held) in [(1, true), (2, false)] {
        assert_has(
            &metrics,
            &format!(r#"slot_gpu_info{{slot="slot1_2",gpu="{}",held="{held}"}} 1"#, short_id(gpu)),
        );
    }

    let table = node.run("-once -table").expect(0).stdout;
    let rows = table.lines().filter(|line| line.starts_with("  "));
    let rows: Vec<_> = rows.map(|row| Vec::from_iter(row.split_whitespace()).join(" ")).collect();
    let wanted = [
        format!("slot1_1 0% 0 job {} al\"i?ce", ids[0]),
        format!("slot1_2 0% 0 job {} bob", ids[1]),
        format!("slot1_2 50% 700 job {} bob", ids[1]),
        "! this job does not hold this GPU".to_owned(),
    ];
    assert_eq!(rows, wanted, "{table}");
}

#[test]
fn classads_by_hand_ask_the_startd_nothing() {
    let node = Node::new("gpu 0; gpu 1; gpu 2");
    let mut startd = Startd::new(&node);
    two_jobs(&node, &mut startd);
    node.run("-once").expect(0);
    node.ads("").until_ad(|ad| ad.is_for("slot1_2"));
    assert_eq!(node.read("queries"), "");
}

#[test]
fn a_slot_of_the_same_name_but_another_start_is_not_taken_for_the_jobs() {
    let node = Node::new("gpu 0");
    let mut startd = Startd::new(&node);
    let job = startd.job("slot1_77");
    node.set(&format!("load 0 {job} 0.5 700"));
    fs::write(node.path("address"), Startd::ADDRESS).unwrap();
    let started = now() as u64;
    for (start, id) in [(started - 100, Value::Null), (started, json!("5.0"))] {
        let ad =
            format!("Name = \"slot1_77@node\"\nJobId = \"5.0\"\nJobStart = {start}\nGPUs = 1\n");
        fs::write(node.path("slots"), ad).unwrap();
        let report = node.once("");
        assert_eq!(
            (&report.job("slot1_77")["job_id"], &report.job("slot1_77")["memory_mib"]),
            (&id, &json!(700))
        );
    }
}

#[test]
fn a_startd_that_refuses_or_hangs_costs_only_the_owners() {
    let node = Node::new("gpu 0; gpu 1; gpu 2");
    let mut startd = Startd::new(&node);
    two_jobs(&node, &mut startd);
    fs::remove_file(node.path("slots")).unwrap();
    let refused = node.once("");
    assert_has(refused.reason(), "jobs have no id or owner: condor_status");
    fs::write(node.path("hang"), "").unwrap();
    for report in [refused, node.once("")] {
        assert!(report.job("slot1_2")["owner"].is_null());
        assert_eq!(
            (&report["status"], &report.job("slot1_2")["memory_mib"]),
            (&json!("ok"), &json!(700))
        );
    }
}
