//! Image formats: their names, and how to tell them from a file's first and last sectors.

use std::io;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::SECTOR_SIZE;
use super::file::Medium;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Raw,
    Qcow2,
}

impl FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "raw" => Ok(Self::Raw),
            "qcow2" => Ok(Self::Qcow2),
            _ => Err(format!(
                "the {name} format is not supported, only raw and qcow2; convert the image with `qemu-img convert -O qcow2`"
            )),
        }
    }
}

pub const QCOW_MAGIC: &[u8] = b"QFI\xfb";

/// A format's name, and the bytes that it has at an offset. The first match counts.
type Signature = (&'static str, usize, &'static [u8]);

const HEADERS: &[Signature] = &[
    ("qcow (version 1)", 0, b"QFI\xfb\0\0\0\x01"),
    ("qcow2", 0, QCOW_MAGIC),
    ("qed", 0, b"QED\0"),
    ("vmdk", 0, b"KDMV"),
    ("vmdk", 0, b"COWD"),
    ("vmdk", 0, b"# Disk DescriptorFile"),
    ("vdi", 64, b"\x7f\x10\xda\xbe"),
    ("vhdx", 0, b"vhdxfile"),
    ("vpc", 0, b"conectix"),
    ("luks", 0, b"LUKS\xba\xbe"),
    ("parallels", 0, b"WithoutFreeSpace"),
    ("parallels", 0, b"WithouFreSpacExt"),
    ("bochs", 0, b"Bochs Virtual HD Image"),
    ("cloop", 0, b"#!/bin/sh\n#V2.0 Format\n"),
];

const FOOTERS: &[Signature] = &[("vpc", 0, b"conectix"), ("dmg", 0, b"koly\0\0\0\x04")];

/// How images are published. A guest may write these to a disk: at worst it is then refused.
const PACKINGS: &[Signature] = &[
    ("xz", 0, b"\xfd7zXZ\0"),
    ("gzip", 0, b"\x1f\x8b\x08"),
    ("zstd", 0, b"\x28\xb5\x2f\xfd"),
    ("bzip2", 4, b"1AY&SY"),
    ("zip", 0, b"PK\x03\x04"),
    ("7z", 0, b"7z\xbc\xaf\x27\x1c"),
    ("Android sparse", 0, b"\x3a\xff\x26\xed"),
];

fn find(signatures: &[Signature], sector: &[u8]) -> Option<&'static str> {
    signatures.iter().find(|(_, offset, magic)| sector[*offset..].starts_with(magic)).map(|&(name, ..)| name)
}

/// The format that a file which starts with this sector claims to have.
pub fn named_by_header(sector: &[u8]) -> Option<&'static str> {
    // A vmdk descriptor is text, and needs no more than a version after its comments.
    let mut lines = sector.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let statement = lines.find(|line| !line.is_empty() && !line.starts_with(b"#"));
    let descriptor = matches!(statement, Some(b"version=1" | b"version=2" | b"version=3"));
    find(HEADERS, sector).or(descriptor.then_some("vmdk"))
}

/// The format that a file which ends with this sector claims to have.
pub fn named_by_footer(sector: &[u8]) -> Option<&'static str> {
    find(FOOTERS, sector)
}

/// Tells the format of a file that is not empty.
pub fn probe(file: &dyn Medium) -> io::Result<Format> {
    // A footer need not start at a sector.
    let last = file.read_bytes(file.len()?.saturating_sub(SECTOR_SIZE), SECTOR_SIZE)?;
    let first = file.read_bytes(0, SECTOR_SIZE)?;
    let reason = match (named_by_header(&first).or_else(|| named_by_footer(&last)), find(PACKINGS, &first)) {
        (None, None) => return Ok(Format::Raw),
        (None, Some(packing)) => format!("it is in the {packing} format; unpack it"),
        (Some(name), _) => match name.parse() {
            Ok(format) => return Ok(format),
            Err(reason) => reason,
        },
    };
    Err(io::Error::other(format!("{reason}, or give format=raw to use its bytes as they are")))
}
