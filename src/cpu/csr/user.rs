//! The floating-point CSRs.

use super::Csr;
use crate::cpu::{Hart, status};

pub const CSRS: &[Csr] = &[
    Csr::new("fflags")
        .allowed(floats_on)
        .read(|hart, _| hart.core.state.fflags.into())
        .write(|hart, _, value| write(hart, hart.core.state.frm, value as u8)),
    Csr::new("frm")
        .allowed(floats_on)
        .read(|hart, _| hart.core.state.frm.into())
        .write(|hart, _, value| write(hart, value as u8, hart.core.state.fflags)),
    Csr::new("fcsr")
        .allowed(floats_on)
        .read(|hart, _| (hart.core.state.frm << 5 | hart.core.state.fflags).into())
        .write(|hart, _, value| write(hart, value as u8 >> 5, value as u8)),
];

fn floats_on(hart: &Hart, _: u16) -> bool {
    hart.core.state.status(status::FS)
}

fn write(hart: &mut Hart, frm: u8, fflags: u8) {
    let state = &mut hart.core.state;
    (state.frm, state.fflags) = (frm & 7, fflags & 31);
    state.dirty_floats();
}
