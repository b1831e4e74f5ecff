//! JSON as Python writes it, with bare `NaN` and `Infinity`.

use jiter::{Jiter, JiterError, JsonValue};
use serde_json::Value;

/// The first value in these bytes, and the bytes that it takes. A number that is not finite becomes a text, such as "inf".
pub fn first_value(bytes: &[u8]) -> Result<(Value, usize), JiterError> {
    let mut parser = Jiter::new(bytes).with_allow_inf_nan();
    let value = converted(&parser.next_value()?);
    Ok((value, parser.current_index()))
}

/// The values of a text that has one, or one after another. An error's text names the fault and its line.
pub fn values(text: &str) -> Result<Vec<Value>, String> {
    let (mut values, mut start) = (Vec::new(), 0);
    while !text[start..].trim().is_empty() {
        let (value, length) = first_value(&text.as_bytes()[start..]).map_err(|error| {
            let before = &text[..text.floor_char_boundary(start + error.index)];
            format!("{} at line {}", error.error_type, 1 + before.matches('\n').count())
        })?;
        values.push(value);
        start += length;
    }
    Ok(values)
}

fn converted(value: &JsonValue) -> Value {
    match value {
        JsonValue::Null => Value::Null,
        JsonValue::Bool(truth) => (*truth).into(),
        JsonValue::Int(number) => (*number).into(),
        JsonValue::BigInt(number) => number.to_string().into(),
        JsonValue::Float(number) if number.is_finite() => (*number).into(),
        JsonValue::Float(number) => number.to_string().into(),
        JsonValue::Str(text) => text.as_ref().into(),
        JsonValue::Array(list) => list.iter().map(converted).collect(),
        JsonValue::Object(entries) => entries.iter().map(|(key, value)| (key.as_ref(), converted(value))).collect(),
    }
}
