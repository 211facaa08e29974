//! The ads that one of HTCondor's tools prints, one at a time and however many there are.

use crate::htcondor::assignments;
use crate::model::{Usages, one_line};
use anyhow::{Context, Result, anyhow, bail};
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::process::Stdio;

/// One ad, as `-long` prints it. Values are not evaluated, so an expression is unknown.
pub struct Listed<'a>(Vec<(&'a str, &'a str)>);

/// The arguments that have a tool print these attributes. HTCondor allows no newline in a value,
/// so in this format no text of a user's can pass for another value, or hide one.
pub fn format(names: &[&str]) -> [String; 3] {
    ["-long".to_owned(), "-attributes".to_owned(), names.join(",")]
}

impl<'a> Listed<'a> {
    pub fn parse(text: &'a str) -> Self {
        Self(assignments(text).collect())
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        let found = self.0.iter().find(|(other, _)| other.eq_ignore_ascii_case(name));
        found.map(|(_, value)| *value).filter(|value| *value != "undefined")
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.value(name) == Some("true")
    }

    /// A job's owner can set any attribute to anything, so only a number from 0 to `most` counts.
    pub fn number(&self, name: &str, most: f64) -> Option<f64> {
        number(self.value(name)?, most)
    }

    /// A list of from 1 to `longest` entries, of which those that are no such number are unknown.
    pub fn numbers(&self, name: &str, most: f64, longest: usize) -> Option<Usages> {
        let entries = self.value(name)?.strip_prefix('{')?.strip_suffix('}')?.split(',');
        let list: Usages = entries.map(|entry| number(entry.trim(), most)).collect();
        (list.len() <= longest && list.iter().any(Option::is_some)).then_some(list)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(self.value(name)?.strip_prefix('"')?.strip_suffix('"')?.replace("\\\"", "\""))
    }
}

fn number(text: &str, most: f64) -> Option<f64> {
    text.parse().ok().filter(|number| (0.0..=most).contains(number))
}

/// Runs a tool to its end, and passes each ad, with only these attributes, to `take`.
pub fn each(
    tool: &str,
    arguments: &[&str],
    names: &[&str],
    mut take: impl FnMut(&Listed),
) -> Result<()> {
    let mut command = crate::os::tool_command(tool, None);
    command.args(arguments).args(format(names));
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
            take(&Listed::parse(&ad));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_by_their_type_and_nonsense_is_unknown() {
        let text = "a = \"x = \t\\\"y\"\nB = { 0.5,undefined,-1 }\nC = 1.0E+308\nD = \"7\"\nE = {  }\nF = C";
        let ad = Listed::parse(text);
        assert_eq!(ad.text("A").unwrap(), "x = \t\"y");
        assert_eq!(ad.numbers("B", 1.0, 3), Some(vec![Some(0.5), None, None]));
        assert_eq!([ad.numbers("B", 1.0, 2), ad.numbers("E", 1.0, 2)], [None, None]);
        assert_eq!(["C", "D", "F", "G"].map(|name| ad.number(name, 1e9)), [None; 4]);
    }
}
