//! How much of a device's memory can be one job's.
//!
//! Some memory is listed for no process: managed memory, that of hidden processes, and what earlier
//! ones have left behind. Only what has appeared during a job can be the job's.

use super::level::Level;
use super::presence::{Bytes, Departure};
use super::standing::Standing;
use super::window::{Slice, last_level, levels};
use crate::model::{Bounds, Verdict};
use crate::tuning::samples::MOST_BYTES;
use crate::tuning::sharing::{CONTEXT_LISTED_WITHIN, MEMORY_NOISE};

/// A new CUDA context takes up to this much.
const CONTEXT_BYTES: u64 = 600 << 20;

/// Whether the last slice's only user, who was there before too, may have had what was freed.
pub fn fleeting(slices: &[Slice]) -> u64 {
    let [.., before, last] = slices else { return 0 };
    let is_one_user = last.users().count() == 1 && last.users().eq(before.users());
    last.memory.filter(|it| is_one_user && it.departure.is_none()).map_or(0, |it| it.freed)
}

/// The unlisted memory that is not one job's, since it was there before the job or has outlived its
/// process. `None` before the job's first look.
pub type Foreign = Option<Bounds<u64>>;

/// Whether that may be a hidden neighbour's.
pub fn may_hide_a_neighbour(foreign: Foreign, level: &Level) -> bool {
    foreign.is_some_and(|foreign| foreign.high > level.idle())
}

/// Carries it from the level `before` to that of `now`. `is_there` if the job may have a process.
fn follow(foreign: Foreign, before: Option<Level>, now: Level, is_there: bool) -> Bounds<u64> {
    let (unlisted, was) = (now.unlisted(), before.map_or(0, |it| it.unlisted()));
    let is_partial = now.listed.0.is_partial || before.is_some_and(|it| it.listed.0.is_partial);
    // What was there before may have gone with whoever has left.
    let is_still_there =
        |left: Departure| is_there && (left.bytes == Bytes::default() || was <= now.idle());
    let tells =
        |before: &Level| !before.listed.0.is_partial && now.departure.is_none_or(is_still_there);
    let Some(foreign) = foreign.or(before.filter(tells).map(|_| Bounds::exactly(was))) else {
        let is_certain = unlisted <= now.idle() || !(is_there || is_partial);
        return Bounds { low: if is_certain { unlisted } else { 0 }, high: unlisted };
    };
    let mut foreign = foreign.map(|bytes| bytes.min(MOST_BYTES));
    let rise = unlisted.saturating_sub(was);
    if before.is_some_and(|before| before.memory.source != now.memory.source) {
        // Another source may count the driver's reserve, or leave it out.
        foreign = foreign.map(|bytes| (bytes + unlisted).saturating_sub(was));
    } else if before.is_none() {
        foreign.high += unlisted;
    } else if let Some(Departure { bytes, is_turnover }) = now.departure {
        foreign.low += if is_turnover { 0 } else { rise.min(bytes.known) };
        foreign.high += if bytes.is_partial { unlisted } else { rise };
        // What remains after a fall may be the job's, in place of what has gone.
        if is_there && unlisted + MEMORY_NOISE < foreign.low && unlisted > now.idle() {
            foreign.low = 0;
        }
    }
    // A process that allocates between two driver calls makes a dip that lasts one look.
    let level = if now.departure.is_none() { unlisted.max(was) } else { unlisted };
    foreign.map(|bytes| bytes.min(level))
}

/// What else is known of the slice in which a job's memory is judged.
pub struct Company {
    /// Whether it has a sign of anybody else, and whether none has come for long, before or after.
    pub has_any: bool,
    pub is_alone: bool,
    pub has_unseen_work: bool,
}

