//! The flags for devices and their back ends, which name each other by id and may come in any order.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::drives::{self, Drives};
use super::networks::{self, Networks};
use super::options::Options;
use super::syntax::{Properties, boolean, nearest, number, one_of, parsed, path, size, text};
use super::{loader, ports};
use crate::block::Cache;
use crate::devices::virtio::{NetFeatures, PciMode};
use crate::machine::{Place, SerialBus, Virtio, VirtioKind};
use crate::net::MacAddress;
use crate::share::ShareOptions;

pub type Reader = fn(&mut Properties) -> Result<Frontend>;

/// Each type of virtio device, with what reads its properties. Its drivers have these names and one of [`ENDINGS`].
const KINDS: &[(&str, Reader)] = &[
    ("virtio-blk", block),
    ("virtio-net", net),
    ("virtio-rng", rng),
    ("virtio-serial", |_| Ok(Frontend::Serial(0))),
    ("virtio-9p", share),
];

const ENDINGS: &[(&str, Place)] = &[
    ("-device", Place::Mmio(None)),
    ("-pci", Place::PCI),
    ("", Place::PCI),
    ("-pci-transitional", Place::PCI),
    ("-pci-non-transitional", Place::Pci(None, PciMode::Modern)),
];

const OTHERS: [&str; 3] = ["loader", "virtconsole", "virtserialport"];

/// What to do without the drivers whose names start like this.
const ADVICE: &[(&[&str], &str)] = &[
    (&["e1000", "rtl8139", "igb", "ne2k", "pcnet", "vmxnet", "usb-net"], "use virtio-net-pci"),
    (&["nvme", "virtio-scsi", "scsi-", "ide-", "ahci", "ich9-ahci", "sd", "usb-storage"], "use virtio-blk-pci"),
    (&["pcie-root-port", "pci-bridge", "pcie-pci-bridge"], "put the devices on bus=pcie.0"),
    (
        &[
            "virtio-gpu",
            "virtio-keyboard",
            "virtio-tablet",
            "virtio-mouse",
            "usb-",
            "qemu-xhci",
            "bochs",
            "ramfb",
            "VGA",
        ],
        "the board has no display, input devices or USB, so leave it out and use the serial console",
    ),
];

#[derive(Default)]
pub struct Devices {
    pub drives: Drives,
    pub networks: Networks,
    pub shares: Backends<ShareOptions>,
    rngs: Backends<Option<PathBuf>>,
    devices: Vec<(Place, Frontend)>,
}

pub enum Frontend {
    /// Its index among the buses of `Ports`.
    Serial(usize),
    Block {
        drive: String,
        serial: String,
        write_cache: Option<bool>,
        shared: bool,
        on_error: drives::ErrorActions,
    },
    Net {
        netdev: Option<String>,
        mac: Option<MacAddress>,
        features: NetFeatures,
    },
    Rng {
        rng: Option<String>,
    },
    Share {
        fsdev: String,
        tag: String,
    },
}

/// Back ends by id. A device takes its back end, and leaves `None`.
pub struct Backends<T>(Vec<(String, Option<T>)>);

impl<T> Default for Backends<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Backends<T> {
    pub fn has(&self, id: &str) -> bool {
        self.0.iter().any(|(other, _)| other == id)
    }

    pub fn add(&mut self, id: String, backend: T) -> Result<()> {
        ensure!(!self.has(&id), "id '{id}' is used twice");
        self.0.push((id, Some(backend)));
        Ok(())
    }

    /// The first of `prefix0`, `prefix1` and so on that is not in use.
    pub fn free_id(&self, prefix: &str) -> String {
        let mut ids = (0..).map(|index| format!("{prefix}{index}"));
        ids.find(|id| !self.has(id)).expect("there is no end to the ids")
    }

    pub fn take(&mut self, flag: &str, id: &str) -> Result<T> {
        let found = self.0.iter_mut().find(|(other, _)| other == id);
        let (_, backend) = found.with_context(|| format!("-device: there is no {flag} with id={id}"))?;
        backend.take().with_context(|| format!("-device: two devices use the {flag} with id={id}"))
    }

    pub fn unused(&self) -> impl Iterator<Item = (&str, &T)> {
        self.0.iter().filter_map(|(id, backend)| Some((id.as_str(), backend.as_ref()?)))
    }
}

