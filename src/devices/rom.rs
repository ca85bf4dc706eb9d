//! Read-only memory. The part of its window beyond the contents reads as zero, and writes have no effect.

use super::registers::little_endian;
use crate::bus::{AccessFault, Device};
use crate::guest_error;

pub struct Rom {
    contents: Vec<u8>,
}

impl Rom {
    pub fn new(contents: Vec<u8>) -> Self {
        Self { contents }
    }
}

impl Device for Rom {
    fn read(&mut self, offset: u64, size: usize) -> Result<u64, AccessFault> {
        Ok(little_endian(&self.contents, offset as usize, size, 0))
    }

    fn write(&mut self, offset: u64, _size: usize, _value: u64) -> Result<(), AccessFault> {
        guest_error!("rom: a write at offset {offset:#x} is ignored");
        Ok(())
    }

    fn peek(&self, offset: u64, bytes: &mut [u8]) -> bool {
        for (byte, at) in bytes.iter_mut().zip(offset as usize..) {
            *byte = self.contents.get(at).copied().unwrap_or(0);
        }
        true
    }

    fn reset(&mut self) {}
}

crate::stateless!(Rom);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_with_any_size_and_ignores_writes() {
        let mut rom = Rom::new(vec![1, 2, 3, 4, 5]);
        rom.write(2, 2, 0xffff).unwrap();
        assert_eq!([rom.read(2, 2), rom.read(1, 8), rom.read(64, 4)], [Ok(0x0403), Ok(0x0504_0302), Ok(0)]);
    }
}
