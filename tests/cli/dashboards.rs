//! The alert rules and the dashboard in `monitoring/`. These tests fail without curl and
//! Prometheus's programs.

use crate::harness::*;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The live node's name, which would mean something else as a regular expression.
const LIVE: &str = "gpu+1.example(a)[::1]:9100";
const ODD_OWNER: &str = r#"o'b"ri\en\@pool"#;
const MIB: f64 = 1024.0 * 1024.0;

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[track_caller]
fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
    assert!(output.status.success(), "{command:?}\n{stdout}{stderr}");
    stdout.into()
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_rules() {
    let rules = in_repository("monitoring/alerts.yml");
    stdout_of(Command::new("promtool").args(["check", "rules", "--lint-fatal"]).arg(rules));
}

#[test]
#[ignore = "needs promtool"]
fn each_alert_fires_when_it_should_and_only_then() {
    let cases = in_repository("tests/monitoring/alerts.test.yml");
    stdout_of(Command::new("promtool").args(["test", "rules"]).arg(cases));
}

/// A server on a port of the loopback address that the kernel picks. It ends when it is dropped.
struct Server {
    process: Monitor,
    address: String,
}

impl Server {
    fn start(node: &Node, program: &str, arguments: &str) -> Self {
        let mut command = node.program(program);
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.arg("--web.listen-address=127.0.0.1:0").args(arguments.split_whitespace());
        let mut process = Monitor::spawn(command);
        process.classads = false;
        let listening = r#"msg="Listening on" address="#;
        process.until_logged(listening);
        let log = process.stderr();
        let address = log.split_once(listening).unwrap().1.split_whitespace().next().unwrap();
        Self { process, address: address.to_owned() }
    }

    fn node_exporter(node: &Node, folder: &str) -> Self {
        let only = "--collector.disable-defaults --collector.textfile";
        let arguments = format!("{only} --collector.textfile.directory={folder}");
        Self::start(node, "prometheus-node-exporter", &arguments)
    }

    fn prometheus(node: &Node, targets: &[(&str, &Server)]) -> Self {
        let target = |(name, server): &(&str, &Server)| {
            let labels = json!({"instance": name});
            json!({"targets": [server.address], "labels": labels})
        };
        let config = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
            "rule_files": [in_repository("monitoring/alerts.yml")],
            "scrape_configs": [
                {"job_name": "node", "static_configs": targets.iter().map(target).collect::<Value>()}
            ],
        });
        fs::write(node.path("config.yml"), config.to_string()).unwrap();
        let arguments = "--config.file=config.yml --storage.tsdb.path=data";
        let server = Self::start(node, "prometheus", arguments);
        server.process.until_logged("Server is ready to receive web requests");
        server
    }

    #[track_caller]
    fn get(&self, path: &str, parameters: &[(&str, &str)]) -> Value {
        let mut curl = Command::new("curl");
        curl.args(["--disable", "-sS", "--noproxy", "*", "--max-time", "30", "--get"]);
        for (name, value) in parameters {
            curl.arg("--data-urlencode").arg(format!("{name}={value}"));
        }
        let reply = stdout_of(curl.arg(format!("http://{}/api/v1/{path}", self.address)));
        let mut reply: Value = serde_json::from_str(&reply).expect(&reply);
        assert_eq!(reply["status"], "success", "{parameters:?}: {reply}");
        reply["data"].take()
    }

    #[track_caller]
    fn query(&self, query: &str, time: f64) -> Vec<Value> {
        list(&self.get("query", &[("query", query), ("time", &time.to_string())])["result"])
    }

    /// Waits until the query has a result, and returns a time for which it has.
    #[track_caller]
    fn until(&self, query: &str) -> f64 {
        let found = poll(|| {
            sleep(0.2);
            Some(now()).filter(|&time| !self.query(query, time).is_empty())
        });
        found.unwrap_or_else(|| panic!("no result for {query}"))
    }
}

fn list(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}

/// The results of the dashboard's panels, by titles like `Pool: GPUs`.
struct Panels(BTreeMap<String, Vec<Vec<Value>>>);

