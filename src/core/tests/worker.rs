//! A simulated worker, which makes the same calls in the same order as one that hosts NVML.
//!
//! Each call can take time, in which the GPUs go on. So the worker is a future, and the node
//! resumes it when that time has come.

use super::gpu::{Call, Gpu, failure, uuid};
use super::reader::Reader;
use crate::backend::looks::have_room;
use crate::model::*;
use crate::tuning::polling::{LOOK_LATE_BY, LOOK_TOGETHER};
use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// The time from a request to its first call.
pub const LATENCY: Duration = Duration::from_millis(2);
const STALL_RETRY: Duration = Duration::from_millis(100);

pub enum Said {
    Reply(Reply),
    Change,
    Crashed,
}

/// What a worker and the node have in common. The GPUs are lent to it while it runs.
#[derive(Default)]
struct Shared {
    now: BootTime,
    gpus: Vec<Gpu>,
    driver_start: Call,
    requests: VecDeque<Request>,
    said: Vec<Said>,
    due: BootTime,
    awaits_request: bool,
    hung: bool,
}

pub struct Worker {
    shared: Rc<RefCell<Shared>>,
    life: Pin<Box<dyn Future<Output = ()>>>,
}

impl Worker {
    pub fn new(now: BootTime, is_lister: bool, interval: Duration) -> Self {
        let shared = Rc::new(RefCell::new(Shared { due: now + 25 * LATENCY, ..Shared::default() }));
        let (readers, watched, checking) = Default::default();
        let host = Host {
            shared: shared.clone(),
            interval,
            readers,
            watched,
            call_began: now,
            round_began: now,
            checking,
        };
        Self { shared, life: Box::pin(host.live(is_lister)) }
    }

    /// When it next does something.
    pub fn due(&self) -> BootTime {
        self.shared.borrow().due
    }

    pub fn is_hung(&self) -> bool {
        self.shared.borrow().hung
    }

    pub fn ask(&mut self, now: BootTime, request: &Request) {
        let mut shared = self.shared.borrow_mut();
        shared.requests.push_back(request.clone());
        if shared.awaits_request {
            shared.due = now + LATENCY;
        }
    }

    /// Does what is due. `start` is what becomes of loading the driver.
    pub fn work(&mut self, now: BootTime, gpus: &mut Vec<Gpu>, start: Call) -> Vec<Said> {
        let mut shared = self.shared.borrow_mut();
        (shared.now, shared.driver_start, shared.gpus) = (now, start, std::mem::take(gpus));
        drop(shared);
        let _ = self.life.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        let mut shared = self.shared.borrow_mut();
        *gpus = std::mem::take(&mut shared.gpus);
        std::mem::take(&mut shared.said)
    }
}

/// The worker from the inside.
pub struct Host {
    shared: Rc<RefCell<Shared>>,
    pub interval: Duration,
    pub call_began: BootTime,
    readers: BTreeMap<u32, Reader>,
    watched: Vec<u32>,
    round_began: BootTime,
    checking: Option<u32>,
}

impl Host {
    pub fn now(&self) -> BootTime {
        self.shared.borrow().now
    }

