//! C, which is Zca and Zcd, and Zcb: each compressed instruction is short for a 32-bit one.

use super::Extension::{Zca, Zcb, Zcd};
use super::Extensions;
use super::fields::Fields;

const LOAD: u32 = 0x03;
const LOAD_FP: u32 = 0x07;
const OP_IMM: u32 = 0x13;
const OP_IMM_32: u32 = 0x1b;
const STORE: u32 = 0x23;
const STORE_FP: u32 = 0x27;
const OP: u32 = 0x33;
const LUI: u32 = 0x37;
const OP_32: u32 = 0x3b;
const JALR: u32 = 0x67;
const EBREAK: u32 = 0x0010_0073;
const RA: u32 = 1;
const SP: u32 = 2;

/// The 32-bit form, unless the encoding is reserved or belongs to an extension that the hart lacks.
pub fn expand(half: u16, extensions: Extensions) -> Option<u32> {
    let c = Fields(half.into());
    match (c.bits(1, 0), c.bits(15, 13)) {
        (0, 4) => zcb_memory(c).filter(|_| extensions.has(Zcb)),
        (1, 4) if c.bits(12, 10) == 7 && c.bits(6, 6) == 1 => zcb_arithmetic(c).filter(|_| extensions.has(Zcb)),
        (0 | 2, 1 | 5) => standard(c).filter(|_| extensions.has(Zcd)),
        _ => standard(c),
    }
    .filter(|_| extensions.has(Zca))
}

fn zcb_memory(c: Fields) -> Option<u32> {
    let (base, data) = (8 + c.bits(9, 7), 8 + c.bits(4, 2));
    let (offset, low_bit) = (c.bits(5, 5) << 1, c.bits(6, 6));
    Some(match (c.bits(12, 10), low_bit) {
        (0, _) => i_type(LOAD, 4, data, base, offset | low_bit),
        (1, 0) => i_type(LOAD, 5, data, base, offset),
        (1, _) => i_type(LOAD, 1, data, base, offset),
        (2, _) => s_type(STORE, 0, base, data, offset | low_bit),
        (3, 0) => s_type(STORE, 1, base, data, offset),
        _ => return None,
    })
}

fn zcb_arithmetic(c: Fields) -> Option<u32> {
    let rd = 8 + c.bits(9, 7);
    let (opcode, funct3, imm) = match c.bits(5, 2) {
        rs2 @ 0..8 => (OP, 0, 1 << 5 | (8 + rs2)), // mul
        8 => (OP_IMM, 7, 0xff),                    // zext.b
        9 => (OP_IMM, 1, 0x604),                   // sext.b
        10 => (OP_32, 4, 0x080),                   // zext.h
        11 => (OP_IMM, 1, 0x605),                  // sext.h
        12 => (OP_32, 0, 0x080),                   // zext.w
        13 => (OP_IMM, 4, 0xfff),                  // not
        _ => return None,
    };
    Some(i_type(opcode, funct3, rd, rd, imm))
}

