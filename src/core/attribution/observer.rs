//! Turns a device's readings into slices, and notices users that the driver does not show.

use super::draws::lack_somebody;
use super::level::Level;
use super::presence::{Bytes, Owners, Seen, Stay};
use super::split::{self, Split};
use super::stuck::Gauge;
use super::window::{Slice, Window};
use crate::model::*;
use crate::tuning::polling::RESTING_POLL;
use crate::tuning::samples::{MOST_LAG, WIDEST_GAP};
use crate::tuning::sharing::{ALONE_AFTER, HIDDEN_AFTER, IDLE_NOISE, OPEN_FOR};
use std::collections::VecDeque;
use std::time::Duration;

/// Looks at a device that is being watched are no further apart.
const WIDEST_GAP_BETWEEN_LOOKS: Duration = Duration::from_millis(1500);
/// A device remembers this many stretches between gaps in its readings, in which a job that
/// is found on it later is known to have been idle.
const STRETCHES_KEPT: usize = 32;

/// Why the jobs on a device get device figures.
pub const READING_IN_DOUBT: &str = "it reads 100%, and may do so with less work or none";

/// What has to be remembered for longer than the window.
#[derive(Default)]
pub struct Observer {
    pub list_fault: Option<Fault>,
    /// The last figure that could be read, and why the last look lacks one.
    pub memory: Option<Memory>,
    pub memory_fault: Option<Fault>,
    /// The least that was ever in use with no process listed.
    least_empty: Option<u64>,
    /// How long the device has been busy with no process known.
    unclaimed: Duration,
    pub gauge: Gauge,
    /// When it last had work that was no job's.
    pub outside_work_at: Option<BootTime>,
    /// The stretches in which every process on it was seen and traced, oldest first. A job that
    /// had none was idle.
    pub watched: VecDeque<(BootTime, BootTime)>,
}

/// Whose the pids are, and whether a job still runs.
type Jobs<'a> = (&'a Owners, &'a dyn Fn(JobKey) -> bool);

impl Observer {
    /// Adds a slice for each look. `last` has the reading's samples, and the jobs that hold the device.
    pub fn read(&mut self, window: &mut Window, reading: DeviceReading, last: Slice, jobs: Jobs) {
        let (sampled_before, sampled_at) = (last.sampled_before, last.sampled_before);
        // The samples of a gap come with the last look, whichever look has ended the gap.
        let mut follows_gap = false;
        for look in &reading.earlier_looks {
            let holders = last.holders.clone();
            let slice = Slice { holders, sampled_before, sampled_at, ..Slice::default() };
            self.look(window, look, slice, jobs);
            follows_gap |= window.slices.last().is_some_and(|slice| slice.follows_gap);
        }
        let (weights, compute_and_bandwidth) = (reading.weights, reading.compute_and_bandwidth);
        let last = Slice { follows_gap, weights, compute_and_bandwidth, ..last };
        self.look(window, &reading.look, last, jobs);
        window.bring_weights_in_step();
        self.gauge.correct(window);
        if self.gauge.is_stuck() && window.slices.last().is_some_and(|slice| !slice.is_in_doubt) {
            self.unclaimed = Duration::ZERO;
            window.presence.forget_unseen();
        }
        self.notice_unseen(window);

        let Window { slices, presence, .. } = window;
        let Some(slice) = slices.last_mut() else { return };
        let at = slice.at;
        let owner = |pid| presence.of_pid(pid, at).filter(|it| it.seen != Seen::Stale);
        let peak = |(pid, bytes)| Some((owner(pid)?.whose.clone(), bytes));
        slice.peaks = reading.peaks.into_iter().filter_map(peak).collect();
        let whose = |pid: &u32| owner(*pid).map_or(Whose::UNSEEN, |it| it.whose.clone());
        slice.video_users = match reading.video.as_deref() {
            None => Vec::new(),
            // Unless the driver has named them, it may be anybody.
            Some([]) if presence.listed.is_empty() => vec![Whose::UNSEEN],
            Some([]) => presence.users_between(at, at).into_iter().cloned().collect(),
            Some(pids) => pids.iter().map(whose).collect(),
        };
    }

