//! The compressed symbol table that Linux keeps for its own backtraces.
//!
//! Nothing points to it, so it is found by its shape. Its parts start at multiples of 8 bytes:
//!
//! | Part | Contents |
//! | --- | --- |
//! | count | The number of symbols |
//! | names | For each symbol a length, and that many tokens, which spell a type letter and the name |
//! | markers | Where every 256th name starts |
//! | tokens | 256 strings. A character that occurs in any name stands for itself |
//! | token index | Where each token starts |
//! | offsets, base | Each symbol's distance from the base. Before Linux 6.4, these two come first |

use crate::formats::debug::{Symbol, Symbols};

const DIGITS: &[u8] = b"0\x001\x002\x003\x004\x005\x006\x007\x008\x009\0";
const NAME_LIMIT: usize = 512;
/// How many likely places are examined for each part.
const TRIES: usize = 64;

fn number<const N: usize>(image: &[u8], at: usize) -> Option<u64> {
    let mut bytes = [0; 8];
    bytes[..N].copy_from_slice(image.get(at..)?.first_chunk::<N>()?);
    Some(u64::from_le_bytes(bytes))
}

pub fn find(image: &[u8]) -> Option<Symbols> {
    let tables = memchr::memmem::find_iter(image, DIGITS).take(TRIES).filter_map(|at| Tokens::around(image, at));
    tables.take(2).find_map(|tokens| {
        let places = (0..tokens.start).step_by(8).rev();
        let counts = places.filter(|&at| number::<8>(image, at).is_some_and(|count| (257..1 << 21).contains(&count)));
        let (start, names) = counts.take(TRIES).find_map(|at| Some((at, names(&image[..tokens.start], at)?)))?;
        let size = (4 * names.len()).next_multiple_of(8);
        let mut places = [Some(tokens.end), start.checked_sub(size + 8)].into_iter().flatten();
        let addresses = places.find_map(|at| addresses(image, at, names.len()))?;
        tokens.expand(&names, &addresses)
    })
}

struct Tokens<'a> {
    strings: Vec<&'a [u8]>,
    start: usize,
    /// The end of the index.
    end: usize,
}

impl<'a> Tokens<'a> {
    /// `digits` is where the token for `0` may be.
    fn around(image: &'a [u8], digits: usize) -> Option<Self> {
        let last_end = memchr::memchr_iter(0, &image[digits..]).nth(255 - usize::from(b'0'))?;
        let index = (digits + last_end + 1).next_multiple_of(8);
        let offset = |token: usize| number::<2>(image, index + 2 * token).map(|offset| offset as usize);
        let start = digits.checked_sub(offset(b'0'.into())?)?;
        let strings: Vec<_> = image[start..index].split(|&byte| byte == 0).take(256).collect();
        let mut expected = 0;
        for (token, string) in strings.iter().enumerate() {
            offset(token).filter(|&offset| offset == expected && string.len() < NAME_LIMIT)?;
            expected += string.len() + 1;
        }
        (strings.len() == 256).then_some(Self { strings, start, end: index + 512 })
    }

    fn expand(&self, names: &[&[u8]], addresses: &[u64]) -> Option<Symbols> {
        let (mut text, mut spans) = (Vec::new(), Vec::with_capacity(names.len()));
        for name in names {
            let start = text.len();
            name.iter().for_each(|&token| text.extend_from_slice(self.strings[usize::from(token)]));
            spans.push(Some(start..text.len()).filter(|span| span.len() <= NAME_LIMIT && span.end < 1 << 27)?);
        }
        let symbols = spans.into_iter().zip(addresses).filter_map(|(span, &address)| {
            let (kind, name) = text[span].split_first()?;
            Some(Symbol { name: str::from_utf8(name).ok()?, address, size: 0, global: kind.is_ascii_uppercase() })
        });
        Some(symbols.collect())
    }
}

/// The names, if a count is at `at` and the markers agree with them.
fn names(image: &[u8], at: usize) -> Option<Vec<&[u8]>> {
    let (count, start) = (number::<8>(image, at)?, at + 8);
    let (mut names, mut markers, mut at) = (Vec::new(), Vec::new(), start);
    for index in 0..count {
        if index % 256 == 0 {
            markers.push((at - start) as u64);
        }
        let (length, skip) = match usize::from(*image.get(at)?) {
            0 => return None,
            short @ ..128 => (short, 1),
            low => (low & 127 | usize::from(*image.get(at + 1)?) << 7, 2),
        };
        names.push(image.get(at + skip..at + skip + length)?);
        at += skip + length;
    }
    let stored = (at.next_multiple_of(8)..).step_by(4).map(|at| number::<4>(image, at));
    markers.into_iter().zip(stored).all(|(marker, stored)| stored == Some(marker)).then_some(names)
}

/// The addresses, if sorted offsets and a base in the kernel's half of the address space are at `at`.
fn addresses(image: &[u8], at: usize, count: usize) -> Option<Vec<u64>> {
    let base = number::<8>(image, (at + 4 * count).next_multiple_of(8)).filter(|base| base >> 56 == 0xff)?;
    let address = |index| base.checked_add(number::<4>(image, at + 4 * index)?);
    (0..count).map(address).collect::<Option<Vec<_>>>().filter(|addresses| addresses.is_sorted())
}
