//! The signs of work other than utilization, which says only that some kernel was there.
//!
//! No real GPU has informed these thresholds, so each leans toward calling a device at work.

use super::span::Span;
use super::window::Slice;
use crate::model::ComputeAndBandwidth;
use crate::tuning::sharing::SPINNING_COMPUTE_PERCENT;
use serde::{Deserialize, Serialize};

/// A sample is full from this part on. Any real work by short kernels leaves wider gaps.
const FULL: f64 = 0.99;
/// As a part of the card's limit. A card that has a context and no work draws up to about a third.
const LOW_POWER: f64 = 0.4;
/// A kernel of one thread keeps about 0.5% of the multiprocessors active, so this is none at all.
const NO_ACTIVITY_PERCENT: f64 = 0.01;
/// A kernel that waits reads a flag over and over, which takes less than this of the bandwidth and
/// the tensor cores, and this of all links.
const SPINNING_REST_PERCENT: f64 = 0.5;
const SPINNING_MIB_PER_SECOND: f64 = 100.0;
/// From this much compute on, a device is plainly at work.
const WORKING_COMPUTE_PERCENT: f64 = 2.0 * SPINNING_COMPUTE_PERCENT;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Effort {
    Nothing,
    /// A few multiprocessors are active, and no data moves.
    Spinning,
    /// It may be real work.
    Slight,
    Working,
}

pub fn is_full(span: Span) -> bool {
    span.fraction() >= Some(FULL)
}

impl Slice {
    /// Whether it has samples, and they say that the device was busy all the time.
    pub fn reads_full(&self) -> bool {
        self.samples.start().is_some() && self.samples.iter().all(|(_, span)| is_full(span))
    }

    pub fn has_low_power(&self) -> bool {
        self.power.is_some_and(|part| part.high < LOW_POWER)
    }

    /// The same, unless a lowered limit is the cause.
    pub fn may_have_low_power(&self) -> bool {
        self.power.is_some_and(|part| part.low < LOW_POWER)
    }

    /// Whether the signs that the device has, with or without compute, were read and show no work.
    pub fn shows_no_work(&self) -> bool {
        match self.compute_and_bandwidth {
            Some(ComputeAndBandwidth { compute: None, bandwidth: Some(percent), .. }) => {
                self.has_low_power() && (0.0..NO_ACTIVITY_PERCENT).contains(&percent)
            }
            _ => self.effort() == Some(Effort::Nothing),
        }
    }

    /// That of the stretch which its compute covers. `None` if a sign is lacking.
    pub fn effort(&self) -> Option<Effort> {
        let ComputeAndBandwidth { compute, bandwidth, tensor, traffic, .. } =
            self.compute_and_bandwidth?;
        let is_sound = |percent: &f64| *percent >= 0.0;
        let (compute, bandwidth) = (compute.filter(is_sound)?, bandwidth.filter(is_sound)?);
        let rest = bandwidth.max(tensor.unwrap_or(0.0));
        let is_quiet = self.power?.high < LOW_POWER
            && rest < SPINNING_REST_PERCENT
            && traffic.iter().flatten().sum::<f64>() < SPINNING_MIB_PER_SECOND;
        Some(match compute {
            WORKING_COMPUTE_PERCENT.. => Effort::Working,
            _ if is_quiet && compute.max(rest) < NO_ACTIVITY_PERCENT => Effort::Nothing,
            ..SPINNING_COMPUTE_PERCENT if is_quiet => Effort::Spinning,
            _ => Effort::Slight,
        })
    }
}
