//! One supervisor for each of the node's drivers, so that a driver that fails costs only its own
//! cards.

use super::schedule::Poll;
use super::supervisor::{Plan, Supervisor};
use super::{Action, Settings};
use crate::model::{BootTime, DriverId, WorkerId};

/// In the order of `Settings::drivers`, which is never empty.
pub struct Supervisors(Vec<Supervisor>);

impl Supervisors {
    pub fn new(settings: &Settings, seed: u64) -> Self {
        let count = settings.drivers.len() as WorkerId;
        let supervisor = |(first_id, driver)| {
            Supervisor::new(driver, settings, (first_id..).step_by(count as usize), seed)
        };
        Self((1..).zip(settings.drivers.iter().copied()).map(supervisor).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Supervisor> + Clone {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Supervisor> {
        self.0.iter_mut()
    }

    /// That of the GPUs which HTCondor prefers.
    pub fn first(&self) -> &Supervisor {
        &self.0[0]
    }

    /// Cards are kept only for drivers that have one.
    pub fn of_driver(&self, driver: DriverId) -> &Supervisor {
        self.iter().find(|it| it.driver.id == driver).unwrap_or(self.first())
    }

    pub fn of_worker(&mut self, worker: WorkerId) -> &mut Supervisor {
        let position = (worker - 1) as usize % self.0.len();
        &mut self.0[position]
    }

    pub fn any(&self, holds: impl Fn(&Supervisor) -> bool) -> bool {
        self.iter().any(holds)
    }

    pub fn are_paused(&self) -> bool {
        self.first().paused
    }

    pub fn poll(&mut self, now: BootTime, poll: Poll, plan: Plan) {
        self.iter_mut().for_each(|supervisor| supervisor.poll(now, poll, plan));
    }

    /// Returns when to call again at the latest.
    pub fn tick(&mut self, now: BootTime) -> BootTime {
        self.iter_mut().map(|supervisor| supervisor.tick(now)).fold(BootTime::NEVER, BootTime::min)
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        self.iter_mut().flat_map(|supervisor| supervisor.actions.drain(..)).collect()
    }
}
