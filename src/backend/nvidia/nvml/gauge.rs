//! Looking at one device's memory, and at its processes if that has changed.

use super::call::copy_of;
use super::memory::MemoryReader;
use super::processes::{self, Layout, List};
use crate::backend::calls::{Outcomes, Watched};
use crate::backend::{Calls, Looks, UNDER_WDDM};
use crate::model::*;
use crate::os;
use nvml_wrapper::Device;
use std::mem::swap;

pub struct Gauge {
    /// That of a whole GPU, or those of a GPU instance's compute instances.
    pub handles: Vec<Device<'static>>,
    layout: Layout,
    memory: MemoryReader,
    /// It is asked until it is known.
    is_under_wddm: Option<Probe<bool>>,
    pub looks: Looks,
    /// A look that waits for its list.
    begun: Option<Look>,
    /// Looks are also made amid other cards' calls, so it keeps the outcomes of its own.
    outcomes: Outcomes,
}

impl Gauge {
    pub fn new(handles: Vec<Device<'static>>, is_instance: bool, layout: Layout) -> Self {
        let (memory, looks, begun, outcomes) = Default::default();
        let is_under_wddm = is_instance.then_some(Ok(false));
        Self { handles, layout, memory, is_under_wddm, looks, begun, outcomes }
    }

    /// The device's first handle, for calls during which it may be looked at.
    pub fn handle(&self) -> Device<'static> {
        copy_of(&self.handles[0])
    }

    /// Looks, and returns that look after those since the last poll that found a change.
    pub fn poll(&mut self, must_list: bool, calls: &mut Calls) -> (Vec<Look>, Look) {
        let look = self.look(must_list, calls);
        self.looks.take(look)
    }

    /// With `must_list`, the processes are listed even if memory is as before.
    pub fn look(&mut self, must_list: bool, calls: &mut Calls) -> Look {
        calls.outcomes.append(&mut self.outcomes);
        let look = self.begin(calls);
        match must_list || self.needs_list(&look) {
            true => self.finish(look, true, calls),
            false => self.looks.add(look),
        }
    }

    fn begin(&mut self, calls: &mut Calls) -> Look {
        let memory = self.memory.read(&self.handles[0], calls);
        Look::of_memory(calls.now(), memory)
    }

    fn needs_list(&self, look: &Look) -> bool {
        self.looks.needs_list(look.at, &look.memory, os::process_exists)
    }

    fn finish(&mut self, mut look: Look, has_time: bool, calls: &mut Calls) -> Look {
        let compute = self.compute_list(calls);
        if let Ok(compute) = &compute {
            let is_unexplained = self.looks.is_unexplained(&look.memory, compute);
            if is_unexplained || (has_time && self.looks.are_others_due(look.at, compute)) {
                // Jobs are nearly always in the compute list, which stands without these two.
                let list = |list| processes::list(&self.handles, list, self.layout, calls);
                let others = [List::Graphics, List::Mps].map(list).into_iter().flatten().flatten();
                self.looks.add_others(look.at, others.collect(), compute);
            }
            if let (true, Ok(first)) = (is_unexplained, &look.memory) {
                let second = self.memory.read(&self.handles[0], calls);
                look.freed = second.map_or(0, |second| first.used.saturating_sub(second.used));
            }
        }
        self.looks.add(Look { processes: Some(compute), ..look })
    }

    /// Under WDDM the list has no memory, and a device's own moves with the desktop. With no list at
    /// all, nothing there can pass for a job's own.
    fn compute_list(&mut self, calls: &mut Calls) -> Probe<Vec<Process>> {
        let known = self.is_under_wddm.take().filter(Result::is_ok);
        let answer = known.unwrap_or_else(|| processes::is_under_wddm(&self.handles[0], calls));
        match self.is_under_wddm.insert(answer).clone()? {
            true => Err(Fault::new(FaultKind::Unsupported, UNDER_WDDM)),
            false => processes::list(&self.handles, List::Compute, self.layout, calls),
        }
    }

    fn keeping_outcomes<T>(
        &mut self,
        calls: &mut Calls,
        act: impl FnOnce(&mut Self, &mut Calls) -> T,
    ) -> T {
        swap(&mut self.outcomes, &mut calls.outcomes);
        let result = act(self, calls);
        swap(&mut self.outcomes, &mut calls.outcomes);
        result
    }
}

impl Watched for Gauge {
    fn looked_at(&self) -> Option<BootTime> {
        self.looks.last_at()
    }

    fn read_memory(&mut self, calls: &mut Calls) -> bool {
        let look = self.keeping_outcomes(calls, Self::begin);
        match self.needs_list(&look) {
            true => self.begun = Some(look),
            false => _ = self.looks.add(look),
        }
        self.begun.is_some()
    }

    fn finish_look(&mut self, calls: &mut Calls) {
        if let Some(look) = self.begun.take() {
            self.keeping_outcomes(calls, |gauge, calls| gauge.finish(look, false, calls));
        }
    }
}