    fn look(&mut self, window: &mut Window, look: &Look, mut slice: Slice, (owners, runs): Jobs) {
        let (at, presence, before) = (look.at, &mut window.presence, window.slices.last());
        // A worker tells only of looks that find a change, and a new one knows of no gap before it.
        let is_resumed = self.memory.is_none() && self.memory_fault.is_none();
        let looked_at = before.map_or(BootTime::BOOT, |slice| slice.at);
        let is_late = at.since(looked_at) > RESTING_POLL + WIDEST_GAP_BETWEEN_LOOKS;
        let follows_gap = before.is_some() && (look.follows_gap || is_resumed || is_late);
        let since =
            if follows_gap { looked_at } else { looked_at.max(at - WIDEST_GAP_BETWEEN_LOOKS) };
        // Anybody may have come and gone while nobody looked.
        if follows_gap || before.is_some_and(|it| it.memory.is_none_or(|level| !level.has_list)) {
            presence.departure.get_or_insert_default().is_turnover = true;
        }
        if let Some(list) = &look.processes {
            presence.relist((since, at), list.as_deref().unwrap_or_default(), owners);
            self.list_fault = list.as_ref().err().cloned();
        }
        slice.weights.iter().for_each(|weights| presence.note_named(weights, at, owners));
        for job in presence.between(at, at).filter_map(|stay| stay.whose.job()) {
            if !slice.holders.contains(&job) && runs(job) {
                slice.holders.push(job);
            }
        }
        presence.note_ends(at, runs);

        let total = slice.samples.total();
        if self.list_fault.is_some() || presence.between(at, at).any(|it| it.seen != Seen::Not) {
            self.unclaimed = Duration::ZERO;
        } else if total.fraction() > Some(IDLE_NOISE) {
            // A reading that catches up on a long stretch may hold the work of a process that
            // has since ended, so it counts for no more than one sample.
            self.unclaimed += total.known.min(WIDEST_GAP);
        } else if !self.hides_processes() && !total.known.is_zero() {
            self.unclaimed = Duration::ZERO;
        }
        let has_list = self.list_fault.is_none() && !self.hides_processes();
        let users = has_list.then(|| presence.users());
        let listed = users.as_deref().map(|users| (Bytes::of_all(users), presence.listed.len()));
        let level = Level::new(look, self.list_fault.is_none(), listed, presence.departure);
        presence.departure.take_if(|_| level.as_ref().is_ok_and(|level| level.has_list));
        self.memory_fault = level.as_ref().err().cloned();
        if let Ok(Level { memory, .. }) = level {
            self.memory = Some(memory);
            if has_list && presence.listed.is_empty() {
                self.least_empty = Some(self.least_empty.unwrap_or(u64::MAX).min(memory.used));
            }
        }
        let follows_gap = follows_gap || slice.follows_gap;
        window.slices.push(Slice { at, follows_gap, users, memory: level.ok(), ..slice });
    }

    /// Hidden processes that rest look like none, so this holds until a process is known.
    fn hides_processes(&self) -> bool {
        self.unclaimed > HIDDEN_AFTER
    }

    /// Looks in the newest slice for signs of a user that no list shows.
    fn notice_unseen(&self, window: &mut Window) {
        let Some(slice) = window.slices.last().filter(|_| self.list_fault.is_none()) else {
            return;
        };
        let mut work = slice.samples.iter().filter(|(_, span)| span.fraction() > Some(IDLE_NOISE));
        let has_unclaimed_work = work.any(|(end, span)| {
            let from = end - span.known - slice.lag;
            window.presence.between(from, end).all(|stay| stay.seen == Seen::Not)
        });
        let is_shared = || {
            let is_no_holder =
                |it: &Whose| it.job().is_none_or(|job| !slice.holders.contains(&job));
            slice.holders.len() > 1 || slice.users().any(is_no_holder)
        };
        let has_sign = has_unclaimed_work
            || slice.weights.as_ref().is_some_and(|weights| match &weights.percents {
                // Any process needs memory, so weights that read low are a sign only with that.
                Ok(_) => slice.may_hide_a_process() && lack_somebody(window, weights),
                // Without weights, memory is the only sign that one of several users works unlisted.
                // In a gap there is none.
                Err(fault) => {
                    (slice.follows_gap && slice.holders.len() > 1)
                        || (fault.is_limitation() && is_shared() && self.has_spare_memory(slice))
                }
            });
        if has_sign {
            let time = (slice.samples.start().unwrap_or(slice.at), slice.at);
            window.presence.note_unseen(time, self.hides_processes());
        }
    }

