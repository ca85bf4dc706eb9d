//! Turns what a guest sends to its terminal into plain text, and picks out the marks that our commands print.

use serde::{Deserialize, Serialize};

const ESCAPE: u8 = 0x1b;
const BELL: u8 = 7;
/// A mark is an operating system command that no terminal knows: this, its text, and a bell.
pub const MARK_START: &[u8] = b"\x1b]H";
/// The longest string in an escape sequence. Stray bytes that look like the start of one hide no more than this.
const STRING_LIMIT: usize = 512;

pub enum Shown {
    Nothing,
    Text(u8),
    Mark(String),
}

/// Where in an escape sequence the output is (ECMA-48, section 5).
#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Screen {
    #[default]
    Text,
    Escape,
    ControlSequence,
    /// With all its bytes so far.
    ControlString(Vec<u8>),
}

impl Screen {
    pub fn take(&mut self, byte: u8) -> Shown {
        let (next, shown) = match (std::mem::take(self), byte) {
            (_, ESCAPE) => (Self::Escape, Shown::Nothing),
            (_, b'\n') | (Self::Text, b'\t' | b' '..=b'~' | 0x80..) => (Self::Text, Shown::Text(byte)),
            (Self::Escape, b'[') | (Self::ControlSequence, b' '..=b'?') => (Self::ControlSequence, Shown::Nothing),
            (Self::Escape, b']' | b'P' | b'X' | b'^' | b'_') => {
                (Self::ControlString(vec![ESCAPE, byte]), Shown::Nothing)
            }
            (Self::Escape, b' '..=b'/') => (Self::Escape, Shown::Nothing),
            (Self::ControlString(bytes), BELL) => {
                let mark = bytes.strip_prefix(MARK_START).map(|text| String::from_utf8_lossy(text).into());
                (Self::Text, mark.map_or(Shown::Nothing, Shown::Mark))
            }
            (Self::ControlString(mut bytes), _) if bytes.len() < STRING_LIMIT => {
                bytes.push(byte);
                (Self::ControlString(bytes), Shown::Nothing)
            }
            _ => (Self::Text, Shown::Nothing),
        };
        *self = next;
        shown
    }
}
