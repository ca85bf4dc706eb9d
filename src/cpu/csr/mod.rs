//! Control and status registers. Each is one row: who may use it, how it reads and how it is written.

mod counters;
mod machine;
mod supervisor;
mod user;

use super::{Exception, Hart, Privilege};
use crate::isa::{CsrOp, Operand, X};

pub const FFLAGS: u16 = 0x001;
pub const FRM: u16 = 0x002;
pub const FCSR: u16 = 0x003;
pub const SSTATUS: u16 = 0x100;
const SIP: u16 = 0x144;
pub const SATP: u16 = 0x180;
pub const MSTATUS: u16 = 0x300;
pub const MEDELEG: u16 = 0x302;
pub const MENVCFG: u16 = 0x30a;
const MIP: u16 = 0x344;
pub const PMPCFG0: u16 = 0x3a0;
pub const PMPADDR0: u16 = 0x3b0;
const MCYCLE: u16 = 0xb00;
const MINSTRET: u16 = 0xb02;
pub const TIME: u16 = 0xc01;

/// One CSR, or a numbered family. Each function is given the CSR's number.
pub struct Csr {
    pub name: &'static str,
    first: u16,
    count: u16,
    /// The conditions beyond the privilege and read-only bits in the number.
    allowed: fn(&Hart, u16) -> bool,
    read: fn(&mut Hart, u16) -> u64,
    write: fn(&mut Hart, u16, u64),
    plain: Option<Plain>,
}

/// A CSR that only stores what is written to it, which compiled code can do for itself.
#[derive(Clone, Copy)]
pub struct Plain {
    /// Where it is in [`State`](super::State).
    pub offset: usize,
    pub writable: u64,
}

/// The CSR of this number, if it is plain and the privilege may use it.
pub fn plain(number: u16, privilege: Privilege) -> Option<Plain> {
    BY_NUMBER[usize::from(number)]?.plain.filter(|_| within_reach(number, privilege))
}

fn within_reach(number: u16, privilege: Privilege) -> bool {
    privilege as u16 >= number >> 8 & 3
}

impl Csr {
    /// A CSR that reads as zero and ignores writes.
    const fn new(name: &'static str, first: u16) -> Self {
        Self { name, first, count: 1, allowed: |_, _| true, read: |_, _| 0, write: |_, _, _| (), plain: None }
    }

    const fn family(self, count: u16) -> Self {
        Self { count, ..self }
    }

    const fn allowed(self, allowed: fn(&Hart, u16) -> bool) -> Self {
        Self { allowed, ..self }
    }

    const fn read(self, read: fn(&mut Hart, u16) -> u64) -> Self {
        Self { read, ..self }
    }

    const fn write(self, write: fn(&mut Hart, u16, u64)) -> Self {
        Self { write, ..self }
    }
}

/// A CSR that is a field of the state, of which the bits in a mask can be written.
macro_rules! field {
    (plain $name:literal, $number:expr, $($field:ident).+, $mask:expr) => {
        Csr {
            plain: Some(super::Plain { offset: std::mem::offset_of!(crate::cpu::State, $($field).+), writable: $mask }),
            ..field!($name, $number, $($field).+, $mask)
        }
    };
    ($name:literal, $number:expr, $($field:ident).+, $mask:expr) => {
        Csr::new($name, $number)
            .read(|hart, _| hart.core.state.$($field).+)
            .write(|hart, _, value| hart.core.state.$($field).+ = value & $mask)
    };
}
use field;

static BY_NUMBER: [Option<&Csr>; 4096] = {
    let mut index = [None; 4096];
    let mut groups: &[&[Csr]] = &[user::CSRS, supervisor::CSRS, machine::CSRS, counters::CSRS];
    while let [group, other_groups @ ..] = groups {
        let mut rows = *group;
        while let [csr, other_rows @ ..] = rows {
            let mut number = csr.first;
            while number < csr.first + csr.count {
                assert!(index[number as usize].replace(csr).is_none());
                number += 1;
            }
            rows = other_rows;
        }
        groups = other_groups;
    }
    index
};

/// The number and name of each CSR that a hart may have.
pub fn all() -> impl Iterator<Item = (u16, String)> {
    (0..).zip(BY_NUMBER).filter_map(|(number, csr)| {
        let Csr { name, first, count, .. } = csr?;
        // The members of a family are numbered as the last hexadecimal digit of the first one's number suggests.
        Some((number, if *count == 1 { name.to_string() } else { format!("{name}{}", number - first + first % 16) }))
    })
}

fn replace_bits(register: &mut u64, mask: u64, value: u64) {
    *register = *register & !mask | value & mask;
}

/// `mtvec` and `stvec` keep their value when given a reserved mode.
fn write_tvec(tvec: &mut u64, value: u64) {
    if value & 3 < 2 {
        *tvec = value;
    }
}

impl Hart {
    pub(super) fn access_csr(&mut self, op: CsrOp, rd: X, src: Operand, number: u16) -> Result<(), Exception> {
        self.attention = true;
        let writes = op == CsrOp::Write || src != Operand::Imm(0);
        let csr = BY_NUMBER[usize::from(number)].ok_or(Exception::ILLEGAL)?;
        let privileged = within_reach(number, self.core.state.privilege);
        Exception::require(privileged && !(writes && number >> 10 == 3) && (csr.allowed)(self, number))?;
        let operand = self.core.state.operand(src);
        let old = if op == CsrOp::Write && rd == X::ZERO { 0 } else { (csr.read)(self, number) };
        if writes {
            // The lines that show in a read of the pending bits are never written back.
            let base = if number == MIP || number == SIP { self.core.state.mip } else { old };
            let new = match op {
                CsrOp::Write => operand,
                CsrOp::Set => base | operand,
                CsrOp::Clear => base & !operand,
            };
            (csr.write)(self, number, new);
        }
        self.core.state.set_x(rd, old);
        Ok(())
    }

    /// Reads a CSR, if M-mode could with the floating-point unit on.
    pub(super) fn peek_csr(&mut self, number: u16) -> Option<u64> {
        let csr = BY_NUMBER.get(usize::from(number)).copied()??;
        let privilege = std::mem::replace(&mut self.core.state.privilege, Privilege::Machine);
        let exists = (FFLAGS..=FCSR).contains(&number) || (csr.allowed)(self, number);
        self.core.state.privilege = privilege;
        exists.then(|| (csr.read)(self, number))
    }

    /// Writes a CSR between instructions. A counter expects the instruction that writes it to count as well.
    pub(super) fn poke_csr(&mut self, number: u16, value: u64) {
        let before = [MCYCLE, MINSTRET].map(|counter| (counter, self.peek_csr(counter).unwrap_or(0)));
        self.write_csr(number, value);
        for (counter, old) in before {
            let wanted = if counter == number { value } else { old };
            self.write_csr(counter, wanted);
            let error = wanted.wrapping_sub(self.peek_csr(counter).unwrap_or(0));
            self.write_csr(counter, wanted.wrapping_add(error));
        }
    }

    /// Writes a CSR as M-mode would.
    ///
    /// # Panics
    /// If there is no such CSR.
    pub fn write_csr(&mut self, number: u16, value: u64) {
        (BY_NUMBER[usize::from(number)].expect("the CSR exists").write)(self, number, value);
    }
}
