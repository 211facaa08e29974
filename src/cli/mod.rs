//! The command line. The man page and the shell completions are generated from it.

mod ignored;
mod mode;

pub use ignored::warnings;
pub use mode::{Format, Mode};

use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser, ValueEnum, error::ErrorKind};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

const AFTER_HELP: &str = "\
Options take one dash or two. A TIME is like 500ms, 10s or 5min, or bare seconds.

Exit status:
  0  success, or stopped by SIGTERM, SIGINT or a closed stdout
  1  an error of the program's own, such as output that cannot be written
  2  a usage error
  3  -once: no GPU could be measured; -diagnose: a check failed;
     -report: no such job, or HTCondor's records cannot be read;
     -switch: refused, or the monitor has not started
  4  -once: a GPU is faulty and the rest were measured; -diagnose: warnings only;
     -switch: the monitor runs, but its status is not ok";

/// Usage errors, which clap reports, are 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Error = 1,
    Failed = 3,
    Partial = 4,
}

/// Report GPU usage, memory, energy and health to HTCondor, per device and per job
///
/// With no options it writes ClassAds for the startd until it is stopped. Put
/// 90-gpu-monitor.conf in HTCondor's config.d, and run it with -switch. For Windows, which has no
/// -switch, see windows.md in the manual.
#[derive(Debug, Parser)]
#[command(name = "condor_gpu_monitor", bin_name = "condor_gpu_monitor", version, after_help = AFTER_HELP)]
#[command(args_override_self = true)]
pub struct Cli {
    /// Measure for about a second, print one report and exit
    #[arg(long)]
    pub once: bool,

    /// Print a table, redrawn in place on a terminal, where q quits
    #[arg(long, conflicts_with = "json")]
    pub table: bool,

    /// Print one JSON object per report
    #[arg(long)]
    pub json: bool,

    /// Check the driver, the GPUs and HTCondor's setup, and say how to fix what is wrong
    #[arg(long, conflicts_with_all = ["once", "table", "prometheus"])]
    pub diagnose: bool,

    /// As root, have this node's startd start its GPU monitor afresh while jobs run on; "stock"
    /// goes back to HTCondor's own until the next -switch
    #[arg(long, value_enum, ignore_case = true, value_name = "TO", num_args = 0..=1, default_missing_value = "configured", exclusive = true)]
    pub switch: Option<SwitchTo>,

    /// Use two built-in, simulated GPUs in place of a driver
    #[arg(long, conflicts_with = "backend")]
    pub simulate: bool,

    /// Log raw readings, call times and the driver's own output to stderr
    #[arg(long)]
    pub verbose: bool,

    /// Show one job's use of its GPUs, or the GPU hours of many jobs
    #[arg(help_heading = "On an access point", long, conflicts_with_all = ["once", "diagnose", "table", "prometheus", "simulate"])]
    pub report: bool,

    /// With -report: a job such as 123.0, a cluster or a user [default: all users]
    #[arg(help_heading = "On an access point", value_name = "JOB|USER", value_parser = subject)]
    pub subject: Option<Subject>,

    /// With -report: how far back to count, as a TIME or a date in UTC [default: 1week]
    #[arg(help_heading = "On an access point", long, value_name = "TIME", requires = "report", value_parser = since, allow_hyphen_values = true)]
    pub since: Option<Since>,

    /// Time between reports
    #[arg(help_heading = "What is measured, and how often", long, value_name = "TIME", default_value = "10s", value_parser = time("1ms", "1h"), allow_hyphen_values = true)]
    pub interval: Duration,

