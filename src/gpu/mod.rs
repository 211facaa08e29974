//! Talks to drivers and computes nothing. It runs only in a worker, and holds all unsafe code.

mod cuda;
mod nvml;
mod simulated;

use crate::model::{Ask, Backend, CardReading, Identity, Probe, Reply, Seconds, one_line};

/// Variables that would hide GPUs from a driver library, or renumber them.
pub const HIDING_VARIABLES: [&str; 3] =
    ["CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "NVIDIA_VISIBLE_DEVICES"];

unsafe extern "C" {
    fn fflush(stream: *mut std::ffi::c_void) -> std::ffi::c_int;
}

pub trait Driver {
    fn count(&mut self, calls: &mut Calls) -> Probe<u32>;
    fn identify(&mut self, index: u32, calls: &mut Calls) -> Probe<Identity>;
    /// Reads a card that has been identified.
    fn read(&mut self, ask: Ask, calls: &mut Calls) -> Probe<CardReading>;
    /// Whether a card's memory and processes are known to be as they were at its last reading.
    fn is_unchanged(&mut self, _index: u32, _calls: &mut Calls) -> bool {
        false
    }
}

pub fn load(backend: Backend, power_period: Seconds) -> Probe<Box<dyn Driver>> {
    Ok(match backend {
        Backend::Nvml => Box::new(nvml::NvmlDriver::load(power_period)?),
        Backend::Cuda => Box::new(cuda::CudaDriver::load()?),
        Backend::Simulated => Box::new(simulated::Simulated),
    })
}

/// The GPUs in CUDA's order. Makes no context.
pub fn ordinals(backend: Backend, calls: &mut Calls) -> Probe<Vec<Identity>> {
    let lister = match backend {
        Backend::Simulated => backend,
        _ => Backend::Cuda,
    };
    let mut driver = load(lister, 0.0)?;
    (0..driver.count(calls)?).map(|index| driver.identify(index, calls)).collect()
}

/// The string that a driver wrote into `buffer`, made safe to show.
fn c_text(buffer: &[u8]) -> String {
    one_line(&String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default()))
}

/// Times driver calls, and shows the monitor that a slow driver is not a hung one.
pub struct Calls {
    clock: fn() -> Seconds,
    send: Box<dyn FnMut(&Reply)>,
    trace: Option<Vec<(String, Seconds)>>,
    /// Time spent in calls since the last reply.
    silent: Seconds,
}

impl Calls {
    const ALIVE_AFTER: Seconds = 0.05;

    pub fn new(clock: fn() -> Seconds, send: Box<dyn FnMut(&Reply)>, trace: bool) -> Self {
        let trace = trace.then(Vec::new);
        Self { clock, send, trace, silent: 0.0 }
    }

    pub fn now(&self) -> Seconds {
        (self.clock)()
    }

    pub fn reply(&mut self, reply: &Reply) {
        // A worker ends by SIGKILL, which would lose what a driver has printed for `-verbose`.
        // SAFETY: a null stream means all of C's output streams.
        unsafe { fflush(std::ptr::null_mut()) };
        self.silent = 0.0;
        (self.send)(reply);
    }

    pub fn take_trace(&mut self) -> Vec<(String, Seconds)> {
        self.trace.as_mut().map(std::mem::take).unwrap_or_default()
    }

    fn timed<T>(&mut self, name: &str, call: impl FnOnce() -> T) -> T {
        let start = self.now();
        let result = call();
        let took = self.now() - start;
        if let Some(trace) = &mut self.trace {
            trace.push((name.to_owned(), took));
        }
        self.silent += took;
        if self.silent > Self::ALIVE_AFTER {
            self.reply(&Reply::Alive);
        }
        result
    }
}

/// Says when a query that is not made on every poll is due.
#[derive(Default)]
struct Cadence(Option<Seconds>);

impl Cadence {
    fn due(&mut self, now: Seconds, period: Seconds) -> bool {
        // The slack keeps a poll that comes a moment early from costing a whole poll more.
        let slack = period.min(1.0) / 2.0;
        let due = self.0.is_none_or(|last| now - last >= period - slack);
        if due {
            self.0 = Some(now);
        }
        due
    }
}
