//! What a machine is made of. Flags, boot scripts and library users all build this one plain value.
//!
//! It holds no open files, and back ends are nested in their devices, so nothing in it can dangle.
//! A snapshot stores it, so `crate::state`'s rules apply. What only concerns one session is skipped.
//! Messages name the flag that sets the field at fault.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::TraceOptions;
use super::layout::VIRTIO_SLOTS;
use crate::block::DiskOptions;
use crate::bus::PAGE_SIZE;
use crate::chardev::{CharOptions, DEFAULT_ESCAPE};
use crate::devices::pci::Address;
use crate::devices::virtio::PortIdentity;
use crate::devices::virtio::{MmioVersion, NetFeatures, PciMode};
use crate::host::calendar::Calendar;
use crate::isa::Extensions;
use crate::net::{MacAddress, NetOptions};
use crate::share::ShareOptions;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    /// RAM in bytes: a whole number of pages.
    pub memory: u64,
    pub harts: usize,
    pub extensions: Extensions,
    #[serde(skip)]
    pub engine: Engine,
    /// Deterministic mode.
    pub icount: Option<Icount>,
    /// Decides the guest's random bytes, and in deterministic mode how harts interleave. There the default is 0.
    pub seed: Option<u64>,
    pub firmware: Firmware,
    pub kernel: Option<Kernel>,
    /// A device tree to use in place of the generated one.
    #[serde(with = "crate::state::path")]
    pub dtb: Option<PathBuf>,
    /// Turns a reset by the guest into a power-off with status 0.
    pub no_reboot: bool,
    /// Turns a power-off into a pause.
    #[serde(skip)]
    pub no_shutdown: bool,
    /// Waits at the first instruction to be resumed.
    #[serde(skip)]
    pub start_paused: bool,
    /// What the UART is connected to.
    #[serde(skip)]
    pub serial: CharOptions,
    /// Character devices to open, whether or not anything here uses them.
    #[serde(skip)]
    pub chardevs: Vec<CharOptions>,
    /// The key that starts a command on a device with `mux`.
    #[serde(skip)]
    pub escape: u8,
    pub semihosting: Option<SemihostingOptions>,
    pub loaders: Vec<Loader>,
    /// Whether the CLINT is described as an ACLINT, and has its device for S-mode.
    pub aclint: bool,
    pub calendar: Calendar,
    #[serde(skip)]
    pub trace: TraceOptions,
    /// What the monitor calls the machine.
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub mmio_version: MmioVersion,
    pub devices: Vec<Virtio>,
}

/// How time passes in deterministic mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Icount {
    /// An instruction takes two to the power of this many nanoseconds.
    pub shift: u8,
    /// Whether idle time passes at the host's pace. Otherwise it is skipped.
    pub sleep: bool,
    /// Without [`Config::seed`], this decides how harts interleave, and random bytes are the host's.
    #[serde(default)]
    pub interleaving: Option<u64>,
}

