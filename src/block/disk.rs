//! A drive as the user asked for it: its options, and the checks on each request that follow from them.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::failure::Failures;
use super::overlay::Overlay;
use super::{Buffer, ErrorPolicy, Format, Marks, OnError, Properties, SECTOR_SIZE, Storage, chain};
use crate::host::Waker;
use crate::host::entropy::{Entropy, HostEntropy};
use crate::state::{self, Dependency, Loader, Marking, Saver, Stateful, Value};

/// When writes become durable. All modes go through the host's page cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cache {
    /// When the guest flushes.
    #[default]
    WriteBack,
    /// Before each completes, unless the guest turns the write cache on.
    WriteThrough,
    /// When the host sees fit. The image survives the end of the emulator, but not a crash of the host.
    Unsafe,
}

impl FromStr for Cache {
    type Err = String;

    /// Takes the values of QEMU's `cache=`.
    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "writeback" | "none" | "off" => Ok(Self::WriteBack),
            "writethrough" | "directsync" => Ok(Self::WriteThrough),
            "unsafe" => Ok(Self::Unsafe),
            _ => Err(format!("'{name}' is not a cache mode; use writeback, none, writethrough, directsync or unsafe")),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskOptions {
    #[serde(with = "crate::state::path")]
    pub path: PathBuf,
    /// `None` tells the format from the contents.
    pub format: Option<Format>,
    pub read_only: bool,
    /// Keeps writes in a temporary overlay, and never changes the image.
    pub snapshot: bool,
    /// Gives the space that the guest discards back to the host. Otherwise discards are ignored.
    pub discard: bool,
    pub cache: Cache,
    /// Neither takes nor respects image locks.
    pub no_locking: bool,
    /// Lets others who say the same write to a raw image.
    #[serde(default)]
    pub shared: bool,
    #[serde(default)]
    pub on_error: ErrorPolicy,
}

#[derive(Debug, thiserror::Error)]
#[error("disk image {}: {cause}", path.display())]
pub struct OpenError {
    pub path: PathBuf,
    pub cause: io::Error,
}

pub struct Disk {
    image: Box<dyn Storage>,
    files: Vec<Dependency>,
    path: PathBuf,
    properties: Properties,
    discard: bool,
    on_error: ErrorPolicy,
    failures: Failures,
}

impl Disk {
    pub fn open(options: &DiskOptions) -> Result<Self, OpenError> {
        let open = || {
            let (image, files) = chain::open(options, !options.read_only && !options.snapshot)?;
            Ok((if options.snapshot && !options.read_only { Box::new(Overlay::new(image)?) } else { image }, files))
        };
        let (image, files) = open().map_err(|cause| OpenError { path: options.path.clone(), cause })?;
        let write_through = options.cache == Cache::WriteThrough;
        let properties = Properties { read_only: options.read_only, write_through, ..image.properties() };
        Ok(Self {
            image,
            files,
            path: options.path.clone(),
            properties,
            discard: options.discard,
            on_error: options.on_error,
            failures: Failures::default(),
        })
    }

    /// `pause` is called when an error is to stop the machine.
    pub fn pausing_with(mut self, pause: Waker) -> Self {
        self.failures.pause = Some(pause);
        self
    }

    /// Runs a request on the image, if it is for one or more whole sectors of the disk.
    fn access(&mut self, offset: u64, len: u64, on_error: OnError, request: impl Request) -> io::Result<()> {
        let inside = offset.checked_add(len).is_some_and(|end| end <= self.properties.size);
        if !inside || !(offset | len).is_multiple_of(SECTOR_SIZE) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not whole sectors inside the disk"));
        }
        if len == 0 { Ok(()) } else { self.run(on_error, request) }
    }

    fn change(&mut self, offset: u64, len: u64, request: impl Request) -> io::Result<()> {
        if self.properties.read_only {
            return Err(io::Error::new(io::ErrorKind::ReadOnlyFilesystem, "the disk is read-only"));
        }
        self.access(offset, len, self.on_error.write, request)
    }

    fn run(&mut self, on_error: OnError, request: impl Request) -> io::Result<()> {
        request(&mut *self.image).or_else(|error| self.failures.handle(&self.path, error, on_error))
    }
}

trait Request: FnOnce(&mut dyn Storage) -> io::Result<()> {}

impl<F: FnOnce(&mut dyn Storage) -> io::Result<()>> Request for F {}

impl Storage for Disk {
    fn properties(&self) -> Properties {
        self.properties
    }

    fn read(&mut self, offset: u64, buffer: Buffer) -> io::Result<()> {
        self.access(offset, buffer.len(), self.on_error.read, |image| image.read(offset, buffer))
    }

    fn write(&mut self, offset: u64, buffer: Buffer) -> io::Result<()> {
        self.change(offset, buffer.len(), |image| image.write(offset, buffer))
    }

    fn write_zeroes(&mut self, offset: u64, len: u64, unmap: bool) -> io::Result<()> {
        let unmap = unmap && self.discard;
        self.change(offset, len, |image| image.write_zeroes(offset, len, unmap))
    }

    fn discard(&mut self, offset: u64, len: u64) -> io::Result<()> {
        let wanted = self.discard;
        self.change(offset, len, |image| if wanted { image.discard(offset, len) } else { Ok(()) })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.run(self.on_error.write, |image| image.flush())
    }

    fn settle(&mut self) -> io::Result<()> {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", self.path.display()));
        self.image.settle().map_err(named)
    }

    fn changes(&self) -> Option<Vec<Range<u64>>> {
        self.image.changes()
    }
}

/// The writes of a temporary disk go into the snapshot. Those to an image stay there, and the image gets a mark.
impl Stateful for Disk {
    fn save(&mut self, saver: &mut Saver) -> anyhow::Result<Value> {
        self.settle()?;
        let (mut files, mut mark) = (self.files.clone(), None);
        if let Some(marks) = self.image.marks().filter(|_| files[0].written) {
            let named = || format!("disk image {}", self.path.display());
            if let Some(marking) = saver.marking {
                mark = remark(marks, marking).with_context(named)?;
            }
            files[0].marks = marks.names().with_context(named)?;
        }
        saver.dependencies.iter_mut().for_each(|all| all.append(&mut files));
        Ok(state::record([("mark", state::encode(&mark)?), ("writes", self.image.save(saver)?)]))
    }

    fn restore(&mut self, value: &Value, loader: &Loader) -> anyhow::Result<()> {
        let (mark, writes): (Option<String>, _) = (state::get(value, "mark")?, state::field(value, "writes")?);
        let (path, has_overlay) = (self.path.display(), self.image.changes().is_some());
        ensure!(has_overlay || writes.is_null(), "{path} was a temporary disk; give it snapshot=on");
        if let Some((marks, mark)) = self.image.marks().zip(mark).filter(|_| self.files[0].written) {
            marks.revert(&mark).with_context(|| format!("disk image {path}"))?;
        }
        self.image.restore(writes, loader)
    }
}

/// Returns the new mark. Its name is one that no other disk or snapshot has.
fn remark(marks: &mut dyn Marks, Marking { prefix, keep, add }: &Marking) -> io::Result<Option<String>> {
    for name in marks.names()?.iter().filter(|name| name.starts_with(prefix) && !keep.contains(name)) {
        marks.remove(name)?;
    }
    let mut random = [0; 8];
    HostEntropy.fill(&mut random);
    let name = format!("{prefix}{:016x}", u64::from_le_bytes(random));
    add.then(|| marks.add(&name).map(|()| name)).transpose()
}
