//! AMD GPUs, over the fake `/sys`.

mod faults;
mod figures;
mod jobs;
mod sleep;
mod vendors;

use crate::harness::*;

/// The id of card `n`.
fn id(n: u8) -> String {
    format!("PCI-{}", crate::fake_amd::address(n).replace([':', '.'], "-"))
}

fn card(report: &Report, n: u8) -> &Value {
    report.device(&id(n))
}

/// A node with no NVIDIA driver.
fn node(script: &str) -> Node {
    let node = Node::new(script);
    node.uninstall("lib");
    node
}

/// The next report whose whole interval is after this call.
fn next(monitor: &mut Monitor) -> Report {
    monitor.after(now());
    monitor.after(now())
}