/// How harts execute. None of this changes what a correct guest sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Engine {
    /// Whether hot code is compiled.
    pub jit: bool,
    /// The most compiled code to keep, in bytes.
    pub code_limit: usize,
    /// How often a block is interpreted before it is compiled.
    pub hot: u8,
    /// Prints the compiler's counters at exit.
    pub stats: bool,
    /// Writes a map of compiled code for Linux's `perf`.
    pub perf_map: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Firmware {
    /// The kernel starts in S-mode, and the emulator answers its SBI calls.
    #[default]
    BuiltIn,
    /// Harts start in M-mode at the start of RAM.
    None,
    File(#[serde(with = "crate::state::path")] PathBuf),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    #[serde(with = "crate::state::path")]
    pub path: PathBuf,
    #[serde(with = "crate::state::path")]
    pub initrd: Option<PathBuf>,
    /// The kernel's command line.
    pub bootargs: Option<Vec<u8>>,
}

/// What happens at each reset, besides the loading of the firmware and the kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Loader {
    /// A file without addresses of its own, or any that `is_raw`, goes to `address`. `hart` starts at its entry point.
    File {
        #[serde(with = "crate::state::path")]
        path: PathBuf,
        address: Option<u64>,
        is_raw: bool,
        hart: Option<usize>,
    },
    /// These go over anything else that is loaded there.
    Data { address: u64, bytes: Vec<u8> },
    /// The hart starts here in M-mode, and not in the ROM.
    Start { address: u64, hart: usize },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SemihostingOptions {
    /// `None` is standard error and input.
    pub console: Option<CharOptions>,
    /// Whether U-mode may call too.
    pub userspace: bool,
    pub command_line: Vec<u8>,
}

/// The ports of a virtio-serial device. Their numbers are distinct and below `max_ports`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SerialBus {
    pub max_ports: u32,
    pub ports: Vec<SerialPort>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SerialPort {
    pub identity: PortIdentity,
    pub chardev: Option<CharOptions>,
}

/// A virtio device and its place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Virtio {
    pub place: Place,
    pub kind: VirtioKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// The N of `virtio-mmio-bus.N`. `None` takes the highest free slot.
    Mmio(Option<usize>),
    /// `None` takes the lowest free slot.
    Pci(Option<Address>, PciMode),
}

impl Place {
    /// Where QEMU puts a device if nothing is said.
    pub const PCI: Self = Self::Pci(None, PciMode::Transitional);
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VirtioKind {
    /// The guest sees the first 20 bytes of `serial`.
    Block {
        disk: DiskOptions,
        serial: String,
    },
    Net {
        network: NetOptions,
        mac: MacAddress,
        features: NetFeatures,
    },
    /// The guest mounts the folder by `tag`.
    Share {
        folder: ShareOptions,
        tag: String,
    },
    Serial(SerialBus),
    /// Bytes come from a file, or else from the host's kernel.
    Rng {
        #[serde(with = "crate::state::path")]
        source: Option<PathBuf>,
    },
}

impl Default for Config {
    fn default() -> Self {
        Self {
            memory: 128 << 20,
            harts: 1,
            extensions: Extensions::default(),
            engine: Engine::default(),
            icount: None,
            seed: None,
            firmware: Firmware::default(),
            kernel: None,
            dtb: None,
            no_reboot: false,
            no_shutdown: false,
            start_paused: false,
            serial: CharOptions::default(),
            chardevs: Vec::new(),
            escape: DEFAULT_ESCAPE,
            semihosting: None,
            loaders: Vec::new(),
            aclint: false,
            calendar: Calendar::default(),
            trace: TraceOptions::default(),
            name: None,
            uuid: None,
            mmio_version: MmioVersion::default(),
            devices: Vec::new(),
        }
    }
}

impl Default for Engine {
    fn default() -> Self {
        Self { jit: true, code_limit: 256 << 20, hot: 10, stats: false, perf_map: false }
    }
}

impl Config {
    pub const HARTS: RangeInclusive<usize> = 1..=64;
    pub const MEMORY: RangeInclusive<u64> = 1 << 20..=1 << 40;
    /// As in QEMU, whose virtio devices have at most 1,024 queues.
    pub const PORTS: RangeInclusive<u32> = 1..=511;
    pub const CODE_LIMIT: RangeInclusive<usize> = 1 << 20..=1 << 30;

    /// Checks all that can be checked without opening a file.
    pub fn validate(&self) -> Result<()> {
        ensure!(Self::HARTS.contains(&self.harts), "-smp {}: the machine takes 1 to 64 harts", self.harts);
        ensure!(
            Self::MEMORY.contains(&self.memory) && self.memory.is_multiple_of(PAGE_SIZE),
            "-m: RAM must be whole pages from 1M to 1T, not {} bytes",
            self.memory
        );
        ensure!(self.icount.is_none_or(|icount| icount.shift <= 10), "-icount: shift must be from 0 to 10");
        ensure!(Self::CODE_LIMIT.contains(&self.engine.code_limit), "-accel: tb-size must be from 1 to 1024 (MiB)");
        for device in &self.devices {
            if let VirtioKind::Serial(SerialBus { max_ports, ports }) = &device.kind {
                ensure!(Self::PORTS.contains(max_ports), "-device virtio-serial: max_ports must be from 1 to 511");
                ensure!(
                    ports.iter().all(|port| port.identity.number < *max_ports),
                    "-device: nr= must be below max_ports"
                );
            }
        }
        self.slots()?;
        self.functions().map(drop)
    }

