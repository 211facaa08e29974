//! One run of a job, as HTCondor has recorded it.

use crate::model::{Attribution, UnixTime, Usages};
use serde::Serialize;

/// The cluster and the process.
pub type JobId = (u64, u64);

pub fn id_text((cluster, process): JobId) -> String {
    format!("{cluster}.{process}")
}

/// A GPU with a lower average has done no work. Making a context alone can come near this.
pub const NO_WORK: f64 = 0.005;

/// The serialized field names are the JSON output.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Run {
    #[serde(skip)]
    pub job: JobId,
    #[serde(skip)]
    pub owner: String,
    /// Its accounting group, its project, and its GPUs' model where its record has that.
    #[serde(skip)]
    pub group: Option<String>,
    #[serde(skip)]
    pub project: Option<String>,
    #[serde(skip)]
    pub model: Option<String>,
    #[serde(skip)]
    pub submitted: UnixTime,
    /// From 1.
    pub number: u32,
    pub start: UnixTime,
    pub seconds: f64,
    pub host: Option<String>,
    #[serde(flatten)]
    pub ending: Ending,
    /// The ids of its GPUs, each once.
    pub gpus: Vec<String>,
    /// How many GPUs its slot had. Shares of one GPU count as one each.
    pub gpu_count: u32,
    /// How many it asked for. A slot that an earlier job has left can have more.
    pub requested_gpus: Option<u32>,
    /// How many such slots it ran in. Only a parallel job has more than one.
    pub nodes: u32,
    /// How many whole GPUs they all came to.
    pub held_gpus: f64,
    /// If not, they are taken to be whole GPUs.
    #[serde(skip)]
    pub knows_its_share: bool,
    /// Its `gpus_minimum_memory`.
    pub minimum_memory_mib: Option<u64>,
    #[serde(flatten)]
    pub figures: Figures,
    /// `None` for a job's first run.
    #[serde(skip)]
    pub earlier: Option<Earlier>,
}

/// What a run's record says of all the job's runs before it.
#[derive(Clone, Copy, Debug)]
pub struct Earlier {
    pub seconds: f64,
    pub first_start: UnixTime,
    /// It has no length if that is unknown.
    pub last: Stretch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(tag = "ending", rename_all = "lowercase")]
pub enum Ending {
    Running,
    Exited {
        exit_code: i64,
    },
    Killed {
        signal: Option<i64>,
    },
    Evicted,
    Held,
    Removed,
    #[default]
    Unknown,
}

/// What the monitor has put into a run's record.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Figures {
    /// `None` if there is no figure at all.
    pub attribution: Option<Attribution>,
    pub average_usage: Option<f64>,
    pub per_device_usage: Option<Usages>,
    pub timeline_usage: Option<Usages>,
    pub compute_usage: Option<f64>,
    pub bandwidth_usage: Option<f64>,
    pub tensor_usage: Option<f64>,
    /// How much of the average is from a stall that the job has not recovered from.
    pub stalled_usage: Option<f64>,
    pub memory_mib: Option<u64>,
    pub memory_total_mib: Option<u64>,
    pub energy_kwh: Option<f64>,
    /// How much of the run they are from, if that is too little to stand for all of it.
    pub measured_seconds: Option<f64>,
    /// The same, unless the job runs and they are merely old.
    #[serde(skip)]
    pub is_cut_short: bool,
    /// The age of the run to which they reach, where they say so.
    #[serde(skip)]
    pub reach: Option<f64>,
    /// Only a running job has these four. The last is when its slot got the figures.
    pub recent_usage: Option<f64>,
    pub idle_seconds: Option<f64>,
    pub stalled_seconds: Option<f64>,
    pub updated: Option<UnixTime>,
}

/// Some run time, and when it began.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub start: UnixTime,
    pub seconds: f64,
}

impl Stretch {
    pub fn end(self) -> UnixTime {
        UnixTime::from_seconds(self.start.seconds() + self.seconds)
    }
}

impl Run {
    /// Tells it from every other run.
    pub fn key(&self) -> (JobId, i64) {
        (self.job, self.start.whole_seconds())
    }

