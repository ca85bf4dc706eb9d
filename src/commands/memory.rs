//! Commands that show memory and write it to files. They read RAM and ROM only, so they disturb no device.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use anyhow::{Context, Result, bail, ensure};

use super::{Call, Command, core_file};
use crate::bus::{CHUNK_SIZE, PAGE_SIZE, VirtAddr};
use crate::cpu::AddressSpace;
use crate::host::output;
use crate::machine::disassemble_at;
use crate::state::is_zeros;

const MAX_COUNT: u64 = 1 << 20;
const CHUNK: u64 = 1 << 20;

pub const COMMANDS: &[Command] = &[
    Command {
        names: &["x"],
        usage: "[/FORMAT] ADDRESS…",
        help: "Show virtual memory. `FORMAT` is a count, one of `xduoci`, and a size from `bhwg`.",
        run: |call| examine(call, true),
    },
    Command {
        names: &["xp"],
        usage: "[/FORMAT] ADDRESS…",
        help: "Show physical memory.",
        run: |call| examine(call, false),
    },
    Command { names: &["print", "p"], usage: "[/FORMAT] EXPRESSION…", help: "Compute, as in `p $sp+8`.", run: print },
    Command {
        names: &["memsave"],
        usage: "ADDRESS SIZE FILE",
        help: "Save virtual memory.",
        run: |call| save(call, true),
    },
    Command {
        names: &["pmemsave"],
        usage: "ADDRESS SIZE FILE",
        help: "Save physical memory.",
        run: |call| save(call, false),
    },
    Command { names: &["dump-guest-memory"], usage: "FILE", help: "Save RAM and registers as an ELF core.", run: dump },
];

/// The letter and the size carry over to the next command.
#[derive(Clone, Copy)]
pub struct Format {
    letter: char,
    size: u64,
}

impl Default for Format {
    fn default() -> Self {
        Self { letter: 'x', size: 4 }
    }
}

impl Format {
    /// Returns the count.
    fn update(&mut self, text: &str) -> Result<u64> {
        let (digits, letters) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        for letter in letters.chars() {
            match "bhwg".find(letter) {
                Some(power) => self.size = 1 << power,
                None if "xduoci".contains(letter) => self.letter = letter,
                None => bail!("'{letter}' is neither a format from xduoci nor a size from bhwg"),
            }
        }
        let count = if digits.is_empty() { Some(1) } else { digits.parse().ok() };
        count.filter(|&count| count <= MAX_COUNT).with_context(|| format!("the count is over {MAX_COUNT}; use memsave"))
    }

    fn show(self, value: u64) -> String {
        let bits = 8 * self.size as usize;
        let decimal = (bits * 10).div_ceil(33);
        match self.letter {
            'd' => format!("{:decimal$}", (value << (64 - bits)) as i64 >> (64 - bits)),
            'u' => format!("{value:decimal$}"),
            'o' => format!("{:>1$}", format!("0{value:o}"), bits.div_ceil(3)),
            'c' => format!("'{}'", (value as u8).escape_ascii()),
            _ => format!("0x{value:00$x}", bits / 4),
        }
    }
}

/// Reads `[/FORMAT] EXPRESSION…`. Returns the count and the value.
fn formatted(call: &mut Call, format: &mut Format) -> Result<(u64, u64)> {
    let (count, expression) = match call.arguments[0].strip_prefix('/') {
        Some(text) => (format.update(text)?, &call.arguments[1..]),
        None => (1, call.arguments),
    };
    Ok((count, call.number(&expression.join(" "))?))
}

fn space<'a>(call: &'a Call, is_virtual: bool) -> AddressSpace<'a> {
    if is_virtual { call.hart().space() } else { AddressSpace::new(call.hart().platform(), 0) }
}

fn print(call: &mut Call) -> Result<()> {
    let mut format = Format { letter: 'x', size: 8 };
    let (_, value) = formatted(call, &mut format)?;
    call.line(if format.letter == 'x' { format!("{value:#x}") } else { format.show(value).trim_start().into() });
    Ok(())
}

