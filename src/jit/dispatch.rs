//! One hart's loop: it interprets cold code, runs hot code, and does for compiled code what that cannot do itself.

use std::sync::Arc;

use super::Compiler;
use super::cache::{Arrival, Cache};
use super::code::{Code, FIRST_ENTRY};
use super::exit::{Exit, Point, Probe};
use super::x64::{self, Frame, Site};
use crate::bus::{PAGE_SIZE, VirtAddr};
use crate::cpu::{Access, Hart, SLICE, Stop};
use crate::host::memory::Zeroed;

/// How far compiled code can run past its budget: through a page, with some instructions pending.
const OVERRUN: u64 = PAGE_SIZE / 2 + 256;
/// How often a group of accesses lies in two pages before it gets a careful region.
const STRADDLES: u8 = 16;

crate::counters! {
    /// How often compiled code has been entered, and why it has left.
    Counters {
        entries,
        exits_for_budget,
        exits_to_look_up,
        exits_to_link,
        exits_to_interpret,
        exits_for_tlb,
    }
}

pub struct Runner {
    pub counters: Counters,
    compiler: Arc<Compiler>,
    code: Arc<Code>,
    /// How many of the cache's dropped units the hart has let go of.
    forgotten: usize,
    /// The step up to which the stacks of return addresses have room.
    room_until: u64,
    /// After this many slices the hart is worth huge pages for its tables.
    busy_at: u64,
    /// By a hash of the group's place.
    straddles: [u8; 256],
}

impl Runner {
    /// The runner is for this hart only.
    pub fn new(compiler: Arc<Compiler>, hart: &mut Hart) -> Self {
        let code = compiler.cache.lock().code.clone();
        Frame::of(&mut hart.core).reset();
        Self {
            counters: Counters::default(),
            compiler,
            code,
            forgotten: 0,
            room_until: 0,
            busy_at: 5000,
            straddles: [0; 256],
        }
    }

    pub fn compiler(&self) -> &Compiler {
        &self.compiler
    }

    /// As [`Hart::interpret`]. Unless the compiler is exact, the hart can run a little past `limit`.
    pub fn run(&mut self, hart: &mut Hart, limit: u64) -> Stop {
        let margin = if self.compiler.options.exact { OVERRUN } else { 0 };
        // The owner may have changed `State::steps`.
        self.room_until = 0;
        if self.counters.exits_for_budget >= self.busy_at {
            self.busy_at = u64::MAX;
            Zeroed::mapping(&hart.core).collapse(0, usize::MAX);
        }
        loop {
            if let Some(stop) = hart.attend(limit, |hart| self.forget_code(hart)) {
                return stop;
            }
            let state = &hart.core.state;
            let compilable = limit - state.steps > margin && state.mode() == state.data_mode();
            let entry = if compilable { self.find_entry(hart) } else { None };
            if entry.is_none_or(|(_, entry)| self.execute(hart, entry, limit - margin)) {
                hart.interpret_block(limit);
            }
        }
    }

    #[cold]
    fn forget_code(&mut self, hart: &mut Hart) {
        let cache = self.compiler.cache.lock();
        if Arc::ptr_eq(&cache.code, &self.code) {
            cache.dropped[self.forgotten..].iter().for_each(|&(unit, mode)| hart.core.tlb.detach_code(mode, unit));
        } else {
            self.code = cache.code.clone();
            hart.core.tlb.detach_all_code();
            Frame::of(&mut hart.core).reset();
        }
        self.forgotten = cache.dropped.len();
    }

    /// Uses the cache, unless it has moved on to a generation that this hart has yet to hear of.
    #[inline(never)]
    fn with_cache<T>(&self, action: impl FnOnce(&mut Cache) -> Option<T>) -> Option<T> {
        let mut cache = self.compiler.cache.lock();
        if Arc::ptr_eq(&cache.code, &self.code) { action(&mut cache) } else { None }
    }

    /// The unit and the entry for `pc`, if the code there is hot. If not, the block counts as interpreted once more.
    #[inline(always)]
    fn find_entry(&mut self, hart: &mut Hart) -> Option<(u16, u32)> {
        let pc = VirtAddr(hart.core.state.pc);
        let unit = match hart.core.tlb.code_at(hart.core.state.mode(), pc) {
            0 => self.attach(hart, pc)?,
            unit => unit,
        };
        let offset = pc.offset() as u16;
        match self.code.slot(unit, offset) {
            _ if !offset.is_multiple_of(2) => None,
            entry @ FIRST_ENTRY.. => Some((unit, entry)),
            heat if heat < self.compiler.options.hot.into() => {
                self.code.set_slot(unit, offset, (heat + self.code.weight(unit)).min(FIRST_ENTRY - 1));
                None
            }
            _ => Some((unit, self.compile(hart, Point { unit, offset, pending: 0 }, Arrival::Entry)?)),
        }
    }

