//! One poll of one device, making the costly calls only when they can tell something new.

use super::activity::{ActivityReader, Meter};
use super::compute_and_bandwidth::ComputeAndBandwidthReader;
use super::gauge::Gauge;
use super::memory::PeakReader;
use super::mig::Target;
use super::processes::Layout;
use super::weights::{WeightReader, last_named};
use crate::backend::{Cadence, Calls};
use crate::model::*;
use crate::tuning::polling::VIDEO_EVERY;
use crate::tuning::sharing::{MEMORY_NOISE, SPINNING_COMPUTE_PERCENT};
use nvml_wrapper::Device;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

pub struct Reader {
    pub ids: Vec<DeviceId>,
    /// For a MIG GPU instance, its id if that is known.
    instance: Option<Option<u32>>,
    /// It is shared with `Calls`, which keeps its pace.
    gauge: Rc<RefCell<Gauge>>,
    activity: ActivityReader,
    peaks: PeakReader,
    compute_and_bandwidth: ComputeAndBandwidthReader,
    weights: WeightReader,
    /// The same call, for a stretch of its own, says who uses the video engines.
    video_users: WeightReader,
    /// Those of the last list. `None` if that failed.
    pids: Option<BTreeSet<u32>>,
    /// Whether a process came or went in the last poll.
    pub processes_changed: bool,
    weights_due: Cadence,
    video_due: Cadence,
}

impl Reader {
    /// For a device of the card at `index`.
    pub fn new(
        (index, target): (u32, Target),
        layout: Layout,
        may_use_gpm: bool,
        calls: &mut Calls,
    ) -> Self {
        let Target { ids, handles, instance } = target;
        let gauge = Rc::new(RefCell::new(Gauge::new(handles, instance.is_some(), layout)));
        // Reading an instance's memory locks every GPU, and is left to the polls.
        if instance.is_none() {
            calls.watch(index, Rc::downgrade(&gauge) as _);
        }
        Self {
            ids,
            instance,
            gauge,
            activity: ActivityReader::default(),
            peaks: PeakReader::default(),
            compute_and_bandwidth: ComputeAndBandwidthReader::new(may_use_gpm),
            weights: WeightReader::default(),
            video_users: WeightReader::default(),
            pids: None,
            processes_changed: false,
            weights_due: Cadence::default(),
            video_due: Cadence::default(),
        }
    }

    /// The same device, as it has been found again.
    pub fn renewed(self, Target { ids, handles, instance }: Target) -> Self {
        self.gauge.borrow_mut().handles = handles;
        Self { ids, instance, ..self }
    }

    pub fn is_unchanged(&mut self, card: &Device, calls: &mut Calls) -> bool {
        self.gauge.borrow_mut().look_now(false, calls);
        let is_empty = self.pids.as_ref().is_none_or(BTreeSet::is_empty);
        if !is_empty
            && (!self.activity.is_as_busy_as_before(card, calls)
                || self.peaks.have_risen(card, calls))
        {
            self.gauge.borrow_mut().looks.note_change(calls.now());
        }
        self.gauge.borrow().looks.is_quiet(calls.now())
    }

