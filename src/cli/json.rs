//! Properties written as a JSON object.

use std::ffi::OsString;

use anyhow::{Context, Result};
use serde_json::{Map, Value};

/// The same properties as a list: a nested object gives dotted keys, and an array repeats its key.
pub fn properties(text: &[u8]) -> Result<Vec<(String, Option<OsString>)>> {
    let object: Map<_, _> = serde_json::from_slice(text).context("the JSON is malformed")?;
    let mut list = Vec::new();
    object.into_iter().for_each(|(key, value)| flatten(key, value, &mut list));
    Ok(list)
}

fn flatten(key: String, value: Value, list: &mut Vec<(String, Option<OsString>)>) {
    match value {
        Value::Null => {}
        Value::String(text) => list.push((key, Some(text.into()))),
        Value::Bool(_) | Value::Number(_) => list.push((key, Some(value.to_string().into()))),
        Value::Array(items) => {
            // QEMU's lists of strings are written `[{"str": "…"}]`.
            items.into_iter().for_each(|item| flatten(key.clone(), item.get("str").cloned().unwrap_or(item), list))
        }
        Value::Object(members) => {
            members.into_iter().for_each(|(name, value)| flatten(format!("{key}.{name}"), value, list))
        }
    }
}
