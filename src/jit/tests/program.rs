//! Random programs that use every instruction, and the shapes that the compiler treats specially.
//!
//! `tests/spike` builds its programs from these pieces too.

use fastrand::Rng;

use crate::isa::{self, Decoder, Extensions, Op, Row};

/// The registers that hold addresses of data: some pinned, some not.
pub const POINTERS: [u32; 4] = [2, 8, 18, 19];
const CSRS: [u32; 13] = [0x001, 0x001, 0x002, 0x003, 0x100, 0x100, 0x100, 0x140, 0x141, 0x144, 0xc02, 0x341, 0x300];

pub const fn i_type(opcode: u32, funct3: u32, rd: u32, rs1: u32, immediate: i32) -> u32 {
    (immediate as u32) << 20 | rs1 << 15 | funct3 << 12 | rd << 7 | opcode
}

pub const fn addi(rd: u32, rs1: u32, immediate: i32) -> u32 {
    i_type(0x13, 0, rd, rs1, immediate)
}

pub const fn jal(rd: u32, offset: i32) -> u32 {
    let bits = offset as u32;
    (bits >> 20 & 1) << 31 | (bits >> 1 & 0x3ff) << 21 | (bits >> 11 & 1) << 20 | bits & 0xff000 | rd << 7 | 0x6f
}

pub const fn jalr(rd: u32, rs1: u32, offset: i32) -> u32 {
    i_type(0x67, 0, rd, rs1, offset)
}

pub const fn branch_offset(offset: i32) -> u32 {
    let bits = offset as u32;
    (bits >> 12 & 1) << 31 | (bits >> 5 & 0x3f) << 25 | (bits >> 1 & 15) << 8 | (bits >> 11 & 1) << 7
}

/// An `auipc` into `rd`, and the low part of `distance` that is left.
pub const fn auipc(rd: u32, distance: i32) -> (u32, i32) {
    let upper = distance.wrapping_add(0x800) & !0xfff;
    (upper as u32 | rd << 7 | 0x17, distance - upper)
}

/// A value that some operation treats specially, as an integer, a single or a double.
pub fn edge_value(rng: &mut Rng) -> u64 {
    let power = 2f64.powi([0, 1, 23, 31, 32, 52, 63, 64, -126, -149, 127, -1022, 1023][rng.usize(..13)]);
    let floats = [0.0, 0.5, 1.5, 2.5, power, power - 1.0, power - 0.5, rng.f64(), rng.f64() * 1e9, f64::INFINITY];
    let float = floats[rng.usize(..floats.len())] * if rng.bool() { -1.0 } else { 1.0 };
    let boxed = |bits: u32| !0 << 32 | u64::from(bits);
    let value = match rng.u8(..12) {
        0..3 => float.to_bits(),
        3..6 => boxed((float as f32).to_bits()),
        6 => [0x7ff8 << 48, 0xfff0 << 48 | 1, boxed(0x7fc0_0000), boxed(0xff80_0001)][rng.usize(..4)],
        7 => 1 << rng.u32(..64),
        8 => !0 << [0, 31, 32, 63][rng.usize(..4)],
        9 => rng.i64(-4..70) as u64,
        _ => rng.u64(..),
    };
    if rng.u8(..4) == 0 { value.wrapping_add_signed(rng.i64(-1..=1)) } else { value }
}

pub struct Program {
    pub bytes: Vec<u8>,
    /// Where instructions start.
    pub starts: Vec<usize>,
}

pub enum Reference {
    Branch,
    Jump,
    /// An `auipc`, and an instruction that adds the rest.
    Long,
}

impl Reference {
    /// Fills in the distance of the jump that `code` starts with.
    pub fn aim(&self, code: &mut [u8], distance: i32) {
        let fields = match self {
            Self::Branch => u64::from(branch_offset(distance)),
            Self::Jump => u64::from(jal(0, distance)),
            Self::Long => u64::from(auipc(0, distance).0) | (auipc(0, distance).1 as u64) << 52,
        };
        code.iter_mut().zip(fields.to_le_bytes()).for_each(|(byte, field)| *byte |= field);
    }
}

pub struct Writer<'a> {
    pub rng: &'a mut Rng,
    rows: Vec<&'static Row>,
    decoder: Decoder,
    /// Few registers make for many dependencies.
    registers: Vec<u32>,
    pub program: Program,
    references: Vec<(usize, Reference)>,
}

