//! Which worker reads which card, and when to start and kill workers.
//!
//! One shared worker reads all healthy cards. A card that fails or dawdles is set apart, in a
//! worker of its own, so that it cannot hold up the others; once it has behaved for a while it
//! joins the next shared worker. A shared worker is replaced only when its successor is ready,
//! since an old process can keep working where a new one cannot start.

use super::backoff::{Backoff, Limits};
use crate::model::*;
use std::collections::{BTreeMap, VecDeque};

/// A card that holds the shared worker this long is set apart. Rings hold 10 s.
const SLOW_CARD: Seconds = 2.0;
const SLOW_ROUND: Seconds = 5.0;
/// How many prompt readings in a row bring a card back to the shared worker.
const PROBATION: u32 = 30;
/// The most worker processes, those stuck in the kernel included.
const MOST_WORKERS: usize = 16;
/// The most stuck workers that no card is to blame for.
const MOST_STUCK: usize = 4;
const MOST_CARDS: u32 = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub retry: Limits,
    pub call_timeout: Seconds,
    pub init_timeout: Seconds,
    pub rescan: Seconds,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    SpawnSampler(WorkerId),
    SpawnLister(WorkerId),
    Ask(WorkerId, Request),
    Kill(WorkerId),
    Log(String),
}

/// What a reply means for the accounts.
pub enum News {
    Found(Identity),
    Reading(String, Box<CardReading>),
    HardwareError(String, u64),
    Ordinals(Vec<Identity>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Shared,
    /// Becomes the shared worker once it is ready.
    Successor,
    Apart(u32),
    Lister,
}

struct Worker {
    role: Role,
    ready: bool,
    proven: bool,
    /// The cards asked for and not yet answered, in order.
    pending: VecDeque<u32>,
    /// Whether the first of `pending` is being glanced at, and was not asked for.
    glancing: bool,
    round_since: Seconds,
    card_since: Seconds,
    heard: Seconds,
}

#[derive(Default)]
pub struct Card {
    pub uuid: Option<String>,
    pub fault: Option<Fault>,
    apart: bool,
    prompt: u32,
    backoff: Backoff,
}

impl Card {
    pub fn is_lost(&self) -> bool {
        self.fault.as_ref().is_some_and(|fault| fault.kind == FaultKind::Lost)
    }
}

pub struct Supervisor {
    timing: Timing,
    rng: fastrand::Rng,
    next_id: WorkerId,
    workers: BTreeMap<WorkerId, Worker>,
    dying: BTreeMap<WorkerId, Role>,
    backoff: Backoff,
    renew_at: Seconds,
    /// When to list CUDA's ordinals, if they are wanted.
    list: Option<Backoff>,
    pub actions: Vec<Action>,
    pub cards: Vec<Card>,
    pub paused: bool,
    /// Why the last shared worker or successor failed.
    pub driver_fault: Option<Fault>,
    pub ordinals_fault: Option<Fault>,
    /// When the driver first answered.
    pub first_ready: Option<Seconds>,
}

impl Supervisor {
    pub fn new(timing: Timing, seed: u64) -> Self {
        Self {
            timing,
            rng: fastrand::Rng::with_seed(seed),
            next_id: 0,
            workers: BTreeMap::new(),
            dying: BTreeMap::new(),
            backoff: Backoff::default(),
            renew_at: 0.0,
            list: Some(Backoff::default()),
            actions: Vec::new(),
            cards: Vec::new(),
            paused: false,
            driver_fault: None,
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

    /// Whether one worker reads all cards, and there is no other.
    pub fn is_calm(&self) -> bool {
        self.workers.len() == 1 && self.has_driver()
    }

    /// Whether any worker has yet to give its first reading.
    pub fn is_starting(&self) -> bool {
        self.workers.values().any(|worker| !worker.proven)
    }

    /// Whether the card that this worker is reading was last found lost or in need of a reset.
    pub fn lost_card_at(&self, id: WorkerId) -> bool {
        let index = self.workers.get(&id).and_then(|worker| worker.pending.front());
        let fault = index.and_then(|&index| self.cards[index as usize].fault.as_ref());
        fault.is_some_and(|fault| matches!(fault.kind, FaultKind::Lost | FaultKind::NeedsReset))
    }

    /// Either way it starts over with fresh processes, and forgets past failures.
    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        self.driver_fault = None;
        self.backoff = Backoff::default();
        self.forget_cards(None);
    }

    /// The monitor was stopped for this long, which is no worker's fault.
    pub fn excuse(&mut self, lapse: Seconds) {
        for worker in self.workers.values_mut() {
            for since in [&mut worker.round_since, &mut worker.card_since, &mut worker.heard] {
                *since += lapse;
            }
        }
    }

    fn forget_cards(&mut self, keep: Option<WorkerId>) {
        for id in self.workers.keys().copied().filter(|&id| Some(id) != keep).collect::<Vec<_>>() {
            self.kill(id);
        }
        self.cards.clear();
        self.list = Some(Backoff::default());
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

    /// Asks every idle worker for its cards. `shared` says whether a card has several owners.
    pub fn poll(&mut self, now: Seconds, glance: bool, shared: &dyn Fn(&str) -> bool) {
        for id in self.workers.keys().copied().collect::<Vec<_>>() {
            self.ask(id, now, glance, shared);
        }
    }

    fn ask(&mut self, id: WorkerId, now: Seconds, glance: bool, shared: &dyn Fn(&str) -> bool) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        if !worker.ready || worker.pending.len() > usize::from(worker.glancing) {
            return;
        }
        let asks: Vec<Ask> = (0..)
            .zip(&self.cards)
            .filter(|(index, card)| owns(worker.role, *index, card))
            .map(|(index, card)| Ask { index, shared: card.uuid.as_deref().is_some_and(shared) })
            .collect();
        if asks.is_empty() {
            worker.proven = true;
            return;
        }
        if worker.pending.is_empty() {
            (worker.round_since, worker.card_since, worker.heard) = (now, now, now);
        }
        worker.pending.extend(asks.iter().map(|ask| ask.index));
        self.actions.push(Action::Ask(id, Request { asks, glance }));
    }

    /// Enforces deadlines and starts what is due. Returns when to call again at the latest.
    pub fn tick(&mut self, now: Seconds) -> Seconds {
        let mut wake = f64::INFINITY;
        if self.paused {
            return wake;
        }
        for id in self.workers.keys().copied().collect::<Vec<_>>() {
            wake = wake.min(self.enforce(id, now));
        }
        let renewal = if self.has_driver() { self.renew_at } else { 0.0 };
        let mut wanted = vec![(Role::Successor, renewal.max(self.backoff.next_try()))];
        // CUDA waits for NVML's first answer, so as never to delay it.
        if self.has_driver() || self.driver_fault.is_some() {
            wanted.extend(self.list.as_ref().map(|list| (Role::Lister, list.next_try())));
        }
        if self.has_driver() {
            let apart = (0..).zip(&self.cards).filter(|(_, card)| card.apart);
            wanted.extend(apart.map(|(index, card)| (Role::Apart(index), card.backoff.next_try())));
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
                Role::Successor => {
                    total < MOST_WORKERS
                        && stuck(&|r| matches!(r, Role::Shared | Role::Successor)) < MOST_STUCK
                }
                // These leave room for the shared worker and its successor.
                _ => total + 2 < MOST_WORKERS && stuck(&|r| r == role) == 0,
            }
    }

    fn spawn(&mut self, role: Role, now: Seconds) {
        self.next_id += 1;
        let worker = Worker {
            role,
            ready: false,
            proven: false,
            pending: VecDeque::new(),
            glancing: false,
            round_since: now,
            card_since: now,
            heard: now,
        };
        self.workers.insert(self.next_id, worker);
        self.actions.push(match role {
            Role::Lister => Action::SpawnLister(self.next_id),
            _ => Action::SpawnSampler(self.next_id),
        });
    }

    /// Acts on a worker that is overdue. Returns its next deadline.
    fn enforce(&mut self, id: WorkerId, now: Seconds) -> Seconds {
        let Some(worker) = self.workers.get_mut(&id) else { return f64::INFINITY };
        let (limit, doing) = match worker.pending.front() {
            _ if !worker.ready => (self.timing.init_timeout, "start"),
            Some(_) => (self.timing.call_timeout, "answer"),
            None => return f64::INFINITY,
        };
        let deadline = worker.heard + limit;
        if now >= deadline {
            let text = format!("the driver did not {doing} within {limit} s");
            self.fail(id, now, Fault::new(FaultKind::Hung, text));
            return f64::INFINITY;
        }
        let company = self.cards.iter().filter(|card| !card.apart).count() > 1;
        if let (Role::Shared, true, Some(&index)) = (worker.role, company, worker.pending.front()) {
            let patience = (worker.card_since + SLOW_CARD).min(worker.round_since + SLOW_ROUND);
            if now < patience {
                return deadline.min(patience);
            }
            // The slow card keeps this worker, and the others get a new one.
            worker.role = Role::Apart(index);
            let card = &mut self.cards[index as usize];
            (card.apart, card.prompt) = (true, 0);
        }
        deadline
    }

    /// Ends a worker, and blames the card that it was reading, or else the driver.
    pub fn fail(&mut self, id: WorkerId, now: Seconds, fault: Fault) {
        let Some(worker) = self.workers.get(&id) else { return };
        let (role, reading) = (worker.role, worker.pending.front().copied());
        self.kill(id);
        match (role, reading) {
            // It was finishing the round of its days as the shared worker.
            (Role::Apart(own), Some(index)) if own != index => {}
            (Role::Apart(index), _) => self.fail_card(index, now, fault),
            (Role::Shared, Some(index)) if !fault.ends_driver() => {
                self.fail_card(index, now, fault)
            }
            (Role::Lister, _) => {
                self.list.get_or_insert_default().fail(now, self.timing.retry, &mut self.rng);
                self.ordinals_fault = Some(fault);
            }
            (Role::Shared | Role::Successor, _) => {
                self.backoff.fail(now, self.timing.retry, &mut self.rng);
                self.driver_fault = Some(fault);
            }
        }
    }

    fn fail_card(&mut self, index: u32, now: Seconds, fault: Fault) {
        let card = &mut self.cards[index as usize];
        (card.apart, card.prompt, card.fault) = (true, 0, Some(fault));
        card.backoff.fail(now, self.timing.retry, &mut self.rng);
    }

    pub fn reply(&mut self, id: WorkerId, now: Seconds, reply: Reply) -> Option<News> {
        let worker = self.workers.get_mut(&id)?;
        worker.heard = now;
        let role = worker.role;
        let reading = worker.pending.front().copied();
        let own = reading.filter(|&index| owns(role, index, &self.cards[index as usize]));
        match reply {
            Reply::Alive => {}
            // A glance counts as a reading that is owed, so that a hang in it names its card.
            Reply::Glancing(index) => {
                let index = index.filter(|&index| (index as usize) < self.cards.len());
                if std::mem::replace(&mut worker.glancing, index.is_some()) {
                    worker.pending.pop_front();
                }
                index.into_iter().for_each(|index| worker.pending.push_front(index));
                (worker.round_since, worker.card_since) = (now, now);
            }
            Reply::HardwareError(xid) => {
                return Some(News::HardwareError(self.cards[reading? as usize].uuid.clone()?, xid));
            }
            Reply::Ready(Ok(0)) => {
                self.fail(id, now, Fault::new(FaultKind::NoGpus, "the driver sees no GPU"));
            }
            Reply::Ready(Ok(count)) => self.ready(id, now, count.min(MOST_CARDS) as usize),
            Reply::Ready(Err(fault)) | Reply::Ordinals(Err(fault)) => self.fail(id, now, fault),
            Reply::Ordinals(Ok(list)) => {
                self.kill(id);
                (self.list, self.ordinals_fault) = (None, None);
                return Some(News::Ordinals(list));
            }
            Reply::Found(identity) => {
                let uuid = self.cards[own? as usize].uuid.get_or_insert(identity.uuid.clone());
                if *uuid == identity.uuid {
                    return Some(News::Found(identity));
                }
                self.actions.push(Action::Log("the GPUs have been renumbered".to_owned()));
                self.forget_cards(None);
            }
            Reply::Card(Err(fault)) if fault.ends_driver() => self.fail(id, now, fault),
            Reply::Card(result) => return self.answered(id, now, own, result),
            Reply::Worn(why) if role != Role::Shared => {
                self.actions.push(Action::Log(format!("replacing a worker: {why}")));
                self.kill(id);
            }
            // If no successor can start, a worn worker cannot be kept for ever either.
            Reply::Worn(_) if self.driver_fault.is_some() => self.kill(id),
            Reply::Worn(why) if self.renew_at > now => {
                self.actions.push(Action::Log(format!("replacing the worker: {why}")));
                self.renew_at = now;
            }
            Reply::Worn(_) => {}
        }
        None
    }

    fn ready(&mut self, id: WorkerId, now: Seconds, count: usize) {
        let recounted = count != self.cards.len();
        if recounted {
            self.forget_cards(Some(id));
            self.cards.resize_with(count, Card::default);
        }
        let promoted = recounted || self.find(Role::Successor) == Some(id);
        if promoted {
            let mut replaced = vec![Role::Shared];
            for (index, card) in (0..).zip(&mut self.cards).filter(|c| c.1.prompt >= PROBATION) {
                (card.apart, card.prompt, card.backoff) = (false, 0, Backoff::default());
                replaced.push(Role::Apart(index));
            }
            for role in replaced {
                self.find(role).into_iter().for_each(|old| self.kill(old));
            }
            self.driver_fault = None;
            self.first_ready.get_or_insert(now);
            self.renew_at = now + self.timing.rescan;
        }
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.ready = true;
            if promoted {
                worker.role = Role::Shared;
            }
        }
        self.ask(id, now, false, &|_| false);
    }

