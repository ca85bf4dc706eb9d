//! Shortens the chains that scale an index: `slli`, `srli` and `add` do in three steps what the host does in one.
//!
//! Each instruction keeps its result. It only takes its input from further up the chain.

use super::operands::{bit, destination};
use super::region::Instruction;
use super::x64::STANDARD;
use crate::isa::{Alu, Op, Operand, X};

/// A value that is another register's, shifted left.
#[derive(Clone, Copy)]
pub struct Scaled {
    source: X,
    shift: u8,
    /// Whether only the low word of the source counts.
    is_word: bool,
}

impl Scaled {
    pub fn by(op: Op) -> Option<Self> {
        let Op::Alu { op: op @ (Alu::Sll | Alu::SllUw), a, b: Operand::Imm(shift), .. } = op else { return None };
        Some(Self { source: a, shift: shift as u8 % 64, is_word: op == Alu::SllUw })
    }

    /// `op` with this value's source in place of `register`, which holds the value.
    pub fn fold_into(self, op: Op, register: X) -> Option<Op> {
        let Op::Alu { op, rd, a, b } = op else { return None };
        let (op, b) = match (op, b, self.shift) {
            (Alu::Srl, Operand::Imm(right @ 0..=32), 32) if a == register => (Alu::SllUw, Operand::Imm(32 - right)),
            (Alu::Add, Operand::Reg(b), shift @ 1..=3) if (a == register) != (b == register) => (
                if self.is_word { Alu::ShiftAddUw(shift) } else { Alu::ShiftAdd(shift) },
                Operand::Reg(if a == register { b } else { a }),
            ),
            _ => return None,
        };
        Some(Op::Alu { op, rd, a: self.source, b })
    }
}

/// Rewrites instructions that can only be entered at the first.
pub fn plan(run: &mut [Instruction]) {
    // The latest scaled values, for as long as their registers and their sources are unchanged.
    let mut latest: [Option<(X, Scaled)>; 2] = [None; 2];
    for Instruction { op, .. } in run {
        if let Some(folded) = latest.iter().flatten().find_map(|&(register, scaled)| scaled.fold_into(*op, register)) {
            *op = folded;
        }
        let rd = destination(*op);
        latest = latest.map(|it| it.filter(|(register, scaled)| (bit(*register) | bit(scaled.source)) & bit(rd) == 0));
        let is_at_hand = |source| STANDARD.contains(&source) || !STANDARD.contains(&rd);
        if let Some(scaled) = Scaled::by(*op).filter(|it| rd != X::ZERO && it.source != rd && is_at_hand(it.source)) {
            latest = [Some((rd, scaled)), latest[0].or(latest[1])];
        }
    }
}
