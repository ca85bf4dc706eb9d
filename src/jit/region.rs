//! Picks the instructions to compile together: those of one page that have run and that are reachable from a start.

use super::allocate::{self, Move};
use super::groups::{self, Addressing};
use super::{indexing, words};
use crate::bus::PAGE_SIZE;
use crate::isa::{Condition, Op, X};

const PAGE: i32 = PAGE_SIZE as i32;
const MAX_INSTRUCTIONS: usize = 768;

/// A set of even offsets into a page.
#[derive(Clone, Default)]
pub struct Offsets([u64; 32]);

impl Offsets {
    /// Anything outside the page is ignored.
    pub fn insert(&mut self, offset: i32) {
        if let Some(word) = self.0.get_mut(offset as usize / 128) {
            *word |= 1 << (offset / 2 % 64);
        }
    }

    pub fn contains(&self, offset: i32) -> bool {
        self.0.get(offset as usize / 128).is_some_and(|word| word >> (offset / 2 % 64) & 1 != 0)
    }
}

/// What the builder needs to know of a page.
pub trait Source {
    /// The instruction at an offset, with only the fields up to `is_doubtful` filled in.
    fn decode(&self, offset: u16) -> Instruction;
    /// Whether a block that starts here has run.
    fn has_run(&self, offset: u16) -> bool;
    /// Whether earlier regions have a label here.
    fn has_label(&self, offset: u16) -> bool;
}

#[derive(Clone, Copy)]
pub struct Instruction {
    pub offset: u16,
    pub length: u8,
    /// [`Op::Illegal`] stands for anything that is left to the interpreter.
    pub op: Op,
    /// The half that lies in the next page. Nothing tracks writes to it, so the code compares it each time.
    pub tail: Option<u16>,
    /// Whether it is an `lr` whose reservation is doubtful.
    pub is_doubtful: bool,
    /// Whether control can arrive from anywhere but the instruction before it in the region.
    pub label: bool,
    /// Where a branch, a direct jump or a direct call leads, from the start of the page.
    pub target: Option<i64>,
    /// Where execution goes on otherwise, or after a call.
    pub next: Option<i32>,
    pub addressing: Addressing,
    /// Whether it is the last of a *stretch*: a run of code that is only left in the middle for the interpreter.
    pub ends_stretch: bool,
    /// Whether the sign extension of its result can be left out.
    pub low_half_suffices: bool,
    pub moves: [Option<Move>; 3],
}

impl Instruction {
    pub fn new(offset: u16, length: u8, op: Op, tail: Option<u16>) -> Self {
        Self {
            offset,
            length,
            op,
            tail,
            is_doubtful: false,
            label: false,
            target: None,
            next: None,
            addressing: Addressing::Alone,
            ends_stretch: false,
            low_half_suffices: false,
            moves: [None; 3],
        }
    }

    pub fn end(&self) -> i32 {
        i32::from(self.offset) + i32::from(self.length)
    }

    pub fn is_call(&self) -> bool {
        matches!(self.op, Op::Jump { link: X::RA, .. } | Op::JumpReg { link: X::RA, .. })
    }

    fn find_successors(&mut self) {
        let relative = |offset: i32| i32::from(self.offset) + offset;
        (self.target, self.next) = match self.op {
            Op::Branch { offset, .. } => (Some(relative(offset).into()), Some(self.end())),
            Op::Jump { link: X::RA, offset } => (Some(relative(offset).into()), Some(self.end())),
            Op::Jump { offset, .. } => (None, Some(relative(offset))),
            Op::JumpReg { link: X::RA, .. } => (None, Some(self.end())),
            Op::JumpReg { .. } | Op::Illegal => (None, None),
            _ => (None, Some(self.end())),
        };
    }
}

/// Instructions by ascending offset.
pub struct Region {
    pub instructions: Vec<Instruction>,
    pub start: u16,
    pub labels: Offsets,
}

impl Region {
    /// A `careful` region checks each access near its start by itself.
    pub fn build(source: &impl Source, start: u16, careful: bool) -> Self {
        let (mut instructions, included) = explore(source, start);
        instructions.sort_unstable_by_key(|instruction| instruction.offset);
        let mut labels = Offsets::default();
        labels.insert(start.into());
        for index in 0..instructions.len() {
            let following = instructions.get(index + 1).map(|instruction| i32::from(instruction.offset));
            let instruction = &mut instructions[index];
            if let Op::Branch { condition, .. } = &mut instruction.op
                && instruction.target == following.map(i64::from)
            {
                // The path that has not run becomes the one that jumps.
                *condition = opposite(*condition);
                (instruction.target, instruction.next) = (instruction.next.map(i64::from), following);
            }
            let joins = instruction.next.filter(|_| instruction.next != following || instruction.is_call());
            let targets = instruction.target.map(|target| target as i32).into_iter().chain(joins);
            targets.filter(|&offset| included.contains(offset)).for_each(|offset| labels.insert(offset));
        }
        instructions.iter_mut().for_each(|instruction| instruction.label = labels.contains(instruction.offset.into()));
        for run in instructions.chunk_by_mut(|_, instruction| !instruction.label) {
            resolve_long_jumps(run);
            indexing::plan(run);
            if !(careful && run[0].offset == start) {
                groups::plan(run);
            }
            let stays = |op| !matches!(op, Op::Branch { .. } | Op::Jump { .. } | Op::JumpReg { .. } | Op::Csr { .. });
            for stretch in run.chunk_by_mut(|a, b| stays(a.op) && a.next == Some(b.offset.into())) {
                stretch[stretch.len() - 1].ends_stretch = true;
                words::plan(stretch);
                allocate::plan(stretch);
            }
        }
        Self { instructions, start, labels }
    }
}

fn explore(source: &impl Source, start: u16) -> (Vec<Instruction>, Offsets) {
    let (mut instructions, mut included, mut waiting) =
        (Vec::with_capacity(MAX_INSTRUCTIONS), Offsets::default(), vec![start]);
    while let Some(offset) = waiting.pop().filter(|_| instructions.len() < MAX_INSTRUCTIONS) {
        if included.contains(offset.into()) || offset != start && source.has_label(offset) {
            continue;
        }
        included.insert(offset.into());
        let mut instruction = source.decode(offset);
        instruction.find_successors();
        let straight = !matches!(instruction.op, Op::Branch { .. } | Op::Jump { .. } | Op::JumpReg { .. });
        let target = instruction.target.filter(|_| !instruction.is_call()).map(|target| target as i32);
        let inside = target.into_iter().chain(instruction.next).filter(|offset| (0..PAGE).contains(offset));
        waiting.extend(inside.map(|offset| offset as u16).filter(|&offset| straight || source.has_run(offset)));
        instructions.push(instruction);
    }
    (instructions, included)
}

/// Gives a `jalr` after an `auipc` its target.
fn resolve_long_jumps(run: &mut [Instruction]) {
    if let [.., Instruction { op: Op::AddPc { rd, offset: upper }, offset: at, .. }, last] = run
        && let Op::JumpReg { base, offset: lower, .. } = last.op
        && base == *rd
        && base != X::ZERO
    {
        last.target = Some((i64::from(*at) + i64::from(*upper) + i64::from(lower)) & !1);
    }
}

fn opposite(condition: Condition) -> Condition {
    match condition {
        Condition::Eq => Condition::Ne,
        Condition::Ne => Condition::Eq,
        Condition::Lt => Condition::Ge,
        Condition::Ge => Condition::Lt,
        Condition::Ltu => Condition::Geu,
        Condition::Geu => Condition::Ltu,
    }
}
