//! The traps that a hart has taken since it last got anywhere, which is how a trap loop and its first fault are found.
//!
//! A trap extends the chain if the last one's handler has not returned, or has returned to an instruction that trapped
//! at once. Any other trap starts a new chain, which costs a few stores. Nothing here is visible to the guest.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Hart, Privilege, State, Trap};
use crate::isa::X;

/// How many different traps a chain keeps.
const LINKS: usize = 8;
/// The registers are compared once in this many traps, which is a whole number of rounds of any short loop.
const STRIDE: u64 = 120;
/// How much work a loop must repeat to count as endless, in instructions. Another hart may be about to end it.
const PATIENCE: u64 = 1 << 28;
/// The instructions that one trap counts for.
const TRAP_WORK: u64 = 64;
/// An interrupt later than this in a handler shows only that the handler is long.
const NESTING_STEPS: u64 = 1000;
/// How much longer than in later rounds a handler may have run the first time.
const SLACK_STEPS: u64 = 64;
/// The value of [`Chain::barren_until`] until the handler returns.
const OPEN: u64 = u64::MAX;

/// A trap, with what is needed to explain it later.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// The first time that it was taken.
    pub trap: Trap,
    /// `mtvec` or `stvec`.
    pub tvec: u64,
    pub satp: u64,
    pub mstatus: u64,
    pub ra: u64,
    pub sp: u64,
    pub fp: u64,
    repeats: u64,
    /// The hart's count of instructions when it was last taken.
    latest: u64,
}

impl Link {
    #[inline(always)]
    fn new(trap: Trap, state: &State) -> Self {
        let &State { satp, mstatus, x: [_, ra, sp, _, _, _, _, _, fp, ..], .. } = state;
        Self { trap, tvec: state.tvec(trap.to), satp, mstatus, ra, sp, fp, repeats: 0, latest: trap.steps }
    }

    fn period(&self) -> u64 {
        self.latest.saturating_sub(self.trap.steps) / self.repeats.max(1)
    }
}

/// The hart at one trap of a chain.
struct Sample {
    trap: Trap,
    x: [u64; 32],
    length: u64,
}

impl Sample {
    /// Whether the hart is where it was. A handler that traps again leaves a frame on the stack each time.
    fn recurs(&self, trap: &Trap, x: &[u64; 32]) -> bool {
        let moved = |number: usize| x[number].wrapping_sub(self.x[number]);
        (self.trap.cause, self.trap.pc) == (trap.cause, trap.pc)
            && (0..32).all(|number| moved(number) == 0 || moved(number) == moved(X::SP.index()))
    }
}

/// How a hart was doing at the end of its last slice. Equal values mean that it has got nowhere in between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress(u64);

impl Progress {
    const ASLEEP: u64 = 1;
    const IN_HANDLER: u64 = 2;
    const LOOPING: u64 = 3;

    pub fn is_busy(self) -> bool {
        self.0 == 0
    }

    pub fn is_in_trap(self) -> bool {
        self.0 & 3 >= Self::IN_HANDLER
    }
}

/// Lets another thread see a hart's [`Progress`] without stopping it.
#[derive(Clone, Default)]
pub struct Pulse(Arc<AtomicU64>);

impl Pulse {
    pub fn read(&self) -> Progress {
        Progress(self.0.load(Relaxed))
    }
}

#[derive(Default)]
pub(super) struct Chain {
    /// The first trap, kept apart so that a healthy guest touches nothing else.
    head: Option<Link>,
    /// Empty until a second trap comes. Then the different traps from the head on, in the order of their first time.
    links: Vec<Link>,
    /// How many traps have followed the head.
    length: u64,
    /// The hart's count of instructions at the last trap.
    latest: u64,
    /// The count just after the last `xret`. A trap before any more have completed extends the chain.
    barren_until: u64,
    /// Whether firmware is serving an interrupt of its own in the middle of a loop below it.
    aside: bool,
    /// The start of the rounds that have all been alike.
    sample: Option<Box<Sample>>,
    endless: bool,
}

impl Chain {
    #[inline(always)]
    pub(super) fn trapped(&mut self, trap: Trap, state: &State) {
        // An instruction that raises an exception has been counted.
        if trap.steps.wrapping_sub((!trap.is_interrupt()).into()) <= self.barren_until && self.extend(trap, state) {
            return;
        }
        (self.head, self.length, self.latest) = (Some(Link::new(trap, state)), 0, trap.steps);
        (self.barren_until, self.aside, self.endless) = (OPEN, false, false);
    }

    /// Call this while the `xret` to `target` executes, with the new privilege set.
    #[inline(always)]
    pub(super) fn returned(&mut self, from: Privilege, target: u64, state: &State) {
        let still_open = from == Privilege::Machine && self.left_firmware(target, state);
        self.barren_until = if still_open { OPEN } else { state.steps + 1 };
    }

    /// Returns whether an `mret` goes into a handler, and not out of one.
    fn left_firmware(&mut self, target: u64, state: &State) -> bool {
        if std::mem::take(&mut self.aside) || self.barren_until != OPEN {
            return self.barren_until == OPEN;
        }
        // Firmware passes the traps that it has no use for on to the kernel's handler.
        let tvec = state.supervisor.tvec;
        let is_passed_on = state.privilege == Privilege::Supervisor && target == tvec & !3;
        for link in self.head.iter_mut().chain(&mut self.links).filter(|it| is_passed_on && it.latest == self.latest) {
            (link.trap.to, link.tvec) = (Privilege::Supervisor, tvec);
        }
        is_passed_on
    }

