//! `-global`: a property for every device of a kind, which a device's own property overrides.

use std::ffi::{OsStr, OsString};

use anyhow::{Result, bail};

use super::cpu;
use super::options::Options;
use super::syntax::{Properties, boolean, text};
use crate::devices::virtio::MmioVersion;

#[derive(Default)]
pub struct Globals {
    devices: Vec<Global>,
    /// As in `-cpu`, each after a comma.
    harts: String,
}

struct Global {
    driver: String,
    property: String,
    value: OsString,
    is_used: bool,
}

pub fn global(options: &mut Options, list: &mut Properties) -> Result<()> {
    let raw = |value: &OsStr| Ok(value.to_owned());
    let dotted = list.keys().find(|key| key.contains('.')).map(String::from);
    let (driver, property, value) = match dotted.as_ref().and_then(|key| Some((key, key.split_once('.')?))) {
        Some((key, (driver, property))) => (driver.into(), property.into(), list.require(key, raw)?),
        None => (list.require("driver", text)?, list.require("property", text)?, list.require("value", raw)?),
    };
    match (&*driver, &*property) {
        ("virtio-mmio", "force-legacy") => {
            options.launch.config.mmio_version =
                if boolean(&value)? { MmioVersion::Legacy } else { MmioVersion::Modern }
        }
        ("virtio-mmio", "ioeventfd") => _ = boolean(&value)?,
        ("virtio-mmio", _) => bail!("virtio-mmio has force-legacy and ioeventfd only"),
        ("riscv-cpu" | "rv64-riscv-cpu", _) => {
            options.globals.harts += &format!(",{property}={}", text(&value)?.replace(',', ",,"));
            cpu(options, "rv64".as_ref())?;
        }
        _ => options.globals.devices.push(Global { driver, property, value, is_used: false }),
    }
    Ok(())
}

/// `-cpu`, with the global properties.
pub fn cpu(options: &mut Options, value: &OsStr) -> Result<()> {
    let value = text(value)?;
    let (model, own) = value.split_at(value.find(',').unwrap_or(value.len()));
    cpu::cpu(options, format!("{model}{}{own}", options.globals.harts).as_ref())
}

impl Globals {
    /// Adds the properties for a `-device` with this driver.
    pub fn fill_device(&mut self, driver: &str, list: &mut Properties) {
        let kind = |name: &str| name.split("-pci").next().unwrap_or(name).trim_end_matches("-device").to_owned();
        let is_pci = |name: &str| name.starts_with("virtio-") && !name.ends_with("-device");
        let applies = |name: &str| match name {
            "virtio-device" => driver.starts_with("virtio-"),
            "virtio-pci" => is_pci(driver),
            // A PCI device holds the `-device` of its kind.
            _ => kind(name) == kind(driver) && (is_pci(driver) || !is_pci(name)),
        };
        for global in self.devices.iter_mut().rev().filter(|global| applies(&global.driver)) {
            list.set_default(&global.property, &global.value);
            global.is_used = true;
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let unused = self.devices.iter().filter(|global| !global.is_used);
        unused.map(|Global { driver, property, .. }| format!("-global {driver}.{property}: there is no such device"))
    }
}