    #[inline(never)]
    fn attach(&mut self, hart: &mut Hart, pc: VirtAddr) -> Option<u16> {
        let mode = hart.core.state.mode();
        if hart.core.tlb.lookup(mode, Access::Fetch, pc).is_none() {
            hart.prefill(pc, mode, Access::Fetch, Access::Fetch);
        }
        let host = hart.core.tlb.lookup(mode, Access::Fetch, pc)?;
        let page = hart.platform().ram.offset_at(host) / PAGE_SIZE as usize;
        let breakpoints = hart.breakpoints_in(pc.page());
        let unit = match self.code.unit(page, mode) {
            unit if unit != 0 && breakpoints.is_empty() => unit,
            _ => self.with_cache(|cache| cache.unit(page, mode, breakpoints))?,
        };
        hart.core.tlb.attach_code(mode, pc, unit);
        Some(unit)
    }

    fn compile(&mut self, hart: &mut Hart, point: Point, arrival: Arrival) -> Option<u32> {
        let position = self.with_cache(|cache| cache.compile(hart, point, arrival));
        if position.is_none() && self.code.slot(point.unit, point.offset) < FIRST_ENTRY {
            self.code.set_slot(point.unit, point.offset, 1);
        }
        position
    }

    /// Runs compiled code from an entry. Returns whether the interpreter must go on from where it stopped.
    #[inline(always)]
    fn execute(&mut self, hart: &mut Hart, entry: u32, limit: u64) -> bool {
        self.counters.entries += 1;
        let (steps, pc, interrupt_due) = (hart.core.state.steps, hart.core.state.pc, hart.due() != 0);
        if steps >= self.room_until {
            Frame::of(&mut hart.core).trim_stacks();
            self.room_until = steps + SLICE;
        }
        Frame::open(&mut hart.core, &self.code.arena, &self.code.thunks, interrupt_due);
        let frame = Frame::of(&mut hart.core);
        let end = limit.min(self.room_until);
        (frame.argument, frame.budget) = (pc, (end - steps) as i64);
        let mut target = entry;
        let exit = loop {
            x64::enter(&mut hart.core, &self.code.arena, &self.code.thunks, target);
            let exit = Exit::decode(Frame::of(&mut hart.core).exit);
            match self.serve(hart, exit) {
                Some(position) => target = position,
                None => break exit,
            }
        };
        Frame::close(&mut hart.core);
        let &mut Frame { argument, budget, .. } = Frame::of(&mut hart.core);
        let core = &mut *hart.core;
        let (pc, pending) = match exit {
            Exit::Spent | Exit::Lookup | Exit::Far => (argument, 0),
            Exit::SpentAt(point) | Exit::Step(point) | Exit::Near(point) | Exit::Miss(point, _) => {
                (core.tlb.code_pages[usize::from(point.unit)] - 1 + u64::from(point.offset), point.pending)
            }
        };
        (core.state.pc, core.state.steps) = (pc, end.wrapping_add_signed(i64::from(pending) - budget));
        !matches!(exit, Exit::Spent | Exit::SpentAt(_) | Exit::Near(_))
    }

    /// Returns where compiled code can go on at once.
    #[inline(always)]
    fn serve(&mut self, hart: &mut Hart, exit: Exit) -> Option<u32> {
        let frame = Frame::of(&mut hart.core);
        let (argument, site) = (frame.argument, Site(frame.spare as u32));
        match exit {
            Exit::Spent | Exit::SpentAt(_) => self.counters.exits_for_budget += 1,
            Exit::Step(_) => self.counters.exits_to_interpret += 1,
            Exit::Miss(point, probe) => return self.fill_tlb(hart, VirtAddr(argument), point, probe),
            Exit::Lookup => {
                self.counters.exits_to_look_up += 1;
                hart.core.state.pc = argument;
                return Some(self.find_entry(hart)?.1);
            }
            Exit::Far => {
                self.counters.exits_to_link += 1;
                hart.core.state.pc = argument;
                let (unit, entry) = self.find_entry(hart)?;
                self.with_cache(|cache| {
                    cache.link_far(site, unit, entry);
                    Some(())
                });
                return Some(entry);
            }
            Exit::Near(point) => {
                self.counters.exits_to_link += 1;
                if self.code.slot(point.unit, point.offset) >= self.compiler.options.hot.into() {
                    return self.compile(hart, point, Arrival::Near(site));
                }
            }
        }
        None
    }

    #[inline(always)]
    fn fill_tlb(&mut self, hart: &mut Hart, address: VirtAddr, point: Point, probe: Probe) -> Option<u32> {
        self.counters.exits_for_tlb += 1;
        let (mode, straddles) = (hart.core.state.mode(), address.offset() + u64::from(probe.span) > PAGE_SIZE);
        if !straddles && hart.prefill(address, mode, probe.certain, probe.wanted) {
            return Some(self.code.thunks.resume);
        }
        let resumes_at = (Frame::of(&mut hart.core).abandon(mode) - self.code.arena.address(0)) as u32;
        if straddles && probe.grouped {
            let count = &mut self.straddles[(resumes_at.wrapping_mul(0x9e37_79b1) >> 24) as usize];
            *count = (*count + 1) % STRADDLES.min(self.compiler.options.hot.max(1));
            if *count == 0 {
                return self.compile(hart, point, Arrival::Careful(x64::careful_site(resumes_at)));
            }
        }
        None
    }
}
