//! The memory that `tests/guests/random_programs.c` reads: programs, and random privileged states to run them from.

use fastrand::Rng;
use hartwell::cpu::{envcfg, interrupt, status};

use crate::code::{self, FUEL, Style};
use crate::program::{POINTERS, Program, edge_value};

pub const PAGE: u64 = 4096;
const MEGAPAGE: u64 = 512 * PAGE;
const RAM: u64 = 0x8000_0000;
/// The megapage with a program's code and data. They lie too far apart for a pointer to drift into the code.
const ARENA: u64 = RAM + (64 << 20);
const CODE: u64 = ARENA + MEGAPAGE / 4;
pub const DATA: u64 = ARENA + 3 * MEGAPAGE / 4;
pub const DATA_PAGES: u64 = 3;
const UPPER: u64 = !0 << 38;
/// Where the arena is mapped: by pages at its own address and in the upper half, by a megapage, and by a gigapage.
const ORIGINS: [u64; 4] = [ARENA, UPPER, UPPER + MEGAPAGE, UPPER + 512 * MEGAPAGE + ARENA - RAM];
/// The roots for Sv39, Sv48 and Sv57, and then the middle tables for the lower and the upper half.
const TABLES: u64 = RAM + (48 << 20);
/// The last-level tables for the first two origins. PMP may deny them.
const LEAVES: u64 = ARENA + MEGAPAGE + PAGE;

const RUNS: usize = 3;
const ENTRIES: usize = 14;
const TABLE_ENTRIES: usize = 39;
const VALUES: usize = 1 << 14;
pub const PROGRAMS: u64 = 1000;
const BYTES: usize = 6 << 20;

pub fn defines() -> Vec<String> {
    let addresses = [("ARENA", ARENA), ("DATA", DATA), ("DATA_PAGES", DATA_PAGES)].map(|(name, n)| (name, n as usize));
    let sizes = [("RUNS", RUNS), ("ENTRIES", ENTRIES), ("TABLE_ENTRIES", TABLE_ENTRIES), ("VALUES", VALUES)];
    let all = addresses.into_iter().chain(sizes).chain([("BATCH_BYTES", BYTES)]);
    all.map(|(name, value)| format!("{name}={value:#x}ul")).collect()
}

pub struct Batch {
    pub words: Vec<u64>,
    /// Each program, with the physical address of its start.
    pub programs: Vec<(u64, Program)>,
}

impl Batch {
    pub fn random(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut words = vec![PROGRAMS, u64::MAX];
        words.extend((0..VALUES).map(|_| edge_value(rng)));
        words.extend(fixed_entries().as_flattened());
        let mut programs = Vec::new();
        for number in 0..PROGRAMS {
            let start = CODE + PAGE - 8 * rng.u64(..200);
            // Only a reset undoes a PMP lock, so the programs that set them come last, and inherit each other's.
            let locks = number >= PROGRAMS - 30;
            let style = Style { start, clean_floats: rng.u8(..4) == 0, fine_pmp: rng.bool() || locks };
            let program = code::random(rng, style);
            let data = rng.u64(..VALUES as u64 - DATA_PAGES * PAGE / 8);
            words.extend([start - ARENA, program.bytes.len() as u64, data]);
            for _ in 0..RUNS {
                run(rng, style, &program, locks, &mut words);
            }
            let mut code = vec![0; program.bytes.len() / 8 + 2];
            bytemuck::cast_slice_mut(&mut code)[..program.bytes.len()].copy_from_slice(&program.bytes);
            words.extend::<Vec<u64>>(code);
            programs.push((start, program));
        }
        assert!(8 * words.len() <= BYTES);
        Self { words, programs }
    }

    /// Makes the guest stop after this program, and print each value that goes into its signature.
    pub fn trace(&mut self, number: usize) {
        (self.words[0], self.words[1]) = (number as u64 + 1, number as u64);
    }
}

