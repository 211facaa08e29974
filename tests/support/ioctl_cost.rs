//! Loads under which the kernel driver's ioctls are counted, in a pool on NVML 550, and the most
//! that the monitor may make under each.

#![allow(dead_code)]

use super::fake::{now, short_id};
use super::pool::{Monitor, PATIENCE, Pool};
use super::real_nvml::{self, Branch, Rates};
use std::time::Duration;

const MIB: u32 = 2000;

#[derive(Clone, Copy, PartialEq)]
pub enum Asker {
    Stock,
    Ours,
    /// `nvidia-smi pmon`, in a pool with no monitor.
    Pmon,
}

pub struct Scenario {
    world: &'static str,
    jobs: Jobs,
    /// The count begins this many seconds after the last of the first jobs has.
    wait: u64,
    /// At most this many minutes are counted.
    most_minutes: u64,
    /// One for each card.
    pub rows: &'static [Row],
}

#[derive(Clone, Copy)]
enum Jobs {
    /// So many at once, which outlast the count.
    Steady(usize),
    /// A minute each, back to back on GPU 0.
    Short,
}

#[derive(Debug)]
pub struct Row {
    pub title: &'static str,
    /// In ioctls a minute.
    pub most: f64,
    pub most_lists: Option<f64>,
}

const fn whole_gpu(title: &'static str, most: f64) -> Row {
    Row { title, most, most_lists: Some(20.0) }
}

pub const NO_JOB: Scenario = Scenario {
    world: "gpu 0",
    jobs: Jobs::Steady(0),
    wait: 30,
    most_minutes: 5,
    rows: &[whole_gpu("A GPU of a node with no job", 50.0)],
};

/// The minute around the job's age of one.
pub const YOUNG_JOB: Scenario = Scenario {
    world: "gpu 0\ngpu 1",
    jobs: Jobs::Steady(1),
    wait: 30,
    most_minutes: 1,
    rows: &[
        whole_gpu("A GPU with a job that is a minute old", 240.0),
        // While the node has a job, every GPU's memory is read each second.
        whole_gpu("A GPU that no job holds, beside that one", 110.0),
    ],
};

/// In a job's first half minute its compute and energy are read every 2 s.
pub const SHORT_JOBS: Scenario = Scenario {
    world: "gpu 0",
    jobs: Jobs::Short,
    wait: 30,
    most_minutes: 5,
    rows: &[whole_gpu("A GPU with jobs of a minute, back to back", 320.0)],
};

/// The minute around the job's age of six.
pub const OLD_JOB: Scenario = Scenario {
    world: "gpu 0",
    jobs: Jobs::Steady(1),
    wait: 330,
    most_minutes: 1,
    rows: &[whole_gpu("A GPU with a steady job, six minutes old", 140.0)],
};

/// The jobs stay under five minutes old, which is when they cost most.
pub const MIG: Scenario = Scenario {
    world: "gpu 0\nmig 0 7",
    jobs: Jobs::Steady(7),
    wait: 10,
    most_minutes: 4,
    rows: &[Row {
        title: "A card with seven busy MIG instances",
        most: 15_000.0,
        most_lists: None,
    }],
};

impl Row {
    pub fn is_met_by(&self, rates: Rates) -> bool {
        rates.all <= self.most && self.most_lists.is_none_or(|most| rates.lists <= most)
    }
}

impl Scenario {
    /// Counts for about so many minutes. Returns the rates for each row.
    pub fn run(&self, asker: Asker, minutes: u64) -> Vec<Rates> {
        let minutes = minutes.min(self.most_minutes);
        let pool = self.start(asker);
        let at_once = self.jobs.submit(&pool, minutes);
        (0..at_once).for_each(|job| _ = pool.wait_for_mark(&format!("job-{job}")));
        let from = now() + self.wait as f64;
        std::thread::sleep(Duration::from_secs(self.wait + 60 * minutes));
        let to = from + 60.0 * minutes as f64;
        self.jobs.check(&pool, at_once, asker);
        (0..self.rows.len() as u8).map(|n| real_nvml::ioctls(&pool.world, n, from, to)).collect()
    }

    fn start(&self, asker: Asker) -> Pool {
        let mut pool = Branch::R550.pool().world(self.world).default_intervals();
        if let Jobs::Short = self.jobs {
            pool = pool.config("NUM_CPUS = 1");
        }
        let pmon = "setsid --fork /pool/lib/nvidia-smi pmon >/pool/jobs/pmon 2>&1";
        match asker {
            Asker::Stock => pool.monitor(Monitor::Stock),
            Asker::Ours => pool.config_file("90-gpu-monitor.conf"),
            Asker::Pmon => pool.monitor(Monitor::None).before_start(pmon),
        }
        .start()
    }
}

impl Jobs {
    /// Returns how many run at once.
    fn submit(self, pool: &Pool, minutes: u64) -> usize {
        let (count, seconds, at_once) = match self {
            Self::Steady(count) => (count, 86_400, count),
            Self::Short => (minutes as usize + 2, 60, 1),
        };
        let script = |job| format!("gpu 0 0.6 {MIB}; mark job-{job}; hold {seconds}");
        if count > 0 {
            pool.submit_all(&Vec::from_iter((0..count).map(script)), "");
        }
        at_once
    }

    /// A count means something only if the load lasted, and our monitor did its work.
    fn check(self, pool: &Pool, at_once: usize, asker: Asker) {
        let all_are = |ads: &str, expression: &str, expected: &str| {
            let values = pool.query(ads).get(expression);
            assert!(!values.is_empty() && values.lines().all(|it| it == expected), "{values}");
        };
        pool.wait_until("the jobs to be running", PATIENCE, || {
            pool.query("condor_q -run").get("ProcId").lines().count() == at_once
        });
        if let Self::Short = self {
            all_are("condor_history", "AssignedGPUs", &short_id(0));
        }
        if asker != Asker::Ours {
            return;
        }
        assert_eq!(pool.slot_in_startd("slot1").get("GPUsMonitorStatus"), "ok");
        match self {
            Self::Short => all_are("condor_history", "GPUsMemoryUsage", &MIB.to_string()),
            Self::Steady(count) => {
                let has_memory =
                    |file: &&String| pool.read(file).contains(&format!("Usage = {MIB}"));
                assert_eq!(pool.update_files().iter().filter(has_memory).count(), count);
            }
        }
    }
}
