//! The constants of the accounting, and those that several files share or that are bound to one
//! another. Any other stands beside its only user.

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
    /// Per-process utilization is a slow call. It is made at every poll where it could change a
    /// job's figures, and this often where it only fills in the list of other users.
    pub const WEIGHTS_FOR_OUTSIDERS: Duration = seconds(3);
    /// Energy is a slow call, made this often.
    pub const ENERGY_EVERY: Duration = seconds(10);
    /// It is made more often for a card whose newest job is below these ages, so that a record
    /// lacks less than 2% from five minutes on. A young job's compute and bandwidth are read as often.
    pub const ENERGY_BY_AGE: [(Duration, Duration); 2] =
        [(seconds(30), seconds(2)), (seconds(600), seconds(5))];
    /// Those cost the driver six times as much, and for an older job are read this often.
    pub const COMPUTE_EVERY: Duration = seconds(20);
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
    /// So does one that is read later than this into a round of all GPUs.
    pub const SLOW_ROUND: Duration = seconds(5);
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
    /// A MIG instance may be missing for this long through a passing error, and keep its totals.
    pub const INSTANCE_ABSENCE: Duration = seconds(3);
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
    /// long. With more memory in use than this it is not empty.
    pub const LEAVE_ALONE: Duration = seconds(10);
    pub const EMPTY_BYTES: u64 = 256 << 20;

    /// Bursts of work can fall in step with the polls. So before an activity counter that disagrees
    /// with the busy percentage is given up, both are read this many more times, this far apart.
    pub const CLOSE_READINGS: usize = 8;
    pub const CLOSE_GAP: Duration = millis(9);
    /// That is done at most this often for a card.
    pub const CLOSE_LOOK_EVERY: Duration = seconds(5);
}

/// Comparing a card's energy counter with its power readings.
pub mod energy {
    /// A load is steady while all its samples are within this many points of each other.
    pub const STEADY_PERCENT: f64 = 20.0;
    /// A counter that is off by this factor, either way, is remarked on. Power readings are good
    /// to 5%, and those counters that are known to disagree are off by 1.75 and more.
    pub const DISAGREEMENT: f64 = 1.4;
    /// One that is off by this factor is not used. A counter that covers a whole module, CPU
    /// included, stays below it.
    pub const NONSENSE: f64 = 10.0;
    /// Power also varies under a steady load, so it takes this many intervals in a row to reach a
    /// verdict on the counter, or to change it.
    pub const INTERVALS_FOR_VERDICT: u32 = 20;
    /// A rise of the counter beyond this many times the most that the card can draw is a glitch.
    /// It is far beyond what a module draws, since a check that only the busy intervals fail
    /// would bias the sum.
    pub const GLITCH: f64 = 5.0;
}

/// From a device's figures to each job's.
pub mod sharing {
    use super::*;

    /// A job's usage is its own if its bounds are within this many GPUs, or within the work that it
    /// does in this time. Its peak is, if they are within this part.
    pub const MOST_DOUBT: f64 = 0.01;
    pub const MOST_DOUBTFUL_WORK: Duration = seconds(2);
    pub const MOST_DOUBTFUL_MEMORY: f64 = 0.02;

    /// A neighbour can take this long to show. Until then a slice is judged anew at each reading.
    pub const OPEN_FOR: Duration = seconds(10);
    /// It is kept for this long. In that time a load of 2% is named in several samples.
    pub const WINDOW: Duration = seconds(45);
    /// These cut both times short where polls are faster than normal, as in a job's first seconds.
    /// The work of a reading would otherwise grow without limit as `-interval` falls.
    pub const MOST_OPEN: usize = 20;
    pub const MOST_CLOSED: usize = 48;
    /// A job has a GPU to itself once there has been no sign of anybody else for this long.
    pub const ALONE_AFTER: Duration = seconds(30);
    /// Looks at a device that is being watched are no further apart.
    pub const LOOKS_APART: Duration = millis(1500);
    /// A process that only one look has found is short.
    pub const SHORT_STAY: Duration = millis(2500);
    /// More like it may come and go unseen for this long, and likewise after one that is in no list.
    pub const REMEMBER_PROCESSES: Duration = seconds(10);
    /// In the list of a device's users, work waits this long for the per-process utilization.
    pub const WAIT_FOR_WEIGHTS: Duration = seconds(4);
    /// Two loads are alike if they differ by no more than this factor. Per-process utilization has
    /// been seen to read 67% for 87%.
    pub const LIKE_LOAD: f64 = 1.5;
    /// This much work goes without a sample that names anybody once in 100,000 times, if ever.
    pub const MOST_UNNAMED: Duration = seconds(2);

