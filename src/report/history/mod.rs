//! Jobs' runs, from the tools of an access point.

mod job_ad;
mod one_job;
mod runs;
mod schedd;
mod scope;

pub use one_job::job;
pub use runs::{Coverage, each_run};
pub use schedd::Schedd;
pub use scope::{Member, Scope};
