//! One poll of one card, which never wakes it.
//!
//! A Radeon suspends some seconds after its firmware was last asked anything, and with some
//! drivers any question wakes it. So the firmware is spared while the card sleeps or might.

use super::die::Die;
use super::files::Files;
use super::health::HealthReader;
use super::processes::Processes;
use super::topology;
use crate::backend::{Cadence, Calls};
use crate::model::*;
use crate::tuning::amd::LEAVE_ALONE;
use crate::tuning::polling::{HEALTH_EVERY, VIDEO_EVERY};
use crate::tuning::samples::RATE_COVERS;
use std::collections::BTreeSet;
use std::time::Duration;

/// With more memory in use than this, a card is not empty.
const EMPTY_CARD_BYTES: u64 = 256 << 20;

pub struct Card {
    pub id: DeviceId,
    pub dies: Vec<Die>,
    health: HealthReader,
    pids: BTreeSet<(DeviceId, u32)>,
    /// When it was last found idle and empty, and the bytes that were in use.
    empty: Option<(BootTime, u64)>,
    video_due: Cadence,
}

/// Whether a card's firmware may be asked.
enum State {
    Awake,
    /// It is idle and empty, and is given time to suspend.
    LeftAlone,
    Suspended,
    Unknown(Fault),
}

impl Card {
    pub fn new(id: DeviceId, dies: Vec<topology::Die>) -> Self {
        Self {
            id,
            dies: dies.into_iter().map(Die::new).collect(),
            health: HealthReader::default(),
            pids: BTreeSet::new(),
            empty: None,
            video_due: Cadence::default(),
        }
    }

    pub fn read(
        &mut self,
        (slow, interval): (SlowCalls, Duration),
        processes: &mut Processes,
        files: &mut Files,
        calls: &mut Calls,
    ) -> Probe<CardReading> {
        if !self.dies.iter().all(|die| topology::is_driven(&die.nodes[0].listing.address)) {
            return Err(Fault::new(FaultKind::Lost, "the driver no longer has this GPU"));
        }
        let mut devices = self.read_users(slow, processes, files, calls);
        let pids = pids_of(&devices);
        let empty_bytes = match &devices[..] {
            [device] if pids.is_empty() => device.look.memory.as_ref().ok().map(|it| it.used),
            _ => None,
        };
        let empty_bytes = empty_bytes.filter(|bytes| *bytes <= EMPTY_CARD_BYTES);
        let processes_changed = pids != self.pids;
        self.pids = pids;

        let state = self.state(empty_bytes, files, calls);
        let asleep = Rate { percent: 0.0, covers: RATE_COVERS, source: Source::Asleep };
        let rates = match &state {
            State::Awake => self
                .dies
                .iter_mut()
                .flat_map(|die| die.rates(empty_bytes.is_none(), files, calls))
                .collect(),
            State::LeftAlone | State::Suspended => vec![Ok(asleep); devices.len()],
            State::Unknown(fault) => vec![Err(fault.clone()); devices.len()],
        };
        let is_idle = rates.iter().all(|rate| rate.as_ref().is_ok_and(|it| it.percent == 0.0));
        let at = calls.now();
        for (device, rate) in devices.iter_mut().zip(rates) {
            device.activity = rate.map(|rate| Activity { at, ring: None, rate: Some(rate) });
        }
        let mut reading = CardReading { at, devices, processes_changed, ..CardReading::default() };
        match state {
            State::Awake => {
                self.empty = empty_bytes.filter(|_| is_idle).map(|bytes| (at, bytes));
                self.read_the_rest(&mut reading, (slow, interval), files, calls);
            }
            State::LeftAlone => {}
            // Its last power must not pass for its present one.
            State::Unknown(_) => reading.power = Some(Power { at, ..Power::default() }),
            // Only a working firmware can suspend, and no job would come to wake a sick card.
            State::Suspended => {
                reading.power = Some(Power { at, ..Power::default() });
                reading.health = Some(Health { has_failed_query: true, ..Health::default() });
                self.dies.iter_mut().for_each(|die| die.silent_since = None);
                self.health = HealthReader::default();
            }
        }
        Ok(reading)
    }

    /// Each device, as yet without its activity.
    fn read_users(
        &mut self,
        slow: SlowCalls,
        processes: &mut Processes,
        files: &mut Files,
        calls: &mut Calls,
    ) -> Vec<DeviceReading> {
        let no_weights =
            || Err(Fault::new(FaultKind::Unsupported, "the driver has no busy time by process"));
        let mut devices = Vec::new();
        for die in &mut self.dies {
            let (users, at) = (die.users(processes, files, calls), calls.now());
            devices.extend(die.nodes.iter().zip(users).map(|(node, (list, memory))| {
                let look = Look::new(at, memory, list);
                DeviceReading {
                    weights: slow.weights.map(|_| Weights {
                        from: at,
                        to: at,
                        percents: no_weights(),
                        last_named: None,
                    }),
                    ..DeviceReading::new(node.id().clone(), Ok(Activity::default()), look)
                }
            }));
        }
        devices
    }

    fn state(&self, empty_bytes: Option<u64>, files: &mut Files, calls: &mut Calls) -> State {
        let (die, now) = (&self.dies[0], calls.now());
        let mut power = |file| files.text(&die.folder.join("power").join(file), calls);
        let is_unchanged = |(at, bytes): (BootTime, u64)| {
            now.since(at) < LEAVE_ALONE && Some(bytes) == empty_bytes
        };
        let status = power("runtime_status");
        // Instinct cards never suspend, whatever their setting.
        let mut may_suspend = || match power("control") {
            _ if die.has_counters() => false,
            Ok(control) => control != "on",
            Err(fault) => fault.kind != FaultKind::Unsupported,
        };
        match status.as_deref() {
            Ok("suspended" | "suspending" | "resuming") => State::Suspended,
            Ok("active") if self.empty.is_some_and(is_unchanged) && may_suspend() => {
                State::LeftAlone
            }
            Ok("active" | "unsupported" | "error") => State::Awake,
            _ if may_suspend() => {
                let why = status.map_or_else(|fault| fault.text, |it| format!("it is {it:.20}"));
                State::Unknown(Fault::new(FaultKind::Other, format!("it may be suspended: {why}")))
            }
            _ => State::Awake,
        }
    }

    fn read_the_rest(
        &mut self,
        reading: &mut CardReading,
        (slow, interval): (SlowCalls, Duration),
        files: &mut Files,
        calls: &mut Calls,
    ) {
        let first = &self.dies[0];
        reading.devices.iter_mut().for_each(|device| device.may_overstate = first.may_overstate);
        // Part of such a die's power is that of another, whose users are unknown.
        let lacks_its_twin = self.dies.len() == 1 && topology::is_one_of_two_dies(&first.nodes[0]);
        reading.power = (!lacks_its_twin).then(|| first.power(files, calls));
        let period = HEALTH_EVERY.min(3 * interval);
        reading.health = self.health.read(&self.dies, period, files, calls);
        reading.sensors =
            slow.sensors.then(|| self.health.sensors(&self.dies, files, calls)).flatten();
        if self.video_due.due(reading.at, VIDEO_EVERY) && first.has_video(files, calls) {
            reading.devices.iter_mut().for_each(|device| device.video = Some(Vec::new()));
            self.empty = None;
        }
    }
}

fn pids_of(devices: &[DeviceReading]) -> BTreeSet<(DeviceId, u32)> {
    let mut pids = BTreeSet::new();
    for device in devices {
        let list = device.look.processes.iter().flatten().flatten();
        pids.extend(list.map(|process| (device.ids[0].clone(), process.pid)));
    }
    pids
}
