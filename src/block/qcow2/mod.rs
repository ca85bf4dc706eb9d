//! qcow2 images, versions 2 and 3, as QEMU's specification of the format has them.
//!
//! Guest data goes to the file at once. Changes to the tables wait in memory until `flush`, which orders them so that
//! whatever part of the unsynced writes survives a crash, the image is sound and at worst leaks clusters.

mod cache;
mod compressed;
mod create;
mod entry;
mod header;
mod read;
mod refcount;
mod snapshots;
mod survey;
mod write;

use std::fmt::Display;
use std::io;

use cache::TableCache;
use compressed::Unpacked;
pub use create::{NEW_CLUSTER_SIZE, create_qcow2};
pub use header::Header;
use refcount::Refcounts;
use survey::Survey;
use write::Clear;

use super::file::Medium;
use super::{Buffer, Marks, Properties, Storage};

pub struct Qcow2 {
    file: Box<dyn Medium>,
    header: Header,
    backing: Option<Box<dyn Storage>>,
    /// Zero without a backing file.
    backing_size: u64,
    /// The active L1 and L2 tables.
    tables: TableCache,
    refcounts: Refcounts,
    unpacked: Unpacked,
}

impl Qcow2 {
    /// `cache_bytes` bounds the cached L1 and L2 tables. Refcounts get a quarter as much again.
    pub fn open(
        file: Box<dyn Medium>,
        header: Header,
        backing: Option<Box<dyn Storage>>,
        writable: bool,
        cache_bytes: u64,
    ) -> io::Result<Self> {
        let survey = Survey::new(&*file, &header)?;
        // Lazy refcounts that were left dirty are too low. Those of bitmaps, which nothing here updates, are too high.
        let stale = header.is_dirty() || header.has_bitmaps();
        let counts = (writable && stale).then(|| survey.count_references(&*file, &header)).transpose()?;
        let mut image = Self {
            backing_size: backing.as_ref().map_or(0, |backing| backing.properties().size),
            tables: TableCache::new(header.cluster_size(), cache_bytes),
            // A reader has no use for the survey, which for a long chain could add up to gigabytes.
            refcounts: Refcounts::new(&header, if writable { survey } else { Survey::default() }, cache_bytes / 4),
            unpacked: Unpacked::default(),
            file,
            header,
            backing,
        };
        if writable && image.header.autoclear_features != 0 {
            image.write_header_field(header::AUTOCLEAR_FEATURES, 0)?;
        }
        if let Some(counts) = counts {
            image.refcounts.rebuild(&mut *image.file, &counts)?;
            let features = image.header.incompatible_features & !header::DIRTY;
            image.write_header_field(header::INCOMPATIBLE_FEATURES, features)?;
        }
        Ok(image)
    }

    fn write_header_field(&mut self, offset: u64, value: u64) -> io::Result<()> {
        self.file.write_bytes(offset, &mut value.to_be_bytes())?;
        self.file.sync()
    }
}

impl Storage for Qcow2 {
    fn properties(&self) -> Properties {
        Properties { size: self.header.size, ..Default::default() }
    }

    fn read(&mut self, offset: u64, buffer: Buffer) -> io::Result<()> {
        self.read_range(offset, buffer)
    }

    fn write(&mut self, offset: u64, buffer: Buffer) -> io::Result<()> {
        self.write_range(offset, buffer)
    }

    fn write_zeroes(&mut self, offset: u64, len: u64, unmap: bool) -> io::Result<()> {
        self.clear_range(offset..offset + len, if unmap { Clear::ZeroAndUnmap } else { Clear::Zero })
    }

    fn discard(&mut self, offset: u64, len: u64) -> io::Result<()> {
        self.clear_range(offset..offset + len, Clear::Discard)
    }

    /// Data and raised refcounts become durable, then the tables that point to them, and only then do refcounts fall.
    /// That takes one sync if no mapping changed, and otherwise two, or three with a new refcount block.
    fn flush(&mut self) -> io::Result<()> {
        if self.tables.is_dirty() || self.refcounts.is_crowded() {
            self.refcounts.write_back(&mut *self.file)?;
            self.file.sync()?;
            self.tables.write_back(&mut *self.file)?;
        }
        self.file.sync()?;
        self.refcounts.apply_releases(&mut *self.file)
    }

    /// Also writes the lowered refcounts, which otherwise go along with the next change of mapping.
    fn settle(&mut self) -> io::Result<()> {
        self.flush()?;
        self.refcounts.write_back(&mut *self.file)?;
        self.file.sync()
    }

    fn marks(&mut self) -> Option<&mut dyn Marks> {
        self.takes_snapshots().then_some(self)
    }
}

crate::stateless!(Qcow2);

impl Drop for Qcow2 {
    fn drop(&mut self) {
        // Whoever wants to hear of a failure has called this already.
        let _ = self.settle();
    }
}

/// A number of up to eight bytes.
fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// The first multiple of `unit` after `offset`.
fn next_boundary(offset: u64, unit: u64) -> u64 {
    (offset + 1).next_multiple_of(unit)
}

fn damaged(fault: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("it is damaged: {fault}; `qemu-img check` may tell more"))
}

fn cut_off(what: &str) -> io::Error {
    let reason = format!("it is cut off: {what} lies past the end of the file; copy or download it again");
    io::Error::new(io::ErrorKind::UnexpectedEof, reason)
}
