//! One poll of one device, making the costly calls only when they can tell something new.

use super::activity::{ActivityReader, Meter};
use super::fullness::FullnessReader;
use super::memory::{MemoryReader, PeakReader};
use super::processes::{self, Layout, List};
use super::weights::WeightReader;
use crate::backend::{Cadence, Calls, UNDER_WDDM};
use crate::model::*;
use crate::tuning::polling;
use nvml_wrapper::Device;
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Reader {
    activity: ActivityReader,
    memory: MemoryReader,
    peaks: PeakReader,
    fullness: FullnessReader,
    weights: WeightReader,
    /// The same call, for a stretch of its own, says who uses the video engines.
    video_users: WeightReader,
    /// The last poll's memory and compute processes.
    previous: Option<(Memory, Probe<Vec<Process>>)>,
    pids: BTreeSet<u32>,
    /// It is asked until it is known, and never of a MIG instance.
    is_under_wddm: Option<Probe<bool>>,
    /// Whether a process came or went in the last poll.
    pub processes_changed: bool,
    relist_due: Cadence,
    weights_due: Cadence,
    video_due: Cadence,
}

impl Reader {
    pub fn new(may_use_gpm: bool) -> Self {
        Self { fullness: FullnessReader::new(may_use_gpm), ..Self::default() }
    }

    pub fn is_unchanged(&mut self, device: &Device, layout: Layout, calls: &mut Calls) -> bool {
        self.previous.clone().is_some_and(|(memory, compute)| {
            self.memory.read(device, calls) == Ok(memory)
                && self.compute_list(&[device], layout, calls) == compute
                && (self.pids.is_empty() || self.activity.is_as_busy_as_before(device, calls))
                && !self.peaks.have_risen(device, calls)
        })
    }

    /// `handles` has one for each of `ids`.
    pub fn read(
        &mut self,
        ids: Vec<DeviceId>,
        handles: &[&Device<'static>],
        meter: Meter,
        layout: Layout,
        slow: SlowCalls,
        calls: &mut Calls,
    ) -> DeviceReading {
        let device = handles[0];
        let activity = self.activity.read(device, meter, calls);
        let mut memory = self.memory.read(device, calls);
        if !matches!(self.is_under_wddm, Some(Ok(_))) && matches!(meter, Meter::Whole) {
            self.is_under_wddm = Some(processes::is_under_wddm(device, calls));
        }
        let compute = self.compute_list(handles, layout, calls);
        let current = memory.clone().ok().map(|memory| (memory, compute.clone()));
        let changed = current.is_none() || current != self.previous;
        let may_have_users = compute.is_err() || memory.as_ref().is_ok_and(is_in_use);
        self.previous = current;

        let now = calls.now();
        let relist = self.relist_due.due(now, polling::ALL_PROCESS_LISTS) || changed;
        let processes = relist.then(|| with_other_lists(compute?, handles, layout, calls));
        let mut involved = 0;
        self.processes_changed = false;
        if let Some(Ok(list)) = &processes {
            let pids: BTreeSet<u32> = list.iter().map(|process| process.pid).collect();
            involved = pids.union(&self.pids).count();
            self.processes_changed = pids != self.pids;
            self.pids = pids;
            // The memory of a process that ended between the two queries is nobody's now.
            if let (true, Ok(first)) = (changed, &mut memory) {
                let second = self.memory.read(device, calls);
                first.used = second.map_or(first.used, |second| second.used.min(first.used));
            }
        }

        let is_busy = activity.as_ref().is_ok_and(shows_work);
        let newest = self.activity.newest_timestamp;
        let weigh = slow.weights.is_some_and(|period| self.weights_due.due(now, period))
            || (self.processes_changed && involved > 1);
        let weights = weigh.then(|| self.weights.read(device, is_busy, newest, calls));
        // A lone user's time needs no weights, so those read when a second one comes must not
        // reach back into it.
        if slow.weights.is_none() && weights.is_none() {
            self.weights.skip_to(newest);
        }
        let may_seem_idle = match self.pids.len() {
            0 => may_have_users,
            1 => !is_busy,
            _ => true,
        };
        let video_due = may_seem_idle && self.video_due.due(now, polling::VIDEO);
        let fullness = slow.fullness.and_then(|period| match meter {
            Meter::Whole => self.fullness.read(device, period, calls),
            // An instance's usage has just been read from the same two samples.
            Meter::Instance(..) => {
                self.activity.gpm.fullness(activity.as_ref().ok()?.rate?.covers, calls)
            }
        });
        DeviceReading {
            ids,
            fullness,
            activity,
            memory,
            processes,
            weights: weights.map(|all| Ok(all?.iter().map(|it| (it.pid, it.percent)).collect())),
            video: video_due.then(|| self.read_video(device, meter, calls)).flatten(),
            peaks: match meter {
                Meter::Whole => self.peaks.read(device, &self.pids, calls),
                Meter::Instance(..) => Vec::new(),
            },
        }
    }

    /// Under WDDM the list has no memory, and a device's own moves with the desktop. With no list at
    /// all, nothing there can pass for a job's own.
    fn compute_list(
        &self,
        handles: &[&Device],
        layout: Layout,
        calls: &mut Calls,
    ) -> Probe<Vec<Process>> {
        match self.is_under_wddm.clone().unwrap_or(Ok(false))? {
            true => Err(Fault::new(FaultKind::Unsupported, UNDER_WDDM)),
            false => processes::list(handles, List::Compute, layout, calls),
        }
    }

    fn read_video(&mut self, device: &Device, meter: Meter, calls: &mut Calls) -> Option<Vec<u32>> {
        let (is_at_work, newest) =
            (self.activity.has_video(device, meter, calls), self.activity.newest_timestamp);
        if !is_at_work || self.pids.len() < 2 {
            self.video_users.skip_to(newest);
            return is_at_work.then(Vec::new);
        }
        let all = self.video_users.read(device, true, newest, calls).unwrap_or_default();
        Some(all.iter().filter(|it| it.has_video).map(|it| it.pid).collect())
    }
}

/// Whether there is more than an empty GPU has, so that processes may be hidden from the lists.
fn is_in_use(memory: &Memory) -> bool {
    memory.used > crate::tuning::sharing::MEMORY_NOISE
}

fn shows_work(activity: &Activity) -> bool {
    let mut samples = activity.ring.iter().flat_map(|ring| &ring.samples);
    samples.any(|&(_, percent)| percent > 0) || activity.rate.is_some_and(|it| it.percent >= 1.0)
}

fn with_other_lists(
    mut all: Vec<Process>,
    handles: &[&Device],
    layout: Layout,
    calls: &mut Calls,
) -> Probe<Vec<Process>> {
    for list in [List::Graphics, List::Mps] {
        // Jobs are nearly always in the compute list, which stands without these two.
        all.extend(processes::list(handles, list, layout, calls).unwrap_or_default());
    }
    Ok(all)
}
