//! The fuzz targets. libFuzzer runs them through `fuzz/src/main.rs`, and `tests/containment` on seeded inputs.
//!
//! A target fails by a panic, a hang or an allocation without bound. It uses only files below the working folder, which
//! [`enter`] sets, and no network but its own sockets on loopback.

mod devices;
mod edits;
mod files;
pub mod guest;
mod kernel;
mod packets;
mod share;
mod states;
mod text;

use std::path::Path;

pub struct Target {
    pub name: &'static str,
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Returns whether the input was taken for sound, as each seed must be.
    pub run: fn(&[u8]) -> bool,
}

pub const TARGETS: &[Target] = &[
    text::FLAGS,
    text::SCRIPTS,
    text::MONITOR,
    text::GDB,
    devices::DEVICES,
    share::SHARE,
    packets::PACKETS,
    states::SNAPSHOTS,
    states::RECORDINGS,
    kernel::KERNEL,
    files::PROGRAMS,
    files::IMAGES,
];

/// Moves the process into an empty folder, deep enough that `..` is in there too.
pub fn enter(folder: &Path) {
    std::fs::create_dir(folder.join("work")).unwrap();
    std::env::set_current_dir(folder.join("work")).unwrap();
}

/// Keeps a slash only after a letter or digit, so that no path starts at the root or climbs more than one folder.
fn confine(input: &[u8]) -> Vec<u8> {
    let before = [0].iter().chain(input);
    let tame = |(&byte, before): (&u8, &u8)| if byte == b'/' && !before.is_ascii_alphanumeric() { b'_' } else { byte };
    input.iter().zip(before).map(tame).collect()
}

/// An input of several messages, each after its length. The last may be cut short.
fn messages(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (len, rest) = input.split_first_chunk()?;
        let message;
        (message, input) = rest.split_at(rest.len().min(u16::from_le_bytes(*len).into()));
        Some(message)
    })
}

/// The counterpart of [`messages`].
fn join(messages: &[Vec<u8>]) -> Vec<u8> {
    messages.iter().flat_map(|message| [&(message.len() as u16).to_le_bytes(), &message[..]].concat()).collect()
}
