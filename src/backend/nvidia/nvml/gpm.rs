//! GPU performance monitoring: the only source of compute activity, and of a MIG instance's usage.

use super::call::raw;
use crate::backend::Calls;
use crate::model::*;
use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper_sys::bindings::{
    self as sys, nvmlGpmMetricId_t_NVML_GPM_METRIC_DRAM_BW_UTIL as BANDWIDTH,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_GRAPHICS_UTIL as GRAPHICS,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_NVDEC_0_UTIL as FIRST_DECODER,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_NVDEC_7_UTIL as LAST_DECODER,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_NVENC_0_UTIL as FIRST_ENCODER,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_NVENC_3_UTIL as LAST_ENCODER,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_SM_UTIL as MULTIPROCESSORS,
};
use std::mem::zeroed;
use std::time::Duration;

/// GPM rejects samples that are 100 ms apart or closer.
const GPM_GAP: Duration = Duration::from_millis(150);

#[derive(Default)]
pub struct GpmReader {
    newest: Option<(GpmSample, BootTime)>,
    before: Option<GpmSample>,
}

impl GpmReader {
    /// Takes a sample of a card, or of one of its GPU instances. Returns the length of the stretch
    /// that it ends, if there was one before it.
    pub fn sample(
        &mut self,
        card: &Device<'static>,
        instance: Option<u32>,
        calls: &mut Calls,
    ) -> Probe<Option<Duration>> {
        if self.newest.as_ref().is_some_and(|(_, at)| calls.now().since(*at) < GPM_GAP) {
            return Ok(None);
        }
        let older = self.newest.take();
        self.before = None;
        let name = if instance.is_some() { "nvmlGpmMigSampleGet" } else { "nvmlGpmSampleGet" };
        let newer = calls.nvml(name, || GpmSample::take(card, instance))?;
        let (_, now) = self.newest.insert((newer, calls.now()));
        let Some((older, then)) = older else { return Ok(None) };
        self.before = Some(older);
        Ok(Some(now.since(then)))
    }

    /// A GPU instance's usage since the last time.
    pub fn instance_rate(
        &mut self,
        parent: &Device<'static>,
        id: Option<u32>,
        calls: &mut Calls,
    ) -> Probe<Option<Rate>> {
        let unsupported = |text: &str| Fault::new(FaultKind::Unsupported, text);
        let id = id.ok_or_else(|| unsupported("the driver does not name this GPU instance"))?;
        let covers = self.sample(parent, Some(id), calls).map_err(|fault| match fault.kind {
            FaultKind::Unsupported => unsupported("MIG usage needs GPM, on Hopper or later"),
            _ => fault,
        })?;
        let (Some(covers), Some((older, newer))) = (covers, self.stretch()) else {
            return Ok(None);
        };
        let percent = calls
            .nvml("nvmlGpmMetricsGet", || older.percent_until(newer, [GRAPHICS])?.remove(0))?;
        if !percent.is_finite() {
            return Err(Fault::new(FaultKind::Other, "nvmlGpmMetricsGet: not a number"));
        }
        Ok(Some(Rate { percent, covers, source: Source::Gpm }))
    }

    /// The two ends of the stretch that was last read.
    fn stretch(&self) -> Option<(&GpmSample, &GpmSample)> {
        Some((self.before.as_ref()?, &self.newest.as_ref()?.0))
    }

    /// How full the device was in that stretch, whose length is `covers`.
    pub fn fullness(&self, covers: Duration, calls: &mut Calls) -> Option<Fullness> {
        let (older, newer) = self.stretch()?;
        let query = || older.percent_until(newer, [MULTIPROCESSORS, BANDWIDTH]);
        let metrics = calls.nvml("nvmlGpmMetricsGet", query).ok()?;
        let mut values = metrics.into_iter().map(|it| it.ok().filter(|value| value.is_finite()));
        Some(Fullness { compute: values.next()?, bandwidth: values.next()?, covers })
    }

    /// Whether a video engine worked in the stretch that was last read.
    pub fn has_video(&self, calls: &mut Calls) -> bool {
        let Some((older, newer)) = self.stretch() else { return false };
        // A driver that does not know the encoders' metrics may refuse a whole query that has them.
        [FIRST_DECODER..=LAST_DECODER, FIRST_ENCODER..=LAST_ENCODER].into_iter().any(|ids| {
            let engines = calls.nvml("nvmlGpmMetricsGet", || older.percent_until(newer, ids));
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

    fn take(parent: &Device<'static>, instance: Option<u32>) -> Result<Self, NvmlError> {
        let mut sample = std::ptr::null_mut();
        // SAFETY: `sample` outlives the call.
        unsafe { raw!(parent, nvmlGpmSampleAlloc(&mut sample)) }?;
        let owned = Self { nvml: parent.nvml(), sample };
        // SAFETY: the handle is live, and the sample was just allocated.
        unsafe {
            match instance {
                Some(id) => raw!(parent, nvmlGpmMigSampleGet(parent.handle(), id, sample)),
                None => raw!(parent, nvmlGpmSampleGet(parent.handle(), sample)),
            }
        }?;
        Ok(owned)
    }

    /// Each metric's percentage between the two samples.
    fn percent_until(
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