    pub fn gpu(&self, index: u32) -> RefMut<'_, Gpu> {
        RefMut::map(self.shared.borrow_mut(), |shared| &mut shared.gpus[index as usize])
    }

    pub fn process_exists(&self, pid: u32) -> bool {
        self.shared.borrow().gpus.iter().flat_map(|gpu| &gpu.loads).any(|load| load.0 == pid)
    }

    fn say(&self, said: Said) {
        self.shared.borrow_mut().said.push(said);
    }

    async fn sleep_until(&self, time: BootTime) {
        self.shared.borrow_mut().due = time;
        let mut has_slept = false;
        poll_fn(|_| match std::mem::replace(&mut has_slept, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await
    }

    /// Returns once a call does, and says whether it has worked.
    async fn outcome(&self, fate: impl Fn(&Shared) -> Call) -> bool {
        loop {
            let fate = fate(&self.shared.borrow());
            match fate {
                Call::Works | Call::Fails => return fate == Call::Works,
                Call::Stalls => self.sleep_until(self.now() + STALL_RETRY).await,
                Call::Hangs | Call::Crashes => {
                    self.shared.borrow_mut().hung = fate == Call::Hangs;
                    if fate == Call::Crashes {
                        self.say(Said::Crashed);
                    }
                    self.sleep_until(BootTime::NEVER).await
                }
            }
        }
    }

    /// Makes a call on a GPU, whose state after it is the answer. Memory keeps its pace meanwhile.
    pub async fn call(&mut self, index: u32, name: &'static str) -> bool {
        let each = self.looks_due().map(|(_, index)| self.readers[&index].looks.took);
        if have_room(each.sum(), self.now().since(self.round_began)) {
            Box::pin(self.look_where_late()).await;
        }
        self.call_began = self.now();
        let delay = self.gpu(index).begin_call(name);
        if !delay.is_zero() {
            self.sleep_until(self.now() + delay).await;
        }
        self.outcome(|shared| shared.gpus[index as usize].calls).await
    }

    pub fn reader(&mut self, index: u32) -> &mut Reader {
        self.readers.get_mut(&index).unwrap()
    }

    fn looks_due(&self) -> impl Iterator<Item = (BootTime, u32)> {
        let due = |index: &u32| {
            let reader = self.readers.get(index).filter(|reader| !reader.is_looking)?;
            Some((reader.looks.next_due()?, *index))
        };
        self.watched.iter().filter_map(due)
    }

    async fn look_where_late(&mut self) {
        let mut late: Vec<_> =
            self.looks_due().filter(|(due, _)| *due + LOOK_LATE_BY <= self.now()).collect();
        late.sort();
        let (watched, was_checking) = (std::mem::take(&mut self.watched), self.checking);
        for (_, index) in late {
            self.now_checking(Some(index));
            self.look(index, false, false).await;
        }
        self.now_checking(was_checking);
        self.watched = watched;
    }

    fn now_checking(&mut self, card: Option<u32>) {
        if std::mem::replace(&mut self.checking, card) != card {
            self.say(Said::Reply(Reply::Checking(card)));
        }
    }

    async fn live(mut self, is_lister: bool) {
        let works = self.outcome(|shared| shared.driver_start).await;
        let count = works.then(|| self.shared.borrow().gpus.len()).ok_or_else(failure);
        self.say(Said::Reply(match is_lister {
            true => Reply::Ordinals(count.map(|count| (0..count).map(identity).collect())),
            false => Reply::Ready(count.map(|count| count as u32)),
        }));
        let mut is_resting = false;
        loop {
            let request = self.await_request(is_resting).await;
            (self.watched, is_resting) = (request.watched, request.resting);
            self.round_began = self.now();
            let mut processes_changed = false;
            for (index, slow) in request.cards {
                let reply = self.answer(index, slow).await;
                processes_changed |= matches!(&reply, Reply::Card(Ok(it)) if it.processes_changed);
                self.say(Said::Reply(reply));
            }
            if processes_changed {
                self.say(Said::Change);
            }
        }
    }

    async fn answer(&mut self, index: u32, slow: SlowCalls) -> Reply {
        let rests =
            |host: &Self| host.readers.contains_key(&index) && host.now() < slow.rests_until;
        if rests(self) && self.check(index).await && rests(self) {
            return Reply::Unchanged;
        }
        if !self.readers.contains_key(&index) {
            self.say(Said::Reply(Reply::Found(identity(index as usize))));
            self.readers.insert(index, Reader::default());
        }
        self.forward_xid(index);
        match self.call(index, "events").await {
            true => Reply::Card(Ok(Box::new(self.read(index, slow).await))),
            false => Reply::Card(Err(failure())),
        }
    }

    async fn check(&mut self, index: u32) -> bool {
        self.forward_xid(index);
        self.call(index, "events").await;
        self.is_unchanged(index).await
    }

    fn forward_xid(&self, index: u32) {
        let xid = self.gpu(index).xid.take();
        if let Some(event) = xid.map(HardwareEvent::Xid) {
            self.say(Said::Reply(Reply::HardwareError(uuid(index as usize), event)));
        }
    }

    async fn await_request(&mut self, is_resting: bool) -> Request {
        let mut is_poll_coming = !is_resting;
        loop {
            let patience = if is_poll_coming { LOOK_LATE_BY } else { Duration::ZERO };
            let due = self.looks_due().map(|(due, _)| due + patience).min();
            if self.shared.borrow().requests.is_empty() {
                self.shared.borrow_mut().awaits_request = true;
                self.sleep_until(due.unwrap_or(BootTime::NEVER)).await;
                self.shared.borrow_mut().awaits_request = false;
            }
            if let Some(request) = self.shared.borrow_mut().requests.pop_front() {
                return request;
            }
            if is_poll_coming {
                self.look_where_late().await;
                continue;
            }
            let soon = self.now() + LOOK_TOGETHER;
            for (_, index) in self.looks_due().filter(|(due, _)| *due <= soon).collect::<Vec<_>>() {
                self.now_checking(Some(index));
                is_poll_coming |= !self.check(index).await;
            }
            self.now_checking(None);
            if is_poll_coming {
                self.say(Said::Change);
            }
        }
    }
}

fn identity(index: usize) -> Identity {
    Identity { uuid: uuid(index), name: "simulated".to_owned() }
}
