//! What several screens say in the same way.

use crate::model::one_line;
use crate::render::text::{WIDTH, or_dash, wrap};
use crate::report::advice::Advice;
use crate::report::run::Ending;
use crate::report::survey::Survey;

pub const PREVENT_SURPLUS: &str = "A job can inherit its owner's larger slot. Except on static \
    slots, an admin prevents that with CLAIM_WORKLIFE = 0 on the GPU nodes.";

pub fn ending(ending: Ending) -> String {
    match ending {
        Ending::Running => "running".to_owned(),
        Ending::Exited { exit_code } => format!("exit code {exit_code}"),
        Ending::Killed { signal } => format!("signal {}", or_dash(signal)),
        Ending::Evicted => "evicted".to_owned(),
        Ending::Held => "held".to_owned(),
        Ending::Removed => "removed".to_owned(),
        Ending::Unknown => "ended".to_owned(),
    }
}

/// A setting is not broken at its `=`.
pub fn paragraph(text: &str, indent: &str) -> Vec<String> {
    let lines = wrap(&one_line(text).replace(" = ", "\0=\0"), indent, WIDTH);
    lines.iter().map(|line| line.replace('\0', " ")).collect()
}

pub fn advice_lines(advice: &Advice) -> Vec<String> {
    let mut lines = paragraph(&advice.text, "  ");
    lines[0].replace_range(..1, "*");
    lines
}

/// An empty line and all that the reader should know, of which the gaps come last and stand out.
pub fn note_lines(survey: &Survey, mut notes: Vec<String>) -> Vec<String> {
    let schedds = survey.schedds.join(", ");
    notes.extend((!schedds.is_empty()).then(|| format!("Schedds: {schedds}")));
    notes.extend(survey.notes.iter().cloned());
    notes.extend(survey.gaps.iter().map(|gap| format!("INCOMPLETE: {gap}")));
    let empty_line = (!notes.is_empty()).then(String::new);
    empty_line.into_iter().chain(notes.iter().flat_map(|note| paragraph(note, ""))).collect()
}