    /// Whether more is in use than its processes have, and than the empty device has shown.
    fn has_spare_memory(&self, slice: &Slice) -> bool {
        slice.memory.filter(|level| !level.listed.0.is_partial).is_some_and(|level| {
            let reserved = level.memory.most_reserved.min(self.least_empty.unwrap_or(u64::MAX));
            level.unlisted() > level.noise() + reserved
        })
    }

    /// Takes the splits of the open slices, once the jobs have had them.
    pub fn finish(&mut self, window: &mut Window, splits: &[Split]) {
        let (Some(slice), Some(split)) = (window.slices.last(), splits.last()) else { return };
        let (at, total) = (slice.at, slice.samples.total());
        let has_work_of = |wanted: &dyn Fn(&Whose) -> bool| {
            split.work_of_any(wanted) > total.known.mul_f64(IDLE_NOISE)
        };
        // Samples trail the host, so a lone job's work can show just after its end.
        let since = slice.samples.start().unwrap_or(at) - MOST_LAG;
        let mut lately = window.slices.iter().rev().take_while(|slice| slice.at >= since);
        let had_lone_job = lately.any(|slice| slice.holders.len() == 1)
            && self.outside_work_at.is_none_or(|then| at.since(then) >= ALONE_AFTER);
        let is_presumed = |it: &Whose| it.ended_before().is_some() || !it.suspects().is_empty();
        if has_work_of(&|it| it.job().is_none() && !(had_lone_job && is_presumed(it))) {
            self.outside_work_at = Some(at);
        }

        if let (Some(from), None) = (slice.samples.start(), self.why_untraceable(window)) {
            match self.watched.back_mut() {
                Some((_, until)) if from.since(*until) <= 2 * slice.lag => {
                    *until = slice.sampled_at
                }
                _ => self.watched.push_back((from, slice.sampled_at)),
            }
            self.watched.drain(..self.watched.len().saturating_sub(STRETCHES_KEPT));
        }
        // Somebody unseen is still there for as long as some work, and some memory, may be theirs.
        if slice.may_hide_a_process() && has_work_of(&Whose::is_nameless) {
            window.presence.note_unseen((at, at), false);
        }
        window.close(split::due(window, splits));
    }

    /// Why it cannot be told whose work the device does now.
    pub fn why_untraceable(&self, window: &Window) -> Option<&str> {
        let &Slice { at, is_in_doubt, .. } = window.slices.last()?;
        // A process is unknown for a reading as it ends, and a stray until a job has been given it.
        let unknown = |stay: &Stay| match &stay.whose {
            Whose::Unknown { why: Untraced::Ended, .. } => None,
            Whose::Unknown { why: why @ Untraced::Stray(_), since, .. } => {
                (at.since(*since) > 2 * OPEN_FOR).then(|| why.text())
            }
            // Its job's account may open later, and must not take this time for idle.
            Whose::Unknown { why: why @ Untraced::UnknownSlot(_), .. } => Some(why.text()),
            Whose::Unknown { why, since, .. } => (at > *since).then(|| why.text()),
            _ => None,
        };
        match &self.list_fault {
            Some(fault) => Some(&fault.text),
            None if is_in_doubt => Some(READING_IN_DOUBT),
            None if self.hides_processes() => {
                Some("the GPU is busy, but the driver lists no process")
            }
            None => window.presence.listed.values().find_map(unknown),
        }
    }
}
