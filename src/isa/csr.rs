//! The names and numbers of the CSRs, and the extension that brings each. What they do is in `cpu::csr`.

use super::Extension::{self, F, I, Pmp, S, Sstc, U, Zicntr, Zihpm};
use super::Extensions;

/// One CSR, or a numbered family.
pub struct CsrName {
    pub name: &'static str,
    pub first: u16,
    pub count: u16,
    /// The number in the name of a family's first member.
    first_suffix: u16,
    extension: Extension,
}

const fn one(name: &'static str, number: u16, extension: Extension) -> CsrName {
    family(name, number, 0, 1, extension)
}

const fn family(name: &'static str, first: u16, first_suffix: u16, count: u16, extension: Extension) -> CsrName {
    CsrName { name, first, count, first_suffix, extension }
}

impl CsrName {
    pub const ALL: &[Self] = &[
        one("fflags", 0x001, F),
        one("frm", 0x002, F),
        one("fcsr", 0x003, F),
        one("sstatus", 0x100, S),
        one("sie", 0x104, S),
        one("stvec", 0x105, S),
        one("scounteren", 0x106, S),
        one("senvcfg", 0x10a, S),
        one("sscratch", 0x140, S),
        one("sepc", 0x141, S),
        one("scause", 0x142, S),
        one("stval", 0x143, S),
        one("sip", 0x144, S),
        one("stimecmp", 0x14d, Sstc),
        one("satp", 0x180, S),
        one("mstatus", 0x300, I),
        one("misa", 0x301, I),
        one("medeleg", 0x302, S),
        one("mideleg", 0x303, S),
        one("mie", 0x304, I),
        one("mtvec", 0x305, I),
        one("mcounteren", 0x306, U),
        one("menvcfg", 0x30a, U),
        one("mcountinhibit", 0x320, I),
        family("mhpmevent", 0x323, 3, 29, I),
        one("mscratch", 0x340, I),
        one("mepc", 0x341, I),
        one("mcause", 0x342, I),
        one("mtval", 0x343, I),
        one("mip", 0x344, I),
        family("pmpcfg", 0x3a0, 0, 4, Pmp),
        family("pmpaddr", 0x3b0, 0, 16, Pmp),
        one("tselect", 0x7a0, I),
        family("tdata", 0x7a1, 1, 3, I),
        one("tinfo", 0x7a4, I),
        one("mcycle", 0xb00, I),
        one("minstret", 0xb02, I),
        family("mhpmcounter", 0xb03, 3, 29, I),
        one("cycle", 0xc00, Zicntr),
        one("time", 0xc01, Zicntr),
        one("instret", 0xc02, Zicntr),
        family("hpmcounter", 0xc03, 3, 29, Zihpm),
        one("mvendorid", 0xf11, I),
        one("marchid", 0xf12, I),
        one("mimpid", 0xf13, I),
        one("mhartid", 0xf14, I),
        one("mconfigptr", 0xf15, I),
    ];

    /// For constants, where an unknown name fails the build.
    pub const fn named(name: &str) -> &'static Self {
        let mut index = 0;
        while !Self::ALL[index].name.eq_ignore_ascii_case(name) {
            index += 1;
        }
        &Self::ALL[index]
    }

    fn find(number: u16) -> Option<&'static Self> {
        Self::ALL.iter().find(|csr| number.wrapping_sub(csr.first) < csr.count)
    }

    pub fn exists(number: u16, extensions: Extensions) -> bool {
        Self::find(number).is_some_and(|csr| extensions.has(csr.extension))
    }

    /// The full name of one CSR, as in `pmpaddr3`.
    pub fn of(number: u16) -> Option<String> {
        Self::find(number).map(|csr| match csr.count {
            1 => csr.name.into(),
            _ => format!("{}{}", csr.name, csr.first_suffix + number - csr.first),
        })
    }
}
