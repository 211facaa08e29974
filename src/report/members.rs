//! What HTCondor still has of a sweep, and so how far back its records must reach.

use super::history::Member;
use super::hours::Period;
use super::run::Run;
use super::sweep::Sweep;
use crate::model::UnixTime;
use std::collections::BTreeMap;

#[derive(Default)]
struct Cluster {
    /// Its jobs in the queue and the job history, and how many it was submitted with.
    found: usize,
    size: Option<usize>,
}

#[derive(Default)]
pub struct Members {
    /// By schedd and id.
    clusters: BTreeMap<(Option<String>, u64), Cluster>,
    /// `None` if nothing was found.
    pub first_submitted: Option<UnixTime>,
    /// Only if the report has a row for each job.
    pub sweep: Option<Sweep>,
}

impl Members {
    pub fn new(has_rows: bool) -> Self {
        Self { sweep: has_rows.then(Sweep::default), ..Self::default() }
    }

    fn cluster(&mut self, schedd: Option<&str>, id: u64, submitted: UnixTime) -> &mut Cluster {
        if self.first_submitted.is_none_or(|first| submitted < first) {
            self.first_submitted = Some(submitted);
        }
        self.clusters.entry((schedd.map(str::to_owned), id)).or_default()
    }

    pub fn add(&mut self, schedd: Option<&str>, member: Member) {
        let cluster = self.cluster(schedd, member.id.0, member.submitted);
        (cluster.found, cluster.size) = (cluster.found + 1, member.cluster_size);
        if let Some(sweep) = &mut self.sweep {
            sweep.add_member(schedd, member);
        }
    }

    /// The epoch history can have runs of clusters that have left the job history.
    pub fn add_run(&mut self, schedd: Option<&str>, run: &Run, period: &Period) {
        self.cluster(schedd, run.job.0, run.submitted);
        if let Some(sweep) = &mut self.sweep {
            sweep.add_run(schedd, run, period);
        }
    }

    /// Whether records that begin then can have lost any of it.
    pub fn may_lack_some(&self, records_begin: UnixTime) -> bool {
        let is_whole = |it: &Cluster| it.size.is_some_and(|size| it.found >= size);
        self.first_submitted
            .is_none_or(|first| first < records_begin && !self.clusters.values().all(is_whole))
    }

    /// How many of its jobs are in neither the queue nor the job history, as far as that is known.
    pub fn absent(&self) -> usize {
        self.clusters.values().map(|it| it.size.unwrap_or(0).saturating_sub(it.found)).sum()
    }
}
