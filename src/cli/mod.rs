//! The command line. The man page and the shell completions are generated from it.

mod ignored;
mod mode;
mod values;

pub use ignored::warnings;
pub use mode::{Format, Mode};
pub use values::{Month, Subject, When, time};

use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser, ValueEnum, error::ErrorKind};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

const AFTER_HELP: &str = "\
Options take one dash or two. A TIME is like 500ms, 10s or 5min, or bare seconds.

Exit status:
  0  success, or stopped by SIGTERM, SIGINT or a closed stdout
  1  an error of the program's own, such as output that cannot be written
  2  a usage error
  3  -once: no GPU could be measured; -diagnose: a check failed;
     -report: no such job, or HTCondor's records cannot be read;
     -pool: the collector does not answer, or has no GPU node;
     -switch: refused, or the monitor has not started
  4  -once: a GPU is faulty and the rest were measured; -diagnose: warnings only;
     -report -csv: some jobs may be missing;
     -pool: a node is in trouble, or with -idle a job is listed;
     -switch: the monitor runs, but its status is not ok";

const ON_AN_ACCESS_POINT: &str = "On an access point";
/// The options that make no sense there.
const ON_A_NODE: [&str; 5] = ["once", "diagnose", "table", "prometheus", "simulate"];
/// The options that need `-report`. One job takes only the last.
const OF_REPORT: [&str; 7] = ["by", "since", "until", "month", "csv", "global", "name"];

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

    /// With -once: print plain ads, one for each device, as condor_status -ads reads them
    #[arg(long, requires = "once", conflicts_with_all = ["json", "table", "diagnose", "report", "pool"])]
    pub long: bool,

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

    /// Show one job's use of its GPUs, that of each job of a sweep, or the GPU hours of many jobs
    #[arg(help_heading = ON_AN_ACCESS_POINT, long, conflicts_with_all = ON_A_NODE)]
    pub report: bool,

    /// With -report: a job such as 123.0, a cluster, a DAG's id, a batch name or a user [default: all users]
    #[arg(help_heading = ON_AN_ACCESS_POINT, value_name = "JOB|SWEEP|USER", value_parser = values::subject)]
    pub subject: Option<Subject>,

    /// With -report: what to add the hours up by [default: user]
    #[arg(help_heading = ON_AN_ACCESS_POINT, long, value_enum, ignore_case = true)]
    pub by: Option<By>,

    /// With -report: where the period begins, as a TIME ago or a date in UTC [default: 1week before its end]
    #[arg(help_heading = ON_AN_ACCESS_POINT, long, value_name = "TIME", value_parser = values::when, allow_hyphen_values = true)]
    pub since: Option<When>,

    /// With -report: where it ends, in the same way [default: now]
    #[arg(help_heading = ON_AN_ACCESS_POINT, long, value_name = "TIME", value_parser = values::when, allow_hyphen_values = true)]
    pub until: Option<When>,

    /// With -report: the period is this month in UTC, such as 2026-11
    #[arg(help_heading = ON_AN_ACCESS_POINT, long, conflicts_with_all = ["since", "until"], value_parser = values::month)]
    pub month: Option<Month>,

    /// With -report: print the rows as CSV
    #[arg(help_heading = ON_AN_ACCESS_POINT, long, conflicts_with = "json")]
    pub csv: bool,

    /// With -report: ask this schedd, and not the local one; can be repeated
    #[arg(help_heading = ON_AN_ACCESS_POINT, long, value_name = "SCHEDD")]
    pub name: Vec<String>,

    /// With -report: ask every schedd that the collector lists
    #[arg(help_heading = ON_AN_ACCESS_POINT, long, conflicts_with = "name")]
    pub global: bool,

    /// Show the pool's GPU nodes, sick GPUs and idle jobs, from the configured collector or this one
    #[arg(help_heading = ON_AN_ACCESS_POINT, long, value_name = "COLLECTOR", conflicts_with = "report", conflicts_with_all = ON_A_NODE)]
    pub pool: Option<Option<String>>,

    /// With -pool: list only the jobs whose GPUs have been idle for this long
    #[arg(help_heading = ON_AN_ACCESS_POINT, long, value_name = "TIME", value_parser = time("0s", "10years"), allow_hyphen_values = true)]
    pub idle: Option<Duration>,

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

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum By {
    User,
    Group,
    Project,
    Model,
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
    match contradiction(&cli) {
        Some(message) => Err(Cli::command().error(ErrorKind::ValueValidation, message)),
        None => Ok(cli),
    }
}

fn contradiction(cli: &Cli) -> Option<String> {
    let of_report = OF_REPORT.into_iter().find(|name| cli.given.iter().any(|it| it == name));
    let has_several_schedds = cli.global || cli.name.len() > 1;
    Some(match (&cli.subject, of_report) {
        _ if cli.retry_min > cli.retry_max => "--retry-min is longer than --retry-max".to_owned(),
        _ if cli.idle.is_some() && cli.pool.is_none() => "--idle needs --pool".to_owned(),
        (Some(subject), _) if !cli.report => {
            format!("unexpected argument '{subject}' without --report")
        }
        (_, Some(option)) if !cli.report => format!("--{option} needs --report"),
        (Some(id @ (Subject::Job(..) | Subject::Cluster(_))), _) if has_several_schedds => {
            format!("each schedd has its own {id}: give one with --name")
        }
        (Some(Subject::Job(..)), Some(option)) if option != "name" => {
            format!("--{option} does not apply to one job, whose runs are all shown")
        }
        _ if cli.since.zip(cli.until).is_some_and(|(since, until)| !since.is_before(until)) => {
            "--since is not before --until".to_owned()
        }
        _ => return None,
    })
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