impl Panels {
    /// Asks as Grafana does, for the minute up to `time` or for that instant.
    fn of(prometheus: &Server, instance: &str, job_id: &str, time: f64) -> Self {
        let (mut panels, mut row) = (BTreeMap::new(), String::new());
        let [start, end] = [time - 60.0, time].map(|time| time.to_string());
        let ask = |target: &Value| {
            let query = text(&target["expr"]).replace("$instance", instance);
            let query = query.replace("$job_id", job_id);
            assert!(!query.contains('$'), "an unknown variable in {query}");
            if target["instant"] == true {
                return prometheus.query(&query, time);
            }
            let range = [("query", &*query), ("start", &start), ("end", &end), ("step", "1")];
            list(&prometheus.get("query_range", &range)["result"])
        };
        for panel in list(&dashboard()["panels"]) {
            let title = text(&panel["title"]);
            if panel["type"] == "row" {
                assert_eq!(panel["panels"], json!([]), "{title} hides its panels");
                row = title.split(' ').next().unwrap().to_owned();
                continue;
            }
            assert_eq!(panel["datasource"]["uid"], "${datasource}", "{title}");
            let results: Vec<_> = list(&panel["targets"]).iter().map(ask).collect();
            check_labels(&panel, &results);
            assert!(panels.insert(format!("{row}: {title}"), results).is_none(), "{title} twice");
        }
        Self(panels)
    }

    /// The last value of each series of the panel, with the values of the named labels.
    fn last(&self, title: &str, labels: &str) -> Vec<(String, f64)> {
        let one = |series: &Value| {
            let names = labels.split_whitespace().map(|label| text(&series["metric"][label]));
            let point = list(&series["values"]).pop().unwrap_or(series["value"].clone());
            (names.collect::<Vec<_>>().join(" "), text(&point[1]).parse().unwrap())
        };
        let results = self.0.get(title).unwrap_or_else(|| panic!("no panel {title}"));
        let of_query = |result: &Vec<Value>| {
            let mut series: Vec<(String, f64)> = result.iter().map(one).collect();
            series.sort_by(|a, b| a.0.cmp(&b.0));
            series
        };
        results.iter().flat_map(of_query).collect()
    }

    fn names(&self, title: &str, labels: &str) -> Vec<String> {
        self.last(title, labels).into_iter().map(|(name, _)| name).collect()
    }

    /// Checks all the series of a panel. A whole number must be exact, and another within 0.03.
    #[track_caller]
    fn expect(&self, title: &str, labels: &str, expected: &[(&str, f64)]) {
        let found = self.last(title, labels);
        let matches = |((name, value), (wanted, truth)): (&(String, f64), &(&str, f64))| {
            name == wanted && (value - truth).abs() <= if truth.fract() == 0.0 { 0.0 } else { 0.03 }
        };
        let is_right = found.len() == expected.len() && found.iter().zip(expected).all(matches);
        assert!(is_right, "{title} shows {found:?}, and should show {expected:?}");
    }

    fn with_data(&self, row: &str) -> Vec<&str> {
        let panels = self.0.iter().filter(|(title, _)| title.starts_with(row));
        let shown = panels.filter(|(_, results)| results.iter().any(|result| !result.is_empty()));
        shown.map(|(title, _)| title.as_str()).collect()
    }
}

/// Every label that a legend or a table names must be in the results.
fn check_labels(panel: &Value, results: &[Vec<Value>]) {
    let columns = list(&panel["transformations"][0]["options"]["include"]["names"]);
    for (target, result) in list(&panel["targets"]).iter().zip(results) {
        let legend = text(&target["legendFormat"]).split("{{");
        let legend = legend.filter_map(|part| Some(part.split_once("}}")?.0));
        for label in legend.chain(columns.iter().map(text).filter(|name| *name != "Value")) {
            let has_it = |series: &Value| series["metric"][label].is_string();
            assert!(result.iter().all(has_it), "{} lacks {label}: {result:?}", panel["title"]);
        }
    }
}

