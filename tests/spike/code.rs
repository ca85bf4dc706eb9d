//! Random programs that end, that keep out of their own code, and whose results the specifications fix.

use fastrand::Rng;
use hartwell::cpu::{envcfg, status};
use hartwell::isa::{self, CsrName, Decoder, Extensions, Op, Row, System};

use crate::batch::{self, DATA, DATA_PAGES, DELEGABLE, PAGE};
use crate::program::{POINTERS, Program, Reference, Writer, addi, auipc, branch_offset, edge_value, i_type, jalr};

/// Each jump that may lead backwards takes one from this register, and is skipped once it is negative.
pub const FUEL: u32 = 31;
/// The guest does not compare this one, so it may hold a counter for a moment.
const SCRATCH: u32 = 30;
const SPARE: u32 = 28;
/// `ra` only ever holds the start of a piece.
const RESERVED: [u32; 4] = [1, SPARE, SCRATCH, FUEL];
const LENGTH: usize = 1600;
const SFENCE: u32 = 0x1200_0073;
const SINVAL: u32 = 0x1600_0073;

#[derive(Clone, Copy)]
pub struct Style {
    /// The physical address of the code.
    pub start: u64,
    /// Whether `mstatus.FS` may be Initial or Clean. If so, nothing runs that only might make it Dirty.
    pub clean_floats: bool,
    /// Whether PMP may divide a cache block. If so, no block is zeroed.
    pub fine_pmp: bool,
}

impl Style {
    /// Whether the instruction can stand anywhere, with any operands.
    fn admits(self, row: &Row, op: Op) -> bool {
        let to_integer = ["feq", "flt", "fle", "fcvt.w", "fcvt.l", "fcvtmod"];
        match op {
            Op::Float(_) => !self.clean_floats || !to_integer.iter().any(|name| row.mnemonic.starts_with(name)),
            Op::ZeroBlock { .. } => !self.fine_pmp,
            Op::Branch { .. } | Op::Jump { .. } | Op::JumpReg { .. } => false,
            // With its operands zero, a CSR instruction is illegal.
            Op::Illegal => false,
            Op::LoadReserved { .. } | Op::StoreConditional { .. } => false,
            Op::System(system) => !matches!(system, System::Mret | System::Sret | System::Wfi),
            _ => true,
        }
    }
}

struct Code<'a> {
    out: Writer<'a>,
    style: Style,
    /// Each jump's place, and how many pieces on it leads.
    references: Vec<(usize, Reference, isize)>,
}

/// Jumps land only at the starts of pieces, so the instructions of a piece can rely on each other.
pub fn random(rng: &mut Rng, style: Style) -> Program {
    let decoder = Decoder::new(Extensions::default());
    let rows = isa::rows(Extensions::default()).filter(|row| style.admits(row, decoder.decode(row.bits)));
    let (control, system) = ([2, 6, 12][rng.usize(..3)], [0, 2, 8][rng.usize(..3)]);
    let mut code = Code { out: Writer::new(rng, rows.collect(), &RESERVED), style, references: Vec::new() };
    while code.here() < LENGTH {
        code.out.program.starts.push(code.out.program.bytes.len());
        match code.out.rng.u8(..100) {
            kind if kind < control => code.control(),
            kind @ 12.. if kind < 12 + system => code.system(),
            20..24 => code.out.pair(),
            24..27 => code.pointer(),
            27..32 => code.out.accesses(),
            32..42 => code.compressed(),
            42..46 => code.out.on_words(),
            46..48 => code.reserve(),
            48..50 => code.unchecked(),
            50..52 => code.float_csr(),
            _ => code.out.any(),
        }
    }
    code.resolve()
}

fn csr(name: &str) -> i32 {
    CsrName::named(name).first.into()
}

