//! The debug console extension, which shares the UART's back end.

use super::{Arguments, Error, Reply, Sbi};
use crate::bus::PhysAddr;
use crate::cpu::Hart;

/// The most that one call moves. The caller learns the count, and goes on from there.
const CHUNK: usize = 4096;

impl Sbi {
    pub(super) fn debug_console(&self, hart: &Hart, function: u64, [len, low, high, ..]: Arguments) -> Reply {
        let (ram, address) = (&hart.platform().ram, PhysAddr(low));
        let chunk = CHUNK.min(len as usize);
        let bytes = match function {
            0 | 1 if high != 0 || ram.offset_of(address, len as usize).is_err() => Err(Error::InvalidParameter)?,
            0 => {
                let mut bytes = vec![0; chunk];
                ram.read(address, &mut bytes).or(Err(Error::InvalidParameter))?;
                self.console.lock().put(&bytes);
                bytes
            }
            1 => {
                let bytes: Vec<u8> = std::iter::from_fn(|| self.console.lock().take()).take(chunk).collect();
                ram.write(address, &bytes).or(Err(Error::InvalidParameter))?;
                bytes
            }
            2 => return Ok(self.put_byte(len)),
            _ => return Err(Error::NotSupported),
        };
        Ok(bytes.len() as u64)
    }

    /// As under OpenSBI, a line feed gets a carriage return before it.
    pub(super) fn put_byte(&self, byte: u64) -> u64 {
        let bytes = [b'\r', byte as u8];
        self.console.lock().put(&bytes[usize::from(bytes[1] != b'\n')..]);
        0
    }
}
