//! A process that asks NVML whom each single sample names, as the check sees it.
//!
//! The monitor's own readings span several samples, and NVML divides by those that name anybody.
//! So they hide what this is to find out.

#[allow(unsafe_code)]
mod watch;

pub use watch::serve;

use crate::check::child::Child;
use crate::check::recording::NamedSample;
use crate::model::DeviceId;
use anyhow::{Result, anyhow};

/// The one argument that makes this program the witness.
pub const FLAG: &str = "--internal-witness";

/// The check goes on without it if it fails.
pub struct Witness {
    child: Result<Child>,
    pub samples: Vec<NamedSample>,
}

impl Witness {
    pub fn start(card: &DeviceId) -> Self {
        let child = Child::start("the reader of samples", FLAG, &[]);
        Self { child: child.and_then(|it| it.order(card).map(|()| it)), samples: Vec::new() }
    }

    /// Takes what it has said since the last time.
    pub fn listen(&mut self) {
        while let Ok(child) = &mut self.child {
            match child.answer() {
                Ok(None) => return,
                Ok(Some(Ok(sample))) => self.samples.push(sample),
                Ok(Some(Err(fault))) => self.child = Err(anyhow!("{fault}")),
                Err(error) => self.child = Err(error),
            }
        }
    }

    /// Why it has ended.
    pub fn failure(&self) -> Option<String> {
        self.child.as_ref().err().map(ToString::to_string)
    }
}
