//! The child processes that host a driver, so that its hangs, crashes and chatter stay there.

mod child;
mod fleet;

pub use child::serve;
pub use fleet::{Fleet, Heard};

use crate::backend::{Backend, Options};
use serde::{Deserialize, Serialize};

/// The first argument of a worker. It is no part of the command line that users see.
pub const FLAG: &str = "--worker";

/// What a worker is started for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Task {
    /// Load the back end, then answer each `Request`.
    Sample {
        backend: Backend,
        options: Options,
        /// Whether readings carry the time that each driver call took.
        trace: bool,
    },
    /// List the GPUs in the order of their ordinals.
    ListOrdinals(Backend),
}
