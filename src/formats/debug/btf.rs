//! BTF, the compact description of its own types that Linux keeps in memory.
//!
//! The `btfparse` crate follows a loop of types without end, and these bytes come from the guest.

use super::layouts::{Layouts, Member, Type, Wanted};

/// The magic number, version 1 and no flags.
const MAGIC: &[u8] = b"\x9f\xeb\x01\x00";
const NAME_LIMIT: usize = 512;

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FORWARD: u32 = 7;
const TYPEDEF: u32 = 8;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
const FLOAT: u32 = 16;
const DECLARATION_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

type Word = [u8; 4];

/// One type: three words, and then as many more as its kind has.
#[derive(Clone, Copy)]
struct Entry<'a> {
    name: u32,
    kind: u32,
    /// A size or another type, by kind.
    operand: u32,
    rest: &'a [Word],
}

impl Entry<'_> {
    fn rows<const N: usize>(&self) -> impl Iterator<Item = [u32; N]> {
        self.rest.as_chunks::<N>().0.iter().map(|row| row.map(u32::from_le_bytes))
    }
}

struct Btf<'a> {
    entries: Vec<Entry<'a>>,
    strings: &'a [u8],
}

/// The sections of types and of strings, if `bytes` start with a header.
fn sections(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let words: &[Word; 5] = bytes.strip_prefix(MAGIC)?.as_chunks().0.first_chunk()?;
    let [header, types, types_len, strings, strings_len] = words.map(|word| u32::from_le_bytes(word) as usize);
    let section = |start, len| bytes.get(header..)?.get(start..start + len);
    Some((section(types, types_len)?, section(strings, strings_len)?))
        .filter(|(_, strings)| (24..256).contains(&header) && strings.first() == Some(&0))
}

/// The largest BTF in a kernel's image, and what follows it. Built-in BPF programs have small ones of their own.
pub fn find_btf(image: &[u8]) -> Option<&[u8]> {
    let candidates = memchr::memmem::find_iter(image, MAGIC).map(|start| &image[start..]);
    let sized = candidates.filter_map(|bytes| Some((sections(bytes)?.0.len(), bytes)));
    sized.max_by_key(|&(size, _)| size).map(|(_, bytes)| bytes)
}

impl<'a> Btf<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (types, strings) = sections(bytes)?;
        let (mut words, mut entries) = (types.as_chunks::<4>().0, Vec::new());
        while let Some((head, tail)) = words.split_first_chunk::<3>() {
            let [name, info, operand] = head.map(u32::from_le_bytes);
            let (kind, count) = (info >> 24 & 0x1f, info as usize & 0xffff);
            let length = match kind {
                POINTER | FORWARD..=FUNCTION | FLOAT | TYPE_TAG => 0,
                INT | VARIABLE | DECLARATION_TAG => 1,
                ARRAY => 3,
                ENUM | PROTOTYPE => 2 * count,
                STRUCT | UNION | SECTION | ENUM64 => 3 * count,
                _ => return None,
            };
            let rest;
            (rest, words) = tail.split_at_checked(length)?;
            entries.push(Entry { name, kind, operand, rest });
        }
        Some(Self { entries, strings })
    }

    fn string(&self, offset: u32) -> &'a str {
        let bytes = self.strings.get(offset as usize..).unwrap_or_default();
        let end = memchr::memchr(0, &bytes[..bytes.len().min(NAME_LIMIT)]).unwrap_or(0);
        str::from_utf8(&bytes[..end]).unwrap_or_default()
    }

    /// Types count from 1, since 0 is `void`.
    fn describe(&self, id: u32) -> Option<Type<u32>> {
        let entry = self.entries.get(id.checked_sub(1)? as usize)?;
        let size = entry.operand.into();
        Some(match entry.kind {
            INT | ENUM | ENUM64 | FLOAT => Type::Scalar { size },
            POINTER => Type::Scalar { size: 8 },
            TYPEDEF..=RESTRICT | TYPE_TAG => Type::Alias(entry.operand),
            ARRAY => entry.rows().next().map(|[element, _, count]| Type::Array { element, count: count.into() })?,
            STRUCT | UNION => {
                // The top byte of the offset is the width of a bit field.
                let whole = entry.rows().filter(|[_, _, bits]| bits >> 24 == 0 && bits % 8 == 0);
                let member = |[name, kind, bits]: [u32; 3]| Member {
                    name: self.string(name).into(),
                    offset: (bits / 8).into(),
                    kind,
                };
                Type::Record { size, members: whole.take(1024).map(member).collect() }
            }
            _ => return None,
        })
    }
}

impl Layouts {
    /// `None` if the bytes do not start with well-formed BTF.
    pub fn from_btf(bytes: &[u8], wanted: Wanted) -> Option<Self> {
        let btf = Btf::parse(bytes)?;
        let mut layouts = Self::default();
        for (id, entry) in (1..).zip(&btf.entries) {
            if matches!(entry.kind, STRUCT | UNION) && wanted.records.contains(&btf.string(entry.name)) {
                layouts.add(btf.string(entry.name), id, &|id| btf.describe(id));
            } else if entry.kind == ENUM {
                let named = entry.rows().map(|[name, value]| (btf.string(name), value));
                let chosen = named.filter(|(name, _)| wanted.constants.contains(name));
                layouts.constants.extend(chosen.map(|(name, value)| (name.into(), value.into())));
            }
        }
        Some(layouts)
    }
}
