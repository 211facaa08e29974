//! Which worker reads which card, and when to start and kill workers.
//!
//! One shared worker reads all healthy cards. A card that fails or is slow is isolated in a
//! worker of its own, so that it cannot hold up the others; once it has behaved for a while it
//! joins the next shared worker. A shared worker is killed only when its replacement is ready,
//! since an old process can keep working where a new one cannot start. For the same reason an
//! isolated worker takes the other cards back while no new one can start.

mod cards;

use super::backoff::{Backoff, Limits};
use super::schedule::Poll;
use super::{Action, Driver, Settings};
use crate::model::*;
use crate::tuning::workers::{MOST_WORKERS, SLOW_CARD};
use std::collections::{BTreeMap, VecDeque};
use std::iter::StepBy;
use std::mem::replace;
use std::ops::RangeFrom;
use std::time::Duration;

/// A GPU also gets its own worker if it is read later than this into a round of all GPUs.
const SLOW_ROUND: Duration = Duration::from_secs(5);

/// An isolated card joins the next shared worker after this many readings in a row, each this quick.
const GOOD_READINGS_TO_REJOIN: u32 = 30;
const GOOD_READING: Duration = Duration::from_millis(500);
/// One is started for it at once if a round of such readings would be this quick. A new worker
/// watches a card only once it has read it, and its first round has many more calls.
const QUICK_ROUND: Duration = Duration::from_millis(250);
/// The most stuck workers that no card is to blame for.
const MOST_STUCK_WORKERS: usize = 4;
/// A driver that counts more cards than this is talking nonsense.
const MOST_CARDS: u32 = 1024;

/// Says whether to read a card, and how. A card has no id until its first reading.
pub type Plan<'a> = &'a dyn Fn(Option<&DeviceId>) -> Option<SlowCalls>;

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub retry: Limits,
    pub call_timeout: Duration,
    pub init_timeout: Duration,
    pub rescan: Duration,
}

/// What a reply means for the accounts.
pub enum News {
    Found(Identity),
    Reading(DeviceId, Box<CardReading>),
    HardwareError(DeviceId, HardwareEvent),
    Ordinals(Vec<Identity>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Shared,
    /// Becomes the shared worker once it is ready.
    Replacement,
    Isolated(u32),
    Lister,
}

struct Worker {
    role: Role,
    ready: bool,
    has_read: bool,
    /// The cards asked for and not yet answered, in order.
    pending: VecDeque<u32>,
    /// If the first of `pending` is only being checked for changes: how long the card that was
    /// asked for had taken by then.
    interrupted: Option<Duration>,
    round_since: BootTime,
    card_since: BootTime,
    heard: BootTime,
}

/// A card at one of the driver's indices.
#[derive(Default)]
pub struct ListedCard {
    pub uuid: Option<DeviceId>,
    pub fault: Option<Fault>,
    isolated: bool,
    /// The worker that gave its last reading.
    read_by: WorkerId,
    /// How many quick readings in a row it has given since it was isolated.
    good_readings: u32,
    backoff: Backoff,
}

pub struct Supervisor {
    pub driver: Driver,
    timing: Timing,
    rng: fastrand::Rng,
    /// The ids of its workers to come, which no other supervisor uses.
    ids: StepBy<RangeFrom<WorkerId>>,
    workers: BTreeMap<WorkerId, Worker>,
    dying: BTreeMap<WorkerId, Role>,
    backoff: Backoff,
    renew_at: BootTime,
    /// When to list the GPUs' ordinals, if they are wanted.
    list: Option<Backoff>,
    pub actions: Vec<Action>,
    pub cards: Vec<ListedCard>,
    pub paused: bool,
    /// Whether to forget the cards that have gone, once all that are listed have been tried.
    pub rediscovering: bool,
    /// Why the last shared worker or replacement failed.
    pub driver_fault: Option<Fault>,
    /// Whether the driver would fail a job too. Only a start that works disproves it.
    pub fails_jobs: bool,
    pub ordinals_fault: Option<Fault>,
    /// When the driver first answered.
    pub first_ready: Option<BootTime>,
}

impl Supervisor {
    pub fn new(
        driver: Driver,
        settings: &Settings,
        ids: StepBy<RangeFrom<WorkerId>>,
        seed: u64,
    ) -> Self {
        Self {
            driver,
            timing: settings.timing,
            rng: fastrand::Rng::with_seed(seed),
            ids,
            workers: BTreeMap::new(),
            dying: BTreeMap::new(),
            backoff: Backoff::default(),
            renew_at: BootTime::BOOT,
            list: driver.has_ordinals.then(Backoff::default),
            actions: Vec::new(),
            cards: Vec::new(),
            paused: false,
            rediscovering: false,
            driver_fault: None,
            fails_jobs: false,
            ordinals_fault: None,
            first_ready: None,
        }
    }

