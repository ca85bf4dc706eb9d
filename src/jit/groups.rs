//! Finds loads and stores whose addresses are a known distance apart, so that one look at the TLB serves them all.

use smallvec::SmallVec;

use super::exit::Probe;
use super::operands::{access_of, destination};
use super::region::Instruction;
use super::x64::{SLOTS, needs_spare};
use crate::cpu::Access;
use crate::isa::{Alu, Op, Operand, X};

/// A wider group would too often lie in two pages.
const MAX_SPAN: i64 = 256;

/// Where a group keeps the host address of its lowest byte.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    Spare,
    Slot(u8),
}

/// How a load or store finds its host address. `distance` counts from the group's lowest byte.
#[derive(Clone, Copy)]
pub enum Addressing {
    Alone,
    Leader { holder: Holder, distance: u16, probe: Probe },
    Member { holder: Holder, distance: u16 },
}

/// A register's value, as a distance from some unknown value.
#[derive(Clone, Copy)]
struct Value {
    unknown: usize,
    distance: i64,
}

struct Group {
    unknown: usize,
    low: i64,
    high: i64,
    certain: Access,
    wanted: Access,
    /// How many branches precede the leader.
    block: usize,
    /// Each access's index and its distance from the unknown.
    members: SmallVec<[(usize, i64); 4]>,
}

/// Sets the addressing of instructions that can only be entered at the first.
pub fn plan(run: &mut [Instruction]) {
    let mut groups = gather(run);
    groups.retain(|group| group.members.len() > 1);
    groups.sort_by_key(|group| std::cmp::Reverse(group.members.len()));
    let mut spare_taken = SmallVec::<[(usize, usize); 8]>::new();
    let mut slots = 0..SLOTS as u8;
    for Group { low, high, certain, wanted, members, .. } in groups {
        let (first, last) = (members[0].0, members[members.len() - 1].0);
        let holder = if spare_taken.iter().all(|&(start, end)| last < start || end < first)
            && !run[first..last].iter().any(|instruction| needs_spare(instruction.op))
        {
            spare_taken.push((first, last));
            Holder::Spare
        } else if let Some(slot) = slots.next() {
            Holder::Slot(slot)
        } else {
            continue;
        };
        let probe = Probe { certain, wanted, span: (high - low) as u16, grouped: true };
        for (index, start) in members {
            let distance = (start - low) as u16;
            run[index].addressing = if index == first {
                Addressing::Leader { holder, distance, probe }
            } else {
                Addressing::Member { holder, distance }
            };
        }
    }
}

fn gather(run: &[Instruction]) -> Vec<Group> {
    let mut values: [Value; 32] = std::array::from_fn(|unknown| Value { unknown, distance: 0 });
    let (mut groups, mut block) = (Vec::<Group>::new(), 0);
    for (index, &Instruction { op, .. }) in run.iter().enumerate() {
        if let Some((base, offset, size, access)) = access_of(op) {
            let Value { unknown, distance } = values[base.index()];
            let (low, high) = (distance + i64::from(offset), distance + i64::from(offset) + size as i64);
            // A store that may never run must not make a load need a writable page.
            let fits = |group: &&mut Group| {
                group.unknown == unknown
                    && group.high.max(high) - group.low.min(low) <= MAX_SPAN
                    && (access == Access::Read || group.wanted == Access::Write || group.block == block)
            };
            if let Some(group) = groups.iter_mut().rev().take(SLOTS).find(fits) {
                (group.low, group.high) = (group.low.min(low), group.high.max(high));
                group.wanted = if access == Access::Write { access } else { group.wanted };
                group.members.push((index, low));
            } else {
                let members = SmallVec::from_slice(&[(index, low)]);
                groups.push(Group { unknown, low, high, certain: access, wanted: access, block, members });
            }
        }
        block += usize::from(matches!(op, Op::Branch { .. }));
        let moved = |from: X, by: i32| Value {
            distance: values[from.index()].distance + i64::from(by),
            ..values[from.index()]
        };
        let rd = destination(op);
        if rd != X::ZERO {
            values[rd.index()] = match op {
                Op::Alu { op: Alu::Add, a, b: Operand::Imm(by), .. } => moved(a, by),
                Op::Alu { op: Alu::Add, a: X::ZERO, b: Operand::Reg(from), .. } => moved(from, 0),
                _ => Value { unknown: values.len() + index, distance: 0 },
            };
        }
    }
    groups
}