impl Code<'_> {
    fn here(&self) -> usize {
        self.out.program.bytes.len()
    }

    fn words<const N: usize>(&mut self, words: [u32; N]) {
        words.into_iter().for_each(|word| self.out.word(word));
    }

    fn half(&mut self, half: u16) {
        self.out.program.bytes.extend(half.to_le_bytes());
    }

    fn constant(&mut self, rd: u32, value: u64) {
        let low = (value << 52) as i64 >> 52;
        let high = (value as i64).wrapping_sub(low) >> 12;
        if high != 0 {
            self.constant(rd, (high >> high.trailing_zeros()) as u64);
            self.out.word(i_type(0x13, 1, rd, rd, 12 + high.trailing_zeros() as i32));
        }
        self.out.word(addi(rd, if high == 0 { 0 } else { rd }, low as i32));
    }

    /// Points near the edge of a page of data, in the mapping that the code runs in.
    fn pointer(&mut self) {
        let (register, rng) = (self.out.any_pointer(), &mut *self.out.rng);
        let target = DATA + PAGE * rng.u64(..DATA_PAGES) + 8 * rng.u64(..60) + [0, PAGE - 480][rng.usize(..2)];
        let (upper, rest) = auipc(register, (target - self.style.start) as i32 - self.here() as i32);
        self.words([upper, addi(register, register, rest)]);
    }

    /// Any 16 bits but a jump. It is chosen by its fields alone, so the decoder has no say.
    fn compressed(&mut self) {
        let bits = self.out.rng.u16(..) & !3 | self.out.rng.u16(..3);
        let taken = |register: u16| POINTERS.contains(&register.into()) || RESERVED.contains(&register.into());
        // `s0` and `sp` are pointers.
        let (rd, low_rd, based) = (bits >> 7 & 31, 8 + (bits >> 2 & 7), bits & !(7 << 7));
        let (bits, safe) = match (bits & 3, bits >> 13) {
            (0, 0) => (bits, !taken(low_rd)),
            (0, _) => (based, !taken(low_rd)),
            (1, 4) => (bits, !taken(8 + rd % 8)),
            (1, 5..) => (bits, false),
            (2, 4) => (bits, !taken(rd) && bits >> 2 & 31 != 0),
            (2, 5..) => (bits, true),
            _ => (bits, !taken(rd)),
        };
        self.half(if safe { bits } else { 1 });
    }

    /// Nearly any 32 bits, which finds the encodings that a decoder wrongly accepts or refuses.
    fn unchecked(&mut self) {
        let (rd, base) = (self.out.register(), self.out.any_pointer());
        let rng = &mut *self.out.rng;
        let opcodes = [0x13, 0x1b, 0x33, 0x33, 0x3b, 0x53, 0x53, 0x03, 0x07, 0x0f, 0x23, 0x27, 0x2f, 0x43, 0x0b, 0x57];
        let (opcode, sparse) = (opcodes[rng.usize(..opcodes.len())], rng.u32(..) | rng.u32(..2).wrapping_neg());
        let word = rng.u32(..) & (sparse | 0xfffff) & 0xfff0_7000 | base << 15 | rd << 7 | opcode;
        let unfit = match opcode {
            0x53 => self.style.clean_floats,
            0x0f => word >> 12 & 7 == 2,
            0x2f => word >> 28 == 1,
            _ => false,
        };
        self.out.word(if unfit { 0x13 } else { word });
    }

    /// A reservation may be lost for no reason, so a pair gets a second try. The guest skips the `sc` if `lr` faults.
    fn reserve(&mut self) {
        let (rd, source, base) = (self.out.register(), self.out.register(), self.out.any_pointer());
        let (width, order) = (self.out.rng.u32(2..4), self.out.rng.i32(0..4) << 5);
        let load = i_type(0x2f, width, SPARE, base, 2 << 7 | order);
        let store = |width, rd| i_type(0x2f, width, rd, base, 3 << 7 | order | source as i32);
        if self.out.rng.u8(..5) == 0 {
            return self.out.word(store(2, rd));
        }
        let (store, done) = (store(width, SCRATCH), branch_offset(12) | SCRATCH << 15 | 0x63);
        self.words([addi(SCRATCH, 0, 0), load, store, done, load, store, addi(rd, SCRATCH, 0)]);
    }

    fn float_csr(&mut self) {
        let (rd, rng) = (self.out.register(), &mut *self.out.rng);
        let (name, value) = [("fflags", 0), ("fflags", rng.u32(..32)), ("frm", rng.u32(..5))][rng.usize(..3)];
        self.out.word(i_type(0x73, 5, rd, value, csr(name)));
    }

    fn refer(&mut self, reference: Reference, pieces: isize, word: u32) {
        self.references.push((self.here(), reference, pieces));
        self.out.word(word);
    }

    fn control(&mut self) {
        let (a, b, rng) = (self.out.register(), self.out.register(), &mut *self.out.rng);
        let branch = b << 20 | a << 15 | [0, 1, 4, 5, 6, 7][rng.usize(..6)] << 12 | 0x63;
        let (ahead, back, link, odd) = (rng.isize(1..8), -rng.isize(0..14), rng.u32(..2), rng.i32(0..2));
        let fuelled = [addi(FUEL, FUEL, -1), branch_offset(8) | FUEL << 15 | 4 << 12 | 0x63];
        match rng.u8(..12) {
            0..4 => self.refer(Reference::Branch, ahead, branch),
            4..7 => {
                self.words(fuelled);
                self.refer(Reference::Branch, back, branch);
            }
            7 => self.refer(Reference::Jump, ahead, link << 7 | 0x6f),
            8 => {
                self.refer(Reference::Long, ahead, SPARE << 7);
                self.words([addi(SPARE, SPARE, 0), jalr(link, SPARE, odd)]);
            }
            9 => {
                self.words(fuelled);
                self.out.word(jalr(0, 1, 0));
            }
            // `c.beqz`, `c.bnez` or `c.j` over a `c.addi`.
            _ => {
                let jump = [0xc011 | (a as u16 % 8) << 7, 0xe011 | (a as u16 % 8) << 7, 0xa011][b as usize % 3];
                [jump, 0x0505].into_iter().for_each(|half| self.half(half));
            }
        }
    }

    fn system(&mut self) {
        let (rd, style, rng) = (self.out.register(), self.style, &mut *self.out.rng);
        match rng.u8(..20) {
            0..11 => self.access_csr(),
            11..13 => {
                let (epc, xret) = [("mepc", 0x3020_0073), ("sepc", 0x1020_0073)][rng.usize(..2)];
                self.words([auipc(SPARE, 0).0, addi(SPARE, SPARE, 16), i_type(0x73, 1, 0, SPARE, csr(epc)), xret]);
            }
            13..16 => {
                let (mapping, page, user) = (rng.u64(..2), rng.u64(..DATA_PAGES), rng.u8(..4) == 0);
                let [slot, entry, address] = batch::data_entry(rng, mapping, page, user);
                let fence = [SFENCE, SFENCE | SPARE << 15, SINVAL | SPARE << 15][rng.usize(..3)];
                self.constant(SPARE, slot);
                self.constant(SCRATCH, entry);
                self.out.word(SCRATCH << 20 | SPARE << 15 | 0x3023);
                self.constant(SPARE, address);
                self.words([fence, 0x1810_0073]);
            }
            16 => {
                let read = |rd| i_type(0x73, 2, rd, 0, csr("instret"));
                self.words([addi(SCRATCH, 0, 0), read(SCRATCH)]);
                self.out.any();
                let difference = i_type(0x33, 0, rd, SPARE, 0x400 | SCRATCH as i32);
                self.words([addi(SPARE, 0, 0), read(SPARE), difference, addi(SPARE, 0, 0), addi(SCRATCH, 0, 0)]);
            }
            // Whether a CSR exists, and who may read it.
            17 => {
                let known = &CsrName::ALL[rng.usize(..CsrName::ALL.len())];
                let number = [rng.u16(..4096), known.first + rng.u16(..=known.count)][rng.usize(..2)];
                let optional = matches!(number, 0x3a4..=0x3af | 0x3c0..=0x3ef | 0x5a8 | 0x747 | 0x7a0..=0x7af);
                let number = if optional { 0 } else { number.into() };
                self.words([i_type(0x73, 2, SCRATCH, 0, number), addi(SCRATCH, 0, 0)]);
            }
            _ => {
                let (number, value) = match rng.u8(..4) {
                    0 => (csr("pmpcfg") + 2, batch::pmp_config(rng, style, false) | 0x1f << 56),
                    1 => (csr("pmpaddr") + rng.i32(1..15), batch::pmp_address(rng, style) | rng.u64(..) << 54),
                    _ => (csr("satp"), if rng.u8(..4) == 0 { 0 } else { batch::satp(rng) }),
                };
                self.constant(SPARE, value);
                self.words([i_type(0x73, 1, rd, SPARE, number), SFENCE]);
            }
        }
    }

    fn access_csr(&mut self) {
        let (rd, rng) = (self.out.register(), &mut *self.out.rng);
        let floats = if self.style.clean_floats { 0 } else { status::FS };
        // Each CSR, the bits that may be written, and the fields whose two bits must stay equal.
        let csrs = [
            ("sstatus", !0, floats),
            ("mstatus", !0, floats | status::MPP),
            ("fcsr", !0, 0),
            ("sie", !0, 0),
            ("sip", !0, 0),
            ("mie", !0, 0),
            ("mip", !0, 0),
            ("mideleg", !0, 0),
            ("medeleg", DELEGABLE, 0),
            ("menvcfg", !(envcfg::STCE | envcfg::FIOM), 0),
            ("senvcfg", !envcfg::FIOM, 0),
            ("mcounteren", !0, 0),
            ("scounteren", !0, 0),
            ("sscratch", !0, 0),
            ("sepc", !0, 0),
            ("scause", !0, 0),
            ("stval", !0, 0),
            ("mepc", !0, 0),
            ("mtval", !0, 0),
        ];
        let (name, mut mask, paired) = csrs[if rng.u8(..3) == 0 { rng.usize(..2) } else { rng.usize(..csrs.len()) }];
        let funct3 = rng.u32(1..4);
        let mut value = [rng.u64(..), 1 << rng.u32(..23), edge_value(rng), 0][rng.usize(..4)];
        if name.ends_with("envcfg") {
            // `CBIE` must not become 2.
            mask &= !if funct3 == 3 { 0x10 } else { 0x20 };
        }
        value = value & !paired | ((value & paired & (1 << 11 | 1 << 13)) * 3);
        if rng.u8(..4) == 0 {
            self.out.word(i_type(0x73, funct3 | 4, rd, (value & mask) as u32 & 31, csr(name)));
        } else {
            self.constant(SPARE, value & mask);
            self.out.word(i_type(0x73, funct3, rd, SPARE, csr(name)));
        }
        if name == "menvcfg" {
            self.out.word(SFENCE);
        }
    }

    fn resolve(mut self) -> Program {
        let Program { bytes, starts } = &mut self.out.program;
        for (at, reference, pieces) in self.references {
            let piece = (starts.partition_point(|&start| start <= at) - 1).saturating_add_signed(pieces);
            let distance = starts.get(piece).copied().unwrap_or(bytes.len()) as i32 - at as i32;
            reference.aim(&mut bytes[at..], distance);
        }
        self.out.program
    }
}
