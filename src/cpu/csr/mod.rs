//! Control and status registers. Each is one row: who may use it, how it reads and how it is written.

mod counters;
mod machine;
mod supervisor;
mod user;

use super::{Exception, Hart, Privilege};
use crate::isa::{CsrName, CsrOp, Extensions, Operand, X};

pub const FFLAGS: u16 = CsrName::named("fflags").first;
pub const FRM: u16 = CsrName::named("frm").first;
pub const FCSR: u16 = CsrName::named("fcsr").first;
pub const SSTATUS: u16 = CsrName::named("sstatus").first;
const SIP: u16 = CsrName::named("sip").first;
pub const SATP: u16 = CsrName::named("satp").first;
pub const MSTATUS: u16 = CsrName::named("mstatus").first;
pub const MEDELEG: u16 = CsrName::named("medeleg").first;
pub const MENVCFG: u16 = CsrName::named("menvcfg").first;
const MIP: u16 = CsrName::named("mip").first;
pub const PMPCFG0: u16 = CsrName::named("pmpcfg").first;
pub const PMPADDR0: u16 = CsrName::named("pmpaddr").first;
const MCYCLE: u16 = CsrName::named("mcycle").first;
const MINSTRET: u16 = CsrName::named("minstret").first;
pub const TIME: u16 = CsrName::named("time").first;

/// One CSR, or a numbered family. Each function is given the CSR's number.
pub struct Csr {
    numbers: &'static CsrName,
    /// The conditions beyond its extension, and the privilege and read-only bits in its number.
    allowed: fn(&Hart, u16) -> bool,
    read: fn(&mut Hart, u16) -> u64,
    write: fn(&mut Hart, u16, u64),
    plain: Option<fn(Extensions) -> Plain>,
}

/// A CSR that only stores what is written to it, which compiled code can do for itself.
#[derive(Clone, Copy)]
pub struct Plain {
    /// Where it is in [`State`](super::State).
    pub offset: usize,
    pub writable: u64,
}

/// The CSR of this number, if it is plain and the privilege may use it.
pub fn plain(number: u16, privilege: Privilege, extensions: Extensions) -> Option<Plain> {
    BY_NUMBER[usize::from(number)]?.plain.filter(|_| within_reach(number, privilege)).map(|plain| plain(extensions))
}

fn epc_bits(extensions: Extensions) -> u64 {
    extensions.instruction_alignment().wrapping_neg()
}

fn within_reach(number: u16, privilege: Privilege) -> bool {
    privilege as u16 >= number >> 8 & 3
}

impl Csr {
    /// A CSR that reads as zero and ignores writes.
    const fn new(name: &str) -> Self {
        let numbers = CsrName::named(name);
        Self { numbers, allowed: |_, _| true, read: |_, _| 0, write: |_, _, _| (), plain: None }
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
/// The mask of a plain one is a function of the hart's extensions.
macro_rules! field {
    (plain $name:literal, $($field:ident).+, $mask:expr) => {{
        const MASK: fn(crate::isa::Extensions) -> u64 = $mask;
        const OFFSET: usize = std::mem::offset_of!(crate::cpu::State, $($field).+);
        Csr {
            plain: Some(|extensions| super::Plain { offset: OFFSET, writable: MASK(extensions) }),
            write: |hart, _, value| hart.core.state.$($field).+ = value & MASK(hart.platform.extensions),
            ..Csr::new($name).read(|hart, _| hart.core.state.$($field).+)
        }
    }};
    ($name:literal, $($field:ident).+, $mask:expr) => {
        Csr::new($name)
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
            let mut number = csr.numbers.first;
            while number < csr.numbers.first + csr.numbers.count {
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
    let numbers = CsrName::ALL.iter().flat_map(|csr| csr.first..csr.first + csr.count);
    numbers.filter_map(|number| Some((number, CsrName::of(number)?)))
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
        let writes = op.writes(src);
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
        let csr = BY_NUMBER
            .get(usize::from(number))
            .copied()?
            .filter(|_| CsrName::exists(number, self.platform.extensions))?;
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
