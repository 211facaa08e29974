//! The pure core: events in, actions and reports out. It reads no clock and no file, so its tests
//! run on virtual time.

mod attribution;
mod backoff;
mod health;
mod measurement;
mod ordinals;
mod rate_limit;
mod schedule;
mod sensors;
mod summary;
mod supervisor;
mod supervisors;
#[cfg(test)]
mod tests;
mod tracker;

pub use attribution::{READING_IN_DOUBT, Saved, SavedJob, upgrade as saved_of_version_1};
pub use backoff::Limits;
pub use measurement::Measurement;
pub use rate_limit::RateLimit;
pub use supervisor::Timing;
pub use tracker::{Tracker, Vantage};

use crate::model::*;
use crate::tuning::polling::{FASTEST_POLL, NORMAL_POLL, RESTING_POLL};
use attribution::{Accounts, Card};
use schedule::{Needs, Poll, Schedule};
use std::collections::BTreeMap;
use std::time::Duration;
use supervisor::{News, Supervisor};
use supervisors::Supervisors;

/// Waking this much later than planned means that the monitor itself was stopped or starved.
const STALLED_IF_LATE_BY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Settings {
    /// At least one, and first that of the GPUs which HTCondor prefers.
    pub drivers: Vec<Driver>,
    pub timing: Timing,
    /// The time between reports.
    pub interval: Duration,
    /// The window of a job's recent usage.
    pub recent: Duration,
    pub tracing: Tracing,
    /// Whether polls may slow down while nothing changes, because no person is watching.
    pub may_rest: bool,
    /// Whether reports list each device's users, jobs or not.
    pub list_users: bool,
    /// Whether an output shows each device's compute and bandwidth, and its card's sensors.
    pub shows_sensors: bool,
    /// Whether the list of ordinals names the GPUs while the back end does not work.
    pub list_without_driver: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Driver {
    pub id: DriverId,
    /// Whether its GPUs have ids such as `CUDA0`, which a worker of their own has to list.
    pub has_ordinals: bool,
}

/// Whether GPU processes are traced to their jobs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tracing {
    On,
    /// By the admin's choice, so that it is not worth a remark.
    Off,
    Impossible(&'static str),
}

impl Tracing {
    pub fn why_not(self) -> Option<&'static str> {
        match self {
            Tracing::On => None,
            Tracing::Off => Some("-per-job is off"),
            Tracing::Impossible(why) => Some(why),
        }
    }
}

#[derive(Debug)]
pub enum Event {
    /// Time has passed. One follows every batch of other events, and every wake.
    Tick,
    /// `owners` has an entry for each process that the reply lists.
    Reply {
        worker: WorkerId,
        reply: Reply,
        owners: BTreeMap<u32, Whose>,
    },
    /// The worker could not be started, or has ended or spoken nonsense.
    WorkerFailed(WorkerId, Fault),
    /// The process of a killed worker is gone.
    WorkerGone(WorkerId),
    /// A worker has seen memory, processes or utilization change between two polls.
    ChangeNoticed,
    /// A job must be known before the first reading that lists its processes.
    Job(JobEvent),
    /// The ids that HTCondor has for devices, beyond their UUIDs and ordinals.
    Named(BTreeMap<DeviceId, Vec<String>>),
    /// The startd offers this device, which is among the `lasting_uses`.
    Occupied(DeviceId),
    Paused(bool),
    /// Look for GPUs afresh, and forget those that have gone.
    Rediscover,
    /// The report for this instant has been published, and a new interval begins.
    Reported,
    /// Take one last reading.
    Stopping,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    StartSampler(WorkerId, DriverId),
    StartLister(WorkerId, DriverId),
    Ask(WorkerId, Request),
    Kill(WorkerId),
    Log(String),
    /// The jobs' figures may have changed.
    PublishJobs,
    /// A report is due. If it cannot be published now, the next one has its figures too.
    PublishReport,
}

/// When the core next needs a `Tick`.
#[derive(Clone, Copy, Debug)]
pub struct Wake {
    pub at: BootTime,
    /// Whether a worker's reply is worth waking earlier for.
    pub on_reply: bool,
}