    fn find(&self, role: Role) -> Option<WorkerId> {
        self.workers.iter().find(|(_, worker)| worker.role == role).map(|(&id, _)| id)
    }

    pub fn has_driver(&self) -> bool {
        self.find(Role::Shared).is_some()
    }

    pub fn is_listing(&self) -> bool {
        self.find(Role::Lister).is_some()
    }

    /// Whether any worker owes a reading.
    pub fn is_reading(&self) -> bool {
        self.workers.values().any(|worker| !worker.pending.is_empty())
    }

    /// Whether this worker has answered all that it was asked.
    pub fn has_finished_round(&self, id: WorkerId) -> bool {
        self.workers.get(&id).is_none_or(|worker| worker.pending.is_empty())
    }

    /// Whether one worker reads all cards, and there is no other.
    pub fn has_one_worker(&self) -> bool {
        self.workers.len() == 1 && self.has_driver()
    }

    /// Whether any worker has yet to give its first reading.
    pub fn is_starting(&self) -> bool {
        self.workers.values().any(|worker| !worker.has_read)
    }

    /// Whether any worker is there to read a card.
    pub fn has_reader(&self) -> bool {
        self.workers.values().any(|worker| matches!(worker.role, Role::Shared | Role::Isolated(_)))
    }

    /// Either way it starts over with fresh processes, and forgets past failures.
    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        self.driver_fault = None;
        self.backoff = Backoff::default();
        self.forget_cards(None);
    }

    /// The monitor itself was stopped for this long, which is no worker's fault.
    pub fn extend_deadlines(&mut self, lapse: Duration) {
        for worker in self.workers.values_mut() {
            for since in [&mut worker.round_since, &mut worker.card_since, &mut worker.heard] {
                *since = *since + lapse;
            }
        }
    }

    fn forget_cards(&mut self, keep: Option<WorkerId>) {
        for id in self.workers.keys().copied().filter(|&id| Some(id) != keep).collect::<Vec<_>>() {
            self.kill(id);
        }
        self.cards.clear();
        self.list = self.driver.has_ordinals.then(Backoff::default);
    }

    fn kill(&mut self, id: WorkerId) {
        if let Some(worker) = self.workers.remove(&id) {
            self.dying.insert(id, worker.role);
            self.actions.push(Action::Kill(id));
        }
    }

    pub fn reaped(&mut self, id: WorkerId) {
        self.dying.remove(&id);
    }

    /// Asks every idle worker for those of its cards that `plan` has an answer for.
    pub fn poll(&mut self, now: BootTime, poll: Poll, plan: Plan) {
        for id in self.workers.keys().copied().collect::<Vec<_>>() {
            self.ask(id, now, poll, plan);
        }
    }

