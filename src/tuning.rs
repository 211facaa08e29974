//! The constants that several files share, or that are bound to one another. Any other stands
//! beside its only user.

use std::time::Duration;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// When GPUs are read.
pub mod polling {
    use super::*;

    /// The time between polls, unless reports come faster. Memory has no high-water mark, so this
    /// is also the shortest spike that is sure to be seen.
    pub const NORMAL_POLL: Duration = seconds(1);
    /// Memory is read between other calls once a normal poll is this late in getting to it.
    pub const LOOK_LATE_BY: Duration = millis(20);
    /// At rest, devices whose looks fall due within this time are looked at in one waking.
    pub const LOOK_TOGETHER: Duration = millis(100);
    /// The time between polls of a card on which nothing changes. The worker still checks for
    /// changes at the normal pace, unless the node has neither a job nor a GPU process.
    pub const RESTING_POLL: Duration = seconds(5);
    /// After a change, polls keep the normal pace for this long, since more changes tend to follow.
    pub const NO_REST_AFTER_CHANGE: Duration = seconds(10);
    /// A move in utilization of this many points is a change, and a job that works this far from
    /// its average keeps its card from resting. Below it, waiting for a resting poll costs a job's
    /// record at most a second's work.
    pub const NOTABLE_PERCENT: u32 = 20;
    /// Tight polling can raise an idle card's power, so quick polls last only this long.
    pub const QUICK_POLLS_FOR: Duration = seconds(5);
    /// However small a sample ring is, it is not read more often than this.
    pub const FASTEST_POLL: Duration = millis(50);

    /// A job is young for this long. A few seconds weigh much in its figures, so its card does not
    /// rest, and the state file is saved more often.
    pub const YOUNG_JOB: Duration = seconds(300);
    /// Energy is a slow call, made this often.
    pub const ENERGY_EVERY: Duration = seconds(10);
    /// ECC counts, row remapping, the recovery action, power limits and the layout of MIG instances
    /// are slow calls, and change rarely.
    pub const HEALTH_EVERY: Duration = seconds(30);
    /// Temperature and throttling are read before each report that shows them, and no more
    /// often than this.
    pub const SENSORS_EVERY: Duration = seconds(2);
    /// The video engines are looked at this often, and only where a job might otherwise seem idle.
    pub const VIDEO_EVERY: Duration = seconds(3);
}

/// `-once` and `-diagnose`, where somebody is waiting.
pub mod once {
    use super::*;

    /// Several polls must fit into the measurement.
    pub const POLL_EVERY: Duration = millis(250);
    /// With the driver's start, `-once` then takes about a second.
    pub const MEASURE_FOR: Duration = millis(950);
    /// Long enough to notice a GPU that is busy with processes that the driver does not list.
    pub const DIAGNOSE_FOR: Duration = millis(3500);
}

/// The processes that host a driver.
pub mod workers {
    use super::*;

    /// The defaults of `-call-timeout` and `-init-timeout`, generous so as to blame no slow driver.
    pub const CALL_TIMEOUT: Duration = seconds(20);
    pub const INIT_TIMEOUT: Duration = seconds(120);
    /// A GPU gets its own worker if its read takes this long, since the others' rings hold only 12 s.
    pub const SLOW_CARD: Duration = seconds(2);
    /// A worker can be stuck in the kernel beyond SIGKILL. This many may exist, stuck or not.
    pub const MOST_WORKERS: usize = 16;
}

/// From a driver's samples to busy time, memory and energy.
pub mod samples {
    use super::*;

    /// Samples are 1/6 s to 1 s apart. A wider gap is a silence, or a step of the driver's clock.
    pub const USUAL_GAP: Duration = Duration::from_nanos(166_666_667);
    pub const WIDEST_GAP: Duration = millis(1100);
    /// Less than this of a sample is too little to keep its percentage through rounding.
    pub const SHORTEST_SAMPLE: Duration = millis(5);
    /// A fully busy device can read above 100%, and to leave that out would lower its mean. Up to
    /// these values a sample, and a rate, count as 100. Beyond them they are garbage.
    pub const MOST_SAMPLE_PERCENT: u32 = 110;
    pub const MOST_RATE_PERCENT: u32 = 200;
    /// How far samples may trail the host. Time further back that no sample covers is unknown.
    pub const MOST_LAG: Duration = millis(2500);
    /// A ring that has had nothing new for this long is silent, and the rate is read instead.
    pub const RING_SILENT_AFTER: Duration = millis(1500);
    /// A rate covers a second at most, so it stands for one poll, or for two after a silence.
    pub const RATE_COVERS: Duration = millis(2200);
    /// A card that has not been read for this long has no present figures.
    pub const STALE_CARD: Duration = seconds(10);
    /// No device has this much memory.
    pub const MOST_BYTES: u64 = 1 << 46;
    /// The most that a card can draw if its limit is unknown. Otherwise it is twice the limit.
    pub const MOST_WATTS: f64 = 3000.0;
    /// Between two readings of energy that are further apart, nobody knows who drew it.
    pub const WIDEST_ENERGY_GAP: Duration = seconds(15);
}

/// Reading AMD's files.
pub mod amd {
    use super::*;

    /// A read takes a few milliseconds. After this long it is left behind, and its file is not
    /// read again until it has returned.
    pub const READ_DEADLINE: Duration = seconds(1);
    /// One look at the processes serves all cards that are read within this time.
    pub const PROCESSES_LAST: Duration = millis(40);