    /// Give each job its own figures, or only those of its devices
    #[arg(
        help_heading = "What is measured, and how often",
        long,
        value_enum,
        ignore_case = true,
        default_value = "on"
    )]
    pub per_job: Switch,

    /// Window of RecentGPUsUsage
    #[arg(help_heading = "What is measured, and how often", long, value_name = "TIME", default_value = "5min", value_parser = time("5s", "1day"), allow_hyphen_values = true)]
    pub recent: Duration,

    /// Which GPUs to read: all, NVIDIA's or AMD's; cuda gives memory only, and takes some on each GPU
    #[arg(
        help_heading = "What is measured, and how often",
        long,
        value_enum,
        ignore_case = true,
        default_value = "auto"
    )]
    pub backend: BackendChoice,

    /// Read whole GPUs' compute and bandwidth from their performance counters, where they have them
    #[arg(
        help_heading = "What is measured, and how often",
        long,
        value_enum,
        ignore_case = true,
        default_value = "on"
    )]
    pub gpm: Switch,

    /// How figures reach a job's record: through its starter's file where that is possible, or
    /// only by ad
    #[arg(
        help_heading = "Under a startd",
        long,
        value_enum,
        ignore_case = true,
        default_value = "auto"
    )]
    pub delivery: DeliveryChoice,

    /// How long a job's ad with no news waits; longer with very many devices
    #[arg(help_heading = "Under a startd", long, value_name = "TIME", default_value = "5min", value_parser = time("1s", "1h"), allow_hyphen_values = true)]
    pub heartbeat: Duration,

    /// Also log to FILE, which moves to FILE.old at 1 MiB
    #[arg(help_heading = "The log and other files", long, value_name = "FILE")]
    pub log: Option<PathBuf>,

    /// Also write each report to FILE, for node_exporter's textfile collector
    #[arg(help_heading = "The log and other files", long, value_name = "FILE")]
    pub prometheus: Option<PathBuf>,

    /// Let go of the driver while PATH exists
    #[arg(help_heading = "The log and other files", long, value_name = "PATH")]
    pub pause_file: Option<PathBuf>,

    /// Keep job totals across restarts in FILE, or "none" [default: under a startd,
    /// .condor_gpu_monitor.state in its log folder]
    #[arg(help_heading = "The log and other files", long, value_name = "FILE")]
    pub state_file: Option<PathBuf>,

    /// First wait before trying a failed driver or GPU again
    #[arg(help_heading = "Retries and time limits", long, value_name = "TIME", default_value = "1s", value_parser = time("1ms", "1day"), allow_hyphen_values = true)]
    pub retry_min: Duration,

    /// Longest wait between tries
    #[arg(help_heading = "Retries and time limits", long, value_name = "TIME", default_value = "5min", value_parser = time("1ms", "1day"), allow_hyphen_values = true)]
    pub retry_max: Duration,

    /// Time after which a driver call counts as hung [default: 20s; 5s with -once or -diagnose]
    #[arg(help_heading = "Retries and time limits", long, value_name = "TIME", value_parser = time("100ms", "1h"), allow_hyphen_values = true)]
    pub call_timeout: Option<Duration>,

    /// Time allowed for the driver to start [default: 2min; 45s with -once or -diagnose]
    #[arg(help_heading = "Retries and time limits", long, value_name = "TIME", value_parser = time("100ms", "1h"), allow_hyphen_values = true)]
    pub init_timeout: Option<Duration>,

    /// Time between looks for new GPUs and drivers, each from a fresh process
    #[arg(help_heading = "Retries and time limits", long, value_name = "TIME", default_value = "10min", value_parser = time("1s", "30days"), allow_hyphen_values = true)]
    pub rescan: Duration,

    /// The options that are on the command line, by their names without dashes in front.
    #[arg(skip)]
    pub given: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Switch {
    #[value(aliases = ["true", "yes", "1"])]
    On,
    #[value(aliases = ["false", "no", "0"])]
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum SwitchTo {
    Configured,
    Stock,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum DeliveryChoice {
    Auto,
    Ad,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum BackendChoice {
    Auto,
    Nvml,
    Cuda,
    Amd,
}

#[derive(Clone, Debug)]
pub enum Subject {
    Job(u64, u64),
    Cluster(u64),
    User(String),
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Job(cluster, process) => write!(f, "{cluster}.{process}"),
            Self::Cluster(cluster) => write!(f, "{cluster}"),
            Self::User(name) => f.write_str(name),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Since {
    Ago(Duration),
    /// As the time since 1970.
    Date(Duration),
}

fn subject(text: &str) -> Result<Subject, &'static str> {
    // HTCondor's ids have 31 bits.
    let number = |text: &str| text.parse::<i32>().ok().and_then(|number| number.try_into().ok());
    let id = match text.split_once('.') {
        Some((cluster, process)) => {
            number(cluster).zip(number(process)).map(|(c, p)| Subject::Job(c, p))
        }
        None => number(text).map(Subject::Cluster),
    };
    // A name goes into a ClassAd string, for which HTCondor has two rules of escaping.
    let is_name = text.chars().any(|c| !c.is_ascii_digit() && c != '.')
        && !text.chars().any(|c| c.is_control() || c == '"' || c == '\\');
    id.or(is_name.then(|| Subject::User(text.to_owned())))
        .ok_or("expected a job such as 123.0, a cluster such as 123, or a user's name")
}

fn since(text: &str) -> Result<Since, &'static str> {
    let date = ["", ":00", " 00:00:00"]
        .iter()
        .find_map(|rest| humantime::parse_rfc3339_weak(&format!("{text}{rest}")).ok());
    let date = date
        .filter(|date| *date <= SystemTime::now())
        .and_then(|date| date.duration_since(UNIX_EPOCH).ok());
    date.map(Since::Date).or(time("1s", "10years")(text).ok().map(Since::Ago)).ok_or(
        "expected a time such as 12h or 30days, up to 10years, or a past date such as 2026-01-31",
    )
}

/// A parser for a time from `least` to `most`.
pub fn time(
    least: &'static str,
    most: &'static str,
) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    let parse = |text: &str| match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    move |text| {
        let in_range = |time: &Duration| (parse(least)..=parse(most)).contains(&Some(*time));
        parse(text)
            .filter(in_range)
            .ok_or_else(|| format!("expected a time from {least} to {most}"))
    }
}

/// `arguments` begin with the program's name. Asking for help gives an error that holds it.
pub fn parse(arguments: Vec<OsString>) -> Result<Cli, clap::Error> {
    let mut command = Cli::command();
    let matches = command.try_get_matches_from_mut(with_two_dashes(arguments))?;
    let given = command.get_arguments().filter(|option| {
        matches.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine)
    });
    let given = given.filter_map(|option| option.get_long().map(str::to_owned)).collect();
    let cli = Cli { given, ..Cli::from_arg_matches(&matches)? };
    let message = match &cli.subject {
        _ if cli.retry_min > cli.retry_max => "--retry-min is longer than --retry-max".to_owned(),
        Some(subject) if !cli.report => format!("unexpected argument '{subject}' without --report"),
        Some(Subject::Job(..)) if cli.since.is_some() => {
            "--since does not apply to one job, whose runs are all shown".to_owned()
        }
        _ => return Ok(cli),
    };
    Err(Cli::command().error(ErrorKind::ValueValidation, message))
}

/// The same for a configured or running monitor's arguments, which lack the name.
pub fn parse_words(words: &[String]) -> Result<Cli, clap::Error> {
    let name = std::iter::once("condor_gpu_monitor".into());
    parse(name.chain(words.iter().map(Into::into)).collect())
}

/// What is wrong, in one line.
pub fn complaint(error: &clap::Error) -> String {
    let text = error.to_string();
    text.lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned()
}

/// HTCondor's tools write `-once`, which clap would take for four short options.
pub fn with_two_dashes(mut arguments: Vec<OsString>) -> Vec<OsString> {
    for argument in arguments.iter_mut().skip(1) {
        if matches!(argument.as_encoded_bytes(), [b'-', letter, _, ..] if letter.is_ascii_alphabetic())
        {
            *argument = [OsString::from("-"), argument.clone()].into_iter().collect();
        }
    }
    arguments
}
