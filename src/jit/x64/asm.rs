//! Encodes the x86-64 instructions that compiled code uses.
//!
//! Code goes into a hot and a cold section. Both have their final place in the arena from the start, so a position
//! is an offset into the arena.

use crate::isa::Width::{self, Byte, Double, Half, Word};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reg(pub u8);

pub const RAX: Reg = Reg(0);
pub const RCX: Reg = Reg(1);
pub const RDX: Reg = Reg(2);
pub const RSP: Reg = Reg(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Xmm(pub u8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mem {
    base: Reg,
    /// A register, and how far it is shifted left.
    index: Option<(Reg, u8)>,
    displacement: i32,
}

impl Mem {
    pub const fn new(base: Reg, displacement: i32) -> Self {
        Self { base, index: None, displacement }
    }

    pub const fn indexed(self, index: Reg, shift: u8) -> Self {
        Self { index: Some((index, shift)), ..self }
    }

    pub const fn plus(self, bytes: i32) -> Self {
        Self { displacement: self.displacement + bytes, ..self }
    }
}

/// An operand that is a register of either kind, or memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rm {
    Reg(Reg),
    Mem(Mem),
}

impl From<Reg> for Rm {
    fn from(register: Reg) -> Self {
        Self::Reg(register)
    }
}

impl From<Xmm> for Rm {
    fn from(register: Xmm) -> Self {
        Self::Reg(Reg(register.0))
    }
}

impl From<Mem> for Rm {
    fn from(memory: Mem) -> Self {
        Self::Mem(memory)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arith {
    Add = 0,
    Or = 1,
    And = 4,
    Sub = 5,
    Xor = 6,
    Cmp = 7,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shift {
    Rol = 0,
    Ror = 1,
    Shl = 4,
    Shr = 5,
    Sar = 7,
}

#[derive(Clone, Copy)]
pub enum Unary {
    Not = 2,
    Mul = 4,
    Imul = 5,
    Div = 6,
    Idiv = 7,
}

#[derive(Clone, Copy)]
pub enum Bit {
    Set = 5,
    Reset = 6,
    Complement = 7,
}

#[derive(Clone, Copy)]
pub enum Count {
    Ones = 0xb8,
    TrailingZeros = 0xbc,
    LeadingZeros = 0xbd,
}

/// A condition code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cc {
    Below = 2,
    AboveEqual = 3,
    Equal = 4,
    NotEqual = 5,
    BelowEqual = 6,
    Above = 7,
    Sign = 8,
    Parity = 10,
    Less = 12,
    GreaterEqual = 13,
    LessEqual = 14,
    Greater = 15,
}

/// A direct transfer of control.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transfer {
    Jump,
    If(Cc),
    Call,
}

/// The position of a transfer's 32-bit displacement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site(pub u32);

impl Site {
    /// The displacement that leads to `target`.
    pub fn towards(self, target: u32) -> u32 {
        target.wrapping_sub(self.0 + 4)
    }
}

/// A VEX-encoded opcode: its implied prefix (none, 66, F3, F2), its map (0F, 0F38, 0F3A) and its byte.
#[derive(Clone, Copy)]
pub struct Vex(pub u8, pub u8, pub u8);

#[derive(Default)]
pub struct Section {
    pub origin: u32,
    pub bytes: Vec<u8>,
}

impl Section {
    pub fn end(&self) -> u32 {
        self.origin + self.bytes.len() as u32
    }
}

#[derive(Default)]
pub struct Assembler {
    /// The section being written. It is the hot one, except between two calls of [`Self::switch`].
    pub current: Section,
    pub other: Section,
}

impl Assembler {
    pub fn start(&mut self, hot: u32, cold: u32) {
        for (section, origin) in [(&mut self.current, hot), (&mut self.other, cold)] {
            section.origin = origin;
            section.bytes.clear();
        }
    }

    pub fn switch(&mut self) {
        std::mem::swap(&mut self.current, &mut self.other);
    }

    pub fn here(&self) -> u32 {
        self.current.end()
    }

    #[inline]
    pub fn byte(&mut self, byte: u8) {
        self.current.bytes.push(byte);
    }

    #[inline]
    fn bytes<const N: usize>(&mut self, bytes: [u8; N]) {
        self.current.bytes.extend_from_slice(&bytes);
    }

    /// The bits that extend the register numbers of an instruction, as in a REX prefix.
    #[inline]
    fn extension(reg: u8, rm: Rm) -> u8 {
        let (base, index) = match rm {
            Rm::Reg(register) => (register.0, 0),
            Rm::Mem(memory) => (memory.base.0, memory.index.map_or(0, |(index, _)| index.0)),
        };
        reg >> 3 << 2 | index >> 3 << 1 | base >> 3
    }

    #[inline]
    fn operands(&mut self, reg: u8, rm: Rm) {
        let reg = (reg & 7) << 3;
        let Mem { base, index, displacement } = match rm {
            Rm::Reg(register) => return self.byte(0xc0 | reg | register.0 & 7),
            Rm::Mem(memory) => memory,
        };
        let base = base.0 & 7;
        let form = match i8::try_from(displacement) {
            Ok(0) if base != 5 => 0,
            Ok(_) => 0x40,
            Err(_) => 0x80,
        };
        match index {
            Some((index, shift)) => self.bytes([form | reg | 4, shift << 6 | (index.0 & 7) << 3 | base]),
            None if base == 4 => self.bytes([form | reg | 4, 0x24]),
            None => self.byte(form | reg | base),
        }
        match form {
            0x40 => self.byte(displacement as u8),
            0x80 => self.bytes(displacement.to_le_bytes()),
            _ => {}
        }
    }

    /// An opcode above 0xff starts with 0x0f. A byte register always gets a REX prefix, so that it is a low byte.
    fn encode(&mut self, width: Width, opcode: u16, reg: u8, rm: Rm) {
        if width == Half {
            self.byte(0x66);
        }
        let rex = u8::from(width == Double) << 3 | Self::extension(reg, rm);
        if rex != 0 || width == Byte {
            self.byte(0x40 | rex);
        }
        if opcode > 0xff {
            self.byte(0x0f);
        }
        self.byte(opcode as u8);
        self.operands(reg, rm);
    }

    /// For the opcodes whose lowest bit is clear for bytes.
    fn sized(&mut self, width: Width, opcode: u16, reg: u8, rm: Rm) {
        self.encode(width, opcode | u16::from(width != Byte), reg, rm);
    }

    fn immediate(&mut self, width: Width, value: i32) {
        self.current.bytes.extend_from_slice(&value.to_le_bytes()[..width.bytes().min(4)]);
    }

    /// `second` is zero if the instruction has no such operand.
    pub fn vex(&mut self, Vex(prefix, map, opcode): Vex, width: Width, reg: u8, second: u8, rm: impl Into<Rm>) {
        let (rm, wide) = (rm.into(), width == Double);
        let (extension, last) = (Self::extension(reg, rm), (!second & 15) << 3 | prefix);
        if extension & 3 == 0 && map == 1 && !wide {
            self.bytes([0xc5, !extension >> 2 << 7 | last, opcode]);
        } else {
            self.bytes([0xc4, !extension << 5 | map, u8::from(wide) << 7 | last, opcode]);
        }
        self.operands(reg, rm);
    }

    pub fn mov(&mut self, width: Width, to: Reg, from: impl Into<Rm>) {
        self.sized(width, 0x8a, to.0, from.into());
    }

    pub fn store(&mut self, width: Width, to: Mem, from: Reg) {
        self.sized(width, 0x88, from.0, to.into());
    }

    pub fn store_imm(&mut self, width: Width, to: impl Into<Rm>, value: i32) {
        self.sized(width, 0xc6, 0, to.into());
        self.immediate(width, value);
    }

    /// Leaves the flags alone.
    pub fn mov_imm(&mut self, to: Reg, value: u64) {
        if let Ok(value) = u32::try_from(value) {
            if to.0 >= 8 {
                self.byte(0x41);
            }
            self.byte(0xb8 | to.0 & 7);
            self.bytes(value.to_le_bytes());
        } else if let Ok(value) = i32::try_from(value as i64) {
            self.store_imm(Double, to, value);
        } else {
            self.bytes([0x48 | to.0 >> 3, 0xb8 | to.0 & 7]);
            self.bytes(value.to_le_bytes());
        }
    }

    /// Widens a value of `width` to the whole register.
    pub fn extend(&mut self, width: Width, signed: bool, to: Reg, from: impl Into<Rm>) {
        let from = from.into();
        let (width, opcode) = match (width, signed) {
            (Byte, false) => (if matches!(from, Rm::Reg(_)) { Byte } else { Word }, 0x0fb6),
            (Half, false) => (Word, 0x0fb7),
            (Word, false) => (Word, 0x8b),
            (Byte, true) => (Double, 0x0fbe),
            (Half, true) => (Double, 0x0fbf),
            (Word, true) => (Double, 0x63),
            (Double, _) => (Double, 0x8b),
        };
        self.encode(width, opcode, to.0, from);
    }

    pub fn lea(&mut self, width: Width, to: Reg, address: Mem) {
        self.encode(width, 0x8d, to.0, address.into());
    }

    pub fn arith(&mut self, op: Arith, width: Width, to: Reg, from: impl Into<Rm>) {
        self.sized(width, (op as u16) << 3 | 2, to.0, from.into());
    }

    pub fn arith_to(&mut self, op: Arith, width: Width, to: impl Into<Rm>, from: Reg) {
        self.sized(width, (op as u16) << 3, from.0, to.into());
    }

    pub fn arith_imm(&mut self, op: Arith, width: Width, to: impl Into<Rm>, value: i32) {
        let to = to.into();
        if width != Byte && i8::try_from(value).is_ok() {
            self.encode(width, 0x83, op as u8, to);
            return self.byte(value as u8);
        }
        match width {
            Double if to == Rm::Reg(RAX) => self.bytes([0x48, (op as u8) << 3 | 5]),
            _ => self.sized(width, 0x80, op as u8, to),
        }
        self.immediate(width, value);
    }

    pub fn test(&mut self, width: Width, a: impl Into<Rm>, b: Reg) {
        self.sized(width, 0x84, b.0, a.into());
    }

    pub fn test_imm(&mut self, width: Width, a: impl Into<Rm>, mask: i32) {
        self.sized(width, 0xf6, 0, a.into());
        self.immediate(width, mask);
    }

    pub fn shift(&mut self, op: Shift, width: Width, to: Reg, count: u8) {
        self.sized(width, 0xc0, op as u8, to.into());
        self.byte(count);
    }

    /// A rotation's `to` and `from` are the same, and its `count` is `RCX`.
    pub fn shift_by(&mut self, op: Shift, width: Width, to: Reg, from: impl Into<Rm>, count: Reg) {
        let prefix = match op {
            Shift::Rol | Shift::Ror => return self.sized(width, 0xd2, op as u8, from.into()),
            Shift::Shl => 1,
            Shift::Sar => 2,
            Shift::Shr => 3,
        };
        self.vex(Vex(prefix, 2, 0xf7), width, to.0, count.0, from);
    }

    pub fn rorx(&mut self, width: Width, to: Reg, from: impl Into<Rm>, count: u8) {
        self.vex(Vex(3, 3, 0xf0), width, to.0, 0, from);
        self.byte(count);
    }

    /// The low byte of `field` is its start in the word, and the next byte its length.
    pub fn bextr(&mut self, to: Reg, from: Reg, field: Reg) {
        self.vex(Vex(0, 2, 0xf7), Word, to.0, field.0, from);
    }

    /// `to = !inverted & other`.
    pub fn andn(&mut self, width: Width, to: Reg, inverted: Reg, other: impl Into<Rm>) {
        self.vex(Vex(0, 2, 0xf2), width, to.0, inverted.0, other);
    }

    pub fn unary(&mut self, op: Unary, width: Width, operand: impl Into<Rm>) {
        self.sized(width, 0xf6, op as u8, operand.into());
    }

    pub fn imul(&mut self, width: Width, to: Reg, by: impl Into<Rm>) {
        self.encode(width, 0x0faf, to.0, by.into());
    }

    /// Fills `RDX` with the sign of `RAX`.
    pub fn spread_sign(&mut self, width: Width) {
        if width == Double { self.bytes([0x48, 0x99]) } else { self.byte(0x99) }
    }

    pub fn bit(&mut self, op: Bit, to: Reg, number: Reg) {
        self.encode(Double, 0x0f83 | (op as u16) << 3, number.0, to.into());
    }

    pub fn bit_imm(&mut self, op: Bit, to: Reg, number: u8) {
        self.encode(Double, 0x0fba, op as u8, to.into());
        self.byte(number);
    }

    pub fn count(&mut self, op: Count, width: Width, to: Reg, from: impl Into<Rm>) {
        self.byte(0xf3);
        self.encode(width, 0x0f00 | op as u16, to.0, from.into());
    }

    pub fn bswap(&mut self, register: Reg) {
        self.bytes([0x48 | register.0 >> 3, 0x0f, 0xc8 | register.0 & 7]);
    }

    pub fn cmov(&mut self, cc: Cc, to: Reg, from: impl Into<Rm>) {
        self.encode(Double, 0x0f40 | cc as u16, to.0, from.into());
    }

    pub fn set(&mut self, cc: Cc, to: Reg) {
        self.encode(Byte, 0x0f90 | cc as u16, 0, to.into());
    }

    /// Makes the next instruction atomic.
    pub fn lock(&mut self) {
        self.byte(0xf0);
    }

    pub fn xchg(&mut self, width: Width, memory: Mem, register: Reg) {
        self.sized(width, 0x86, register.0, memory.into());
    }

    pub fn xadd(&mut self, width: Width, memory: Mem, register: Reg) {
        self.sized(width, 0x0fc0, register.0, memory.into());
    }

    pub fn cmpxchg(&mut self, width: Width, memory: Mem, new: Reg) {
        self.sized(width, 0x0fb0, new.0, memory.into());
    }

    pub fn ldmxcsr(&mut self, from: Mem) {
        self.vex(Vex(0, 1, 0xae), Word, 2, 0, from);
    }

    pub fn stmxcsr(&mut self, to: Mem) {
        self.vex(Vex(0, 1, 0xae), Word, 3, 0, to);
    }

    pub fn ret(&mut self) {
        self.byte(0xc3);
    }

    /// `how` is not conditional.
    pub fn indirect(&mut self, how: Transfer, target: impl Into<Rm>) {
        self.encode(Word, 0xff, if how == Transfer::Call { 2 } else { 4 }, target.into());
    }

    /// A transfer whose target [`Self::aim`] sets.
    pub fn open(&mut self, how: Transfer) -> Site {
        match how {
            Transfer::Jump => self.byte(0xe9),
            Transfer::Call => self.byte(0xe8),
            Transfer::If(cc) => self.bytes([0x0f, 0x80 | cc as u8]),
        }
        self.bytes([0; 4]);
        Site(self.here() - 4)
    }

    /// As [`Self::open`], but it can be changed while another core runs it: it lies within one fetch block.
    pub fn open_patchable(&mut self, how: Transfer) -> Site {
        let site = self.here() + if matches!(how, Transfer::If(_)) { 2 } else { 1 };
        match site % 16 {
            13 => self.bytes([0x0f, 0x1f, 0x00]),
            14 => self.bytes([0x66, 0x90]),
            15 => self.byte(0x90),
            _ => {}
        }
        self.open(how)
    }

    pub fn aim(&mut self, site: Site, target: u32) {
        let in_current = (self.current.origin..self.current.end()).contains(&site.0);
        let section = if in_current { &mut self.current } else { &mut self.other };
        section.bytes[(site.0 - section.origin) as usize..][..4].copy_from_slice(&site.towards(target).to_le_bytes());
    }

    /// Aims a transfer at the next instruction.
    pub fn land(&mut self, site: Site) {
        self.aim(site, self.here());
    }

    pub fn transfer(&mut self, how: Transfer, target: u32) {
        match (how, i8::try_from(i64::from(target) - i64::from(self.here() + 2))) {
            (Transfer::Jump, Ok(distance)) => self.bytes([0xeb, distance as u8]),
            (Transfer::If(cc), Ok(distance)) => self.bytes([0x70 | cc as u8, distance as u8]),
            _ => {
                let site = self.open(how);
                self.aim(site, target);
            }
        }
    }
}
