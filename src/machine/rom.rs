//! The reset ROM: six instructions, the addresses that they load, and OpenSBI's `fw_dynamic_info`.

use crate::bus::{AccessFault, Device, PhysAddr};

/// `firmware/reset.s`, assembled.
const CODE: [u32; 6] = [0x0000_0297, 0x0282_8613, 0xf140_2573, 0x0202_b583, 0x0182_b283, 0x0002_8067];

pub struct Rom(Vec<u8>);

impl Rom {
    pub fn new(firmware: PhysAddr, fdt: PhysAddr, kernel: Option<PhysAddr>) -> Self {
        let (magic, version, next_mode, options, boot_hart) = (0x4942_534f, 2, 1, 0, 0);
        let next_addr = kernel.unwrap_or_default().0;
        let data = [firmware.0, fdt.0, magic, version, next_addr, next_mode, options, boot_hart];
        Self([CODE.map(u32::to_le_bytes).concat(), data.map(u64::to_le_bytes).concat()].concat())
    }
}

impl Device for Rom {
    fn read(&mut self, offset: u64, size: usize) -> Result<u64, AccessFault> {
        let bytes = self.0.iter().skip(offset as usize).take(size);
        Ok(bytes.rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn write(&mut self, offset: u64, _: usize, _: u64) -> Result<(), AccessFault> {
        crate::guest_error!("rom: ignored a write at offset {offset:#x}");
        Ok(())
    }

    fn reset(&mut self) {}
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn the_words_are_the_assembled_source() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("reset.s"), include_str!("../../firmware/reset.s")).unwrap();
        for (tool, arguments) in [
            ("riscv64-linux-gnu-as", ["-march=rv64gc", "-o", "reset.o", "reset.s"]),
            ("riscv64-linux-gnu-objcopy", ["-O", "binary", "reset.o", "reset.bin"]),
        ] {
            assert!(Command::new(tool).args(arguments).current_dir(&folder).status().expect(tool).success());
        }
        assert_eq!(std::fs::read(folder.path().join("reset.bin")).unwrap(), CODE.map(u32::to_le_bytes).concat());
    }

    #[test]
    fn the_addresses_and_dynamic_info_follow_the_code() {
        let mut rom = Rom::new(PhysAddr(0x8000_0000), PhysAddr(0x1_7fe0_0000), Some(PhysAddr(0x8020_0000)));
        rom.write(0x18, 8, 0).unwrap();
        let words: Vec<u64> = (0x18..0x60).step_by(8).map(|offset| rom.read(offset, 8).unwrap()).collect();
        assert_eq!(words, [0x8000_0000, 0x1_7fe0_0000, 0x4942_534f, 2, 0x8020_0000, 1, 0, 0, 0]);
        assert_eq!(rom.read(2, 2), Ok(0));
        assert_eq!(rom.read(4, 2), Ok(0x8613));
    }
}
