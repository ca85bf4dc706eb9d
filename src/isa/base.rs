//! RV64I.

use super::Alu::*;
use super::decode::{Row, row};
use super::fields::Fields;
use super::{Condition, Op, Operand, System, Width, X};

pub const I: &[Row] = &[
    row("lui", "....... ..... ..... ... ..... 0110111", load_upper),
    row("auipc", "....... ..... ..... ... ..... 0010111", |f| Op::AddPc { rd: f.rd(), offset: f.imm_u() }),
    row("jal", "....... ..... ..... ... ..... 1101111", |f| Op::Jump { link: f.rd(), offset: f.imm_j() }),
    row("jalr", "....... ..... ..... 000 ..... 1100111", jump_register),
    row("beq", "....... ..... ..... 000 ..... 1100011", |f| branch(f, Condition::Eq)),
    row("bne", "....... ..... ..... 001 ..... 1100011", |f| branch(f, Condition::Ne)),
    row("blt", "....... ..... ..... 100 ..... 1100011", |f| branch(f, Condition::Lt)),
    row("bge", "....... ..... ..... 101 ..... 1100011", |f| branch(f, Condition::Ge)),
    row("bltu", "....... ..... ..... 110 ..... 1100011", |f| branch(f, Condition::Ltu)),
    row("bgeu", "....... ..... ..... 111 ..... 1100011", |f| branch(f, Condition::Geu)),
    row("lb", "....... ..... ..... 000 ..... 0000011", |f| load(f, Width::Byte, true)),
    row("lh", "....... ..... ..... 001 ..... 0000011", |f| load(f, Width::Half, true)),
    row("lw", "....... ..... ..... 010 ..... 0000011", |f| load(f, Width::Word, true)),
    row("ld", "....... ..... ..... 011 ..... 0000011", |f| load(f, Width::Double, true)),
    row("lbu", "....... ..... ..... 100 ..... 0000011", |f| load(f, Width::Byte, false)),
    row("lhu", "....... ..... ..... 101 ..... 0000011", |f| load(f, Width::Half, false)),
    row("lwu", "....... ..... ..... 110 ..... 0000011", |f| load(f, Width::Word, false)),
    row("sb", "....... ..... ..... 000 ..... 0100011", |f| store(f, Width::Byte)),
    row("sh", "....... ..... ..... 001 ..... 0100011", |f| store(f, Width::Half)),
    row("sw", "....... ..... ..... 010 ..... 0100011", |f| store(f, Width::Word)),
    row("sd", "....... ..... ..... 011 ..... 0100011", |f| store(f, Width::Double)),
    row("addi", "....... ..... ..... 000 ..... 0010011", |f| f.imm(Add)),
    row("slti", "....... ..... ..... 010 ..... 0010011", |f| f.imm(Slt)),
    row("sltiu", "....... ..... ..... 011 ..... 0010011", |f| f.imm(Sltu)),
    row("xori", "....... ..... ..... 100 ..... 0010011", |f| f.imm(Xor)),
    // Zicbop's prefetches are `ori` into `x0`, and need do nothing.
    row("ori", "....... ..... ..... 110 ..... 0010011", |f| f.imm(Or)),
    row("andi", "....... ..... ..... 111 ..... 0010011", |f| f.imm(And)),
    row("slli", "000000. ..... ..... 001 ..... 0010011", |f| f.shift(Sll)),
    row("srli", "000000. ..... ..... 101 ..... 0010011", |f| f.shift(Srl)),
    row("srai", "010000. ..... ..... 101 ..... 0010011", |f| f.shift(Sra)),
    row("add", "0000000 ..... ..... 000 ..... 0110011", |f| f.reg(Add)),
    row("sub", "0100000 ..... ..... 000 ..... 0110011", |f| f.reg(Sub)),
    row("sll", "0000000 ..... ..... 001 ..... 0110011", |f| f.reg(Sll)),
    row("slt", "0000000 ..... ..... 010 ..... 0110011", |f| f.reg(Slt)),
    row("sltu", "0000000 ..... ..... 011 ..... 0110011", |f| f.reg(Sltu)),
    row("xor", "0000000 ..... ..... 100 ..... 0110011", |f| f.reg(Xor)),
    row("srl", "0000000 ..... ..... 101 ..... 0110011", |f| f.reg(Srl)),
    row("sra", "0100000 ..... ..... 101 ..... 0110011", |f| f.reg(Sra)),
    row("or", "0000000 ..... ..... 110 ..... 0110011", |f| f.reg(Or)),
    row("and", "0000000 ..... ..... 111 ..... 0110011", |f| f.reg(And)),
    row("addiw", "....... ..... ..... 000 ..... 0011011", |f| f.imm(AddW)),
    row("slliw", "0000000 ..... ..... 001 ..... 0011011", |f| f.shift(SllW)),
    row("srliw", "0000000 ..... ..... 101 ..... 0011011", |f| f.shift(SrlW)),
    row("sraiw", "0100000 ..... ..... 101 ..... 0011011", |f| f.shift(SraW)),
    row("addw", "0000000 ..... ..... 000 ..... 0111011", |f| f.reg(AddW)),
    row("subw", "0100000 ..... ..... 000 ..... 0111011", |f| f.reg(SubW)),
    row("sllw", "0000000 ..... ..... 001 ..... 0111011", |f| f.reg(SllW)),
    row("srlw", "0000000 ..... ..... 101 ..... 0111011", |f| f.reg(SrlW)),
    row("sraw", "0100000 ..... ..... 101 ..... 0111011", |f| f.reg(SraW)),
    row("fence.tso", "1000001 10011 ..... 000 ..... 0001111", |_| Op::Fence { store_to_load: false }),
    row("fence", "....... ..... ..... 000 ..... 0001111", fence),
    row("ecall", "0000000 00000 00000 000 00000 1110011", |_| Op::System(System::Ecall)),
    row("ebreak", "0000000 00001 00000 000 00000 1110011", |_| Op::System(System::Ebreak)),
];

fn load_upper(f: Fields) -> Op {
    Op::Alu { op: Add, rd: f.rd(), a: X::ZERO, b: Operand::Imm(f.imm_u()) }
}

fn jump_register(f: Fields) -> Op {
    Op::JumpReg { link: f.rd(), base: f.rs1(), offset: f.imm_i() }
}

fn branch(f: Fields, condition: Condition) -> Op {
    Op::Branch { condition, a: f.rs1(), b: f.rs2(), offset: f.imm_b() }
}

fn load(f: Fields, width: Width, signed: bool) -> Op {
    Op::Load { width, signed, rd: f.rd(), base: f.rs1(), offset: f.imm_i() }
}

fn store(f: Fields, width: Width) -> Op {
    Op::Store { width, src: f.rs2(), base: f.rs1(), offset: f.imm_s() }
}

fn fence(f: Fields) -> Op {
    // Each set is device input, device output, reads and writes, from the top bit down.
    let (predecessors, successors) = (f.bits(27, 24), f.bits(23, 20));
    Op::Fence { store_to_load: predecessors & 0b0101 != 0 && successors & 0b1010 != 0 }
}
