//! Where each of the guest's integer registers is at the current point, and the code that reads, writes and moves them.

use super::abi::{self, SEATS, STANDARD, Seating};
use super::asm::{Arith, RAX, RCX, Reg, Rm};
use super::emit::Emitter;
use crate::isa::Width::{Double, Word};
use crate::isa::{Op, X};
use crate::jit::allocate::{Fill, Move};
use crate::jit::operands::{bit, destination};
use crate::jit::region::Instruction;

/// The masks have a bit for each guest register.
#[derive(Clone, Copy)]
pub struct Registers {
    seating: Seating,
    /// Seated, with the same value in memory.
    clean: u32,
    /// Seated, but with the value only in memory, until the current instruction has written it.
    awaited: u32,
    /// Right in the low half only. The true value is the sign extension of that.
    pub halves: u32,
    /// Whether the current instruction may leave its result so.
    pub low_half_suffices: bool,
    /// A guest register that `RAX` holds at this position.
    pub forwarded: (X, u32),
}

impl Default for Registers {
    fn default() -> Self {
        Self { seating: STANDARD, clean: 0, awaited: 0, halves: 0, low_half_suffices: false, forwarded: (X::ZERO, 0) }
    }
}

impl Registers {
    /// The seats that lack their standard register, each with that and the one that it has.
    fn displaced(self) -> impl Iterator<Item = (Reg, X, X)> + Clone {
        let seats = (0..SEATS.len()).map(move |seat| (SEATS[seat], STANDARD[seat], self.seating[seat]));
        seats.filter(move |&(_, standard, seated)| seated != standard || self.awaited & bit(seated) != 0)
    }

    pub fn is_standard(&self) -> bool {
        self.seating == STANDARD && self.awaited | self.halves == 0
    }

    /// Notes that an operation is done.
    pub fn written(&mut self, op: Op) {
        (self.clean, self.awaited) = (self.clean & !bit(destination(op)), 0);
    }
}

impl Emitter<'_> {
    pub(super) fn seat(&self, register: X) -> Option<Reg> {
        self.registers.seating.iter().position(|&seated| seated == register).map(|seat| SEATS[seat])
    }

    pub(super) fn place(&self, register: X) -> Rm {
        self.seat(register).map_or(abi::home(register).into(), Rm::from)
    }

    /// Seats the registers for an instruction.
    pub(super) fn arrange(&mut self, instruction: &Instruction) {
        self.registers.low_half_suffices = instruction.low_half_suffices;
        if instruction.ends_stretch {
            debug_assert_eq!(self.registers.halves, 0);
            self.standardise();
            self.registers = Registers { forwarded: self.registers.forwarded, ..Registers::default() };
        }
        for Move { seat, register, save, fill } in instruction.moves.into_iter().flatten() {
            let (registers, host) = (&mut self.registers, SEATS[usize::from(seat)]);
            let old = std::mem::replace(&mut registers.seating[usize::from(seat)], register);
            if save {
                self.asm.store(Double, abi::home(old), host);
            }
            registers.clean |= bit(register);
            match fill {
                Fill::Load => self.asm.mov(Double, host, abi::home(register)),
                Fill::Later => registers.awaited = bit(register),
                Fill::Inherit => {
                    let half = registers.halves >> old.index() & 1;
                    registers.halves = registers.halves & !bit(register) | half << register.index();
                }
            }
            if registers.forwarded.0 == register {
                registers.forwarded = (X::ZERO, 0);
            }
        }
    }

    /// Emits what gives all registers their standard place and their whole value. It may use `RCX`.
    pub(super) fn standardise(&mut self) {
        let registers = self.registers;
        if registers.is_standard() {
            return;
        }
        for (host, _, seated) in registers.displaced().filter(|&(_, _, seated)| registers.clean & bit(seated) == 0) {
            self.asm.store(Double, abi::home(seated), host);
        }
        registers.displaced().for_each(|(host, standard, _)| self.asm.mov(Double, host, abi::home(standard)));
        for register in (1..32).map(X).filter(|&register| registers.halves & bit(register) != 0) {
            if let Some(seat) = STANDARD.iter().position(|&standard| standard == register) {
                self.asm.extend(Word, true, SEATS[seat], SEATS[seat]);
            } else {
                self.asm.extend(Word, true, RCX, abi::home(register));
                self.asm.store(Double, abi::home(register), RCX);
            }
        }
    }

    /// Undoes [`Self::standardise`], after an exit that has stored the standard registers.
    pub(super) fn reseat(&mut self) {
        self.registers.displaced().for_each(|(host, _, seated)| self.asm.mov(Double, host, abi::home(seated)));
    }

    /// Where a register's value is now. It may be `RAX`, so the next instruction emitted must be the one to use it.
    pub(super) fn source(&self, register: X) -> Rm {
        if self.registers.forwarded == (register, self.asm.here()) { RAX.into() } else { self.place(register) }
    }

    /// Puts a register's value in `to`.
    pub(super) fn copy(&mut self, to: Reg, register: X) {
        match self.source(register) {
            _ if register == X::ZERO => self.asm.mov_imm(to, 0),
            Rm::Reg(from) if from == to => {}
            from => self.asm.mov(Double, to, from),
        }
    }

    /// A host register with a register's value: its own, or else `scratch`.
    pub(super) fn read(&mut self, register: X, scratch: Reg) -> Reg {
        self.seat(register).unwrap_or_else(|| {
            self.copy(scratch, register);
            scratch
        })
    }

    /// Where to compute a value for `rd`.
    pub(super) fn destination(&self, rd: X) -> Reg {
        self.seat(rd).unwrap_or(RAX)
    }

    pub(super) fn write(&mut self, rd: X, value: Reg) {
        self.registers.halves &= !bit(rd);
        match self.place(rd) {
            _ if rd == X::ZERO => {}
            Rm::Reg(to) if to == value => {}
            Rm::Reg(to) => self.asm.mov(Double, to, value),
            Rm::Mem(home) => {
                self.asm.store(Double, home, value);
                self.registers.forwarded = (rd, if value == RAX { self.asm.here() } else { 0 });
            }
        }
    }

    /// It may change the flags and `RAX`.
    pub(super) fn write_constant(&mut self, rd: X, value: u64) {
        self.registers.halves &= !bit(rd);
        match (self.place(rd), i32::try_from(value as i64)) {
            _ if rd == X::ZERO => {}
            (Rm::Reg(to), Ok(0)) => self.asm.arith(Arith::Xor, Word, to, to),
            (Rm::Mem(home), Ok(value)) => self.asm.store_imm(Double, home, value),
            _ => {
                self.asm.mov_imm(self.destination(rd), value);
                self.write(rd, self.destination(rd));
            }
        }
    }

    /// Puts in `to` the virtual address that is `offset` bytes from the start of the page.
    pub(super) fn address(&mut self, to: Reg, offset: i64) {
        self.asm.mov(Double, to, abi::unit_page(self.target.unit));
        let mut rest = offset - 1;
        while rest != 0 {
            let part = rest.clamp(i32::MIN.into(), i32::MAX.into());
            self.asm.arith_imm(Arith::Add, Double, to, part as i32);
            rest -= part;
        }
    }

    pub(super) fn set_address(&mut self, rd: X, offset: i64) {
        if rd != X::ZERO {
            self.address(self.destination(rd), offset);
            self.write(rd, self.destination(rd));
        }
    }
}
