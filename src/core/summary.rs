//! Joins the accounts and the supervisor's knowledge into one report, with what is wrong.

use super::attribution::Card;
use super::ordinals::Ordinals;
use super::supervisor::{ListedCard, Supervisor};
use super::{Core, Tracing};
use crate::model::*;
use crate::tuning::samples::STALE_CARD;

/// Whether a card's figures are being read.
enum Readability {
    Readable,
    Faulty(Fault),
    /// It has no known fault, but has been silent for too long.
    Overdue,
    /// The monitor is paused, has no worker for it, or has not got to it yet.
    Waiting,
}

fn readability(core: &Core, uuid: &DeviceId, card: &Card, now: BootTime) -> Readability {
    let supervisor = core.supervisors.of_driver(card.driver);
    match (card.health.past.read_fault.clone(), card.read_at) {
        (Some(fault), _) => Readability::Faulty(fault),
        _ if supervisor.paused || host_fault(supervisor, uuid).is_some() => Readability::Waiting,
        (None, Some(at)) if now.since(at) < STALE_CARD => Readability::Readable,
        (None, Some(_)) if !supervisor.is_starting() => Readability::Overdue,
        (None, _) => Readability::Waiting,
    }
}

/// What keeps a worker from reading this card, if that is the host's fault and not the card's.
fn host_fault(supervisor: &Supervisor, uuid: &DeviceId) -> Option<Fault> {
    supervisor.card_fault(uuid, false).filter(|fault| fault.kind == FaultKind::Host)
}

pub fn has_readable_card(core: &Core, now: BootTime) -> bool {
    let mut cards = core.accounts.cards.iter();
    cards.any(|(uuid, card)| matches!(readability(core, uuid, card, now), Readability::Readable))
}

/// It is told only once all other cards have been read, so that their names are known.
fn has_unread_sick_card(core: &Core, supervisor: &Supervisor) -> bool {
    let is_unread = |card: &&ListedCard| {
        let account = card.uuid.as_ref().and_then(|uuid| core.accounts.cards.get(uuid));
        account.is_none_or(|account| account.read_at.is_none())
    };
    let mut unread = supervisor.cards.iter().filter(is_unread).peekable();
    unread.peek().is_some()
        && unread.all(|card| card.fault.as_ref().is_some_and(Fault::hits_jobs_too))
}

pub fn report(core: &Core, clock: &Clock) -> Report {
    let (supervisors, cards) = (&core.supervisors, &core.accounts.cards);
    let read_at = cards.values().filter_map(|card| card.read_at).max();
    let mut report = Report {
        time: clock.unix(),
        interval_seconds: clock.now.since(core.reported_at).as_secs_f64(),
        last_reading: read_at.map(|at| clock.unix_at(at)),
        jobs: core.jobs(clock.now),
        // This keeps all GPU jobs away, which the driver of a mere built-in GPU must not do.
        driver_failed: supervisors.first().fails_jobs,
        has_unread_sick_card: supervisors.any(|it| has_unread_sick_card(core, it)),
        ..Report::default()
    };
    report.findings.faults.extend(supervisors.iter().filter_map(|it| it.driver_fault.clone()));
    let mut overdue = false;
    for (uuid, card) in cards {
        let readability = readability(core, uuid, card, clock.now);
        overdue |= matches!(readability, Readability::Overdue);
        add_card(&mut report, core, (uuid, card), readability, clock.now);
    }
    let any_readable = has_readable_card(core, clock.now);
    for supervisor in supervisors.iter() {
        add_nameless_cards(&mut report, supervisor, any_readable);
        add_stranded_cards(&mut report, supervisor);
    }
    add_lapsed_ordinals(&mut report, &core.accounts.ordinals);
    report.usage = sum_known(report.gpus.iter().map(|gpu| gpu.usage));
    report.memory_mib = report.gpus.iter().filter_map(|gpu| gpu.memory_mib).max();

    let is_starting = supervisors.any(|it| it.is_starting() && !it.has_fault());
    report.findings.base_status = match (any_readable, report.findings.faults.is_empty()) {
        _ if supervisors.are_paused() => Status::Paused,
        (true, _) => Status::Ok,
        (false, true) if overdue => Status::Degraded,
        // The faults are from before this start, or are another driver's.
        (false, false) if is_starting => Status::Starting,
        (false, false) => Status::Failed,
        (false, true) => Status::Starting,
    };
    let listed_without_driver = cards.values().any(|card| {
        let has_no_driver = supervisors.of_driver(card.driver).first_ready.is_none();
        has_no_driver && card.read_at.is_none() && !card.inherited
    });
    match report.findings.base_status {
        Status::Paused => report.findings.notes = vec!["the pause file exists".to_owned()],
        Status::Starting => report.findings.notes = vec!["waiting for the driver".to_owned()],
        Status::Failed if listed_without_driver => {
            let note = "the GPUs are listed through CUDA, without figures; \
                -backend cuda would give their memory but not their usage";
            report.findings.notes = vec![note.to_owned()];
        }
        _ if any_readable => {
            report.findings.notes.extend(remarks(core));
            report.findings.notes.extend(missing_figures(&report.gpus, core.settings.tracing));
            let ordinals = supervisors.iter().filter_map(|it| it.ordinals_fault.as_ref());
            report
                .findings
                .notes
                .extend(ordinals.map(|why| format!("ids like CUDA0 get no figures: {why}")));
        }
        _ => {}
    }
    report
}

