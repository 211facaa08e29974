//! The two ways in which a monitor starts: from a command line, or as a successor.

use super::log::Log;
use super::monitor::{Monitor, Role};
use super::output::{Output, Reader};
use super::rivals;
use super::runtime::Runtime;
use super::screen::Screen;
use super::state::{State, StateFile};
use crate::cli::{self, Cli, DeliveryChoice, Exit, Format, Mode, Switch};
use crate::htcondor::Client;
use crate::htcondor::ads::{Publisher, Settings};
use crate::htcondor::delivery::Delivery;
use crate::htcondor::offline::Offline;
use crate::model::BootTime;
use crate::os::{self, Signals, Startd};
use anyhow::{Context, Result};
use std::ffi::OsString;

/// The default mode: a report every interval, until a signal, a closed stdout or the key `q`.
/// `options` are those of the command line, for a successor.
pub fn stream(
    cli: &Cli,
    format: Format,
    startd: Option<Startd>,
    options: &[OsString],
) -> Result<Exit> {
    let mut signals = Signals::catch().context("cannot handle signals")?;
    if let Some(startd) = startd.as_ref().filter(|_| format == Format::ClassAds)
        && !rivals::stand_by(startd, &mut signals, &mut Log::new(cli.log.clone(), true))
    {
        return Ok(Exit::Success);
    }
    startd.iter().for_each(|startd| os::successor::dismiss(startd.pid));
    let mut monitor = new_monitor(cli, format, startd.as_ref());
    let stopped_by = monitor.run(&mut signals);
    // A startd that shuts down stops us, and lets its jobs run on for days. Its SIGKILL can follow
    // at once, so the successor comes before anything else.
    if let Some(startd) = startd.filter(|startd| Some(startd.pid) == stopped_by) {
        monitor.leave_successor(&startd, options);
    }
    monitor.stop();
    Ok(Exit::Success)
}

fn new_monitor(cli: &Cli, format: Format, startd: Option<&Startd>) -> Monitor {
    let mut log = Log::new(cli.log.clone(), startd.is_some() || !cli.verbose);
    let state = StateFile::new(cli, startd);
    let (saved, tags) = state.load(&mut log).split();
    let runtime = Runtime::new(cli, Mode::Stream(format), startd, (saved, log), BootTime::NEVER);
    let settings = Settings {
        paced: startd.is_some(),
        per_job: cli.per_job == Switch::On,
        on_a_terminal: os::terminal::window().is_some(),
        interval: cli.interval,
        heartbeat: cli.heartbeat,
    };
    let reader = match format {
        Format::ClassAds => Reader::Ads(Box::new(Publisher::new(settings, &runtime.clock, tags))),
        Format::Table => Reader::Table(Box::new(Screen::new())),
        Format::Json => Reader::Json,
    };
    let (fed_startd, now) = (startd.filter(|_| format == Format::ClassAds), runtime.clock.now);
    let client = fed_startd.map(Client::of).filter(|client| client.address.is_some());
    Monitor {
        runtime,
        output: Output::new(reader, cli.prometheus.as_deref()),
        state,
        delivery: fed_startd
            .filter(|_| cli.delivery == DeliveryChoice::Auto)
            .map(|_| Delivery::default()),
        rivals: fed_startd.map(|startd| rivals::Watch::new(startd, now)),
        offline: client.map(|client| Offline::new(client, now)),
        warnings: cli::warnings(cli, Mode::Stream(format), startd.is_some()),
        role: if startd.is_some() { Role::UnderStartd } else { Role::ByHand },
    }
}

/// `arguments` are the startd's pid and the monitor's options. The monitor's state is on stdin.
pub fn successor(arguments: &[OsString]) -> Result<Exit> {
    let mut signals = Signals::catch().context("cannot handle signals")?;
    os::successor::announce()?;
    let pid = arguments.first().and_then(|pid| pid.to_str()?.parse().ok());
    let startd = Startd::with_pid(pid.context("no pid of a startd")?);
    // The pid takes the place of the program's name.
    let cli = cli::parse(arguments.to_vec())?;
    let (saved, tags) = State::parse(&std::io::read_to_string(std::io::stdin())?)?.split();
    let mut log = Log::new(cli.log.clone(), true);
    log.say("staying behind until the running jobs have ended");
    let mode = Mode::Stream(Format::ClassAds);
    let mut monitor = Monitor {
        runtime: Runtime::new(&cli, mode, Some(&startd), (saved, log), os::boot_time()),
        output: Output::new(Reader::Nobody(tags), None),
        state: StateFile::new(&cli, Some(&startd)),
        delivery: Some(Delivery::default()),
        rivals: None,
        offline: None,
        warnings: Vec::new(),
        role: Role::Successor(startd),
    };
    monitor.run(&mut signals);
    monitor.stop();
    Ok(Exit::Success)
}
