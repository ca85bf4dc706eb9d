//! M-mode's CSRs.

use super::{Csr, MEDELEG, MENVCFG, MIP, MSTATUS, PMPADDR0, PMPCFG0, field, replace_bits, write_tvec};
use crate::cpu::{Hart, envcfg, interrupt, pmp, status};
use crate::isa::Extension;

/// 64 bits, with S-mode and U-mode.
const MISA_BASE: u64 = 2 << 62 | 1 << (b'S' - b'A') | 1 << (b'U' - b'A');
/// Every exception but an `ecall` from M-mode.
const DELEGABLE: u64 = 0b1011_0011_1111_1111;

pub const CSRS: &[Csr] = &[
    Csr::new("mvendorid", 0xf11),
    Csr::new("marchid", 0xf12),
    Csr::new("mimpid", 0xf13),
    Csr::new("mhartid", 0xf14).read(|hart, _| hart.id as u64),
    Csr::new("mconfigptr", 0xf15),
    Csr::new("mstatus", MSTATUS).read(|hart, _| hart.core.state.mstatus).write(write_status),
    Csr::new("misa", 0x301).read(|hart, _| MISA_BASE | hart.platform.extensions.letters()),
    field!("medeleg", MEDELEG, medeleg, DELEGABLE),
    field!("mideleg", 0x303, mideleg, interrupt::SUPERVISOR),
    field!("mie", 0x304, mie, interrupt::ALL),
    Csr::new("mtvec", 0x305)
        .read(|hart, _| hart.core.state.machine.tvec)
        .write(|hart, _, value| write_tvec(&mut hart.core.state.machine.tvec, value)),
    field!("mcounteren", 0x306, mcounteren, 0xffff_ffff),
    Csr::new("menvcfg", MENVCFG)
        .read(|hart, _| hart.core.state.menvcfg)
        .write(|hart, _, value| hart.core.state.menvcfg = legal_envcfg(hart, value)),
    field!(plain "mscratch", 0x340, machine.scratch, !0),
    field!(plain "mepc", 0x341, machine.epc, !1),
    field!(plain "mcause", 0x342, machine.cause, !0),
    field!(plain "mtval", 0x343, machine.tval, !0),
    Csr::new("mip", MIP)
        .read(|hart, _| {
            hart.read_clock();
            hart.pending()
        })
        .write(|hart, _, value| {
            let state = &mut hart.core.state;
            let from_timer = if state.menvcfg & envcfg::STCE != 0 { interrupt::STI } else { 0 };
            replace_bits(&mut state.mip, interrupt::SUPERVISOR & !from_timer, value);
        }),
    // With 64-bit registers only the even ones exist.
    Csr::new("pmpcfg", PMPCFG0)
        .family(pmp::ENTRIES as u16 / 4)
        .allowed(|_, number| number % 2 == 0)
        .read(|hart, number| bytemuck::pod_read_unaligned(&hart.core.state.pmpcfg[first_entry(number)..][..8]))
        .write(|hart, number, value| hart.write_pmpcfg(first_entry(number), value)),
    Csr::new("pmpaddr", PMPADDR0)
        .family(pmp::ENTRIES as u16)
        .read(|hart, number| hart.core.state.pmpaddr[usize::from(number - PMPADDR0)])
        .write(|hart, number, value| hart.write_pmpaddr(usize::from(number - PMPADDR0), value)),
    // Software that looks for debug triggers learns that there are none.
    Csr::new("tselect", 0x7a0),
    Csr::new("tdata1", 0x7a1),
    Csr::new("tdata2", 0x7a2),
    Csr::new("tdata3", 0x7a3),
    Csr::new("tinfo", 0x7a4).read(|_, _| 1),
];

fn first_entry(pmpcfg: u16) -> usize {
    4 * usize::from(pmpcfg - PMPCFG0)
}

fn write_status(hart: &mut Hart, _: u16, value: u64) {
    let reserved_privilege = if value & status::MPP == 2 << status::MPP.trailing_zeros() { status::MPP } else { 0 };
    let no_floats = if hart.platform.extensions.has(Extension::F) { 0 } else { status::FS };
    hart.core.state.set_status(status::M_WRITABLE & !reserved_privilege & !no_floats, value);
}

/// `value` without the fields of extensions that the hart lacks, and without a reserved `CBIE`.
pub(super) fn legal_envcfg(hart: &Hart, value: u64) -> u64 {
    let cbie = if value & envcfg::CBIE == 2 << envcfg::CBIE.trailing_zeros() { 0 } else { envcfg::CBIE };
    let fields = [
        (Extension::I, envcfg::FIOM),
        (Extension::Zicbom, cbie | envcfg::CBCFE),
        (Extension::Zicboz, envcfg::CBZE),
        (Extension::Svadu, envcfg::ADUE),
        (Extension::Sstc, envcfg::STCE),
    ];
    fields.iter().filter(|(extension, _)| hart.platform.extensions.has(*extension)).map(|(_, bits)| value & bits).sum()
}
