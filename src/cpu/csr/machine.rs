//! M-mode's CSRs.

use super::{Csr, PMPADDR0, PMPCFG0, epc_bits, field, replace_bits, write_tvec};
use crate::cpu::{Hart, envcfg, interrupt, status};
use crate::isa::Extension;

const MISA_64_BITS: u64 = 2 << 62;
/// Every exception but an `ecall` from M-mode.
const DELEGABLE: u64 = 0b1011_0011_1111_1111;

pub const CSRS: &[Csr] = &[
    Csr::new("mvendorid"),
    Csr::new("marchid"),
    Csr::new("mimpid"),
    Csr::new("mhartid").read(|hart, _| hart.id as u64),
    Csr::new("mconfigptr"),
    Csr::new("mstatus").read(|hart, _| hart.core.state.mstatus).write(write_status),
    Csr::new("misa").read(|hart, _| MISA_64_BITS | hart.platform.extensions.letters()),
    field!("medeleg", medeleg, DELEGABLE),
    field!("mideleg", mideleg, interrupt::SUPERVISOR),
    Csr::new("mie")
        .read(|hart, _| hart.core.state.mie)
        .write(|hart, _, value| hart.core.state.mie = value & interrupts(hart)),
    Csr::new("mtvec")
        .read(|hart, _| hart.core.state.machine.tvec)
        .write(|hart, _, value| write_tvec(&mut hart.core.state.machine.tvec, value)),
    field!("mcounteren", mcounteren, 0xffff_ffff),
    Csr::new("menvcfg")
        .read(|hart, _| hart.core.state.menvcfg)
        .write(|hart, _, value| hart.core.state.menvcfg = legal_envcfg(hart, value)),
    field!(plain "mscratch", machine.scratch, |_| !0),
    field!(plain "mepc", machine.epc, epc_bits),
    field!(plain "mcause", machine.cause, |_| !0),
    field!(plain "mtval", machine.tval, |_| !0),
    Csr::new("mip")
        .read(|hart, _| {
            hart.read_clock();
            hart.pending() & interrupts(hart)
        })
        .write(|hart, _, value| {
            let state = &mut hart.core.state;
            let from_timer = if state.menvcfg & envcfg::STCE != 0 { interrupt::STI } else { 0 };
            replace_bits(&mut state.mip, interrupt::SUPERVISOR & !from_timer, value);
        }),
    // With 64-bit registers only the even ones exist.
    Csr::new("pmpcfg")
        .allowed(|_, number| number % 2 == 0)
        .read(|hart, number| bytemuck::pod_read_unaligned(&hart.core.state.pmpcfg[first_entry(number)..][..8]))
        .write(|hart, number, value| hart.write_pmpcfg(first_entry(number), value)),
    Csr::new("pmpaddr")
        .read(|hart, number| hart.core.state.pmpaddr[usize::from(number - PMPADDR0)])
        .write(|hart, number, value| hart.write_pmpaddr(usize::from(number - PMPADDR0), value)),
    // Software that looks for debug triggers learns that there are none.
    Csr::new("tselect"),
    Csr::new("tdata"),
    Csr::new("tinfo").read(|_, _| 1),
];

fn first_entry(pmpcfg: u16) -> usize {
    4 * usize::from(pmpcfg - PMPCFG0)
}

fn interrupts(hart: &Hart) -> u64 {
    if hart.platform.extensions.has(Extension::S) { interrupt::ALL } else { interrupt::ALL & !interrupt::SUPERVISOR }
}

/// The fields of `mstatus` that the hart's modes and extensions give a meaning to.
pub(super) fn writable_status(hart: &Hart) -> u64 {
    let unless = |extension, fields| if hart.platform.extensions.has(extension) { 0 } else { fields };
    let absent = unless(Extension::F, status::FS)
        | unless(Extension::S, status::S_WRITABLE & !status::FS | status::TVM | status::TSR)
        | unless(Extension::U, status::MPP | status::MPRV | status::TW);
    status::M_WRITABLE & !absent
}

/// `MPP` keeps its value when given a mode that the hart lacks.
fn write_status(hart: &mut Hart, _: u16, value: u64) {
    let kept = match (value & status::MPP) >> status::MPP.trailing_zeros() {
        1 if !hart.platform.extensions.has(Extension::S) => status::MPP,
        2 => status::MPP,
        _ => 0,
    };
    let writable = writable_status(hart) & !kept;
    hart.core.state.set_status(writable, value);
}

/// `value` without the fields of extensions that the hart lacks, and without a reserved `CBIE`.
pub(super) fn legal_envcfg(hart: &Hart, value: u64) -> u64 {
    let cbie = if value & envcfg::CBIE == 2 << envcfg::CBIE.trailing_zeros() { 0 } else { envcfg::CBIE };
    let fields = [
        (Extension::I, envcfg::FIOM),
        (Extension::Zicbom, cbie | envcfg::CBCFE),
        (Extension::Zicboz, envcfg::CBZE),
        (Extension::Svadu, envcfg::ADUE),
        (Extension::Svpbmt, envcfg::PBMTE),
        (Extension::Sstc, envcfg::STCE),
    ];
    fields.iter().filter(|(extension, _)| hart.platform.extensions.has(*extension)).map(|(_, bits)| value & bits).sum()
}