    /// In the split of energy, a second with a process on the GPU weighs this much beside a busy one.
    pub const PRESENCE_WEIGHT: f64 = 0.1;
    /// A device with no process can read a little above 0. Beyond this, somebody is at work.
    pub const IDLE_NOISE: f64 = 0.04;
    /// Likewise for its memory, in bytes.
    pub const MEMORY_NOISE: u64 = 64 << 20;
    /// This much more is allowed for each listed process, for what the driver keeps about it.
    pub const MEMORY_NOISE_PER_PROCESS: u64 = 16 << 20;
    /// A new CUDA context takes up to this much, and may do so this long before it is listed.
    pub const CONTEXT_BYTES: u64 = 600 << 20;
    pub const CONTEXT_LISTED_WITHIN: Duration = millis(2500);
    /// After this much work with no process listed, the driver is taken to be hiding processes.
    pub const HIDDEN_AFTER: Duration = millis(2900);
    /// The sample that spans a job's start may hold the last work of the job before it, and is laid
    /// up to one sample late. Untraced work counts for a job only from this long after its start.
    pub const LAST_JOB_WORKS_FOR: Duration = millis(333);
    /// An ended process that is listed this soon after a job's start may be the last job's.
    pub const LAST_JOB_ENDS_WITHIN: Duration = seconds(1);

    /// Samples trail the host, so a device is silent only after this long without any.
    pub const SILENT_AFTER: Duration = seconds(3);
    /// A running job's figures stand for its run until that silence is this part of it.
    pub const MOST_SILENCE: f64 = 0.1;
    /// A device remembers this many stretches between gaps in its readings, in which a job that
    /// is found on it later is known to have been idle.
    pub const STRETCHES_KEPT: usize = 32;
    /// A job whose GPU has gone unread for this long has no recent usage and no idle time.
    pub const STALE_JOB: Duration = seconds(15);
    /// A job that is less busy than this is idle.
    pub const IDLE_BELOW: f64 = 0.005;
    /// Shorter pauses are part of any work, and are not reported as idle time.
    pub const SHORTEST_IDLE: Duration = seconds(10);
    /// The window of recent usage slides in this many steps.
    pub const RECENT_STEPS: u32 = 20;
    /// A job's compute and bandwidth are given if it had each GPU to itself for this part of its
    /// run, and did this part of its work then. Less would say little about the job.
    pub const LEAST_ALONE: f64 = 1.0 / 3.0;
}

/// A job's usage over its run.
pub mod timeline {
    use super::*;

    /// A record has at most this many equal parts, none shorter than a poll.
    pub const MOST_PARTS: usize = 24;
    pub const SHORTEST_PART: Duration = seconds(1);
    /// They are made from at most this many slices, which begin this short and double as the run
    /// grows. A change in usage is then blurred by under two fifths of a part.
    pub const MOST_SLICES: usize = 128;
    pub const FIRST_SLICE: Duration = millis(250);
    /// A part is unknown unless this much of it was measured.
    pub const LEAST_MEASURED: f64 = 0.5;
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
    /// If it has a GPU process, that must have been measured for this long.
    pub const ZERO_AFTER_PROCESS: Duration = millis(1500);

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
    /// A saved job that has not been found again by then has ended.
    pub const KEEP_SAVED_JOBS: Duration = seconds(300);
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