fn table(number: u64) -> u64 {
    TABLES + number * PAGE
}

/// Each entry's address and value. They map the guest's own code and the last-level tables for S-mode.
fn fixed_entries() -> [[u64; 2]; TABLE_ENTRIES] {
    let pointers = [(0, 2, 3), (0, 256, 4), (1, 0, 0), (1, 511, 0), (2, 0, 1), (2, 511, 1)];
    let pointers = pointers.map(|(from, index, to)| [table(from) + 8 * index, table(to) >> 2 | 1]);
    let megapages = (0..32).chain([33]).map(|index| [table(3) + 8 * index, (RAM + index * MEGAPAGE) >> 2 | 0xcf]);
    megapages.chain(pointers).collect::<Vec<_>>().try_into().unwrap()
}

/// Mostly zero, and now and then one of the low ten or high ten bits of an entry.
fn flaw(rng: &mut Rng, rarity: u8) -> u64 {
    if rng.u8(..rarity) == 0 { 1 << ((54 + rng.u32(..20)) % 64) } else { 0 }
}

fn leaf(rng: &mut Rng, frame: u64, user: bool, rarity: u8) -> u64 {
    let flags =
        if rng.u8(..rarity) == 0 { rng.u64(..0x400) | 1 } else { [0xcf, 0xcf, 0xef, 0x4f, 0x0f][rng.usize(..5)] };
    (frame >> 2 | flags | u64::from(user) << 4) ^ flaw(rng, rarity)
}

/// The address and a value for the entry of a page of data, and the page's virtual address.
pub fn data_entry(rng: &mut Rng, mapping: u64, page: u64, user: bool) -> [u64; 3] {
    let (offset, user) = (DATA - ARENA + page * PAGE, user != (rng.u8(..10) == 0));
    let value = match rng.u8(..20) {
        0 => leaf(rng, DATA + 8 * PAGE, user, 8) | 1 << 63,
        1 => leaf(rng, 1 << 40, user, 8),
        kind => {
            let frame = if kind < 6 { rng.u64(..DATA_PAGES) } else { page };
            // A page that cannot be executed is one that the TLB lets a load claim for writing.
            leaf(rng, DATA + frame * PAGE, user, 8) & !(8 * rng.u64(..2))
        }
    };
    [LEAVES + mapping * PAGE + offset / PAGE * 8, value, ORIGINS[mapping as usize] + offset]
}

/// An address for a PMP entry, in the data or the last-level tables.
pub fn pmp_address(rng: &mut Rng, style: Style) -> u64 {
    let base = if rng.u8(..30) == 0 { LEAVES } else { DATA };
    let near_edge = base + PAGE * rng.u64(..=DATA_PAGES) + 4 * rng.u64(..200) - 400;
    match style.fine_pmp {
        true => near_edge >> 2 | ((1 << rng.u32(..10)) - 1) >> rng.u32(..3),
        false => near_edge >> 6 << 4,
    }
}

/// Eight entries' settings, mostly off.
pub fn pmp_config(rng: &mut Rng, style: Style, locks: bool) -> u64 {
    u64::from_le_bytes([(); 8].map(|()| {
        let matching = if style.fine_pmp { rng.u8(1..4) } else { 1 };
        let lock = if locks && rng.u8(..30) == 0 { 0x80 } else { 0 };
        rng.u8(..8) | rng.u8(..8) | rng.u8(..4) << 5 | if rng.u8(..6) == 0 { matching << 3 | lock } else { 0 }
    }))
}

pub fn satp(rng: &mut Rng) -> u64 {
    let depth = rng.u64(..3);
    (8 + depth) << 60 | rng.u64(..1 << 16) << 44 | table(depth) >> 12
}

/// The exceptions that a program may delegate: not an `ecall` from S-mode, which the guest needs.
pub const DELEGABLE: u64 = 0xb1fe;

