//! What each operation does.

use std::sync::atomic::{Ordering, fence};

use super::{Exception, Hart, envcfg};
use crate::bus::VirtAddr;
use crate::isa::{Amo, Op, X};

impl Hart {
    /// Carries out the instruction at `pc`, which ends at `next`. Returns where execution goes on.
    /// An exception leaves registers and memory as they were.
    #[inline(always)]
    pub(super) fn execute(&mut self, op: &Op, next: u64) -> Result<u64, Exception> {
        let state = &mut self.core.state;
        let relative = |offset: i32| state.pc.wrapping_add(offset as u64);
        match *op {
            Op::Alu { op, rd, a, b } => state.set_x(rd, op.eval(state.x(a), state.operand(b))),
            Op::AddPc { rd, offset } => state.set_x(rd, relative(offset)),
            Op::Jump { link, offset } => {
                let target = relative(offset);
                return Ok(self.jump(target, link, next));
            }
            Op::JumpReg { link, base, offset } => return Ok(self.jump(self.address(base, offset).0 & !1, link, next)),
            Op::Branch { condition, a, b, offset } => {
                self.attention = true;
                return Ok(if condition.holds(state.x(a), state.x(b)) { relative(offset) } else { next });
            }
            Op::Load { width, signed, rd, base, offset } => {
                let value = self.load(self.address(base, offset), width.bytes())?;
                self.core.state.set_x(rd, if signed { width.sign_extend(value) } else { value });
            }
            Op::Store { width, src, base, offset } => {
                self.store(self.address(base, offset), width.bytes(), self.core.state.x(src))?;
            }
            Op::Illegal => return Err(Exception::ILLEGAL),
            _ => return self.execute_rare(op, next),
        }
        Ok(next)
    }

    #[inline(never)]
    fn execute_rare(&mut self, op: &Op, next: u64) -> Result<u64, Exception> {
        match *op {
            Op::LoadReserved { width, rd, base, release } => {
                let value = self.load_reserved(self.address(base, 0), width, release)?;
                self.core.state.set_x(rd, value);
            }
            Op::StoreConditional { width, rd, base, src } => {
                let stored = self.store_conditional(self.address(base, 0), width, self.core.state.x(src))?;
                self.core.state.set_x(rd, (!stored).into());
            }
            Op::Amo { op, width, rd, base, src } => {
                let operand = width.sign_extend(self.core.state.x(src));
                let old = self.update(self.address(base, 0), width.bytes(), |now| match op {
                    Amo::Swap => Some(operand),
                    Amo::Combine(alu) => Some(alu.eval(width.sign_extend(now), operand)),
                })?;
                self.core.state.set_x(rd, width.sign_extend(old));
            }
            Op::ZeroBlock { base } => {
                Exception::require(self.core.state.environment_allows(envcfg::CBZE))?;
                self.zero_block(self.address(base, 0))?;
            }
            Op::Fence { store_to_load } => fence(if store_to_load { Ordering::SeqCst } else { Ordering::AcqRel }),
            Op::FloatLoad { precision, rd, base, offset } => {
                self.load_float(precision, rd, self.address(base, offset))?;
            }
            Op::FloatStore { precision, src, base, offset } => {
                self.store_float(precision, src, self.address(base, offset))?;
            }
            Op::Float(float) => self.core.state.compute(float)?,
            Op::Csr { op, rd, src, csr } => self.access_csr(op, rd, src, csr)?,
            Op::System(system) => return self.execute_system(system, next),
            _ => unreachable!("{op:?} is not rare"),
        }
        Ok(next)
    }

    #[inline(always)]
    pub(super) fn address(&self, base: X, offset: i32) -> VirtAddr {
        VirtAddr(self.core.state.x(base)) + offset as u64
    }

    #[inline(always)]
    fn jump(&mut self, target: u64, link: X, next: u64) -> u64 {
        self.attention = true;
        self.core.state.set_x(link, next);
        target
    }
}
