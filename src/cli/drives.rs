//! The flags for disk images: `-drive`, its short forms, and `-blockdev`.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::devices::Backends;
use super::options::Options;
use super::syntax::{Properties, number, one_of, parsed, path, text};
use crate::block::{Cache, DiskOptions, ErrorPolicy, Format, OnError};

#[derive(Default)]
pub struct Drives {
    pub snapshot: bool,
    by_id: Backends<Drive>,
}

#[derive(Default)]
struct Drive {
    disk: DiskOptions,
    /// The `-blockdev` that names the file, if this one does not.
    file_node: Option<String>,
    /// Overrides `-snapshot`.
    snapshot: Option<bool>,
    /// Whether it gets a PCI device of its own if no `-device` uses it.
    is_attached: bool,
}

const PROTOCOLS: &[&str] = &["file", "host_device"];

/// A disk with QEMU's defaults.
fn plain(path: PathBuf) -> DiskOptions {
    DiskOptions {
        path,
        on_error: ErrorPolicy { read: OnError::Report, write: OnError::StopIfFull },
        ..Default::default()
    }
}

/// Takes the properties that any node may have, under their names with `prefix`.
fn node_properties(list: &mut Properties, prefix: &str, disk: &mut DiskOptions) -> Result<()> {
    let key = |name| format!("{prefix}{name}");
    disk.read_only |= list.switch(&key("read-only"))?.unwrap_or(false);
    let discard = list.take(&key("discard"), one_of(&["ignore", "off", "unmap", "on"]))?;
    disk.discard |= matches!(discard, Some("unmap" | "on"));
    disk.no_locking |= list.take(&key("locking"), one_of(&["auto", "on", "off"]))? == Some("off");
    if list.switch(&key("cache.no-flush"))? == Some(true) {
        disk.cache = Cache::Unsafe;
    }
    list.switch(&key("cache.direct"))?;
    list.switch(&key("auto-read-only"))?;
    list.take(&key("aio"), one_of(&["threads", "native", "io_uring"]))?;
    list.take(&key("detect-zeroes"), one_of(&["off", "on", "unmap"]))?;
    Ok(())
}

/// Takes the properties of a format's node and of the file's node within it. The path stays empty if none is given.
fn image(list: &mut Properties, format: Option<Format>) -> Result<DiskOptions> {
    list.take("file.driver", one_of(PROTOCOLS))?;
    list.take("file.node-name", text)?;
    let path = list.take("file.filename", path)?.unwrap_or_default();
    let mut disk = DiskOptions { format, cache: list.take("cache", parsed)?.unwrap_or_default(), ..plain(path) };
    node_properties(list, "", &mut disk)?;
    node_properties(list, "file.", &mut disk)?;
    Ok(disk)
}

pub fn drive(options: &mut Options, list: &mut Properties) -> Result<()> {
    let interface = list.take("if", text)?.unwrap_or_else(|| "virtio".into());
    match &*interface {
        "none" | "virtio" => {}
        "pflash" => bail!("if=pflash is not supported: the board has no flash; use -bios"),
        _ => bail!("if={interface} is not supported; use if=virtio"),
    }
    let format = list.take("format", parsed)?.or(list.take("driver", parsed)?);
    let mut disk = image(list, format)?;
    disk.path = list.take("file", path)?.unwrap_or(disk.path);
    ensure!(!disk.path.as_os_str().is_empty(), "file= is missing");
    disk.read_only |= list.switch("readonly")?.unwrap_or(false);
    disk.read_only |= list.take("media", one_of(&["disk", "cdrom"]))? == Some("cdrom");
    for key in ["index", "unit", "bus"] {
        list.take(key, number)?;
    }
    ErrorActions::take(list)?.apply(&mut disk);
    let drive = Drive { disk, file_node: None, snapshot: list.switch("snapshot")?, is_attached: interface == "virtio" };
    let drives = &mut options.devices.drives.by_id;
    let node_name = list.take("node-name", text)?;
    let id = list.take("id", text)?.or(node_name).unwrap_or_else(|| drives.free_id(&interface));
    drives.add(id, drive)
}

