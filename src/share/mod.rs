//! Shared folders: a 9P2000.L server. A device sees a [`Server`], which turns a request's bytes into a reply's.
//!
//! The guest resolves symbolic links itself, so the server never has to follow one. A fid is a path below the folder,
//! and [`folder`] alone turns paths into descriptors.

mod attributes;
mod entries;
mod fids;
mod folder;
mod ownership;
mod session;
#[cfg(test)]
mod tests;
mod transfer;
mod wire;

use std::io;
use std::path::PathBuf;
use std::str::FromStr;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
pub use session::{Session, SessionState};

pub use crate::host::buffer::Buffer;
use crate::state::Stateful;

/// The far end of a 9P channel.
pub trait Server: Stateful + Send {
    /// Answers one request, and returns the reply's length. That is 0 if either buffer is too short for any message.
    fn serve(&mut self, request: Buffer, reply: Buffer) -> usize;

    /// Forgets the client.
    fn reset(&mut self);
}

/// Where the owners, modes and types that the guest gives its files are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SecurityModel {
    /// In the host's files, as far as the host allows.
    #[default]
    None,
    /// In the host's files. What the host does not allow is an error.
    Passthrough,
    /// In extended attributes.
    MappedXattr,
    /// In hidden files.
    MappedFile,
}

impl SecurityModel {
    pub fn is_mapped(self) -> bool {
        matches!(self, Self::MappedXattr | Self::MappedFile)
    }
}

impl FromStr for SecurityModel {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "none" => Ok(Self::None),
            "passthrough" => Ok(Self::Passthrough),
            "mapped" | "mapped-xattr" => Ok(Self::MappedXattr),
            "mapped-file" => Ok(Self::MappedFile),
            _ => Err(format!("'{name}' is not a security model; use none, passthrough, mapped-xattr or mapped-file")),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShareOptions {
    #[serde(with = "crate::state::path")]
    pub path: PathBuf,
    pub security_model: SecurityModel,
    pub read_only: bool,
    /// In a mapped model, the host's mode for new files. By default 0600.
    pub fmode: Option<u32>,
    /// The same for folders. By default 0700.
    pub dmode: Option<u32>,
}

fn require(condition: bool, otherwise: Errno) -> io::Result<()> {
    if condition { Ok(()) } else { Err(otherwise.into()) }
}
