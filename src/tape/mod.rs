//! The file that holds a recording. `docs/replay.md` describes it.
//!
//! A deterministic machine asks the host the same questions in the same order each time it runs. So a tape numbers the
//! questions, and keeps each answer that is not the usual one. Nothing here knows what they mean.

mod part;
mod player;
mod recorder;
#[cfg(test)]
mod tests;

pub use part::{Kind, word};
pub use player::{Cursor, Ending, Player};
pub use recorder::Recorder;

/// An entry starts with its question's number, a tag for the kind of question, and the answer's length.
const ENTRY_HEADER: usize = 8 + 1 + 8;
