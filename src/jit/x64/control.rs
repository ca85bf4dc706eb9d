//! Branches, jumps, calls and returns.
//!
//! Every transfer but a forward one within the page checks the budget. A guest's call through `ra` is a host call to
//! an entry, and its return is a host return, so that the processor predicts it.

use super::abi;
use super::asm::{Arith, Cc, Mem, RAX, RCX, RDX, Rm, Transfer};
use super::emit::{Emitter, Label};
use super::thunks::jump_cache;
use crate::bus::PAGE_SIZE;
use crate::isa::Width::Double;
use crate::isa::{Condition, Op, Operand, X};
use crate::jit::exit::{Exit, Point};
use crate::jit::region::Instruction;

fn in_page(offset: i64) -> Option<u16> {
    (0..PAGE_SIZE as i64).contains(&offset).then_some(offset as u16)
}

impl Emitter<'_> {
    /// Emits the check that starts an entry.
    fn check_pc(&mut self, offset: u16) {
        self.asm.lea(Double, RCX, Mem::new(RAX, 1 - i32::from(offset)));
        self.asm.arith(Arith::Cmp, Double, RCX, abi::unit_page(self.target.unit));
        self.asm.transfer(Transfer::If(Cc::NotEqual), self.target.thunks.lookup[self.target.mode as usize]);
    }

    pub(super) fn entry(&mut self, offset: u16) {
        self.entries.push((offset, self.asm.here()));
        self.check_pc(offset);
    }

    /// Emits an entry for a label.
    pub fn entry_to(&mut self, offset: u16, label: Label) {
        self.entry(offset);
        self.bridge(0, label);
    }

    /// Emits a way to a label from code with another pending count.
    pub fn bridge(&mut self, pending: i16, label: Label) {
        self.pending = pending;
        self.settle(label.pending);
        self.asm.transfer(Transfer::Jump, label.position);
    }

    pub(super) fn control(&mut self, instruction: &Instruction) {
        let end = instruction.end();
        match (instruction.op, instruction.target) {
            (Op::Branch { condition, a, b, .. }, Some(target)) => self.branch(condition, a, b, target),
            (Op::Jump { link, .. } | Op::JumpReg { link, .. }, Some(target)) => {
                self.pending += 1;
                self.set_address(link, end.into());
                if link == X::RA { self.call(target, end) } else { self.jump(target) }
            }
            (Op::Jump { link, .. }, None) => {
                self.pending += 1;
                self.set_address(link, end.into());
            }
            (Op::JumpReg { link, base, offset }, None) => self.jump_through(link, base, offset, end),
            (op, _) => unreachable!("{op:?} is not a jump with its target"),
        }
    }

    /// Continues at `next`. Returns whether that is by falling into `following`.
    pub(super) fn go_on(&mut self, next: i32, following: Option<&Instruction>) -> bool {
        match following.filter(|following| i32::from(following.offset) == next) {
            Some(following) if !following.label => {}
            Some(following) if !self.labels.contains_key(&following.offset) => {
                let pending = self.pending_at(following.offset);
                self.settle(pending);
            }
            _ => {
                self.jump(next.into());
                return false;
            }
        }
        true
    }

    /// The pending count with which to arrive at `offset`. The first way to a new label decides.
    fn pending_at(&mut self, offset: u16) -> i16 {
        let natural = if offset <= self.offset { 0 } else { self.pending };
        match self.labels.get(&offset) {
            Some(label) => label.pending,
            None if self.planned.contains(offset.into()) => {
                self.promised.entry(offset).or_insert((natural, Vec::new())).0
            }
            None => natural,
        }
    }

    /// Transfers to an offset in the page, with the pending count from [`Self::pending_at`].
    fn near(&mut self, how: Transfer, offset: u16) {
        if let Some(label) = self.labels.get(&offset) {
            self.asm.transfer(how, label.position);
        } else if let Some((_, sites)) = self.promised.get_mut(&offset) {
            sites.push(self.asm.open(how));
        } else {
            let site = self.asm.open_patchable(how);
            self.cold(|this| {
                this.asm.land(site);
                this.asm.mov_imm(RDX, site.0.into());
                this.leave(Transfer::Jump, Exit::Near(Point { offset, ..this.point() }));
            });
        }
    }

    /// Transfers to the `pc` in `RAX`, which is the same each time.
    fn far(&mut self, how: Transfer, from_cold: bool) {
        let site = self.asm.open_patchable(how);
        let stub = |this: &mut Self| {
            this.asm.land(site);
            this.asm.mov_imm(RDX, site.0.into());
            this.asm.transfer(Transfer::Jump, this.target.thunks.far);
        };
        if from_cold { stub(self) } else { _ = self.cold(stub) }
    }

    fn jump_far(&mut self, target: i64, from_cold: bool) {
        self.address(RAX, target);
        self.spend_or_leave();
        self.far(Transfer::Jump, from_cold);
    }

    /// Settles the budget, and leaves for the `pc` in `RAX` if it is spent.
    pub(super) fn spend_or_leave(&mut self) {
        self.spend(0);
        self.asm.transfer(Transfer::If(Cc::Less), self.target.thunks.spent);
    }

    fn jump(&mut self, target: i64) {
        let Some(offset) = in_page(target) else { return self.jump_far(target, false) };
        let pending = self.pending_at(offset);
        if offset > self.offset {
            self.settle(pending);
            self.near(Transfer::Jump, offset);
        } else {
            self.spend(pending);
            self.near(Transfer::If(Cc::GreaterEqual), offset);
            self.leave(Transfer::Jump, Exit::SpentAt(Point { offset, ..self.point() }));
        }
    }

    fn branch(&mut self, condition: Condition, a: X, b: X, target: i64) {
        self.pending += 1;
        let Some(offset) = in_page(target) else {
            let cc = self.compare(condition, a, Operand::Reg(b));
            let stub = self.cold(|this| this.jump_far(target, true));
            return self.asm.transfer(Transfer::If(cc), stub);
        };
        let pending = self.pending_at(offset);
        if offset > self.offset {
            self.settle(pending);
        } else {
            self.spend(pending);
            // The branch has been counted, but is left to the interpreter.
            self.pending -= 1;
            self.step_if(Cc::Less);
            self.pending += 1;
        }
        let cc = self.compare(condition, a, Operand::Reg(b));
        self.near(Transfer::If(cc), offset);
    }

    /// Returns the condition code that then says whether `condition` holds.
    pub(super) fn compare(&mut self, condition: Condition, a: X, b: Operand) -> Cc {
        let (cc, reversed) = match condition {
            Condition::Eq => (Cc::Equal, Cc::Equal),
            Condition::Ne => (Cc::NotEqual, Cc::NotEqual),
            Condition::Lt => (Cc::Less, Cc::Greater),
            Condition::Ge => (Cc::GreaterEqual, Cc::LessEqual),
            Condition::Ltu => (Cc::Below, Cc::Above),
            Condition::Geu => (Cc::AboveEqual, Cc::BelowEqual),
        };
        let (a, b, cc) = match b {
            Operand::Reg(X::ZERO) => (a, Operand::Imm(0), cc),
            Operand::Reg(b) if a == X::ZERO => (b, Operand::Imm(0), reversed),
            _ => (a, b, cc),
        };
        match (self.source(a), b) {
            (Rm::Reg(a), Operand::Imm(0)) => self.asm.test(Double, a, a),
            (a, Operand::Imm(value)) => self.asm.arith_imm(Arith::Cmp, Double, a, value),
            (Rm::Reg(a), Operand::Reg(b)) => self.asm.arith(Arith::Cmp, Double, a, self.source(b)),
            (a, Operand::Reg(b)) => {
                let b = self.read(b, RAX);
                self.asm.arith_to(Arith::Cmp, Double, a, b);
            }
        }
        cc
    }

    fn call(&mut self, target: i64, end: i32) {
        let Some(offset) = in_page(target) else {
            self.address(RAX, target);
            return self.call_with(0, Exit::Spent, end, |this| this.far(Transfer::Call, false));
        };
        let pending = self.pending_at(offset);
        let spent = Exit::SpentAt(Point { offset, pending, unit: self.target.unit });
        self.call_with(pending, spent, end, |this| this.near(Transfer::Call, offset));
    }

    /// Emits what surrounds a host call: the check of the budget, and the entry to return to.
    fn call_with(&mut self, pending: i16, spent: Exit, end: i32, call: impl FnOnce(&mut Self)) {
        self.spend(pending);
        let out_of_budget = self.asm.open(Transfer::If(Cc::Less));
        call(self);
        let back = self.asm.here();
        self.cold(|this| {
            this.asm.land(out_of_budget);
            this.leave(Transfer::Call, spent);
            this.asm.transfer(Transfer::Jump, back);
        });
        if self.planned.contains(end) {
            self.entry(end as u16)
        } else {
            self.check_pc(end as u16)
        }
        self.pending = 0;
    }

    fn jump_through(&mut self, link: X, base: X, offset: i32, end: i32) {
        self.sum(RAX, base, offset);
        self.asm.arith_imm(Arith::And, Double, RAX, !1);
        self.pending += 1;
        if link != X::ZERO {
            self.address(RCX, end.into());
            self.write(link, RCX);
        }
        match (link, base) {
            (X::RA, _) => self.call_with(0, Exit::Spent, end, |this| this.guess(Transfer::Call)),
            (X::ZERO, X::RA) => {
                self.spend(0);
                self.asm.transfer(Transfer::If(Cc::Less), self.target.thunks.spent_returning);
                self.asm.ret();
            }
            _ => {
                self.spend_or_leave();
                self.guess(Transfer::Jump);
            }
        }
    }

    fn guess(&mut self, how: Transfer) {
        let guess = jump_cache(self.asm, self.target.mode);
        self.asm.indirect(how, guess);
    }
}
