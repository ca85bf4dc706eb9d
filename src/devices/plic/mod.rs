//! The platform-level interrupt controller. Context `2 * n` is hart n's M-mode, and `2 * n + 1` its S-mode.
//!
//! By the specification, a source that is still high at completion is pending again. Kernels written against QEMU leave
//! sources high for ever, so here it must also have had a new event since the claim (see [`IrqLine::set`]).
//!
//! Devices take this lock while they hold their own. Under it, nothing but a [`HartLine`] is touched.

use std::sync::Arc;

use anyhow::ensure;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::bus::{AccessFault, Device, HartLine, Interrupt, IrqLine};
use crate::guest_error;
use crate::state::{self, Loader, Saver, Stateful, Value};

const PENDING: u64 = 0x1000;
const ENABLE: u64 = 0x2000;
const ENABLE_STRIDE: u64 = 0x80;
const CONTEXT: u64 = 0x20_0000;
const CONTEXT_STRIDE: u64 = 0x1000;
const PRIORITY_MASK: u8 = 7;

/// One bit for each source. Source 0 does not exist.
type Sources = u128;
const ALL_SOURCES: Sources = (1 << (Plic::SOURCES + 1)) - 2;
const WORDS: u64 = (Plic::SOURCES as u64 + 1).div_ceil(32);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Context {
    enabled: Sources,
    threshold: u8,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct State {
    priorities: Vec<u8>,
    pending: Sources,
    claimed: Sources,
    /// Claimed sources that have had an event since, and are still high.
    deferred: Sources,
    contexts: Vec<Context>,
}

enum Register {
    Priority { source: usize },
    Pending { shift: u64 },
    Enable { context: usize, shift: u64 },
    Threshold { context: usize },
    Claim { context: usize },
    Reserved,
}

pub struct Plic {
    state: State,
    harts: Vec<Arc<HartLine>>,
}

impl State {
    fn new(harts: usize) -> Self {
        let priorities = vec![0; Plic::SOURCES as usize + 1];
        Self { priorities, contexts: vec![Context::default(); 2 * harts], ..Self::default() }
    }

    /// The source that a claim would return: the lowest with the highest priority, whatever the threshold is.
    fn best(&self, context: &Context) -> usize {
        let (mut candidates, mut best, mut priority) = (self.pending & context.enabled, 0, 0);
        while candidates != 0 {
            let source = candidates.trailing_zeros() as usize;
            candidates &= candidates - 1;
            if self.priorities[source] > priority {
                (best, priority) = (source, self.priorities[source]);
            }
        }
        best
    }
}

impl Plic {
    pub const SIZE: u64 = 0x60_0000;
    /// Sources are numbered from 1 to this.
    pub const SOURCES: u32 = 95;

    pub fn new(harts: Vec<Arc<HartLine>>) -> Self {
        Self { state: State::new(harts.len()), harts }
    }

    /// The wire into one source.
    ///
    /// # Panics
    /// If there is no such source, which is a mistake in the board.
    pub fn line(plic: &Arc<Mutex<Self>>, source: u32) -> IrqLine {
        assert!((1..=Self::SOURCES).contains(&source), "the PLIC has no source {source}");
        let plic = plic.clone();
        IrqLine::new(move |level| plic.lock().drive(1 << source, level))
    }

    /// Each source that a context enables, and what keeps it from interrupting, if anything does.
    pub fn enabled_sources(&self, context: usize) -> Vec<(u32, Option<&'static str>)> {
        let (state, Context { enabled, threshold }) = (&self.state, &self.state.contexts[context]);
        let obstacle = |source: u32| match state.claimed >> source & 1 {
            _ if state.priorities[source as usize] <= *threshold => Some("has no priority above the threshold"),
            0 => None,
            _ => Some("was claimed and never completed"),
        };
        (1..=Self::SOURCES).filter(|source| enabled >> source & 1 != 0).map(|it| (it, obstacle(it))).collect()
    }

    fn drive(&mut self, source: Sources, level: bool) {
        let state = &mut self.state;
        if !level {
            state.deferred &= !source;
        } else if state.claimed & source != 0 {
            state.deferred |= source;
        } else if state.pending & source == 0 {
            state.pending |= source;
            self.update(source);
        }
    }

    fn claim(&mut self, context: usize) -> usize {
        let source = self.state.best(&self.state.contexts[context]);
        let bit = 1 << source & ALL_SOURCES;
        self.state.pending &= !bit;
        self.state.claimed |= bit;
        self.update(bit);
        source
    }

    /// As in QEMU, the source need not be enabled for the context that completes it.
    fn complete(&mut self, source: Sources) {
        self.state.claimed &= !source;
        if self.state.deferred & source != 0 {
            self.state.deferred &= !source;
            self.drive(source, true);
        }
    }

    /// Drives the line of each context that a change to these sources can affect.
    fn update(&self, sources: Sources) {
        let contexts = self.state.contexts.iter().enumerate();
        contexts
            .filter(|(_, context)| context.enabled & sources != 0)
            .for_each(|(index, _)| self.update_context(index));
    }

    fn update_context(&self, context: usize) {
        let interrupt = [Interrupt::MachineExternal, Interrupt::SupervisorExternal][context % 2];
        let (hart, context) = (&self.harts[context / 2], &self.state.contexts[context]);
        let best = self.state.best(context);
        hart.set(interrupt, best != 0 && self.state.priorities[best] > context.threshold);
    }

    fn decode(&self, offset: u64, size: usize) -> Result<Register, AccessFault> {
        if size != 4 || !offset.is_multiple_of(4) {
            return Err(AccessFault);
        }
        let locate = |base: u64, stride: u64| (((offset - base) / stride) as usize, offset % stride / 4);
        let contexts = self.state.contexts.len();
        let register = match offset {
            ..PENDING if offset / 4 <= Self::SOURCES.into() => Some(Register::Priority { source: offset as usize / 4 }),
            PENDING..ENABLE if offset < PENDING + 4 * WORDS => {
                Some(Register::Pending { shift: 8 * (offset - PENDING) })
            }
            ENABLE..CONTEXT => match locate(ENABLE, ENABLE_STRIDE) {
                (context, word @ ..WORDS) if context < contexts => Some(Register::Enable { context, shift: 32 * word }),
                _ => None,
            },
            CONTEXT.. => match locate(CONTEXT, CONTEXT_STRIDE) {
                (context, 0) if context < contexts => Some(Register::Threshold { context }),
                (context, 1) if context < contexts => Some(Register::Claim { context }),
                _ => None,
            },
            _ => None,
        };
        Ok(register.unwrap_or_else(|| {
            guest_error!("plic: no register at {offset:#x} with {} harts", self.harts.len());
            Register::Reserved
        }))
    }
}

impl Device for Plic {
    fn read(&mut self, offset: u64, size: usize) -> Result<u64, AccessFault> {
        let value = match self.decode(offset, size)? {
            Register::Priority { source } => self.state.priorities[source].into(),
            Register::Pending { shift } => (self.state.pending >> shift) as u32,
            Register::Enable { context, shift } => (self.state.contexts[context].enabled >> shift) as u32,
            Register::Threshold { context } => self.state.contexts[context].threshold.into(),
            Register::Claim { context } => self.claim(context) as u32,
            Register::Reserved => 0,
        };
        Ok(value.into())
    }

    fn write(&mut self, offset: u64, size: usize, value: u64) -> Result<(), AccessFault> {
        match self.decode(offset, size)? {
            Register::Priority { source: 0 } | Register::Reserved => {}
            Register::Priority { source } => {
                self.state.priorities[source] = value as u8 & PRIORITY_MASK;
                self.update(1 << source);
            }
            Register::Pending { .. } => guest_error!("plic: the pending bits are read-only"),
            Register::Enable { context, shift } => {
                let enabled = &mut self.state.contexts[context].enabled;
                *enabled = (*enabled & !(0xffff_ffff << shift) | Sources::from(value) << shift) & ALL_SOURCES;
                self.update_context(context);
            }
            Register::Threshold { context } => {
                self.state.contexts[context].threshold = value as u8 & PRIORITY_MASK;
                self.update_context(context);
            }
            Register::Claim { .. } if value <= Self::SOURCES.into() => self.complete(1 << value),
            Register::Claim { .. } => guest_error!("plic: completion of source {value}, which does not exist"),
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.state = State::new(self.harts.len());
        (0..self.state.contexts.len()).for_each(|context| self.update_context(context));
    }
}

impl Stateful for Plic {
    fn save(&mut self, _: &mut Saver) -> anyhow::Result<Value> {
        state::encode(&self.state)
    }

    fn restore(&mut self, value: &Value, _: &Loader) -> anyhow::Result<()> {
        let state: State = state::decode(value)?;
        let sources = state.contexts.iter().fold(state.pending | state.deferred, |all, context| all | context.enabled);
        ensure!(state.contexts.len() == self.state.contexts.len(), "it is for another number of harts");
        ensure!(
            state.priorities.len() == self.state.priorities.len() && sources & !ALL_SOURCES == 0,
            "it has other sources"
        );
        self.state = state;
        (0..self.state.contexts.len()).for_each(|context| self.update_context(context));
        Ok(())
    }
}

#[cfg(test)]
mod tests;