pub fn object(options: &mut Options, list: &mut Properties) -> Result<()> {
    let kind = list.require("qom-type", one_of(&["rng-random", "rng-builtin", "filter-dump", "iothread"]))?;
    let id = list.require("id", text)?;
    match kind {
        "rng-random" => options.devices.rngs.add(id, list.take("filename", path)?),
        "rng-builtin" => options.devices.rngs.add(id, None),
        "filter-dump" => networks::filter_dump(options, list),
        _ => Ok(()),
    }
}

/// Every virtio driver's name, with what reads its properties and where it goes by default.
pub fn drivers() -> impl Iterator<Item = (String, Reader, Place)> {
    KINDS
        .iter()
        .flat_map(|&(kind, read)| ENDINGS.iter().map(move |&(ending, place)| (format!("{kind}{ending}"), read, place)))
}

pub fn device(options: &mut Options, list: &mut Properties) -> Result<()> {
    let name = list.require("driver", text)?;
    options.globals.fill_device(&name, list);
    let id = list.take("id", text)?;
    match &*name {
        "loader" => return loader::loader(options, list),
        "virtconsole" | "virtserialport" => return ports::port(options, list, name == "virtconsole"),
        _ => {}
    }
    let Some((_, read, place)) = drivers().find(|(driver, ..)| *driver == name) else {
        let names: Vec<_> = drivers().map(|(driver, ..)| driver).chain(OTHERS.map(String::from)).collect();
        let advice = ADVICE.iter().find(|(starts, _)| starts.iter().any(|start| name.starts_with(start)));
        match (advice, nearest(&name, names.iter().map(String::as_str))) {
            (Some((_, advice)), _) => bail!("'{name}' is not supported; {advice}"),
            (None, Some(meant)) => bail!("'{name}' is not supported; did you mean {meant}?"),
            (None, None) => bail!("'{name}' is not supported; -device help lists the drivers"),
        }
    };
    let place = match place {
        Place::Mmio(_) => Place::Mmio(list.take("bus", slot)?),
        Place::Pci(_, mode) => pci_place(list, mode)?,
    };
    list.take("bootindex", parsed::<i32>)?;
    only_off(list, &["packed", "iommu_platform"])?;
    let mut frontend = read(list)?;
    if let Frontend::Serial(index) = &mut frontend {
        *index = options.ports.add_bus(id.as_deref(), list)?;
    }
    options.devices.devices.push((place, frontend));
    Ok(())
}

