//! Breakpoints, watchpoints and the record of traps. None of it touches guest memory or shows in the hart's state.
//!
//! A hart only notices a [`Hit`] and returns [`Stop::Hit`]. What follows from it is the machine's decision.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::walk::PPN;
use super::{Access, Cause, Exception, Hart, Mode, Privilege, Stop};
use crate::bus::{PAGE_SIZE, VirtAddr};

/// How many traps a hart remembers.
const HISTORY: usize = 64;
/// A new watchpoint over more pages than this empties the TLB.
const PAGES_ONE_BY_ONE: u64 = 16;

/// A trap that a hart has taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trap {
    /// As in `mcause`.
    pub cause: u64,
    pub pc: u64,
    pub tval: u64,
    pub from: Privilege,
    pub to: Privilege,
    /// The hart's count of instructions.
    pub steps: u64,
}

impl Trap {
    /// The bit of a cause that marks an interrupt.
    pub const INTERRUPT: u64 = 1 << 63;

    pub fn is(&self, cause: Cause) -> bool {
        self.cause == cause as u64
    }

    pub fn is_interrupt(&self) -> bool {
        self.cause & Self::INTERRUPT != 0
    }

    /// Where this value of `mtvec` or `stvec` sends it.
    #[inline(always)]
    pub fn handler(&self, tvec: u64) -> u64 {
        let vectored = tvec & 1 != 0 && self.is_interrupt();
        (tvec & !3).wrapping_add(if vectored { 4 * (self.cause & !Self::INTERRUPT) } else { 0 })
    }
}

/// A set of causes: exceptions in the low half, and interrupts in the high half.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TrapSet(pub u64);

impl TrapSet {
    pub const EXCEPTIONS: Self = Self(u32::MAX as u64);
    pub const INTERRUPTS: Self = Self(!Self::EXCEPTIONS.0);
    pub const ALL: Self = Self(u64::MAX);

    /// The set of one cause, given as in `mcause`.
    pub const fn of(cause: u64) -> Self {
        Self(1 << ((cause & 31) + 32 * (cause >> 63)))
    }

    pub fn contains(self, cause: u64) -> bool {
        self.0 & Self::of(cause).0 != 0
    }
}

/// Bytes of virtual memory, and the kinds of access to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watchpoint {
    pub start: VirtAddr,
    pub len: u64,
    pub reads: bool,
    pub writes: bool,
}

impl Watchpoint {
    /// The first byte that both cover, if they also share a kind of access.
    pub fn meets(&self, other: &Self) -> Option<VirtAddr> {
        let start = self.start.max(other.start);
        let covered = [self, other].iter().all(|range| start.0 - range.start.0 < range.len);
        (covered && (self.reads && other.reads || self.writes && other.writes)).then_some(start)
    }
}

/// Something that a hart was told to look out for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hit {
    /// The instruction at this address, which is `pc`, has not run.
    Breakpoint(VirtAddr),
    /// The instruction at `pc` has not run, and would make this access.
    Access(Watchpoint),
    /// The hart is at the first instruction of the handler.
    Trap(Trap),
    /// An `mret` or `sret` has just entered U-mode.
    Return,
}

/// What to look out for. Addresses are virtual, and need not be mapped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Triggers {
    pub breakpoints: BTreeSet<VirtAddr>,
    pub watchpoints: Vec<Watchpoint>,
    /// Traps from any mode.
    pub traps: TrapSet,
    /// Traps from U-mode.
    pub user_traps: TrapSet,
    pub user_returns: bool,
    /// The page number of a root page table. A hart that has another in `satp` does not look out for any of this.
    pub space: Option<u64>,
}

impl Triggers {
    pub fn add(&mut self, other: &Self) {
        self.breakpoints.extend(&other.breakpoints);
        self.watchpoints.extend(&other.watchpoints);
        self.traps.0 |= other.traps.0;
        self.user_traps.0 |= other.user_traps.0;
        self.user_returns |= other.user_returns;
    }

    pub fn cover(&self, hit: &Hit) -> bool {
        match hit {
            Hit::Breakpoint(address) => self.breakpoints.contains(address),
            Hit::Access(access) => self.watchpoints.iter().any(|watchpoint| watchpoint.meets(access).is_some()),
            Hit::Trap(trap) => self.cover_trap(trap),
            Hit::Return => self.user_returns,
        }
    }

    #[inline(always)]
    fn cover_trap(&self, trap: &Trap) -> bool {
        let from_user = u64::from(trap.from == Privilege::User).wrapping_neg();
        TrapSet(self.traps.0 | self.user_traps.0 & from_user).contains(trap.cause)
    }
}

pub(super) struct Debug {
    wanted: Arc<[Triggers]>,
    /// Those of `wanted` that count in this address space.
    triggers: Triggers,
    /// The sorted offsets of the breakpoints in each page that has any.
    pages: FxHashMap<VirtAddr, Vec<u16>>,
    /// Set while an access must go through whatever watches it.
    blind: bool,
    hit: Hit,
    /// A ring, in which `recorded` counts on.
    traps: Box<[Trap; HISTORY]>,
    recorded: usize,
}

impl Default for Debug {
    fn default() -> Self {
        let none = Trap { cause: 0, pc: 0, tval: 0, from: Privilege::Machine, to: Privilege::Machine, steps: 0 };
        let (wanted, triggers, pages) = Default::default();
        Self { wanted, triggers, pages, blind: false, hit: Hit::Return, traps: Box::new([none; HISTORY]), recorded: 0 }
    }
}

