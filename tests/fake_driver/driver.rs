//! One process's state, and what every call does first: count, read the world, obey faults.

use crate::abi::Status;
use crate::counters::{self, Counter};
use crate::directive::{Fault, Micros};
use crate::script::{Script, die};
use crate::world::World;
use crate::{cuda, functions, nvml, os};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

#[derive(Default)]
pub struct Driver {
    pub world: World,
    pub now: Micros,
    pub nvml: nvml::Session,
    pub cuda: cuda::Session,
    script: Option<Script>,
    counters: &'static [Counter],
    /// The world's count of reloads when this process first initialised.
    reloads: Option<u32>,
}

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);

/// Locks the driver and brings it up to date.
pub fn lock() -> MutexGuard<'static, Driver> {
    let mut guard = DRIVER.lock().unwrap();
    let driver = &mut *guard;
    if driver.script.is_none() {
        driver.open();
    }
    if let Some(script) = &mut driver.script {
        driver.now = script.advance(&mut driver.world);
    }
    guard
}

/// Starts a call of `function` on the GPU that `target` finds. Other threads run while it stalls.
pub fn enter(
    function: usize,
    target: impl FnOnce(&Driver) -> Option<u8>,
) -> Status<MutexGuard<'static, Driver>> {
    let driver = lock();
    driver.count(function);
    driver.misbehave(function);
    let faults = &driver.world.faults;
    if faults.is_empty() {
        return Ok(driver);
    }
    let target = target(&driver);
    let fault = faults
        .iter()
        .rfind(|(gpu, set, _)| set >> function & 1 == 1 && (gpu.is_none() || *gpu == target));
    let Some(&(_, _, fault)) = fault else {
        return Ok(driver);
    };
    drop(driver);
    match fault {
        Fault::Error(code) => return Err(code),
        Fault::Slow(time) => thread::sleep(Duration::from_micros(time as u64)),
        Fault::Jitter(most) => thread::sleep(Duration::from_micros(most as u64).mul_f64(random())),
        Fault::Hang => loop {
            thread::sleep(Duration::from_secs(3600));
        },
        Fault::Segv => os::crash(),
    }
    Ok(lock())
}

/// From 0 up to 1.
pub fn random() -> f64 {
    (RandomState::new().hash_one(()) >> 11) as f64 / (1u64 << 53) as f64
}

impl Driver {
    fn open(&mut self) {
        let Some(dir) = std::env::var_os("FAKE_GPU_DIR").map(PathBuf::from) else {
            return;
        };
        self.script = File::open(dir.join("world")).ok().map(Script::new);
        if self.counters.is_empty() {
            match File::options()
                .read(true)
                .write(true)
                .open(dir.join("calls"))
                .and_then(|file| counters::map(&file))
            {
                Ok(counters) => self.counters = counters,
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => die(&format!("cannot map the calls file: {error}")),
            }
        }
    }

    pub fn count(&self, function: usize) {
        if let Some(counter) = self.counters.get(function) {
            counter.add();
        }
    }

    fn misbehave(&self, function: usize) {
        let (bytes, descriptors) = self.world.leak;
        std::mem::forget(std::hint::black_box(vec![1u8; bytes]));
        for _ in 0..descriptors {
            std::mem::forget(File::open(os::NULL_DEVICE));
        }
        let banner = self.world.banner;
        if banner == "always" || banner == "init" && functions::NAMES[function].contains("Init") {
            let text = b"==========\nWARNING: this driver prints a banner\n- banner\nBanner = 1\n";
            let _ = io::stdout().write_all(text);
            let _ = io::stderr().write_all(text);
        }
    }

    /// Ties this process to the driver now loaded. False if there is none.
    pub fn attach(&mut self) -> bool {
        if self.script.is_some() {
            self.reloads.get_or_insert(self.world.reloads);
        }
        self.script.is_some()
    }

    /// Whether the driver was reloaded under this process.
    pub fn stale(&self) -> bool {
        self.reloads.is_some_and(|seen| seen != self.world.reloads)
    }
}
