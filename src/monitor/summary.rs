//! Joins the accounts and the supervisor's knowledge into one report, with a status and a reason.

use super::Settings;
use super::accounts::{Accounts, Card};
use super::supervisor::Supervisor;
use crate::model::*;

/// A card that has not been read for this long has no present power figure, and no watch.
const STALE_AFTER: Seconds = 10.0;

pub fn report(
    accounts: &mut Accounts,
    supervisor: &Supervisor,
    settings: &Settings,
    clock: &Clock,
) -> Report {
    let mut report = Report { time: clock.unix(), ..Report::default() };
    let mut notes = Vec::new();
    report.faults.extend(supervisor.driver_fault.clone());
    let read_at = accounts.cards.values().filter_map(|card| card.read_at).reduce(f64::max);
    report.last_reading = read_at.map(|at| clock.unix_at(at));

    let (mut any_read, mut overdue) = (false, false);
    let mut watts = Vec::new();
    for (uuid, card) in &mut accounts.cards {
        let fault = card_fault(uuid, card, supervisor);
        let current =
            !supervisor.paused && card.read_at.is_some_and(|at| clock.now - at < STALE_AFTER);
        let readable = current && fault.is_none();
        any_read |= readable;
        if !current && fault.is_none() && card.read_at.is_some() && !supervisor.is_starting() {
            overdue = true;
            notes.push(format!("{} has given no reading for over {STALE_AFTER} s", short_id(uuid)));
        }
        let fault = fault.or_else(|| card.health.fault());
        let state = match fault.as_ref().map(|fault| fault.kind) {
            Some(FaultKind::Lost) => DeviceState::Lost,
            Some(FaultKind::NeedsReset) => DeviceState::NeedsReset,
            Some(_) => DeviceState::Unresponsive,
            None if readable => DeviceState::Ok,
            None => DeviceState::Unknown,
        };
        let [limit, default] = card.health.limits().map(|watts| watts.filter(|_| readable));
        let power = PowerReport {
            power_watts: card.energy.watts.filter(|_| readable),
            power_limit_watts: limit,
            power_default_limit_watts: default,
            energy_joules_total: card.energy.joules,
            energy_source: card.energy.source,
        };
        watts.push(power.power_watts);
        if card.devices.is_empty() {
            notes.push(format!("{} is in MIG mode with no instance", short_id(uuid)));
        }
        for device in &mut card.devices {
            report.gpus.push(DeviceReport {
                card_uuid: uuid.clone(),
                cuda_ordinal: accounts.ordinals.of(&device.ids[0]),
                name: card.name.clone(),
                state,
                reason: fault.as_ref().map(|fault| fault.text.clone()),
                power,
                ..device.report(clock.now, readable, settings)
            });
        }
        report.faults.extend(fault.map(|f| Fault::new(f.kind, format!("{}: {f}", short_id(uuid)))));
    }
    for (index, card) in supervisor.cards.iter().enumerate().filter(|(_, card)| card.uuid.is_none())
    {
        let Some(fault) = &card.fault else { continue };
        let fault = Fault::new(fault.kind, format!("GPU at index {index}: {fault}"));
        // A container or glidein that is given only some of the GPUs is working as intended.
        if fault.kind == FaultKind::NoPermission && any_read {
            notes.push(fault.text);
        } else {
            report.faults.push(fault);
        }
    }

    report.usage = sum_known(report.gpus.iter().map(|gpu| gpu.usage));
    report.memory_mib = report.gpus.iter().filter_map(|gpu| gpu.memory_mib).max();
    report.power_watts = sum_known(watts);
    report.jobs = accounts.jobs(clock.now, settings);
    report.status = match (any_read, report.faults.is_empty()) {
        _ if supervisor.paused => Status::Paused,
        (_, true) if overdue => Status::Degraded,
        (true, true) => Status::Ok,
        (true, false) => Status::Degraded,
        (false, false) => Status::Failed,
        (false, true) => Status::Starting,
    };
    match report.status {
        Status::Paused => notes = vec!["the pause file exists".to_owned()],
        Status::Starting => notes = vec!["waiting for the driver".to_owned()],
        Status::Failed
            if accounts.cards.values().any(|card| card.read_at.is_none() && !card.inherited)
                && supervisor.first_ready.is_none() =>
        {
            notes = vec!["the GPUs are listed through CUDA, without figures; -backend cuda would give their memory but not their usage".to_owned()];
        }
        _ if any_read => {
            notes.extend(missing_figures(&report.gpus, settings));
            let ordinals = supervisor.ordinals_fault.as_ref();
            notes.extend(ordinals.map(|fault| format!("ids like CUDA0 get no figures: {fault}")));
        }
        _ => {}
    }
    let reasons: Vec<String> =
        report.faults.iter().map(Fault::to_string).chain(notes.clone()).collect();
    report.notes = notes;
    report.reason = Some(one_line(&reasons.join("; "))).filter(|reason| !reason.is_empty());
    report
}

fn card_fault(uuid: &str, card: &Card, supervisor: &Supervisor) -> Option<Fault> {
    let cards = &supervisor.cards;
    if let Some(listed) = cards.iter().find(|card| card.uuid.as_deref() == Some(uuid)) {
        return listed.fault.clone();
    }
    // Once every index has a name or a fault, a card that is not among them has gone.
    let all_tried = cards.iter().all(|card| card.uuid.is_some() || card.fault.is_some());
    if cards.is_empty() || !all_tried || (card.read_at.is_none() && !card.inherited) {
        return None;
    }
    let nameless =
        cards.iter().find(|card| card.uuid.is_none()).and_then(|card| card.fault.clone());
    nameless.or_else(|| Some(Fault::new(FaultKind::Lost, "the driver no longer lists this GPU")))
}

/// One note for each cause, naming the first device and counting the rest.
fn missing_figures(gpus: &[DeviceReport], settings: &Settings) -> Vec<String> {
    let mut causes: Vec<(&str, &str, &str, usize)> = Vec::new();
    for gpu in gpus.iter().filter(|gpu| gpu.reason.is_none()) {
        for (&figure, why) in
            gpu.missing.iter().filter(|m| settings.per_job || *m.0 != "attribution")
        {
            match causes.iter_mut().find(|cause| cause.0 == figure && cause.1 == why) {
                Some(cause) => cause.3 += 1,
                None => causes.push((figure, why, &gpu.id, 0)),
            }
        }
    }
    let note = |(figure, why, first, more)| match more {
        0 => format!("no {figure} for {first}: {why}"),
        _ => format!("no {figure} for {first} and {more} more: {why}"),
    };
    causes.into_iter().map(note).collect()
}
