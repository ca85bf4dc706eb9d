//! Decides where the firmware, kernel, initrd and device tree go, and puts them there at each reset.
//!
//! The files are read once, so every reboot loads the same bytes. The addresses are QEMU's wherever those work.

use std::io;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::gate::Gate;
use super::handoff::Handoff;
use super::layout::{RAM_BASE, SBI_RESERVED};
use super::{Boot, Config, Firmware, Loader, layout, rom};
use crate::bus::{PAGE_SIZE, PhysAddr, Ram};
use crate::devices::Rom;
use crate::formats::{self, Program, Segment};
use crate::host::entropy::{Entropy, HostEntropy};
use crate::isa::{Extension, Extensions};

/// Kernels and the device tree start on a megapage.
const ALIGNMENT: u64 = 2 << 20;
/// Where OpenSBI's `fw_jump` copies the device tree, unless it was built with another address.
const FW_JUMP_FDT: u64 = 0x8220_0000;

/// The device tree that the guest would be handed. The machine need have nothing to boot.
pub fn device_tree(config: &Config) -> Result<Vec<u8>> {
    config.validate()?;
    Ok(Images::read(config)?.tree.flatten(&mut HostEntropy))
}

pub struct Images {
    /// Each with the flag and file that it comes from.
    segments: Vec<(String, Segment)>,
    tree: Handoff,
    fdt: PhysAddr,
    /// Where the reset ROM jumps.
    firmware: PhysAddr,
    kernel: Option<PhysAddr>,
    built_in_sbi: bool,
    /// Written after the segments.
    patches: Vec<(u64, Vec<u8>)>,
    /// The harts that skip the ROM, and where they start.
    starts: Vec<(usize, PhysAddr)>,
    extensions: Extensions,
}

/// What a replay knows of the images.
#[derive(Serialize, Deserialize)]
struct Outline {
    fdt: PhysAddr,
    firmware: PhysAddr,
    kernel: Option<PhysAddr>,
    starts: Vec<(usize, PhysAddr)>,
}

impl Images {
    /// As [`Self::new`], but a replay reads no file. It has what each reset loads in its recording.
    pub fn behind(gate: &Gate, config: &Config) -> Result<Self> {
        let images = if gate.is_replaying() { Self::none(config)? } else { Self::new(config)? };
        let Self { fdt, firmware, kernel, .. } = images;
        let Outline { fdt, firmware, kernel, starts } =
            gate.fact(|| Ok(Outline { fdt, firmware, kernel, starts: images.starts.clone() }))?;
        Ok(Self { fdt, firmware, kernel, starts, ..images })
    }

    /// Reads and places the images, and checks that they can boot.
    pub fn new(config: &Config) -> Result<Self> {
        let images = Self::read(config)?;
        match (&config.firmware, &config.kernel) {
            (Firmware::BuiltIn, _) if images.kernel.is_none() => {
                bail!("there is nothing to boot; give -kernel FILE, -bios FILE or both")
            }
            (Firmware::BuiltIn, _) if !images.starts.is_empty() => {
                bail!("-device loader: cpu-num starts a hart in M-mode, where the built-in SBI is; add `-bios none`")
            }
            (Firmware::BuiltIn, _) if !config.extensions.has(Extension::S) => {
                bail!("-cpu: the built-in SBI starts the kernel in S-mode, which these harts lack; use -bios none")
            }
            (Firmware::BuiltIn, _) => {
                if let Some(name) = images.name_in(RAM_BASE.0..RAM_BASE.0 + SBI_RESERVED.len) {
                    bail!(
                        "{name}: it is linked at the start of RAM, {RAM_BASE}, where the SBI firmware lives; \
                         add `-bios none` to run it in M-mode, or link it at 0x80200000"
                    );
                }
            }
            (Firmware::None, Some(kernel)) => ensure!(
                images.name_in(RAM_BASE.0..RAM_BASE.0 + 1).is_some() || !images.starts.is_empty(),
                "-kernel {}: with `-bios none` harts start at {RAM_BASE}, and it has nothing there; \
                 link it at that address, or leave out `-bios none` to run it in S-mode",
                kernel.path.display()
            ),
            (Firmware::None, None) => {}
            (Firmware::File(path), _) => {
                if path.file_stem().is_some_and(|name| name == "fw_jump")
                    && let Some(name) = images.name_in(FW_JUMP_FDT..FW_JUMP_FDT + images.tree.size())
                {
                    tracing::warn!(
                        "fw_jump usually copies the device tree to {FW_JUMP_FDT:#x}, which would damage {name}; \
                         use fw_dynamic, or leave out -bios"
                    );
                }
            }
        }
        Ok(images)
    }

