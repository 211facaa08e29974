//! Every constant that shapes the monitor's behaviour, with its reason.
//!
//! Limits that a format or an interface dictates, such as the size of one write to a pipe, stand
//! beside the code that obeys them.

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
    pub const NORMAL: Duration = seconds(1);
    /// A poll that has not got to a device's memory this long after that is not waited for.
    pub const LOOK_LATE_BY: Duration = millis(20);
    /// So many calls can be ahead of a look that has fallen due, on a node with 8 GPUs.
    pub const CALLS_AHEAD_OF_A_LOOK: u32 = 6;
    /// A round of calls makes way for looks only if one at each device takes no longer than the
    /// first in all, and only for the second. The rings hold about 12 s.
    pub const LONGEST_LOOKS: Duration = millis(500);
    pub const LOOK_DURING_ROUND: Duration = seconds(7);
    /// At rest, devices whose looks fall due within this time are looked at in one waking.
    pub const LOOK_TOGETHER: Duration = millis(100);
    /// The time between polls of a card on which nothing changes. The worker still checks for
    /// changes at the normal pace, unless the node has neither a job nor a GPU process.
    pub const RESTING: Duration = seconds(5);
    /// After a change, polls keep the normal pace for this long, since more changes tend to follow.
    pub const NO_REST_AFTER_CHANGE: Duration = seconds(10);
    /// A move in utilization of this many points is a change, and a job that works this far from
    /// its average keeps its card from resting. Below it, waiting for a resting poll costs a job's
    /// record at most a second's work.
    pub const NOTABLE_PERCENT: u32 = 20;
    /// The time between polls of a GPU whose job has just started and has not worked yet, so that
    /// a job of a second or two does not end with the zeros that it began with.
    pub const QUICK: Duration = millis(250);
    /// Tight polling can raise an idle card's power, so quick polls last only this long.
    pub const QUICK_FOR: Duration = seconds(5);
    /// However small a sample ring is, it is not read more often than this.
    pub const FASTEST: Duration = millis(50);
    /// The first poll comes after this part of a period, so that the first report can follow it
    /// within one period of the start.
    pub const FIRST_AFTER: f64 = 0.7;
    /// A poll's replies are left to gather for this part of a period, and are read in one waking.
    pub const GATHER: f64 = 0.1;
    /// Waking this much later than planned means that the monitor itself was stopped or starved.
    pub const STALL: Duration = seconds(1);

    /// A job is young for this long. A few seconds weigh much in its figures, so its card does not
    /// rest, and the state file is saved more often.
    pub const YOUNG_JOB: Duration = seconds(300);
    /// Per-process utilization is a slow call. It is made at every poll where it could change a
    /// job's figures, and this often where it only fills in the list of other users.
    pub const WEIGHTS_FOR_OUTSIDERS: Duration = seconds(3);
    /// Energy is a slow call, made this often.
    pub const ENERGY: Duration = seconds(10);
    /// It is made more often for a card whose newest job is below these ages, so that a record
    /// lacks less than 2% from five minutes on. A young job's compute and bandwidth are read as often.
    pub const ENERGY_BY_AGE: [(Duration, Duration); 2] =
        [(seconds(30), seconds(2)), (seconds(600), seconds(5))];
    /// Those cost the driver six times as much, and for an older job are read this often.
    pub const FULLNESS: Duration = seconds(20);
    /// ECC counts, row remapping, the recovery action, power limits and the layout of MIG instances
    /// are slow calls, and change rarely.
    pub const HEALTH: Duration = seconds(30);
    /// Temperature and throttling are read before each report that shows them, and no more
    /// often than this.
    pub const SENSORS: Duration = seconds(2);
    /// The video engines are looked at this often, and only where a job might otherwise seem idle.
    pub const VIDEO: Duration = seconds(3);
    /// Processes are listed this often even if nothing suggests that they have changed.
    pub const ALL_PROCESS_LISTS: Duration = seconds(30);
    /// The last list is sent again this often, since whose a process is can change. A move in
    /// utilization has the processes listed no more often.
    pub const RETRACE: Duration = seconds(10);
}

/// `-once` and `-diagnose`, where somebody is waiting.
pub mod once {
    use super::*;

