//! Commands that describe the board and its back ends.

use anyhow::Result;

use super::{Call, Command, QEMU_VERSION, VERSION};
use crate::chardev::Summary;
use crate::machine::layout::{self, Window};
use crate::machine::{Config, VirtioKind};

pub const COMMANDS: &[Command] = &[
    Command { names: &["info version"], usage: "", help: "Give the version.", run: version },
    Command { names: &["info name"], usage: "", help: "Give `-name`.", run: name },
    Command { names: &["info uuid"], usage: "", help: "Give `-uuid`.", run: show_uuid },
    Command { names: &["info mtree"], usage: "[-f]", help: "List the physical address map.", run: address_map },
    Command { names: &["info roms"], usage: "", help: "List what each reset loads into RAM.", run: images },
    Command { names: &["info pci"], usage: "", help: "List the PCI functions.", run: functions },
    Command { names: &["info block"], usage: "", help: "List the disks.", run: disks },
    Command { names: &["info chardev"], usage: "", help: "List the character devices.", run: chardevs },
    Command {
        names: &["ringbuf_read"],
        usage: "ID SIZE",
        help: "Take bytes from a `ringbuf` chardev.",
        run: read_ring,
    },
];

pub fn uuid(config: &Config) -> &str {
    config.uuid.as_deref().unwrap_or("00000000-0000-0000-0000-000000000000")
}

fn version(call: &mut Call) -> Result<()> {
    let [major, minor, micro] = QEMU_VERSION;
    call.line(format_args!("{major}.{minor}.{micro} ({VERSION})"));
    Ok(())
}

fn name(call: &mut Call) -> Result<()> {
    call.output.extend(call.machine.config().name.iter().map(|name| format!("{name}\n")));
    Ok(())
}

fn show_uuid(call: &mut Call) -> Result<()> {
    call.line(uuid(call.machine.config()).to_owned());
    Ok(())
}

fn address_map(call: &mut Call) -> Result<()> {
    let config = call.machine.config();
    let [low, high] = layout::pci_memory(config.memory);
    let mut regions = vec![
        (layout::ROM, "rom", "riscv_virt_board.mrom"),
        (layout::FINISHER, "i/o", "riscv.sifive.test"),
        (layout::RTC, "i/o", "goldfish_rtc"),
        (layout::CLINT, "i/o", "riscv.clint"),
        (layout::PCI_IO, "i/o", "gpex_ioport_window"),
        (layout::PLIC, "i/o", "riscv.sifive.plic"),
        (layout::UART, "i/o", "serial"),
        (layout::ECAM, "i/o", "pcie-ecam"),
        (low, "i/o", "pcie-mmio"),
        (Window { base: layout::RAM_BASE, len: config.memory }, "ram", "riscv_virt_board.ram"),
        (high, "i/o", "pcie-mmio-high"),
    ];
    regions.extend(config.aclint.then_some((layout::SSWI, "i/o", "riscv.aclint.swi")));
    regions.extend((0..layout::VIRTIO_SLOTS).map(|slot| (layout::virtio(slot).0, "i/o", "virtio-mmio")));
    regions.sort_by_key(|(window, ..)| window.base);
    call.line("address-space: memory\n  0000000000000000-ffffffffffffffff (prio 0, i/o): system");
    for (Window { base, len }, kind, name) in regions {
        call.line(format_args!("    {:016x}-{:016x} (prio 0, {kind}): {name}", base.0, base.0 + len - 1));
    }
    Ok(())
}

fn images(call: &mut Call) -> Result<()> {
    for (name, span) in call.machine.board().contents() {
        call.line(format_args!("addr={:016x} size={:#08x} mem=ram name=\"{name}\"", span.start, span.end - span.start));
    }
    Ok(())
}

/// Reads each function's header, which has no side effects.
fn functions(call: &mut Call) -> Result<()> {
    let map = call.machine.board().map.clone();
    for number in 0..256 {
        let word = |offset| map.read(layout::ECAM.base + (number << 12) + offset, 4).map_or(!0, |word| word as u32);
        if word(0) == !0 {
            continue;
        }
        call.line(format_args!("  Bus  0, device {:3}, function {}:", number >> 3, number & 7));
        call.line(format_args!(
            "    Class {:04x}: PCI device {:04x}:{:04x}",
            word(8) >> 16,
            word(0) as u16,
            word(0) >> 16
        ));
        if let [line, pin @ 1..=4, ..] = word(0x3c).to_le_bytes() {
            call.line(format_args!("      IRQ {line}, pin {}", char::from(b'A' + pin - 1)));
        }
        let mut bars = (0..6).map(|index| (index, u64::from(word(0x10 + 4 * index))));
        while let Some((index, bar)) = bars.next() {
            let (kind, address) = match bar & 7 {
                _ if bar == 0 => continue,
                4 => ("64 bit memory", bars.next().map_or(0, |(_, high)| high << 32) | bar & !15),
                _ if bar & 1 != 0 => ("I/O", bar & !3),
                _ => ("32 bit memory", bar & !15),
            };
            call.line(format_args!("      BAR{index}: {kind} at {address:#x}"));
        }
    }
    Ok(())
}

fn disks(call: &mut Call) -> Result<()> {
    let devices = call.machine.config().devices.iter();
    let disks =
        devices.filter_map(|device| if let VirtioKind::Block { disk, .. } = &device.kind { Some(disk) } else { None });
    for (index, disk) in disks.enumerate() {
        let marks = [(disk.read_only, " (read-only)"), (disk.snapshot, " (snapshot)")];
        let marks: String = marks.iter().filter(|(applies, _)| *applies).map(|(_, mark)| *mark).collect();
        call.output += &format!("virtio{index}: {}{marks}\n", disk.path.display());
    }
    Ok(())
}

fn chardevs(call: &mut Call) -> Result<()> {
    for Summary { id, name, .. } in call.machine.board().chardevs.summaries() {
        call.line(format_args!("{id}: filename={name}"));
    }
    Ok(())
}

fn read_ring(call: &mut Call) -> Result<()> {
    let size = call.number(call.arguments[1])? as usize;
    let bytes = call.machine.board().chardevs.read_ring(call.arguments[0], size)?;
    // The guest's bytes must not act on the user's terminal.
    let lines: Vec<_> = bytes.split(|&byte| byte == b'\n').map(|line| line.escape_ascii().to_string()).collect();
    call.line(lines.join("\n"));
    Ok(())
}
