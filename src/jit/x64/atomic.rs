//! Atomic memory operations and fences. A hart that runs alone needs no locked instructions for the former.

use std::mem::offset_of;

use super::abi::{self, state};
use super::asm::{Arith, Cc, Mem, RAX, RCX, RDX, RSP, Reg, Transfer, Unary};
use super::emit::Emitter;
use crate::cpu::reservation::FIRM;
use crate::cpu::{Access, Core};
use crate::isa::Width::{self, Byte, Double, Word};
use crate::isa::{Alu, Amo, X};
use crate::jit::exit::Probe;

impl Emitter<'_> {
    pub(super) fn fence(&mut self, store_to_load: bool) {
        // The host keeps every other order by itself.
        if store_to_load {
            self.asm.lock();
            self.asm.arith_imm(Arith::Or, Word, Mem::new(RSP, -8), 0);
        }
    }

    /// Checks the alignment of the address in `base`, and puts its host address in `to`.
    fn atomic_operand(&mut self, to: Reg, width: Width, base: X, access: Access) -> Mem {
        self.copy(RAX, base);
        self.asm.test_imm(Byte, RAX, width as i32 - 1);
        self.step_if(Cc::NotEqual);
        let host = self.probe(RAX, Probe::single(access, width.bytes()));
        self.asm.arith(Arith::Add, Double, RAX, host);
        if to != RAX {
            self.asm.mov(Double, to, RAX);
        }
        Mem::new(to, 0)
    }

    fn lock_if_parallel(&mut self) {
        if self.target.parallel {
            self.asm.lock();
        }
    }

    /// Puts in `RCX` the address in `base` as a reservation.
    fn reservation_for(&mut self, base: X) {
        self.copy(RCX, base);
        self.asm.unary(Unary::Not, Double, RCX);
    }

    pub(super) fn load_reserved(&mut self, width: Width, rd: X, base: X, release: bool, is_doubtful: bool) {
        if is_doubtful {
            self.asm.arith_imm(Arith::Cmp, Byte, abi::core(offset_of!(Core, solos_wanted)), 0);
            self.step_if(Cc::NotEqual);
        }
        let memory = self.atomic_operand(RAX, width, base, Access::Read);
        self.fence(release && self.target.parallel);
        self.reservation_for(base);
        if is_doubtful {
            self.asm.arith_imm(Arith::Xor, Double, RCX, FIRM as i32);
        }
        self.asm.store(Double, state!(reservation), RCX);
        self.asm.extend(width, true, RAX, memory);
        self.asm.store(Double, state!(reserved_value), RAX);
        self.write(rd, RAX);
    }

    pub(super) fn store_conditional(&mut self, width: Width, rd: X, base: X, src: X) {
        let memory = self.atomic_operand(RDX, width, base, Access::Write);
        self.reservation_for(base);
        self.asm.arith(Arith::Xor, Double, RCX, state!(reservation));
        if self.target.parallel {
            self.asm.arith_imm(Arith::Cmp, Double, RCX, FIRM as i32);
            self.step_if(Cc::Equal);
            self.asm.test(Double, RCX, RCX);
        }
        let unreserved = self.asm.open(Transfer::If(Cc::NotEqual));
        self.asm.mov(Double, RAX, state!(reserved_value));
        let value = self.read(src, RCX);
        self.lock_if_parallel();
        self.asm.cmpxchg(width, memory, value);
        self.asm.land(unreserved);
        self.asm.store_imm(Double, state!(reservation), 0);
        self.write_condition(rd, Cc::NotEqual);
    }

    pub(super) fn amo(&mut self, op: Amo, width: Width, rd: X, base: X, src: X) {
        let memory = self.atomic_operand(RDX, width, base, Access::Write);
        let arith = match op {
            Amo::Combine(Alu::Add) => Some(Arith::Add),
            Amo::Combine(Alu::And) => Some(Arith::And),
            Amo::Combine(Alu::Or) => Some(Arith::Or),
            Amo::Combine(Alu::Xor) => Some(Arith::Xor),
            _ => None,
        };
        match (op, arith) {
            (_, Some(arith)) if rd == X::ZERO => {
                let value = self.read(src, RCX);
                self.lock_if_parallel();
                self.asm.arith_to(arith, width, memory, value);
            }
            (Amo::Swap, _) if self.target.parallel => {
                self.copy(RAX, src);
                self.asm.xchg(width, memory, RAX);
            }
            (_, Some(Arith::Add)) => {
                self.copy(RAX, src);
                self.lock_if_parallel();
                self.asm.xadd(width, memory, RAX);
            }
            _ => {
                let retry = self.asm.here();
                self.asm.extend(width, true, RAX, memory);
                self.asm.extend(width, true, RCX, self.place(src));
                match (op, arith) {
                    (_, Some(arith)) => self.asm.arith(arith, width, RCX, RAX),
                    (Amo::Combine(extreme), None) => self.select(extreme, RCX, RAX.into()),
                    (Amo::Swap, None) => {}
                }
                if self.target.parallel {
                    self.asm.lock();
                    self.asm.cmpxchg(width, memory, RCX);
                    self.asm.transfer(Transfer::If(Cc::NotEqual), retry);
                } else {
                    self.asm.store(width, memory, RCX);
                }
            }
        }
        self.finish(width, rd, RAX);
    }
}
