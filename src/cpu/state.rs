//! All of a hart that a guest can observe, as plain data.

use std::fmt;

use bytemuck::Zeroable;
use serde::{Deserialize, Serialize};

use super::pmp;
use crate::bus::PhysAddr;
use crate::isa::{Extension, Extensions, Operand, X};

/// Fields of `mstatus`.
pub mod status {
    pub const SIE: u64 = 1 << 1;
    pub const MIE: u64 = 1 << 3;
    pub const SPIE: u64 = 1 << 5;
    pub const MPIE: u64 = 1 << 7;
    pub const SPP: u64 = 1 << 8;
    pub const MPP: u64 = 3 << 11;
    /// All set is Dirty, all clear is Off.
    pub const FS: u64 = 3 << 13;
    pub const MPRV: u64 = 1 << 17;
    pub const SUM: u64 = 1 << 18;
    pub const MXR: u64 = 1 << 19;
    pub const TVM: u64 = 1 << 20;
    pub const TW: u64 = 1 << 21;
    pub const TSR: u64 = 1 << 22;
    pub const UXL_64: u64 = 2 << 32;
    pub const SXL_64: u64 = 2 << 34;
    pub const SD: u64 = 1 << 63;

    pub const S_WRITABLE: u64 = SIE | SPIE | SPP | FS | SUM | MXR;
    pub const S_VISIBLE: u64 = S_WRITABLE | UXL_64 | SD;
    pub const M_WRITABLE: u64 = S_WRITABLE | MIE | MPIE | MPP | MPRV | TVM | TW | TSR;
}

/// Bits of `mip` and `mie`.
pub mod interrupt {
    pub const SSI: u64 = 1 << 1;
    pub const MSI: u64 = 1 << 3;
    pub const STI: u64 = 1 << 5;
    pub const MTI: u64 = 1 << 7;
    pub const SEI: u64 = 1 << 9;
    pub const MEI: u64 = 1 << 11;

    pub const SUPERVISOR: u64 = SSI | STI | SEI;
    pub const ALL: u64 = SUPERVISOR | MSI | MTI | MEI;
}

/// Fields of `menvcfg` and `senvcfg`.
pub mod envcfg {
    pub const FIOM: u64 = 1;
    pub const CBIE: u64 = 3 << 4;
    pub const CBCFE: u64 = 1 << 6;
    pub const CBZE: u64 = 1 << 7;
    pub const ADUE: u64 = 1 << 61;
    pub const PBMTE: u64 = 1 << 62;
    pub const STCE: u64 = 1 << 63;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Zeroable, Serialize, Deserialize)]
#[repr(u8)]
pub enum Privilege {
    User = 0,
    Supervisor = 1,
    Machine = 3,
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::User => "U-mode",
            Self::Supervisor => "S-mode",
            Self::Machine => "M-mode",
        })
    }
}

/// What decides which memory is accessible. Each mode has its own TLBs and compiled code, so a switch flushes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    User,
    Supervisor,
    /// S-mode with `mstatus.SUM` set.
    SupervisorSum,
    Machine,
}

impl Mode {
    pub const ALL: [Self; 4] = [Self::User, Self::Supervisor, Self::SupervisorSum, Self::Machine];

    pub const fn privilege(self) -> Privilege {
        match self {
            Self::User => Privilege::User,
            Self::Supervisor | Self::SupervisorSum => Privilege::Supervisor,
            Self::Machine => Privilege::Machine,
        }
    }
}

/// The CSRs that M-mode and S-mode each have for handling traps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct TrapRegisters {
    pub tvec: u64,
    pub scratch: u64,
    pub epc: u64,
    pub cause: u64,
    pub tval: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct State {
    pub x: [u64; 32],
    pub f: [u64; 32],
    pub pc: u64,
    /// Instructions begun: those that retired and those that trapped.
    pub steps: u64,
    /// The reserved virtual address with all bits inverted. Zero is none, since no `lr` can reserve an odd address.
    /// A doubtful reservation lacks the bit [`FIRM`](super::reservation::FIRM).
    pub reservation: u64,
    /// What the last `lr` read, sign-extended.
    pub reserved_value: u64,
    pub mstatus: u64,
    pub fflags: u8,
    pub frm: u8,
    pub privilege: Privilege,
    /// Whether the hart is asleep after a `wfi`.
    pub waiting: bool,
    pub supervisor: TrapRegisters,
    pub machine: TrapRegisters,
    pub mie: u64,
    /// The bits of `mip` that software writes.
    pub mip: u64,
    pub medeleg: u64,
    pub mideleg: u64,
    pub satp: u64,
    pub stimecmp: u64,
    pub menvcfg: u64,
    pub senvcfg: u64,
    pub mcounteren: u64,
    pub scounteren: u64,
    pub mcountinhibit: u64,
    /// A counter's value while it is inhibited, and else its distance from `steps`.
    pub mcycle: u64,
    pub minstret: u64,
    pub pmpcfg: [u8; pmp::ENTRIES],
    pub pmpaddr: [u64; pmp::ENTRIES],
}

