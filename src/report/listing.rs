//! The ads that one of HTCondor's tools prints, one at a time and however many there are.

use crate::htcondor::Ad;
use crate::model::one_line;
use anyhow::{Context, Result, anyhow, bail};
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::process::Stdio;

/// Runs a tool to its end, and passes each ad, with only these attributes, to `take`.
///
/// A schedd allows no newline in a value, so in this format no text of a user's can pass for
/// another value, or hide one.
pub fn each(tool: &str, arguments: &[&str], names: &[&str], take: impl FnMut(&Ad)) -> Result<()> {
    read(tool, &[arguments, &["-long", "-attributes", &names.join(",")]].concat(), take)
}

/// The same for the collector's slots, with each attribute evaluated.
pub fn each_slot(arguments: &[&str], names: &[&str], take: impl FnMut(&Ad)) -> Result<()> {
    read("condor_status", &[arguments, &["-af:lngV"], names].concat(), take)
}

/// Runs a tool whose `arguments` have it print ads.
pub fn read(tool: &str, arguments: &[&str], mut take: impl FnMut(&Ad)) -> Result<()> {
    let mut command = crate::os::tool_command(tool, None);
    command.args(arguments);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            anyhow!(error).context(format!("this needs HTCondor's {tool} on the PATH"))
        }
        _ => anyhow!(error).context(format!("cannot run {tool}")),
    })?;
    let (stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).context("no pipes")?;
    let complaint = std::thread::spawn(move || {
        let mut bytes = Vec::new();
        let _ = stderr.read_to_end(&mut bytes);
        // The first paragraph has the cause, and the rest is general advice.
        let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
        let cause = text.trim().split("\n\n").next().unwrap_or_default();
        one_line(cause.split("\nExtra Info:").next().unwrap_or_default())
    });
    let (mut stdout, mut ad) = (BufReader::new(stdout), Vec::new());
    loop {
        let before = ad.len();
        stdout.read_until(b'\n', &mut ad).with_context(|| format!("cannot read from {tool}"))?;
        let is_over = ad.len() == before;
        // An empty line ends an ad.
        if ad[before..].trim_ascii().is_empty() {
            if before > 0 {
                take(&Ad::parse(&String::from_utf8_lossy(&ad)));
            }
            ad.clear();
        }
        if is_over {
            break;
        }
    }
    let (status, complaint) = (child.wait()?, complaint.join().unwrap_or_default());
    match (status.success(), complaint.is_empty()) {
        (true, _) => Ok(()),
        (false, true) => bail!("{tool} failed with {status}"),
        (false, false) => bail!("{tool} says: {}.", complaint.trim_end_matches('.')),
    }
}
