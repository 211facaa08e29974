//! `-once`, the stream and `-diagnose`, against the script and against `nvidia-smi`.

use crate::harness::{assert_near, uuid};
use crate::node::{Node, on_both};
use crate::real_nvml::Branch;

const TWO_GPUS: &str = "gpu 0 memory=81559 reserve=480; gpu 1; load 0 PID 0.6 3000";

on_both!(once_agrees_with_nvidia_smi);
fn once_agrees_with_nvidia_smi(branch: Branch) {
    let node = Node::new(branch, TWO_GPUS);
    let report = node.once();
    assert_eq!(report["status"], "ok", "{report:?}");
    for (n, usage, mib) in [(0, 0.6, 3000.0), (1, 0.0, 0.0)] {
        let gpu = report.gpu(n);
        assert_eq!(node.smi(n, "uuid"), uuid(n));
        assert_eq!(gpu["name"], node.smi(n, "name"));
        assert_eq!(gpu["memory_total_mib"], node.smi_number(n, "memory.total"));
        assert_eq!(node.smi_number(n, "memory.used"), mib);
        assert_eq!(gpu["memory_mib"], mib);
        assert_near(node.smi_number(n, "utilization.gpu") / 100.0, usage, 0.011);
        assert_near(report.usage(n), usage, 0.011);
        assert_eq!([&gpu["usage_source"], &gpu["memory_source"]], ["ring", "memory-v2"]);
    }
}
