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
    /// The GPU instance's index, and its MIG generation.
    group: Option<u8>,
    generation: Option<u8>,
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
/// What a full link carries in a second.
const LINK_MIB: f64 = 50_000.0;

fn take(driver: &mut Driver, handle: Handle, gpu_instance: Option<u32>, sample: usize) -> Status {
    let device = driver.device(handle)?;
    require(gpu_instance.is_none() || device.place.instance.is_none(), INVALID_ARGUMENT)?;
    require(device.hopper(), NOT_SUPPORTED)?;
    require(device.gpu.keys.gpm != "denied", NO_PERMISSION)?;
    let (gpu, time) = (device.place.gpu, driver.now);
    let group = gpu_instance.map(|id| (id as u8).wrapping_sub(1));
    let mig = device.gpu.mig.as_ref();
    let exists = group.is_none_or(|it| mig.is_some_and(|mig| usize::from(it) < mig.activity.len()));
    let generation = group.and(mig).map(|mig| mig.generation);
    require(exists, INVALID_ARGUMENT)?;
    *look_up(&mut driver.nvml.gpm_samples, sample)? =
        Some(Reading { gpu, group, generation, time });
    Ok(())
}

/// How busy the GPU, its video encoder, its decoder and each of `PARTS` were.
fn busy(driver: &Driver, first: Reading, second: Reading) -> Status<[f64; 10]> {
    let (from, to, group) = (first.time, second.time, first.group);
    require((to - from).abs() > SECOND / 10, INVALID_ARGUMENT)?;
    let gpu = driver.gpu(first.gpu)?.gpu;
    let mig = gpu.mig.as_ref().filter(|mig| Some(mig.generation) == first.generation);
    let activity = group.map_or(Some(&gpu.activity), |it| mig?.activity.get(usize::from(it)));
    let is_pair = from < to && (first.gpu, group) == (second.gpu, second.group);
    // NVML does not check that the counters belong together, and their difference wraps around.
    let Some(activity) = activity.filter(|_| is_pair) else {
        return Ok([1.0; 10]);
    };
    let video = |engine| gpu.video(engine, group, from, to);
    let mut busy = std::array::from_fn(|index| match index {
        0 => activity.mean(from, to),
        1 | 2 => video(index - 1),
        _ => gpu.fullness(index - 3, group, from, to),
    });
    match gpu.keys.gpm {
        "nan" => busy.fill(f64::NAN),
        "no-graphics" if group.is_some() => busy[0] = f64::NAN,
        "over" => busy = busy.map(|busy| busy * 1.01),
        _ => {}
    }
    Ok(busy)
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
        let [first, second] = samples.map(|it| look_up(&mut driver.nvml.gpm_samples, it).copied());
        let mut metrics = query.after::<Metric>();
        let metrics = metrics.slice(count as usize)?;
        let (Some(first), Some(second)) = (first?, second?) else {
            metrics.iter_mut().for_each(|metric| metric.status = UNINITIALIZED);
            return Ok(());
        };
        let [busy, encoder, decoder, multiprocessors, memory, tensor, links @ ..] = busy(driver, first, second)?;
        // The links are the whole card's.
        let link = if first.group.is_some() { NOT_SUPPORTED } else { 0 };
        for metric in metrics {
            let (name, status, value) = match metric.id {
                1 => (c"GRAPHICS_UTIL", 0, 100.0 * busy),
                2 => (c"SM_UTIL", 0, 100.0 * multiprocessors),
                3 => (c"SM_OCCUPANCY", 0, 50.0 * multiprocessors),
                5 => (c"ANY_TENSOR_UTIL", 0, 100.0 * tensor),
                20 => (c"PCIE_TX_PER_SEC", link, LINK_MIB * links[0]),
                21 => (c"PCIE_RX_PER_SEC", link, LINK_MIB * links[1]),
                60 => (c"NVLINK_TOTAL_RX_PER_SEC", link, LINK_MIB * links[2]),
                61 => (c"NVLINK_TOTAL_TX_PER_SEC", link, LINK_MIB * links[3]),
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