    /// Returns false if the trap has nothing to do with the chain.
    #[inline(never)]
    fn extend(&mut self, trap: Trap, state: &State) -> bool {
        let Some(head) = self.head else { return false };
        if trap.is_interrupt() {
            let is_below = |link: &Link| !link.trap.is_interrupt() && link.trap.from != Privilege::Machine;
            if trap.to == Privilege::Machine && self.length > STRIDE && self.links.last().is_some_and(is_below) {
                self.aside = true;
                return true;
            } else if self.barren_until == OPEN && trap.steps.wrapping_sub(self.latest) > NESTING_STEPS {
                return false;
            }
        }
        if self.length == 0 {
            self.links.clear();
            self.links.push(head);
            self.sample = None;
        }
        match self.links.iter_mut().find(|link| (link.trap.cause, link.trap.pc) == (trap.cause, trap.pc)) {
            Some(link) => (link.repeats, link.latest) = (link.repeats + 1, trap.steps),
            None => {
                self.links.drain(..self.links.len() / LINKS);
                self.links.push(Link::new(trap, state));
            }
        }
        (self.length, self.latest, self.barren_until) = (self.length + 1, trap.steps, OPEN);
        if self.length.is_multiple_of(STRIDE) {
            let since = self.sample.as_ref().filter(|sample| sample.recurs(&trap, &state.x));
            let work = since.map(|it| trap.steps.saturating_sub(it.trap.steps) + TRAP_WORK * (self.length - it.length));
            self.endless = work.is_some_and(|work| work >= PATIENCE);
            if work.is_none() {
                self.sample = Some(Box::new(Sample { trap, x: state.x, length: self.length }));
            }
        }
        true
    }

    fn links(&self) -> &[Link] {
        if self.length == 0 { self.head.as_slice() } else { &self.links }
    }

    /// The links from `start` on, and those before them whose handlers led straight there.
    fn leading_to(&self, mut start: usize) -> &[Link] {
        let links = self.links();
        let mut period = links[start..].iter().map(Link::period).max().unwrap_or(0);
        while let [.., earlier, later] = &links[..=start] {
            period = period.max(earlier.period());
            // Code that probes for a feature takes a trap, never returns from it, and then sets the real handler.
            let same_handler = earlier.trap.to != later.trap.to || earlier.tvec == later.tvec;
            if !same_handler || later.trap.steps.saturating_sub(earlier.latest) > 2 * period + SLACK_STEPS {
                break;
            }
            start -= 1;
        }
        &links[start..]
    }
}

/// The traps that a hart goes round.
#[derive(Clone, Debug)]
pub struct TrapLoop {
    /// From the first fault on.
    pub links: Vec<Link>,
    /// Where among them the loop starts.
    pub start: usize,
    /// Whether it has gone on for so long that no other hart can be expected to end it.
    pub is_endless: bool,
}

impl Hart {
    pub fn pulse(&self) -> Pulse {
        self.pulse.clone()
    }

    /// Brings the pulse up to date. The machine calls this when the hart's slice ends and when it goes to sleep.
    pub fn show_progress(&mut self) {
        let (chain, State { steps, waiting, .. }) = (&mut self.chain, &self.core.state);
        if *waiting {
            // A hart that sleeps between its traps is waiting for something.
            (chain.sample, chain.endless) = (None, false);
        }
        let just_trapped = steps.wrapping_sub(chain.latest) <= SLACK_STEPS;
        let (kind, since) = match chain.head {
            Some(head) if chain.endless => (Progress::LOOPING, head.trap.steps),
            Some(_) if chain.barren_until == OPEN && (!waiting || just_trapped) => (Progress::IN_HANDLER, chain.latest),
            _ if *waiting => (Progress::ASLEEP, *steps),
            _ => (0, 0),
        };
        self.pulse.0.store(since << 2 | kind, Relaxed);
    }

    /// The loop that the hart is in, once it has been round some hundred times with nothing to show for it.
    pub fn trap_loop(&self) -> Option<TrapLoop> {
        let chain = &self.chain;
        let sample = chain.sample.as_ref().filter(|sample| chain.length >= sample.length + STRIDE)?;
        let is_member = |link: &Link| link.latest > sample.trap.steps;
        let first_member = chain.links.iter().position(is_member)?;
        let links = chain.leading_to(first_member).to_vec();
        let round = links.iter().map(Link::period).max().unwrap_or(0);
        let goes_on = self.core.state.steps.wrapping_sub(chain.latest) <= 2 * round + NESTING_STEPS;
        let start = links.iter().position(is_member)?;
        goes_on.then_some(TrapLoop { links, start, is_endless: chain.endless })
    }

    /// The trap whose handler the hart has not returned from, after any traps that led to it.
    pub fn open_traps(&self) -> &[Link] {
        let chain = &self.chain;
        match chain.links().iter().rposition(|link| link.latest == chain.latest) {
            Some(last) if chain.barren_until == OPEN && last + 1 == chain.links().len() => chain.leading_to(last),
            _ => &[],
        }
    }
}