impl Hart {
    /// Replaces the triggers. Only the pages that this changes lose their compiled code or their place in the TLB.
    pub fn set_triggers(&mut self, wanted: Arc<[Triggers]>) {
        self.debug.wanted = wanted;
        self.choose_triggers();
    }

    /// Follows a change of `satp` from `old`.
    #[inline]
    pub(super) fn enter_space(&mut self, old: u64) {
        let spaces = [old, self.core.state.satp].map(|satp| Some(satp & PPN));
        if self.debug.wanted.iter().any(|triggers| spaces.contains(&triggers.space)) {
            self.choose_triggers();
        }
    }

    fn choose_triggers(&mut self) {
        let (space, mut triggers) = (self.core.state.satp & PPN, Triggers::default());
        self.debug.wanted.iter().filter(|it| it.space.is_none_or(|it| it == space)).for_each(|it| triggers.add(it));
        let old = std::mem::replace(&mut self.debug.triggers, triggers.clone());
        for page in old.breakpoints.symmetric_difference(&triggers.breakpoints).map(|address| address.page()) {
            let in_page = triggers.breakpoints.range(page..=page + (PAGE_SIZE - 1));
            match in_page.map(|address| address.offset() as u16).collect::<Vec<_>>() {
                offsets if offsets.is_empty() => self.debug.pages.remove(&page),
                offsets => self.debug.pages.insert(page, offsets),
            };
            for mode in Mode::ALL {
                let code = self.core.tlb.code_at(mode, page);
                self.core.tlb.detach_code(mode, code);
            }
        }
        for new in triggers.watchpoints.iter().filter(|watchpoint| !old.watchpoints.contains(watchpoint)) {
            let pages = new.start.offset().saturating_add(new.len).div_ceil(PAGE_SIZE);
            if pages > PAGES_ONE_BY_ONE {
                self.core.tlb.flush_all_data();
            } else {
                (0..pages).for_each(|page| self.core.tlb.flush_data(new.start + page * PAGE_SIZE));
            }
        }
    }

    /// The sorted offsets of the breakpoints in the page that holds this address.
    #[inline]
    pub fn breakpoints_in(&self, page: VirtAddr) -> &[u16] {
        if self.debug.pages.is_empty() { &[] } else { self.debug.pages.get(&page.page()).map_or(&[], Vec::as_slice) }
    }

    /// What the last [`Stop::Hit`] was about.
    pub fn hit(&self) -> Hit {
        self.debug.hit
    }

    /// Executes the instruction that the last hit held up, if it did. After a breakpoint it may still hit a watchpoint.
    pub fn pass_hit(&mut self) {
        let limit = self.core.state.steps + 1;
        match self.debug.hit {
            Hit::Breakpoint(_) => self.interpret_straight::<false>(limit),
            Hit::Access(_) => self.unwatched(|hart| hart.interpret_straight::<false>(limit)),
            Hit::Trap(_) | Hit::Return => {}
        }
    }

    /// The latest traps, oldest first.
    pub fn last_traps(&self) -> impl Iterator<Item = &Trap> {
        let recorded = self.debug.recorded;
        (recorded.saturating_sub(HISTORY)..recorded).map(|index| &self.debug.traps[index % HISTORY])
    }

    #[cold]
    fn report(&mut self, hit: Hit) {
        (self.debug.hit, self.stop) = (hit, Some(Stop::Hit));
    }

    pub(super) fn stops_at_breakpoint(&mut self) -> bool {
        let pc = VirtAddr(self.core.state.pc);
        let found = self.breakpoints_in(pc).binary_search(&(pc.offset() as u16)).is_ok();
        if found {
            self.report(Hit::Breakpoint(pc));
        }
        found
    }

    #[inline(always)]
    pub(super) fn record_trap(&mut self, trap: Trap) {
        self.debug.traps[self.debug.recorded % HISTORY] = trap;
        self.debug.recorded += 1;
        if self.debug.triggers.cover_trap(&trap) {
            self.report(Hit::Trap(trap));
        }
    }

    #[inline(always)]
    pub(super) fn record_return(&mut self) {
        if self.debug.triggers.user_returns && self.core.state.privilege == Privilege::User {
            self.report(Hit::Return);
        }
    }

    /// Whether any reads, and any writes, of this page are watched.
    #[inline(always)]
    pub(super) fn watches_page(&self, address: VirtAddr) -> (bool, bool) {
        let page = Watchpoint { start: address.page(), len: PAGE_SIZE, reads: true, writes: true };
        let near = self.debug.triggers.watchpoints.iter().filter(|watchpoint| watchpoint.meets(&page).is_some());
        near.fold((false, false), |(reads, writes), watchpoint| (reads | watchpoint.reads, writes | watchpoint.writes))
    }

    /// Abandons the instruction if it makes a watched access. With the stop set, the exception is never taken.
    #[inline(always)]
    pub(super) fn check_watchpoints(&mut self, start: VirtAddr, size: usize, access: Access) -> Result<(), Exception> {
        if self.debug.triggers.watchpoints.is_empty() || self.debug.blind {
            return Ok(());
        }
        let (reads, writes) = (access == Access::Read, access == Access::Write);
        let hit = Hit::Access(Watchpoint { start, len: size as u64, reads, writes });
        if !self.debug.triggers.cover(&hit) {
            return Ok(());
        }
        self.report(hit);
        Err(Exception { cause: Cause::Breakpoint, tval: start.0 })
    }

    pub(super) fn unwatched<T>(&mut self, access: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.debug.blind, true);
        let result = access(self);
        self.debug.blind = before;
        result
    }
}