impl Program {
    /// It has about `len` bytes. Its pointers lie in the `data` bytes that start `len` bytes after its own start.
    pub fn random(rng: &mut Rng, len: usize, data: usize) -> Self {
        let mut writer = Writer::new(rng, isa::rows(Extensions::default()).collect(), &[]);
        let control = [1, 3, 8, 15, 30][writer.rng.usize(..5)];
        let words = writer.rng.u8(..5);
        while writer.program.bytes.len() < len - 128 {
            writer.program.starts.push(writer.program.bytes.len());
            match writer.rng.u8(..100) {
                kind if kind < control => writer.control(),
                30..36 => writer.pair(),
                36..39 => writer.pointer(len, data),
                39..45 => writer.accesses(),
                45..52 => writer.compressed(),
                52..100 if writer.rng.u8(..4) < words => writer.on_words(),
                _ => writer.any(),
            }
        }
        writer.word(jal(0, -(writer.program.bytes.len() as i32)));
        writer.resolve();
        writer.program
    }
}

impl<'a> Writer<'a> {
    /// It draws on some of `rows`, and picks none of the `reserved` registers as an operand.
    pub fn new(rng: &'a mut Rng, mut rows: Vec<&'static Row>, reserved: &[u32]) -> Self {
        rng.shuffle(&mut rows);
        rows.truncate(rng.usize(20..rows.len()));
        let free = |x: &u32| !POINTERS.contains(x) && !reserved.contains(x);
        let registers = (0..rng.usize(3..40)).map(|_| rng.u32(..32)).filter(free).chain([10]).collect();
        let program = Program { bytes: Vec::new(), starts: Vec::new() };
        Self { rng, rows, decoder: Decoder::new(Extensions::default()), registers, program, references: Vec::new() }
    }

    pub fn word(&mut self, word: u32) {
        self.program.bytes.extend(word.to_le_bytes());
    }

    pub fn register(&mut self) -> u32 {
        self.registers[self.rng.usize(..self.registers.len())]
    }

    pub fn any_pointer(&mut self) -> u32 {
        POINTERS[self.rng.usize(..POINTERS.len())]
    }

    fn refer(&mut self, reference: Reference, word: u32) {
        self.references.push((self.program.bytes.len(), reference));
        self.word(word);
    }

    pub fn any(&mut self) {
        let row = self.rows[self.rng.usize(..self.rows.len())];
        let [rd, rs1, rs2] = [(); 3].map(|()| self.register());
        let upper = [0, 0, 127, self.rng.u32(..128)][self.rng.usize(..4)];
        let funct3 = [7, 7, 7, 0, 1, self.rng.u32(..8)][self.rng.usize(..6)];
        let word = upper << 25 | rs2 << 20 | rs1 << 15 | funct3 << 12 | rd << 7;
        let based = word & !(31 << 15) | self.any_pointer() << 15;
        let operands = match self.decoder.decode(word & !row.mask | row.bits) {
            Op::Branch { .. } | Op::Jump { .. } | Op::JumpReg { .. } => return self.control(),
            Op::Alu { .. } | Op::AddPc { .. } | Op::Float(_) => word,
            Op::Csr { .. } => word & 0xfffff | CSRS[self.rng.usize(..CSRS.len())] << 20,
            Op::LoadReserved { .. } => {
                self.word(based & !row.mask | row.bits);
                return self.word(based & 0x01ff_8f80 | row.bits | 1 << 27);
            }
            _ => based,
        };
        self.word(operands & !row.mask | row.bits);
    }

    /// 32-bit arithmetic and logic, as in a hash function.
    pub fn on_words(&mut self) {
        let (opcode, funct3) =
            [(0x3b, 0), (0x1b, 0), (0x1b, 1), (0x1b, 5), (0x33, 4), (0x33, 6), (0x33, 7), (0x13, 4), (0x13, 7)]
                [self.rng.usize(..9)];
        let [rd, rs1, rs2] = [(); 3].map(|()| self.register());
        let negative = if opcode == 0x13 && self.rng.bool() { -32 } else { 0 };
        self.word(i_type(opcode, funct3, rd, rs1, rs2 as i32 | negative));
    }

    fn compressed(&mut self) {
        let bits = self.rng.u16(..) & !3 | self.rng.u16(..3);
        match self.decoder.decode(bits.into()) {
            Op::Alu { rd, .. } if !POINTERS.contains(&rd.0.into()) => self.program.bytes.extend(bits.to_le_bytes()),
            _ => self.program.bytes.extend(1u16.to_le_bytes()),
        }
    }

