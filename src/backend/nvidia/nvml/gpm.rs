//! GPU performance monitoring: the only source of compute activity, and of a MIG instance's usage.

use super::call::raw;
use crate::backend::Calls;
use crate::model::*;
use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper_sys::bindings::{
    self as sys, nvmlGpmMetricId_t_NVML_GPM_METRIC_ANY_TENSOR_UTIL as TENSOR,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_DRAM_BW_UTIL as BANDWIDTH,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_GRAPHICS_UTIL as GRAPHICS,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_NVDEC_0_UTIL as FIRST_DECODER,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_NVDEC_7_UTIL as LAST_DECODER,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_NVENC_0_UTIL as FIRST_ENCODER,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_NVENC_3_UTIL as LAST_ENCODER,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC as NVLINK_RECEIVED,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC as NVLINK_SENT,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_PCIE_RX_PER_SEC as PCIE_RECEIVED,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_PCIE_TX_PER_SEC as PCIE_SENT,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_SM_UTIL as MULTIPROCESSORS,
};
use std::mem::zeroed;
use std::time::Duration;

/// GPM rejects samples that are 100 ms apart or closer.
const GPM_GAP: Duration = Duration::from_millis(150);
/// No link carries this many MiB/s. A counter that has wrapped can seem to.
const MOST_TRAFFIC: f64 = 1e8;

#[derive(Default)]
pub struct GpmReader {
    /// Two samples take turns. Taking one of a MIG instance costs the driver 50 times as much if it
    /// has not been used for that instance before.
    older: Option<GpmSample>,
    newer: Option<GpmSample>,
    /// When the newer one was taken, and the length of the stretch that the last try has added.
    taken_at: Option<BootTime>,
    covers: Option<Duration>,
}

impl GpmReader {
    /// Takes a sample of a card, or of one of its GPU instances.
    pub fn sample(
        &mut self,
        card: &Device<'static>,
        instance: Option<u32>,
        calls: &mut Calls,
    ) -> Probe<()> {
        self.covers = None;
        if self.taken_at.is_some_and(|at| calls.now().since(at) < GPM_GAP) {
            return Ok(());
        }
        let then = self.taken_at.take();
        std::mem::swap(&mut self.older, &mut self.newer);
        let name = if instance.is_some() { "nvmlGpmMigSampleGet" } else { "nvmlGpmSampleGet" };
        calls.nvml(name, || {
            let sample = self.newer.take().map_or_else(|| GpmSample::new(card), Ok)?;
            self.newer.insert(sample).take(card, instance)
        })?;
        let now = *self.taken_at.insert(calls.now());
        self.covers = then.map(|then| now.since(then));
        Ok(())
    }

    /// A GPU instance's usage since the last time.
    pub fn instance_activity(
        &mut self,
        parent: &Device<'static>,
        id: Option<u32>,
        calls: &mut Calls,
    ) -> Probe<Activity> {
        let unsupported = |text: &str| Fault::new(FaultKind::Unsupported, text);
        let id = id.ok_or_else(|| unsupported("the driver does not name this GPU instance"))?;
        self.sample(parent, Some(id), calls).map_err(|fault| match fault.kind {
            FaultKind::Unsupported => unsupported("MIG usage needs GPM, on Hopper or later"),
            _ => fault,
        })?;
        let at = calls.now();
        let (Some(covers), Some((older, newer))) = (self.covers, self.stretch()) else {
            return Ok(Activity { at, ring: None, rate: None });
        };
        let query = || older.means_until(newer, [GRAPHICS]);
        let percent = calls.nvml("nvmlGpmMetricsGet", query)?.remove(0).ok();
        let percent = percent.filter(|percent| percent.is_finite()).ok_or_else(|| {
            unsupported("the driver gives no graphics activity for this MIG instance")
        })?;
        Ok(Activity { at, ring: None, rate: Some(Rate { percent, covers, source: Source::Gpm }) })
    }

    /// The two ends of the stretch that was last read.
    fn stretch(&self) -> Option<(&GpmSample, &GpmSample)> {
        self.covers.and(self.older.as_ref().zip(self.newer.as_ref()))
    }

