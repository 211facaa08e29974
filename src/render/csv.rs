//! Rows for a spreadsheet, with the names and the numbers of the JSON.

use super::json;
use serde::Serialize;
use serde_json::Value;

/// A header, and a line for each row. What is unknown is an empty cell.
pub fn table(names: &[&str], rows: impl IntoIterator<Item = impl Serialize>) -> String {
    let line = |row| {
        let row = json::tidied(&row);
        Vec::from_iter(names.iter().map(|name| cell(&row[name]))).join(",") + "\n"
    };
    names.join(",") + "\n" + &String::from_iter(rows.into_iter().map(line))
}

/// A spreadsheet takes even quoted text for a formula, a number or a date, unless it begins with a
/// letter or an apostrophe.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => {
            let mark = if text.starts_with(char::is_alphabetic) { "" } else { "'" };
            format!("\"{mark}{}\"", text.replace(char::is_control, " ").replace('"', "\"\""))
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn text_stays_text_and_what_is_unknown_is_empty() {
        let texts =
            ["jos\u{e9}, \"a\"", "=1+1", "+1", "-1", "@a", "\t=1", " =1", "007", "'a", "a\r\nb"];
        let rows = texts.map(|text| json!({"key": text, "hours": 1.0 / 3.0, "other": 1}));
        let cells = [
            "jos\u{e9}, \"\"a\"\"",
            "'=1+1",
            "'+1",
            "'-1",
            "'@a",
            "' =1",
            "' =1",
            "'007",
            "''a",
            "a  b",
        ];
        let lines = cells.map(|cell| format!("\"{cell}\",0.333333,\n")).concat();
        assert_eq!(table(&["key", "hours", "kwh"], rows), format!("key,hours,kwh\n{lines}"));
    }
}
