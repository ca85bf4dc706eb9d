//! The flags that say where the UART and the monitors go.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};

use super::chardev::{self, Named};
use super::options::{Launch, Options};
use super::syntax::{Properties, number, one_of, text};
use crate::chardev::{CharKind, CharOptions};
use crate::monitor::{MonitorOptions, Protocol};

#[derive(Default)]
pub struct Console {
    chardevs: Vec<CharOptions>,
    /// One for each `-serial`. The board has a UART for the first only.
    serials: Vec<Option<String>>,
    monitors: Vec<(String, Protocol)>,
    pub nographic: bool,
    pub no_defaults: bool,
    no_display: bool,
    no_monitor: bool,
}

pub fn chardev(options: &mut Options, list: &mut Properties) -> Result<()> {
    options.console.declare(Named::Inline(chardev::long_form(list)?)).map(drop)
}

pub fn serial(options: &mut Options, value: &OsStr) -> Result<()> {
    let console = &mut options.console;
    let id = format!("serial{}", console.serials.len());
    let id = if value == "none" { None } else { Some(console.declare_short(&id, value)?) };
    console.serials.push(id);
    Ok(())
}

pub fn monitor(options: &mut Options, value: &OsStr, protocol: Protocol) -> Result<()> {
    let console = &mut options.console;
    console.no_monitor = true;
    if value != "none" {
        let id = console.declare_short(&format!("compat_monitor{}", console.monitors.len()), value)?;
        console.monitors.push((id, protocol));
    }
    Ok(())
}

pub fn mon(options: &mut Options, list: &mut Properties) -> Result<()> {
    let pretty = list.switch("pretty")?.unwrap_or(false);
    let is_control = list.take("mode", one_of(&["readline", "control"]))? == Some("control");
    ensure!(is_control || !pretty, "pretty=on needs mode=control");
    list.take("id", text)?;
    let protocol = if is_control { Protocol::Qmp { pretty } } else { Protocol::Human };
    options.console.monitors.push((list.require("chardev", text)?, protocol));
    Ok(())
}

pub fn display(options: &mut Options, value: &OsStr) -> Result<()> {
    one_of(&["none"])(value).map(|_| options.console.no_display = true)
}

pub fn escape(options: &mut Options, value: &OsStr) -> Result<()> {
    options.launch.config.escape = number(value)?.try_into().ok().context("the escape is one byte, such as 0x14")?;
    Ok(())
}

impl Console {
    /// The device that a `chardev=` names.
    pub fn find(&self, flag: &str, id: &str) -> Result<CharOptions> {
        let found = self.chardevs.iter().find(|options| options.id == id).cloned();
        found.with_context(|| format!("{flag}: there is no -chardev with id={id}"))
    }

    /// Takes a short form, and returns the device's id. `mon:` in front puts a monitor on the device too.
    pub fn declare_short(&mut self, id: &str, value: &OsStr) -> Result<String> {
        let Some(value) = value.as_bytes().strip_prefix(b"mon:") else {
            return self.declare(chardev::short_form(id, value)?);
        };
        let named = match chardev::short_form(id, OsStr::from_bytes(value))? {
            Named::Inline(options) if options.is_stdio() => Named::Inline(CharOptions::terminal(id)),
            Named::Inline(options) => Named::Inline(CharOptions { mux: true, ..options }),
            named => named,
        };
        let id = self.declare(named)?;
        self.monitors.push((id.clone(), Protocol::Human));
        Ok(id)
    }

    fn declare(&mut self, named: Named) -> Result<String> {
        let options = match named {
            Named::Id(id) => return Ok(id),
            Named::Inline(options) => options,
        };
        ensure!(self.chardevs.iter().all(|other| other.id != options.id), "id '{}' is used twice", options.id);
        let id = options.id.clone();
        self.chardevs.push(options);
        Ok(id)
    }

    pub fn finish(mut self, launch: &mut Launch) -> Result<()> {
        self.add_defaults(launch.process.daemonize)?;
        ensure!(
            !(launch.process.daemonize && self.chardevs.iter().any(CharOptions::is_stdio)),
            "-daemonize leaves no terminal for stdio or -nographic; use `-display none`, with `-serial file:PATH`"
        );
        for (index, id) in self.serials.iter().enumerate() {
            match id.as_ref().map(|id| self.find("-serial", id)).transpose()? {
                Some(options) if index == 0 => launch.config.serial = options,
                Some(options) if options.kind != CharKind::Null => {
                    launch.warnings.push(format!("the board has one UART, so -serial number {} is idle", index + 1))
                }
                _ => {}
            }
        }
        for (id, protocol) in &self.monitors {
            launch.monitors.push(MonitorOptions { chardev: self.find("-mon", id)?, protocol: *protocol });
        }
        launch.config.chardevs = self.chardevs;
        Ok(())
    }

    /// Gives the terminal to the UART and the monitor, as far as no flag has placed them.
    fn add_defaults(&mut self, daemonize: bool) -> Result<()> {
        let is_free = !self.chardevs.iter().any(CharOptions::is_stdio);
        // Where QEMU would open a window for the UART, the terminal stands in for it.
        let has_window = !self.no_display && !daemonize && is_free;
        let serial = !self.no_defaults && self.serials.is_empty() && (self.nographic || has_window);
        let monitor = !self.no_defaults && !self.no_monitor && self.monitors.is_empty() && is_free;
        if serial {
            let id = self.declare_short("serial0", if monitor { "mon:stdio" } else { "stdio" }.as_ref())?;
            self.serials.push(Some(id));
        } else if monitor && self.nographic {
            let id = self.declare_short("compat_monitor0", "stdio".as_ref())?;
            self.monitors.push((id, Protocol::Human));
        }
        Ok(())
    }
}
