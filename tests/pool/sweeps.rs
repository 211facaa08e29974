//! `-report` for a cluster, a batch and a DAG, and for a job that inherits a claim.

use crate::pool::{PATIENCE, Pool, User};
use crate::work::*;
use serde_json::{Value, json};

fn wait_for_all(pool: &Pool) {
    pool.wait_until("an empty queue", PATIENCE, || {
        pool.query("condor_q").get("ClusterId").is_empty()
    });
}

fn column(report: &Value, name: &str) -> Value {
    report["jobs"].as_array().unwrap().iter().map(|job| job[name].clone()).collect()
}

#[test]
fn a_sweep_by_its_cluster_and_by_its_batch_name() {
    let pool = ours(&gpus(4)).default_intervals().start();
    let scripts =
        ["gpu 0 0.9 9000; hold 15", "gpu 0 0.2 3000; hold 15", "hold 15", "gpu 0 0.7 100; hold 15"];
    let cluster = pool.submit_all(&scripts, "batch_name = my sweep").0;
    wait_for_all(&pool);
    let screen = report(&pool, &cluster.to_string());
    println!("{screen}");
    assert_says(&screen, &format!("END {cluster}.2 1"));
    let advice = "1 of 4 never opened a GPU, and 1 was under 30%. gpus_minimum_memory = 11GB would do for all.";
    assert_says(&screen, advice);
    assert!(!screen.contains("INCOMPLETE"), "{screen}");
    let batch = report_json(&pool, "'my sweep'");
    assert_eq!(column(&batch, "memory_mib"), json!([0, 3000, 100, 9000]));
    assert_eq!(batch["advice"][0]["text"], advice);
    let [busy, seconds] = ["busy", "seconds"].map(|it| batch["jobs"][3][it].as_f64().unwrap());
    assert_near(Some(busy * seconds), 0.9 * 15.0, 3.0);
    assert_eq!(
        pool.sh(User::Submitter, &format!("condor_gpu_monitor -report {cluster} -csv"))
            .lines()
            .count(),
        5
    );

    // Nobody's batch takes the place of a user.
    let long = pool.submit_all(&["true"; 40], "hold = true\nbatch_name = submitter").0;
    assert!(report_json(&pool, "submitter")["jobs"].is_null());
    assert_eq!(report(&pool, &long.to_string()).matches("not run, held").count(), 1 + 40);
    let on_a_terminal =
        format!("script -qec 'stty rows 20; condor_gpu_monitor -report {long}' /dev/null");
    pool.sh(
        User::Root,
        "mkdir /dev/pts && mount -t devpts -o newinstance devpts /dev/pts && ln -s pts/ptmx /dev",
    );
    let screen = pool.sh(User::Root, &on_a_terminal);
    assert_eq!(screen.lines().count(), 19, "{screen}");
    assert_says(&screen, "... and 26 more.");
}

#[test]
fn a_dag_has_its_nodes_and_those_of_its_sub_dags() {
    let pool =
        ours(&gpus(3)).default_intervals().config("DAGMAN_USER_LOG_SCAN_INTERVAL = 1").start();
    pool.write("/pool/jobs/node.sh", "gpu 0 0.5 2000; hold 6");
    let node = "executable = /pool/job.sh\narguments = /pool/jobs/node.sh\ntransfer_executable = false\n\
        should_transfer_files = yes\nrequest_gpus = $(gpus:1)\nrequest_memory = 128MB\nrequest_disk = 1MB\nqueue";
    pool.write("/pool/jobs/node.sub", node);
    pool.write("/pool/jobs/inner.dag", "JOB deep node.sub");
    pool.write("/pool/jobs/outer.dag", "JOB top node.sub\nSUBDAG EXTERNAL inner inner.dag");
    pool.sh(User::Submitter, "cd /pool/jobs && condor_submit_dag outer.dag");
    wait_for_all(&pool);
    let dag = report_json(&pool, "1");
    let mut nodes = column(&dag, "dag_node");
    nodes.as_array_mut().unwrap().sort_by_key(Value::to_string);
    assert_eq!((nodes, &dag["total"]["runs"]), (json!(["deep", "top"]), &json!(2)));
    for subject in ["1", "1.0", "outer.dag+1"] {
        assert_says(&report(&pool, subject), "of submitter: 2 jobs (exit code 0: 2)");
    }

    // DAGMan ends last, and so stays longest in the history.
    let rotate = "cd /var/spool/condor && : >epoch_history && \
        awk '{ ad = ad $0 \"\\n\" } /^[*]/ { if (/ClusterId = 1 /) printf \"%s\", ad; ad = \"\" }' history >kept && cat kept >history";
    pool.sh(User::Root, rotate);
    assert_says(&report(&pool, "1"), "INCOMPLETE: HTCondor's records begin only at");
}

#[test]
fn gpus_of_an_inherited_claim_are_the_pools_and_the_named_setting_prevents_them() {
    let pool = ours(&gpus(4)).default_intervals().start();
    let after_a_larger_job = || {
        let larger = pool.submit(&until("go"), "request_gpus = 4");
        pool.wait_running(larger);
        let job = pool.submit("gpu 0 0.9 1000; hold 15", "");
        pool.write("/pool/marks/go", "");
        let given = pool.wait_finished(job, PATIENCE).number("GPUsProvisioned");
        pool.sh(User::Root, "rm /pool/marks/go");
        (job, given)
    };
    let (job, given) = after_a_larger_job();
    assert_eq!(given, Some(4.0));
    let screen = report(&pool, &format!("{}.0", job.0));
    println!("{screen}");
    assert_says(&screen, "It asked for 1 GPU and was given 4. The pool answers for 3 of them");
    assert!(!screen.contains("request_gpus"), "{screen}");
    let own = report_json(&pool, &job.0.to_string());
    let seconds = own["jobs"][0]["seconds"].as_f64().unwrap();
    for (name, expected) in
        [("held", seconds), ("surplus", 3.0 * seconds), ("wasted", seconds - 13.5)]
    {
        let hours = own["total"][format!("gpu_hours_{name}")].as_f64();
        assert_near(hours.map(|hours| hours * 3600.0), expected, 3.0);
    }
    let waste = crate::report::waste_lines(&pool, &format!("condor_history {}", job.0));
    assert_near(
        waste[0].split_whitespace().next().unwrap().parse().ok(),
        (seconds - 13.5) / 3600.0,
        0.0015,
    );

    let setting = "CLAIM_WORKLIFE = 0";
    assert_says(&report(&pool, ""), setting);
    pool.write("/etc/condor/config.d/zzz.conf", setting);
    pool.sh(User::Root, "condor_reconfig");
    assert_eq!(after_a_larger_job().1, Some(1.0));
}
