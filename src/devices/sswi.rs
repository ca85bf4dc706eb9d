//! The ACLINT's supervisor software interrupt device: a word for each hart, which sets its `sip.SSIP`.

use std::sync::Arc;

use crate::bus::{AccessFault, Device, HartLine, Request};
use crate::guest_error;

pub struct Sswi(pub Vec<Arc<HartLine>>);

impl Sswi {
    pub const SIZE: u64 = 0x4000;
}

impl Device for Sswi {
    fn read(&mut self, offset: u64, size: usize) -> Result<u64, AccessFault> {
        if size == 4 && offset.is_multiple_of(4) { Ok(0) } else { Err(AccessFault) }
    }

    fn write(&mut self, offset: u64, size: usize, value: u64) -> Result<(), AccessFault> {
        self.read(offset, size)?;
        match self.0.get(offset as usize / 4) {
            Some(hart) if value & 1 != 0 => hart.request(Request::SupervisorSoftware),
            Some(_) => {}
            None => guest_error!("sswi: no register at {offset:#x} with {} harts", self.0.len()),
        }
        Ok(())
    }

    fn reset(&mut self) {}
}

crate::stateless!(Sswi);