    /// The samples come first. Whoever has worked in them is then in the list, or has been.
    pub fn read(
        &mut self,
        card: &Device<'static>,
        slow: SlowCalls,
        calls: &mut Calls,
    ) -> DeviceReading {
        let meter = self.instance.map_or(Meter::Whole, Meter::Instance);
        let activity = self.activity.read(card, meter, calls);
        let sampled_at = activity.as_ref().map_or(calls.now(), |activity| activity.at);
        let percent = self.activity.last_percent;
        let (earlier_looks, look) =
            self.gauge.borrow_mut().poll(slow.weights.is_some(), percent, calls);
        let mut reading = DeviceReading {
            ids: self.ids.clone(),
            earlier_looks,
            ..DeviceReading::new(self.ids[0].clone(), activity, look)
        };
        let involved = self.follow_processes(&reading);

        let is_busy = reading.activity.as_ref().is_ok_and(shows_work);
        let now = calls.now();
        self.weights.begin_at(slow.read_until, self.activity.ring());
        if slow.weights.is_some_and(|period| self.weights_due.due(now, period))
            || (self.processes_changed && involved > 1)
        {
            let device = self.gauge.borrow().handle();
            let (covers, all) = self.weights.read(&device, is_busy, self.activity.ring(), calls);
            let last_named =
                all.as_ref().ok().and_then(|all| last_named(all, self.activity.ring()?));
            let percents = all.map(|all| all.iter().map(|it| (it.pid, it.percent)).collect());
            let (from, to) = covers.into_inner();
            reading.weights = Some(Weights { from, to, percents, last_named });
        } else if slow.weights.is_none() {
            // A lone user's time needs no weights, so those read when a second one comes must not
            // reach back into it.
            self.weights.skip_to(sampled_at, self.activity.ring());
        }
        reading.compute_and_bandwidth = slow.compute_and_bandwidth.and_then(|period| match meter {
            Meter::Whole => self.compute_and_bandwidth.read(card, period, calls),
            // An instance's usage has just been read from the same two samples.
            Meter::Instance(_) => self.activity.gpm.compute_and_bandwidth(calls),
        });
        let may_seem_idle = match self.pids.as_ref().map(BTreeSet::len) {
            Some(0) => reading.look.memory.as_ref().is_ok_and(is_in_use),
            // A reading of 100% can be stuck.
            Some(1) => !is_busy || reading.compute_and_bandwidth.is_some_and(computes_little),
            _ => true,
        };
        if may_seem_idle && self.video_due.due(now, VIDEO_EVERY) {
            reading.video = self.read_video(card, meter, calls);
        }
        if let (Meter::Whole, Some(pids)) = (meter, &self.pids) {
            reading.peaks = self.peaks.read(card, pids, calls);
        }
        reading
    }

    /// Returns how many processes have been on the device since the last reading.
    fn follow_processes(&mut self, reading: &DeviceReading) -> usize {
        let mut involved = self.pids.clone().unwrap_or_default();
        self.processes_changed = false;
        for list in reading.looks().filter_map(|look| look.processes.as_ref()) {
            let pids = list.as_ref().ok().map(|list| list.iter().map(|it| it.pid).collect());
            let before = std::mem::replace(&mut self.pids, pids).unwrap_or_default();
            self.processes_changed |= self.pids.as_ref().is_some_and(|pids| *pids != before);
            involved.extend(self.pids.iter().flatten());
        }
        involved.len()
    }

    fn read_video(&mut self, card: &Device, meter: Meter, calls: &mut Calls) -> Option<Vec<u32>> {
        let (is_at_work, ring) =
            (self.activity.has_video(card, meter, calls), self.activity.ring());
        if !is_at_work || self.pids.as_ref().is_none_or(|pids| pids.len() < 2) {
            self.video_users.skip_to(calls.now(), ring);
            return is_at_work.then(Vec::new);
        }
        let device = self.gauge.borrow().handle();
        let (_, all) = self.video_users.read(&device, true, ring, calls);
        Some(all.iter().flatten().filter(|it| it.has_video).map(|it| it.pid).collect())
    }
}

/// Whether there is more than an empty GPU has, so that processes may be hidden from the lists.
fn is_in_use(memory: &Memory) -> bool {
    memory.used > MEMORY_NOISE
}

fn computes_little(reading: ComputeAndBandwidth) -> bool {
    reading.compute.is_some_and(|percent| percent < SPINNING_COMPUTE_PERCENT)
}

fn shows_work(activity: &Activity) -> bool {
    let mut samples = activity.ring.iter().flat_map(|ring| &ring.samples);
    samples.any(|sample| sample.percent() > 0) || activity.rate.is_some_and(|it| it.percent >= 1.0)
}
