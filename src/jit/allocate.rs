//! Lends the pinned host registers to whichever guest registers a long stretch of code reads soonest.

use super::groups::Addressing;
use super::operands::{access_of, bit, destination, sources};
use super::region::Instruction;
use super::x64::{STANDARD, Seating, needs_spare};
use crate::isa::{Op, X};

const MIN_LENGTH: usize = 12;

/// Gives a guest register a host register, just before an instruction.
#[derive(Clone, Copy)]
pub struct Move {
    /// An index into a [`Seating`].
    pub seat: u8,
    pub register: X,
    /// Whether anything can still see the value that is there now.
    pub save: bool,
    pub fill: Fill,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fill {
    Load,
    /// The instruction only writes the register.
    Later,
    /// The instruction works in place on the value that is there, which it now calls by the new name.
    Inherit,
}

/// The next thing to happen to a register.
#[derive(Clone, Copy)]
struct Use {
    at: usize,
    reads: bool,
}

fn can_exit(instruction: &Instruction) -> bool {
    instruction.tail.is_some()
        || match instruction.op {
            op @ (Op::Alu { .. } | Op::AddPc { .. }) => needs_spare(op),
            Op::Load { .. } | Op::Store { .. } => !matches!(instruction.addressing, Addressing::Member { .. }),
            _ => true,
        }
}

/// The registers that an instruction's code reads. A member of a group does not read its base.
fn inputs(instruction: &Instruction) -> [X; 2] {
    let [a, b] = sources(instruction.op);
    let member = access_of(instruction.op).is_some() && matches!(instruction.addressing, Addressing::Member { .. });
    [if member { X::ZERO } else { a }, b]
}

struct Planner {
    seating: Seating,
    /// The seated registers whose place in memory is out of date.
    dirty: u32,
    next: [Use; 32],
    /// The index of the last instruction, which has the standard seating again.
    end: usize,
    /// The next instruction that can leave compiled code, where all registers are seen.
    next_exit: usize,
    memory_accesses: usize,
}

impl Planner {
    fn seat_of(&self, register: X) -> Option<usize> {
        self.seating.iter().position(|&seated| seated == register)
    }

    fn is_live(&self, register: X) -> bool {
        let next = self.next[register.index()];
        next.reads || next.at >= self.next_exit
    }

    /// The larger, the less a register needs a seat.
    fn distance(&self, register: X) -> usize {
        match self.next[register.index()] {
            Use { reads: false, .. } => self.end + 2 + usize::from(!self.is_live(register)),
            Use { at, .. } if at == self.end => at + usize::from(!STANDARD.contains(&register)),
            Use { at, .. } => at,
        }
    }

    /// The seat whose register is needed last, if that is later than `distance`.
    fn victim(&self, distance: usize, busy: u32) -> Option<usize> {
        let free = (0..self.seating.len()).filter(|&seat| bit(self.seating[seat]) & busy == 0);
        let seat = free.max_by_key(|&seat| self.distance(self.seating[seat]))?;
        (distance < self.end && distance < self.distance(self.seating[seat])).then_some(seat)
    }

    fn take(&mut self, seat: usize, register: X, fill: Fill) -> Move {
        let old = std::mem::replace(&mut self.seating[seat], register);
        let save = self.is_live(old) && self.dirty & bit(old) != 0;
        self.dirty &= !(bit(old) | bit(register));
        self.memory_accesses += usize::from(save) + usize::from(fill == Fill::Load);
        Move { seat: seat as u8, register, save, fill }
    }

    /// `after` has the next uses of the two inputs and of the result.
    fn instruction(&mut self, instruction: &mut Instruction, after: [Use; 3]) {
        let ([a, b], rd) = (inputs(instruction), destination(instruction.op));
        let busy = bit(a) | bit(b) | bit(rd);
        for (register, next) in [a, b, rd].into_iter().zip(after) {
            self.next[register.index()] = next;
        }
        for (index, register) in [a, b].into_iter().enumerate() {
            if register != X::ZERO && self.seat_of(register).is_none() {
                match self.victim(self.distance(register), busy) {
                    Some(seat) => instruction.moves[index] = Some(self.take(seat, register, Fill::Load)),
                    None => self.memory_accesses += 1,
                }
            }
        }
        if rd != X::ZERO && self.seat_of(rd).is_none() {
            let (distance, exits) = (self.distance(rd), can_exit(instruction));
            let other = self.victim(distance, busy).filter(|_| rd != a && rd != b);
            let in_place = self.seat_of(a).filter(|_| {
                let beats = |other: usize| self.distance(a) >= self.distance(self.seating[other]).min(self.end + 1);
                !exits && rd != b && a != b && other.is_some_and(beats)
            });
            instruction.moves[2] = match (&mut instruction.op, in_place, other) {
                (Op::Alu { a, .. }, Some(seat), _) => {
                    *a = rd;
                    Some(self.take(seat, rd, Fill::Inherit))
                }
                (_, _, Some(seat)) => Some(self.take(seat, rd, Fill::Later)),
                _ => None,
            };
            self.memory_accesses += usize::from(other.is_none());
        }
        self.dirty |= bit(rd);
    }
}

/// Sets the moves of a stretch, if that saves enough loads and stores.
pub fn plan(stretch: &mut [Instruction]) {
    let end = stretch.len() - 1;
    let unseated = |register: &X| *register != X::ZERO && !STANDARD.contains(register);
    let operands = |instruction: &Instruction| inputs(instruction).into_iter().chain([destination(instruction.op)]);
    let unplanned =
        if end < MIN_LENGTH { 0 } else { stretch[..end].iter().flat_map(operands).filter(unseated).count() };
    if unplanned < MIN_LENGTH {
        return;
    }
    let (mut next, mut next_exit) = ([Use { at: end, reads: true }; 32], end);
    let mut futures = Vec::with_capacity(end);
    for (at, instruction) in stretch[..end].iter().enumerate().rev() {
        let ([a, b], rd) = (inputs(instruction), destination(instruction.op));
        next_exit = if can_exit(instruction) { at } else { next_exit };
        futures.push(([a, b, rd].map(|register| next[register.index()]), next_exit));
        for (register, reads) in [(rd, false), (a, true), (b, true)] {
            next[register.index()] = Use { at, reads };
        }
    }
    let mut planner = Planner { seating: STANDARD, dirty: !0, next, end, next_exit, memory_accesses: 0 };
    let mut planned = stretch[..end].to_vec();
    for (instruction, (after, next_exit)) in planned.iter_mut().zip(futures.into_iter().rev()) {
        planner.next_exit = next_exit;
        planner.instruction(instruction, after);
    }
    let displaced = planner.seating.iter().zip(STANDARD).filter(|&(&seated, standard)| seated != standard);
    let to_restore: usize = displaced.map(|(&seated, _)| 1 + usize::from(planner.dirty & bit(seated) != 0)).sum();
    if planner.memory_accesses + to_restore + 2 < unplanned * 7 / 8 {
        stretch[..end].copy_from_slice(&planned);
    }
}