/// What `-diagnose` says of a driver.
#[derive(Clone, Debug)]
pub struct DriverState {
    pub driver: Driver,
    pub cards: usize,
    pub fault: Option<Fault>,
    pub ordinals_fault: Option<Fault>,
}

pub struct Core {
    settings: Settings,
    schedule: Schedule,
    supervisors: Supervisors,
    accounts: Accounts,
    wake: Wake,
    reported_at: BootTime,
    /// Whether the last regular report had no GPU to tell of.
    awaits_figures: bool,
    /// Whether a worker has finished its round since the last poll.
    round_finished: bool,
}

impl Core {
    pub fn new(settings: Settings, saved: Saved, now: BootTime, seed: u64) -> Self {
        let mut accounts = Accounts::restore(saved, now);
        accounts.cards.retain(|_, card| settings.drivers.iter().any(|it| it.id == card.driver));
        Self {
            schedule: Schedule::new(now, settings.interval),
            supervisors: Supervisors::new(&settings, seed),
            accounts,
            settings,
            wake: Wake { at: now, on_reply: true },
            reported_at: now,
            awaits_figures: false,
            round_finished: true,
        }
    }

    pub fn handle(&mut self, now: BootTime, event: Event) -> Vec<Action> {
        if now.since(self.wake.at) > STALLED_IF_LATE_BY {
            let lapse = now.since(self.wake.at);
            self.supervisors.iter_mut().for_each(|supervisor| supervisor.extend_deadlines(lapse));
            self.wake.at = now;
        }
        let mut publish = Vec::new();
        match event {
            Event::Tick => self.tick(now, &mut publish),
            Event::Reply { worker, reply, owners } => {
                let is_reading = matches!(reply, Reply::Card(_) | Reply::Unchanged);
                self.reply(now, worker, reply, &owners);
                if is_reading && self.supervisors.of_worker(worker).has_finished_round(worker) {
                    self.round_finished = true;
                    publish.push(Action::PublishJobs);
                }
            }
            Event::WorkerFailed(worker, fault) => {
                self.supervisors.of_worker(worker).fail(worker, now, fault)
            }
            Event::WorkerGone(worker) => self.supervisors.of_worker(worker).reaped(worker),
            Event::ChangeNoticed => self.schedule.note_change(now),
            Event::Job(event) => self.accounts.job_event(event, &self.settings),
            Event::Named(ids) => {
                self.accounts.other_ids = ids;
                self.accounts.match_held_gpus(&self.settings);
            }
            Event::Occupied(device) => self.accounts.confirm_occupancy(&device),
            Event::Paused(paused) if paused == self.supervisors.are_paused() => {}
            Event::Paused(paused) => {
                self.start_over(paused);
                publish.push(Action::PublishJobs);
            }
            Event::Rediscover => {
                self.supervisors.iter_mut().for_each(|supervisor| supervisor.rediscovering = true);
                self.start_over(self.supervisors.are_paused());
            }
            Event::Reported => {
                self.awaits_figures = !summary::has_readable_card(self, now);
                self.accounts.end_interval(now);
                self.reported_at = now;
            }
            Event::Stopping => {
                // Energy is read too, so that the next monitor has less to catch up on.
                let slow = |card: Option<&DeviceId>| {
                    self.accounts.slow_calls(card, now, self.settings.list_users)
                };
                self.supervisors.poll(now, Poll::Normal, &|card| {
                    Some(SlowCalls { energy: Duration::ZERO, ..slow(card) })
                });
                self.schedule.end(now);
            }
        }
        let mut actions = self.supervisors.take_actions();
        actions.append(&mut publish);
        actions
    }

    /// Has the first poll and the first report count from now, for a monitor that has had to wait.
    pub fn start_at(&mut self, now: BootTime) {
        (self.schedule, self.reported_at) = (Schedule::new(now, self.settings.interval), now);
    }

    pub fn next_wake(&self) -> Wake {
        self.wake
    }

    /// The figures since the last `Event::Reported`.
    pub fn report(&self, clock: &Clock) -> Report {
        summary::report(self, clock)
    }

    /// The jobs that hold a GPU or have used one.
    pub fn jobs(&self, now: BootTime) -> Vec<JobReport> {
        self.accounts.jobs(now, self.supervisors.are_paused(), self.settings.recent)
    }