    /// Several polls must fit into the measurement.
    pub const POLL: Duration = millis(250);
    /// With the driver's start, `-once` then takes about a second.
    pub const MEASURE: Duration = millis(950);
    /// Long enough to notice a GPU that is busy with processes that the driver does not list.
    pub const DIAGNOSE: Duration = millis(3500);
    /// A GPU whose sample ring stays silent needs this much longer to fall back on its rate.
    pub const SILENT_RING_EXTRA: Duration = seconds(2);
    /// How long a failed back end waits for the other library's list of GPUs.
    pub const WAIT_FOR_LIST: Duration = seconds(3);
    /// How much longer than the GPUs the startd may take to say whose its jobs are.
    pub const WAIT_FOR_JOBS: Duration = seconds(3);
    /// `-diagnose` warns of a driver call that takes longer than this.
    pub const SLOW_CALL: Duration = millis(500);
    /// The defaults of `-call-timeout` and `-init-timeout`. A start can take 30 s.
    pub const CALL_TIMEOUT: Duration = seconds(5);
    pub const INIT_TIMEOUT: Duration = seconds(45);
}

/// The processes that host a driver.
pub mod workers {
    use super::*;

    /// The defaults of `-call-timeout` and `-init-timeout`, generous so as to blame no slow driver.
    pub const CALL_TIMEOUT: Duration = seconds(20);
    pub const INIT_TIMEOUT: Duration = seconds(120);
    /// A card gets a worker of its own if its reading takes the first, or ends later than the second
    /// into a round of all cards. Their rings hold only about 12 s.
    pub const SLOW_CARD: Duration = seconds(2);
    pub const SLOW_ROUND: Duration = seconds(5);
    /// An isolated card joins the next shared worker after this many readings in a row, each this quick.
    pub const GOOD_READINGS_TO_REJOIN: u32 = 30;
    pub const GOOD_READING: Duration = millis(500);
    /// One is started for it at once if a round of such readings would be this quick. A new worker
    /// watches a card only once it has read it, and its first round has many more calls.
    pub const QUICK_ROUND: Duration = millis(250);
    /// A worker can be stuck in the kernel beyond SIGKILL. This many may exist, stuck or not.
    pub const MOST: usize = 16;
    /// The most stuck workers that no card is to blame for.
    pub const MOST_STUCK: usize = 4;
    /// A driver that counts more cards than this is talking nonsense.
    pub const MOST_CARDS: u32 = 1024;
    /// A worker reports progress after this long in calls, so that slow is not taken for hung.
    pub const PROGRESS_AFTER: Duration = millis(50);
    /// How many polls pass between two checks for leaks and for new GPUs.
    pub const POLLS_PER_CHECK: usize = 30;
    /// A worker that has leaked this much is replaced.
    pub const LEAKED_BYTES: u64 = 64 << 20;
    pub const LEAKED_DESCRIPTORS: usize = 128;
    /// A driver opens several descriptors for each GPU, and may close them again when it fails. So
    /// a failure in a worker that cannot open this many more is put down to the want of them.
    pub const SPARE_DESCRIPTORS: usize = 32;
}

/// From a driver's samples to busy time, memory and energy.
pub mod samples {
    use super::*;

    /// Samples are 1/6 s to 1 s apart. A wider gap is a silence, or a step of the driver's clock.
    pub const USUAL_GAP: Duration = Duration::from_nanos(166_666_667);
    pub const WIDEST_GAP: Duration = millis(1100);
    /// Less than this of a sample is too little to keep its percentage through rounding.
    pub const SHORTEST: Duration = millis(5);
    /// A fully busy device can read above 100%, and to leave that out would lower its mean. Up to
    /// these values a sample, and a rate, count as 100. Beyond them they are garbage.
    pub const MOST_SAMPLE_PERCENT: u32 = 110;
    pub const MOST_RATE_PERCENT: u32 = 200;
    /// How far samples may trail the host. Time further back that no sample covers is unknown.
    pub const MOST_LAG: Duration = millis(2500);
    /// A ring that has had nothing new for this long is silent, and the rate is read instead.
    pub const SILENCE: Duration = millis(1500);
    /// A rate covers a second at most, so it stands for one poll, or for two after a silence.
    pub const RATE_COVERS: Duration = millis(2200);
    /// A card that has not been read for this long has no present figures.
    pub const STALE_CARD: Duration = seconds(10);
    /// A MIG instance may be missing for this long through a passing error, and keep its totals.
    pub const INSTANCE_ABSENCE: Duration = seconds(3);
    /// No device has this much memory.
    pub const MOST_BYTES: u64 = 1 << 46;
    /// Cards shut down well below this temperature. One that reads more, or 0, has no sensor.
    pub const MOST_CELSIUS: u32 = 150;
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
    /// A card whose firmware has been busy or silent for this long is not just in a passing reset.
    pub const LONGEST_RESET: Duration = seconds(30);
    /// It is then asked only this often, since the kernel logs each failure.
    pub const ASK_SICK_FIRMWARE: Duration = seconds(10);
    /// The driver queries the hardware for its counts of memory errors, so they are read only at
    /// every so many readings of a card's health, which comes to five minutes.
    pub const ERROR_COUNTS_EVERY: u32 = 10;
    /// One look at the processes serves all cards that are read within this time.
    pub const PROCESSES_LAST: Duration = millis(40);
    /// The driver counts its own memory as used. That has been seen to be 283 MiB, on an MI300X.
    pub const MOST_RESERVED: u64 = 512 << 20;

