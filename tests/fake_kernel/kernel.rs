//! The driver's state for one process, and the lock around it.

use crate::directive::Micros;
use crate::log::Log;
use crate::mappings::Mappings;
use crate::objects::Objects;
use crate::script::Script;
use crate::world::World;
use std::cell::Cell;
use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::UNIX_EPOCH;

pub struct Kernel {
    pub world: World,
    pub now: Micros,
    /// The module takes on whatever version the library announces.
    pub version: String,
    pub objects: Objects,
    pub mappings: Mappings,
    pub log: Log,
    script: Option<Script>,
}

/// How far the host's clock had stepped when this process last called the driver.
static STEP: AtomicI64 = AtomicI64::new(0);

thread_local! {
    /// The stand-in's own calls to glibc come back to it, and must be passed on untouched.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Runs `body` on the machine of `$FAKE_GPU_DIR` as it is now.
pub fn with<T>(body: impl FnOnce(&mut Kernel) -> T) -> T {
    static KERNEL: Mutex<Option<Kernel>> = Mutex::new(None);
    IS_INSIDE.set(true);
    let mut guard = KERNEL.lock().unwrap_or_else(PoisonError::into_inner);
    let kernel = guard.get_or_insert_with(Kernel::new);
    kernel.advance();
    let result = body(kernel);
    drop(guard);
    IS_INSIDE.set(false);
    result
}

pub fn is_inside() -> bool {
    IS_INSIDE.get()
}

/// What to add to the time of day. The script itself runs on the true time.
pub fn clock_step() -> Micros {
    if is_inside() { 0 } else { STEP.load(Relaxed) }
}

/// The GPU's clock, in nanoseconds. It keeps the true Unix time.
pub fn gpu_clock() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

impl Kernel {
    fn new() -> Self {
        let dir = PathBuf::from(std::env::var_os("FAKE_GPU_DIR").unwrap_or_default());
        Self {
            world: World::default(),
            now: 0,
            version: String::new(),
            objects: Objects::default(),
            mappings: Mappings::default(),
            log: Log::open(&dir),
            script: File::open(dir.join("world")).ok().map(Script::new),
        }
    }

    fn advance(&mut self) {
        if let Some(script) = &mut self.script {
            self.now = script.advance(&mut self.world);
            STEP.store(self.world.host_clock(self.now) - self.now, Relaxed);
        }
    }

    /// Such as 550.
    pub fn branch(&self) -> u32 {
        self.version.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0)
    }
}