/// Adds the `-device` that another flag stands for.
pub fn implied(options: &mut Options, properties: impl IntoIterator<Item = (&'static str, String)>) -> Result<()> {
    let items: Vec<_> =
        properties.into_iter().map(|(key, value)| format!("{key}={}", value.replace(',', ",,"))).collect();
    device(options, &mut Properties::parse(items.join(",").as_ref(), None))
}

fn pci_place(list: &mut Properties, mode: PciMode) -> Result<Place> {
    list.take("bus", one_of(&["pcie.0"]))?;
    list.take("romfile", text)?;
    no_effect(list, &["multifunction", "ioeventfd"], &["vectors", "rombar"])?;
    let no_legacy = list.take("disable-legacy", automatic)?.flatten().unwrap_or(mode == PciMode::Modern);
    let mode = match (no_legacy, list.switch("disable-modern")?.unwrap_or(false)) {
        (false, false) => PciMode::Transitional,
        (false, true) => PciMode::Legacy,
        (true, false) => PciMode::Modern,
        (true, true) => bail!("with neither the legacy nor the modern interface, the device cannot work"),
    };
    Ok(Place::Pci(list.take("addr", parsed)?, mode))
}

fn block(list: &mut Properties) -> Result<Frontend> {
    only_off(list, &["scsi"])?;
    no_effect(list, &[], &["num-queues", "queue-size"])?;
    list.take("iothread", text)?;
    list.take("logical_block_size", one_of(&["512"]))?;
    list.take("physical_block_size", |value| size(value, 1))?;
    Ok(Frontend::Block {
        drive: list.require("drive", text)?,
        serial: list.take("serial", text)?.unwrap_or_default(),
        write_cache: list.take("write-cache", automatic)?.flatten(),
        shared: list.switch("share-rw")?.unwrap_or(false),
        on_error: drives::ErrorActions::take(list)?,
    })
}

fn net(list: &mut Properties) -> Result<Frontend> {
    let never_offered =
        ["mq", "ctrl_vq", "gso", "host_tso6", "guest_tso6", "host_ecn", "guest_ecn", "host_ufo", "guest_ufo"];
    no_effect(list, &never_offered, &["rx_queue_size", "tx_queue_size"])?;
    let mut features = NetFeatures::default();
    for name in NetFeatures::names() {
        features.set(name, list.switch(name)?.unwrap_or(true));
    }
    let mac = list.take("mac", parsed::<MacAddress>)?.filter(|mac| !mac.is_unset());
    Ok(Frontend::Net { netdev: list.take("netdev", text)?, mac, features })
}

fn rng(list: &mut Properties) -> Result<Frontend> {
    no_effect(list, &[], &["max-bytes", "period"])?;
    Ok(Frontend::Rng { rng: list.take("rng", text)? })
}

fn share(list: &mut Properties) -> Result<Frontend> {
    Ok(Frontend::Share { fsdev: list.require("fsdev", text)?, tag: list.require("mount_tag", text)? })
}

/// Takes properties that only tune QEMU.
pub fn no_effect(list: &mut Properties, switches: &[&str], numbers: &[&str]) -> Result<()> {
    switches.iter().try_for_each(|key| list.switch(key).map(drop))?;
    numbers.iter().try_for_each(|key| list.take(key, number).map(drop))
}

pub fn only_off(list: &mut Properties, switches: &[&str]) -> Result<()> {
    for key in switches {
        ensure!(list.switch(key)? != Some(true), "{key}=on is not supported; leave it out");
    }
    Ok(())
}

/// A boolean, or `None` for `auto`.
pub fn automatic(value: &OsStr) -> Result<Option<bool>> {
    if value == "auto" { Ok(None) } else { boolean(value).map(Some) }
}

fn slot(bus: &OsStr) -> Result<usize> {
    let slot = text(bus)?.strip_prefix("virtio-mmio-bus.").and_then(|slot| slot.parse().ok());
    slot.with_context(|| format!("there is no bus '{}'; use virtio-mmio-bus.0 to virtio-mmio-bus.7", bus.display()))
}

/// The warning for a back end that no device has taken.
pub fn unused(flag: &str, id: &str, device: &str) -> String {
    format!("{flag} id={id} is not used; to attach it, add -device virtio-{device}={id}")
}

impl Devices {
    /// Gives each device its back end.
    pub fn connect(mut self, buses: &[SerialBus], warnings: &mut Vec<String>) -> Result<Vec<Virtio>> {
        let chosen_mac =
            |(_, frontend): &(_, Frontend)| if let Frontend::Net { mac, .. } = frontend { *mac } else { None };
        let chosen_macs: Vec<_> = self.devices.iter().filter_map(chosen_mac).collect();
        let mut free_macs = (0..=u8::MAX).map(MacAddress::nth).filter(|mac| !chosen_macs.contains(mac));

        let mut devices = Vec::new();
        for (place, frontend) in self.devices {
            let kind = match frontend {
                Frontend::Block { drive, serial, write_cache, shared, on_error } => {
                    let mut disk = self.drives.take(&drive)?;
                    disk.shared = shared;
                    on_error.apply(&mut disk);
                    disk.cache = match (write_cache, disk.cache) {
                        (Some(false), Cache::WriteBack) => Cache::WriteThrough,
                        (Some(true), Cache::WriteThrough) => Cache::WriteBack,
                        (_, cache) => cache,
                    };
                    VirtioKind::Block { disk, serial }
                }
                Frontend::Net { netdev, mac, features } => VirtioKind::Net {
                    network: self.networks.take(netdev, warnings)?,
                    mac: mac.or_else(|| free_macs.next()).unwrap_or_default(),
                    features,
                },
                Frontend::Share { fsdev, tag } => {
                    VirtioKind::Share { folder: self.shares.take("-fsdev", &fsdev)?, tag }
                }
                Frontend::Rng { rng: Some(id) } => VirtioKind::Rng { source: self.rngs.take("-object", &id)? },
                Frontend::Serial(index) => VirtioKind::Serial(buses[index].clone()),
                Frontend::Rng { rng: None } => VirtioKind::Rng { source: None },
            };
            devices.push(Virtio { place, kind });
        }
        // As in QEMU, these come after every `-device`.
        for disk in self.drives.take_attached()? {
            devices.push(Virtio { place: Place::PCI, kind: VirtioKind::Block { disk, serial: String::new() } });
        }

        warnings.extend(self.drives.unused().map(|id| unused("-drive", id, "blk-device,drive")));
        self.networks.finish(warnings)?;
        warnings.extend(self.shares.unused().map(|(id, _)| unused("-fsdev", id, "9p-device,mount_tag=TAG,fsdev")));
        warnings.extend(self.rngs.unused().map(|(id, _)| unused("-object", id, "rng-device,rng")));
        Ok(devices)
    }
}
