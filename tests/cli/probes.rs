//! What a script can ask without running a guest.

use dtoolkit::fdt::Fdt;
use dtoolkit::{Node, Property};

use crate::lab::{HARTWELL, Lab, Process};

#[test]
fn version_and_help() {
    let lab = Lab::new();
    lab.run("--version").is(0, concat!("hartwell ", env!("CARGO_PKG_VERSION"), "\n"));
    let help = lab.run("-help").stdout;
    lab.run("-m 1G -h").is(0, &help);
    let has = |flag| help.lines().any(|line| line.starts_with(flag));
    assert!(has("-kernel FILE") && has("-netdev ") && !has("-pflash"), "{help}");
    std::os::unix::fs::symlink(HARTWELL, lab.path("qemu-system-riscv64")).unwrap();
    let version = concat!("QEMU emulator version 10.0.0 (hartwell ", env!("CARGO_PKG_VERSION"), ")\n");
    Process::spawn(&mut lab.command(lab.path("qemu-system-riscv64"), "--version")).finish().is(0, version);
}

#[test]
fn lists_have_the_shapes_that_scripts_parse() {
    for (flags, start, part) in [
        ("-machine ?", "Supported machines are:\n", "\nvirt                 RISC-V VirtIO board"),
        ("-M virt,help", "-machine", "aclint="),
        ("-cpu help", "Available CPUs:\n", "\n  rv64\n"),
        ("-accel help", "Accelerators supported in QEMU binary:\n", "\ntcg\n"),
        ("-device help", "Storage devices:\n", "\nname \"virtio-blk-pci\", bus PCI, alias \"virtio-blk\"\n"),
        ("-chardev help", "Available chardev backend types:", "\n  socket\n"),
        ("-d help", "Log items", "\nin_asm "),
    ] {
        let outcome = Lab::new().run(flags);
        assert!(
            outcome.status.success() && outcome.stdout.starts_with(start) && outcome.stdout.contains(part),
            "{outcome:?}"
        );
    }
}

#[test]
fn dumpdtb_describes_the_machine() {
    let lab = Lab::new();
    lab.run("-M virt,dumpdtb=dtb -smp 64 -m 5G").is(0, "");
    let bytes = lab.read("dtb");
    let tree = Fdt::new(&bytes).unwrap();
    let value = |path: &str, name| tree.find_node(path).expect(path).property(name).expect(name).value().to_vec();
    let cells = |path: &str, name| -> Vec<u32> {
        value(path, name).as_chunks().0.iter().copied().map(u32::from_be_bytes).collect()
    };

    assert_eq!(cells("/memory@80000000", "reg"), [0, 0x8000_0000, 1, 0x4000_0000]);
    assert_eq!(cells("/cpus", "timebase-frequency"), [10_000_000]);
    assert_eq!(value("/chosen", "stdout-path"), b"/soc/serial@10000000\0");
    assert_eq!(cells("/poweroff", "regmap"), cells("/soc/test@100000", "phandle"));
    let [plic, clint] = ["/soc/plic@c000000", "/soc/clint@2000000"].map(|path| cells(path, "interrupts-extended"));
    assert_eq!((plic.len(), clint.len()), (4 * 64, 4 * 64));
    for hart in 0..64 {
        let cpu = format!("/cpus/cpu@{hart}");
        assert_eq!(cells(&cpu, "reg"), [hart as u32]);
        assert!(value(&cpu, "riscv,isa").starts_with(b"rv64imafdc_"));
        assert_eq!(cells(&cpu, "riscv,cboz-block-size"), [64]);
        assert_eq!(cells(&format!("/cpus/cpu-map/cluster0/core{hart}"), "cpu"), cells(&cpu, "phandle"));
        let intc = cells(&format!("{cpu}/interrupt-controller"), "phandle")[0];
        assert_eq!([&plic[4 * hart..][..4], &clint[4 * hart..][..4]], [[intc, 11, intc, 9], [intc, 3, intc, 7]]);
    }
    for (device, irq) in [("serial@10000000", 10), ("rtc@101000", 11), ("virtio_mmio@10001000", 1)] {
        let path = format!("/soc/{device}");
        assert_eq!(cells(&path, "interrupts"), [irq]);
        assert_eq!(cells(&path, "interrupt-parent"), cells("/soc/plic@c000000", "phandle"));
    }
    assert_eq!(tree.find_node("/soc/virtio_mmio").unwrap().name(), "virtio_mmio@10008000");
}