    /// The device in each virtio-mmio slot.
    pub fn slots(&self) -> Result<[Option<&VirtioKind>; VIRTIO_SLOTS]> {
        let mut slots = [None; VIRTIO_SLOTS];
        let mut wishes = Vec::new();
        for device in &self.devices {
            if let Place::Mmio(slot) = device.place {
                wishes.push((slot, &device.kind));
            }
        }
        // Named slots go first, so that the order of the devices cannot cause a clash.
        wishes.sort_by_key(|(slot, _)| slot.is_none());
        for (slot, kind) in wishes {
            let Some(slot) = slot.or_else(|| slots.iter().rposition(Option::is_none)) else {
                bail!("-device: the machine has {VIRTIO_SLOTS} virtio-mmio slots, and all are taken");
            };
            ensure!(slot < VIRTIO_SLOTS, "-device: there is no virtio-mmio-bus.{slot}; the buses are 0 to 7");
            let previous = slots[slot].replace(kind);
            ensure!(previous.is_none(), "-device: two devices ask for virtio-mmio-bus.{slot}, which takes one");
        }
        Ok(slots)
    }

    /// The device at each PCI address, apart from the host bridge.
    pub fn functions(&self) -> Result<BTreeMap<Address, (PciMode, &VirtioKind)>> {
        let mut functions = BTreeMap::new();
        let mut unplaced = Vec::new();
        for Virtio { place, kind } in &self.devices {
            match *place {
                Place::Pci(Some(address), mode) => {
                    ensure!(address.is_valid(), "-device: there is no addr={address}");
                    ensure!(address.slot() != 0, "-device: addr={address} is the host bridge's slot; use 1 to 1f");
                    ensure!(functions.insert(address, (mode, kind)).is_none(), "-device: two ask for addr={address}");
                }
                Place::Pci(None, mode) => unplaced.push((mode, kind)),
                Place::Mmio(_) => {}
            }
        }
        for device in unplaced {
            let mut firsts = (1..Address::SLOTS).filter_map(|slot| Address::new(slot, 0));
            let Some(address) = firsts.find(|address| !functions.contains_key(address)) else {
                bail!("-device: the machine has 31 PCI slots, and all are taken; share them with addr=SLOT.FUNCTION");
            };
            functions.insert(address, device);
        }
        for address in functions.keys() {
            let first = address.first_of_slot();
            ensure!(
                functions.contains_key(&first),
                "-device: no guest finds addr={address} without a device at {first}"
            );
        }
        Ok(functions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of the devices lands in each slot.
    fn place(wishes: &[Option<usize>]) -> Result<Vec<Option<usize>>> {
        let kind = |index: usize| VirtioKind::Rng { source: Some(index.to_string().into()) };
        let devices = wishes
            .iter()
            .enumerate()
            .map(|(index, &slot)| Virtio { place: Place::Mmio(slot), kind: kind(index) })
            .collect();
        let config = Config { devices, ..Config::default() };
        Ok(config.slots()?.map(|slot| (0..wishes.len()).find(|&index| slot == Some(&kind(index)))).to_vec())
    }

    #[test]
    fn slots_fill_downwards_around_the_named_ones() {
        let slots = place(&[None, Some(0), None, Some(6)]).unwrap();
        assert_eq!(slots, [Some(1), None, None, None, None, Some(2), Some(3), Some(0)]);
    }

    #[test]
    fn slots_are_not_shared_or_invented() {
        assert!(place(&[None; 8]).is_ok());
        assert!(place(&[None; 9]).is_err() && place(&[Some(8)]).is_err() && place(&[Some(1), Some(1)]).is_err());
    }
}
