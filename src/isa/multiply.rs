//! M: multiplication, which alone is Zmmul, and division.

use super::Alu::*;
use super::decode::{Row, row};

pub const ZMMUL: &[Row] = &[
    row("mul", "0000001 ..... ..... 000 ..... 0110011", |f| f.reg(Mul)),
    row("mulh", "0000001 ..... ..... 001 ..... 0110011", |f| f.reg(Mulh)),
    row("mulhsu", "0000001 ..... ..... 010 ..... 0110011", |f| f.reg(Mulhsu)),
    row("mulhu", "0000001 ..... ..... 011 ..... 0110011", |f| f.reg(Mulhu)),
    row("mulw", "0000001 ..... ..... 000 ..... 0111011", |f| f.reg(MulW)),
];

pub const DIVISION: &[Row] = &[
    row("div", "0000001 ..... ..... 100 ..... 0110011", |f| f.reg(Div)),
    row("divu", "0000001 ..... ..... 101 ..... 0110011", |f| f.reg(Divu)),
    row("rem", "0000001 ..... ..... 110 ..... 0110011", |f| f.reg(Rem)),
    row("remu", "0000001 ..... ..... 111 ..... 0110011", |f| f.reg(Remu)),
    row("divw", "0000001 ..... ..... 100 ..... 0111011", |f| f.reg(DivW)),
    row("divuw", "0000001 ..... ..... 101 ..... 0111011", |f| f.reg(DivuW)),
    row("remw", "0000001 ..... ..... 110 ..... 0111011", |f| f.reg(RemW)),
    row("remuw", "0000001 ..... ..... 111 ..... 0111011", |f| f.reg(RemuW)),
];
