//! CUDA's modules, allocations and kernels. What they do to a GPU is written into the world file
//! as `load` lines, so that every process sees it.
//!
//! No PTX is executed. A kernel is taken to keep its GPU busy for as many nanoseconds as its first
//! parameter, of 64 bits, says. One of less than a microsecond leaves no trace in the world.

use crate::abi::{MIB, Ptr, Status, require};
use crate::cuda::{self, CONTEXT_MIB, INVALID_VALUE, OUT_OF_MEMORY};
use crate::directive::{Micros, Place};
use crate::script::die;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::{ChildStdin, Command, Stdio};
use std::time::Duration;

const INVALID_PTX: u32 = 218;
const INVALID_HANDLE: u32 = 400;
const NOT_FOUND: u32 = 500;
const GRANULE_MIB: u64 = 2;
/// A real driver needs some microseconds, and spins meanwhile. This is longer, so that a loop of
/// launches leaves the processor to other tests.
const SHORTEST_WAIT: Micros = 200;

/// What a context has done, from its first call of a function in this file.
pub struct Work {
    world: File,
    /// The last line written here is added to the world when this process ends, however it does.
    last_will: ChildStdin,
    /// The device and the pid, as a directive names them.
    who: String,
    mib: u64,
    busy_until: Micros,
    /// A handle of either kind is a count from 1.
    modules: Vec<String>,
    kernels: usize,
    /// As of the present call.
    now: Micros,
    free_mib: u64,
}

impl Work {
    fn new(place: Place) -> io::Result<Self> {
        let dir = std::env::var_os("FAKE_GPU_DIR").unwrap_or_default();
        let world = File::options().append(true).open(Path::new(&dir).join("world"))?;
        let mut tail = Command::new("/usr/bin/tail");
        tail.args(["-n", "1"]).stdin(Stdio::piped()).stdout(world.try_clone()?);
        // In a process group of its own, it outlives a signal to ours.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut tail, 0);
        let instance = place.instance.map(|index| format!("/{index}")).unwrap_or_default();
        Ok(Self {
            world,
            last_will: tail.spawn()?.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?,
            who: format!("{}{instance} {}", place.gpu, std::process::id()),
            mib: CONTEXT_MIB,
            busy_until: 0,
            modules: Vec::new(),
            kernels: 0,
            now: 0,
            free_mib: 0,
        })
    }

    /// Queues work of some length, or of none to make a change of memory known.
    fn queue(&mut self, length: Micros) {
        let start = self.now.max(self.busy_until);
        self.busy_until = start + length;
        let [start, end] = [start, self.busy_until].map(|time| format!("{:.6}", time as f64 / 1e6));
        let (who, mib) = (&self.who, self.mib);
        // The world keeps no history of an idle process, so its end can be dated to its last work.
        let will = self.last_will.write_all(format!("{end} end {who}\n").as_bytes());
        let lines = format!("{start} load {who} 1 {mib}\n{end} load {who} 0 {mib}\n");
        will.and_then(|()| self.world.write_all(lines.as_bytes())).unwrap_or_else(cannot_write)
    }
}

fn cannot_write<T>(error: io::Error) -> T {
    die(&format!("cannot add a load to the world: {error}"))
}

/// Wraps a call on the current context's work.
fn working<T>(function: usize, _: T, body: impl FnOnce(&mut Work) -> Status) -> Status {
    cuda::call(function, cuda::current(), |driver| {
        let (ordinal, device) = cuda::current_device(driver)?;
        let ((total, reserved, used), place) = (device.memory(), device.place);
        let slot = driver.cuda.work(ordinal);
        let is_new = slot.is_none();
        let work = slot.get_or_insert_with(|| Work::new(place).unwrap_or_else(cannot_write));
        (work.now, work.free_mib) = (driver.now, (total - reserved - used) / MIB);
        if is_new {
            work.queue(0);
        }
        body(work)
    })
}

/// Like `working`, and then waits for all that is queued. Other threads run meanwhile.
fn waiting<T>(function: usize, _: T, body: impl FnOnce(&mut Work) -> Status) -> Status {
    let mut left = 0;
    working(function, (), |work| {
        left = work.busy_until - work.now;
        body(work)
    })?;
    std::thread::sleep(Duration::from_micros(left.max(SHORTEST_WAIT) as u64));
    Ok(())
}

export! { working;
    fn cuModuleLoadDataEx(
        work: _,
        module: Ptr<usize>,
        image: Ptr<u8>,
        count: u32,
        options: Ptr<i32>,
        values: Ptr<usize>,
    ) {
        require(count == 0 || !(options.is_null() || values.is_null()), INVALID_VALUE)?;
        let text = std::str::from_utf8(image.text()?).or(Err(INVALID_PTX))?;
        require(text.is_ascii() && text.contains(".version") && text.contains(".target"), INVALID_PTX)?;
        work.modules.push(text.to_owned());
        module.put(work.modules.len())
    }

    fn cuModuleGetFunction(work: _, kernel: Ptr<usize>, module: usize, name: Ptr<u8>) {
        let text = work.modules.get(module.wrapping_sub(1)).ok_or(INVALID_HANDLE)?;
        let entry = format!(".entry {}(", String::from_utf8_lossy(name.text()?));
        require(text.contains(&entry), NOT_FOUND)?;
        work.kernels += 1;
        kernel.put(work.kernels)
    }

    fn cuMemAlloc_v2(work: _, address: Ptr<u64>, bytes: usize) {
        require(bytes > 0, INVALID_VALUE)?;
        let mib = (bytes as u64).div_ceil(GRANULE_MIB * MIB) * GRANULE_MIB;
        require(mib <= work.free_mib, OUT_OF_MEMORY)?;
        address.put(work.mib * MIB)?;
        work.mib += mib;
        work.queue(0);
        Ok(())
    }

    fn cuLaunchKernel(
        work: _,
        kernel: usize,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        _shared_bytes: u32,
        stream: usize,
        parameters: Ptr<Ptr<u64>>,
        extra: Ptr<usize>,
    ) {
        require((1..=work.kernels).contains(&kernel) && stream == 0, INVALID_HANDLE)?;
        let sizes = [grid_x, grid_y, grid_z, block_x, block_y, block_z];
        require(!sizes.contains(&0) && extra.is_null(), INVALID_VALUE)?;
        let length = (parameters.get()?.get()? / 1000) as Micros;
        if length > 0 {
            work.queue(length);
        }
        Ok(())
    }
}

export! { waiting;
    fn cuCtxSynchronize(_work: _) {
        Ok(())
    }
}