fn examine(call: &mut Call, is_virtual: bool) -> Result<()> {
    let mut format = call.session.format;
    let (count, mut address) = formatted(call, &mut format)?;
    call.session.format = format;
    let (space, mut text) = (space(call, is_virtual), String::new());
    let size = if format.letter == 'c' { 1 } else { format.size };
    let per_line = if format.letter == 'i' { 1 } else { (16 / size).min(8) };
    for index in 0..count {
        let mut bytes = [0; 8];
        let item = if format.letter == 'i' {
            disassemble_at(call.hart(), space, address)
        } else {
            let is_there = space.read(VirtAddr(address), &mut bytes[..size as usize]) == size as usize;
            let label = if index % per_line == 0 { format!("{address:016x}:") } else { String::new() };
            is_there.then(|| (format!("{label} {}", format.show(u64::from_le_bytes(bytes))), size))
        };
        let Some((item, len)) = item else {
            text += &format!("{}{address:016x}: Cannot access memory\n", if index % per_line == 0 { "" } else { "\n" });
            break;
        };
        text += &item;
        text += if (index + 1) % per_line == 0 || index + 1 == count { "\n" } else { "" };
        address = address.wrapping_add(len);
    }
    call.output = text;
    Ok(())
}

fn save(call: &mut Call, is_virtual: bool) -> Result<()> {
    let (start, len, name) = (call.number(call.arguments[0])?, call.number(call.arguments[1])?, call.arguments[2]);
    let space = space(call, is_virtual);
    // The file is left alone unless all of the bytes are there.
    let mut pages = (0..len).step_by(PAGE_SIZE as usize).chain(len.checked_sub(1)).map(|at| start.wrapping_add(at));
    if let Some(address) = pages.find(|&address| space.read(VirtAddr(address), &mut [0]) == 0) {
        bail!("there is no RAM or ROM at {address:#x}");
    }
    write_file(name, &[], space, start, len, |_| true)
}

fn dump(call: &mut Call) -> Result<()> {
    let (ram, name) = (&call.machine.board().ram, call.arguments[0]);
    ensure!(!name.starts_with('-'), "{name} is not supported; the dump is always ELF, with physical addresses");
    let header = core_file::header(call.machine.harts(), ram.base().0, ram.size());
    let used: BTreeSet<_> = ram.chunks_in_use().map(|chunk| (chunk * CHUNK_SIZE) as u64 / CHUNK).collect();
    write_file(name, &header, space(call, false), ram.base().0, ram.size(), |offset| used.contains(&(offset / CHUNK)))
}

/// Runs of zeros become holes in a regular file. The chunk at an offset has only zeros, unless it `is_used`.
fn write_file(
    name: &str,
    header: &[u8],
    space: AddressSpace<'_>,
    start: u64,
    len: u64,
    is_used: impl Fn(u64) -> bool,
) -> Result<()> {
    let write = || {
        // A guest's memory holds its secrets.
        let mut file =
            output::open(name.as_ref(), File::options().write(true).create(true).truncate(true).mode(0o600))?;
        let (is_regular, mut buffer) = (file.metadata()?.is_file(), vec![0; CHUNK as usize]);
        file.write_all(header)?;
        for offset in (0..len).step_by(CHUNK as usize).filter(|&offset| !is_regular || is_used(offset)) {
            let piece = &mut buffer[..CHUNK.min(len - offset) as usize];
            space.read(VirtAddr(start.wrapping_add(offset)), piece);
            if !is_regular {
                file.write_all(piece)?;
            } else if !is_zeros(piece) {
                file.write_all_at(piece, header.len() as u64 + offset)?;
            }
        }
        if is_regular { file.set_len(header.len() as u64 + len) } else { Ok(()) }
    };
    write().with_context(|| name.to_owned())
}
