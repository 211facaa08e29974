//! Reads what HTCondor prints: an ad, or a dump of its configuration.

use crate::model::Usages;

/// Lines of `name = value`. Values are not evaluated, so an expression is no number and no text.
pub struct Ad<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Ad<'a> {
    pub fn parse(text: &'a str) -> Self {
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        Self(lines.filter_map(|line| line.split_once(" = ")).collect())
    }

    /// An empty line ends each ad.
    pub fn all(text: &'a str) -> impl Iterator<Item = Self> {
        text.split("\n\n").map(Self::parse)
    }

    /// For a whole slot's ad. HTCondor prints a newline in a job's string as it is, so after a line
    /// that ends within a string, the rest may be the job's and not the startd's.
    pub fn parse_if_sound(text: &'a str) -> Option<Self> {
        text.lines().all(|line| quotes_in(line).is_multiple_of(2)).then(|| Self::parse(text))
    }

    /// A value that is an ad itself: `[ a = 1; b = 2 ]`.
    pub fn nested(value: &'a str) -> Option<Self> {
        let entries = value.strip_prefix('[')?.strip_suffix(']')?.split(';');
        Some(Self(entries.filter_map(|entry| entry.trim().split_once(" = ")).collect()))
    }

    pub fn entries(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.iter().copied()
    }

    /// HTCondor's names ignore case.
    pub fn value(&self, name: &str) -> Option<&'a str> {
        let found = self.entries().find(|(other, _)| other.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value).filter(|value| *value != "undefined")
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
        text_in(self.value(name)?)
    }

    /// The entries of a string that is a list. Any other value has none.
    pub fn items(&self, name: &str) -> Vec<String> {
        items(&self.text(name).unwrap_or_default()).map(str::to_owned).collect()
    }
}

/// The text of a value that is one whole string.
pub fn text_in(value: &str) -> Option<String> {
    let text = value.strip_prefix('"')?.strip_suffix('"')?;
    (quotes_in(text) == 0).then(|| text.replace("\\\"", "\""))
}

/// The entries of a list in the configuration or in a string.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ', '\t', '"']).filter(|item| !item.is_empty())
}

fn number(text: &str, most: f64) -> Option<f64> {
    text.parse().ok().filter(|number| (0.0..=most).contains(number))
}

/// A quote within a string has a backslash before it.
fn quotes_in(text: &str) -> usize {
    text.match_indices('"').filter(|(at, _)| !text[..*at].ends_with('\\')).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_by_their_type_and_nonsense_is_unknown() {
        let text = "a = \"x = \t\\\"y\"\nB = { 0.5,undefined,-1 }\nC = 1.0E+308\nD = \"7\"\nE = {  }\nF = C";
        let ad = Ad::parse(text);
        assert_eq!(ad.text("A").unwrap(), "x = \t\"y");
        assert_eq!(ad.numbers("B", 1.0, 3), Some(vec![Some(0.5), None, None]));
        assert_eq!([ad.numbers("B", 1.0, 2), ad.numbers("E", 1.0, 2)], [None, None]);
        assert_eq!(["C", "D", "F", "G"].map(|name| ad.number(name, 1e9)), [None; 4]);
    }
}
