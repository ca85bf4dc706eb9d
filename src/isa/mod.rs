//! The instruction set: each instruction's encoding, mnemonic and meaning, written once.

mod extension;

pub use extension::{Extension, Extensions};
