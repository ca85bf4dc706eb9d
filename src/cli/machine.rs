//! The flags for the machine itself: board, RAM, engine and firmware.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, bail, ensure};

use super::devices::{automatic, no_effect, only_off};
use super::options::Options;
use super::syntax::{Properties, number, one_of, path, size, text};
use crate::machine::{Config, Firmware};

pub fn machine(options: &mut Options, list: &mut Properties) -> Result<()> {
    list.take("type", one_of(&["virt"]))?;
    list.take("aia", one_of(&["none"]))?;
    if list.take("acpi", automatic)? == Some(Some(true)) {
        bail!("acpi=on is not supported; the guest gets a device tree");
    }
    only_off(list, &["usb"])?;
    no_effect(list, &["graphics", "dump-guest-core", "mem-merge", "suppress-vmdesc"], &[])?;
    let config = &mut options.launch.config;
    config.aclint = list.switch("aclint")?.unwrap_or(config.aclint);
    for (key, file) in [("kernel", &mut options.kernel), ("initrd", &mut options.initrd), ("dtb", &mut config.dtb)] {
        *file = list.take(key, path)?.or(file.take());
    }
    let raw = |value: &OsStr| Ok(value.to_owned());
    list.take("append", raw)?.map(|value| append(options, &value)).transpose()?;
    list.take("firmware", raw)?.map(|value| bios(options, &value)).transpose()?;
    for name in list.take("accel", text)?.iter().flat_map(|names| names.split(':')) {
        options.accelerators.add(name.as_ref())?;
    }
    if let Some(path) = list.take("dumpdtb", path)? {
        options.launch.dump_dtb = Some(path);
    }
    Ok(())
}

pub fn memory(options: &mut Options, list: &mut Properties) -> Result<()> {
    list.take("slots", number)?;
    list.take("maxmem", |value| size(value, 1))?;
    options.launch.config.memory = list.require("size", ram_size)?;
    Ok(())
}

/// QEMU takes 0 for the default, and rounds up to 8 KiB.
pub fn ram_size(value: &OsStr) -> Result<u64> {
    Ok(match size(value, 1 << 20)? {
        0 => Config::default().memory,
        bytes => bytes.checked_next_multiple_of(8192).unwrap_or(bytes),
    })
}

pub fn bios(options: &mut Options, value: &OsStr) -> Result<()> {
    options.launch.config.firmware = match value.as_bytes() {
        b"default" => Firmware::BuiltIn,
        b"none" => Firmware::None,
        _ => Firmware::File(path(value)?),
    };
    Ok(())
}

pub fn append(options: &mut Options, value: &OsStr) -> Result<()> {
    options.bootargs = value.as_bytes().to_vec();
    Ok(())
}

pub fn strace(options: &mut Options, value: &OsStr) -> Result<()> {
    let name = text(value)?;
    // QEMU's user-mode emulator has a flag of this name that takes no argument.
    ensure!(!name.is_empty() && !name.starts_with('-'), "give the name of the program to trace");
    ensure!(options.launch.strace.replace(name).is_none(), "only one program can be traced");
    Ok(())
}

/// The accelerators that were named, in order of preference.
#[derive(Default)]
pub struct Accelerators(Vec<&'static str>);

pub fn accel(options: &mut Options, list: &mut Properties) -> Result<()> {
    if options.accelerators.add(list.require("accel", text)?.as_ref())? != "tcg" {
        return Ok(());
    }
    let engine = &mut options.launch.config.engine;
    engine.jit = list.switch("jit")?.unwrap_or(engine.jit);
    let hot = list.take("hot", number)?.map(|count: usize| u8::try_from(count)).transpose();
    engine.hot = hot.context("hot must be from 0 to 255")?.unwrap_or(engine.hot);
    engine.stats = list.switch("stats")?.unwrap_or(engine.stats);
    engine.code_limit = list.take("tb-size", number)?.map_or(engine.code_limit, |mib| mib.saturating_mul(1 << 20));
    let trace = &mut options.launch.config.trace;
    trace.one_by_one = list.switch("one-insn-per-tb")?.unwrap_or(trace.one_by_one);
    list.switch("split-wx")?;
    list.take("thread", one_of(&["multi", "single"])).map(drop)
}

impl Accelerators {
    fn add(&mut self, name: &OsStr) -> Result<&'static str> {
        let hardware = ["kvm", "hvf", "whpx", "xen", "nvmm"].into_iter().find(|&known| known == name);
        let name = hardware.map_or_else(|| one_of(&["tcg"])(name), Ok)?;
        self.0.push(name);
        Ok(name)
    }

    pub fn check(&self, warnings: &mut Vec<String>) -> Result<()> {
        match self.0.first() {
            None | Some(&"tcg") => {}
            Some(first) if self.0.contains(&"tcg") => {
                warnings.push(format!("-accel {first} is not available; using tcg"))
            }
            Some(first) => bail!("-accel {first} is not available; use -accel tcg"),
        }
        Ok(())
    }
}
