//! Finds an instruction's row in the table.

use super::fields::Fields;
use super::{Condition, CsrName, Extension, Extensions, Op, System, X};
use super::{atomic, base, bitmanip, compressed, floating, multiply, system};

/// One instruction.
pub struct Row {
    pub mnemonic: &'static str,
    /// The bits that identify the instruction, and their values.
    pub mask: u32,
    pub bits: u32,
    meaning: fn(Fields) -> Op,
}

impl Row {
    pub(super) fn meaning(&self, word: u32) -> Op {
        (self.meaning)(Fields(word))
    }

    /// Whether any of these bits belongs to an operand.
    pub(super) fn takes(&self, field: u32) -> bool {
        field & !self.mask != 0
    }
}

/// `pattern` runs from bit 31 down to bit 0, with a dot for each bit of an operand.
pub(super) const fn row(mnemonic: &'static str, pattern: &str, meaning: fn(Fields) -> Op) -> Row {
    let (mut rest, mut mask, mut bits, mut count) = (pattern.as_bytes(), 0, 0, 0);
    while let [symbol, tail @ ..] = rest {
        if *symbol != b' ' {
            mask = mask << 1 | (*symbol != b'.') as u32;
            bits = bits << 1 | (*symbol == b'1') as u32;
            count += 1;
        }
        rest = tail;
    }
    assert!(count == 32);
    Row { mnemonic, mask, bits, meaning }
}

/// Rows, with the extensions that they need. The first row that matches wins, so hints precede what they overlay.
const TABLE: &[(&[Extension], &[Row])] = &[
    (&[Extension::Zihintpause], system::ZIHINTPAUSE),
    (&[Extension::I], base::I),
    (&[Extension::I], system::MACHINE),
    (&[Extension::S], system::SUPERVISOR),
    (&[Extension::Svinval], system::SVINVAL),
    (&[Extension::Zmmul], multiply::ZMMUL),
    (&[Extension::M], multiply::DIVISION),
    (&[Extension::Zalrsc], atomic::ZALRSC),
    (&[Extension::Zaamo], atomic::ZAAMO),
    (&[Extension::F], floating::F_ROWS),
    (&[Extension::D], floating::D_ROWS),
    (&[Extension::D], floating::D_ONLY),
    (&[Extension::F, Extension::Zfa], floating::ZFA_SINGLE),
    (&[Extension::D, Extension::Zfa], floating::ZFA_DOUBLE),
    (&[Extension::D, Extension::Zfa], floating::ZFA_DOUBLE_ONLY),
    (&[Extension::Zicsr], system::ZICSR),
    (&[Extension::Zifencei], system::ZIFENCEI),
    (&[Extension::Zicbom], system::ZICBOM),
    (&[Extension::Zicboz], system::ZICBOZ),
    (&[Extension::Zawrs], atomic::ZAWRS),
    (&[Extension::Zicond], bitmanip::ZICOND),
    (&[Extension::Zba], bitmanip::ZBA),
    (&[Extension::Zbb], bitmanip::ZBB),
    (&[Extension::Zbc], bitmanip::ZBC),
    (&[Extension::Zbs], bitmanip::ZBS),
];

/// The 32-bit instructions of a hart with these extensions.
pub fn rows(extensions: Extensions) -> impl Iterator<Item = &'static Row> {
    let present = TABLE.iter().filter(move |(needs, _)| needs.iter().all(|&need| extensions.has(need)));
    present.flat_map(|(_, rows)| *rows)
}

/// The size in bytes of the instruction that starts with these bits.
pub const fn length(bits: u32) -> u64 {
    if bits & 3 == 3 { 4 } else { 2 }
}

pub struct Decoder {
    extensions: Extensions,
    /// The candidates for each major opcode and `funct3`.
    buckets: [Vec<&'static Row>; 256],
}

const FUNCT3: u32 = 7 << 12;

const fn bucket(word: u32) -> usize {
    (word >> 2 & 31 | (word & FUNCT3) >> 7) as usize
}

impl Decoder {
    pub fn new(extensions: Extensions) -> Self {
        let mut buckets = [const { Vec::new() }; 256];
        for row in rows(extensions) {
            for funct3 in (0..8).map(|value| value << 12).filter(|funct3| (funct3 ^ row.bits) & row.mask & FUNCT3 == 0)
            {
                buckets[bucket(row.bits | funct3)].push(row);
            }
        }
        Self { extensions, buckets }
    }

    /// The meaning of an instruction. The upper half of a compressed one is ignored.
    pub fn decode(&self, bits: u32) -> Op {
        self.find(bits).map_or(Op::Illegal, |(row, word)| self.restrict(row.meaning(word)))
    }

    /// Settles here what depends on the hart's extensions, so that neither engine has to ask.
    fn restrict(&self, op: Op) -> Op {
        let misaligned = |condition, a, b, offset| Op::System(System::MisalignedBranch { condition, a, b, offset });
        match op {
            Op::Csr { csr, .. } if !CsrName::exists(csr, self.extensions) => Op::Illegal,
            _ if self.extensions.instruction_alignment() == 2 => op,
            Op::JumpReg { link, base, offset } => Op::System(System::AlignedJump { link, base, offset: offset as i16 }),
            Op::Jump { offset, .. } if offset % 4 != 0 => misaligned(Condition::Eq, X::ZERO, X::ZERO, offset),
            Op::Branch { condition, a, b, offset } if offset % 4 != 0 => misaligned(condition, a, b, offset),
            _ => op,
        }
    }

    /// An instruction's row and its 32-bit form.
    pub fn find(&self, bits: u32) -> Option<(&'static Row, u32)> {
        let word = match length(bits) {
            4 => bits,
            _ => compressed::expand(bits as u16, self.extensions)?,
        };
        self.buckets[bucket(word)].iter().find(|row| word & row.mask == row.bits).map(|&row| (row, word))
    }
}
