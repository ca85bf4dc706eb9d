use std::io::Write;

use proptest::prelude::*;

use super::*;

const RAM: Range<u64> = 0x8000_0000..0x8080_0000;
const BASE: u64 = 0x8020_0000;
const EXEC: u16 = 2;
const DYN: u16 = 3;

/// `[offset, vaddr, paddr, filesz, memsz]`
type Load = [u64; 5];

/// A file of 0x3000 bytes, in which each byte after the headers is its page's number.
fn elf(kind: u16, entry: u64, loads: &[Load]) -> Vec<u8> {
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    file.extend([kind, 243, 1, 0].map(u16::to_le_bytes).concat());
    file.extend([entry, 64, 0].map(u64::to_le_bytes).concat());
    file.extend([0, 0, 64, 56, loads.len() as u16, 64, 0, 0].map(u16::to_le_bytes).concat());
    for &[offset, vaddr, paddr, filesz, memsz] in loads {
        file.extend([7 << 32 | 1, offset, vaddr, paddr, filesz, memsz, 0x1000].map(u64::to_le_bytes).concat());
    }
    file.extend((file.len()..0x3000).map(|offset| (offset >> 12) as u8));
    file
}

/// A Linux `Image` of 0x2000 bytes with a PE header.
fn linux(size_in_memory: u64, machine: u16) -> Vec<u8> {
    let mut file = vec![0; 0x2000];
    let fields: [(usize, &[u8]); 7] = [
        (0, b"MZ"),
        (0x10, &size_in_memory.to_le_bytes()),
        (0x38, b"RSC\x05\x40"),
        (0x40, b"PE"),
        (0x44, &machine.to_le_bytes()),
        (0x46, &[1]),
        (0x58 + 16, &[0, 0x10, 0, 0, 0, 0x10]),
    ];
    fields.iter().for_each(|&(offset, bytes)| file[offset..][..bytes.len()].copy_from_slice(bytes));
    file
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn parse(bytes: &[u8]) -> Result<Program, Error> {
    Program::parse(&Blob::from(bytes.to_vec()).unpacked(RAM.end - RAM.start)?, BASE, &RAM)
}

fn refusal(bytes: &[u8]) -> String {
    parse(bytes).unwrap_err().to_string()
}

fn spans(program: &Program) -> Vec<(u64, u64)> {
    program.segments.iter().map(|segment| (segment.span.start, segment.span.end)).collect()
}

fn contents(blob: &Blob) -> Vec<u8> {
    let mut bytes = Vec::new();
    blob.for_each_piece(|offset, piece| {
        assert_eq!(offset, bytes.len() as u64);
        bytes.write_all(piece)
    })
    .unwrap();
    bytes
}

#[test]
fn an_executable_loads_at_its_physical_addresses() {
    let high = 0xffff_ffff_8000_0000;
    let loads = [[0x2000, high + 0x1000, 0x8040_1000, 4, 0x100], [0x1000, high, 0x8040_0000, 16, 16]];
    let program = parse(&elf(EXEC, high + 8, &loads)).unwrap();
    assert_eq!(spans(&program), [(0x8040_0000, 0x8040_0010), (0x8040_1000, 0x8040_1100)]);
    assert_eq!((program.start, program.entry), (0x8040_0000, 0x8040_0008));
    assert_eq!(contents(&program.segments[1].data), [2; 4]);
}

#[test]
fn position_independent_files_move_unless_linked_for_ram() {
    let program = parse(&elf(DYN, 4, &[[0x1000, 0, 0, 16, 16], [0x2000, 0x4_0000, 0x4_0000, 8, 32]])).unwrap();
    assert_eq!(spans(&program), [(BASE, BASE + 16), (BASE + 0x4_0000, BASE + 0x4_0020)]);
    assert_eq!(program.entry, BASE + 4);

    let vmlinux = parse(&elf(EXEC, u64::MAX << 31, &[[0x1000, u64::MAX << 31, 0, 16, 16]])).unwrap();
    assert_eq!(vmlinux.entry, BASE);

    let linked = parse(&elf(DYN, RAM.start, &[[0, 0, 0, 0x300, 0x300], [0x1000, RAM.start, RAM.start, 8, 8]]));
    assert_eq!(spans(&linked.unwrap()), [(RAM.start, RAM.start + 8)]);
}

#[test]
fn headers_are_left_out_below_ram_and_never_entered() {
    let below = RAM.start - 0x1000;
    let program = parse(&elf(EXEC, RAM.start, &[[0, below, below, 0x1010, 0x1020]])).unwrap();
    assert_eq!(spans(&program), [(RAM.start, RAM.start + 0x20)]);
    assert_eq!(contents(&program.segments[0].data), [1; 16]);

    let inside = BASE - 0x1000;
    assert_eq!(parse(&elf(EXEC, BASE, &[[0, inside, inside, 0x1010, 0x1010]])).unwrap().start, BASE);
}

#[test]
fn a_linux_image_reserves_its_size_in_memory() {
    assert_eq!(spans(&parse(&linux(0x5000, 0x5064)).unwrap()), [(BASE, BASE + 0x5000)]);
    assert!(refusal(&linux(u64::MAX, 0x5064)).contains("raise -m"));
    assert!(refusal(&linux(0x5000, 0x5032)).contains("32-bit RISC-V"));
    assert!(refusal(&linux(0x5000, 0x5064)[..0x1fff]).contains("cut off"));
}

#[test]
fn wrong_files_are_refused_by_name() {
    let good = elf(EXEC, BASE, &[[0x1000, BASE, BASE, 16, 16]]);
    let with = |offset: usize, byte| {
        let mut file = good.clone();
        file[offset] = byte;
        file
    };
    for (file, cause) in [
        (vec![], "empty"),
        (gzip(&[]), "empty"),
        (with(4, 1), "32-bit RISC-V"),
        (with(18, 62), "x86-64"),
        (with(18, 99), "ELF machine 99"),
        (elf(1, 0, &[]), "link it"),
        (elf(EXEC, 0x1_0100, &[[0, 0x1_0000, 0x1_0000, 0x200, 0x200]]), "0x10000..0x10200"),
        (elf(EXEC, BASE, &[[0x1000, BASE, BASE, 16, 8]]), "larger in the file"),
        (elf(EXEC, BASE, &[[0x1000, BASE, BASE, 16, 16], [0x2000, BASE + 8, BASE + 8, 8, 8]]), "overlap"),
        (b"\xfd7zXZ\0....".to_vec(), "xz"),
        ([&[0; 0x38][..], b"ARM\x64"].concat(), "AArch64"),
        (gzip(&vec![0; (8 << 20) + 1]), "exceed 8388608 bytes"),
    ] {
        assert!(refusal(&file).contains(cause), "{cause}: {}", refusal(&file));
    }
    assert!(matches!(read_data(Path::new("/dev/zero"), 1 << 40), Err(Error::Endless)));
}

#[test]
fn every_member_of_a_gzip_file_is_loaded_and_padding_is_not() {
    let file = [gzip(b"first, "), gzip(b""), gzip(b"second"), vec![0; 99]].concat();
    assert_eq!(contents(&parse(&file).unwrap().segments[0].data), b"first, second");
    assert!(refusal(&file[..file.len() - 100]).contains("cut off"));
}

#[test]
fn a_large_copy_outlives_a_rewrite_of_its_file() {
    let bytes: Vec<u8> = (0..3_000_000_u32).map(|index| (index % 251) as u8).collect();
    for stored in [bytes.clone(), gzip(&bytes)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, stored).unwrap();
        let program = Program::read(file.path(), BASE, &RAM).unwrap();
        std::fs::write(&file, b"rebuilt").unwrap();
        assert!(contents(&program.segments[0].data) == bytes);
    }
}

