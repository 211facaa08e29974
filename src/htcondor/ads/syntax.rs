//! The syntax of one ad. The startd crashes on an ad that is untagged or cut short.

use crate::model::one_line;
use crate::os::stdout::PIPE_BUF;

/// The longest list that fits in a block beside a constraint and a tag.
const LONGEST_LIST: usize = 3500;

pub struct Ad {
    tag: String,
    constraint: &'static str,
    lines: Vec<String>,
    /// Asks the startd to advertise the matching slots at once.
    pub update: bool,
}

impl Ad {
    /// A tag's constraint is frozen at its first ad, so whatever varies is read from the ad's
    /// own attributes.
    pub fn new(tag: &str, constraint: &'static str) -> Self {
        Self { tag: tag.replace('/', "_"), constraint, lines: Vec::new(), update: false }
    }

    pub fn set(mut self, name: &str, expression: impl std::fmt::Display) -> Self {
        self.lines.push(format!("{name} = {expression}\n"));
        self
    }

    /// The startd keeps an attribute that an ad leaves out, so an unknown one has to be said.
    pub fn set_or_undefined(self, name: &str, value: Option<impl ToString>) -> Self {
        self.set(name, value.map_or("undefined".to_owned(), |value| value.to_string()))
    }

    pub fn set_known(self, name: &str, value: Option<impl std::fmt::Display>) -> Self {
        match value {
            Some(value) => self.set(name, value),
            None => self,
        }
    }

    pub fn tag(&self) -> &str {
        &self.tag
    }

    /// Its attributes and an empty line. This is never for the startd.
    pub fn plain(&self) -> String {
        self.lines.concat() + "\n"
    }

    /// The ad as tagged blocks of at most `PIPE_BUF` bytes, nearly always one. The startd joins
    /// the blocks of one tag.
    pub fn blocks(&self) -> Vec<String> {
        let head = format!("SlotMergeConstraint = {}\n", self.constraint);
        let last = format!("- {}{}\n", self.tag, if self.update { " update:true" } else { "" });
        let (mut blocks, mut block) = (Vec::new(), head.clone());
        for line in &self.lines {
            if block.len() + line.len() + last.len() > PIPE_BUF {
                blocks.push(
                    std::mem::replace(&mut block, head.clone()) + &format!("- {}\n", self.tag),
                );
            }
            block += line;
        }
        blocks.push(block + &last);
        blocks
    }
}

/// HTCondor has two rules for backslashes, so neither they nor quotes are written at all.
pub fn string(text: &str) -> String {
    format!("\"{}\"", one_line(text).replace('"', "'").replace('\\', "/"))
}

/// A string of as many of `names` as fit in a block, with commas between them. The names of GPUs
/// need no escaping.
pub fn list(names: &[String]) -> String {
    let mut text = String::new();
    for name in names {
        let comma = if text.is_empty() { "" } else { "," };
        if text.len() + comma.len() + name.len() > LONGEST_LIST {
            break;
        }
        text.extend([comma, name]);
    }
    format!("\"{text}\"")
}
