//! `lr` and `sc`, with no check on any store.
//!
//! `sc` compares the value that `lr` read, so it misses another hart's stores if they restore that value. No guest can
//! tell as long as it only computes in between, since the `lr` might as well have come after those stores.
//! While harts run in parallel, any other `lr` gives a *doubtful* reservation. Its `sc` fails, and the hart tries
//! again *solo*: with the other harts held until its engine next returns.

use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::fence;

use super::{Access, Exception, Hart};
use crate::bus::{Request, VirtAddr};
use crate::isa::{self, Op, Width};

/// The bit of `State::reservation` that is clear in a doubtful one.
pub const FIRM: u64 = 2;
/// How far an `sc` is looked for. The specification promises success for sequences of this length.
const SEQUENCE_BYTES: usize = 16 * 4;
/// How many solos one doubtful `sc` is worth. The first may end before the next `sc`.
const SOLOS: u8 = 3;

/// A hart's part in this. The guest cannot see it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Solo {
    #[default]
    Off,
    On,
    /// It has just had one, and lets the others run.
    Resting,
}

impl Hart {
    /// Whether the `lr` at `pc` needs a solo for its reservation to be firm.
    pub fn is_doubtful(&self, pc: VirtAddr) -> bool {
        self.platform.soloist.is_some() && {
            let mut code = [0; SEQUENCE_BYTES];
            self.space().read(pc + 4, &mut code);
            let mut rest = &code[..];
            let mut ops = std::iter::from_fn(|| {
                let word = u32::from_le_bytes(*rest.first_chunk()?);
                rest = &rest[isa::length(word) as usize..];
                Some(self.decode(word))
            });
            let first = ops.find(|op| !matches!(op, Op::Alu { .. } | Op::Branch { .. } | Op::Fence { .. }));
            !matches!(first, Some(Op::StoreConditional { .. }))
        }
    }

    pub(super) fn load_reserved(&mut self, address: VirtAddr, width: Width, release: bool) -> Result<u64, Exception> {
        Access::Read.require_aligned(address, width.bytes())?;
        let is_firm = !self.is_doubtful(VirtAddr(self.core.state.pc)) || self.go_solo();
        if release {
            fence(SeqCst);
        }
        let value = width.sign_extend(self.load(address, width.bytes())?);
        fence(Acquire);
        let state = &mut self.core.state;
        (state.reservation, state.reserved_value) = (!address.0 & if is_firm { !0 } else { !FIRM }, value);
        Ok(value)
    }

    /// Returns whether it has stored.
    pub(super) fn store_conditional(&mut self, address: VirtAddr, width: Width, value: u64) -> Result<bool, Exception> {
        let (reservation, expected) = (self.core.state.reservation, width.sign_extend(self.core.state.reserved_value));
        let unchanged = |now| reservation == !address.0 && width.sign_extend(now) == expected;
        let old = self.update(address, width.bytes(), |now| unchanged(now).then_some(value))?;
        self.core.state.reservation = 0;
        if reservation == !address.0 & !FIRM {
            self.core.solos_wanted = SOLOS;
        }
        Ok(unchanged(old))
    }

    /// Holds the other harts, if that is wanted and none of them has done so first. Returns whether they are held.
    fn go_solo(&mut self) -> bool {
        let is_wanted = self.solo == Solo::Off && self.core.solos_wanted > 0;
        if is_wanted && self.platform.soloist.as_ref().is_some_and(|taken| !taken.swap(true, SeqCst)) {
            let others = || self.platform.lines_in(!(1 << self.id));
            others().for_each(|line| line.post(Request::Hold));
            while !others().all(|line| line.is_away()) {
                std::thread::yield_now();
            }
            self.solo = Solo::On;
        }
        self.solo == Solo::On
    }

    /// Must follow each return of an engine.
    #[inline]
    pub fn end_solo(&mut self) {
        if std::mem::take(&mut self.solo) == Solo::On {
            self.core.state.reservation &= !FIRM;
            (self.solo, self.core.solos_wanted) = (Solo::Resting, self.core.solos_wanted - 1);
            self.platform.soloist.iter().for_each(|taken| taken.store(false, SeqCst));
        }
    }

    /// Waits out another hart's solo. The hart must take its requests again afterwards.
    #[cold]
    pub(super) fn hold(&self) {
        self.line.set_away(true);
        while self.solo != Solo::On && self.platform.soloist.as_ref().is_some_and(|taken| taken.load(SeqCst)) {
            std::thread::yield_now();
        }
        self.line.set_away(false);
    }
}
