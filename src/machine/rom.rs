//! The reset ROM: six instructions, the addresses that they load, and OpenSBI's `fw_dynamic_info`.

use crate::bus::PhysAddr;
use crate::devices::Rom;
use crate::isa::{Extension, Extensions};

/// `firmware/reset.s`, assembled.
const CODE: [u32; 6] = [0x0000_0297, 0x0282_8613, 0xf140_2573, 0x0202_b583, 0x0182_b283, 0x0002_8067];
/// Where the code reads `mhartid`, and `li a0, 0`, which takes its place on harts that cannot.
const WITHOUT_ZICSR: (usize, u32) = (2, 0x0000_0513);

pub fn build(firmware: PhysAddr, fdt: PhysAddr, kernel: Option<PhysAddr>, extensions: Extensions) -> Rom {
    let mut code = CODE;
    if !extensions.has(Extension::Zicsr) {
        code[WITHOUT_ZICSR.0] = WITHOUT_ZICSR.1;
    }
    let (magic, version, next_mode, options, boot_hart) = (0x4942_534f, 2, 1, 0, 0);
    let next_addr = kernel.unwrap_or_default().0;
    let data = [firmware.0, fdt.0, magic, version, next_addr, next_mode, options, boot_hart];
    Rom::new([code.map(u32::to_le_bytes).concat(), data.map(u64::to_le_bytes).concat()].concat())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::bus::Device;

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
        let mut rom =
            build(PhysAddr(0x8000_0000), PhysAddr(0x1_7fe0_0000), Some(PhysAddr(0x8020_0000)), Extensions::RV64);
        let words: Vec<u64> = (0x18..0x60).step_by(8).map(|offset| rom.read(offset, 8).unwrap()).collect();
        assert_eq!(words, [0x8000_0000, 0x1_7fe0_0000, 0x4942_534f, 2, 0x8020_0000, 1, 0, 0, 0]);
    }
}
