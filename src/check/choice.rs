//! Which GPU to load. It is decided by the monitor's readings alone, before any context is made.

use super::monitor::{Gpu, Monitor, Report};
use crate::model::{Source, one_line};
use crate::tuning::sharing::IDLE_NOISE;
use anyhow::{Result, bail};
use std::fmt;

/// The GPUs are watched for this many reports, and judged by the last ones. Starting NVML can make
/// an idle card seem busy for a second.
const WATCHED: usize = 3;
const JUDGED: usize = 2;
/// Where the driver hides processes, only its memory gives away a job that is resting. A free GPU
/// or MIG instance shows less than the first, in MiB, or than the second with the driver's reserve.
const MOST_IDLE_MEMORY: u64 = 256;
const MOST_IDLE_MEMORY_WITH_RESERVE: u64 = 1024;

/// The error of a GPU that somebody else is using.
#[derive(Debug)]
pub struct InUse(pub String);

impl fmt::Display for InUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for InUse {}

/// The first free GPU among those that `-gpu`, or else `CUDA_VISIBLE_DEVICES`, names.
pub fn choose(monitor: &mut Monitor, wanted: Option<&str>) -> Result<Gpu> {
    monitor.await_start()?;
    (0..WATCHED).try_for_each(|_| monitor.next_report().map(drop))?;
    let judged = &monitor.reports[monitor.reports.len() - JUDGED..];
    let last = &judged[JUDGED - 1];
    if last.gpus.is_empty() || last.status == "failed" {
        bail!("the monitor can read no GPU: {}", last.reason.as_deref().unwrap_or(&last.status));
    }
    let (mut objections, mut in_use) = (Vec::new(), false);
    for gpu in candidates(&last.gpus, wanted)? {
        let pids = monitor.lists(&gpu.uuid).last().map(|(_, pids)| Vec::from_iter(pids));
        // On a busy host a report can come before its reading.
        let memory_mib = monitor.reports.iter().rev().find_map(|it| it.gpu(&gpu.uuid)?.memory_mib);
        if let Some(sign) = sign_of_use(gpu, pids.as_deref(), judged) {
            objections.push(format!("{} is in use: {sign}", gpu.id));
            in_use = true;
        } else if gpu.state != "ok" {
            objections.push(format!("{} is in the state {}", gpu.id, gpu.state));
        } else if pids.is_none() && memory_mib.is_none() {
            objections.push(format!("the driver does not tell whether {} is in use", gpu.id));
        } else {
            return Ok(Gpu { memory_mib, ..gpu.clone() });
        }
    }
    let text = objections.join("; ");
    if in_use { Err(InUse(text).into()) } else { bail!(text) }
}

fn candidates<'a>(gpus: &'a [Gpu], wanted: Option<&str>) -> Result<Vec<&'a Gpu>> {
    let named = |name: &str| -> Vec<&Gpu> {
        let has_name = |gpu: &&Gpu| {
            [&gpu.uuid, &gpu.card_uuid].iter().any(|id| id.as_str().starts_with(name))
                || gpu.cuda_ordinal.is_some_and(|ordinal| name == format!("CUDA{ordinal}"))
        };
        gpus.iter().filter(has_name).collect()
    };
    let (found, asked) = match (wanted, std::env::var_os("CUDA_VISIBLE_DEVICES")) {
        (Some(name), _) => (named(name), format!("-gpu {name}")),
        (None, Some(list)) => {
            let list = list.to_string_lossy();
            let entries = list.split(',').map(str::trim).take_while(|entry| !entry.is_empty());
            let found = entries.flat_map(|entry| match entry.parse::<u32>() {
                Ok(ordinal) => named(&format!("CUDA{ordinal}")),
                Err(_) => named(entry),
            });
            (found.collect(), format!("CUDA_VISIBLE_DEVICES={list}"))
        }
        (None, None) => return Ok(gpus.iter().collect()),
    };
    if found.is_empty() {
        let ids: Vec<&str> = gpus.iter().map(|gpu| gpu.id.as_str()).collect();
        bail!("{} names none of this node's GPUs: {}", one_line(&asked), ids.join(", "));
    }
    Ok(found)
}

fn sign_of_use(gpu: &Gpu, pids: Option<&[u32]>, reports: &[Report]) -> Option<String> {
    if let Some([pid, ..]) = pids {
        return Some(format!("process {pid} has it open"));
    }
    reports.iter().filter_map(|report| report.gpu(&gpu.uuid)).find_map(|gpu| {
        let has_reserve = gpu.memory_source.as_deref() == Some(Source::MemoryV1.name());
        let most = if has_reserve { MOST_IDLE_MEMORY_WITH_RESERVE } else { MOST_IDLE_MEMORY };
        match (gpu.usage, gpu.memory_mib) {
            (Some(usage), _) if usage > IDLE_NOISE => Some(format!("its usage is {usage:.2}")),
            (_, Some(mib)) if mib > most => Some(format!("{mib} MiB of its memory are taken")),
            _ => None,
        }
    })
}
