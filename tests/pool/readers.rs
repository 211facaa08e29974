//! Our output in HTCondor's other readers.

use crate::fake::short_id;
use crate::pool::{Monitor, PATIENCE, Pool, User, Version};
use crate::work::*;
use serde_json::{Value, json};

#[test]
fn condor_status_and_python_read_every_ad_of_once_long() {
    for version in [Version::V25, Version::V23_9] {
        let world = gpus(8) + "gpu 1 name=hostile\nload 2 1 0.5 700\ngpu 7 recovery=1";
        let pool =
            Pool::builder().version(version).monitor(Monitor::None).world(&world).without_daemons();
        pool.run(User::Submitter, "condor_gpu_monitor -once -long >/pool/jobs/ads");
        let by_status =
            pool.query("condor_status -ads /pool/jobs/ads -constraint 'GPUsUsage > 0.4'");
        assert_eq!(
            by_status.get("strcat(Id, \" \", GPUsMemoryUsage)"),
            format!("{} 700", short_id(2))
        );
        let script = r#"import classad2; print(*(ad["Id"] for ad in classad2.parseAds(open("/pool/jobs/ads").read())))"#;
        let by_python = pool.sh(User::Submitter, &format!("python3 -c '{script}'"));
        assert_eq!(by_python, Vec::from_iter((0..8).map(short_id)).join(" "));
        let states = pool.query("condor_status -ads /pool/jobs/ads").get("GPUsState");
        assert_eq!(states, "ok\n".repeat(7) + "needs-reset");
    }
}

#[test]
fn adstash_has_each_of_a_records_figures_as_a_number() {
    let pool = ours("gpu 0").start();
    let record = pool.wait_finished(pool.submit("gpu 0 0.5 1000; hold 12", ""), PATIENCE);
    let fields = concat!(env!("CARGO_MANIFEST_DIR"), "/condor-config/adstash-fields.json");
    pool.copy_in(fields, "/pool/fields.json");
    let adstash = "cd /pool/marks && _CONDOR_ADSTASH_CUSTOM_FIELD_PROPERTIES=/pool/fields.json \
        condor_adstash --standalone --schedd_history --interface jsonfile --json_dir . \
        --checkpoint_file checkpoint --log_file log >&2 && cat [0-9]*.json";
    let documents: Value = serde_json::from_str(&pool.sh(User::Submitter, adstash)).unwrap();
    let long = record.long();
    let figures = long.lines().filter_map(|line| line.split_once(" = "));
    let figures = figures.filter(|(name, value)| {
        name.contains("GPUs") && name.ends_with("Usage") && !value.starts_with('{')
    });
    let indexed = figures.map(|(name, _)| {
        assert_eq!(
            json!(documents[0][name].as_f64()),
            json!(record.number(name).unwrap()),
            "{name}"
        )
    });
    assert_eq!(indexed.count(), 12);
}