    /// A card suspends 5 s after it was last asked anything, so an empty one is left alone for this
    /// long. With more memory in use than this it is not empty.
    pub const LEAVE_ALONE: Duration = seconds(10);
    pub const EMPTY_BYTES: u64 = 256 << 20;

    /// A card in use that has no counter is read this many times after a poll, once in each such
    /// stretch. The last ends before the next poll.
    pub const SAMPLES: u32 = 4;
    pub const SAMPLE_EVERY: Duration = millis(245);

    /// The activity counter is compared with the busy percentage while that stays within this many
    /// points. They agree if they differ by at most these points plus this part of the percentage.
    pub const STEADY_PERCENT: f64 = 5.0;
    pub const AGREE_POINTS: f64 = 3.0;
    pub const AGREE_PART: f64 = 0.2;
    /// They would agree at any scale on an idle card, so that counts only from this load on.
    pub const TELLING_PERCENT: f64 = 20.0;
    /// Bursts of work can fall in step with the polls. So before the counter is given up, both are
    /// read this many more times, this far apart. That is done at most this often for a card.
    pub const CLOSE_READINGS: usize = 8;
    pub const CLOSE_GAP: Duration = millis(9);
    pub const CLOSE_LOOK: Duration = seconds(5);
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

    /// A tool that has not finished by then is killed.
    pub const TOOL_DEADLINE: Duration = seconds(10);
    /// A starter makes its folder within this long of its job's start, even on a loaded host.
    pub const LATEST_FOLDER: Duration = seconds(4);
    /// The startd notes a job's start, in whole seconds, within this long of starting its starter.
    pub const START_SLACK: Duration = seconds(2);
}

/// Getting figures into a job's record.
pub mod delivery {
    use super::*;

    /// What a record may lack of its run and still have `GPUsUsage`: the longer of a time and a part.
    #[derive(Clone, Copy)]
    pub struct Allowance {
        pub least: Duration,
        pub part: f64,
    }
    pub const LACKS_BY_FILE: Allowance = Allowance { least: seconds(3), part: 0.02 };
    pub const LACKS_BY_AD: Allowance = Allowance { least: seconds(30), part: 0.1 };
    /// Where the startd ignores requests for an update, an ad is late whatever the job has done.
    pub const LACKS_BY_LATE_AD: Allowance = Allowance { least: seconds(3), part: 0.1 };
    /// A record by ad is renewed before it lacks too much, but only once it lacks more than this.
    pub const AD_REACH_STEP: Duration = seconds(22);

    /// By file, a usage of 0 is given once the job's program has been measured for the first time,
    /// and its first GPU process for the second. Before that its work may just not have shown yet.
    pub const ZERO_AFTER_PROGRAM: Duration = millis(750);
    pub const ZERO_AFTER_PROCESS: Duration = millis(1500);
    /// Our part of the starter's file starts over when it would pass this many bytes.
    pub const FILE_BYTES: usize = 4096;
    /// A starter removes its files just before it exits. A file that is missing for longer is a
    /// surprise.
    pub const FILE_MISSING_FOR: Duration = seconds(10);

