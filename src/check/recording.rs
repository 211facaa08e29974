//! The file that `-save` writes: one JSON value a line, the header first. The replay test shares
//! this file, and must go on reading every version that was released.

use super::truth::Phase;
use crate::model::{CardReading, DeviceId, Identity};
use serde::{Deserialize, Serialize};
use std::io::{self, BufWriter, Write};

pub const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Line {
    Recording {
        version: u32,
        card: Identity,
        /// The card, or one of its MIG instances.
        device: DeviceId,
        /// What the check printed of the driver and the GPU.
        facts: Vec<(String, String)>,
    },
    Phase(Phase),
    /// As the worker sent it, but for the times of its calls.
    Reading(CardReading),
}

pub struct Recording(pub Vec<Line>);

impl Recording {
    pub fn write(&self, to: impl Write) -> io::Result<()> {
        let mut to = BufWriter::new(to);
        for line in &self.0 {
            writeln!(to, "{}", serde_json::to_string(line)?)?;
        }
        to.flush()
    }
}
