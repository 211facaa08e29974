//! One process's view of the world, and what reading a file gives.

use crate::directive::Micros;
use crate::directive::amd::{EBUSY, EPERM, Fault};
use crate::metrics::Moment;
use crate::runtime_pm;
use crate::script::Script;
use crate::tree::{Entry, Kind};
use crate::world::World;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::thread::sleep;
use std::time::Duration;

const ENODEV: i32 = 19;
const EISDIR: i32 = 21;

pub struct Machine {
    pub world: World,
    now: Micros,
    dir: PathBuf,
    script: Option<Script>,
}

/// Locks the machine of `$FAKE_GPU_DIR` and brings it up to date.
pub fn lock() -> MutexGuard<'static, Machine> {
    static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(|| {
        Mutex::new(Machine::new(std::env::var_os("FAKE_GPU_DIR").unwrap_or_default().into()))
    });
    let mut machine = MACHINE.lock().unwrap();
    machine.advance();
    machine
}

/// Reads a file that is open. Other threads run while it stalls.
pub fn read(path: &str) -> Result<Vec<u8>, i32> {
    let mut slept = false;
    loop {
        let machine = lock();
        let (path, entry) = machine.world.tree().find(path, true).map_err(|_| ENODEV)?;
        let pause = match machine.world.fault(entry.owner, path) {
            Some(Fault::Block) => 10_000,
            Some(&Fault::Slow(time)) if !std::mem::replace(&mut slept, true) => time,
            _ => return machine.read(path, entry, true),
        };
        drop(machine);
        sleep(Duration::from_micros(pause as u64));
    }
}

impl Machine {
    pub fn new(dir: PathBuf) -> Self {
        Self { world: World::default(), now: 0, dir, script: None }
    }

    pub fn advance(&mut self) {
        if self.script.is_none() {
            self.script = File::open(self.dir.join("world")).ok().map(Script::new);
        }
        if let Some(script) = &mut self.script {
            self.now = script.advance(&mut self.world);
        }
    }

    /// Only a `logged` read keeps a card awake.
    pub fn read(&self, path: &str, entry: &Entry, logged: bool) -> Result<Vec<u8>, i32> {
        let mut bytes = self.content(path, entry, logged)?;
        match self.world.fault(entry.owner, path) {
            Some(Fault::Truncated(length)) => bytes.truncate(length.unwrap_or(bytes.len() / 2)),
            Some(Fault::Oversized) => bytes.resize(bytes.len() + (1 << 20), b'9'),
            Some(Fault::Ones) if bytes.is_ascii() => bytes = format!("{}\n", u64::MAX).into(),
            Some(Fault::Ones) => bytes.fill(0xff),
            Some(Fault::Garbage) => {
                bytes =
                    (0..bytes.len().max(16)).map(|n| (n * n * 31 + n * 97 + 201) as u8).collect();
            }
            Some(Fault::Text(text)) => bytes.clone_from(text),
            Some(&Fault::Error(code)) => return Err(code),
            _ => {}
        }
        Ok(bytes)
    }

    fn content(&self, path: &str, entry: &Entry, logged: bool) -> Result<Vec<u8>, i32> {
        let card = || &self.world.cards[&entry.owner.unwrap()];
        let state = || runtime_pm::state(&self.dir, card(), self.now);
        let log = |outcome| {
            if logged {
                runtime_pm::log(&self.dir, card(), self.now, path, outcome);
            }
        };
        match &entry.kind {
            Kind::Text(text) => Ok(text.clone().into()),
            Kind::Refused(code) => Err(*code),
            Kind::RuntimeStatus if state().suspended => Ok("suspended\n".into()),
            Kind::RuntimeStatus => Ok("active\n".into()),
            Kind::Ras(text) => {
                log(if state().suspended { "refused" } else { "awake" });
                Ok(text.clone().into())
            }
            Kind::Firmware(answer) => {
                let (card, state) = (card(), state());
                let refusal = match (state.suspended, card.keys.runtime_pm) {
                    _ if card.keys.resetting => Some(EBUSY),
                    (true, "ebusy") => Some(EBUSY),
                    (true, "eperm") => Some(EPERM),
                    _ => None,
                };
                if let Some(code) = refusal {
                    log("refused");
                    return Err(code);
                }
                log(if state.suspended { "woken" } else { "awake" });
                let waking = state.waking || state.suspended && card.keys.false_load > 0.0;
                Ok(answer(&Moment { world: &self.world, card, now: self.now, waking }))
            }
            Kind::Folder | Kind::Link(_) | Kind::Device(_) => Err(EISDIR),
        }
    }
}