    /// Loads and stores off one pointer, which may move between them.
    pub fn accesses(&mut self) {
        let base = self.any_pointer();
        for _ in 0..self.rng.u8(2..7) {
            let (register, offset) = (self.register(), self.rng.i32(-12..12) * 8);
            let store = |opcode: u32, size: u32| {
                (offset as u32) >> 5 << 25
                    | register << 20
                    | base << 15
                    | size << 12
                    | (offset as u32 & 31) << 7
                    | opcode
            };
            let word = match self.rng.u8(..10) {
                0..3 => i_type(0x03, self.rng.u32(..7), register, base, offset),
                3..5 => i_type(0x07, self.rng.u32(2..4), register, base, offset),
                5..7 => store(0x23, self.rng.u32(..4)),
                7 => store(0x27, self.rng.u32(2..4)),
                8 => addi(base, base, offset),
                _ => return self.any(),
            };
            self.word(word);
        }
    }

    /// Points near the edge of a page: mostly of data, and now and then of the program itself.
    fn pointer(&mut self, len: usize, data: usize) {
        let (register, start) = (self.any_pointer(), if self.rng.u8(..40) == 0 { 0 } else { len });
        let address = (self.rng.usize(start..len + data) & !0xfff) as i32 + self.rng.i32(-40..100) * 8;
        let (upper, rest) = auipc(register, address - self.program.bytes.len() as i32);
        self.word(upper);
        self.word(addi(register, register, rest));
    }

    pub fn pair(&mut self) {
        let (rd, source, upper) = (self.register(), self.register(), self.rng.u32(..) & !0xfff);
        if self.rng.u8(..4) == 0 {
            return self.index(source);
        }
        let (opcode, count) = [(0x13, 32), (0x13, 48), (0x13, 56), (0x1b, 16), (0x1b, 24)][self.rng.usize(..5)];
        let first = [upper | rd << 7 | 0x37, upper | rd << 7 | 0x17, i_type(opcode, 1, rd, source, count)];
        let back = (count - self.rng.i32(-1..4).max(0)) | self.rng.i32(0..2) << 10;
        let second = [i_type(opcode, 0, rd, rd, self.rng.i32(-2048..2048)), i_type(opcode, 5, rd, rd, back)];
        let kind = self.rng.usize(..6).min(2);
        self.word(first[kind]);
        self.word(second[kind / 2]);
    }

    /// Scales a register and adds it to another, in place or not, and with other instructions in between or not.
    fn index(&mut self, mut value: u32) {
        let shift = self.rng.i32(0..5);
        let shifts = if self.rng.bool() { &[(1, shift)][..] } else { &[(1, 32), (5, 32 - shift)] };
        for step in shifts.iter().map(Some).chain([None]) {
            let (rd, mut terms) = (if self.rng.bool() { value } else { self.register() }, [value, self.register()]);
            self.rng.shuffle(&mut terms);
            let sum = i_type(0x33, 0, rd, terms[0], terms[1] as i32);
            self.word(step.map_or(sum, |&(funct3, count)| i_type(0x13, funct3, rd, value, count)));
            value = rd;
            if self.rng.u8(..3) == 0 {
                self.on_words();
            }
        }
    }

    fn control(&mut self) {
        let (a, b, link) = (self.register(), self.register(), [0, 1, 1, 5][self.rng.usize(..4)]);
        let through = [1, 6, 15][self.rng.usize(..3)];
        match self.rng.u8(..20) {
            0..12 => {
                let condition = [0, 1, 4, 5, 6, 7][self.rng.usize(..6)];
                self.refer(Reference::Branch, b << 20 | a << 15 | condition << 12 | 0x63);
            }
            12..15 => self.refer(Reference::Jump, link << 7 | 0x6f),
            15..17 => self.word(jalr(0, 1, 0)),
            17 => {
                self.refer(Reference::Long, through << 7);
                self.word(jalr(link, through, 0));
            }
            18 => {
                self.refer(Reference::Long, through << 7);
                self.word(addi(through, through, 0));
                let odd = self.rng.i32(0..2);
                self.word(jalr(link, through, odd));
            }
            // Sets or clears `SUM`, or a bit of `FS`, in `sstatus`.
            _ => {
                let (bit, op) = ([18, 18, 13, 14][self.rng.usize(..4)], self.rng.u32(2..4));
                self.word(1 << bit | 7 << 7 | 0x37);
                self.word(i_type(0x73, op, a, 7, 0x100));
            }
        }
    }

    fn resolve(&mut self) {
        let Program { bytes, starts } = &mut self.program;
        for (at, reference) in &self.references {
            let (here, reach) = (starts.partition_point(|start| start < at) as isize, self.rng.isize(2..30));
            let near = (here + self.rng.isize(-reach / 3..reach)).clamp(0, starts.len() as isize - 1) as usize;
            let far = matches!(reference, Reference::Jump | Reference::Long) && self.rng.bool();
            let distance = starts[if far { self.rng.usize(..starts.len()) } else { near }] as i32 - *at as i32;
            reference.aim(&mut bytes[*at..], distance);
        }
    }
}