impl State {
    /// `steps` goes on through a reset, while the counters that the guest sees start again.
    pub fn at_reset(entry: PhysAddr, extensions: Extensions, steps: u64) -> Self {
        let with = |extension, bits| if extensions.has(extension) { bits } else { 0 };
        let without = |extension, bits| if extensions.has(extension) { 0 } else { bits };
        Self {
            steps,
            mcycle: steps.wrapping_neg(),
            minstret: steps.wrapping_neg(),
            pc: entry.0,
            privilege: Privilege::Machine,
            mstatus: with(Extension::U, status::UXL_64)
                | with(Extension::S, status::SXL_64)
                | without(Extension::U, status::MPP),
            // As in QEMU: kernels that never set the A and D bits rely on it.
            menvcfg: with(Extension::Svadu, without(Extension::Svade, envcfg::ADUE))
                | with(Extension::Svpbmt, envcfg::PBMTE),
            // Without S-mode these cannot be reached, and withhold nothing from U-mode.
            senvcfg: without(Extension::S, !0),
            scounteren: without(Extension::S, !0),
            stimecmp: u64::MAX,
            ..Self::zeroed()
        }
    }

    /// Whether the engines can rely on a state from outside, as they do on one that instructions have led to.
    pub fn is_valid(&self) -> bool {
        let fields_fit = self.fflags < 32 && self.frm < 8 && self.pmpaddr.iter().all(|address| address >> 54 == 0);
        fields_fit
            && self.x[0] == 0
            && self.pc.is_multiple_of(2)
            && self.steps < 1 << 57
            && matches!(self.satp >> 60, 0 | 8..=10)
    }

    #[inline(always)]
    pub fn x(&self, register: X) -> u64 {
        self.x[register.index()]
    }

    #[inline(always)]
    pub fn set_x(&mut self, register: X, value: u64) {
        self.x[register.index()] = value;
        self.x[0] = 0;
    }

    #[inline(always)]
    pub fn operand(&self, operand: Operand) -> u64 {
        match operand {
            Operand::Reg(register) => self.x(register),
            Operand::Imm(value) => value as u64,
        }
    }

    pub fn status(&self, field: u64) -> bool {
        self.mstatus & field != 0
    }

    /// Sets the fields of `mstatus` in `mask` from `value`, and keeps the summary bit true.
    pub fn set_status(&mut self, mask: u64, value: u64) {
        let fields = (self.mstatus & !mask | value & mask) & !status::SD;
        self.mstatus = fields | if fields & status::FS == status::FS { status::SD } else { 0 };
    }

    /// `mtvec` or `stvec`.
    #[inline(always)]
    pub fn tvec(&self, privilege: Privilege) -> u64 {
        if privilege == Privilege::Machine { self.machine.tvec } else { self.supervisor.tvec }
    }

    /// Whether the code that runs has left its own mode's interrupts on.
    pub fn takes_interrupts(&self) -> bool {
        match self.privilege {
            Privilege::Machine => self.status(status::MIE),
            Privilege::Supervisor => self.status(status::SIE),
            Privilege::User => true,
        }
    }

    pub fn previous_privilege(&self) -> Privilege {
        match self.mstatus >> status::MPP.trailing_zeros() & 3 {
            0 => Privilege::User,
            1 => Privilege::Supervisor,
            _ => Privilege::Machine,
        }
    }

    /// The mode in which instructions are fetched.
    #[inline]
    pub fn mode(&self) -> Mode {
        self.mode_of(self.privilege)
    }

    /// The mode in which loads and stores are made.
    #[inline]
    pub fn data_mode(&self) -> Mode {
        let borrowed = self.privilege == Privilege::Machine && self.status(status::MPRV);
        self.mode_of(if borrowed { self.previous_privilege() } else { self.privilege })
    }

    #[inline]
    fn mode_of(&self, privilege: Privilege) -> Mode {
        match privilege {
            Privilege::User => Mode::User,
            Privilege::Supervisor if self.status(status::SUM) => Mode::SupervisorSum,
            Privilege::Supervisor => Mode::Supervisor,
            Privilege::Machine => Mode::Machine,
        }
    }

    /// Whether the hart may do what M-mode can take away from S-mode with the `mstatus` bit `trap`.
    pub fn supervises(&self, trap: u64) -> bool {
        self.privilege == Privilege::Machine || self.privilege == Privilege::Supervisor && !self.status(trap)
    }

    /// Whether `menvcfg` and `senvcfg` grant `field` to the current privilege.
    pub fn environment_allows(&self, field: u64) -> bool {
        match self.privilege {
            Privilege::Machine => true,
            Privilege::Supervisor => self.menvcfg & field != 0,
            Privilege::User => self.menvcfg & field != 0 && self.senvcfg & field != 0,
        }
    }
}
