//! Small flags: the real-time clock, the firmware's folders, and what follows a shutdown.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::devices::only_off;
use super::options::Options;
use super::syntax::{Properties, number, one_of, text};
use crate::host::calendar::Base;
use crate::machine::Firmware;

/// The file that QEMU loads for `-bios default`.
const QEMUS_FIRMWARE: &str = "opensbi-riscv64-generic-fw_dynamic.bin";

pub fn rtc(options: &mut Options, list: &mut Properties) -> Result<()> {
    let calendar = &mut options.launch.config.calendar;
    let base = |value: &OsStr| match &*text(value)? {
        "utc" => Ok(Base::Utc),
        "localtime" => Ok(Base::Local),
        date => Base::from_date(date).context("use utc, localtime, or a date from 1970 to 2261 as 2006-06-17T16:01:21"),
    };
    calendar.base = list.take("base", base)?.unwrap_or(calendar.base);
    let clock = list.take("clock", one_of(&["host", "rt", "vm"]))?;
    calendar.runs_while_paused = clock.map_or(calendar.runs_while_paused, |clock| clock != "vm");
    list.take("driftfix", one_of(&["none", "slew"])).map(drop)
}

pub fn action(options: &mut Options, list: &mut Properties) -> Result<()> {
    let config = &mut options.launch.config;
    let reboot = list.take("reboot", one_of(&["reset", "shutdown"]))?;
    config.no_reboot = reboot.map_or(config.no_reboot, |action| action == "shutdown");
    let shutdown = list.take("shutdown", one_of(&["poweroff", "pause"]))?;
    config.no_shutdown = shutdown.map_or(config.no_shutdown, |action| action == "pause");
    list.take("panic", one_of(&["pause", "shutdown", "exit-failure", "none"]))?;
    list.take("watchdog", watchdog_action).map(drop)
}

pub fn watchdog_action(value: &OsStr) -> Result<()> {
    one_of(&["reset", "shutdown", "poweroff", "inject-nmi", "pause", "debug", "none"])(value).map(drop)
}

pub fn boot(_: &mut Options, list: &mut Properties) -> Result<()> {
    for key in ["order", "once", "splash"] {
        list.take(key, text)?;
    }
    for key in ["menu", "strict"] {
        list.switch(key)?;
    }
    list.take("splash-time", number)?;
    list.take("reboot-timeout", text).map(drop)
}

pub fn overcommit(_: &mut Options, list: &mut Properties) -> Result<()> {
    only_off(list, &["mem-lock"])?;
    list.switch("cpu-pm").map(drop)
}

/// A `-bios` that is not in the working folder may be in one of `-L`'s.
pub fn find_firmware(firmware: Firmware, folders: &[PathBuf]) -> Firmware {
    match firmware {
        Firmware::File(name) if !name.exists() => {
            match folders.iter().map(|folder| folder.join(&name)).find(|path| path.exists()) {
                None if name.as_os_str() == QEMUS_FIRMWARE => Firmware::BuiltIn,
                found => Firmware::File(found.unwrap_or(name)),
            }
        }
        firmware => firmware,
    }
}
