//! Points in a deterministic run.

use super::processor::Processor;
use super::turns;

/// Between two instructions, turns change and interrupts are taken. A mark is at the start of that gap or at its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// Whose instructions count. None is all harts together.
    pub(super) hart: Option<usize>,
    pub(super) count: u64,
    /// Whether the next instruction is just about to run.
    pub(super) is_late: bool,
}

impl Mark {
    /// Just before the instruction that has `position` others before it.
    pub fn at(position: u64) -> Self {
        Self { hart: None, count: position, is_late: true }
    }

    /// Just after the machine has run this many instructions.
    pub fn after(instructions: u64) -> Self {
        Self { hart: None, count: instructions, is_late: false }
    }

    /// As [`Self::at`], by one hart's count.
    pub fn before_step(hart: usize, steps: u64) -> Self {
        Self { hart: Some(hart), ..Self::at(steps) }
    }

    /// As [`Self::after`], by one hart's count.
    pub fn after_steps(hart: usize, steps: u64) -> Self {
        Self { hart: Some(hart), ..Self::after(steps) }
    }

    pub(super) fn count_in(&self, processors: &[Processor]) -> u64 {
        self.hart.map_or_else(|| turns::instructions(processors), |hart| processors[hart].hart.core.state.steps)
    }

    /// Whether a machine with this count has surely not passed the mark.
    pub(super) fn lies_ahead_of(&self, count: u64) -> bool {
        count < self.count || count == self.count && self.is_late
    }
}
