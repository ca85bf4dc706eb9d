//! The flags for shared folders: `-fsdev`, and `-virtfs`, which adds the device too.

use std::ffi::OsStr;

use anyhow::{Result, ensure};

use super::devices;
use super::options::Options;
use super::syntax::{Properties, number, one_of, parsed, path, text};
use crate::share::ShareOptions;

pub fn fsdev(options: &mut Options, list: &mut Properties) -> Result<()> {
    options.devices.shares.add(list.require("id", text)?, folder(list)?)
}

pub fn virtfs(options: &mut Options, list: &mut Properties) -> Result<()> {
    let tag = list.require("mount_tag", text)?;
    let id = list.take("id", text)?.unwrap_or_else(|| tag.clone());
    options.devices.shares.add(id.clone(), folder(list)?)?;
    devices::implied(options, [("driver", "virtio-9p-pci".into()), ("fsdev", id), ("mount_tag", tag)])
}

fn folder(list: &mut Properties) -> Result<ShareOptions> {
    list.require("fsdriver", one_of(&["local"]))?;
    list.take("writeout", one_of(&["immediate"]))?;
    list.take("multidevs", one_of(&["remap", "warn"]))?;
    let mode = |value: &OsStr| Ok(number(value)? as u32 & 0o777);
    let folder = ShareOptions {
        path: list.require("path", path)?,
        security_model: list.require("security_model", parsed)?,
        read_only: list.switch("readonly")?.unwrap_or(false),
        fmode: list.take("fmode", mode)?,
        dmode: list.take("dmode", mode)?,
    };
    let has_modes = folder.fmode.or(folder.dmode).is_some();
    ensure!(!has_modes || folder.security_model.is_mapped(), "fmode and dmode need a mapped security_model");
    Ok(folder)
}
