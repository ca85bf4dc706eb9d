//! Edits a command line from raw keys, with history and completion. Line-editing crates need a terminal of their own.

use std::collections::VecDeque;

const MAX_LINE: usize = 8192;
const MAX_HISTORY: usize = 64;
const ESCAPE: u8 = 0x1b;

pub struct Editor {
    prompt: &'static str,
    /// What Tab completes.
    names: Vec<&'static str>,
    line: Vec<char>,
    cursor: usize,
    /// A line that has lost characters is not run.
    has_overflowed: bool,
    /// The bytes so far of an escape sequence or of a UTF-8 character.
    partial: Vec<u8>,
    after_return: bool,
    /// The newest first.
    history: VecDeque<String>,
    /// How many entries back the line comes from.
    recalled: usize,
}

impl Editor {
    pub fn new(prompt: &'static str, names: Vec<&'static str>) -> Self {
        let (line, partial, history) = Default::default();
        Self {
            prompt,
            names,
            line,
            cursor: 0,
            has_overflowed: false,
            partial,
            after_return: false,
            history,
            recalled: 0,
        }
    }

    pub fn clear(&mut self) {
        self.partial.clear();
        self.replace("");
        self.recalled = 0;
    }

    /// The prompt and the line, with the cursor in its place.
    pub fn draw(&self) -> String {
        format!("{}{}{}", self.prompt, self.text(), "\x08".repeat(self.line.len() - self.cursor))
    }

    /// Returns what to echo, and the line if this key has ended it.
    pub fn press(&mut self, byte: u8) -> (String, Option<String>) {
        if std::mem::replace(&mut self.after_return, byte == b'\r') && matches!(byte, b'\n' | 0) {
            return Default::default();
        }
        if matches!(byte, b'\r' | b'\n') {
            return self.enter();
        }
        self.partial.push(byte);
        let echo = match self.partial[..] {
            [ESCAPE] | [ESCAPE, b'[' | b'O'] => return Default::default(),
            [ESCAPE, .., b'0'..=b'9' | b';'] if self.partial.len() < 8 => return Default::default(),
            [b'\t'] => self.complete(),
            [..0x20 | 0x7f, ..] => self.edit(),
            _ => match str::from_utf8(&self.partial) {
                Err(error) if error.error_len().is_none() => return Default::default(),
                Err(_) => self.insert("\u{fffd}"),
                Ok(text) => self.insert(&String::from(text)),
            },
        };
        self.partial.clear();
        (echo, None)
    }

    fn text(&self) -> String {
        self.line.iter().collect()
    }

    fn replace(&mut self, text: &str) {
        self.line = text.chars().collect();
        (self.cursor, self.has_overflowed) = (self.line.len(), false);
    }

    fn redraw(&self) -> String {
        format!("\r\x1b[K{}", self.draw())
    }

    fn enter(&mut self) -> (String, Option<String>) {
        let (line, has_overflowed) = (self.text(), self.has_overflowed);
        self.clear();
        if has_overflowed {
            return (format!("\nthe line is longer than {MAX_LINE} characters\n"), Some(String::new()));
        }
        if !line.is_empty() && self.history.front() != Some(&line) {
            self.history.push_front(line.clone());
            self.history.truncate(MAX_HISTORY);
        }
        ("\n".into(), Some(line))
    }

    fn insert(&mut self, text: &str) -> String {
        self.has_overflowed |= self.line.len() >= MAX_LINE;
        if self.has_overflowed {
            return String::new();
        }
        self.line.splice(self.cursor..self.cursor, text.chars());
        self.cursor += text.chars().count();
        if self.cursor == self.line.len() { text.into() } else { self.redraw() }
    }

    fn edit(&mut self) -> String {
        let (cursor, len) = (self.cursor, self.line.len());
        let mut removed = 0..0;
        match &self.partial[..] {
            b"\x01" | [ESCAPE, _, b'H'] | b"\x1b[1~" => self.cursor = 0,
            b"\x05" | [ESCAPE, _, b'F'] | b"\x1b[4~" => self.cursor = len,
            b"\x02" | [ESCAPE, _, b'D'] => self.cursor = cursor.saturating_sub(1),
            b"\x06" | [ESCAPE, _, b'C'] => self.cursor = len.min(cursor + 1),
            b"\x10" | [ESCAPE, _, b'A'] => self.recall(self.history.len().min(self.recalled + 1)),
            b"\x0e" | [ESCAPE, _, b'B'] => self.recall(self.recalled.saturating_sub(1)),
            b"\x08" | b"\x7f" => removed = cursor.saturating_sub(1)..cursor,
            b"\x04" | b"\x1b[3~" => removed = cursor..len.min(cursor + 1),
            b"\x0b" => removed = cursor..len,
            b"\x15" => removed = 0..cursor,
            b"\x17" => {
                let word_start = self.line[..cursor].windows(2).rposition(|pair| pair[0] == ' ' && pair[1] != ' ');
                removed = word_start.map_or(0, |space| space + 1)..cursor;
            }
            b"\x03" => self.replace(""),
            _ => return String::new(),
        }
        if !removed.is_empty() {
            self.cursor = removed.start;
            self.line.drain(removed);
        }
        self.redraw()
    }

    fn recall(&mut self, back: usize) {
        self.recalled = back;
        self.replace(&back.checked_sub(1).map(|index| self.history[index].clone()).unwrap_or_default());
    }

    /// Adds what all matching names have in common, or else lists them.
    fn complete(&mut self) -> String {
        let typed = self.text();
        let matching: Vec<_> = self.names.iter().copied().filter(|name| name.starts_with(&typed)).collect();
        let Some(first) = matching.first().filter(|_| self.cursor == self.line.len()) else { return String::new() };
        let shared =
            (typed.len()..=first.len()).rfind(|&len| matching.iter().all(|name| name.starts_with(&first[..len])));
        match &first[typed.len()..shared.unwrap_or(typed.len())] {
            rest if matching.len() == 1 => self.insert(&format!("{rest} ")),
            "" => format!("\n{}\n{}", matching.join(", "), self.draw()),
            rest => self.insert(rest),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn lines(keys: &[u8]) -> Vec<String> {
        let mut editor = Editor::new("> ", vec!["info status", "info registers", "stop"]);
        keys.iter().filter_map(|&key| editor.press(key).1).collect()
    }

    #[test]
    fn keys_edit_recall_and_complete() {
        for (keys, wanted) in [
            ("a\r\nb\n\r", &["a", "b", ""][..]),
            ("aé\x7fc\x1b[Db\x01\x1b[3~\x05d\r", &["bcd"]),
            ("one two \x17x\rlost\x15kept\r", &["one x", "kept"]),
            ("a\rb\r\x1b[A\x1bOA\x1b[A\x1b[B!\r", &["a", "b", "b!"]),
            ("i\tr\t-a\r\x1b[1;5Cs\t\r", &["info registers -a", "stop "]),
        ] {
            assert_eq!(lines(keys.as_bytes()), wanted, "{keys:?}");
        }
        assert_eq!(lines(&[&[b'q'; MAX_LINE + 1][..], b"\rx\r"].concat()), ["", "x"]);
    }

    proptest! {
        #![proptest_config(crate::host::seeded(256))]

        #[test]
        fn a_new_line_recovers_from_any_keys(
            keys in prop::collection::vec(prop_oneof![0..32u8, Just(ESCAPE), Just(b'['), b'A'..b'I', any::<u8>()], 0..40),
        ) {
            prop_assert_eq!(lines(&[&keys[..], b"\nstop\n"].concat()).pop().unwrap(), "stop");
        }
    }
}
