//! GPU performance monitoring, the only source of compute activity and of a MIG instance's usage.

use crate::abi::*;
use crate::directive::{Micros, SECOND};
use crate::driver::Driver;
use crate::nvml::{Handle, allocate, changing, free, look_up, on_device, system};

/// `None` until it is filled.
pub type Sample = Option<Reading>;

#[derive(Clone, Copy)]
pub struct Reading {
    gpu: u8,
    /// The MIG generation and the GPU instance's index.
    group: Option<(u8, usize)>,
    time: Micros,
}

/// The start of `nvmlGpmMetricsGet_t`. The metrics follow.
#[derive(Clone, Copy)]
#[repr(C)]
struct Query {
    version: u32,
    count: u32,
    samples: [usize; 2],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Metric {
    id: u32,
    status: u32,
    value: f64,
    /// The short name, long name and unit.
    info: [*const std::ffi::c_char; 3],
}

const METRIC_MAX: u32 = 333;

fn take(driver: &mut Driver, handle: Handle, gpu_instance: Option<u32>, sample: usize) -> Status {
    let device = driver.device(handle)?;
    require(device.place.instance.is_none(), INVALID_ARGUMENT)?;
    require(device.hopper(), NOT_SUPPORTED)?;
    require(device.gpu.keys.gpm != "denied", NO_PERMISSION)?;
    let group = gpu_instance.map(|id| {
        let index = (id as usize).wrapping_sub(1);
        let mig = device.gpu.mig.as_ref().filter(|mig| index < mig.activity.len());
        mig.map(|mig| (mig.generation, index)).ok_or(INVALID_ARGUMENT)
    });
    let reading = Reading { gpu: device.place.gpu, group: group.transpose()?, time: driver.now };
    *look_up(&mut driver.nvml.gpm_samples, sample)? = Some(reading);
    Ok(())
}

/// How busy the GPU, its video encoder, its decoder, its multiprocessors and its memory were.
fn busy(driver: &mut Driver, samples: [usize; 2]) -> Status<[f64; 5]> {
    let mut reading =
        |sample| look_up(&mut driver.nvml.gpm_samples, sample)?.ok_or(INVALID_ARGUMENT);
    let (first, second) = (reading(samples[0])?, reading(samples[1])?);
    require((first.gpu, first.group) == (second.gpu, second.group), INVALID_ARGUMENT)?;
    require(second.time - first.time > SECOND / 10, INVALID_ARGUMENT)?;
    let gpu = driver.gpu(first.gpu)?.gpu;
    let activity = match first.group {
        None => Some(&gpu.activity),
        Some((generation, index)) => gpu
            .mig
            .as_ref()
            .filter(|mig| mig.generation == generation)
            .and_then(|mig| mig.activity.get(index)),
    };
    let mean = activity.ok_or(INVALID_ARGUMENT)?.mean(first.time, second.time);
    let group = first.group.map(|(_, index)| index as u8);
    let video = |engine| gpu.video(engine, group, first.time, second.time);
    let fullness = |part| gpu.fullness(part, group, first.time, second.time);
    let factor = match gpu.keys.gpm {
        "nan" => f64::NAN,
        "over" => 1.01,
        _ => 1.0,
    };
    Ok([mean, video(0), video(1), fullness(0), fullness(1)].map(|busy| busy * factor))
}

export! { system;
    fn nvmlGpmSampleAlloc(driver: _, sample: Ptr<usize>) {
        sample.put(allocate(&mut driver.nvml.gpm_samples, None))
    }

    fn nvmlGpmSampleFree(driver: _, sample: usize) {
        free(&mut driver.nvml.gpm_samples, sample)
    }

    fn nvmlGpmMetricsGet(driver: _, query: Ptr<Query>) {
        let Query { version, count, samples } = query.get()?;
        require(version == 1, ARGUMENT_VERSION_MISMATCH)?;
        require((1..=METRIC_MAX).contains(&count), INVALID_ARGUMENT)?;
        let [busy, encoder, decoder, multiprocessors, memory] = busy(driver, samples)?;
        for metric in query.after::<Metric>().slice(count as usize)? {
            let (name, status, value) = match metric.id {
                1 => (c"GRAPHICS_UTIL", 0, 100.0 * busy),
                2 => (c"SM_UTIL", 0, 100.0 * multiprocessors),
                3 => (c"SM_OCCUPANCY", 0, 50.0 * multiprocessors),
                10 => (c"DRAM_BW_UTIL", 0, 100.0 * memory),
                30 => (c"NVDEC_0_UTIL", 0, 100.0 * decoder),
                166 => (c"NVENC_0_UTIL", 0, 100.0 * encoder),
                _ => (c"OTHER", NOT_SUPPORTED, 0.0),
            };
            (metric.status, metric.value) = (status, value);
            metric.info = [name.as_ptr(), name.as_ptr(), c"%".as_ptr()];
        }
        Ok(())
    }
}

export! { changing;
    fn nvmlGpmSampleGet(driver: _, handle: Handle, sample: usize) {
        take(driver, handle, None, sample)
    }

    fn nvmlGpmMigSampleGet(driver: _, handle: Handle, gpu_instance: u32, sample: usize) {
        take(driver, handle, Some(gpu_instance), sample)
    }
}

export! { on_device;
    fn nvmlGpmQueryDeviceSupport(device: _, handle: Handle, support: Ptr<[u32; 2]>) {
        let [version, _] = support.get()?;
        require(version == 1, ARGUMENT_VERSION_MISMATCH)?;
        support.put([version, device.hopper().into()])
    }
}
