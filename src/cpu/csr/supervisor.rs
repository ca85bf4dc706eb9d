//! S-mode's CSRs. Several are views of M-mode's.

use super::machine::{legal_envcfg, writable_status};
use super::{Csr, epc_bits, field, replace_bits, write_tvec};
use crate::cpu::{Hart, Privilege, envcfg, interrupt, status};

pub const CSRS: &[Csr] = &[
    Csr::new("sstatus").read(|hart, _| hart.core.state.mstatus & status::S_VISIBLE).write(|hart, _, value| {
        let writable = writable_status(hart) & status::S_WRITABLE;
        hart.core.state.set_status(writable, value);
    }),
    Csr::new("sie").read(|hart, _| hart.core.state.mie & hart.core.state.mideleg).write(|hart, _, value| {
        let state = &mut hart.core.state;
        replace_bits(&mut state.mie, state.mideleg, value);
    }),
    Csr::new("stvec")
        .read(|hart, _| hart.core.state.supervisor.tvec)
        .write(|hart, _, value| write_tvec(&mut hart.core.state.supervisor.tvec, value)),
    field!("scounteren", scounteren, 0xffff_ffff),
    Csr::new("senvcfg")
        .read(|hart, _| hart.core.state.senvcfg)
        .write(|hart, _, value| hart.core.state.senvcfg = legal_envcfg(hart, value) & 0xff),
    field!(plain "sscratch", supervisor.scratch, |_| !0),
    field!(plain "sepc", supervisor.epc, epc_bits),
    field!(plain "scause", supervisor.cause, |_| !0),
    field!(plain "stval", supervisor.tval, |_| !0),
    Csr::new("sip")
        .read(|hart, _| {
            hart.read_clock();
            hart.pending() & hart.core.state.mideleg
        })
        .write(|hart, _, value| {
            let state = &mut hart.core.state;
            replace_bits(&mut state.mip, state.mideleg & interrupt::SSI, value);
        }),
    Csr::new("stimecmp").allowed(timer_granted).read(|hart, _| hart.core.state.stimecmp).write(|hart, _, value| {
        hart.core.state.stimecmp = value;
        hart.meet_clock();
    }),
    Csr::new("satp")
        .allowed(|hart, _| hart.core.state.supervises(status::TVM))
        .read(|hart, _| hart.core.state.satp)
        .write(|hart, _, value| hart.write_satp(value)),
];

fn timer_granted(hart: &Hart, _: u16) -> bool {
    let state = &hart.core.state;
    let granted = state.menvcfg & envcfg::STCE != 0 && state.mcounteren & super::counters::TM != 0;
    granted || state.privilege == Privilege::Machine
}
