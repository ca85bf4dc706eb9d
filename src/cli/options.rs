//! Walks the arguments through the flag table, and then settles what depends on several flags.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};

use super::devices::Devices;
use super::drives;
use super::log::Log;
use super::machine::{Accelerators, Console};
use super::syntax::{Properties, nearest};
use super::table::{self, Action, Flag};
use crate::machine::{Config, Kernel};

/// What a command line asks for.
#[derive(Debug)]
pub enum Invocation {
    /// Help or a version.
    Print(String),
    Launch(Box<Launch>),
}

#[derive(Debug, Default)]
pub struct Launch {
    pub config: Config,
    pub log: Log,
    /// Write the device tree here, and do not run.
    pub dump_dtb: Option<PathBuf>,
    /// The symbols and types of the guest's kernel.
    pub vmlinux: Option<PathBuf>,
    /// The name of the program whose system calls are logged.
    pub strace: Option<String>,
    pub warnings: Vec<String>,
}

/// What the flags so far have said. They may come in any order.
#[derive(Default)]
pub struct Options {
    pub launch: Launch,
    pub kernel: Option<PathBuf>,
    pub initrd: Option<PathBuf>,
    pub bootargs: Vec<u8>,
    pub accelerators: Accelerators,
    pub console: Console,
    pub devices: Devices,
}

/// Reads QEMU's flags, without the program's name. It opens no file.
pub fn parse(arguments: &[OsString]) -> Result<Invocation> {
    let mut options = Options::default();
    let mut arguments = arguments.iter();
    let mut image = None;
    while let Some(word) = arguments.next() {
        if !word.as_encoded_bytes().starts_with(b"-") {
            // A second one is more likely the rest of an argument that lacks its quotes.
            if let Some(first) = image.replace(word) {
                bail!("'{}' is not a flag, and '{}' is already the disk image", word.display(), first.display());
            }
            drives::disk(&mut options, word).context("the disk image")?;
            continue;
        }
        let flag = find(&word.to_string_lossy())?;
        let name = word.display();
        let mut value = || arguments.next().with_context(|| format!("{name} needs an argument: {name} {}", flag.usage));
        let (value, outcome) = match flag.action {
            Action::Print(text) => return Ok(Invocation::Print(text())),
            Action::Refuse => bail!("{name} is not supported; {}", flag.help),
            Action::Switch(apply) => {
                apply(&mut options);
                continue;
            }
            Action::Value(apply) => value().map(|value| (value, apply(&mut options, value)))?,
            Action::List(apply) => {
                value().map(|value| (value, apply_list(flag, value, |list| apply(&mut options, list))))?
            }
        };
        outcome.with_context(|| format!("{name} {}", value.display()))?;
    }
    Ok(Invocation::Launch(Box::new(options.finish()?)))
}

fn find(word: &str) -> Result<&'static Flag> {
    let name = word.strip_prefix("--").unwrap_or(&word[1..]);
    let lookup = |name| table::flags().find(|flag| flag.names.contains(&name));
    lookup(name).ok_or_else(|| {
        if let Some((name, value)) = name.split_once('=').filter(|(name, _)| lookup(name).is_some()) {
            anyhow!("unknown flag {word}; did you mean -{name} {value}?")
        } else if let Some(name) = nearest(name, table::flags().flat_map(|flag| flag.names).copied()) {
            anyhow!("unknown flag {word}; did you mean -{name}?")
        } else {
            anyhow!("unknown flag {word}; -help lists the flags")
        }
    })
}

/// Hands a flag its properties, and refuses any that it leaves.
fn apply_list(flag: &Flag, value: &OsStr, apply: impl FnOnce(&mut Properties) -> Result<()>) -> Result<()> {
    if value.as_encoded_bytes().starts_with(b"{") {
        bail!("JSON is not supported; write key=value,key=value");
    }
    let mut properties = Properties::parse(value, flag.implied_key());
    let known = |key: &str| flag.keys().any(|known| known == key || Some(known) == key.strip_prefix("no"));
    // A typo comes first, because it is the cause of the missing property that `apply` would report.
    for key in properties.keys().filter(|key| !known(key)) {
        if let Some(meant) = nearest(key, flag.keys()) {
            bail!("unknown property '{key}'; did you mean {meant}?");
        }
    }
    let unknown = properties.keys().find(|key| !known(key)).map(String::from);
    apply(&mut properties)?;
    if let Some(key) = unknown {
        bail!("property '{key}' is not supported; the properties are {}", flag.keys().collect::<Vec<_>>().join(", "));
    }
    properties.keys().next().map_or(Ok(()), |key| bail!("property '{key}' does not apply here"))
}

impl Options {
    fn finish(self) -> Result<Launch> {
        let Self { mut launch, kernel, initrd, bootargs, accelerators, console, devices } = self;
        let bootargs = Some(bootargs).filter(|text| !text.is_empty());
        launch.config.kernel = match kernel {
            Some(path) => Some(Kernel { path, initrd, bootargs }),
            None if initrd.is_some() => bail!("-initrd needs -kernel"),
            None if bootargs.is_some() => bail!("-append needs -kernel"),
            None => None,
        };
        accelerators.check(&mut launch.warnings)?;
        launch.config.serial = console.serial();
        launch.config.devices = devices.connect(&mut launch.warnings)?;
        launch.config.validate()?;
        Ok(launch)
    }
}
