//! Saved state: the trait by which each part of a machine is saved and restored, and the files that hold the result.
//!
//! A saved value is CBOR with named fields, and `docs/snapshot-format.md` promises that later releases read it. So a
//! saved field or variant is never renamed or given another meaning, and a new field needs `#[serde(default)]`.

mod archive;
mod cache;
mod fingerprint;
pub mod path;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
pub use archive::{Archive, ArchiveWriter, Piece};
pub use cache::{Cache, Key};
pub use ciborium::Value;
pub use fingerprint::Fingerprint;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A part of a machine. Both calls come while no hart runs and guest time stands still.
pub trait Stateful {
    /// Describes all that a guest could notice, and changes none of it.
    fn save(&mut self, saver: &mut Saver) -> Result<Value>;

    /// Takes up a state, whatever the present one is, and makes its wires and timers follow. It takes no input.
    ///
    /// The value may come from anywhere, so whatever could cause a panic later is refused here.
    fn restore(&mut self, value: &Value, loader: &Loader) -> Result<()>;
}

/// Implements [`Stateful`] for a type of which a guest can change nothing.
#[macro_export]
macro_rules! stateless {
    ($name:ty) => {
        impl $crate::state::Stateful for $name {
            fn save(&mut self, _: &mut $crate::state::Saver) -> anyhow::Result<$crate::state::Value> {
                Ok($crate::state::Value::Null)
            }

            fn restore(&mut self, _: &$crate::state::Value, _: &$crate::state::Loader) -> anyhow::Result<()> {
                Ok(())
            }
        }
    };
}

/// A host file that a saved state makes no sense without.
#[derive(Clone)]
pub struct Dependency {
    pub path: PathBuf,
    pub file: Arc<File>,
    /// Whether the guest's writes go to it.
    pub written: bool,
    /// The earlier states that a written image can go back to, oldest first.
    pub marks: Vec<String>,
}

/// What is to become of the marks that written images have for one snapshot file.
pub struct Marking {
    /// How the names of those marks start.
    pub prefix: String,
    /// Any others of them are removed.
    pub keep: Vec<String>,
    /// Whether the present state gets one.
    pub add: bool,
}

/// What a part needs for the state of its back end. The default leaves back ends out.
#[derive(Default)]
pub struct Saver<'a> {
    /// Takes bulk data.
    pub archive: Option<&'a mut ArchiveWriter>,
    /// `None` leaves back ends out.
    pub dependencies: Option<Vec<Dependency>>,
    pub marking: Option<&'a Marking>,
}

impl Saver<'_> {
    pub fn backend(&mut self, backend: &mut dyn Stateful) -> Result<Value> {
        if self.dependencies.is_some() { backend.save(self) } else { Ok(Value::Null) }
    }
}

/// The counterpart of [`Saver`]. The default leaves back ends as they are.
#[derive(Default)]
pub struct Loader<'a> {
    pub archive: Option<&'a Archive>,
}

impl Loader<'_> {
    pub fn backend(&self, backend: &mut dyn Stateful, value: &Value) -> Result<()> {
        if self.archive.is_some() { backend.restore(value, self) } else { Ok(()) }
    }
}

pub fn encode(value: &impl Serialize) -> Result<Value> {
    Value::serialized(value).map_err(|ciborium::value::Error::Custom(reason)| anyhow!(reason))
}

pub fn decode<T: DeserializeOwned>(value: &Value) -> Result<T> {
    value.deserialized().map_err(|ciborium::value::Error::Custom(reason)| anyhow!(reason))
}

/// A map of named fields.
pub fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    Value::Map(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
}

pub fn field<'a>(record: &'a Value, name: &str) -> Result<&'a Value> {
    let found = record.as_map().and_then(|fields| fields.iter().find(|(key, _)| key.as_text() == Some(name)));
    found.map(|(_, value)| value).with_context(|| format!("missing field `{name}`"))
}

/// Decodes one field.
pub fn get<T: DeserializeOwned>(record: &Value, name: &str) -> Result<T> {
    decode(field(record, name)?).with_context(|| format!("field `{name}`"))
}

pub fn to_bytes(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).expect("any value can be written to memory");
    bytes
}

pub fn from_bytes(bytes: &[u8]) -> Result<Value> {
    ciborium::from_reader(bytes).context("it is not CBOR")
}

/// Zeros are left out of a snapshot.
pub fn is_zeros(bytes: &[u8]) -> bool {
    bytes.chunks(4096).all(|part| *part == [0; 4096][..part.len()])
}
