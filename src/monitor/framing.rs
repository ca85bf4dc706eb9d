//! QMP on the wire: JSON values that follow each other with no separator, where strings may have single quotes.

use std::io;

use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter};
use serde_json::{Serializer, Value};

const MAX_MESSAGE: usize = 1 << 20;

/// Finds where each value ends.
#[derive(Default)]
pub struct Splitter {
    text: Vec<u8>,
    depth: usize,
    quote: Option<u8>,
    is_escaped: bool,
}

impl Splitter {
    /// Returns a value, or why it is none, at its last byte. A control character or `0xff` gives up on a value.
    pub fn push(&mut self, byte: u8) -> Option<Result<Value, String>> {
        let is_complete = match (self.quote, std::mem::take(&mut self.is_escaped), byte) {
            (None, _, b' ' | b'\t' | b'\r' | b'\n') if self.depth > 0 => self.keep(b" "),
            (None, _, b' ' | b'\t' | b'\r' | b'\n') | (_, _, ..0x20 | 0xff) => true,
            (Some(_), false, b'\\') => {
                self.is_escaped = true;
                false
            }
            (Some(_), true, b'\'') => self.keep(b"'"),
            (Some(_), true, _) => self.keep(&[b'\\', byte]),
            (Some(b'\''), _, b'"') => self.keep(b"\\\""),
            (quote, _, b'"' | b'\'') if quote.is_none_or(|quote| quote == byte) => {
                self.quote = quote.xor(Some(byte));
                self.keep(b"\"")
            }
            (None, _, b'{' | b'[') => {
                if self.text == "\u{feff}".as_bytes() {
                    self.text.clear();
                }
                self.depth += 1;
                self.keep(&[byte])
            }
            (None, _, b'}' | b']') => {
                self.depth = self.depth.saturating_sub(1);
                self.keep(&[byte]) || self.depth == 0
            }
            _ => self.keep(&[byte]),
        };
        match is_complete.then(|| std::mem::take(self).text).filter(|text| !text.is_empty())? {
            text if text.len() > MAX_MESSAGE => Some(Err("the message is longer than 1 MiB".into())),
            text => Some(serde_json::from_slice(&text).map_err(|error| format!("JSON parse error, {error}"))),
        }
    }

    /// Returns false, since no value ends by this alone.
    fn keep(&mut self, bytes: &[u8]) -> bool {
        if self.text.len() <= MAX_MESSAGE {
            self.text.extend(bytes);
        }
        false
    }
}

/// One message, with its line's end.
pub fn format(value: &Value, pretty: bool) -> String {
    let mut text = Vec::new();
    let written = match pretty {
        true => value.serialize(&mut Serializer::with_formatter(&mut text, PrettyFormatter::with_indent(b"    "))),
        false => value.serialize(&mut Serializer::with_formatter(&mut text, Spaced)),
    };
    written.expect("a value can be written to memory");
    String::from_utf8_lossy(&text).into_owned() + "\n"
}

/// QEMU's spacing, which scripts that search the text rely on.
struct Spaced;

impl Formatter for Spaced {
    fn begin_array_value<W: ?Sized + io::Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        writer.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + io::Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(writer, first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(b": ")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn split(bytes: &[u8]) -> Vec<Option<Value>> {
        let mut splitter = Splitter::default();
        bytes.iter().filter_map(|&byte| splitter.push(byte)).map(Result::ok).collect()
    }

    #[test]
    fn single_quotes_and_mistakes() {
        assert_eq!(split(br#"{'a': '"}\'', "b": "'"}"#), [Some(json!({"a": "\"}'", "b": "'"}))]);
        assert_eq!(
            split("\u{feff}{}\r\n\r\n} help\n{]{}".as_bytes()),
            [Some(json!({})), None, None, None, Some(json!({}))]
        );
        assert_eq!(split(format!("[\"{}\"][]", "a".repeat(MAX_MESSAGE)).as_bytes()), [None, Some(json!([]))]);
        assert_eq!(format(&json!({"a": [1, 2], "b": {}}), false), "{\"a\": [1, 2], \"b\": {}}\n");
    }

    proptest! {
        #![proptest_config(crate::host::seeded(256))]

        #[test]
        fn any_text_survives_after_any_junk(junk: Vec<u8>, text in r#"[\]\[{}'"\\ aé\n]{0,12}"#, pretty: bool) {
            let value = json!({&text: [&text, {}]});
            let values = split(&[&junk, &b"\xff"[..], format(&value, pretty).as_bytes()].concat());
            prop_assert_eq!(values.last(), Some(&Some(value)));
        }
    }
}
