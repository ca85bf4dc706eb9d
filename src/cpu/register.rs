//! A hart's registers as a debugger names, reads and writes them.

use super::{Hart, Privilege, csr, status};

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
    pub const X_NAMES: [&str; 32] = [
        "zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1", "a0", "a1", "a2", "a3", "a4", "a5", "a6", "a7",
        "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11", "t3", "t4", "t5", "t6",
    ];
    pub const F_NAMES: [&str; 32] = [
        "ft0", "ft1", "ft2", "ft3", "ft4", "ft5", "ft6", "ft7", "fs0", "fs1", "fa0", "fa1", "fa2", "fa3", "fa4", "fa5",
        "fa6", "fa7", "fs2", "fs3", "fs4", "fs5", "fs6", "fs7", "fs8", "fs9", "fs10", "fs11", "ft8", "ft9", "ft10",
        "ft11",
    ];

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
            Register::F(index) => state.f.get(index).copied(),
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
        let state = &mut self.core.state;
        match register {
            Register::X(0) => {}
            Register::X(index) => state.x[index] = value,
            Register::Pc => (state.pc, state.waiting) = (value & !1, false),
            Register::F(index) => state.f[index] = value,
            Register::Csr(number) => self.poke_csr(number, value),
            Register::Privilege => {
                let all = [Privilege::User, Privilege::Supervisor, Privilege::Machine];
                state.privilege = all.into_iter().find(|&privilege| privilege as u64 == value)?;
            }
        }
        if matches!(register, Register::F(_) | Register::Csr(csr::FFLAGS..=csr::FCSR)) {
            // A kernel saves the new value only if it is marked dirty, but a unit that is off stays off.
            self.core.state.set_status(status::FS, if floats_were_on { status::FS } else { 0 });
        }
        Some(())
    }
}