    /// How full the device was in that stretch.
    pub fn compute_and_bandwidth(&self, calls: &mut Calls) -> Option<ComputeAndBandwidth> {
        let ((older, newer), covers, at) = (self.stretch()?, self.covers?, self.taken_at?);
        let traffic = [PCIE_SENT, PCIE_RECEIVED, NVLINK_SENT, NVLINK_RECEIVED];
        let ids = [MULTIPROCESSORS, BANDWIDTH, TENSOR].into_iter().chain(traffic);
        let metrics = calls.nvml("nvmlGpmMetricsGet", || older.means_until(newer, ids)).ok()?;
        let mut values = metrics.into_iter().map(|it| it.ok().filter(|value| value.is_finite()));
        let (compute, bandwidth, tensor) = (values.next()?, values.next()?, values.next()?);
        let traffic =
            traffic.map(|_| values.next()?.filter(|mib| (0.0..MOST_TRAFFIC).contains(mib)));
        Some(ComputeAndBandwidth { compute, bandwidth, tensor, traffic, covers, at })
    }

    /// Whether a video engine worked in the stretch that was last read.
    pub fn has_video(&self, calls: &mut Calls) -> bool {
        let Some((older, newer)) = self.stretch() else { return false };
        // A driver that does not know the encoders' metrics may refuse a whole query that has them.
        [FIRST_DECODER..=LAST_DECODER, FIRST_ENCODER..=LAST_ENCODER].into_iter().any(|ids| {
            let engines = calls.nvml("nvmlGpmMetricsGet", || older.means_until(newer, ids));
            engines.into_iter().flatten().flatten().any(|percent| percent >= 1.0)
        })
    }
}

/// A snapshot of a device's counters, in memory that NVML owns.
struct GpmSample {
    nvml: &'static nvml_wrapper::Nvml,
    sample: sys::nvmlGpmSample_t,
}

impl GpmSample {
    fn nvml(&self) -> &nvml_wrapper::Nvml {
        self.nvml
    }

    fn new(card: &Device<'static>) -> Result<Self, NvmlError> {
        let mut sample = std::ptr::null_mut();
        // SAFETY: `sample` outlives the call.
        unsafe { raw!(card, nvmlGpmSampleAlloc(&mut sample)) }?;
        Ok(Self { nvml: card.nvml(), sample })
    }

    fn take(&mut self, card: &Device, instance: Option<u32>) -> Result<(), NvmlError> {
        // SAFETY: the handle is live, and the sample is allocated.
        unsafe {
            match instance {
                Some(id) => raw!(card, nvmlGpmMigSampleGet(card.handle(), id, self.sample)),
                None => raw!(card, nvmlGpmSampleGet(card.handle(), self.sample)),
            }
        }
    }

    /// Each metric's mean between the two samples.
    fn means_until(
        &self,
        newer: &Self,
        ids: impl IntoIterator<Item = sys::nvmlGpmMetricId_t>,
    ) -> Result<Vec<Result<f64, NvmlError>>, NvmlError> {
        // SAFETY: the struct holds only numbers and raw pointers, for which zero is valid.
        let mut query: sys::nvmlGpmMetricsGet_t = unsafe { zeroed() };
        query.version = sys::NVML_GPM_METRICS_GET_VERSION;
        (query.sample1, query.sample2) = (self.sample, newer.sample);
        for (metric, id) in query.metrics.iter_mut().zip(ids) {
            metric.metricId = id;
            query.numMetrics += 1;
        }
        let count = query.numMetrics as usize;
        // SAFETY: both samples are allocated and filled, and the count is within the array.
        unsafe { raw!(self, nvmlGpmMetricsGet(&mut query)) }?;
        let metrics = query.metrics[..count].iter();
        Ok(metrics.map(|metric| nvml_try(metric.nvmlReturn).map(|()| metric.value)).collect())
    }
}

impl Drop for GpmSample {
    fn drop(&mut self) {
        // SAFETY: NVML allocated the sample, and nothing else frees it.
        let _ = unsafe { raw!(self, nvmlGpmSampleFree(self.sample)) };
    }
}