    pub fn stretch(&self) -> Stretch {
        Stretch { start: self.start, seconds: self.seconds }
    }

    /// The length of this run and all before it.
    pub fn seconds_with_earlier(&self) -> f64 {
        self.seconds + self.earlier.map_or(0.0, |earlier| earlier.seconds)
    }

    /// How many of its slot's GPUs its owner answers for: those that it asked for, or all that it
    /// may have worked on if they are more. The rest are the pool's surplus.
    pub fn owed_count(&self) -> u32 {
        let Some(asked) = self.requested_gpus.filter(|asked| *asked < self.gpu_count) else {
            return self.gpu_count;
        };
        // The work on a divided GPU may all be the neighbours'.
        if self.own_figures().is_none() && self.share() < 1.0 {
            return asked;
        }
        let each = self.held_gpus / f64::from(self.gpu_count) / f64::from(self.nodes);
        let by_sum = self.figures.average_usage.map_or(0.0, |it| ((it - NO_WORK) / each).ceil());
        let listed = self.figures.per_device_usage.iter().flatten();
        let by_list = listed.filter(|usage| **usage >= Some(NO_WORK)).count() as u32;
        by_list.max(by_sum as u32).clamp(asked, self.gpu_count)
    }

    /// The same in whole GPUs, on all its nodes.
    pub fn owed_gpus(&self) -> f64 {
        match self.owed_count() {
            count if count == self.gpu_count => self.held_gpus,
            count => self.held_gpus * f64::from(count) / f64::from(self.gpu_count),
        }
    }

    /// Its figures, if they are its own.
    pub fn own_figures(&self) -> Option<&Figures> {
        Some(&self.figures).filter(|figures| figures.attribution == Some(Attribution::Job))
    }

    /// The part of each of its GPUs that it held, up to 1.
    pub fn share(&self) -> f64 {
        (self.held_gpus / (self.devices() as f64 * f64::from(self.nodes))).min(1.0)
    }

    /// How many different GPUs it was on, each of which it could keep fully busy.
    pub fn devices(&self) -> usize {
        let listed = self.figures.per_device_usage.as_ref().map(Vec::len);
        let named = Some(self.gpus.len()).filter(|count| *count > 0);
        listed.or(named).unwrap_or(self.gpu_count as usize).max(1)
    }
}

/// A timeline of the first `covered` part of a run, as one of the whole run.
pub fn timeline_of_whole_run(parts: &Usages, covered: f64) -> Option<Usages> {
    if covered == 1.0 {
        return Some(parts.clone());
    }
    let count = parts.len() as f64;
    let part = |index: usize| {
        // Where it begins and ends, counted in the old parts.
        let [from, to] = [index, index + 1].map(|edge| edge as f64 / covered);
        let overlap = |old: usize| to.min(old as f64 + 1.0) - from.max(old as f64);
        let weighted = parts.iter().enumerate().map(|(old, usage)| (overlap(old), *usage));
        let busy =
            weighted.filter(|(weight, _)| *weight > 0.0).map(|(it, usage)| Some(it * usage?));
        let usage = busy.sum::<Option<f64>>()? / (to.min(count) - from);
        ((from + to) / 2.0 < count).then(|| (usage * 100.0).round() / 100.0)
    };
    Some(Usages::from_iter((0..parts.len()).map(part))).filter(|it| it.iter().any(Option::is_some))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeline_keeps_its_times_and_the_rest_of_the_run_is_unknown() {
        let parts = [Some(0.0), Some(0.2), Some(1.0), Some(1.0), None, Some(0.5)].to_vec();
        assert_eq!(timeline_of_whole_run(&parts, 1.0).unwrap(), parts);
        let half = timeline_of_whole_run(&parts, 0.5).unwrap();
        assert_eq!(half, [Some(0.1), Some(1.0), None, None, None, None]);
        assert_eq!([0.0, 0.05].map(|it| timeline_of_whole_run(&parts, it)), [None, None]);
    }
}