fn dashboard() -> Value {
    let file = fs::read(in_repository("monitoring/grafana-dashboard.json")).unwrap();
    serde_json::from_slice(&file).unwrap()
}

/// What each of the dashboard's variables offers.
fn choices(prometheus: &Server) -> Value {
    let variables = list(&dashboard()["templating"]["list"]);
    let values = |variable: &Value| {
        let call = text(&variable["query"]).strip_prefix("label_values(").unwrap();
        let (series, label) = call.trim_end_matches(')').rsplit_once(", ").unwrap();
        let values = prometheus.get(&format!("label/{label}/values"), &[("match[]", series)]);
        (text(&variable["name"]).to_owned(), values)
    };
    variables.iter().filter(|variable| variable["type"] == "query").map(values).collect()
}

/// Starts a job on GPU `n` of a node that offers GPU 1 in two halves.
fn start_job(startd: &mut Startd, slot: &str, n: usize, id: &str, owner: &str) -> Job {
    let job = startd.gpu_job_without_folder(slot, n);
    let ad = job.slot_ad.lines().filter(|line| !line.starts_with("JobId"));
    let detected = [0, 1, 1, 2].map(short_id).join(", ");
    // HTCondor escapes a quote, and nothing else.
    let owner = owner.replace('"', "\\\"");
    let facts = format!(
        "JobId = \"{id}\"\nRemoteUser = \"{owner}\"\nDetectedGPUs = \"{detected}\"\nTotalGPUs = 4\n"
    );
    // A running monitor keeps the first ad that it finds, so there must be no other.
    fs::create_dir_all(job.file_path().parent().unwrap()).unwrap();
    job.replace_file(&(ad.map(|line| format!("{line}\n")).collect::<String>() + &facts));
    fs::create_dir(job.file_path().parent().unwrap().with_file_name("scratch")).unwrap();
    job
}

