//! Raw images. Any bytes are one, except those that are plainly something else.
//!
//! A Linux `Image` has a header (the kernel's `Documentation/arch/riscv/boot-image-header.rst`) that gives its
//! size in memory, and usually a PE header, which gives its architecture and its size on disk.

use std::ops::Range;

use super::{Blob, Error, Program, Segment, check_inside};

const PACKED: &[(u64, &[u8], &str)] = &[
    (0, b"\xfd7zXZ\0", "compressed with xz"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (0, b"\x04\x22\x4d\x18", "compressed with lz4"),
    (0, b"\x02\x21\x4c\x18", "compressed with lz4"),
    (0, b"\x89LZO\0", "compressed with lzop"),
    (4, b"1AY&SY", "compressed with bzip2"),
    (0, b"\x1f\x8b\x08", "compressed twice"),
    (0, b"MZ\0\0zimg", "a compressed EFI kernel"),
    (0, b"\x27\x05\x19\x56", "a U-Boot uImage"),
];

const FOREIGN_KERNELS: &[(u64, &[u8], &str)] = &[(0x38, b"ARM\x64", "AArch64"), (0x1fe, b"\x55\xaaHdrS", "x86")];

pub(super) fn parse(file: &Blob, base: u64, ram: &Range<u64>) -> Result<Program, Error> {
    let find = |table: &[(u64, &[u8], &'static str)]| {
        table.iter().find(|(offset, magic, _)| file.has(*offset, magic)).map(|&(.., name)| name)
    };
    if let Some(name) = find(PACKED) {
        return Err(Error::Packed(name));
    }
    if let Some(name) = find(FOREIGN_KERNELS) {
        return Err(Error::Foreign(name.into()));
    }
    let mut size = file.len();
    if file.has(0x38, b"RSC\x05") || file.has(0x30, b"RISCV\0\0\0") {
        size = size.max(file.number(0x10, 8)?);
        check_pe(file)?;
    }
    let span = base..base.saturating_add(size);
    check_inside(&span, ram)?;
    Ok(Program { segments: vec![Segment { span, data: file.copy(0..file.len())? }], entry: base, start: base })
}

fn check_pe(file: &Blob) -> Result<(), Error> {
    const MACHINE_RISCV32: u64 = 0x5032;
    const SECTION_SIZE: u64 = 40;
    let pe = file.number(0x3c, 4)?;
    if !file.has(0, b"MZ") || !file.has(pe, b"PE\0\0") {
        return Ok(());
    }
    if file.number(pe + 4, 2)? == MACHINE_RISCV32 {
        return Err(Error::Foreign("32-bit RISC-V".into()));
    }
    let (count, table) = (file.number(pe + 6, 2)?, pe + 24 + file.number(pe + 20, 2)?);
    let mut end = 0;
    for section in (0..count).map(|index| table + index * SECTION_SIZE) {
        end = end.max(file.number(section + 20, 4)? + file.number(section + 16, 4)?);
    }
    file.require(end)
}
