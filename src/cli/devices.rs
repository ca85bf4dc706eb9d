//! The flags for devices and their back ends, which name each other by id and may come in any order.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::options::Options;
use super::syntax::{Properties, boolean, one_of, parsed, path, text};
use super::table::USE_MMIO_DISK;
use crate::block::DiskOptions;
use crate::devices::virtio::{MmioVersion, NetFeatures};
use crate::machine::{Virtio, VirtioKind};
use crate::net::{MacAddress, UserOptions};

const DRIVERS: &[&str] = &["virtio-blk-device", "virtio-net-device", "virtio-rng-device"];

#[derive(Default)]
pub struct Devices {
    pub snapshot: bool,
    drives: Backends<Drive>,
    netdevs: Backends<UserOptions>,
    rngs: Backends<Option<PathBuf>>,
    devices: Vec<(Option<usize>, Frontend)>,
}

struct Drive {
    disk: DiskOptions,
    /// Overrides `-snapshot`.
    snapshot: Option<bool>,
    /// Whether it has `if=none`. Without that, QEMU would give it a PCI device of its own.
    is_detached: bool,
}

enum Frontend {
    Block { drive: String, serial: String },
    Net { netdev: String, mac: Option<MacAddress>, features: NetFeatures },
    Rng { rng: Option<String> },
}

/// Back ends by id. A device takes its back end, and leaves `None`.
struct Backends<T>(Vec<(String, Option<T>)>);

impl<T> Default for Backends<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Backends<T> {
    fn add(&mut self, id: String, backend: T) -> Result<()> {
        ensure!(self.0.iter().all(|(other, _)| *other != id), "id '{id}' is used twice");
        self.0.push((id, Some(backend)));
        Ok(())
    }

    fn take(&mut self, flag: &str, id: &str) -> Result<T> {
        let found = self.0.iter_mut().find(|(other, _)| other == id);
        let (_, backend) = found.with_context(|| format!("-device: there is no {flag} with id={id}"))?;
        backend.take().with_context(|| format!("-device: two devices use the {flag} with id={id}"))
    }

    fn unused(&self) -> impl Iterator<Item = (&str, &T)> {
        self.0.iter().filter_map(|(id, backend)| Some((id.as_str(), backend.as_ref()?)))
    }
}

pub fn drive(options: &mut Options, list: &mut Properties) -> Result<()> {
    let interface = list.take("if", text)?;
    if let Some(name) = interface.as_ref().filter(|&name| name != "none") {
        bail!("if={name} is not supported; {USE_MMIO_DISK}");
    }
    list.take("media", one_of(&["disk"]))?;
    list.take("aio", one_of(&["threads", "native", "io_uring"]))?;
    let discard = list.take("discard", one_of(&["ignore", "off", "unmap", "on"]))?;
    let disk = DiskOptions {
        path: list.require("file", path)?,
        format: list.take("format", parsed)?,
        read_only: list.switch("readonly")?.or(list.switch("read-only")?).unwrap_or(false),
        snapshot: false,
        discard: matches!(discard, Some("unmap" | "on")),
        cache: list.take("cache", parsed)?.unwrap_or_default(),
        no_locking: list.take("file.locking", one_of(&["auto", "on", "off"]))? == Some("off"),
    };
    let drive = Drive { disk, snapshot: list.switch("snapshot")?, is_detached: interface.is_some() };
    let id =
        list.take("id", text)?.with_context(|| format!("no device can use a drive without an id; {USE_MMIO_DISK}"))?;
    options.devices.drives.add(id, drive)
}

pub fn netdev(options: &mut Options, list: &mut Properties) -> Result<()> {
    list.require("type", one_of(&["user"]))?;
    ensure!(list.switch("ipv4")? != Some(false), "ipv4=off is not supported: the network has IPv4 only");
    ensure!(list.switch("ipv6")? != Some(true), "ipv6=on is not supported: the network has IPv4 only");
    let user = UserOptions {
        net: list.take("net", parsed)?.unwrap_or_default(),
        host: list.take("host", parsed)?,
        dns: list.take("dns", parsed)?,
        dhcpstart: list.take("dhcpstart", parsed)?,
        resolver: list.take("resolver", parsed)?,
        restrict: list.switch("restrict")?.unwrap_or(false),
        hostfwd: list.all("hostfwd", parsed)?,
        hostname: list.take("hostname", text)?,
        domainname: list.take("domainname", text)?,
        dnssearch: list.all("dnssearch", text)?,
        tftp: list.take("tftp", path)?,
        tftp_server_name: list.take("tftp-server-name", text)?,
        bootfile: list.take("bootfile", text)?,
    };
    options.devices.netdevs.add(list.require("id", text)?, user)
}

