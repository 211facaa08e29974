//! One JSON object a line. What is unknown is left out, not null.

use serde::Serialize;
use serde_json::Value;

pub fn line(value: &impl Serialize) -> String {
    format!("{}\n", tidied(value))
}

/// Without what is unknown, and with numbers to six decimals.
pub fn tidied(value: &impl Serialize) -> Value {
    let mut value = serde_json::to_value(value).unwrap_or_default();
    tidy(&mut value);
    value
}

fn tidy(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(tidy);
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Number(number) if number.is_f64() => {
            *value = number.as_f64().map(|n| (n * 1e6).round() / 1e6 + 0.0).into();
        }
        _ => {}
    }
}