#[test]
#[ignore = "needs prometheus, prometheus-node-exporter and curl"]
fn the_rules_and_the_dashboard_work_on_what_prometheus_scrapes() {
    let node = Node::new(
        "gpu 0 temperature=71 throttle=4 limit=250 corrected=3; gpu 1; gpu 2;
         gpu 3 recovery=1; mig 3 2",
    );
    for folder in ["live", "stale"] {
        fs::create_dir(node.path(folder)).unwrap();
    }
    let mut startd = Startd::new(&node);
    let busy = start_job(&mut startd, "slot1_1", 0, "12.0", ODD_OWNER);
    start_job(&mut startd, "slot1_2", 1, "12.1", "idler@pool");
    let stray = start_job(&mut startd, "slot1_3", 1, "1200.0", "stray@pool");
    node.set_at(
        busy.started,
        &format!("load 0 {} 0.5 8000 tensor=0.3 pcie-tx=0.1 nvlink-rx=0.2", busy.pid),
    );
    node.set_at(stray.started, &format!("load 2 {} 0.25 500", stray.pid));
    let monitor = startd.monitor("-prometheus live/gpu.prom -interval 1s -recent 5s");
    let figure = |series: &str| {
        let file = node.read("live/gpu.prom");
        let line =
            file.lines().find_map(|line| line.strip_prefix(&format!("condor_gpu_{series} ")));
        line.map_or(f64::NAN, |value| value.parse().unwrap())
    };
    wait_for("a reading", || figure(r#"monitor_status{status="degraded"}"#) == 1.0);
    node.set("xid 0 13");

    let exporters = ["live", "stale"].map(|folder| Server::node_exporter(&node, folder));
    let prometheus = Server::prometheus(&node, &[(LIVE, &exporters[0]), ("stale", &exporters[1])]);

    // The other node is this one as it would be an hour after its monitor was killed.
    wait_for("an idle job", || figure(r#"slot_idle_seconds{slot="slot1_2"}"#) > 0.0);
    let (stamp, since) = ("condor_gpu_monitor_report_timestamp_seconds", now());
    let aged = |line: &str| match line.starts_with(stamp) {
        true => format!("{stamp} {}\n", since - 3600.0),
        false => format!("{line}\n"),
    };
    let stale: String = node.read("live/gpu.prom").lines().map(aged).collect();
    fs::write(node.path("stale/new"), stale).unwrap();
    fs::rename(node.path("stale/new"), node.path("stale/gpu.prom")).unwrap();
    prometheus.until(&format!("{stamp} > {since}"));
    prometheus.until(r#"ALERTS{alertname="CondorGpuPowerLimitChanged"}"#);
    prometheus.until(r#"ALERTS{alertname="CondorGpuMonitorSilent", instance="stale"}"#);
    let time = now();
    assert_eq!(prometheus.query("node_textfile_scrape_error == 0", time).len(), 2);
    check_rules(&prometheus);
    assert_eq!(
        choices(&prometheus),
        json!({"instance": [LIVE, "stale"], "job_id": ["12.0", "12.1", "1200.0"]})
    );
    let panels = Panels::of(&prometheus, LIVE, "12.0", time);
    for (title, results) in &panels.0 {
        assert!(!results.is_empty() && !results.iter().any(Vec::is_empty), "{title} lacks data");
    }
    check_pool(&panels);
    check_node(&panels);
    check_job(&panels);

    let panels = Panels::of(&prometheus, "stale", "12", time);
    assert_eq!(panels.with_data("Node"), ["Node: Age of the file", "Node: Monitor"]);
    assert_eq!(panels.names("Node: Monitor", "status"), ["stale"]);
    assert_eq!(panels.with_data("Job"), [""; 0]);

    // A slot's next job adds nothing to the figures of its last.
    node.set(&format!("end 0 {}", busy.pid));
    startd.end_job(busy.pid);
    let next = start_job(&mut startd, "slot1_1", 0, "13.0", "next@pool");
    node.set(&format!("load 0 {} 0.9 20000", next.pid));
    let time = prometheus.until(&format!(
        "condor_gpu_slot_memory_peak_bytes == {} \
         and on (instance, slot) condor_gpu_slot_info{{job_id=\"13.0\"}}",
        20000.0 * MIB
    ));
    let panels = Panels::of(&prometheus, LIVE, "12.0", time);
    panels.expect("Job: Peak memory", "owner", &[(ODD_OWNER, 8000.0 * MIB)]);
    assert_eq!(panels.names("Node: Who holds which GPU", "job_id"), ["12.1", "1200.0", "13.0"]);

    // Once every file is stale, the totals are unknown and not 0.
    startd.stop_monitor(monitor);
    let panels = Panels::of(&prometheus, LIVE, "12.0", now() + 245.0);
    assert_eq!(panels.with_data("Pool"), ["Pool: Monitors that are not ok", "Pool: Stale nodes"]);
    startd.successors().into_iter().for_each(end);
}

fn check_rules(prometheus: &Server) {
    let mut alerts = BTreeSet::new();
    for group in list(&prometheus.get("rules", &[])["groups"]) {
        for rule in list(&group["rules"]) {
            assert_eq!(rule["health"], "ok", "{rule}");
            for alert in list(&rule["alerts"]) {
                let labels = ["alertname", "instance", "card"].map(|l| text(&alert["labels"][l]));
                assert!(alerts.insert(labels.join(" ")), "{alert} twice");
            }
        }
    }
    let expected = [
        "CondorGpuMonitorSilent stale ".to_owned(),
        format!("CondorGpuPowerLimitChanged {LIVE} {}", short_id(0)),
        format!("CondorGpuSick {LIVE} {}", short_id(3)),
    ];
    assert_eq!(alerts, expected.into());
}

fn check_pool(panels: &Panels) {
    for (title, value) in
        [("GPUs", 5.0), ("Held", 2.0), ("Busy", 0.75), ("Sick cards", 1.0), ("Stale nodes", 1.0)]
    {
        panels.expect(&format!("Pool: {title}"), "", &[("", value)]);
    }
    assert_near(panels.last("Pool: Power", "")[0].1, 4.0 * 50.0 + 0.75 * 200.0, 5.0);
    panels.expect("Pool: GPUs over time", "", &[("", 5.0), ("", 2.0), ("", 0.75)]);
    let owners = |[a, b, c]: [f64; 3]| [("idler@pool", a), (ODD_OWNER, b), ("stray@pool", c)];
    panels.expect("Pool: Held by owner", "owner", &owners([0.5, 1.0, 0.5]));
    panels.expect("Pool: Busy by owner", "owner", &owners([0.0, 0.5, 0.25]));
    assert_eq!(panels.names("Pool: Idlest jobs", "job_id owner"), ["12.1 idler@pool"]);
    let sick = [0, 1].map(|i| format!("{} needs-reset", mig_uuid(3, i)));
    assert_eq!(panels.names("Pool: Sick GPUs", "gpu state"), sick);
    assert_eq!(
        panels.names("Pool: Monitors that are not ok", "instance status"),
        [&format!("{LIVE} degraded"), "stale stale"]
    );
}

fn check_node(panels: &Panels) {
    let [gpu0, gpu1, gpu2] = [0, 1, 2].map(short_id);
    let of_gpu0 = |title: &str| -> Vec<f64> {
        let series = panels.last(&format!("Node: {title}"), "gpu card").into_iter();
        series.filter(|(name, _)| name.trim() == gpu0).map(|(_, value)| value).collect()
    };
    for (title, value) in
        [("Usage", 0.5), ("Compute", 0.4), ("Bandwidth", 0.25), ("Tensor cores", 0.15)]
    {
        assert_near(of_gpu0(title)[0], value, 0.03);
    }
    let rounded = |title| Vec::from_iter(of_gpu0(title).iter().map(|it| (it / MIB).round()));
    assert_eq!(["PCIe", "NVLink"].map(rounded), [[2500.0, 0.0], [0.0, 5000.0]]);
    assert_eq!(of_gpu0("Memory"), [8000.0 * MIB, 40960.0 * MIB]);
    assert_near(of_gpu0("Power")[0], 150.0, 5.0);
    assert_eq!(of_gpu0("Power")[1], 250.0);
    assert_eq!(of_gpu0("Temperature"), [71.0]);
    assert_eq!(of_gpu0("Xid errors"), [1.0]);
    assert_eq!(of_gpu0("ECC errors"), [3.0, 0.0]);
    panels.expect("Node: Last Xid", "card", &[(&gpu0, 13.0)]);
    assert_eq!(panels.names("Node: Monitor", "status"), ["degraded"]);
    assert_eq!(panels.names("Node: Throttling", "card reason"), [format!("{gpu0} power-limit")]);
    assert_eq!(
        panels.names("Node: Who holds which GPU", "gpu job_id owner"),
        [
            format!("{gpu0} 12.0 {ODD_OWNER}"),
            format!("{gpu1} 12.1 idler@pool"),
            format!("{gpu1} 1200.0 stray@pool")
        ]
    );
    assert_eq!(
        panels.names("Node: Jobs on GPUs that they do not hold", "gpu job_id"),
        [format!("{gpu2} 1200.0")]
    );
}

fn check_job(panels: &Panels) {
    let own = |value| (ODD_OWNER, value);
    panels.expect("Job: Figures are", "owner", &[own(1.0)]);
    panels.expect("Job: Peak memory", "owner", &[own(8000.0 * MIB)]);
    panels.expect("Job: Average usage", "owner", &[own(0.5)]);
    panels.expect("Job: Recent usage", "owner", &[own(0.5)]);
    panels.expect(
        "Job: Compute, bandwidth and tensor cores",
        "owner",
        &[own(0.4), own(0.25), own(0.15)],
    );
    panels.expect("Job: Usage of its GPUs", "gpu", &[(&short_id(0), 0.5)]);
    assert_eq!(panels.names("Job: Its GPUs", "gpu held"), [format!("{} true", short_id(0))]);
    // It has drawn 150 W for 10 s at the least, and no wait here lasts minutes.
    let joules = panels.last("Job: Energy", "")[0].1;
    assert!((1000.0..20_000.0).contains(&joules), "{joules}");
}
