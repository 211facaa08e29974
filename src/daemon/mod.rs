//! The running monitor: what connects the pure core to the workers, the jobs, files and stdout.

pub mod files;
mod log;
mod monitor;
mod naming;
mod output;
mod refusal;
pub mod rivals;
mod runtime;
mod screen;
mod settings;
mod start;
mod state;

pub use naming::Naming;
pub use refusal::refuse;
pub use runtime::Runtime;
pub use start::{stream, successor};
