//! A hart's registers as a debugger names, reads and writes them.

use super::{Hart, Privilege, csr, status};
use crate::isa::{self, Extension};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Register {
    X(usize),
    Pc,
    F(usize),
    Csr(u16),
    /// The privilege mode, numbered as in `mstatus.MPP`.
    Privilege,
}

impl Register {
    pub const X_NAMES: [&str; 32] = isa::X_NAMES;
    pub const F_NAMES: [&str; 32] = isa::F_NAMES;

    /// Takes `x5`, `t0`, `f1`, `ft1`, `pc`, `priv` or the name of a CSR.
    pub fn named(name: &str) -> Option<Self> {
        let in_file = |prefix: char, names: &[&str; 32]| {
            (0..32).find(|&index| names[index] == name || format!("{prefix}{index}") == name)
        };
        match name {
            "pc" => Some(Self::Pc),
            "fp" => Some(Self::X(8)),
            "priv" => Some(Self::Privilege),
            _ => (in_file('x', &Self::X_NAMES).map(Self::X))
                .or_else(|| in_file('f', &Self::F_NAMES).map(Self::F))
                .or_else(|| csr::all().find(|(_, known)| known == name).map(|(number, _)| Self::Csr(number))),
        }
    }
}

impl Hart {
    /// None if the hart has no such register. The current privilege does not matter.
    pub fn register(&mut self, register: Register) -> Option<u64> {
        let state = &self.core.state;
        match register {
            Register::X(index) => state.x.get(index).copied(),
            Register::Pc => Some(state.pc),
            Register::F(index) => state.f.get(index).copied().filter(|_| self.platform.extensions.has(Extension::F)),
            Register::Csr(number) => self.peek_csr(number),
            Register::Privilege => Some(state.privilege as u64),
        }
    }

    /// Bits that an instruction could not change stay as they are. None if there is no such register or privilege.
    pub fn set_register(&mut self, register: Register, value: u64) -> Option<()> {
        if self.register(register)? == value {
            return Some(());
        }
        let floats_were_on = self.core.state.status(status::FS);
        let (state, extensions) = (&mut self.core.state, self.platform.extensions);
        match register {
            Register::X(0) => {}
            Register::X(index) => state.x[index] = value,
            Register::Pc => (state.pc, state.waiting) = (value - value % extensions.instruction_alignment(), false),
            Register::F(index) => state.f[index] = value,
            Register::Csr(number) => self.poke_csr(number, value),
            Register::Privilege => {
                state.privilege = match value {
                    0 if extensions.has(Extension::U) => Privilege::User,
                    1 if extensions.has(Extension::S) => Privilege::Supervisor,
                    3 => Privilege::Machine,
                    _ => return None,
                };
            }
        }
        if matches!(register, Register::F(_) | Register::Csr(csr::FFLAGS..=csr::FCSR)) {
            // A kernel saves the new value only if it is marked dirty, but a unit that is off stays off.
            self.core.state.set_status(status::FS, if floats_were_on { status::FS } else { 0 });
        }
        Some(())
    }
}
