//! The compute processes on each node, and their memory. The kernel keeps no busy time for them.

use super::files::{self, Files};
use crate::backend::Calls;
use crate::model::{BootTime, FaultKind, Probe, Process};
use crate::tuning::amd::PROCESSES_LAST;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const PROCESSES: &str = "/sys/class/kfd/kfd/proc";

/// A process has one, and any further ones in folders within that.
struct Context {
    pid: u32,
    folder: PathBuf,
    /// The nodes on which it has a queue.
    queues: BTreeSet<u64>,
}

#[derive(Default)]
pub struct Processes {
    latest: Option<(BootTime, Probe<Arc<Vec<Context>>>)>,
}

impl Processes {
    pub fn on(&mut self, gpu_id: u64, files: &mut Files, calls: &mut Calls) -> Probe<Vec<Process>> {
        let fresh = self.latest.take().filter(|(at, _)| calls.now().since(*at) < PROCESSES_LAST);
        let latest = fresh.unwrap_or_else(|| {
            let contexts = files.run(Path::new(PROCESSES), calls, contexts);
            (calls.now(), contexts.map(Arc::new))
        });
        let contexts = self.latest.insert(latest).1.clone()?;
        if contexts.is_empty() {
            return Ok(Vec::new());
        }
        let file = PathBuf::from(format!("vram_{gpu_id}"));
        files.run(&file, calls, move |file| users(&contexts, gpu_id, file))
    }
}

/// A process can end at any point in this.
fn contexts(all: &Path) -> Probe<Vec<Context>> {
    let inside = |folder: &Path, prefix| {
        files::numbered(folder, prefix).unwrap_or_default().into_iter().map(|(_, path)| path)
    };
    // The kernel ends this file with no newline.
    let node_of = |queue: PathBuf| {
        files::parse_number(str::from_utf8(&files::bytes(&queue.join("gpuid")).ok()?).ok()?)
    };
    let mut contexts = Vec::new();
    for (pid, own) in files::numbered(all, "")? {
        for folder in inside(&own, "context_").chain([own.clone()]) {
            let queues = inside(&folder.join("queues"), "").filter_map(node_of).collect();
            contexts.push(Context { pid, folder, queues });
        }
    }
    Ok(contexts)
}

/// A process has a `file` for every node that it may see. It uses those where it has memory or
/// a queue.
fn users(contexts: &[Context], gpu_id: u64, file: &Path) -> Probe<Vec<Process>> {
    let mut users = BTreeMap::<u32, Option<u64>>::new();
    for context in contexts {
        let bytes = match files::number(&context.folder.join(file)) {
            bytes if context.queues.contains(&gpu_id) => bytes.ok(),
            Ok(0) => continue,
            Ok(bytes) => Some(bytes),
            Err(fault) if fault.kind == FaultKind::Unsupported || !context.folder.exists() => {
                continue;
            }
            // Whether it is a user is unknown, and so the list is.
            Err(fault) => return Err(fault),
        };
        let sum = users.entry(context.pid).or_insert(Some(0));
        *sum = sum.zip(bytes).map(|(sum, bytes)| sum.saturating_add(bytes));
    }
    Ok(users.into_iter().map(|(pid, bytes)| Process { pid, bytes, proxied: false }).collect())
}
