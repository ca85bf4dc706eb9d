//! The qcow2 header and its extensions, and the geometry that follows from them.

use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::{big_endian, cut_off, damaged};
use crate::block::SECTOR_SIZE;
use crate::block::file::Medium;
use crate::block::format::{QCOW_MAGIC, named_by_header};

/// Where the fields are that a writer changes. `refcount_table_clusters` follows the table's offset.
pub const L1_TABLE_OFFSET: u64 = 40;
pub const REFCOUNT_TABLE_OFFSET: u64 = 48;
/// `snapshots_offset` follows it.
pub const NB_SNAPSHOTS: u64 = 60;
pub const INCOMPATIBLE_FEATURES: u64 = 72;
pub const AUTOCLEAR_FEATURES: u64 = 88;

/// Incompatible features.
pub const DIRTY: u64 = 1 << 0;
const CORRUPT: u64 = 1 << 1;
const EXTERNAL_DATA_FILE: u64 = 1 << 2;
const COMPRESSION_TYPE: u64 = 1 << 3;
const EXTENDED_L2: u64 = 1 << 4;

/// An autoclear feature.
const BITMAPS: u64 = 1 << 0;

const BACKING_FORMAT_EXTENSION: u64 = 0xe279_2aca;

const V2_HEADER_LENGTH: u64 = 72;
pub const V3_HEADER_LENGTH: u64 = 104;

/// The limits are QEMU's.
pub const MAX_L1_BYTES: u64 = 32 << 20;
pub const MAX_REFCOUNT_TABLE_BYTES: u64 = 8 << 20;
pub const MAX_SNAPSHOTS: u64 = 65536;
const MAX_BACKING_NAME: u64 = 1023;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Zlib,
    Zstd,
}

#[derive(Clone, Debug)]
pub struct Backing {
    /// Relative to the directory of the image that names it.
    pub name: PathBuf,
    pub format: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Header {
    pub version: u64,
    pub backing: Option<Backing>,
    pub cluster_bits: u32,
    /// Rounded down to whole sectors.
    pub size: u64,
    /// Bytes of the file.
    pub l1_table: Range<u64>,
    pub refcount_table: Range<u64>,
    pub nb_snapshots: u64,
    pub snapshots_offset: u64,
    pub incompatible_features: u64,
    pub autoclear_features: u64,
    pub refcount_order: u32,
    pub compression: Compression,
}

impl Header {
    pub fn read(file: &dyn Medium) -> io::Result<Self> {
        let mut bytes = file.read_bytes(0, SECTOR_SIZE)?;
        if !bytes.starts_with(QCOW_MAGIC) {
            let found = named_by_header(&bytes).unwrap_or("raw");
            return refuse(format!("it is not a qcow2 image but looks like {found}; correct the format"));
        }
        let version = big_endian(&bytes[4..8]);
        let header_length = match version {
            1 => return refuse("the qcow (version 1) format is not supported; use `qemu-img convert -O qcow2`"),
            _ if file.len()? < SECTOR_SIZE => return Err(cut_off("the header")),
            2 => V2_HEADER_LENGTH,
            3 => big_endian(&bytes[100..104]),
            _ => return refuse(format!("qcow2 version {version} is not supported, only 2 and 3")),
        };
        // Fields that the header is too short to have count as zero.
        bytes.iter_mut().skip(header_length as usize).for_each(|byte| *byte = 0);
        let field = |offset: u64, len| big_endian(&bytes[offset as usize..][..len]);
        let table = |offset: u64, len| offset..offset.saturating_add(len);

        let cluster_bits = field(20, 4) as u32;
        if version == 3 && header_length < V3_HEADER_LENGTH {
            return Err(damaged(format!("its header length of {header_length} is too small")));
        } else if !(9..=21).contains(&cluster_bits) {
            return Err(damaged(format!("its cluster size of 2^{cluster_bits} is not between 512 bytes and 2 MiB")));
        } else if field(32, 4) != 0 {
            return refuse("encrypted qcow2 images are not supported; make a plain copy with `qemu-img convert`");
        }
        let incompatible_features = field(INCOMPATIBLE_FEATURES, 8);
        let compression = match (incompatible_features & COMPRESSION_TYPE != 0, field(104, 1)) {
            (false, 0) => Compression::Zlib,
            (true, 1) => Compression::Zstd,
            (_, other) => return refuse(format!("its compression type {other} is unknown or wrongly declared")),
        };
        let header = Self {
            version,
            backing: read_backing(file, header_length..1 << cluster_bits, table(field(8, 8), field(16, 4)))?,
            cluster_bits,
            size: field(24, 8) / SECTOR_SIZE * SECTOR_SIZE,
            l1_table: table(field(L1_TABLE_OFFSET, 8), field(36, 4) * 8),
            refcount_table: table(field(REFCOUNT_TABLE_OFFSET, 8), field(56, 4) << cluster_bits),
            nb_snapshots: field(NB_SNAPSHOTS, 4),
            snapshots_offset: field(64, 8),
            incompatible_features,
            autoclear_features: field(AUTOCLEAR_FEATURES, 8),
            refcount_order: if version == 2 { 4 } else { field(96, 4) as u32 },
            compression,
        };
        header.check_features()?;
        header.check_sizes()?;
        Ok(header)
    }