    /// A card suspends 5 s after it was last asked anything, so an empty one is left alone for this
    /// long.
    pub const LEAVE_ALONE: Duration = seconds(10);
}

/// From a device's figures to each job's.
pub mod sharing {
    use super::*;

    /// A job's usage is its own if its bounds are within this many GPUs.
    pub const MOST_DOUBT: f64 = 0.01;

    /// A neighbour can take this long to show. Until then a slice is judged anew at each reading.
    pub const OPEN_FOR: Duration = seconds(10);
    /// It is kept for this long. In that time a load of 2% is named in several samples.
    pub const WINDOW: Duration = seconds(45);
    /// A job has a GPU to itself once there has been no sign of anybody else for this long.
    pub const ALONE_AFTER: Duration = seconds(30);
    /// After a process that only one look has found, or that is in no list, more like it may come and
    /// go unseen for this long.
    pub const REMEMBER_PROCESSES: Duration = seconds(10);
    /// In the list of a device's users, work waits this long for the per-process utilization.
    pub const WAIT_FOR_WEIGHTS: Duration = seconds(4);

    /// A device with no process can read a little above 0. Beyond this, somebody is at work.
    pub const IDLE_NOISE: f64 = 0.04;
    /// A kernel that only waits for another GPU keeps fewer of the multiprocessors active than this.
    pub const SPINNING_COMPUTE_PERCENT: f64 = 5.0;
    /// A device with no process can have this many bytes in use.
    pub const MEMORY_NOISE: u64 = 64 << 20;
    /// A new CUDA context may take memory this long before it is listed.
    pub const CONTEXT_LISTED_WITHIN: Duration = millis(2500);
    /// After this much work with no process listed, the driver is taken to be hiding processes.
    pub const HIDDEN_AFTER: Duration = millis(2900);

    /// Samples trail the host, so a device is silent only after this long without any.
    pub const SILENT_AFTER: Duration = seconds(3);
    /// A job whose GPU has gone unread for this long has no recent usage and no idle time.
    pub const STALE_JOB: Duration = seconds(15);
    /// Shorter pauses are part of any work, and are not reported as idle time.
    pub const SHORTEST_IDLE: Duration = seconds(10);
}

/// A job's usage over its run.
pub mod timeline {
    /// A record has at most this many equal parts.
    pub const MOST_PARTS: usize = 24;
}

/// Learning which GPUs each job holds.
pub mod lookup {
    use super::*;

    /// A starter makes its folder within this long of its job's start, even on a loaded host.
    pub const LATEST_FOLDER: Duration = seconds(4);
    /// The startd notes a job's start, in whole seconds, within this long of starting its starter.
    pub const START_SLACK: Duration = seconds(2);
}

/// Getting figures into a job's record.
pub mod delivery {
    use super::*;

    /// By file, a usage of 0 is given once the job's program has been measured for this long. Before
    /// that its work may just not have shown yet.
    pub const ZERO_AFTER_PROGRAM: Duration = millis(750);

    /// How long an ad that asks for an update takes to reach the job.
    pub const UPDATE_DELAY: Duration = seconds(3);
    /// A job's first ad waits for this age. Any later job in the slot then starts too late for
    /// the ad to match it.
    pub const FIRST_AD_AT_AGE: Duration = seconds(3);
    /// After a burst, an ad may ask for one collector update in this time, which is longer than the
    /// default update interval.
    pub const UPDATE_REFILL: Duration = seconds(400);
}

/// Sparing the startd, which tries every stored ad on every slot whenever an ad arrives.
pub mod ads {
    use super::*;

    /// HTCondor's default `UPDATE_INTERVAL`.
    pub const DEFAULT_UPDATE_INTERVAL: Duration = seconds(300);
}

/// Stopping, and carrying on afterwards.
pub mod restart {
    use super::*;

    /// The startd follows SIGTERM with SIGKILL within a second. The last reading may take this
    /// long, and writing the last ads this long again.
    pub const LAST_STEP: Duration = millis(120);
}

// Constants that must stay below others.
const _: () = {
    const fn below(shorter: Duration, longer: Duration) -> bool {
        shorter.as_millis() < longer.as_millis()
    }
    assert!(below(polling::RESTING_POLL, sharing::OPEN_FOR));
    assert!(below(polling::RESTING_POLL, samples::STALE_CARD));
    assert!(below(polling::ENERGY_EVERY, polling::HEALTH_EVERY));
    assert!(below(polling::ENERGY_EVERY, samples::WIDEST_ENERGY_GAP));
    assert!(below(samples::MOST_LAG, sharing::SILENT_AFTER));
    assert!(below(polling::VIDEO_EVERY, sharing::SHORTEST_IDLE));
    assert!(below(amd::READ_DEADLINE, workers::SLOW_CARD));
    assert!(below(amd::PROCESSES_LAST, polling::FASTEST_POLL));
    assert!(below(amd::LEAVE_ALONE, samples::WIDEST_ENERGY_GAP));
    assert!(below(sharing::HIDDEN_AFTER, once::DIAGNOSE_FOR));
    assert!(below(lookup::START_SLACK, delivery::FIRST_AD_AT_AGE));
    assert!(below(delivery::ZERO_AFTER_PROGRAM, polling::QUICK_POLLS_FOR));
};