fn add_card(
    report: &mut Report,
    core: &Core,
    (uuid, card): (&DeviceId, &Card),
    readability: Readability,
    now: BootTime,
) {
    let name = uuid.short();
    let readable = matches!(readability, Readability::Readable);
    if matches!(readability, Readability::Overdue) {
        report
            .findings
            .flaws
            .push(format!("{name} has given no reading for over {} s", STALE_CARD.as_secs()));
    }
    if card.devices.is_empty() {
        report.findings.notes.push(format!("{name} is in MIG mode with no instance"));
    }
    let fault = match readability {
        Readability::Faulty(fault) => Some(fault),
        _ => card.health.past.need_of_reset(),
    };
    let state = match fault.as_ref().map(|fault| fault.kind) {
        Some(FaultKind::Lost) => DeviceState::Lost,
        Some(FaultKind::NeedsReset | FaultKind::NeedsReboot | FaultKind::NeedsDrain) => {
            DeviceState::NeedsReset
        }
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
    let sensors = card.sensors.report(now, readable, card.health.memory_errors());
    report.power_watts = sum_known([report.power_watts, power.power_watts]);
    let reports = card.devices.iter().map(|device| device.report(uuid, now, core.settings.tracing));
    report.gpus.extend(reports.map(|device| DeviceReport {
        cuda_ordinal: core.accounts.ids_of(&device.uuid).0,
        other_ids: core.accounts.ids_of(&device.uuid).1.to_vec(),
        name: card.name.clone(),
        state: match fault.is_none() && device.occupant.is_some() {
            true => DeviceState::Occupied,
            false => state,
        },
        reason: fault.as_ref().map(|fault| fault.text.clone()),
        // By now the pid may be another process's.
        occupant: device.occupant.clone().filter(|_| readable),
        power,
        sensors: sensors.clone(),
        ..device
    }));
    for fault in fault.into_iter().chain(host_fault(core.supervisors.of_driver(card.driver), uuid))
    {
        let fault = Fault::new(fault.kind, format!("{name}: {fault}"));
        report.findings.faults.push(fault.of_driver(card.driver));
    }
}

/// Names the cards that wait for a new worker while an old one is kept for a slow card. If there
/// is no worker at all, the fault of the last start is about every card.
fn add_stranded_cards(report: &mut Report, supervisor: &Supervisor) {
    let Some(cause) = supervisor.driver_fault.as_ref().filter(|_| supervisor.has_reader()) else {
        return;
    };
    for (index, card) in supervisor.stranded_cards() {
        let name = card.uuid.as_ref().map(|uuid| uuid.short().to_owned());
        let name = name.unwrap_or_else(|| format!("GPU at index {index}"));
        let text = format!("{name} is not read, as no new worker can start");
        report.findings.faults.push(Fault::new(cause.kind, text).of_driver(cause.driver));
    }
}

/// The startd goes on handing out ids such as `CUDA0` that give no figures any more.
fn add_lapsed_ordinals(report: &mut Report, ordinals: &Ordinals) {
    for (id, uuid) in ordinals.lapsed() {
        report.add_lapsed_id(id, uuid, ordinals.has_lost_some());
    }
}

/// The cards that failed before they gave their UUID.
fn add_nameless_cards(report: &mut Report, supervisor: &Supervisor, any_readable: bool) {
    for (index, card) in supervisor.cards.iter().enumerate() {
        let (None, Some(fault)) = (&card.uuid, &card.fault) else { continue };
        let fault = Fault::new(fault.kind, format!("GPU at index {index}: {fault}"));
        // A container or glidein that is given only some of the GPUs is working as intended.
        if fault.kind == FaultKind::NoPermission && any_readable {
            report.findings.notes.push(fault.text);
        } else {
            report.findings.faults.push(fault.of_driver(supervisor.driver.id));
        }
    }
}

/// What is worth knowing of the cards, although it is no fault.
pub fn remarks(core: &Core) -> impl Iterator<Item = String> {
    core.accounts.cards.iter().flat_map(|(uuid, card)| {
        let is_stuck = card.devices.iter().any(|device| device.observer.gauge.is_stuck());
        let stuck = is_stuck.then(|| "its utilization reading is stuck at 100%".to_owned());
        let remarks = [card.health.remark(), card.energy.comparison.remark(), stuck];
        remarks.into_iter().flatten().map(|remark| format!("{}: {remark}", uuid.short()))
    })
}

/// One note for each cause, naming the first device and counting the rest.
fn missing_figures(gpus: &[DeviceReport], tracing: Tracing) -> Vec<String> {
    let mut causes: Vec<(&str, &str, &str, usize)> = Vec::new();
    for gpu in gpus.iter().filter(|gpu| gpu.reason.is_none()) {
        for (&figure, why) in &gpu.missing {
            match causes.iter_mut().find(|cause| cause.0 == figure && cause.1 == why) {
                _ if figure == "attribution" && tracing == Tracing::Off => {}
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
