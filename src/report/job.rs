//! One job, as `-report` shows it.

use super::advice::Advice;
use super::run::Run;
use serde::Serialize;

/// One job with all its runs. The serialized field names are the JSON output.
#[derive(Debug, Serialize)]
pub struct Job {
    pub job_id: String,
    pub owner: String,
    pub status: &'static str,
    /// Why it is held, or last was.
    pub hold_reason: Option<String>,
    #[serde(skip)]
    pub may_be_a_dag: bool,
    /// The runs that HTCondor has a record of, oldest first.
    pub runs: Vec<Run>,
    /// The length of those that it has none of.
    pub unrecorded_seconds: Option<f64>,
    pub advice: Vec<Advice>,
    /// What the reader should know about where the figures come from.
    pub notes: Vec<String>,
}
