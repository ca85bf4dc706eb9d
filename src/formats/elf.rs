//! ELF executables. Only the program headers and the segments are read, so debug info costs nothing.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};

use super::{Blob, Error, Program, Segment, check_inside};

/// A `PT_LOAD` header.
struct Load {
    span: Range<u64>,
    vaddr: u64,
    file: Range<u64>,
    /// Holds the ELF header or only notes. The linker puts these below the address that `-Ttext` names.
    is_metadata: bool,
}

pub(super) fn parse(file: &Blob, base: u64, ram: &Range<u64>) -> Result<Program, Error> {
    check_architecture(file)?;
    let bytes = file.read(0..size_of::<FileHeader64<LE>>() as u64)?;
    let header = FileHeader64::<LE>::parse(&*bytes).map_err(|error| Error::Malformed(error.to_string()))?;
    let mut loads = read_loads(file, header)?;
    let lowest = loads.first().ok_or(Error::NotLinked)?;

    let linked_entry = header.e_entry(LE);
    let mut entry = loads
        .iter()
        .find_map(|load| {
            let offset = linked_entry.wrapping_sub(load.vaddr);
            (offset < load.file.end - load.file.start).then(|| load.span.start + offset)
        })
        .unwrap_or(linked_entry);

    // Linux's vmlinux is movable too: it gives physical addresses as offsets from 0.
    let is_movable = header.e_type(LE) == elf::ET_DYN || lowest.span.start == 0 && lowest.vaddr != 0;
    if is_movable && entry < ram.start {
        let origin = lowest.span.start & !0xfff;
        let moved = |address: u64| address.wrapping_sub(origin).saturating_add(base);
        entry = moved(entry);
        loads.iter_mut().for_each(|load| load.span = moved(load.span.start)..moved(load.span.end));
    }

    let mut segments = Vec::<Segment>::new();
    let mut start = None;
    for Load { mut span, file: mut bytes, is_metadata, .. } in loads {
        if is_metadata && span.start < ram.start && ram.contains(&entry) {
            if span.end <= ram.start {
                continue;
            }
            bytes.start = bytes.end.min(bytes.start.saturating_add(ram.start - span.start));
            span.start = ram.start;
        }
        check_inside(&span, ram)?;
        if segments.last().is_some_and(|previous| span.start < previous.span.end) {
            return Err(Error::Malformed(format!("two segments overlap at {:#x}", span.start)));
        }
        start.get_or_insert(if bytes.start == 0 && !bytes.is_empty() { entry } else { span.start });
        segments.push(Segment { span, data: file.copy(bytes)? });
    }
    Ok(Program { segments, entry, start: start.ok_or(Error::NotLinked)? })
}

/// Reads fields that all ELF classes have in the same place.
pub(super) fn check_architecture(file: &Blob) -> Result<(), Error> {
    let is_big_endian = file.number(5, 1)? == 2;
    let machine = file.number(18, 2)? as u16;
    let name = match elf::Machine(if is_big_endian { machine.swap_bytes() } else { machine }) {
        elf::EM_RISCV if is_big_endian => "big-endian RISC-V",
        elf::EM_RISCV if file.number(4, 1)? == 1 => "32-bit RISC-V",
        elf::EM_RISCV => return Ok(()),
        elf::EM_X86_64 => "x86-64",
        elf::EM_386 => "x86",
        elf::EM_AARCH64 => "AArch64",
        elf::EM_ARM => "Arm",
        elf::EM_PPC | elf::EM_PPC64 => "PowerPC",
        elf::EM_MIPS => "MIPS",
        elf::EM_S390 => "s390",
        elf::EM_LOONGARCH => "LoongArch",
        other => return Err(Error::Foreign(format!("ELF machine {}", other.0))),
    };
    Err(Error::Foreign(name.into()))
}

/// The segments that occupy memory, by physical address.
fn read_loads(file: &Blob, header: &FileHeader64<LE>) -> Result<Vec<Load>, Error> {
    let span = |start: u64, len: u64| {
        start.checked_add(len).map(|end| start..end).ok_or_else(|| Error::Malformed("an offset overflows".into()))
    };
    let table = |offset, count: u16, size: u16| span(offset, u64::from(count) * u64::from(size));
    // The section table is not needed, but it comes last, so it shows a cut anywhere in the file.
    file.require(table(header.e_shoff(LE), header.e_shnum(LE), header.e_shentsize(LE))?.end)?;
    let (count, size) = (header.e_phnum(LE), header.e_phentsize(LE));
    if count > 0 && usize::from(size) != size_of::<ProgramHeader64<LE>>() {
        return Err(Error::Malformed(format!("its program headers are {size} bytes each")));
    }
    let bytes = file.read(table(header.e_phoff(LE), count, size)?)?;
    let headers: &[ProgramHeader64<LE>] = object::pod::slice_from_all_bytes(&bytes).unwrap_or_default();

    let of_type = |kind| headers.iter().filter(move |header| header.p_type(LE) == kind);
    let note = of_type(elf::PT_NOTE).next().map(|note| note.file_range(LE));
    let mut loads = Vec::new();
    for header in of_type(elf::PT_LOAD).filter(|header| header.p_memsz(LE) > 0) {
        let (offset, size) = header.file_range(LE);
        if size > header.p_memsz(LE) {
            return Err(Error::Malformed("a segment is larger in the file than in memory".into()));
        }
        loads.push(Load {
            span: span(header.p_paddr(LE), header.p_memsz(LE))?,
            vaddr: header.p_vaddr(LE),
            file: if size == 0 { 0..0 } else { span(offset, size)? },
            is_metadata: size > 0 && (offset == 0 || note == Some((offset, size))),
        });
    }
    loads.sort_by_key(|load| load.span.start);
    Ok(loads)
}
