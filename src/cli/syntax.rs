//! QEMU's syntax for values: `key=value` lists, booleans, numbers and sizes.
//!
//! Values stay bytes until their type is known, so that a path need not be UTF-8.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};

pub use crate::host::spelling::nearest;

/// The properties of one flag that have not been taken yet.
#[derive(Debug, PartialEq, Eq)]
pub struct Properties(Vec<(String, Option<OsString>)>);

impl Properties {
    /// Splits `a=1,b=2,,3,c`. A first item without `=` is the value of `implied`. A later one is a boolean.
    pub fn parse(text: &OsStr, implied: Option<&str>) -> Self {
        let mut rest = text.as_bytes();
        let mut items = Vec::new();
        while !rest.is_empty() {
            let end = rest.iter().position(|byte| b"=,".contains(byte)).unwrap_or(rest.len());
            let key = String::from_utf8_lossy(&rest[..end]).into_owned();
            if rest.get(end) == Some(&b'=') {
                rest = &rest[end + 1..];
                items.push((key, Some(take_value(&mut rest))));
            } else if let Some(implied) = implied.filter(|_| items.is_empty()) {
                items.push((implied.into(), Some(take_value(&mut rest))));
            } else {
                rest = rest.get(end + 1..).unwrap_or_default();
                items.push((key, None));
            }
        }
        Self(items)
    }

    /// Reads a list, or a JSON object.
    pub fn read(text: &OsStr, implied: Option<&str>) -> Result<Self> {
        match text.as_bytes().trim_ascii_start() {
            json @ [b'{', ..] => super::json::properties(json).map(Self),
            _ => Ok(Self::parse(text, implied)),
        }
    }

    /// Adds a property that any other with its key overrides.
    pub fn set_default(&mut self, key: &str, value: impl Into<OsString>) {
        self.0.insert(0, (key.into(), Some(value.into())));
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(key, _)| key.as_str())
    }

    /// Takes every value of a key that may repeat.
    pub fn all<T>(&mut self, key: &str, parse: impl Fn(&OsStr) -> Result<T>) -> Result<Vec<T>> {
        let values = self.0.extract_if(.., |(name, _)| name == key).map(|(_, value)| {
            let value = value.with_context(|| format!("'{key}' needs a value"))?;
            parse(&value).with_context(|| key.to_owned())
        });
        values.collect()
    }

    /// Takes a key. Its last value counts.
    pub fn take<T>(&mut self, key: &str, parse: impl Fn(&OsStr) -> Result<T>) -> Result<Option<T>> {
        Ok(self.all(key, parse)?.pop())
    }

    pub fn require<T>(&mut self, key: &str, parse: impl Fn(&OsStr) -> Result<T>) -> Result<T> {
        self.take(key, parse)?.with_context(|| format!("{key}= is missing"))
    }

    /// Takes a boolean, which may also be spelled `key` or `nokey`.
    pub fn switch(&mut self, key: &str) -> Result<Option<bool>> {
        for (name, value) in self.0.iter_mut().filter(|(_, value)| value.is_none()) {
            if name == key {
                *value = Some("on".into());
            } else if name.strip_prefix("no") == Some(key) {
                (*name, *value) = (key.into(), Some("off".into()));
            }
        }
        self.take(key, boolean)
    }
}

/// Reads up to a single comma. A double one stands for a comma.
fn take_value(rest: &mut &[u8]) -> OsString {
    let mut value = Vec::new();
    while let Some(&byte) = rest.split_off_first() {
        if byte == b',' {
            let Some(after) = rest.strip_prefix(b",") else { break };
            *rest = after;
        }
        value.push(byte);
    }
    OsString::from_vec(value)
}

pub fn text(value: &OsStr) -> Result<String> {
    value.to_str().map(String::from).with_context(|| format!("'{}' is not UTF-8", value.display()))
}

pub fn path(value: &OsStr) -> Result<PathBuf> {
    ensure!(!value.is_empty(), "the file name is empty");
    Ok(value.into())
}

/// A value of a type that parses itself.
pub fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(value: &OsStr) -> Result<T> {
    text(value)?.parse().map_err(|error| anyhow!("{error}"))
}

pub fn boolean(value: &OsStr) -> Result<bool> {
    match value.as_bytes() {
        b"on" | b"yes" | b"true" | b"y" => Ok(true),
        b"off" | b"no" | b"false" | b"n" => Ok(false),
        _ => bail!("'{}' is neither on nor off", value.display()),
    }
}

