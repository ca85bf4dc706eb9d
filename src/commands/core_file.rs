//! The headers of an ELF core file that holds all of RAM, with each hart as a thread.

use crate::bus::PAGE_SIZE;
use crate::cpu::Hart;

const FILE_HEADER: u64 = 64;
const PROGRAM_HEADER: u64 = 56;
/// Linux's `elf_prstatus` on RV64: its size, and the offsets of `pr_pid` and `pr_reg`.
const STATUS: usize = 376;
const STATUS_PID: usize = 32;
const STATUS_REGISTERS: usize = 112;

/// RAM follows it in the file.
pub fn header<'a>(harts: impl Iterator<Item = &'a Hart>, base: u64, size: u64) -> Vec<u8> {
    let notes: Vec<u8> = harts.flat_map(note).collect();
    let (notes_at, notes_len) = (FILE_HEADER + 2 * PROGRAM_HEADER, notes.len() as u64);
    let ram_at = (notes_at + notes_len).next_multiple_of(PAGE_SIZE);
    let (core, riscv, version, double_float_rvc) = (4, 243, 1, 5);
    let file = [
        u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"),
        0,
        core | riscv << 16 | version << 32,
        0,
        FILE_HEADER,
        0,
        double_float_rvc | FILE_HEADER << 32 | PROGRAM_HEADER << 48,
        2,
    ];
    let (note, load, any_access) = (4, 1, 7);
    let programs =
        [[note, notes_at, 0, 0, notes_len, notes_len, 4], [load | any_access << 32, ram_at, base, base, size, size, 0]];
    let mut bytes: Vec<u8> = file.iter().chain(programs.as_flattened()).flat_map(|word| word.to_le_bytes()).collect();
    bytes.extend(notes);
    bytes.resize(ram_at as usize, 0);
    bytes
}

fn note(hart: &Hart) -> Vec<u8> {
    let (state, mut status) = (&hart.core.state, [0; STATUS]);
    status[STATUS_PID..][..4].copy_from_slice(&(hart.id() as u32 + 1).to_le_bytes());
    let mut registers = state.x;
    registers[0] = state.pc;
    status[STATUS_REGISTERS..][..256].copy_from_slice(registers.map(u64::to_le_bytes).as_flattened());
    let (name_len, prstatus) = (5, 1);
    [[name_len, STATUS as u32, prstatus].map(u32::to_le_bytes).as_flattened(), b"CORE\0\0\0\0", &status].concat()
}
