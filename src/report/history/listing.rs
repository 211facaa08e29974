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
pub fn each(
    tool: &str,
    arguments: &[&str],
    names: &[&str],
    mut take: impl FnMut(&Ad),
) -> Result<()> {
    let mut command = crate::os::tool_command(tool, None);
    command.args(arguments).args(["-long", "-attributes", &names.join(",")]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            anyhow!(error).context(format!("-report needs HTCondor's {tool} on the PATH"))
        }
        _ => anyhow!(error).context(format!("cannot run {tool}")),
    })?;
    let (stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).context("no pipes")?;
    let complaint = std::thread::spawn(move || {
        let mut bytes = Vec::new();
        let _ = stderr.read_to_end(&mut bytes);
        // The first paragraph has the cause, and the rest is general advice.
        let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
        one_line(text.trim().split("\n\n").next().unwrap_or_default())
    });
    // An empty line ends an ad.
    let mut ad = String::new();
    for line in BufReader::new(stdout).split(b'\n').chain([Ok(Vec::new())]) {
        let line = line.with_context(|| format!("cannot read from {tool}"))?;
        let line = line.strip_suffix(b"\r").unwrap_or(&line);
        if !line.is_empty() {
            ad.extend([&String::from_utf8_lossy(line), "\n"]);
        } else if !ad.is_empty() {
            take(&Ad::parse(&ad));
            ad.clear();
        }
    }
    let (status, complaint) = (child.wait()?, complaint.join().unwrap_or_default());
    match (status.success(), complaint.is_empty()) {
        (true, _) => Ok(()),
        (false, true) => bail!("{tool} failed with {status}"),
        (false, false) => bail!("{tool} says: {complaint}"),
    }
}