fn run(rng: &mut Rng, style: Style, program: &Program, locks: bool, words: &mut Vec<u64>) {
    let privilege = [0, 0, 1, 1, 1, 3, 3][rng.usize(..7)];
    let (user, paged) = (privilege == 0 || privilege == 3 && rng.bool(), rng.u8(..6) != 0);
    let origin = if paged && privilege != 3 { ORIGINS[rng.usize(..6) % 4] } else { ARENA };
    let address = |physical: u64| origin.wrapping_add(physical - ARENA);

    let mut x = [(); 32].map(|()| edge_value(rng));
    POINTERS.iter().for_each(|&register| x[register as usize] = address(DATA + 8 * rng.u64(..DATA_PAGES * PAGE / 8)));
    let [pc, link] =
        [4, 1].map(|part| address(style.start + program.starts[rng.usize(..program.starts.len() / part)] as u64));
    (x[0], x[1], x[FUEL as usize]) = (0, link, rng.u64(..40));
    words.extend(x);

    let floats = match rng.u8(..16) {
        0 => 0,
        _ if style.clean_floats => rng.u64(1..4) << 13,
        _ => status::FS,
    };
    let often = status::SIE | status::SPIE | status::MPIE | status::SPP | status::SUM | status::MXR;
    let seldom = status::TVM | status::TW | status::TSR;
    let status = privilege << 11 | floats | rng.u64(..) & often | rng.u64(..) & rng.u64(..) & rng.u64(..) & seldom;
    let mostly = |rng: &mut Rng| rng.u64(..) | rng.u64(..) | rng.u64(..);
    let envcfg =
        |rng: &mut Rng| mostly(rng) & !(envcfg::CBIE | envcfg::STCE | envcfg::FIOM) | [0, 1, 3, 3][rng.usize(..4)] << 4;
    words.extend([rng.u64(..VALUES as u64 - 32), pc, status, if paged { satp(rng) } else { 0 }]);
    words.extend([rng.u64(..) & DELEGABLE, rng.u64(..), rng.u64(..), !mostly(rng) & interrupt::ALL]);
    let rounding = [0, 0, rng.u64(..5), rng.u64(..5), rng.u64(..8)][rng.usize(..5)];
    words.extend([envcfg(rng), envcfg(rng), mostly(rng), mostly(rng), rounding << 5 | !mostly(rng) & 31]);
    words.extend([rng.u64(..4), u64::from(rng.u8(..6) == 0), if rng.u8(..6) == 0 { 0 } else { u64::MAX }]);

    // Entry 0 is the guest's own, which a lock on entry 1 could freeze. Entry 15 nearly always opens all the rest.
    let [low, high] = if rng.bool() { [0; 2] } else { [(); 2].map(|()| pmp_config(rng, style, locks)) };
    let rest = if rng.u8(..40) == 0 { rng.u64(..0x20) } else { 0x1f };
    words.extend([low & !0xffff | 0x1f, high & !(0xff << 56) | rest << 56]);
    words.extend((1..15).map(|_| pmp_address(rng, style)).chain([u64::MAX]));

    for mapping in 0..2 {
        let leaves = LEAVES + mapping * PAGE;
        let pointer = [table(3) + 8 * 32, table(4)][mapping as usize];
        words.extend([pointer, (leaves >> 2 | 1) ^ flaw(rng, 30)]);
        for frame in [CODE, CODE + PAGE] {
            words.extend([leaves + (frame - ARENA) / PAGE * 8, leaf(rng, frame, user, 30)]);
        }
        (0..DATA_PAGES).for_each(|page| words.extend(&data_entry(rng, mapping, page, user)[..2]));
    }
    for (slot, frame) in [(table(4) + 8, ARENA), (table(0) + 8 * 257, RAM)] {
        let misalignment = if rng.u8(..30) == 0 { PAGE << rng.u32(..9) } else { 0 };
        words.extend([slot, leaf(rng, frame + misalignment, user, 10)]);
    }
}