    fn ask(&mut self, id: WorkerId, now: BootTime, poll: Poll, plan: Plan) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        if !worker.ready || worker.pending.len() > usize::from(worker.interrupted.is_some()) {
            return;
        }
        let own = || (0..).zip(&self.cards).filter(|(index, card)| owns(worker.role, *index, card));
        let has_no_card = own().next().is_none();
        let cards: Vec<(u32, SlowCalls)> =
            own().filter_map(|(index, card)| Some((index, plan(card.uuid.as_ref())?))).collect();
        let watched = own().map(|(index, _)| index).filter(|_| poll != Poll::Idle).collect();
        worker.has_read |= has_no_card;
        if cards.is_empty() {
            return;
        }
        if worker.pending.is_empty() {
            (worker.round_since, worker.card_since, worker.heard) = (now, now, now);
        }
        worker.pending.extend(cards.iter().map(|(index, _)| index));
        self.actions.push(Action::Ask(id, Request { cards, watched, resting: poll.is_resting() }));
    }

    /// Enforces deadlines and starts what is due. Returns when to call again at the latest.
    pub fn tick(&mut self, now: BootTime) -> BootTime {
        let mut wake = BootTime::NEVER;
        if self.paused {
            return wake;
        }
        for id in self.workers.keys().copied().collect::<Vec<_>>() {
            wake = wake.min(self.enforce(id, now));
        }
        let renewal = if self.has_driver() { self.renew_at } else { BootTime::BOOT };
        let mut wanted = vec![(Role::Replacement, renewal.max(self.backoff.next_try()))];
        // The listing waits for the back end's first answer, so as never to delay that.
        if self.has_driver() || self.driver_fault.is_some() {
            wanted.extend(self.list.as_ref().map(|list| (Role::Lister, list.next_try())));
        }
        if self.has_driver() {
            let isolated = (0..).zip(&self.cards).filter(|(_, card)| card.isolated);
            wanted.extend(
                isolated.map(|(index, card)| (Role::Isolated(index), card.backoff.next_try())),
            );
        }
        for (role, due) in wanted {
            if due > now {
                wake = wake.min(due);
            } else if self.may_spawn(role) {
                self.spawn(role, now);
            }
        }
        wake
    }

    fn may_spawn(&self, role: Role) -> bool {
        let stuck = |like: &dyn Fn(Role) -> bool| self.dying.values().filter(|r| like(**r)).count();
        let total = self.workers.len() + self.dying.len();
        self.find(role).is_none()
            && match role {
                Role::Replacement => {
                    total < MOST_WORKERS
                        && stuck(&|r| matches!(r, Role::Shared | Role::Replacement))
                            < MOST_STUCK_WORKERS
                }
                // These leave room for the shared worker and its replacement.
                _ => total + 2 < MOST_WORKERS && stuck(&|r| r == role) == 0,
            }
    }

    fn spawn(&mut self, role: Role, now: BootTime) {
        let Some(id) = self.ids.next() else { return };
        let worker = Worker {
            role,
            ready: false,
            has_read: false,
            pending: VecDeque::new(),
            interrupted: None,
            round_since: now,
            card_since: now,
            heard: now,
        };
        self.workers.insert(id, worker);
        self.actions.push(match role {
            Role::Lister => Action::StartLister(id, self.driver.id),
            _ => Action::StartSampler(id, self.driver.id),
        });
    }

    /// Acts on a worker that is overdue. Returns its next deadline.
    fn enforce(&mut self, id: WorkerId, now: BootTime) -> BootTime {
        let may_isolate = self.may_isolate();
        let Some(worker) = self.workers.get_mut(&id) else { return BootTime::NEVER };
        let (limit, doing) = match worker.pending.front() {
            _ if !worker.ready => (self.timing.init_timeout, "start"),
            Some(_) => (self.timing.call_timeout, "answer"),
            None => return BootTime::NEVER,
        };
        let deadline = worker.heard + limit;
        if now >= deadline {
            let text = format!("the driver did not {doing} within {} s", limit.as_secs_f64());
            self.fail(id, now, Fault::new(FaultKind::Hung, text));
            return BootTime::NEVER;
        }
        if let (Role::Shared, true, Some(&index)) =
            (worker.role, may_isolate, worker.pending.front())
        {
            let too_slow_at = worker.card_since + SLOW_CARD;
            if now < too_slow_at {
                return deadline.min(too_slow_at);
            }
            // The slow card keeps this worker, and the others get a new one.
            worker.role = Role::Isolated(index);
            let card = &mut self.cards[index as usize];
            (card.isolated, card.good_readings) = (true, 0);
        }
        deadline
    }

    /// While no new worker can start, the cards are better off read late than not at all.
    fn may_isolate(&self) -> bool {
        self.cards.iter().filter(|card| !card.isolated).count() > 1 && self.driver_fault.is_none()
    }

    /// Ends a worker, and blames the card that it was reading, or else the driver.
    pub fn fail(&mut self, id: WorkerId, now: BootTime, fault: Fault) {
        let Some(worker) = self.workers.get(&id) else { return };
        let (role, reading) = (worker.role, worker.pending.front().copied());
        let fault = fault.of_driver(self.driver.id);
        self.kill(id);
        match (role, reading) {
            // It was still answering the last request that it got as the shared worker.
            (Role::Isolated(own), Some(index)) if own != index => {}
            (Role::Isolated(index), _) => self.fail_card(index, now, fault),
            (Role::Shared, Some(index)) if !fault.ends_driver() => {
                self.fail_card(index, now, fault)
            }
            (Role::Lister, _) => {
                self.list.get_or_insert_default().fail(now, self.timing.retry, &mut self.rng);
                self.ordinals_fault = Some(fault);
            }
            (Role::Shared | Role::Replacement, _) => {
                self.back_off(now, &fault);
                self.fails_jobs |= fault.hits_jobs_too();
                self.driver_fault = Some(fault);
            }
        }
    }

    /// The log is bounded, so it is told only of the waits that still grow.
    fn back_off(&mut self, now: BootTime, fault: &Fault) {
        let limits = self.timing.retry;
        let was_at_limit = self.backoff.is_at(limits);
        self.backoff.fail(now, limits, &mut self.rng);
        if !was_at_limit && limits.min < FOR_EVER {
            let in_words = |time: Duration| match time.as_secs() {
                0 => format!("{} ms", time.as_millis()),
                _ => format!("{:.0} s", time.as_secs_f64()),
            };
            let wait = in_words(self.backoff.next_try().since(now));
            let mut text = format!("{fault}; trying again in {wait}");
            if self.backoff.is_at(limits) {
                text += &format!(", and from then on at least every {}", in_words(limits.max));
            }
            self.actions.push(Action::Log(text));
        }
    }

    fn fail_card(&mut self, index: u32, now: BootTime, fault: Fault) {
        let card = &mut self.cards[index as usize];
        (card.isolated, card.good_readings, card.fault) = (true, 0, Some(fault));
        card.backoff.fail(now, self.timing.retry, &mut self.rng);
    }

    /// `first` is the plan for a new worker's first reading.
    pub fn reply(
        &mut self,
        id: WorkerId,
        now: BootTime,
        reply: Reply,
        first: Plan,
    ) -> Option<News> {
        let worker = self.workers.get_mut(&id)?;
        worker.heard = now;
        let role = worker.role;
        let reading = worker.pending.front().copied();
        // A worker that was isolated in mid-round still answers for the other cards. Those answers
        // count until a newer worker has given one, or the last cards of slow rounds would starve.
        let own = reading.filter(|&index| {
            let card = &self.cards[index as usize];
            owns(role, index, card) || (!card.isolated && card.read_by <= id)
        });
        match reply {
            Reply::Alive | Reply::Listed(_) => {}
            // A check counts as a reading that is owed, so that a hang in it names its card.
            Reply::Checking(index) => {
                let index = index.filter(|&index| (index as usize) < self.cards.len());
                if let Some(taken) = worker.interrupted.take() {
                    worker.pending.pop_front();
                    worker.card_since = now - taken;
                }
                if worker.pending.is_empty() {
                    (worker.round_since, worker.card_since) = (now, now);
                }
                if let Some(index) = index {
                    worker.pending.push_front(index);
                    worker.interrupted = Some(now.since(replace(&mut worker.card_since, now)));
                }
            }
            Reply::Unchanged => {
                worker.pending.pop_front();
                worker.card_since = now;
            }
            Reply::HardwareError(uuid, event) => return Some(News::HardwareError(uuid, event)),
            Reply::Ready(Ok(0)) => {
                self.fail(id, now, Fault::new(FaultKind::NoGpus, "the driver sees no GPU"));
            }
            Reply::Ready(Ok(count)) => self.ready(id, now, count.min(MOST_CARDS) as usize, first),
            Reply::Ready(Err(fault)) | Reply::Ordinals(Err(fault)) => self.fail(id, now, fault),
            Reply::Ordinals(Ok(list)) => {
                self.kill(id);
                (self.list, self.ordinals_fault) = (None, None);
                return Some(News::Ordinals(list));
            }
            Reply::Found(identity) => {
                // A worker names each card only once, so this counts even if the card is not its own.
                let uuid = self.cards[reading? as usize].uuid.get_or_insert(identity.uuid.clone());
                if *uuid == identity.uuid {
                    return Some(News::Found(identity));
                }
                self.actions.push(Action::Log("the GPUs have been renumbered".to_owned()));
                self.forget_cards(None);
            }
            Reply::Card(Err(fault)) if fault.ends_driver() => self.fail(id, now, fault),
            Reply::Card(result) => return self.answered(id, now, own, result),
            Reply::NeedsReplacing(why) if role != Role::Shared => {
                self.actions.push(Action::Log(format!("replacing a worker: {why}")));
                self.kill(id);
            }
            // If no replacement can start, one that leaks cannot be kept for ever either.
            Reply::NeedsReplacing(_) if self.driver_fault.is_some() => self.kill(id),
            Reply::NeedsReplacing(why) if self.renew_at > now => {
                self.actions.push(Action::Log(format!("replacing the worker: {why}")));
                self.renew_at = now;
            }
            Reply::NeedsReplacing(_) => {}
        }
        None
    }

    fn ready(&mut self, id: WorkerId, now: BootTime, count: usize, first: Plan) {
        let recounted = count != self.cards.len();
        if recounted {
            self.forget_cards(Some(id));
            self.cards.resize_with(count, ListedCard::default);
        }
        let promoted = recounted || self.find(Role::Replacement) == Some(id);
        if promoted {
            let mut replaced = vec![Role::Shared];
            for (index, card) in
                (0..).zip(&mut self.cards).filter(|c| c.1.good_readings >= GOOD_READINGS_TO_REJOIN)
            {
                (card.isolated, card.good_readings, card.backoff) = (false, 0, Backoff::default());
                replaced.push(Role::Isolated(index));
            }
            for role in replaced {
                self.find(role).into_iter().for_each(|old| self.kill(old));
            }
            (self.driver_fault, self.fails_jobs) = (None, false);
            self.first_ready.get_or_insert(now);
            self.renew_at = now + self.timing.rescan;
        }
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.ready = true;
            if promoted {
                worker.role = Role::Shared;
            }
        }
        self.ask(id, now, Poll::Normal, first);
    }

    fn answered(
        &mut self,
        id: WorkerId,
        now: BootTime,
        own: Option<u32>,
        result: Probe<Box<CardReading>>,
    ) -> Option<News> {
        let others_have_no_worker = self.cannot_start_shared_worker();
        let isolated = self.cards.iter().filter(|card| card.isolated).count();
        let has_room = self.may_isolate() && isolated + self.dying.len() < MOST_WORKERS / 2;
        let count = self.cards.len() as u32;
        let worker = self.workers.get_mut(&id)?;
        worker.pending.pop_front();
        let began = replace(&mut worker.card_since, now);
        let (index, role) = (own?, worker.role);
        let reading = match result {
            Ok(reading) => reading,
            Err(fault) => {
                self.fail_card(index, now, fault);
                if role == Role::Isolated(index) {
                    self.kill(id);
                }
                return None;
            }
        };
        if !replace(&mut worker.has_read, true) && role == Role::Shared {
            self.backoff = Backoff::default();
        }
        let card = &mut self.cards[index as usize];
        (card.fault, card.read_by) = (None, id);
        if card.isolated {
            let took = reading.at.since(began);
            card.good_readings =
                if took < GOOD_READING { card.good_readings.saturating_add(1) } else { 0 };
            if card.good_readings >= GOOD_READINGS_TO_REJOIN && took * count < QUICK_ROUND {
                self.renew_at = now;
            }
            // No new worker can start for the other cards, so this one takes them back.
            if others_have_no_worker {
                (worker.role, card.isolated, card.good_readings) = (Role::Shared, false, 0);
                self.renew_at = now;
            }
        } else if role == Role::Shared && has_room && now >= worker.round_since + SLOW_ROUND {
            // It has just been read, so it loses nothing by moving, and nor do the others.
            (card.isolated, card.good_readings) = (true, 0);
        }
        Some(News::Reading(card.uuid.clone()?, reading))
    }
}

fn owns(role: Role, index: u32, card: &ListedCard) -> bool {
    role == Role::Isolated(index) || (role == Role::Shared && !card.isolated)
}
