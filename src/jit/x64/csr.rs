//! The CSRs that kernels and C libraries use all the time.

use std::mem::offset_of;

use super::abi::{self, frame, state};
use super::asm::{Arith, Cc, RAX, RCX, RDX, RSP, Transfer, Unary};
use super::emit::Emitter;
use super::frame::FloatLevel;
use super::thunks::jump_cache;
use crate::cpu::csr::{self, FFLAGS, FRM, Plain, SSTATUS};
use crate::cpu::{Core, Mode, Privilege, status};
use crate::isa::Width::{Byte, Double, Word};
use crate::isa::{CsrOp, Extension, Extensions, Operand, X};

pub fn compiles(op: CsrOp, src: Operand, number: u16, mode: Mode, extensions: Extensions) -> bool {
    match number {
        SSTATUS => mode.privilege() == Privilege::Supervisor && extensions.has(Extension::F),
        FFLAGS => true,
        FRM => !op.writes(src),
        _ => csr::plain(number, mode.privilege(), extensions).is_some(),
    }
}

impl Emitter<'_> {
    pub(super) fn csr(&mut self, op: CsrOp, rd: X, src: Operand, number: u16, end: i32) {
        match (number, csr::plain(number, self.target.mode.privilege(), self.target.extensions)) {
            (_, Some(plain)) => self.plain_csr(op, rd, src, plain),
            (SSTATUS, _) => self.sstatus(op, rd, src, end),
            (FFLAGS, _) => self.fflags(op, rd, src),
            _ => {
                self.asm.test_imm(Word, state!(mstatus), status::FS as i32);
                self.step_if(Cc::Equal);
                self.asm.extend(Byte, false, RAX, state!(frm));
                self.write(rd, RAX);
            }
        }
    }

    /// Puts in `RCX` what the instruction makes of the old value in `RAX`.
    fn modify(&mut self, op: CsrOp, src: Operand) {
        let operand = self.operand_register(src);
        if op == CsrOp::Clear {
            return self.asm.andn(Double, RCX, operand, RAX);
        }
        if operand != RCX {
            self.asm.mov(Double, RCX, operand);
        }
        if op == CsrOp::Set {
            self.asm.arith(Arith::Or, Double, RCX, RAX);
        }
    }

    fn plain_csr(&mut self, op: CsrOp, rd: X, src: Operand, Plain { offset, writable }: Plain) {
        let field = abi::core(offset_of!(Core, state) + offset);
        self.asm.mov(Double, RAX, field);
        if op.writes(src) {
            self.modify(op, src);
            if writable != !0 {
                self.asm.mov_imm(RDX, writable);
                self.asm.arith(Arith::And, Double, RCX, RDX);
            }
            self.asm.store(Double, field, RCX);
        }
        self.write(rd, RAX);
    }

    fn fflags(&mut self, op: CsrOp, rd: X, src: Operand) {
        self.require_floats(FloatLevel::Live);
        self.asm.stmxcsr(frame!(mxcsr));
        self.asm.mov(Word, RAX, frame!(mxcsr));
        self.asm.arith_imm(Arith::And, Word, RAX, 63);
        self.asm.extend(Byte, false, RAX, frame!(guest_flags).indexed(RAX, 0));
        if op.writes(src) {
            self.modify(op, src);
            self.asm.arith_imm(Arith::And, Word, RCX, 31);
            self.asm.arith(Arith::Cmp, Word, RCX, RAX);
            self.detour(Cc::NotEqual, |this| {
                this.asm.extend(Byte, false, RCX, frame!(host_flags).indexed(RCX, 0));
                this.asm.arith(Arith::Or, Word, RCX, frame!(mxcsr_control));
                this.asm.store(Word, frame!(mxcsr), RCX);
                this.asm.ldmxcsr(frame!(mxcsr));
            });
        }
        self.write(rd, RAX);
    }

    fn sstatus(&mut self, op: CsrOp, rd: X, src: Operand, end: i32) {
        self.asm.mov(Double, RAX, state!(mstatus));
        if op.writes(src) {
            // `RCX` gets the bits that change.
            self.modify(op, src);
            self.asm.arith(Arith::Xor, Word, RCX, RAX);
            self.asm.arith_imm(Arith::And, Word, RCX, status::S_WRITABLE as i32);
            self.asm.test(Word, frame!(status_watched), RCX);
            let step = self.step_stub();
            self.detour(Cc::NotEqual, |this| this.watched_status_change(rd, end, step));
            self.asm.arith_to(Arith::Xor, Double, state!(mstatus), RCX);
        }
        self.write_sstatus(rd);
    }

    fn write_sstatus(&mut self, rd: X) {
        if rd != X::ZERO {
            self.asm.mov_imm(RCX, status::S_VISIBLE);
            self.asm.arith(Arith::And, Double, RAX, RCX);
            self.write(rd, RAX);
        }
    }

    /// Goes on only if the change is as good as a plain one. A change of `SUM` goes to the other mode's code.
    fn watched_status_change(&mut self, rd: X, end: i32, step: u32) {
        self.asm.test(Word, frame!(status_blocked), RCX);
        self.asm.transfer(Transfer::If(Cc::NotEqual), step);
        self.asm.mov(Word, RDX, RAX);
        self.asm.arith(Arith::Xor, Word, RDX, RCX);
        self.asm.unary(Unary::Not, Word, RDX);
        self.asm.test_imm(Word, RDX, status::FS as i32);
        self.asm.transfer(Transfer::If(Cc::Equal), step);
        self.asm.test_imm(Word, RCX, status::SUM as i32);
        let same_mode = self.asm.open(Transfer::If(Cc::Equal));

        self.asm.arith_to(Arith::Xor, Double, state!(mstatus), RCX);
        self.write_sstatus(rd);
        let (old, stack) = (self.target.mode, |mode: Mode| frame!(stacks).plus(8 * mode as i32));
        let new = if old == Mode::Supervisor { Mode::SupervisorSum } else { Mode::Supervisor };
        self.asm.store(Double, stack(old), RSP);
        self.asm.mov(Double, RSP, stack(new));
        self.address(RAX, end.into());
        self.pending += 1;
        self.spend_or_leave();
        let guess = jump_cache(self.asm, new);
        self.asm.indirect(Transfer::Jump, guess);
        self.asm.land(same_mode);
    }
}
