//! Whose jobs to look for, and which of them HTCondor knows.

use super::job_ad::{basics, may_be_a_dag};
use super::schedd::Schedd;
use crate::htcondor::Ad;
use crate::model::UnixTime;
use crate::report::run::JobId;
use anyhow::Result;

#[derive(Clone, Copy)]
pub enum Scope<'a> {
    Everybody,
    /// With or without a domain.
    User(&'a str),
    /// With the nodes of the DAG that has this id. The batch id leads to those of its sub-DAGs.
    Cluster(u64),
    Batch(&'a str),
}

/// A job in the queue or the job history, with or without a GPU.
pub struct Member {
    pub id: JobId,
    pub owner: String,
    pub status: &'static str,
    pub dag_node: Option<String>,
    pub submitted: UnixTime,
    /// Whether it has asked for a GPU, and has not run.
    pub awaits_a_gpu: bool,
    /// How many jobs were submitted with it. A DAG's number of nodes is unknown.
    pub cluster_size: Option<usize>,
}

impl Scope<'_> {
    pub fn constraint(self) -> String {
        match self {
            Scope::Everybody => "true".to_owned(),
            Scope::User(name) => format!("(Owner =?= \"{name}\" || User =?= \"{name}\")"),
            Scope::Cluster(id) => {
                format!("(ClusterId == {id} || DAGManJobId =?= {id} || JobBatchId =?= \"{id}.0\")")
            }
            Scope::Batch(name) => format!("JobBatchName =?= \"{name}\""),
        }
    }

    /// Whether the queue or a history has any such job.
    pub fn is_known(self, schedd: &Schedd) -> Result<bool> {
        let (constraint, mut is_known) = (self.constraint(), false);
        let one = ["-constraint", &constraint, "-limit", "1"];
        schedd.queue(&one, &["ClusterId"], |_| is_known = true)?;
        for history in [&[][..], &["-epochs"]] {
            if !is_known {
                schedd.history(&[history, &one].concat(), &["ClusterId"], |_| is_known = true)?;
            }
        }
        Ok(is_known)
    }

    /// A job that ends meanwhile comes twice, the second time as it has ended.
    pub fn each_member(self, schedd: &Schedd, mut take: impl FnMut(Member)) -> Result<()> {
        let names = [
            "ClusterId",
            "ProcId",
            "Owner",
            "User",
            "JobStatus",
            "DAGNodeName",
            "QDate",
            "RequestGPUs",
            "JobCurrentStartDate",
            "TotalSubmitProcs",
            "JobUniverse",
        ];
        let mut take = |ad: &Ad| member(ad).into_iter().for_each(&mut take);
        let arguments = ["-constraint", &self.constraint()];
        schedd.queue(&arguments, &names, &mut take)?;
        schedd.history(&arguments, &names, &mut take).map(drop)
    }
}

fn member(ad: &Ad) -> Option<Member> {
    let (id, owner, status) = basics(ad)?;
    Some(Member {
        id,
        owner,
        status,
        dag_node: ad.text("DAGNodeName"),
        submitted: UnixTime::from_seconds(ad.number("QDate", f64::MAX).unwrap_or(0.0)),
        awaits_a_gpu: ad.value("RequestGPUs").is_some_and(|gpus| gpus != "0")
            && ad.value("JobCurrentStartDate").is_none(),
        cluster_size: ad
            .number("TotalSubmitProcs", f64::MAX)
            .filter(|_| !may_be_a_dag(ad))
            .map(|size| size as usize),
    })
}
