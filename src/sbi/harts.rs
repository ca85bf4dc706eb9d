//! The hart state management extension, and the M-mode state in which a hart enters the kernel.

use serde::{Deserialize, Serialize};

use super::{A0, Arguments, Error, Reply, Sbi};
use crate::bus::PhysAddr;
use crate::cpu::{Cause, Hart, Privilege, csr, envcfg, interrupt, status};
use crate::isa::Extension;

const RETENTIVE_SUSPEND: u32 = 0;
const NON_RETENTIVE_SUSPEND: u32 = 1 << 31;
/// Readable, writable and executable, over a naturally aligned range.
const PMP_ALL: u64 = 0x1f;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Started,
    Stopped,
    StartPending {
        entry: PhysAddr,
        opaque: u64,
    },
    /// `sie` is the kernel's `sstatus.SIE`.
    Suspended {
        sie: u64,
    },
}

impl Sbi {
    /// None if the call does not return to its caller.
    pub(super) fn hart_state(&self, hart: &mut Hart, function: u64, arguments: Arguments) -> Option<Reply> {
        let [first, entry, opaque, ..] = arguments;
        let (target, entry) = (first as usize, PhysAddr(entry));
        let aligned = entry.0.is_multiple_of(hart.platform().extensions.instruction_alignment());
        let runnable = aligned && hart.platform().ram.offset_of(entry, 2).is_ok();
        Some(match function {
            0 => match self.harts.lock().get_mut(target) {
                None => Err(Error::InvalidParameter),
                Some(_) if !runnable => Err(Error::InvalidAddress),
                Some(status @ Status::Stopped) => {
                    *status = Status::StartPending { entry, opaque };
                    hart.platform().lines[target].wake();
                    Ok(0)
                }
                Some(_) => Err(Error::AlreadyAvailable),
            },
            1 => {
                self.stop(hart);
                return None;
            }
            2 => self.harts.lock().get(target).ok_or(Error::InvalidParameter).map(|status| match status {
                Status::Started => 0,
                Status::Stopped => 1,
                Status::StartPending { .. } => 2,
                Status::Suspended { .. } => 4,
            }),
            3 => match first as u32 {
                NON_RETENTIVE_SUSPEND if !runnable => Err(Error::InvalidAddress),
                RETENTIVE_SUSPEND | NON_RETENTIVE_SUSPEND if self.suspend_or_resume(hart) => return None,
                RETENTIVE_SUSPEND => Ok(0),
                NON_RETENTIVE_SUSPEND => {
                    enter_kernel(hart, entry, opaque);
                    return None;
                }
                _ => Err(Error::InvalidParameter),
            },
            _ => Err(Error::NotSupported),
        })
    }

    /// A suspended hart sleeps just before its `ecall` with interrupts off, so it makes the call again when it wakes.
    /// Returns whether the hart is now suspended.
    fn suspend_or_resume(&self, hart: &mut Hart) -> bool {
        let now = &mut self.harts.lock()[hart.id()];
        let state = &mut hart.core.state;
        if let Status::Suspended { sie } = *now {
            *now = Status::Started;
            state.set_status(status::SIE, sie);
        } else {
            *now = Status::Suspended { sie: state.mstatus & status::SIE };
            state.set_status(status::SIE, 0);
            (state.pc, state.waiting) = (state.pc.wrapping_sub(4), true);
        }
        state.waiting
    }

    /// A stopped hart sleeps with no interrupt enabled.
    pub(super) fn stop(&self, hart: &mut Hart) {
        hart.reset(PhysAddr(0));
        hart.core.state.waiting = true;
        self.harts.lock()[hart.id()] = Status::Stopped;
    }

    pub fn is_starting(&self, hart: usize) -> bool {
        matches!(self.harts.lock()[hart], Status::StartPending { .. })
    }

    /// Starts an idle hart, if another has asked for that.
    pub fn start_if_asked(&self, hart: &mut Hart) -> bool {
        let status = &mut self.harts.lock()[hart.id()];
        let Status::StartPending { entry, opaque } = *status else { return false };
        *status = Status::Started;
        hart.reset(entry);
        hart.write_csr(csr::PMPADDR0, !0);
        hart.write_csr(csr::PMPCFG0, PMP_ALL);
        hart.write_csr(csr::MEDELEG, !(1 << Cause::SupervisorEcall as u32));
        // A kernel that is offered Svade expects its faults.
        let withheld = if hart.platform().extensions.has(Extension::Svade) { envcfg::ADUE } else { 0 };
        hart.write_csr(csr::MENVCFG, !(envcfg::FIOM | withheld));
        let state = &mut hart.core.state;
        // `set_timer` uses the same comparator, whether or not the kernel is offered Sstc.
        state.menvcfg |= envcfg::STCE;
        (state.mideleg, state.mcounteren, state.scounteren) = (interrupt::SUPERVISOR, 0xffff_ffff, 7);
        state.supervisor.tvec = entry.0 & !3;
        hart.write_csr(csr::MSTATUS, status::FS);
        enter_kernel(hart, entry, opaque);
        true
    }
}

fn enter_kernel(hart: &mut Hart, entry: PhysAddr, opaque: u64) {
    hart.write_csr(csr::SATP, 0);
    let id = hart.id() as u64;
    let state = &mut hart.core.state;
    state.set_status(status::SIE, 0);
    (state.pc, state.privilege, state.x[A0], state.x[A0 + 1]) = (entry.0, Privilege::Supervisor, id, opaque);
}