    pub fn rom(&self) -> Rom {
        rom::build(self.firmware, self.fdt, self.kernel, self.extensions)
    }

    pub fn boot(&self) -> Boot {
        match self.kernel {
            Some(entry) if self.built_in_sbi => Boot::Sbi { entry, fdt: self.fdt },
            _ => Boot::Rom(layout::ROM.base),
        }
    }

    /// Where a hart starts, if not where [`Self::boot`] says.
    pub fn start_of(&self, hart: usize) -> Option<PhysAddr> {
        self.starts.iter().rfind(|(chosen, _)| *chosen == hart).map(|(_, address)| *address)
    }

    /// Each image's name and addresses, in their order.
    pub fn contents(&self) -> Vec<(String, Range<u64>)> {
        let mut all: Vec<_> =
            self.segments.iter().map(|(name, segment)| (name.clone(), segment.span.clone())).collect();
        all.push(("fdt".into(), self.fdt.0..self.fdt.0 + self.tree.size()));
        all.sort_by_key(|(_, span)| span.start);
        all
    }

    /// All that [`Self::load`] writes.
    pub fn spans(&self) -> Vec<Range<u64>> {
        let patches = self.patches.iter().map(|(address, bytes)| *address..address + bytes.len() as u64);
        self.contents().into_iter().map(|(_, span)| span).chain(patches).collect()
    }

    /// The longest stretch of RAM that holds no image, aligned for a stack.
    pub fn largest_gap(&self, memory: u64) -> Range<u64> {
        let mut edges = vec![RAM_BASE.0];
        edges.extend(self.contents().into_iter().flat_map(|(_, span)| [span.start, span.end]));
        edges.push(RAM_BASE.0 + memory);
        let gaps = edges.chunks(2).map(|gap| gap[0].next_multiple_of(16)..gap[1] & !15);
        gaps.max_by_key(|gap| gap.end.saturating_sub(gap.start)).unwrap_or_default()
    }

    /// RAM that `is_blank` needs no zeros, and stays untouched and so free of cost where it would get them.
    pub fn load(&self, ram: &Ram, is_blank: bool, entropy: &mut dyn Entropy) -> io::Result<()> {
        let write = |address, bytes: &[u8]| ram.write(PhysAddr(address), bytes).map_err(io::Error::other);
        for (_, Segment { span, data }) in &self.segments {
            data.for_each_piece(|offset, bytes| write(span.start + offset, bytes))?;
            if !is_blank {
                for address in (span.start + data.len()..span.end).step_by(PAGE_SIZE as usize) {
                    write(address, &[0; PAGE_SIZE as usize][..PAGE_SIZE.min(span.end - address) as usize])?;
                }
            }
        }
        write(self.fdt.0, &self.tree.flatten(entropy))?;
        self.patches.iter().try_for_each(|(address, bytes)| write(*address, bytes))
    }

    fn none(config: &Config) -> Result<Self> {
        Ok(Self {
            segments: Vec::new(),
            tree: Handoff::new(config)?,
            fdt: PhysAddr::default(),
            firmware: RAM_BASE,
            kernel: None,
            patches: Vec::new(),
            starts: Vec::new(),
            built_in_sbi: config.firmware == Firmware::BuiltIn,
            extensions: config.extensions,
        })
    }

