//! A hart: its state, CSRs, traps, memory management and the interpreter.

mod chain;
pub mod csr;
mod debug;
mod execute;
mod execute_float;
mod execute_system;
mod fetch;
mod kept;
mod log;
mod memory;
mod pace;
mod pmp;
mod register;
pub mod reservation;
mod run;
mod space;
mod state;
pub mod tlb;
mod trap;
mod walk;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytemuck::Zeroable;
pub use chain::{Link, Progress, Pulse, TrapLoop};
pub use debug::{Hit, Trap, TrapSet, Triggers, Watchpoint};
pub use kept::Translations;
pub use memory::Access;
pub use pace::Pace;
pub use pmp::PmpEntry;
pub use register::Register;
pub use run::{SLICE, Stop};
pub use space::{AddressSpace, PageEntry};
pub use state::{Mode, Privilege, State, envcfg, interrupt, status};
pub use trap::{Cause, Exception};

use crate::bus::{AddressMap, HartLine, PhysAddr, Ram, Timebase};
use crate::host::memory::Zeroed;
use crate::isa::{Decoder, Extensions};

/// What all harts of a machine share.
#[derive(Clone)]
pub struct Platform {
    pub ram: Arc<Ram>,
    pub map: Arc<AddressMap>,
    pub timebase: Arc<Timebase>,
    pub lines: Arc<[Arc<HartLine>]>,
    pub extensions: Extensions,
    pub decoder: Arc<Decoder>,
    /// Whether the host answers `ecall` from S-mode, in place of M-mode firmware.
    pub builtin_sbi: bool,
    /// Present if several harts run at the same time. It is set during a hart's solo: see [`reservation`].
    pub soloist: Option<Arc<AtomicBool>>,
}

impl Platform {
    /// The lines of the harts in a bit mask.
    pub fn lines_in(&self, harts: u64) -> impl Iterator<Item = &HartLine> {
        self.lines.iter().enumerate().filter(move |(id, _)| harts >> id & 1 != 0).map(|(_, line)| &**line)
    }
}

/// The size of [`Core::annex`], in words. The compiler also relies on where it puts the state.
pub const ANNEX_WORDS: usize = (1 << 18) + 498;

/// All that compiled code touches, in one piece, so that one host register reaches it.
#[derive(Zeroable)]
#[repr(C)]
pub struct Core {
    /// Room for the compiler's own tables.
    pub annex: [u64; ANNEX_WORDS],
    pub state: State,
    /// See [`reservation`].
    pub solos_wanted: u8,
    pub tlb: tlb::Tlb,
}

crate::counters! {
    /// How much of each kind of work a hart has done.
    Counters {
        interpreted,
        traps,
        tlb_fills,
        page_flushes,
        local_flushes,
        full_flushes,
        write_revocations,
        device_accesses,
    }
}

pub struct Hart {
    pub core: Zeroed<Core>,
    pub counters: Counters,
    /// Set during the hart's turn in deterministic mode.
    pub pace: Option<Pace>,
    /// The lowest privilege whose semihosting calls stop the hart, if any does.
    pub semihosting: Option<Privilege>,
    id: usize,
    platform: Platform,
    line: Arc<HartLine>,
    pmp: pmp::Regions,
    walks: walk::Cache,
    /// None until the first instruction, and while the interpreter has it.
    decoded: Option<fetch::DecodeCache>,
    /// The pages of RAM that this hart may write without telling anyone.
    held: Vec<u32>,
    /// The last reading of `mtime`. Timer interrupts are pending by this, not by the clock.
    now: u64,
    /// Set by an instruction after which the hart must look at its requests and interrupts.
    attention: bool,
    stop: Option<Stop>,
    solo: reservation::Solo,
    debug: debug::Debug,
    chain: chain::Chain,
    pulse: Pulse,
}

impl Hart {
    /// A hart that has yet to be [`reset`](Self::reset).
    pub fn new(id: usize, platform: Platform) -> io::Result<Self> {
        let mut core = Zeroed::<Core>::new()?;
        core.tlb.init();
        Ok(Self {
            core,
            counters: Counters::default(),
            pace: None,
            semihosting: None,
            id,
            line: platform.lines[id].clone(),
            platform,
            pmp: pmp::Regions::default(),
            walks: walk::Cache::default(),
            decoded: None,
            held: Vec::new(),
            now: 0,
            attention: false,
            stop: None,
            solo: reservation::Solo::Off,
            debug: debug::Debug::default(),
            chain: chain::Chain::default(),
            pulse: Pulse::default(),
        })
    }

    pub fn id(&self) -> usize {
        self.id
    }

    pub fn platform(&self) -> &Platform {
        &self.platform
    }

    pub fn line(&self) -> &HartLine {
        &self.line
    }

    /// Puts the hart in M-mode at `entry`, as at power-on.
    pub fn reset(&mut self, entry: PhysAddr) {
        self.restore(State::at_reset(entry, self.platform.extensions, self.core.state.steps));
    }

    /// Replaces the state, and drops all that was derived from the old one.
    pub fn restore(&mut self, state: State) {
        let old = std::mem::replace(&mut self.core.state, state);
        self.enter_space(old.satp);
        self.stop = None;
        self.chain = chain::Chain::default();
        self.show_progress();
        self.pmp_changed();
        self.read_clock();
    }
}
