//! The files of `-device loader`: ELF, uImage and Intel HEX, which have addresses of their own, or any other bytes.

use std::ops::Range;
use std::path::Path;

use super::{Blob, Error, Program, Segment, check_inside, elf};

const UIMAGE_HEADER: u64 = 64;
/// Intel HEX is parsed in memory, so a larger file is taken as raw.
const HEX_LIMIT: u64 = 64 << 20;

impl Program {
    /// A file of no known format goes to `address` as it is. So does any file, if it `is_raw`.
    pub fn read_placed(path: &Path, address: Option<u64>, is_raw: bool, ram: &Range<u64>) -> Result<Self, Error> {
        let file = Blob::open(path, ram.end - ram.start)?;
        if file.is_empty() {
            return Err(Error::Empty);
        }
        if !is_raw {
            if file.has(0, &object::elf::ELFMAG) {
                match elf::parse(&file, address.unwrap_or(ram.start), ram) {
                    Err(Error::Foreign(_) | Error::NotLinked) if address.is_some() => {}
                    program => return program,
                }
            } else if file.has(0, b"\x27\x05\x19\x56") {
                return uimage(&file, ram);
            } else if file.has(0, b":") && file.len() <= HEX_LIMIT || file.has(0, b"\xef\xbb\xbf:") {
                match intel_hex(&file.read(0..file.len().min(HEX_LIMIT))?, ram) {
                    Err(Error::Malformed(_)) if address.is_some() => {}
                    program => return program,
                }
            }
        }
        let address = address.ok_or(Error::NoAddress)?;
        whole(&file, address, address, ram)
    }
}

fn whole(file: &Blob, start: u64, entry: u64, ram: &Range<u64>) -> Result<Program, Error> {
    let span = start..start.saturating_add(file.len());
    check_inside(&span, ram)?;
    Ok(Program { segments: vec![Segment { span, data: file.copy(0..file.len())? }], entry, start })
}

fn uimage(file: &Blob, ram: &Range<u64>) -> Result<Program, Error> {
    let word = |offset| file.number(offset, 4).map(|word| u64::from((word as u32).swap_bytes()));
    let (size, start, entry) = (word(12)?, word(16)?, word(20)?);
    let contents = file.copy(UIMAGE_HEADER..UIMAGE_HEADER + size)?;
    let contents = match file.number(31, 1)? {
        0 => contents,
        1 => contents.unpacked(ram.end - ram.start)?,
        _ => return Err(Error::Packed("a uImage that is not compressed with gzip")),
    };
    whole(&contents, start, entry, ram)
}

fn intel_hex(text: &[u8], ram: &Range<u64>) -> Result<Program, Error> {
    let text = String::from_utf8_lossy(text);
    let (mut runs, mut base, mut entry) = (Vec::<(u64, Vec<u8>)>::new(), 0, None);
    let lines =
        text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty());
    let mut has_ended = false;
    for (line, number) in lines {
        let malformed = || Error::Malformed(format!("line {number} is not an Intel HEX record"));
        let bytes = record(line).ok_or_else(malformed)?;
        let [_, high, low, kind, data @ .., _] = &bytes[..] else { return Err(malformed()) };
        let value = data.iter().fold(0, |value, &byte| value << 8 | u64::from(byte));
        match (kind, data.len()) {
            (0, 0) => {}
            (0, _) => {
                let address = base + u64::from(u16::from_be_bytes([*high, *low]));
                match runs.last_mut().filter(|(start, run)| start + run.len() as u64 == address) {
                    Some((_, run)) => run.extend(data),
                    None => runs.push((address, data.to_vec())),
                }
            }
            (1, 0) => {
                has_ended = true;
                break;
            }
            (2, 2) => base = value << 4,
            (3, 4) => entry = Some((value >> 16 << 4) + (value & 0xffff)),
            (4, 2) => base = value << 16,
            (5, 4) => entry = Some(value),
            _ => return Err(malformed()),
        }
    }
    runs.sort();
    let segment = |(start, run): (u64, Vec<u8>)| Segment { span: start..start + run.len() as u64, data: run.into() };
    let segments: Vec<_> = runs.into_iter().map(segment).collect();
    if !has_ended || segments.is_empty() || segments.windows(2).any(|pair| pair[1].span.start < pair[0].span.end) {
        return Err(Error::Malformed("its Intel HEX records overlap, hold no data or lack their end".into()));
    }
    segments.iter().try_for_each(|segment| check_inside(&segment.span, ram))?;
    let start = segments[0].span.start;
    Ok(Program { segments, entry: entry.unwrap_or(start), start })
}

/// The bytes of a line whose length and checksum are right.
fn record(line: &str) -> Option<Vec<u8>> {
    let pairs = line.strip_prefix(':')?.as_bytes().chunks(2);
    let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    let bytes: Vec<u8> = pairs.map(byte).collect::<Option<_>>()?;
    let sum = bytes.iter().fold(0, |sum: u8, &byte| sum.wrapping_add(byte));
    (usize::from(*bytes.first()?) + 5 == bytes.len() && sum == 0).then_some(bytes)
}