    fn read(config: &Config) -> Result<Self> {
        let ram = RAM_BASE.0..RAM_BASE.0 + config.memory;
        let mut images = Self::none(config)?;
        let initrd = config.kernel.as_ref().and_then(|kernel| kernel.initrd.as_deref());
        if initrd.is_some() {
            images.tree.set_initrd(&(0..0));
        }
        if images.built_in_sbi && (config.kernel.is_some() || !config.loaders.is_empty()) {
            images.tree.hide_machine_mode();
        }
        let fdt_size = images.tree.size();
        let fdt = ram.end.saturating_sub(fdt_size) & !(ALIGNMENT - 1);
        ensure!(fdt >= ram.start, "the device tree is larger than RAM; raise -m");
        images.fdt = PhysAddr(fdt);

        let firmware_end = match &config.firmware {
            Firmware::BuiltIn => RAM_BASE.0 + SBI_RESERVED.len,
            Firmware::None => RAM_BASE.0,
            Firmware::File(path) => {
                let (entry, _) = images.add_program("-bios", path, ram.start, &ram)?;
                images.firmware = PhysAddr(entry);
                ensure!(ram.contains(&entry), "-bios {}: its entry point, {entry:#x}, is not in RAM", path.display());
                images.end()
            }
        };
        if let Some(kernel) = &config.kernel {
            let (_, start) =
                images.add_program("-kernel", &kernel.path, firmware_end.next_multiple_of(ALIGNMENT), &ram)?;
            images.kernel = Some(PhysAddr(start));
            if let Some(path) = initrd {
                images.add_initrd(path, start + (config.memory / 2).min(512 << 20), config.memory)?;
            }
        }
        config.loaders.iter().try_for_each(|loader| images.add_loader(loader, &ram, config.harts))?;
        // What a loader has put where a kernel would go is the kernel.
        let usual = firmware_end.next_multiple_of(ALIGNMENT);
        images.kernel = images.kernel.or(images.name_in(usual..usual + 1).map(|_| PhysAddr(usual)));
        if let Some(name) = images.name_in(fdt..fdt + fdt_size) {
            bail!("{name}: it overlaps the device tree at {fdt:#x}, near the end of RAM; raise -m");
        }
        Ok(images)
    }

    /// Returns the program's entry point and its start.
    fn add_program(&mut self, flag: &str, path: &Path, base: u64, ram: &Range<u64>) -> Result<(u64, u64)> {
        let name = format!("{flag} {}", path.display());
        let program = Program::read(path, base, ram).with_context(|| name.clone())?;
        self.add(name, program, ram)
    }

    fn add_loader(&mut self, loader: &Loader, ram: &Range<u64>, harts: usize) -> Result<()> {
        let start = match *loader {
            Loader::File { ref path, address, is_raw, hart } => {
                let name = format!("-device loader,file={}", path.display());
                let program = Program::read_placed(path, address, is_raw, ram).with_context(|| name.clone())?;
                hart.zip(Some(self.add(name, program, ram)?.0))
            }
            Loader::Data { address, ref bytes } => {
                let fits = address >= ram.start && address.saturating_add(bytes.len() as u64) <= ram.end;
                ensure!(fits, "-device loader: the data at {address:#x} is not in RAM");
                self.patches.push((address, bytes.clone()));
                None
            }
            Loader::Start { address, hart } => Some((hart, address)),
        };
        if let Some((hart, address)) = start {
            ensure!(hart < harts, "-device loader: there is no hart {hart}; raise -smp");
            ensure!(address.is_multiple_of(2), "-device loader: a hart cannot start at the odd address {address:#x}");
            self.starts.push((hart, PhysAddr(address)));
        }
        Ok(())
    }

    fn add(&mut self, name: String, program: Program, ram: &Range<u64>) -> Result<(u64, u64)> {
        for Segment { span, .. } in &program.segments {
            if let Some(other) = self.name_in(span.clone()) {
                let hint = if span.start == ram.start { "with `-bios none` it runs alone" } else { "link it higher" };
                bail!("{name}: its bytes at {:#x}..{:#x} overlap {other}; {hint}", span.start, span.end);
            }
        }
        self.segments.extend(program.segments.into_iter().map(|segment| (name.clone(), segment)));
        Ok((program.entry, program.start))
    }

    /// It goes to `preferred`, or as near as the kernel below it and the device tree above it allow.
    fn add_initrd(&mut self, path: &Path, preferred: u64, limit: u64) -> Result<()> {
        let name = format!("-initrd {}", path.display());
        let data = formats::read_data(path, limit).with_context(|| name.clone())?;
        let lowest = self.end().next_multiple_of(ALIGNMENT);
        let highest = PhysAddr(self.fdt.0.saturating_sub(data.len())).page().0;
        ensure!(lowest <= highest, "{name}: its {} bytes do not fit in RAM after the kernel; raise -m", data.len());
        let start = preferred.clamp(lowest, highest);
        let span = start..start + data.len();
        self.tree.set_initrd(&span);
        self.segments.push((name, Segment { span, data }));
        Ok(())
    }

    fn end(&self) -> u64 {
        self.segments.iter().map(|(_, segment)| segment.span.end).fold(RAM_BASE.0, u64::max)
    }

    /// The name of an image that has any of these addresses.
    fn name_in(&self, range: Range<u64>) -> Option<&str> {
        let overlaps = |span: &Range<u64>| span.start < range.end && range.start < span.end;
        self.segments.iter().find(|(_, segment)| overlaps(&segment.span)).map(|(name, _)| name.as_str())
    }
}

#[cfg(test)]
mod tests;
