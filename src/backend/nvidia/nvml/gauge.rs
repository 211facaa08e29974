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
    /// Looks are also made amid other cards' calls, so it keeps the outcomes of its own.
    outcomes: Outcomes,
}

impl Gauge {
    pub fn new(handles: Vec<Device<'static>>, is_instance: bool, layout: Layout) -> Self {
        let (memory, looks, outcomes) = Default::default();
        let is_under_wddm = is_instance.then_some(Ok(false));
        Self { handles, layout, memory, is_under_wddm, looks, outcomes }
    }

    /// The device's first handle, for calls during which it may be looked at.
    pub fn handle(&self) -> Device<'static> {
        copy_of(&self.handles[0])
    }

    /// Looks, and returns that look after those since the last poll that found a change.
    pub fn poll(&mut self, is_shared: bool, percent: u32, calls: &mut Calls) -> (Vec<Look>, Look) {
        // Where several users share a device, what one frees can hide what another takes.
        let must_list = self.looks.has_work_moved(calls.now(), percent) || is_shared;
        let look = self.look_now(must_list, calls);
        self.looks.take(look)
    }

    /// With `must_list`, the processes are listed even if memory is as before.
    pub fn look_now(&mut self, must_list: bool, calls: &mut Calls) -> Look {
        calls.outcomes.append(&mut self.outcomes);
        self.read(must_list, true, calls)
    }

    /// Unless it `has_time`, lists that memory does not call for are left to the next poll.
    fn read(&mut self, must_list: bool, has_time: bool, calls: &mut Calls) -> Look {
        let memory = self.memory.read(&self.handles[0], calls);
        let mut look = Look::of_memory(calls.now(), memory);
        self.looks.took = look.at.since(*calls.last_call().start());
        if !must_list && !self.looks.needs_list(look.at, &look.memory, os::process_exists) {
            return self.looks.add(look);
        }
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
}

impl Watched for Gauge {
    fn looks(&self) -> &Looks {
        &self.looks
    }

    fn look(&mut self, calls: &mut Calls) {
        swap(&mut self.outcomes, &mut calls.outcomes);
        self.read(false, false, calls);
        swap(&mut self.outcomes, &mut calls.outcomes);
    }
}
