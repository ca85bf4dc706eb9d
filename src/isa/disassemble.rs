//! Instructions as text. A row gives the mnemonic, and its meaning gives the operands.

use super::fields::Fields;
use super::{CsrName, Decoder, Float, FloatOp, Op, Operand, Row, System, X, length};

/// The names of the integer registers in the calling convention.
pub const X_NAMES: [&str; 32] = [
    "zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1", "a0", "a1", "a2", "a3", "a4", "a5", "a6", "a7", "s2",
    "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11", "t3", "t4", "t5", "t6",
];

pub const F_NAMES: [&str; 32] = [
    "ft0", "ft1", "ft2", "ft3", "ft4", "ft5", "ft6", "ft7", "fs0", "fs1", "fa0", "fa1", "fa2", "fa3", "fa4", "fa5",
    "fa6", "fa7", "fs2", "fs3", "fs4", "fs5", "fs6", "fs7", "fs8", "fs9", "fs10", "fs11", "ft8", "ft9", "ft10", "ft11",
];

const ROUNDING_MODES: [&str; 7] = ["rne", "rtz", "rdn", "rup", "rmm", "reserved5", "reserved6"];

const RS1: u32 = 31 << 15;
const RS2: u32 = 31 << 20;

/// The instruction at `pc`, much as `objdump -M no-aliases` writes it: `addi a0,zero,1`.
///
/// A compressed instruction appears as the one that it is short for, and the upper half of its `bits` is ignored.
/// What the hart cannot decode appears as `.2byte` or `.4byte`.
pub fn disassemble(decoder: &Decoder, bits: u32, pc: u64) -> String {
    let Some((row, word)) = decoder.find(bits) else {
        return match length(bits) {
            2 => format!(".2byte {:#x}", bits & 0xffff),
            _ => format!(".4byte {bits:#x}"),
        };
    };
    let (op, fields) = (row.meaning(word), Fields(word));
    let ordering = match op {
        Op::LoadReserved { .. } | Op::StoreConditional { .. } | Op::Amo { .. } => fields.bits(26, 25),
        _ => 0,
    };
    let ordering = ["", ".rl", ".aq", ".aqrl"][ordering as usize];
    format!("{}{ordering} {}", row.mnemonic, operands(row, op, fields, pc)).trim_end().into()
}

fn operands(row: &Row, op: Op, fields: Fields, pc: u64) -> String {
    let x = |register: X| X_NAMES[register.index()];
    let target = |offset: i32| pc.wrapping_add(offset as u64);
    let operand = |operand| match operand {
        Operand::Reg(register) => x(register).into(),
        Operand::Imm(value) => value.to_string(),
    };
    match op {
        // The opcodes of `lui` and `auipc` leave no room for a `funct3`.
        Op::Alu { rd, .. } | Op::AddPc { rd, .. } if row.mask == 0x7f => {
            format!("{},{:#x}", x(rd), fields.bits(31, 12))
        }
        Op::Alu { rd, a, .. } if !row.takes(RS2) => format!("{},{}", x(rd), x(a)),
        Op::Alu { rd, a, b, .. } => format!("{},{},{}", x(rd), x(a), operand(b)),
        Op::Jump { link, offset } => format!("{},{:#x}", x(link), target(offset)),
        Op::Branch { a, b, offset, .. } => format!("{},{},{:#x}", x(a), x(b), target(offset)),
        Op::JumpReg { link: data, base, offset }
        | Op::Load { rd: data, base, offset, .. }
        | Op::Store { src: data, base, offset, .. } => format!("{},{offset}({})", x(data), x(base)),
        Op::FloatLoad { rd: data, base, offset, .. } | Op::FloatStore { src: data, base, offset, .. } => {
            format!("{},{offset}({})", F_NAMES[data.index()], x(base))
        }
        Op::LoadReserved { rd, base, .. } => format!("{},({})", x(rd), x(base)),
        Op::StoreConditional { rd, base, src, .. } | Op::Amo { rd, base, src, .. } => {
            format!("{},{},({})", x(rd), x(src), x(base))
        }
        Op::ZeroBlock { base } | Op::System(System::ManageBlock { base, .. }) => format!("({})", x(base)),
        Op::Fence { .. } if row.takes(RS2) => [fields.bits(27, 24), fields.bits(23, 20)].map(fence_set).join(","),
        Op::Float(float) => float_operands(row, float),
        Op::Csr { rd, src, csr, .. } => {
            let src = if fields.bits(14, 14) == 0 { Operand::Reg(fields.rs1()) } else { src };
            format!("{},{},{}", x(rd), CsrName::of(csr).unwrap_or_else(|| format!("{csr:#x}")), operand(src))
        }
        Op::System(System::SfenceVma { address, asid }) if row.takes(RS1) => format!("{},{}", x(address), x(asid)),
        _ => String::new(),
    }
}

fn fence_set(bits: u32) -> String {
    let letters = "iorw".char_indices().filter(|(index, _)| bits & 8 >> index != 0).map(|(_, letter)| letter);
    if bits == 0 { "0".into() } else { letters.collect() }
}

fn float_operands(row: &Row, Float { op, rd, rs1, rs2, rs3, rm, .. }: Float) -> String {
    use FloatOp::*;
    let name = |integer, number: u8| if integer { X_NAMES } else { F_NAMES }[usize::from(number)];
    let to_integer = matches!(op, Eq | Lt | Le | LtQuiet | LeQuiet | Class | ToInt { .. } | ToWordModular | MoveToInt);
    let operands = [
        Some(name(to_integer, rd)),
        Some(if op == Constant {
            FLI[usize::from(rs1)]
        } else {
            name(matches!(op, FromInt { .. } | MoveFromInt), rs1)
        }),
        row.takes(RS2).then(|| name(false, rs2)),
        matches!(op, MulAdd { .. }).then(|| name(false, rs3)),
        if op == ToWordModular { Some("rtz") } else { rm.and_then(|rm| ROUNDING_MODES.get(usize::from(rm)).copied()) },
    ];
    operands.into_iter().flatten().collect::<Vec<_>>().join(",")
}

/// How the assembler spells the operands of `fli`.
const FLI: [&str; 32] = [
    "-1.0", "min", "0x1p-16", "0x1p-15", "0x1p-8", "0x1p-7", "0.0625", "0.125", "0.25", "0.3125", "0.375", "0.4375",
    "0.5", "0.625", "0.75", "0.875", "1.0", "1.25", "1.5", "1.75", "2.0", "2.5", "3.0", "4.0", "8.0", "16.0", "128.0",
    "256.0", "32768.0", "65536.0", "inf", "nan",
];
