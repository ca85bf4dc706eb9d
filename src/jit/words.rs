//! Finds 32-bit results that are overwritten before anything reads their upper half, and so need no sign extension.

use super::operands::{bit, destination, sources};
use super::region::Instruction;
use crate::isa::{Alu, Op, Operand, Width};

fn works_on_words(op: Alu) -> bool {
    use Alu::*;
    matches!(op, AddW | SubW | SllW | SrlW | SraW | RolW | RorW | MulW | DivW | DivuW | RemW | RemuW)
}

/// Whether sign-extended words as inputs give one as the result.
pub fn keeps_words(op: Op) -> bool {
    match op {
        Op::Alu { op: Alu::And, b: Operand::Imm(0..), .. } => false,
        Op::Alu { op: Alu::And | Alu::Or | Alu::Xor, .. } => true,
        _ => false,
    }
}

/// For each source, whether its upper half matters.
fn reads_upper_halves(op: Op) -> [bool; 2] {
    use Alu::*;
    match op {
        Op::Alu { op, .. } if works_on_words(op) => [false; 2],
        Op::Alu { op: And, b: Operand::Imm(0..), .. } | Op::Alu { op: Sll, b: Operand::Imm(32..64), .. } => [false; 2],
        Op::Alu { op: SextB | SextH | ZextH | SllUw, .. } => [false; 2],
        Op::Alu { op: ShiftAddUw(_), .. } => [false, true],
        Op::Store { width, .. } => [true, width == Width::Double],
        _ => [true; 2],
    }
}

/// Sets `low_half_suffices` in a stretch. Before its last instruction all registers are whole again.
pub fn plan(stretch: &mut [Instruction]) {
    let [body @ .., _] = stretch else { return };
    if !body.iter().any(|instruction| matches!(instruction.op, Op::Alu { op, .. } if works_on_words(op))) {
        return;
    }
    // The flag first marks the logical operations on words.
    let mut words = 1;
    for instruction in body.iter_mut() {
        let op = instruction.op;
        instruction.low_half_suffices = keeps_words(op) && sources(op).iter().all(|&source| words & bit(source) != 0);
        let is_word = match op {
            Op::Alu { op: Alu::And, b: Operand::Imm(0..), .. } => true,
            Op::Alu { op, .. } => works_on_words(op) || instruction.low_half_suffices,
            Op::Load { width, signed, .. } => width != Width::Double && (signed || width != Width::Word),
            _ => false,
        };
        words = words & !bit(destination(op)) | u32::from(is_word) << destination(op).index() | 1;
    }
    let mut wanted_whole = !0;
    for instruction in body.iter_mut().rev() {
        let (op, logical) = (instruction.op, instruction.low_half_suffices);
        let extends = logical || matches!(op, Op::Alu { op, .. } if works_on_words(op));
        instruction.low_half_suffices = extends && wanted_whole & bit(destination(op)) == 0;
        wanted_whole &= !bit(destination(op));
        for (source, whole) in sources(op).into_iter().zip(reads_upper_halves(op)) {
            wanted_whole |= u32::from(whole && !logical) << source.index();
        }
    }
}