    /// How long an ad that asks for an update takes to reach the job.
    pub const UPDATE_DELAY: Duration = seconds(3);
    /// By ad, zeros cannot be taken back quickly, so a job must have had them for this many delays.
    pub const ZERO_AFTER_DELAYS: u32 = 3;
    /// A job's first ad waits for this age. Any later job in the slot then starts too late for
    /// the ad to match it.
    pub const FIRST_AD_AT_AGE: Duration = seconds(3);
    /// An update is lost on a starter that has not reported in yet, so one is repeated at this age.
    pub const REPEAT_UPDATE_AT_AGE: Duration = seconds(10);
    /// The least time between two updates for one job.
    pub const UPDATE_GAP: Duration = seconds(1);
    /// Energy alone earns one only this long after the last.
    pub const ENERGY_GAP: Duration = seconds(30);
    /// The average may be off by the work that the job does in this time.
    pub const WORK_STEP: Duration = seconds(1);
    /// A move in usage alone is worth an ad only after this many intervals.
    pub const USAGE_NEWS_INTERVALS: u32 = 12;
    /// Updates for a job's usage are limited to this burst, and then one in this time, which is
    /// longer than the default update interval. The reserve is kept for large steps.
    pub const UPDATE_BURST: u32 = 30;
    pub const UPDATE_REFILL: Duration = seconds(400);
    pub const UPDATE_RESERVE: u32 = 10;
    /// Updates for changes of the status are limited likewise, to this burst.
    pub const STATUS_UPDATE_BURST: u32 = 12;
}

/// Sparing the startd, which tries every stored ad on every slot whenever an ad arrives.
pub mod ads {
    use super::*;

    /// HTCondor's default `UPDATE_INTERVAL`.
    pub const DEFAULT_UPDATE_INTERVAL: Duration = seconds(300);
    /// The default of `-interval`. A shorter one shortens the gaps between ads in proportion.
    pub const DEFAULT_INTERVAL: Duration = seconds(10);
    /// One burst of ads has the startd try about this many stored ads on its slots. It then gets
    /// this long for its own work.
    pub const BURST: usize = 60;
    pub const BURST_GAP: Duration = millis(100);
    /// Ads that no job's record waits for are this far apart for each stored ad, which keeps
    /// their share of the startd's time level.
    pub const ROUTINE_GAP_PER_STORED_AD: Duration = millis(90);
    /// A round of all ads costs their number squared, so heartbeats are at least this far apart
    /// for each pair. They then fit in the routine gaps.
    pub const HEARTBEAT_PER_PAIR: Duration = millis(80);
    /// The status, and a swing in power of this part, are sent at least this often.
    pub const STATUS_PERIOD: Duration = seconds(120);
    pub const POWER_SWING: f64 = 0.25;
    /// An ad's dates allow for this much delay in sending the next.
    pub const DATE_SLACK: Duration = seconds(30);
    /// A finished job's ad matches nothing, and is retired only if no job takes its tag this soon.
    pub const RETIRE_AFTER: Duration = seconds(60);
    /// The startd restarts a monitor that has refused its arguments, by default after 300 s.
    pub const REFUSAL_LASTS: Duration = seconds(1200);
    /// The shipped configuration makes that 10 s. The same refusal this soon after the last asks
    /// for no collector update. A later one may follow a monitor that ran.
    pub const REFUSAL_REPEATS_WITHIN: Duration = seconds(60);
}

/// Taking sick GPUs offline, where that policy is in force.
pub mod offline {
    use super::*;

    /// A GPU returns once it has been healthy for this long, which spans a check of its health.
    pub const HEALED_AFTER: Duration = polling::HEALTH;
    /// How often the startd is asked what it has offline, while any GPU is sick or offline.
    pub const RECHECK: Duration = seconds(30);
    /// It is asked this long after a reconfig, to see that it has taken the new list.
    pub const RECONFIG_TAKES: Duration = seconds(3);
    /// A reconfig has every slot advertised, so a GPU that keeps failing must not cause many. If it
    /// has already returned within the first time, it has to be healthy for the second.
    pub const RELAPSE_WITHIN: Duration = seconds(3600);
    pub const HEALED_AGAIN_AFTER: Duration = seconds(600);
    /// The wait after a reconfig that was refused, or had no effect.
    pub const RETRY: Duration = seconds(120);
}

/// Stopping, and carrying on afterwards.
pub mod restart {
    use super::*;