    /// The devices that are occupied if the startd offers them, each with its ids and since when.
    pub fn lasting_uses(&self) -> Vec<(DeviceId, Vec<String>, BootTime)> {
        let lasting = self.accounts.devices().filter_map(|device| {
            let since = device.occupancy?.lasting_since(device.read_at?)?;
            Some((device.id().clone(), self.accounts.names_of(device), since))
        });
        lasting.collect()
    }

    /// What a later monitor needs to carry on.
    pub fn save(&self, now: BootTime) -> Saved {
        self.accounts.save(now)
    }

    /// The processes that are on a GPU now, or that the driver has named lately.
    pub fn listed_pids(&self) -> impl Iterator<Item = u32> {
        self.accounts.devices().flat_map(|device| device.window.presence.stays().map(|it| it.pid))
    }

    /// Whether any worker still owes a reading.
    pub fn is_reading(&self) -> bool {
        self.supervisors.any(Supervisor::is_reading)
    }

    pub fn drivers(&self) -> Vec<DriverState> {
        let state = |supervisor: &Supervisor| DriverState {
            driver: supervisor.driver,
            cards: supervisor.cards.len(),
            fault: supervisor.driver_fault.clone(),
            ordinals_fault: supervisor.ordinals_fault.clone(),
        };
        self.supervisors.iter().map(state).collect()
    }

    /// What is worth knowing of GPUs that have no fault.
    pub fn remarks(&self) -> Vec<String> {
        summary::remarks(self).collect()
    }

    fn tick(&mut self, now: BootTime, publish: &mut Vec<Action>) {
        let needs = self.needs(now);
        if let Some(poll) = self.schedule.take_poll(now, needs) {
            // Jobs age even if no reading comes, and their records must then say so.
            if !std::mem::take(&mut self.round_finished) {
                publish.push(Action::PublishJobs);
            }
            self.poll(now, poll);
        }
        let deadline = self.supervisors.tick(now);
        self.follow_cards();

        // A driver that turns up between two reports is not left waiting for the second.
        let turned_up = self.awaits_figures
            && self.schedule.has_room_for_report(now)
            && self.accounts.devices().any(|device| device.has_figures_after(self.reported_at));
        if self.schedule.take_report(now) || turned_up {
            publish.push(Action::PublishReport);
        }

        let gathering =
            self.schedule.is_gathering(now) && !self.supervisors.any(Supervisor::is_starting);
        // A resting worker only says which card it is checking, and signals if it finds a change.
        let only_checking = self.schedule.is_resting() && !self.is_reading();
        self.wake = Wake {
            at: deadline.min(self.schedule.next_wake(now, needs)),
            on_reply: !gathering && !only_checking,
        };
    }

    fn needs(&self, now: BootTime) -> Needs {
        let clocks = || self.accounts.devices().map(|device| &device.busy);
        let half_rings = clocks().filter_map(|clock| Some(clock.ring_length()? / 2));
        let periods = half_rings.map(|half| half.max(FASTEST_POLL));
        Needs {
            period: periods.fold(self.schedule.longest_period(), Duration::min),
            may_rest: self.allows_rest()
                && self.accounts.cards.values().all(|card| self.accounts.may_rest(card, now)),
            is_idle: self.settings.tracing == Tracing::On && self.accounts.is_idle(),
            quick: self.accounts.awaits_first_work(now, None),
        }
    }

    fn allows_rest(&self) -> bool {
        self.settings.may_rest && self.supervisors.iter().all(Supervisor::has_one_worker)
    }