pub fn object(options: &mut Options, list: &mut Properties) -> Result<()> {
    let is_file = list.require("qom-type", one_of(&["rng-random", "rng-builtin"]))? == "rng-random";
    let source = if is_file { list.take("filename", path)? } else { None };
    options.devices.rngs.add(list.require("id", text)?, source)
}

pub fn device(options: &mut Options, list: &mut Properties) -> Result<()> {
    let name = list.require("driver", text)?;
    let over_mmio = format!("{}-device", name.strip_suffix("-pci").unwrap_or(&name));
    ensure!(!DRIVERS.contains(&&*over_mmio), "{name} needs PCI, which is not supported; use {over_mmio}");
    let frontend = match one_of(DRIVERS)(name.as_ref())? {
        "virtio-blk-device" => Frontend::Block {
            drive: list.require("drive", text)?,
            serial: list.take("serial", text)?.unwrap_or_default(),
        },
        "virtio-net-device" => {
            let mut features = NetFeatures::default();
            for name in NetFeatures::names() {
                features.set(name, list.switch(name)?.unwrap_or(true));
            }
            let mac = list.take("mac", parsed::<MacAddress>)?.filter(|mac| !mac.is_unset());
            Frontend::Net { netdev: list.require("netdev", text)?, mac, features }
        }
        _ => Frontend::Rng { rng: list.take("rng", text)? },
    };
    list.take("id", text)?;
    options.devices.devices.push((list.take("bus", slot)?, frontend));
    Ok(())
}

fn slot(bus: &OsStr) -> Result<usize> {
    let slot = text(bus)?.strip_prefix("virtio-mmio-bus.").and_then(|slot| slot.parse().ok());
    slot.with_context(|| format!("there is no bus '{}'; use virtio-mmio-bus.0 to virtio-mmio-bus.7", bus.display()))
}

pub fn global(options: &mut Options, list: &mut Properties) -> Result<()> {
    let legacy = match list.take("virtio-mmio.force-legacy", boolean)? {
        None if list.keys().any(|key| key == "driver") => {
            list.require("driver", one_of(&["virtio-mmio"]))?;
            list.require("property", one_of(&["force-legacy"]))?;
            list.require("value", boolean)?
        }
        legacy => legacy.context("only virtio-mmio.force-legacy=on|off can be set")?,
    };
    options.launch.config.mmio_version = if legacy { MmioVersion::Legacy } else { MmioVersion::Modern };
    Ok(())
}

impl Devices {
    /// Gives each device its back end.
    pub fn connect(mut self, warnings: &mut Vec<String>) -> Result<Vec<Virtio>> {
        let chosen_mac =
            |(_, frontend): &(_, Frontend)| if let Frontend::Net { mac, .. } = frontend { *mac } else { None };
        let chosen_macs: Vec<_> = self.devices.iter().filter_map(chosen_mac).collect();
        let mut free_macs = (0..=u8::MAX).map(MacAddress::nth).filter(|mac| !chosen_macs.contains(mac));

        let mut devices = Vec::new();
        for (slot, frontend) in self.devices {
            let kind = match frontend {
                Frontend::Block { drive, serial } => {
                    let Drive { disk, snapshot, .. } = self.drives.take("-drive", &drive)?;
                    VirtioKind::Block {
                        disk: DiskOptions { snapshot: snapshot.unwrap_or(self.snapshot), ..disk },
                        serial,
                    }
                }
                Frontend::Net { netdev, mac, features } => VirtioKind::Net {
                    user: Box::new(self.netdevs.take("-netdev", &netdev)?),
                    mac: mac.or_else(|| free_macs.next()).unwrap_or_default(),
                    features,
                },
                Frontend::Rng { rng: Some(id) } => VirtioKind::Rng { source: self.rngs.take("-object", &id)? },
                Frontend::Rng { rng: None } => VirtioKind::Rng { source: None },
            };
            devices.push(Virtio { slot, kind });
        }

        if let Some((id, _)) = self.drives.unused().find(|(_, drive)| !drive.is_detached) {
            bail!(
                "-drive id={id}: on its own it needs PCI, which is not supported; add -device virtio-blk-device,drive={id}"
            );
        }
        let unused =
            |flag, id, device| format!("{flag} id={id} is not used; to attach it, add -device virtio-{device}={id}");
        warnings.extend(self.drives.unused().map(|(id, _)| unused("-drive", id, "blk-device,drive")));
        warnings.extend(self.netdevs.unused().map(|(id, _)| unused("-netdev", id, "net-device,netdev")));
        warnings.extend(self.rngs.unused().map(|(id, _)| unused("-object", id, "rng-device,rng")));
        Ok(devices)
    }
}