    fn check_features(&self) -> io::Result<()> {
        match self.incompatible_features & !(DIRTY | COMPRESSION_TYPE | EXTENDED_L2) {
            0 => Ok(()),
            bits if bits & CORRUPT != 0 => refuse("it is marked corrupt; repair it with `qemu-img check -r all`"),
            bits if bits & EXTERNAL_DATA_FILE != 0 => {
                refuse("qcow2 images with an external data file are not supported; join them with `qemu-img convert`")
            }
            bits => refuse(format!("it needs unknown qcow2 features ({bits:#x}); try `qemu-img convert`")),
        }
    }

    fn check_sizes(&self) -> io::Result<()> {
        let len = |table: &Range<u64>| table.end - table.start;
        let fault = if self.size == 0 {
            return refuse("its virtual size is zero; give it one with `qemu-img resize`");
        } else if self.refcount_order > 6 {
            "its refcounts are wider than 64 bits"
        } else if self.extended_l2() && self.cluster_bits < 14 {
            "its subclusters are smaller than a sector"
        } else if len(&self.l1_table) > MAX_L1_BYTES {
            "its L1 table is larger than 32 MiB"
        } else if len(&self.l1_table) / 8 < self.size.div_ceil(self.l2_span()) {
            "its virtual size is larger than its L1 table can map"
        } else if !(1..=MAX_REFCOUNT_TABLE_BYTES).contains(&len(&self.refcount_table)) {
            "its refcount table is empty or larger than 8 MiB"
        } else if self.nb_snapshots > MAX_SNAPSHOTS {
            "it has more than 65536 snapshots"
        } else {
            return Ok(());
        };
        Err(damaged(fault))
    }

    pub fn is_dirty(&self) -> bool {
        self.incompatible_features & DIRTY != 0
    }

    pub fn has_bitmaps(&self) -> bool {
        self.autoclear_features & BITMAPS != 0
    }

    pub fn extended_l2(&self) -> bool {
        self.incompatible_features & EXTENDED_L2 != 0
    }

    /// Whether an L2 entry can say that it reads as zeros.
    pub fn has_zero_flags(&self) -> bool {
        self.version >= 3
    }

    pub fn cluster_size(&self) -> u64 {
        1 << self.cluster_bits
    }

    /// Without extended L2 entries, a cluster counts as its own single subcluster.
    pub fn subcluster_size(&self) -> u64 {
        self.cluster_size() >> if self.extended_l2() { 5 } else { 0 }
    }

    pub fn l2_entry_size(&self) -> u64 {
        if self.extended_l2() { 16 } else { 8 }
    }

    /// The bytes of disk that one L2 table maps.
    pub fn l2_span(&self) -> u64 {
        (self.cluster_size() / self.l2_entry_size()) << self.cluster_bits
    }

    /// The numbers of the clusters that these bytes touch.
    pub fn clusters(&self, bytes: Range<u64>) -> Range<u64> {
        bytes.start >> self.cluster_bits..bytes.end.div_ceil(self.cluster_size())
    }

    /// The mask of the subclusters that these bytes touch. They are not empty, and lie in one cluster.
    pub fn subclusters(&self, bytes: Range<u64>) -> u32 {
        let index = |offset| offset % self.cluster_size() / self.subcluster_size();
        (u32::MAX << index(bytes.start)) & (u32::MAX >> (31 - index(bytes.end - 1)))
    }

    pub fn all_subclusters(&self) -> u32 {
        self.subclusters(0..self.cluster_size())
    }
}

fn refuse<T>(reason: impl Into<String>) -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, reason.into()))
}

/// `area` is the rest of the first cluster, which holds the extensions and then the name.
fn read_backing(file: &dyn Medium, area: Range<u64>, name: Range<u64>) -> io::Result<Option<Backing>> {
    if area.start > area.end {
        return Err(damaged("its header is longer than a cluster"));
    } else if name.start == 0 || (name.is_empty() && name.start <= area.end) {
        return Ok(None);
    } else if name.start < area.start || name.end > area.end || name.end - name.start > MAX_BACKING_NAME {
        return Err(damaged("the name of its backing file is too long or out of place"));
    } else if name.end > file.len()? {
        return Err(cut_off("the name of its backing file"));
    }
    let bytes = file.read_bytes(area.start, name.end - area.start)?;
    let (mut extensions, name) = bytes.split_at((name.start - area.start) as usize);
    let mut format = None;
    while let Some((head, rest)) = extensions.split_at_checked(8)
        && let (kind @ 1.., len) = (big_endian(&head[..4]), big_endian(&head[4..]) as usize)
    {
        let data = rest.get(..len).ok_or_else(|| damaged("a header extension is too long"))?;
        if kind == BACKING_FORMAT_EXTENSION && !data.is_empty() {
            format = Some(data[..len.min(32)].escape_ascii().to_string());
        }
        extensions = rest.get(len.next_multiple_of(8)..).unwrap_or_default();
    }
    Ok(Some(Backing { name: OsStr::from_bytes(name).into(), format }))
}
