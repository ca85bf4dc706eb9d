//! For `#[serde(with = "crate::state::path")]`: a path is saved absolute, as text or, if it is not UTF-8, as bytes.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

use super::Value;

/// `PathBuf` or `Option<PathBuf>`.
pub trait Field: Sized {
    fn path(&self) -> Option<&Path>;

    fn from_path(path: Option<PathBuf>) -> Option<Self>;
}

impl Field for PathBuf {
    fn path(&self) -> Option<&Path> {
        Some(self)
    }

    fn from_path(path: Option<PathBuf>) -> Option<Self> {
        path
    }
}

impl Field for Option<PathBuf> {
    fn path(&self) -> Option<&Path> {
        self.as_deref()
    }

    fn from_path(path: Option<PathBuf>) -> Option<Self> {
        Some(path)
    }
}

pub fn serialize<S: Serializer>(field: &impl Field, serializer: S) -> Result<S::Ok, S::Error> {
    let Some(path) = field.path() else { return serializer.serialize_none() };
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    match path.to_str() {
        Some(text) => serializer.serialize_str(text),
        None => serializer.serialize_bytes(path.as_os_str().as_encoded_bytes()),
    }
}

pub fn deserialize<'de, F: Field, D: Deserializer<'de>>(deserializer: D) -> Result<F, D::Error> {
    let field = match Value::deserialize(deserializer)? {
        Value::Null => F::from_path(None),
        Value::Text(text) => F::from_path(Some(text.into())),
        Value::Bytes(bytes) => F::from_path(Some(OsString::from_vec(bytes).into())),
        _ => None,
    };
    field.ok_or_else(|| D::Error::custom("expected a path"))
}