fn edgy_number() -> impl Strategy<Value = u64> {
    let origins = prop::sample::select(vec![0, 0x1000, RAM.start, BASE, RAM.end]);
    (origins, -0x1100_i64..0x1100).prop_map(|(origin, step)| origin.wrapping_add_signed(step))
}

proptest! {
    #![proptest_config(crate::host::seeded(256))]

    #[test]
    fn whatever_is_accepted_lies_in_ram(
        kind in EXEC..=DYN,
        entry in edgy_number(),
        loads in prop::collection::vec((0..3_u64, edgy_number(), edgy_number(), 0..0x1100_u64, 0..0x2000_u64), 0..3),
        damage in prop::collection::vec((4..180_usize, any::<u8>()), 0..3),
    ) {
        let loads: Vec<Load> =
            loads.iter().map(|&(page, vaddr, paddr, size, bss)| [page << 12, vaddr, paddr, size, size + bss]).collect();
        let mut file = elf(kind, entry, &loads);
        damage.iter().for_each(|&(offset, byte)| file[offset] = byte);
        let mut free = RAM.start;
        for Segment { span, data } in parse(&file).map_or(Vec::new(), |program| program.segments) {
            prop_assert!(free <= span.start && span.start + data.len() <= span.end && span.end <= RAM.end);
            free = span.end;
        }
    }

    #[test]
    fn every_cut_is_noticed(cut in any::<prop::sample::Index>()) {
        let whole = elf(EXEC, BASE, &[[0x1000, BASE, BASE, 0x2000, 0x2000]]);
        for file in [gzip(&whole), whole] {
            let message = refusal(&file[..4 + cut.index(file.len() - 4)]);
            prop_assert!(message.contains("cut off"), "{message}");
        }
    }

    #[test]
    fn raw_bytes_load_the_same_through_gzip(mut bytes in prop::collection::vec(any::<u8>(), 1..2000)) {
        bytes[0] = 0x13;
        for file in [gzip(&bytes), bytes.clone()] {
            let program = parse(&file).unwrap();
            prop_assert_eq!(spans(&program), [(BASE, BASE + bytes.len() as u64)]);
            prop_assert_eq!(&contents(&program.segments[0].data), &bytes);
        }
    }
}