    /// The startd follows SIGTERM with SIGKILL within a second. The last reading may take this
    /// long, and writing the last ads this long again.
    pub const LAST_STEP: Duration = millis(120);
    /// How often the state file is saved. A monitor that is killed loses what came after, though
    /// never a peak.
    pub const SAVE: Duration = seconds(30);
    pub const SAVE_WITH_YOUNG_JOBS: Duration = seconds(5);
    /// A saved job that has not been found again by then has ended.
    pub const KEEP_SAVED_JOBS: Duration = seconds(300);
    /// The most that time synchronization moves the host's clock, as a part of the time that passes.
    pub const MOST_CLOCK_DRIFT: f64 = 0.0005;
    /// How long a new monitor waits for the process that stayed behind to save its totals.
    pub const WAIT_FOR_SUCCESSOR: Duration = seconds(2);
}

/// Other GPU monitors under the same startd.
pub mod rivals {
    use super::*;

    /// How often the startd's processes are searched for one.
    pub const LOOK: Duration = seconds(60);
    pub const LOOK_WHILE_STANDING_BY: Duration = seconds(5);
    /// HTCondor's template restarts a monitor after 300 s. One that stands by waits longer, since
    /// the ads of two that took turns would override each other.
    pub const RESTART_TAKES: Duration = seconds(330);
}

/// How long `-switch` waits.
pub mod switch {
    use super::*;

    /// Each try can be a question to the startd.
    pub const POLL: Duration = millis(250);
    /// For another switch to end.
    pub const WAIT_FOR_TURN: Duration = seconds(180);
    /// For the startd to act on a reconfig.
    pub const WAIT_FOR_STARTD: Duration = seconds(30);
    /// For the old monitor to exit, which takes half a second unless it is frozen.
    pub const WAIT_FOR_EXIT: Duration = seconds(3);
    pub const WAIT_FOR_RESTART: Duration = seconds(10);
    /// For the new monitor's status. A startd starts no cron job during its benchmarks.
    pub const WAIT_FOR_MONITOR: Duration = seconds(90);
}

/// `-report`, and when its figures warrant advice.
pub mod report {
    use super::*;

    /// The default of `-since`.
    pub const PERIOD: Duration = seconds(7 * 86_400);
    pub const WORST_JOBS: usize = 10;
    /// A record lacks a job's last second or so, which is too much of a shorter run to advise on.
    pub const SHORTEST_RUN: Duration = seconds(10);
    /// Until a running job is this old, its waiting is taken for its start.
    pub const STARTING: Duration = seconds(600);
    /// A GPU with a lower average has done no work. Making a context alone can come near this.
    pub const NO_WORK: f64 = 0.005;
    /// A part of the timeline is idle below this, and a wait is long from this part of the run.
    pub const IDLE_PART: f64 = 0.015;
    pub const LONG_WAIT: f64 = 0.25;
    /// Usage is low below this part of what the job holds.
    pub const LOW_USAGE: f64 = 0.3;
    /// Kernels are small if they fill less than this part of the GPU.
    pub const SMALL_KERNELS: f64 = 0.1;
    /// An allocation that fails is never counted, so memory need not be quite full to run out.
    pub const NEARLY_FULL: f64 = 0.9;
    /// A request for memory should be the peak times this, since a short spike can go unseen.
    pub const MEMORY_MARGIN: f64 = 1.15;
    /// It is worth lowering if this part of it would do.
    pub const FAR_BELOW: f64 = 0.7;
}

// Constants that must stay below others.
const _: () = {
    const fn below(shorter: Duration, longer: Duration) -> bool {
        shorter.as_millis() < longer.as_millis()
    }
    assert!(below(polling::RESTING, sharing::OPEN_FOR));
    assert!(below(polling::RESTING, samples::STALE_CARD));
    assert!(below(polling::ENERGY, polling::HEALTH));
    assert!(below(polling::ENERGY, samples::WIDEST_ENERGY_GAP));
    assert!(below(samples::MOST_LAG, sharing::SILENT_AFTER));
    assert!(below(polling::VIDEO, sharing::SHORTEST_IDLE));
    assert!(below(amd::READ_DEADLINE, workers::SLOW_CARD));
    assert!(below(amd::PROCESSES_LAST, polling::FASTEST));
    assert!(below(amd::LEAVE_ALONE, samples::WIDEST_ENERGY_GAP));
    assert!(below(sharing::HIDDEN_AFTER, once::DIAGNOSE));
    assert!(below(lookup::START_SLACK, delivery::FIRST_AD_AT_AGE));
    assert!(below(delivery::ZERO_AFTER_PROGRAM, polling::QUICK_FOR));
};