fn standard(c: Fields) -> Option<u32> {
    // Moves bits `high` down to `low` so that the lowest lands at `to`.
    let at = |high, low, to: u32| c.bits(high, low) << to;
    let sign = |from: u32| c.bits(12, 12).wrapping_neg() << from;
    let (rd, rs2) = (c.bits(11, 7), c.bits(6, 2));
    let (rs1_short, rs2_short) = (8 + c.bits(9, 7), 8 + c.bits(4, 2));
    let (imm, shamt) = (sign(5) | rs2, at(12, 12, 5) | rs2);
    let (word_offset, double_offset) = (at(12, 10, 3) | at(6, 6, 2) | at(5, 5, 6), at(12, 10, 3) | at(6, 5, 6));
    let (stack_load, stack_store) = (at(12, 12, 5) | at(6, 5, 3) | at(4, 2, 6), at(12, 10, 3) | at(9, 7, 6));
    Some(match (c.bits(1, 0), c.bits(15, 13)) {
        (0, 0) => i_type(OP_IMM, 0, rs2_short, SP, nonzero(at(12, 11, 4) | at(10, 7, 6) | at(6, 6, 2) | at(5, 5, 3))?),
        (0, 1) => i_type(LOAD_FP, 3, rs2_short, rs1_short, double_offset),
        (0, 2) => i_type(LOAD, 2, rs2_short, rs1_short, word_offset),
        (0, 3) => i_type(LOAD, 3, rs2_short, rs1_short, double_offset),
        (0, 5) => s_type(STORE_FP, 3, rs1_short, rs2_short, double_offset),
        (0, 6) => s_type(STORE, 2, rs1_short, rs2_short, word_offset),
        (0, 7) => s_type(STORE, 3, rs1_short, rs2_short, double_offset),
        (1, 0) => i_type(OP_IMM, 0, rd, rd, imm),
        (1, 1) => i_type(OP_IMM_32, 0, nonzero(rd)?, rd, imm),
        (1, 2) => i_type(OP_IMM, 0, rd, 0, imm),
        (1, 3) if rd == SP => {
            i_type(OP_IMM, 0, SP, SP, nonzero(sign(9) | at(6, 6, 4) | at(5, 5, 6) | at(4, 3, 7) | at(2, 2, 5))?)
        }
        (1, 3) => nonzero(imm)? << 12 | rd << 7 | LUI,
        (1, 4) => match c.bits(11, 10) {
            0 => i_type(OP_IMM, 5, rs1_short, rs1_short, shamt),
            1 => i_type(OP_IMM, 5, rs1_short, rs1_short, 0x400 | shamt),
            2 => i_type(OP_IMM, 7, rs1_short, rs1_short, imm),
            _ => {
                let sub_xor_or_and_subw_addw =
                    [(OP, 0, 0x20), (OP, 4, 0), (OP, 6, 0), (OP, 7, 0), (OP_32, 0, 0x20), (OP_32, 0, 0)];
                let &(opcode, funct3, funct7) = sub_xor_or_and_subw_addw.get((at(12, 12, 2) | at(6, 5, 0)) as usize)?;
                i_type(opcode, funct3, rs1_short, rs1_short, funct7 << 5 | rs2_short)
            }
        },
        (1, 5) => {
            let high = sign(11) | at(8, 8, 10) | at(10, 9, 8) | at(6, 6, 7) | at(7, 7, 6);
            jump(Fields(high | at(2, 2, 5) | at(11, 11, 4) | at(5, 3, 1)))
        }
        (1, 6 | 7) => {
            branch(c.bits(13, 13), rs1_short, Fields(sign(8) | at(6, 5, 6) | at(2, 2, 5) | at(11, 10, 3) | at(4, 3, 1)))
        }
        (2, 0) => i_type(OP_IMM, 1, rd, rd, shamt),
        (2, 1) => i_type(LOAD_FP, 3, rd, SP, stack_load),
        (2, 2) => i_type(LOAD, 2, nonzero(rd)?, SP, at(12, 12, 5) | at(6, 4, 2) | at(3, 2, 6)),
        (2, 3) => i_type(LOAD, 3, nonzero(rd)?, SP, stack_load),
        (2, 4) => match (c.bits(12, 12), rd, rs2) {
            (0, _, 0) => i_type(JALR, 0, 0, nonzero(rd)?, 0),
            (0, _, _) => i_type(OP, 0, rd, 0, rs2),
            (_, 0, 0) => EBREAK,
            (_, _, 0) => i_type(JALR, 0, RA, rd, 0),
            _ => i_type(OP, 0, rd, rd, rs2),
        },
        (2, 5) => s_type(STORE_FP, 3, SP, rs2, stack_store),
        (2, 6) => s_type(STORE, 2, SP, rs2, at(12, 9, 2) | at(8, 7, 6)),
        (2, 7) => s_type(STORE, 3, SP, rs2, stack_store),
        _ => return None,
    })
}

fn nonzero(field: u32) -> Option<u32> {
    (field != 0).then_some(field)
}

/// Also the R type, whose `funct7` and `rs2` lie where the immediate does.
fn i_type(opcode: u32, funct3: u32, rd: u32, rs1: u32, imm: u32) -> u32 {
    imm << 20 | rs1 << 15 | funct3 << 12 | rd << 7 | opcode
}

fn s_type(opcode: u32, funct3: u32, rs1: u32, rs2: u32, imm: u32) -> u32 {
    i_type(opcode, funct3, imm & 31, rs1, imm & !31 | rs2)
}

/// Compares with `x0`.
fn branch(funct3: u32, rs1: u32, offset: Fields) -> u32 {
    s_type(0x63, funct3, rs1, 0, offset.bits(12, 12) << 11 | offset.bits(10, 1) << 1 | offset.bits(11, 11))
}

/// Links no register.
fn jump(offset: Fields) -> u32 {
    offset.bits(20, 20) << 31 | offset.bits(10, 1) << 21 | offset.bits(11, 11) << 20 | offset.bits(19, 12) << 12 | 0x6f
}
