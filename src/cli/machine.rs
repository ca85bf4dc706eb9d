//! The flags for the machine itself: board, harts, RAM, engine, firmware, console and log.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, bail, ensure};

use super::log;
use super::options::Options;
use super::syntax::{Properties, number, one_of, path, size, text};
use crate::machine::{Config, Firmware, Serial};

pub fn machine(options: &mut Options, list: &mut Properties) -> Result<()> {
    list.take("type", one_of(&["virt"]))?;
    list.take("aia", one_of(&["none"]))?;
    for key in ["acpi", "aclint", "usb"] {
        ensure!(list.switch(key)? != Some(true), "{key}=on is not supported; leave it out");
    }
    for name in list.take("accel", text)?.iter().flat_map(|names| names.split(':')) {
        options.accelerators.add(name.as_ref())?;
    }
    if let Some(path) = list.take("dumpdtb", path)? {
        options.launch.dump_dtb = Some(path);
    }
    Ok(())
}

pub fn memory(options: &mut Options, list: &mut Properties) -> Result<()> {
    // QEMU takes 0 for the default, and rounds up to 8 KiB.
    options.launch.config.memory = match list.require("size", |value| size(value, 1 << 20))? {
        0 => Config::default().memory,
        bytes => bytes.checked_next_multiple_of(8192).unwrap_or(bytes),
    };
    Ok(())
}

pub fn smp(options: &mut Options, list: &mut Properties) -> Result<()> {
    let harts = list.take("cpus", number)?;
    options.launch.config.harts = harts.unwrap_or(options.launch.config.harts);
    Ok(())
}

pub fn name(_: &mut Options, list: &mut Properties) -> Result<()> {
    list.take("guest", |_| Ok(()))?;
    list.switch("debug-threads").map(drop)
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

pub fn log_items(options: &mut Options, value: &OsStr) -> Result<()> {
    let names: Vec<_> = log::ITEMS.iter().map(|&(name, _)| name).collect();
    let chosen = text(value)?.split(',').map(|item| one_of(&names)(item.as_ref())).collect::<Result<Vec<_>>>()?;
    let items = log::ITEMS.iter().filter(|(name, _)| chosen.contains(name));
    options.launch.log.targets = items.map(|&(_, target)| target).collect();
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
    list.take("thread", one_of(&["multi"])).map(drop)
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

/// The flags that decide where the UART goes.
#[derive(Default)]
pub struct Console {
    serial: Option<Serial>,
    pub nographic: bool,
    pub no_defaults: bool,
    no_display: bool,
    no_monitor: bool,
}

pub fn serial(options: &mut Options, value: &OsStr) -> Result<()> {
    let serial = match value.as_bytes() {
        b"stdio" => Serial::Stdio { escapes: false },
        b"mon:stdio" => Serial::Stdio { escapes: true },
        b"null" | b"none" => Serial::Null,
        other => match other.strip_prefix(b"file:") {
            Some(name) => Serial::File(path(OsStr::from_bytes(name))?),
            None => bail!("this back end is not supported; use stdio, mon:stdio, file:PATH, null or none"),
        },
    };
    let console = &mut options.console;
    if value == "none" {
        console.no_defaults = true;
    } else if console.serial.is_none() {
        console.serial = Some(serial);
    } else {
        ensure!(serial == Serial::Null, "the board has one UART, and an earlier -serial has it");
    }
    Ok(())
}

pub fn display(options: &mut Options, value: &OsStr) -> Result<()> {
    one_of(&["none"])(value).map(|_| options.console.no_display = true)
}

pub fn monitor(options: &mut Options, value: &OsStr) -> Result<()> {
    one_of(&["none"])(value).map(|_| options.console.no_monitor = true)
}

impl Console {
    pub fn serial(self) -> Serial {
        // Where QEMU would open a window for the UART, the terminal stands in for it.
        let on_terminal = !self.no_defaults && (self.nographic || !self.no_display);
        self.serial.unwrap_or(if on_terminal { Serial::Stdio { escapes: !self.no_monitor } } else { Serial::Null })
    }
}
