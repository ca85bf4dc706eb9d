//! What must be the same in a machine that is saved and one that goes on from there. Each device checks its details.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use crate::machine::{Config, Firmware, VirtioKind};

pub fn compare(saved: &Config, config: &Config) -> Result<()> {
    let (then, now) = (describe(saved)?, describe(config)?);
    for part in then.keys().chain(now.keys()) {
        let [then, now] = [&then, &now].map(|parts| parts.get(part).map_or("nothing", String::as_str));
        if then != now {
            bail!("it was saved with {then} for {part}, and this machine has {now}");
        }
    }
    Ok(())
}

fn describe(config: &Config) -> Result<BTreeMap<String, String>> {
    let extensions: Vec<_> = config.extensions.iter().map(|extension| extension.name()).collect();
    let firmware = if config.firmware == Firmware::BuiltIn { "the built-in SBI" } else { "other firmware" };
    let mut parts = BTreeMap::from([
        ("-m".into(), format!("{}K", config.memory >> 10)),
        ("-smp".into(), config.harts.to_string()),
        ("-cpu".into(), extensions.join(",")),
        ("-bios".into(), firmware.into()),
        ("aclint".into(), if config.aclint { "on" } else { "off" }.into()),
        ("virtio-mmio".into(), format!("version {}", config.mmio_version as u32)),
    ]);
    for (slot, kind) in config.slots()?.into_iter().enumerate() {
        parts.extend(kind.map(|kind| (format!("virtio-mmio-bus.{slot}"), device(kind))));
    }
    for (address, (mode, kind)) in config.functions()? {
        parts.insert(format!("PCI address {address}"), format!("{} ({mode:?})", device(kind)));
    }
    Ok(parts)
}

fn device(kind: &VirtioKind) -> String {
    match kind {
        VirtioKind::Block { disk, .. } if disk.read_only => "a read-only disk".into(),
        VirtioKind::Block { .. } => "a disk".into(),
        VirtioKind::Net { .. } => "a network card".into(),
        VirtioKind::Share { tag, .. } => format!("the shared folder '{tag}'"),
        VirtioKind::Rng { .. } => "an entropy device".into(),
        VirtioKind::Serial(bus) => {
            let numbers: Vec<_> = bus.ports.iter().map(|port| port.identity.number).collect();
            format!("the serial ports {numbers:?} of {}", bus.max_ports)
        }
    }
}
