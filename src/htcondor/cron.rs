//! The GPU monitors among the cron jobs of the startd's configuration.

use super::{Client, Question, items};
use crate::os::{self, monitors::OURS, monitors::STOCK};
use std::path::Path;

/// The cron job of `use feature : GPUs`.
const USUAL_NAME: &str = "GPUs_MONITOR";

/// A value as the startd would read it now.
pub fn setting(name: &str) -> Option<String> {
    Client::default().wait_for(Question::Setting(name)).ok().filter(|value| !value.is_empty())
}

/// Where a value is set, as `FILE, line N`.
pub fn origin(name: &str) -> Option<String> {
    let text = Client::default().wait_for(Question::Origin(name)).ok()?;
    text.lines().find_map(|line| Some(line.trim().strip_prefix("# at: ")?.to_owned()))
}

#[derive(Default)]
pub struct Monitor {
    pub name: String,
    pub program: String,
    pub arguments: String,
    pub metrics: String,
}

impl Monitor {
    /// Those of `STARTD_CRON_JOBLIST`, under any name.
    pub fn all() -> Vec<Self> {
        let list = setting("STARTD_CRON_JOBLIST").unwrap_or_default();
        let mut names: Vec<&str> = Vec::new();
        // The startd runs a repeated name once, but takes another spelling for another job.
        for name in items(&list) {
            names.extend((!names.contains(&name)).then_some(name));
        }
        names.into_iter().filter_map(Self::read).filter(Self::monitors_gpus).collect()
    }

    /// The startd skips a job that has no program.
    fn read(name: &str) -> Option<Self> {
        let job = Self { name: name.to_owned(), ..Self::default() };
        Some(Self {
            program: job.setting("EXECUTABLE")?,
            arguments: job.setting("ARGS").unwrap_or_default(),
            metrics: job.setting("METRICS").unwrap_or_default(),
            ..job
        })
    }

    /// A script around either program is known by its job's name or its metrics.
    fn monitors_gpus(&self) -> bool {
        self.is_stock()
            || self.is_ours()
            || self.name.eq_ignore_ascii_case(USUAL_NAME)
            || self.has_metric("SUM:GPUs")
    }

    /// The name of one of its settings, such as `ARGS`.
    pub fn knob(&self, item: &str) -> String {
        format!("STARTD_CRON_{}_{item}", self.name)
    }

    pub fn setting(&self, item: &str) -> Option<String> {
        setting(&self.knob(item))
    }

    pub fn has_metric(&self, wanted: &str) -> bool {
        items(&self.metrics).any(|metric| metric.eq_ignore_ascii_case(wanted))
    }

    pub fn is_stock(&self) -> bool {
        os::program_name(&self.program) == STOCK
    }

    /// False for a script around our program too.
    pub fn is_ours(&self) -> bool {
        let program = Path::new(&self.program);
        let is_running_now = |own| program.canonicalize().is_ok_and(|program| program == own);
        let own = std::env::current_exe().and_then(|own| own.canonicalize());
        os::program_name(&self.program) == OURS || own.is_ok_and(is_running_now)
    }

    /// The same job with HTCondor's own program.
    pub fn as_stock(&self) -> Self {
        let program = format!("{}/{STOCK}", setting("LIBEXEC").unwrap_or_default());
        Self { name: self.name.clone(), program, ..Self::default() }
    }

    /// Its arguments. In HTCondor's syntax with double quotes, single ones keep spaces in a word,
    /// and a doubled quote stands for itself.
    pub fn words(&self) -> Vec<String> {
        let quoted = self.arguments.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let Some(text) = quoted.map(|text| text.replace("\"\"", "\"")) else {
            return os::split_arguments(&self.arguments);
        };
        let (mut words, mut word, mut in_quotes) = (Vec::new(), None::<String>, false);
        let mut letters = text.chars().peekable();
        while let Some(letter) = letters.next() {
            if letter.is_whitespace() && !in_quotes {
                words.extend(word.take());
            } else if letter != '\'' || (in_quotes && letters.next_if_eq(&'\'').is_some()) {
                word.get_or_insert_default().push(letter);
            } else {
                word.get_or_insert_default();
                in_quotes = !in_quotes;
            }
        }
        words.extend(word);
        words
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_arguments_in_both_of_htcondors_ways() {
        let words = |text: &str| Monitor { arguments: text.into(), ..Monitor::default() }.words();
        assert_eq!(words("-log  /a'b"), ["-log", "/a'b"]);
        assert_eq!(words(r#""-log '/a b/it''s' '' x""y""#), ["-log", "/a b/it's", "", "x\"y"]);
    }
}
