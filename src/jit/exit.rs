//! What compiled code tells the dispatcher when it leaves.

use crate::cpu::Access;

/// A point in the code of a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    pub unit: u16,
    /// Where the next instruction is in the page.
    pub offset: u16,
    /// How many completed instructions the budget does not show yet.
    pub pending: i16,
}

/// A check of the TLB, for one access or for a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    /// What the first access does.
    pub certain: Access,
    /// What the page must allow.
    pub wanted: Access,
    /// How many bytes must lie in the page.
    pub span: u16,
    pub grouped: bool,
}

/// The variants without a point have the guest's `pc` as their argument, and nothing pending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The budget is spent.
    Spent,
    /// No compiled code is known for the address.
    Lookup,
    /// A direct jump to another page has not been linked.
    Far,
    /// The budget is spent.
    SpentAt(Point),
    /// The interpreter must run this instruction.
    Step(Point),
    /// A direct jump within the page has not been linked.
    Near(Point),
    /// The TLB lacks the address in the argument. The code can be resumed.
    Miss(Point, Probe),
}

impl Exit {
    pub fn encode(self) -> u64 {
        let at = |point: Point| {
            u64::from(point.offset) << 4 | u64::from(point.unit) << 16 | u64::from(point.pending as u16) << 32
        };
        let writes = |access| u64::from(access == Access::Write);
        match self {
            Self::Spent => 0,
            Self::Lookup => 1,
            Self::Far => 2,
            Self::SpentAt(point) => 3 | at(point),
            Self::Step(point) => 4 | at(point),
            Self::Near(point) => 5 | at(point),
            Self::Miss(point, Probe { certain, wanted, span, grouped }) => {
                let flags = writes(certain) | writes(wanted) << 1 | u64::from(grouped) << 2;
                6 | at(point) | flags << 48 | u64::from(span) << 52
            }
        }
    }

    #[inline(always)]
    pub fn decode(bits: u64) -> Self {
        let point = Point { offset: bits as u16 >> 4, unit: (bits >> 16) as u16, pending: (bits >> 32) as i16 };
        let flag = |number: u32| bits >> (48 + number) & 1 != 0;
        let access = |number| if flag(number) { Access::Write } else { Access::Read };
        match bits & 15 {
            0 => Self::Spent,
            1 => Self::Lookup,
            2 => Self::Far,
            3 => Self::SpentAt(point),
            4 => Self::Step(point),
            5 => Self::Near(point),
            _ => {
                let span = (bits >> 52) as u16;
                Self::Miss(point, Probe { certain: access(0), wanted: access(1), span, grouped: flag(2) })
            }
        }
    }
}
