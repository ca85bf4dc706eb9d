//! Privileged instructions, CSR access, and the extensions that manage caches.

use super::decode::{Row, row};
use super::fields::Fields;
use super::{CsrOp, Op, Operand, System};

pub const MACHINE: &[Row] = &[
    row("mret", "0011000 00010 00000 000 00000 1110011", |_| Op::System(System::Mret)),
    row("wfi", "0001000 00101 00000 000 00000 1110011", |_| Op::System(System::Wfi)),
];

pub const SUPERVISOR: &[Row] = &[
    row("sret", "0001000 00010 00000 000 00000 1110011", |_| Op::System(System::Sret)),
    row("sfence.vma", "0001001 ..... ..... 000 00000 1110011", sfence),
];

/// `sinval.vma` is a whole fence, which leaves nothing for the other two to do.
pub const SVINVAL: &[Row] = &[
    row("sinval.vma", "0001011 ..... ..... 000 00000 1110011", sfence),
    row("sfence.w.inval", "0001100 00000 00000 000 00000 1110011", |_| Op::System(System::OrderInvalidations)),
    row("sfence.inval.ir", "0001100 00001 00000 000 00000 1110011", |_| Op::System(System::OrderInvalidations)),
];

pub const ZICSR: &[Row] = &[
    row("csrrw", "....... ..... ..... 001 ..... 1110011", |f| csr(f, CsrOp::Write)),
    row("csrrs", "....... ..... ..... 010 ..... 1110011", |f| csr(f, CsrOp::Set)),
    row("csrrc", "....... ..... ..... 011 ..... 1110011", |f| csr(f, CsrOp::Clear)),
    row("csrrwi", "....... ..... ..... 101 ..... 1110011", |f| csr(f, CsrOp::Write)),
    row("csrrsi", "....... ..... ..... 110 ..... 1110011", |f| csr(f, CsrOp::Set)),
    row("csrrci", "....... ..... ..... 111 ..... 1110011", |f| csr(f, CsrOp::Clear)),
];

pub const ZIFENCEI: &[Row] = &[row("fence.i", "....... ..... ..... 001 ..... 0001111", |_| Op::System(System::FenceI))];

pub const ZIHINTPAUSE: &[Row] =
    &[row("pause", "0000000 10000 00000 000 00000 0001111", |_| Op::System(System::Pause { unbounded: false }))];

pub const ZICBOM: &[Row] = &[
    row("cbo.inval", "0000000 00000 ..... 010 00000 0001111", |f| manage_block(f, true)),
    row("cbo.clean", "0000000 00001 ..... 010 00000 0001111", |f| manage_block(f, false)),
    row("cbo.flush", "0000000 00010 ..... 010 00000 0001111", |f| manage_block(f, false)),
];

pub const ZICBOZ: &[Row] =
    &[row("cbo.zero", "0000000 00100 ..... 010 00000 0001111", |f| Op::ZeroBlock { base: f.rs1() })];

fn sfence(f: Fields) -> Op {
    Op::System(System::SfenceVma { address: f.rs1(), asid: f.rs2() })
}

fn csr(f: Fields, op: CsrOp) -> Op {
    // `x0` reads as the immediate zero, so "does not write" has a single spelling.
    let immediate = f.bits(14, 14) != 0 || f.rs1().0 == 0;
    let src = if immediate { Operand::Imm(f.rs1().0.into()) } else { Operand::Reg(f.rs1()) };
    Op::Csr { op, rd: f.rd(), src, csr: f.bits(31, 20) as u16 }
}

fn manage_block(f: Fields, invalidate: bool) -> Op {
    Op::System(System::ManageBlock { base: f.rs1(), invalidate })
}
