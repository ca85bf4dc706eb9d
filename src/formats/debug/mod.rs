//! What a program says about itself: symbols, source lines, call frames and the layout of its types.

mod btf;
mod dwarf_types;
mod file;
mod layouts;
mod symbols;
mod unwind;

pub use btf::find_btf;
pub use file::{DebugFile, Place};
pub use layouts::{Field, Layouts, Wanted};
pub use symbols::{Symbol, Symbols};
pub use unwind::{Frame, backtrace};

type Reader = gimli::EndianArcSlice<gimli::LittleEndian>;

#[cfg(test)]
pub(crate) mod tests;
