//! Describes the board as a device tree, with the nodes, order and phandles of QEMU's for the devices that it has.

use vm_fdt::{FdtWriter, FdtWriterResult as Result};

use super::Config;
use super::layout::{self, Window};
use crate::bus::TIMEBASE_HZ;
use crate::devices::Plic;
use crate::devices::pci::Intx;
use crate::isa::{Extension, Extensions};

const UART_CLOCK_HZ: u32 = 3_686_400;

/// The board alone. What depends on the boot is added later, as it is to a user's tree.
pub fn describe(config: &Config) -> Result<Vec<u8>> {
    let mut tree = Tree { fdt: FdtWriter::new()?, harts: config.harts as u32 };
    tree.node("", |root| {
        root.cells(2, 2)?;
        root.fdt.property_string("compatible", "riscv-virtio")?;
        // Guests may recognise the board by its model, so that is QEMU's too.
        root.fdt.property_string("model", "riscv-virtio,qemu")?;
        root.power("poweroff", 0x5555)?;
        root.power("reboot", 0x7777)?;
        root.device("memory", Window { base: layout::RAM_BASE, len: config.memory }, |memory| {
            memory.fdt.property_string("device_type", "memory")
        })?;
        root.node("cpus", |cpus| cpus.cpus(config.extensions))?;
        let console = format!("/soc/serial@{:x}", layout::UART.base.0);
        root.node("aliases", |aliases| aliases.fdt.property_string("serial0", &console))?;
        root.node("chosen", |chosen| {
            chosen.fdt.property_string("stdout-path", &console)?;
            chosen.fdt.property("rng-seed", &[0; 32])
        })?;
        root.node("soc", |soc| {
            soc.soc()?;
            if config.aclint { soc.aclint() } else { soc.clint() }?;
            soc.device("pci", layout::ECAM, |pci| pci.pci(config.memory))
        })
    })?;
    tree.fdt.finish()
}

struct Tree {
    fdt: FdtWriter,
    harts: u32,
}

impl Tree {
    fn cpu_phandle(&self, hart: u32) -> u32 {
        2 * (self.harts - hart) - 1
    }

    fn intc_phandle(&self, hart: u32) -> u32 {
        self.cpu_phandle(hart) + 1
    }

    fn plic_phandle(&self) -> u32 {
        2 * self.harts + 1
    }

    fn finisher_phandle(&self) -> u32 {
        self.plic_phandle() + 1
    }

    fn power(&mut self, name: &str, value: u32) -> Result<()> {
        self.node(name, |node| {
            node.fdt.property_u32("value", value)?;
            node.fdt.property_u32("offset", 0)?;
            node.fdt.property_u32("regmap", node.finisher_phandle())?;
            node.compatible(&[&format!("syscon-{name}")])
        })
    }

    fn cpus(&mut self, extensions: Extensions) -> Result<()> {
        self.cells(1, 0)?;
        self.fdt.property_u32("timebase-frequency", TIMEBASE_HZ as u32)?;
        for hart in 0..self.harts {
            self.node(&format!("cpu@{hart}"), |cpu| cpu.cpu(hart, extensions))?;
        }
        self.node("cpu-map", |map| {
            map.node("cluster0", |cluster| {
                (0..cluster.harts).try_for_each(|hart| {
                    cluster.node(&format!("core{hart}"), |core| core.fdt.property_u32("cpu", core.cpu_phandle(hart)))
                })
            })
        })
    }

    fn cpu(&mut self, hart: u32, extensions: Extensions) -> Result<()> {
        self.fdt.property_phandle(self.cpu_phandle(hart))?;
        self.fdt.property_string("device_type", "cpu")?;
        self.fdt.property_u32("reg", hart)?;
        self.fdt.property_string("status", "okay")?;
        self.compatible(&["riscv"])?;
        for (extension, name) in [(Extension::Zicbop, "cbop"), (Extension::Zicboz, "cboz"), (Extension::Zicbom, "cbom")]
        {
            if extensions.has(extension) {
                self.fdt.property_u32(&format!("riscv,{name}-block-size"), Extensions::CACHE_BLOCK as u32)?;
            }
        }
        self.fdt.property_string_list("riscv,isa-extensions", extensions.names().map(String::from).collect())?;
        self.fdt.property_string("riscv,isa-base", "rv64i")?;
        self.fdt.property_string("riscv,isa", &extensions.isa_string())?;
        self.fdt.property_string("mmu-type", &format!("riscv,{}", extensions.mmu_type()))?;
        self.node("interrupt-controller", |intc| {
            intc.controller(intc.intc_phandle(hart))?;
            intc.compatible(&["riscv,cpu-intc"])
        })
    }

    fn soc(&mut self) -> Result<()> {
        self.cells(2, 2)?;
        self.compatible(&["simple-bus"])?;
        self.fdt.property_null("ranges")?;
        self.device("rtc", layout::RTC, |rtc| rtc.source("google,goldfish-rtc", layout::RTC_IRQ))?;
        self.device("serial", layout::UART, |uart| {
            uart.fdt.property_u32("clock-frequency", UART_CLOCK_HZ)?;
            uart.source("ns16550a", layout::UART_IRQ)
        })?;
        self.device("test", layout::FINISHER, |finisher| {
            finisher.fdt.property_phandle(finisher.finisher_phandle())?;
            finisher.compatible(&["sifive,test1", "sifive,test0", "syscon"])
        })?;
        // Guests probe in this order, which makes the first `-device` their first disk.
        for (window, irq) in (0..layout::VIRTIO_SLOTS).rev().map(layout::virtio) {
            self.device("virtio_mmio", window, |slot| slot.source("virtio,mmio", irq))?;
        }
        self.device("plic", layout::PLIC, |plic| {
            plic.controller(plic.plic_phandle())?;
            plic.fdt.property_u32("#address-cells", 0)?;
            plic.fdt.property_u32("riscv,ndev", Plic::SOURCES)?;
            plic.hart_interrupts([11, 9])?;
            plic.compatible(&["sifive,plic-1.0.0", "riscv,plic0"])
        })
    }

