//! Walks the arguments through the flag table, and then settles what depends on several flags.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};

use super::console::Console;
use super::devices::Devices;
use super::globals::Globals;
use super::log::Log;
use super::machine::Accelerators;
use super::ports::Ports;
use super::process::Process;
use super::semihosting::Semihosting;
use super::smp::Topology;
use super::syntax::{Properties, nearest};
use super::table::{self, Action, Flag};
use super::{help, switches};
use crate::inspect::ProfileOptions;
use crate::machine::{Config, Firmware, Kernel, Loader};
use crate::monitor::{MonitorOptions, Protocol};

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
    pub monitors: Vec<MonitorOptions>,
    pub gdb: Option<crate::gdb::Options>,
    pub process: Process,
    /// Write the device tree here, and do not run.
    pub dump_dtb: Option<PathBuf>,
    /// The symbols and types of the guest's kernel.
    pub vmlinux: Option<PathBuf>,
    /// The name of the program whose system calls are logged.
    pub strace: Option<String>,
    /// A snapshot to start from.
    pub loadvm: Option<PathBuf>,
    /// Refuses a disk image that has changed since that snapshot, and so never undoes a write.
    pub keeps_writes: bool,
    pub record: Option<PathBuf>,
    /// A recording that takes the place of `config`.
    pub replay: Option<PathBuf>,
    pub checkpoint_memory: Option<u64>,
    pub profile: Option<ProfileOptions>,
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
    pub gdb: Option<super::gdb::Request>,
    pub ports: Ports,
    pub globals: Globals,
    pub topology: Topology,
    pub semihosting: Semihosting,
    pub firmware_folders: Vec<PathBuf>,
}

/// Reads QEMU's flags, without the program's name. It opens no file.
pub fn parse(arguments: &[OsString]) -> Result<Invocation> {
    let (mut arguments, mut steps, mut image) = (arguments.iter(), Vec::new(), None);
    while let Some(word) = arguments.next() {
        if !word.as_encoded_bytes().starts_with(b"-") {
            // A second one is more likely the rest of an argument that lacks its quotes.
            if let Some(first) = image.replace(word) {
                bail!("'{}' is not a flag, and '{}' is already the disk image", word.display(), first.display());
            }
            steps.push((find("-hda")?, "the disk image".into(), word.as_os_str()));
            continue;
        }
        let name = word.to_string_lossy();
        let flag = find(&name)?;
        let value = match flag.action {
            Action::Print(text) => return Ok(Invocation::Print(text())),
            Action::Refuse => bail!("{name} is not supported; {}", flag.help),
            Action::Switch(_) | Action::Implied(..) => OsStr::new(""),
            _ => arguments.next().with_context(|| format!("{name} needs an argument: {name} {}", flag.usage))?,
        };
        if let Some(text) = help_for(flag, value) {
            return Ok(Invocation::Print(text));
        }
        steps.push((flag, name, value));
    }
    // A global property holds for the devices before it too.
    steps.sort_by_key(|(flag, ..)| flag.names[0] != "global");
    let mut options = Options::default();
    for (flag, name, value) in steps {
        let outcome = match flag.action {
            Action::Switch(apply) => {
                apply(&mut options);
                continue;
            }
            Action::Implied(apply, value) => {
                apply(&mut options, value.as_ref()).with_context(|| name.to_string())?;
                continue;
            }
            Action::Value(apply) => apply(&mut options, value),
            Action::List(apply) => apply_list(flag, value, |list| apply(&mut options, list)),
            Action::Print(_) | Action::Refuse => continue,
        };
        outcome.with_context(|| format!("{name} {}", value.display()))?;
    }
    Ok(Invocation::Launch(Box::new(options.finish()?)))
}

/// What `-device help` or `-device virtio-blk,help` prints.
fn help_for(flag: &Flag, value: &OsStr) -> Option<String> {
    let listing = flag.listing?;
    if value == "help" || value == "?" {
        return Some(listing());
    }
    Properties::parse(value, flag.implied_key())
        .keys()
        .any(|key| key == "help" || key == "?")
        .then(|| help::describe(flag))
}

pub(super) fn find(word: &str) -> Result<&'static Flag> {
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
    let mut properties = Properties::read(value, flag.implied_key())?;
    let is_global = |key: &str| flag.names[0] == "global" && key.contains('.');
    let known =
        |key: &str| is_global(key) || flag.keys().any(|known| known == key || Some(known) == key.strip_prefix("no"));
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

impl Launch {
    pub(super) fn has_nothing_to_boot(&self) -> bool {
        let Config { firmware, kernel, loaders, .. } = &self.config;
        !matches!(firmware, Firmware::File(_)) && kernel.is_none() && loaders.is_empty()
    }

    /// The built-in SBI needs a kernel. A machine that a loader starts, or that is there to be looked at, needs neither.
    fn do_without_kernel(&mut self) {
        let has_qmp = self.monitors.iter().any(|monitor| monitor.protocol != Protocol::Human);
        let is_for_inspection = self.has_nothing_to_boot() && (self.config.start_paused || has_qmp);
        let config = &mut self.config;
        let starts = |loader: &Loader| matches!(loader, Loader::Start { .. } | Loader::File { hart: Some(_), .. });
        if is_for_inspection
            || config.firmware == Firmware::BuiltIn && config.kernel.is_none() && config.loaders.iter().any(starts)
        {
            config.firmware = Firmware::None;
        }
        if is_for_inspection && !std::mem::replace(&mut config.start_paused, true) {
            self.warnings.push("there is nothing to boot, so the machine starts paused".into());
        }
    }
}

impl Options {
    fn finish(self) -> Result<Launch> {
        let Self { mut launch, kernel, initrd, bootargs, accelerators, console, devices, .. } = self;
        let bootargs = Some(bootargs).filter(|text| !text.is_empty());
        launch.config.kernel = match kernel {
            Some(path) => Some(Kernel { path, initrd, bootargs }),
            None if initrd.is_some() => bail!("-initrd needs -kernel"),
            None if bootargs.is_some() => bail!("-append needs -kernel"),
            None => None,
        };
        accelerators.check(&mut launch.warnings)?;
        let config = &mut launch.config;
        config.harts = self.topology.harts()?;
        config.firmware = switches::find_firmware(std::mem::take(&mut config.firmware), &self.firmware_folders);
        config.semihosting = self.semihosting.finish(&console, config.kernel.as_ref())?;
        config.devices = devices.connect(&self.ports.finish(&console)?, &mut launch.warnings)?;
        launch.warnings.extend(self.globals.warnings());
        console.finish(&mut launch)?;
        self.gdb.map_or(Ok(()), |gdb| gdb.finish(&mut launch))?;
        launch.do_without_kernel();
        launch.prepare_to_record()?;
        launch.config.validate()?;
        Ok(launch)
    }
}
