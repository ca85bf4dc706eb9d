//! F, D and Zfa: floating point.

use super::FloatOp::*;
use super::decode::{Row, row};
use super::fields::Fields;
use super::{F, Float, FloatOp, Op, Precision, Sign, Width};

/// What F and D have in common. `$s` is the precision's letter in most mnemonics, and `$w` in loads, stores and moves.
macro_rules! arithmetic {
    ($s:literal $w:literal $fmt:literal $size:literal) => {
        &[
            row(concat!("fl", $w), concat!("....... ..... ..... ", $size, " ..... 0000111"), load),
            row(concat!("fs", $w), concat!("....... ..... ..... ", $size, " ..... 0100111"), store),
            fused!("fmadd." $s, $fmt "1000011", false, false),
            fused!("fmsub." $s, $fmt "1000111", false, true),
            fused!("fnmsub." $s, $fmt "1001011", true, false),
            fused!("fnmadd." $s, $fmt "1001111", true, true),
            op_fp!("fadd." $s, "00000" $fmt "....." "...", rounded Add),
            op_fp!("fsub." $s, "00001" $fmt "....." "...", rounded Sub),
            op_fp!("fmul." $s, "00010" $fmt "....." "...", rounded Mul),
            op_fp!("fdiv." $s, "00011" $fmt "....." "...", rounded Div),
            op_fp!("fsqrt." $s, "01011" $fmt "00000" "...", rounded Sqrt),
            op_fp!("fsgnj." $s, "00100" $fmt "....." "000", exact Inject(Sign::Copy)),
            op_fp!("fsgnjn." $s, "00100" $fmt "....." "001", exact Inject(Sign::Negate)),
            op_fp!("fsgnjx." $s, "00100" $fmt "....." "010", exact Inject(Sign::Xor)),
            op_fp!("fmin." $s, "00101" $fmt "....." "000", exact Min),
            op_fp!("fmax." $s, "00101" $fmt "....." "001", exact Max),
            op_fp!("fle." $s, "10100" $fmt "....." "000", exact Le),
            op_fp!("flt." $s, "10100" $fmt "....." "001", exact Lt),
            op_fp!("feq." $s, "10100" $fmt "....." "010", exact Eq),
            op_fp!("fclass." $s, "11100" $fmt "00000" "001", exact Class),
            op_fp!("fcvt.w." $s, "11000" $fmt "00000" "...", rounded ToInt { width: Width::Word, signed: true }),
            op_fp!("fcvt.wu." $s, "11000" $fmt "00001" "...", rounded ToInt { width: Width::Word, signed: false }),
            op_fp!("fcvt.l." $s, "11000" $fmt "00010" "...", rounded ToInt { width: Width::Double, signed: true }),
            op_fp!("fcvt.lu." $s, "11000" $fmt "00011" "...", rounded ToInt { width: Width::Double, signed: false }),
            op_fp!("fcvt." $s ".w", "11010" $fmt "00000" "...", rounded FromInt { width: Width::Word, signed: true }),
            op_fp!("fcvt." $s ".wu", "11010" $fmt "00001" "...", rounded FromInt { width: Width::Word, signed: false }),
            op_fp!("fcvt." $s ".l", "11010" $fmt "00010" "...", rounded FromInt { width: Width::Double, signed: true }),
            op_fp!("fcvt." $s ".lu", "11010" $fmt "00011" "...",
                rounded FromInt { width: Width::Double, signed: false }),
            op_fp!("fmv.x." $w, "11100" $fmt "00000" "000", exact MoveToInt),
            op_fp!("fmv." $w ".x", "11110" $fmt "00000" "000", exact MoveFromInt),
        ]
    };
}

macro_rules! zfa {
    ($s:literal $fmt:literal) => {
        &[
            op_fp!("fli." $s, "11110" $fmt "00001" "000", exact Constant),
            op_fp!("fminm." $s, "00101" $fmt "....." "010", exact Minimum),
            op_fp!("fmaxm." $s, "00101" $fmt "....." "011", exact Maximum),
            op_fp!("fround." $s, "01000" $fmt "00100" "...", rounded Round { exact: false }),
            op_fp!("froundnx." $s, "01000" $fmt "00101" "...", rounded Round { exact: true }),
            op_fp!("fleq." $s, "10100" $fmt "....." "100", exact LeQuiet),
            op_fp!("fltq." $s, "10100" $fmt "....." "101", exact LtQuiet),
        ]
    };
}

/// A row of the OP-FP major opcode.
macro_rules! op_fp {
    ($($name:literal)+, $funct5:literal $fmt:literal $rs2:literal $funct3:literal, $kind:ident $op:expr) => {
        row(concat!($($name),+), concat!($funct5, $fmt, $rs2, ".....", $funct3, "..... 1010011"), |f| $kind(f, $op))
    };
}

macro_rules! fused {
    ($($name:literal)+, $fmt:literal $opcode:literal, $product:literal, $addend:literal) => {
        row(concat!($($name),+), concat!(".....", $fmt, "..... ..... ... .....", $opcode), |f| {
            rounded(f, MulAdd { negate_product: $product, negate_addend: $addend })
        })
    };
}

pub const F_ROWS: &[Row] = arithmetic!("s" "w" "00" "010");
pub const D_ROWS: &[Row] = arithmetic!("d" "d" "01" "011");
pub const D_ONLY: &[Row] = &[
    op_fp!("fcvt.s.d", "01000" "00" "00001" "...", rounded Convert),
    op_fp!("fcvt.d.s", "01000" "01" "00000" "...", rounded Convert),
];
pub const ZFA_SINGLE: &[Row] = zfa!("s" "00");
pub const ZFA_DOUBLE: &[Row] = zfa!("d" "01");
pub const ZFA_DOUBLE_ONLY: &[Row] = &[op_fp!("fcvtmod.w.d", "11000" "01" "01000" "001", exact ToWordModular)];

fn precision(bit: u32) -> Precision {
    if bit == 0 { Precision::Single } else { Precision::Double }
}

fn load(f: Fields) -> Op {
    Op::FloatLoad { precision: precision(f.bits(12, 12)), rd: F(f.rd().0), base: f.rs1(), offset: f.imm_i() }
}

fn store(f: Fields) -> Op {
    Op::FloatStore { precision: precision(f.bits(12, 12)), src: F(f.rs2().0), base: f.rs1(), offset: f.imm_s() }
}

fn rounded(f: Fields, op: FloatOp) -> Op {
    compute(f, op, Some(f.bits(14, 12) as u8))
}

fn exact(f: Fields, op: FloatOp) -> Op {
    compute(f, op, None)
}

fn compute(f: Fields, op: FloatOp, rm: Option<u8>) -> Op {
    let (rd, rs1, rs2, rs3) = (f.rd().0, f.rs1().0, f.rs2().0, f.bits(31, 27) as u8);
    Op::Float(Float { op, precision: precision(f.bits(25, 25)), rd, rs1, rs2, rs3, rm })
}