    /// The CLINT's registers as two devices, and a third for S-mode.
    fn aclint(&mut self) -> Result<()> {
        let software = |tree: &mut Self, name: &str, base, bit| {
            tree.device(name, Window { base, len: layout::SSWI.len }, |swi| {
                swi.fdt.property_u32("#interrupt-cells", 0)?;
                swi.fdt.property_null("interrupt-controller")?;
                swi.hart_interrupts([bit])?;
                swi.compatible(&[&format!("riscv,aclint-{name}")])
            })
        };
        software(self, "sswi", layout::SSWI.base, 1)?;
        let (mtimecmp, mtime) = (layout::CLINT.base.0 + 0x4000, layout::CLINT.base.0 + 0xbff8);
        self.node(&format!("mtimer@{mtimecmp:x}"), |timer| {
            timer.hart_interrupts([7])?;
            timer.fdt.property_array_u64("reg", &[mtime, 0x4008, mtimecmp, mtime - mtimecmp])?;
            timer.compatible(&["riscv,aclint-mtimer"])
        })?;
        software(self, "mswi", layout::CLINT.base, 3)
    }

    fn clint(&mut self) -> Result<()> {
        self.device("clint", layout::CLINT, |clint| {
            clint.hart_interrupts([3, 7])?;
            clint.compatible(&["sifive,clint0", "riscv,clint0"])
        })
    }

    fn pci(&mut self, ram_size: u64) -> Result<()> {
        const SLOT_SHIFT: usize = 11;
        let mut wires = Vec::new();
        for (slot, pin) in (0..Intx::LINES).flat_map(|slot| (0..Intx::LINES).map(move |pin| (slot, pin))) {
            let source = layout::PCI_IRQ + Intx::line_of(slot, pin) as u32;
            wires.extend([(slot as u32) << SLOT_SHIFT, 0, 0, pin as u32 + 1, self.plic_phandle(), source]);
        }
        self.fdt.property_array_u32("interrupt-map-mask", &[3 << SLOT_SHIFT, 0, 0, 7])?;
        self.fdt.property_array_u32("interrupt-map", &wires)?;
        let [low, high] = layout::pci_memory(ram_size);
        let mut ranges = Vec::new();
        // The spaces are I/O, 32-bit memory and 64-bit memory.
        for (space, on_bus, window) in [(1, 0, layout::PCI_IO), (2, low.base.0, low), (3, high.base.0, high)] {
            ranges.extend(u32::to_be_bytes(space << 24));
            ranges.extend([on_bus, window.base.0, window.len].into_iter().flat_map(u64::to_be_bytes));
        }
        self.fdt.property("ranges", &ranges)?;
        self.fdt.property_null("dma-coherent")?;
        self.fdt.property_array_u32("bus-range", &[0, 0xff])?;
        self.fdt.property_u32("linux,pci-domain", 0)?;
        self.fdt.property_string("device_type", "pci")?;
        self.fdt.property_u32("#interrupt-cells", 1)?;
        self.cells(3, 2)?;
        self.compatible(&["pci-host-ecam-generic"])
    }

    fn node(&mut self, name: &str, contents: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let node = self.fdt.begin_node(name)?;
        contents(self)?;
        self.fdt.end_node(node)
    }

    fn device(&mut self, name: &str, window: Window, contents: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.node(&format!("{name}@{:x}", window.base.0), |node| {
            node.fdt.property_array_u64("reg", &[window.base.0, window.len])?;
            contents(node)
        })
    }

    fn cells(&mut self, address: u32, size: u32) -> Result<()> {
        self.fdt.property_u32("#address-cells", address)?;
        self.fdt.property_u32("#size-cells", size)
    }

    fn compatible(&mut self, names: &[&str]) -> Result<()> {
        self.fdt.property_string_list("compatible", names.iter().map(|&name| name.into()).collect())
    }

    fn controller(&mut self, phandle: u32) -> Result<()> {
        self.fdt.property_phandle(phandle)?;
        self.fdt.property_null("interrupt-controller")?;
        self.fdt.property_u32("#interrupt-cells", 1)
    }

    /// A device that interrupts through the PLIC.
    fn source(&mut self, compatible: &str, irq: u32) -> Result<()> {
        self.fdt.property_u32("interrupts", irq)?;
        self.fdt.property_u32("interrupt-parent", self.plic_phandle())?;
        self.compatible(&[compatible])
    }

    /// Wires a controller to these bits of each hart's `mip`.
    fn hart_interrupts<const N: usize>(&mut self, bits: [u32; N]) -> Result<()> {
        let wires = (0..self.harts).flat_map(|hart| bits.map(|bit| [self.intc_phandle(hart), bit]));
        let cells: Vec<u32> = wires.flatten().collect();
        self.fdt.property_array_u32("interrupts-extended", &cells)
    }
}
