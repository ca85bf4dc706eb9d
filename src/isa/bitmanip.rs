//! Zba, Zbb, Zbc and Zbs: bit manipulation. Zicond: conditional zeroing.

use super::Alu::*;
use super::decode::{Row, row};

pub const ZBA: &[Row] = &[
    row("add.uw", "0000100 ..... ..... 000 ..... 0111011", |f| f.reg(ShiftAddUw(0))),
    row("sh1add", "0010000 ..... ..... 010 ..... 0110011", |f| f.reg(ShiftAdd(1))),
    row("sh2add", "0010000 ..... ..... 100 ..... 0110011", |f| f.reg(ShiftAdd(2))),
    row("sh3add", "0010000 ..... ..... 110 ..... 0110011", |f| f.reg(ShiftAdd(3))),
    row("sh1add.uw", "0010000 ..... ..... 010 ..... 0111011", |f| f.reg(ShiftAddUw(1))),
    row("sh2add.uw", "0010000 ..... ..... 100 ..... 0111011", |f| f.reg(ShiftAddUw(2))),
    row("sh3add.uw", "0010000 ..... ..... 110 ..... 0111011", |f| f.reg(ShiftAddUw(3))),
    row("slli.uw", "000010. ..... ..... 001 ..... 0011011", |f| f.shift(SllUw)),
];

pub const ZBB: &[Row] = &[
    row("andn", "0100000 ..... ..... 111 ..... 0110011", |f| f.reg(Andn)),
    row("orn", "0100000 ..... ..... 110 ..... 0110011", |f| f.reg(Orn)),
    row("xnor", "0100000 ..... ..... 100 ..... 0110011", |f| f.reg(Xnor)),
    row("clz", "0110000 00000 ..... 001 ..... 0010011", |f| f.unary(Clz)),
    row("clzw", "0110000 00000 ..... 001 ..... 0011011", |f| f.unary(ClzW)),
    row("ctz", "0110000 00001 ..... 001 ..... 0010011", |f| f.unary(Ctz)),
    row("ctzw", "0110000 00001 ..... 001 ..... 0011011", |f| f.unary(CtzW)),
    row("cpop", "0110000 00010 ..... 001 ..... 0010011", |f| f.unary(Cpop)),
    row("cpopw", "0110000 00010 ..... 001 ..... 0011011", |f| f.unary(CpopW)),
    row("max", "0000101 ..... ..... 110 ..... 0110011", |f| f.reg(Max)),
    row("maxu", "0000101 ..... ..... 111 ..... 0110011", |f| f.reg(Maxu)),
    row("min", "0000101 ..... ..... 100 ..... 0110011", |f| f.reg(Min)),
    row("minu", "0000101 ..... ..... 101 ..... 0110011", |f| f.reg(Minu)),
    row("sext.b", "0110000 00100 ..... 001 ..... 0010011", |f| f.unary(SextB)),
    row("sext.h", "0110000 00101 ..... 001 ..... 0010011", |f| f.unary(SextH)),
    row("zext.h", "0000100 00000 ..... 100 ..... 0111011", |f| f.unary(ZextH)),
    row("rol", "0110000 ..... ..... 001 ..... 0110011", |f| f.reg(Rol)),
    row("rolw", "0110000 ..... ..... 001 ..... 0111011", |f| f.reg(RolW)),
    row("ror", "0110000 ..... ..... 101 ..... 0110011", |f| f.reg(Ror)),
    row("rori", "011000. ..... ..... 101 ..... 0010011", |f| f.shift(Ror)),
    row("rorw", "0110000 ..... ..... 101 ..... 0111011", |f| f.reg(RorW)),
    row("roriw", "0110000 ..... ..... 101 ..... 0011011", |f| f.shift(RorW)),
    row("orc.b", "0010100 00111 ..... 101 ..... 0010011", |f| f.unary(OrcB)),
    row("rev8", "0110101 11000 ..... 101 ..... 0010011", |f| f.unary(Rev8)),
];

pub const ZBC: &[Row] = &[
    row("clmul", "0000101 ..... ..... 001 ..... 0110011", |f| f.reg(Clmul)),
    row("clmulr", "0000101 ..... ..... 010 ..... 0110011", |f| f.reg(Clmulr)),
    row("clmulh", "0000101 ..... ..... 011 ..... 0110011", |f| f.reg(Clmulh)),
];

pub const ZBS: &[Row] = &[
    row("bclr", "0100100 ..... ..... 001 ..... 0110011", |f| f.reg(Bclr)),
    row("bclri", "010010. ..... ..... 001 ..... 0010011", |f| f.shift(Bclr)),
    row("bext", "0100100 ..... ..... 101 ..... 0110011", |f| f.reg(Bext)),
    row("bexti", "010010. ..... ..... 101 ..... 0010011", |f| f.shift(Bext)),
    row("binv", "0110100 ..... ..... 001 ..... 0110011", |f| f.reg(Binv)),
    row("binvi", "011010. ..... ..... 001 ..... 0010011", |f| f.shift(Binv)),
    row("bset", "0010100 ..... ..... 001 ..... 0110011", |f| f.reg(Bset)),
    row("bseti", "001010. ..... ..... 001 ..... 0010011", |f| f.shift(Bset)),
];

pub const ZICOND: &[Row] = &[
    row("czero.eqz", "0000111 ..... ..... 101 ..... 0110011", |f| f.reg(CzeroEqz)),
    row("czero.nez", "0000111 ..... ..... 111 ..... 0110011", |f| f.reg(CzeroNez)),
];
