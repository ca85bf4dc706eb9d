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
    let last_sector = file.len()?.next_multiple_of(SECTOR_SIZE) - SECTOR_SIZE;
    let name = match named_by_header(&file.read_bytes(0, SECTOR_SIZE)?) {
        Some(name) => name,
        None => named_by_footer(&file.read_bytes(last_sector, SECTOR_SIZE)?).unwrap_or("raw"),
    };
    name.parse().map_err(io::Error::other::<String>)
}