/// `rerror=` and `werror=`, of a drive or of its device.
pub struct ErrorActions([Option<OnError>; 2]);

impl ErrorActions {
    pub fn take(list: &mut Properties) -> Result<Self> {
        let mut action = |key| {
            anyhow::Ok(match list.take(key, one_of(&["report", "ignore", "stop", "enospc", "auto"]))? {
                Some("report") => Some(OnError::Report),
                Some("ignore") => Some(OnError::Ignore),
                Some("stop") => Some(OnError::Stop),
                Some("enospc") => Some(OnError::StopIfFull),
                _ => None,
            })
        };
        Ok(Self([action("rerror")?, action("werror")?]))
    }

    pub fn apply(self, DiskOptions { on_error, .. }: &mut DiskOptions) {
        let Self([read, write]) = self;
        *on_error = ErrorPolicy { read: read.unwrap_or(on_error.read), write: write.unwrap_or(on_error.write) };
    }
}

/// `-hda` and the like, and an image on its own.
pub fn disk(options: &mut Options, file: &OsStr) -> Result<()> {
    attach(options, plain(path(file)?))
}

pub fn cdrom(options: &mut Options, file: &OsStr) -> Result<()> {
    attach(options, DiskOptions { read_only: true, ..plain(path(file)?) })
}

fn attach(options: &mut Options, disk: DiskOptions) -> Result<()> {
    let drives = &mut options.devices.drives.by_id;
    drives.add(drives.free_id("virtio"), Drive { disk, is_attached: true, ..Drive::default() })
}

pub fn blockdev(options: &mut Options, list: &mut Properties) -> Result<()> {
    let driver = list.require("driver", one_of(&["raw", "qcow2", "file", "host_device"]))?;
    let mut node = Drive { snapshot: Some(false), ..Drive::default() };
    if PROTOCOLS.contains(&driver) {
        node.disk = DiskOptions { format: Some(Format::Raw), ..plain(list.require("filename", path)?) };
        node_properties(list, "", &mut node.disk)?;
    } else {
        node.disk = image(list, Some(parsed(driver.as_ref())?))?;
        node.file_node = list.take("file", text)?;
        let has_file = node.file_node.is_some() || !node.disk.path.as_os_str().is_empty();
        ensure!(has_file, "file=NODE or file.filename= is missing");
    }
    options.devices.drives.by_id.add(list.require("node-name", text)?, node)
}

impl Drives {
    pub fn take(&mut self, id: &str) -> Result<DiskOptions> {
        let Drive { mut disk, file_node, snapshot, .. } = self.by_id.take("-drive or -blockdev", id)?;
        if let Some(node) = file_node {
            let file = self.take(&node).with_context(|| format!("-blockdev node-name={id}"))?;
            ensure!(file.format == Some(Format::Raw), "-blockdev node-name={id}: file={node} must be a plain file");
            disk.path = file.path;
            disk.read_only |= file.read_only;
            disk.no_locking |= file.no_locking;
            disk.cache = if file.cache == Cache::Unsafe { file.cache } else { disk.cache };
        }
        Ok(DiskOptions { snapshot: snapshot.unwrap_or(self.snapshot), ..disk })
    }

    /// Takes the drives that are to have devices of their own.
    pub fn take_attached(&mut self) -> Result<Vec<DiskOptions>> {
        let attached = self.by_id.unused().filter(|(_, drive)| drive.is_attached);
        let ids: Vec<_> = attached.map(|(id, _)| id.to_owned()).collect();
        ids.iter().map(|id| self.take(id)).collect()
    }

    pub fn unused(&self) -> impl Iterator<Item = &str> {
        self.by_id.unused().map(|(id, _)| id)
    }
}