/// Decimal, hexadecimal after `0x` or octal after `0`, as C's `strtoul` has it.
pub fn number(value: &OsStr) -> Result<usize> {
    let text = text(value)?.to_ascii_lowercase();
    let (digits, radix) =
        text.strip_prefix("0x").map_or((&*text, if text.starts_with('0') { 8 } else { 10 }), |hex| (hex, 16));
    usize::from_str_radix(digits, radix).ok().with_context(|| format!("'{}' is not a number", value.display()))
}

/// Bytes, from `512`, `1.5G` or `64k`. A number with no suffix counts in `unit`s.
pub fn size(value: &OsStr, unit: u64) -> Result<u64> {
    let text = text(value)?.to_ascii_lowercase();
    let bytes = || {
        let (digits, unit) = match "bkmgtpe".find(text.chars().last()?) {
            Some(power) => (&text[..text.len() - 1], 1 << (10 * power)),
            None => (&*text, unit),
        };
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
        let fraction =
            fraction.chars().try_rfold(0, |sum, digit| Some((sum + u64::from(digit.to_digit(10)?) * unit) / 10))?;
        whole.parse::<u64>().ok()?.checked_mul(unit)?.checked_add(fraction)
    };
    bytes().with_context(|| format!("'{}' is not a size; write it as 512M or 2G", value.display()))
}

/// A parser for one of these words.
pub fn one_of(choices: &[&'static str]) -> impl Fn(&OsStr) -> Result<&'static str> {
    move |value| {
        let value = value.to_string_lossy();
        let found = choices.iter().copied().find(|&choice| choice == value);
        found.ok_or_else(|| match nearest(&value, choices.iter().copied()) {
            Some(choice) => anyhow!("'{value}' is not supported; did you mean {choice}?"),
            None => anyhow!("'{value}' is not supported; use {}", choices.join(" or ")),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cli::tests::seeded;

    #[test]
    fn lists_split_as_in_qemu() {
        let mut list = Properties::parse("a,,b,x=1=2,y=,ro,nowait,x=3,,,".as_ref(), Some("first"));
        assert_eq!(list.require("first", text).unwrap(), "a,b");
        assert_eq!(list.all("x", text).unwrap(), ["1=2", "3,"]);
        assert_eq!(list.require("y", text).unwrap(), "");
        assert_eq!(["ro", "wait", "z"].map(|key| list.switch(key).unwrap()), [Some(true), Some(false), None]);
        assert_eq!(list.keys().count(), 0);
        assert!(Properties::parse("x=1,file".as_ref(), None).take("file", path).is_err());
    }

    #[test]
    fn sizes_and_numbers() {
        let size = |text: &str| size(text.as_ref(), 1 << 20).ok();
        for (text, mib) in [("64", 64), ("010", 10), ("1g", 1024), ("1.5G", 1536), ("2048K", 2)] {
            assert_eq!(size(text), Some(mib << 20), "{text}");
        }
        assert_eq!(size("4096B"), Some(4096));
        for text in ["", "G", "-1", "1GB", "1.x", "1e3", "0x100", "16E", "1 G", "é"] {
            assert_eq!(size(text), None, "{text}");
        }
        assert_eq!(["12", "0x10", "010", "0"].map(|text| number(text.as_ref()).unwrap()), [12, 16, 8, 0]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_bytes_survive_escaping(values in prop::collection::vec(prop::collection::vec(
            prop_oneof![Just(b','), Just(b'='), any::<u8>()], 0..8), 0..5)
        ) {
            let escape = |value: &Vec<u8>| value.split(|&byte| byte == b',').collect::<Vec<_>>().join(&b",,"[..]);
            let items: Vec<_> = values.iter().map(|value| [b"key=".to_vec(), escape(value)].concat()).collect();
            let mut list = Properties::parse(OsStr::from_bytes(&items.join(&b',')), Some("first"));
            prop_assert_eq!(list.all("key", |value| Ok(value.as_bytes().to_vec())).unwrap(), values);
            prop_assert_eq!(list.keys().count(), 0);
        }

        #[test]
        fn a_size_is_exact_or_refused(whole in any::<u64>(), shift in 0..64, eighths in 0..8_u128, power in 1..7_usize) {
            let whole = whole >> shift;
            let text = format!("{whole}.{:03}{}", eighths * 125, &"BKMGTPE"[power..=power]);
            let exact = (u128::from(whole) * 8 + eighths) << (10 * power - 3);
            prop_assert_eq!(size(text.as_ref(), 1).ok(), u64::try_from(exact).ok());
        }
    }
}
