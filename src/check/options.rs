//! The check's command line. Its man page is generated from it.

use crate::cli::{self, time};
use clap::{CommandFactory, Parser, error::ErrorKind};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

const AFTER_HELP: &str = "\
Options take one dash or two. A TIME is like 10s or 5min, or bare seconds.

Exit status:
  0  every figure is right
  1  the check could not be made, as without a driver or the monitor
  2  a usage error
  3  a figure is wrong or absent
  4  no figure is wrong, but some cannot be checked here
  5  the GPU is in use, or came into use during the check";

/// The monitor's options that leave its reports as the check needs them.
const MAY_BE_PASSED: [&str; 8] = [
    "gpm",
    "log",
    "prometheus",
    "call-timeout",
    "init-timeout",
    "retry-min",
    "retry-max",
    "rescan",
];

/// Check condor_gpu_monitor's figures against known loads on a real GPU
///
/// For about three minutes it loads one free GPU, with one process and then two, and prints their
/// true usage and memory beside what the monitor measured. It also says how much the monitor slows
/// a kernel's launch, how the firmware names processes, and how the energy counter compares with
/// the power. It needs only NVIDIA's driver, and changes no setting. Keep HTCondor from starting
/// jobs on the GPU meanwhile.
#[derive(Debug, Parser)]
#[command(name = "condor_gpu_monitor_check", bin_name = "condor_gpu_monitor_check", version)]
#[command(after_help = AFTER_HELP, args_override_self = true)]
pub struct Options {
    /// The GPU or MIG instance, by the start of its UUID or as CUDA0 [default: the first free one
    /// that CUDA_VISIBLE_DEVICES allows]
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub gpu: Option<String>,

    /// Save the raw readings and the true loads in FILE, for the project's tests to replay
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,

    /// The monitor to check [default: condor_gpu_monitor beside this program, or else on PATH]
    #[arg(long, value_name = "PROGRAM")]
    pub monitor: Option<PathBuf>,

    /// Length of each of the six loads; a shorter one allows a larger error
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = time("2s", "10min"), allow_hyphen_values = true)]
    pub phase: Duration,

    /// After a bare "--": options for the monitor, such as -gpm off
    #[arg(last = true, value_name = "MONITOR OPTIONS")]
    pub monitor_options: Vec<String>,
}

impl Options {
    /// `arguments` begin with the program's name. Asking for help gives an error that holds it.
    pub fn read(arguments: Vec<OsString>) -> Result<Self, clap::Error> {
        let options = Self::try_parse_from(cli::with_two_dashes(arguments))?;
        match objection(&options.monitor_options) {
            Some(why) => Err(Self::command().error(ErrorKind::ValueValidation, why)),
            None => Ok(options),
        }
    }
}

fn objection(monitor_options: &[String]) -> Option<String> {
    let arguments = [OsString::new()].into_iter().chain(monitor_options.iter().map(Into::into));
    let given = match cli::parse(arguments.collect()) {
        Ok(cli) => cli.given,
        Err(error) => match error.kind() {
            ErrorKind::DisplayHelp => vec!["help".into()],
            ErrorKind::DisplayVersion => vec!["version".into()],
            _ => return Some(format!("the monitor refuses this: {}", cli::complaint(&error))),
        },
    };
    let name = given.iter().find(|name| !MAY_BE_PASSED.contains(&name.as_str()))?;
    let allowed = MAY_BE_PASSED.join(", -");
    Some(format!("the check cannot run the monitor with -{name}; it passes on only -{allowed}"))
}