    fn answered(
        &mut self,
        id: WorkerId,
        now: Seconds,
        own: Option<u32>,
        result: Probe<Box<CardReading>>,
    ) -> Option<News> {
        let stranded = self.driver_fault.is_some() && !self.has_driver();
        let worker = self.workers.get_mut(&id)?;
        worker.pending.pop_front();
        let took = now - std::mem::replace(&mut worker.card_since, now);
        let (index, role) = (own?, worker.role);
        let reading = match result {
            Ok(reading) => reading,
            Err(fault) => {
                self.fail_card(index, now, fault);
                if role != Role::Shared {
                    self.kill(id);
                }
                return None;
            }
        };
        if !std::mem::replace(&mut worker.proven, true) && role == Role::Shared {
            self.backoff = Backoff::default();
        }
        let card = &mut self.cards[index as usize];
        card.fault = None;
        if card.apart {
            card.prompt = if took < SLOW_CARD / 4.0 { card.prompt.saturating_add(1) } else { 0 };
            if card.prompt == PROBATION {
                self.renew_at = now;
            }
            // No new worker can start for the other cards, so this one takes them back.
            if stranded && card.prompt > 0 {
                (worker.role, card.apart, card.prompt) = (Role::Shared, false, 0);
                self.renew_at = now;
            }
        }
        Some(News::Reading(card.uuid.clone()?, reading))
    }
}

fn owns(role: Role, index: u32, card: &Card) -> bool {
    role == Role::Apart(index) || (role == Role::Shared && !card.apart)
}
