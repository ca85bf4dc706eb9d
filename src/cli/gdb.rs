//! `-gdb`: a character device in its short form, and the properties that choose a process.

use std::ffi::OsStr;

use anyhow::{Result, ensure};

use super::options::{Launch, Options};
use super::syntax::{Properties, text};
use crate::chardev::{CharKind, Side, SocketOptions};
use crate::gdb;

/// What the flag has said. The device may be that of a later `-chardev`.
pub struct Request {
    id: String,
    process: Option<String>,
    again: bool,
}

pub fn server(options: &mut Options, value: &OsStr) -> Result<()> {
    ensure!(options.gdb.is_none(), "there can be one gdb server, and -s is one too");
    if value == "none" {
        return Ok(());
    }
    // A doubled comma separates nothing, and no argument holds a NUL.
    let value = text(value)?.replace(",,", "\0");
    let is_own = |item: &&str| item.starts_with("process=") || item.starts_with("again=");
    let (own, mut device): (Vec<_>, Vec<_>) = value.split(',').partition(is_own);
    if value.starts_with("tcp:") {
        device.extend(["server=on", "wait=off"]);
    }
    let [own, device] = [own, device].map(|items| items.join(",").replace('\0', ",,"));
    let mut own = Properties::parse(own.as_ref(), None);
    let (process, again) = (own.take("process", text)?, own.switch("again")?.unwrap_or(false));
    ensure!(process.as_ref().is_none_or(|name| !name.is_empty()), "process= needs the program's file name");
    ensure!(process.is_some() || !again, "again=on needs process=NAME");
    options.gdb = Some(Request { id: options.console.declare_short("gdb", device.as_ref())?, process, again });
    Ok(())
}

impl Request {
    /// Takes the device away from the machine, since the server opens it itself.
    pub fn finish(self, launch: &mut Launch) -> Result<()> {
        let Self { id, process, again } = self;
        let Some(device) = launch.config.chardevs.extract_if(.., |device| device.id == id).next() else {
            anyhow::bail!("-gdb: there is no -chardev with id={id}");
        };
        let is_shared = launch.config.serial.id == id
            || launch.monitors.iter().any(|monitor| monitor.chardev.id == id)
            || device.is_stdio() && launch.config.chardevs.iter().any(|other| other.is_stdio());
        ensure!(
            !is_shared && !device.mux && device.log.is_none(),
            "-gdb: gdb needs a device to itself, with no logfile"
        );
        ensure!(
            !matches!(device.kind, CharKind::Null | CharKind::File { .. } | CharKind::Ring(_) | CharKind::Udp { .. }),
            "-gdb: gdb cannot connect to that; use a socket, as in tcp::1234"
        );
        let waits = matches!(device.kind, CharKind::Socket(SocketOptions { side: Side::Server { wait: true }, .. }));
        launch.config.start_paused |= waits && process.is_none();
        if process.is_some() && launch.config.start_paused {
            launch.warnings.push("with -S, gdb cannot connect until a monitor's `cont` lets the program start".into());
        }
        launch.gdb = Some(gdb::Options { device, process, again });
        Ok(())
    }
}