    fn poll(&mut self, now: BootTime, poll: Poll) {
        self.accounts.match_held_gpus(&self.settings);
        let allows_rest = self.allows_rest();
        let plan = |card: Option<&DeviceId>| {
            let wanted = poll != Poll::Quick || self.accounts.awaits_first_work(now, Some(card?));
            let mut slow = self.accounts.slow_calls(card, now, self.settings.list_users);
            let card = card.and_then(|card| self.accounts.cards.get(card));
            let resting = card.filter(|card| allows_rest && self.accounts.may_rest(card, now));
            if let Some(read_at) = resting.and_then(|card| card.read_at) {
                // A card rests even while others keep the node from it.
                if !poll.is_resting() && !self.schedule.reports_before_next_poll() {
                    slow.rests_until = read_at + RESTING_POLL - NORMAL_POLL / 2;
                }
                // What would fall due between two of its readings is read at the first.
                let sooner = |period: Duration| {
                    period.min(period.saturating_sub(RESTING_POLL) + NORMAL_POLL)
                };
                (slow.energy, slow.compute_and_bandwidth) =
                    (sooner(slow.energy), slow.compute_and_bandwidth.map(sooner));
            }
            if self.settings.shows_sensors {
                slow.sensors = poll != Poll::Quick && self.schedule.reports_before_next_poll();
                // Otherwise only a first reading is made, from which the next one counts.
                let for_report = if slow.sensors { Duration::ZERO } else { FOR_EVER };
                slow.compute_and_bandwidth =
                    Some(slow.compute_and_bandwidth.unwrap_or(FOR_EVER).min(for_report));
            }
            wanted.then_some(slow)
        };
        self.supervisors.poll(now, poll, &plan);
    }

    fn reply(&mut self, now: BootTime, id: WorkerId, reply: Reply, owners: &BTreeMap<u32, Whose>) {
        // A new worker checks for changes only once a poll has told it to.
        if matches!(reply, Reply::Ready(_)) && self.schedule.is_resting() {
            self.schedule.note_change(now);
        }
        let supervisor = self.supervisors.of_worker(id);
        let first = |card: Option<&DeviceId>| {
            Some(self.accounts.first_calls(card, self.settings.shows_sensors))
        };
        let news = supervisor.reply(id, now, reply, &first);
        let (driver, since) = (supervisor.driver.id, supervisor.first_ready.unwrap_or(now));
        match news {
            Some(News::Found(identity)) => self.accounts.found(identity, driver, since),
            Some(News::Reading(uuid, reading)) => {
                if let Some(card) = self.accounts.cards.get_mut(&uuid) {
                    card.energy.comparison.note_load(&reading.devices);
                }
                self.accounts.read(&uuid, *reading, owners, since, &self.settings);
            }
            Some(News::HardwareError(id, event)) => {
                for (uuid, card) in &mut self.accounts.cards {
                    if *uuid == id || card.devices.iter().any(|device| device.ids.contains(&id)) {
                        match event {
                            HardwareEvent::Xids { count, last } => {
                                card.sensors.count_xids(count, last)
                            }
                            _ => card.health.event(event),
                        }
                    }
                }
            }
            Some(News::Ordinals(list)) => {
                self.accounts.ordinals.learn(&list);
                if self.settings.list_without_driver && supervisor.first_ready.is_none() {
                    list.into_iter().for_each(|gpu| self.accounts.found(gpu, driver, since));
                }
            }
            None => {}
        }
    }

    /// Notes with each card why it cannot be read. The supervisor forgets that whenever it starts
    /// over, and the card would pass for healthy until it had failed again.
    fn follow_cards(&mut self) {
        let cards = &mut self.accounts.cards;
        for supervisor in self.supervisors.iter_mut().filter(|it| it.has_tried_all()) {
            if std::mem::take(&mut supervisor.rediscovering) {
                let is_its_own = |card: &Card| card.driver == supervisor.driver.id;
                cards.retain(|uuid, card| !is_its_own(card) || supervisor.may_list(uuid));
            }
        }
        for (uuid, card) in cards {
            let supervisor = self.supervisors.of_driver(card.driver);
            let fault = supervisor.card_fault(uuid, card.read_at.is_some() || card.inherited);
            if let Some(fault) = fault.filter(|fault| fault.kind != FaultKind::Host) {
                card.health.past.read_fault = Some(fault);
            }
        }
    }

    /// Replaces all workers. This is also how the admin says that a GPU may have been reset.
    fn start_over(&mut self, paused: bool) {
        self.accounts.cards.values_mut().for_each(|card| card.health.expect_reset());
        self.supervisors.iter_mut().for_each(|supervisor| supervisor.set_paused(paused));
    }
}
