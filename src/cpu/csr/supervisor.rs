//! S-mode's CSRs. Several are views of M-mode's.

use super::machine::legal_envcfg;
use super::{Csr, SATP, SIP, SSTATUS, field, replace_bits, write_tvec};
use crate::cpu::{Hart, Privilege, envcfg, interrupt, status};
use crate::isa::Extension;

pub const CSRS: &[Csr] = &[
    Csr::new("sstatus", SSTATUS)
        .read(|hart, _| hart.core.state.mstatus & status::S_VISIBLE)
        .write(|hart, _, value| hart.core.state.set_status(status::S_WRITABLE, value)),
    Csr::new("sie", 0x104).read(|hart, _| hart.core.state.mie & hart.core.state.mideleg).write(|hart, _, value| {
        let state = &mut hart.core.state;
        replace_bits(&mut state.mie, state.mideleg, value);
    }),
    Csr::new("stvec", 0x105)
        .read(|hart, _| hart.core.state.supervisor.tvec)
        .write(|hart, _, value| write_tvec(&mut hart.core.state.supervisor.tvec, value)),
    field!("scounteren", 0x106, scounteren, 0xffff_ffff),
    Csr::new("senvcfg", 0x10a)
        .read(|hart, _| hart.core.state.senvcfg)
        .write(|hart, _, value| hart.core.state.senvcfg = legal_envcfg(hart, value) & 0xff),
    field!(plain "sscratch", 0x140, supervisor.scratch, !0),
    field!(plain "sepc", 0x141, supervisor.epc, !1),
    field!(plain "scause", 0x142, supervisor.cause, !0),
    field!(plain "stval", 0x143, supervisor.tval, !0),
    Csr::new("sip", SIP)
        .read(|hart, _| {
            hart.read_clock();
            hart.pending() & hart.core.state.mideleg
        })
        .write(|hart, _, value| {
            let state = &mut hart.core.state;
            replace_bits(&mut state.mip, state.mideleg & interrupt::SSI, value);
        }),
    field!("stimecmp", 0x14d, stimecmp, !0).allowed(timer_granted),
    Csr::new("satp", SATP)
        .allowed(|hart, _| hart.core.state.supervises(status::TVM))
        .read(|hart, _| hart.core.state.satp)
        .write(|hart, _, value| hart.write_satp(value)),
];

fn timer_granted(hart: &Hart, _: u16) -> bool {
    let state = &hart.core.state;
    let granted = state.menvcfg & envcfg::STCE != 0 && state.mcounteren & super::counters::TM != 0;
    hart.platform.extensions.has(Extension::Sstc) && (granted || state.privilege == Privilege::Machine)
}
