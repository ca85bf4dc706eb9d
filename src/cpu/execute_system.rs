//! The operations that act on the hart itself.

use std::sync::atomic::{Ordering, fence};

use super::{Access, Cause, Exception, Hart, Privilege, Stop, envcfg, status};
use crate::bus::VirtAddr;
use crate::isa::{Extension, System, X};

impl Hart {
    pub(super) fn execute_system(&mut self, op: System, next: u64) -> Result<u64, Exception> {
        self.attention = true;
        let state = &mut self.core.state;
        let machine = state.privilege == Privilege::Machine;
        match op {
            System::Ecall => {
                let cause = match state.privilege {
                    Privilege::User => Cause::UserEcall,
                    Privilege::Supervisor => Cause::SupervisorEcall,
                    Privilege::Machine => Cause::MachineEcall,
                };
                if cause != Cause::SupervisorEcall || !self.platform.builtin_sbi {
                    return Err(Exception { cause, tval: 0 });
                }
                state.reservation = 0;
                self.stop = Some(Stop::Sbi);
            }
            System::Ebreak => {
                let pc = state.pc;
                if !self.is_semihosting_call() {
                    return Err(Exception { cause: Cause::Breakpoint, tval: pc });
                }
                self.stop = Some(Stop::Semihosting);
            }
            System::Mret => {
                Exception::require(machine)?;
                return Ok(self.leave_trap(Privilege::Machine));
            }
            System::Sret => {
                Exception::require(state.supervises(status::TSR))?;
                return Ok(self.leave_trap(Privilege::Supervisor));
            }
            System::Wfi => {
                let next_below_machine = !self.platform.extensions.has(Extension::S) && !state.status(status::TW);
                Exception::require(state.supervises(status::TW) || next_below_machine)?;
                state.waiting = true;
            }
            System::Pause { unbounded } => {
                Exception::require(machine || !unbounded || !state.status(status::TW))?;
                self.stop = Some(Stop::Spin);
            }
            // Writes to code are tracked, so it is enough that the hart now serves its requests.
            System::FenceI => fence(Ordering::SeqCst),
            System::SfenceVma { address, asid } => {
                Exception::require(state.supervises(status::TVM))?;
                let [address, asid] = [address, asid].map(|register| (register != X::ZERO).then(|| state.x(register)));
                self.fence_translations(address.map(VirtAddr), asid.map(|asid| asid as u16));
            }
            System::OrderInvalidations => Exception::require(state.privilege != Privilege::User)?,
            System::AlignedJump { link, base, offset } => {
                let target = state.x(base).wrapping_add(offset as u64) & !1;
                Access::Fetch.require_aligned(VirtAddr(target), 4)?;
                state.set_x(link, next);
                return Ok(target);
            }
            System::MisalignedBranch { condition, a, b, offset } => {
                if condition.holds(state.x(a), state.x(b)) {
                    return Err(Exception {
                        cause: Cause::FetchMisaligned,
                        tval: state.pc.wrapping_add(offset as u64),
                    });
                }
            }
            System::ManageBlock { base, invalidate } => {
                Exception::require(state.environment_allows(if invalidate { envcfg::CBIE } else { envcfg::CBCFE }))?;
                self.manage_block(self.address(base, 0))?;
            }
        }
        Ok(next)
    }

    /// Whether the `ebreak` at `pc` lies between `slli zero, zero, 31` and `srai zero, zero, 7`, where that counts.
    fn is_semihosting_call(&self) -> bool {
        let (state, mut words) = (&self.core.state, [[0; 4]; 3]);
        self.semihosting.is_some_and(|lowest| state.privilege >= lowest) && {
            self.space().read(VirtAddr(state.pc.wrapping_sub(4)), words.as_flattened_mut());
            words.map(u32::from_le_bytes) == [0x01f0_1013, 0x0010_0073, 0x4070_5013]
        }
    }

    /// Loads a doubleword on behalf of the `ecall` that has just stopped the hart, which takes any exception.
    pub fn load_for_ecall(&mut self, address: VirtAddr) -> Option<u64> {
        let fault = |hart: &mut Self, exception| {
            hart.core.state.pc = hart.core.state.pc.wrapping_sub(4);
            hart.take_exception(exception);
        };
        self.unwatched(|hart| hart.load(address, 8)).map_err(|exception| fault(self, exception)).ok()
    }
}