/// A job's memory in the last of these slices.
pub fn of_job(
    job: &Standing,
    slices: &[Slice],
    company: &Company,
    foreign: &mut Foreign,
) -> Bounds<u64> {
    let [earlier @ .., slice] = slices else { return Bounds::default() };
    let before = last_level(earlier);
    let Some(users) = &slice.users else {
        if let Some(level) = slice.memory.filter(|level| level.has_list && job.may_hold) {
            *foreign = Some(follow(*foreign, before, level, true));
        }
        // A list that fails once costs only that look.
        let lasts = job.may_hold && earlier.last().is_none_or(|it| it.users.is_none());
        return Bounds {
            low: 0,
            high: slice.memory.filter(|_| lasts).map_or(0, |it| it.memory.used),
        };
    };
    let counted = |verdict, bytes: u64| match verdict {
        Verdict::Own => Bounds::exactly(bytes),
        Verdict::OwnIfAlone if company.is_alone => Bounds::exactly(bytes),
        Verdict::OwnIfAlone | Verdict::Unknown => Bounds { low: 0, high: bytes },
        Verdict::SomeoneElses => Bounds::default(),
    };
    let (mut sum, mut ours) = (Bounds::default(), None);
    let (mut may_be_anothers, mut is_a_neighbours) = (false, false);
    for (whose, bytes) in users.iter() {
        let verdict = job.verdict(whose);
        sum = sum.with(counted(verdict, bytes.known), u64::saturating_add);
        if verdict != Verdict::SomeoneElses {
            ours = Some(bytes.plus(ours.unwrap_or_default()));
        }
        // Any neighbour with room for a CUDA context can have managed memory.
        let is_large = bytes.is_partial || bytes.known > MEMORY_NOISE;
        may_be_anothers |= verdict >= Verdict::Unknown && is_large;
        is_a_neighbours |= verdict == Verdict::SomeoneElses && bytes.is_partial;
    }
    if let Some(level) = slice.memory.filter(|_| job.may_hold) {
        let foreign = *foreign.insert(follow(*foreign, before, level, ours.is_some()));
        let at_once = !company.has_any
            && level.departure.is_none()
            && (ours.is_some() || company.has_unseen_work);
        let lasting = if at_once { level.unlisted() } else { lasting(slices, foreign.low) };
        let noise = if ours.is_some_and(|it| it.is_partial) { 0 } else { level.noise() };
        let above = |bytes: u64| Some(lasting.saturating_sub(bytes)).filter(|it| *it > noise);
        let is_certain = company.is_alone && !may_be_anothers;
        let low = above(foreign.high).filter(|_| is_certain).unwrap_or(0);
        // With no process of its own, it has none of what a neighbour is listed without.
        let high = above(foreign.low).filter(|_| ours.is_some() || !is_a_neighbours).unwrap_or(0);
        sum = sum.with(Bounds { low, high }, u64::saturating_add);
    }
    let is_possible = |bytes| slice.memory.map_or(bytes <= MOST_BYTES, |it| it.is_possible(bytes));
    let with_fleeting = sum.high.saturating_add(fleeting(slices));
    sum.high = if sum.high > 0 && is_possible(with_fleeting) { with_fleeting } else { sum.high };
    let peaks = slice.peaks.iter().map(|(whose, bytes)| counted(job.verdict(whose), *bytes));
    let possible = peaks.chain([sum]).filter(|bytes| is_possible(bytes.high));
    possible.fold(Bounds::default(), |most, bytes| most.with(bytes, u64::max))
}

/// The unlisted memory that has been there for more than a moment. A process can have memory just
/// before it is listed and just after, and its context for some seconds.
fn lasting(slices: &[Slice], foreign: u64) -> u64 {
    let mut levels = levels(slices).map(|(slice, level)| (slice.at, level.unlisted()));
    let (Some((now, unlisted)), Some((mut at, before))) = (levels.next(), levels.next()) else {
        return 0;
    };
    let mut least = unlisted.min(before);
    let may_be_a_context = least.saturating_sub(foreign) <= CONTEXT_BYTES;
    while may_be_a_context && least > foreign && now.since(at) < CONTEXT_LISTED_WITHIN {
        let Some(earlier) = levels.next() else { break };
        (at, least) = (earlier.0, least.min(earlier.1));
    }
    least
}
