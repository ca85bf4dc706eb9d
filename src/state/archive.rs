//! The file that holds a snapshot: a header, pieces of bulk data, and a manifest that says what they are.
//!
//! Each piece has a checksum of its own, so that it can be read, and trusted, without the rest.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::Value;
use crate::host::writeback;

const MAGIC: &[u8; 16] = b"hartwell snap\r\n\x1a";
const VERSION: u32 = 1;
const HEADER_SIZE: usize = 44;
/// How much is written before the host is asked to start on writing it out, so that the final sync is short.
const WRITE_BEHIND: u64 = 8 << 20;

/// Some bytes of an archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub offset: u64,
    pub len: u64,
    pub crc: u32,
}

/// Until [`Self::finish`] succeeds, whatever was at the path stays there.
pub struct ArchiveWriter {
    file: BufWriter<NamedTempFile>,
    path: PathBuf,
    len: u64,
    /// Where the bytes start that the host has not been asked to write out.
    behind: u64,
    pieces: Vec<Piece>,
}

impl ArchiveWriter {
    /// Only its owner can read the file. It replaces nothing but an empty file or another archive.
    pub fn create(path: &Path) -> Result<Self> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        match open(&path) {
            Ok(old) => ensure!(starts_as_archive(&old)?, "it exists and is not a snapshot, so it is left alone"),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error.into()),
        }
        let folder = path.parent().filter(|folder| folder.is_dir()).context("its folder does not exist")?;
        let file = tempfile::Builder::new().prefix(".hartwell-").tempfile_in(folder)?;
        let mut file = BufWriter::with_capacity(1 << 20, file);
        file.write_all(&[0; HEADER_SIZE])?;
        Ok(Self { file, path, len: HEADER_SIZE as u64, behind: 0, pieces: Vec::new() })
    }

    pub fn put(&mut self, bytes: &[u8]) -> io::Result<Piece> {
        let piece = Piece { offset: self.len, len: bytes.len() as u64, crc: crc32fast::hash(bytes) };
        self.file.write_all(bytes)?;
        self.len += piece.len;
        self.pieces.push(piece);
        let written = self.len - self.file.buffer().len() as u64;
        if written - self.behind >= WRITE_BEHIND {
            writeback::start(self.file.get_ref().as_file(), self.behind);
            self.behind = written;
        }
        Ok(piece)
    }

    /// All that have been put so far.
    pub fn pieces(&self) -> Vec<Piece> {
        self.pieces.clone()
    }

    /// Makes the file durable, and then gives it its name.
    pub fn finish(mut self, manifest: &Value) -> Result<()> {
        let Piece { offset, len, crc } = self.put(&super::to_bytes(manifest))?;
        let file = self.file.into_inner().map_err(io::IntoInnerError::into_error)?;
        let mut header =
            [&MAGIC[..], &VERSION.to_le_bytes(), &crc.to_le_bytes(), &offset.to_le_bytes(), &len.to_le_bytes()]
                .concat();
        header.extend(crc32fast::hash(&header).to_le_bytes());
        file.as_file().write_all_at(&header, 0)?;
        file.as_file().sync_all()?;
        file.persist(&self.path).map_err(|error| error.error)?;
        // Some file systems cannot sync a folder. A crash then leaves the old file or the new one all the same.
        let _ = self.path.parent().map(|folder| File::open(folder)?.sync_all());
        Ok(())
    }
}

pub struct Archive {
    file: File,
    len: u64,
}

impl Archive {
    /// Returns the archive and its manifest.
    pub fn open(path: &Path) -> Result<(Self, Value)> {
        let file = open(path)?;
        let has = file.metadata()?.len();
        ensure!(starts_as_archive(&file)?, "it is not a snapshot, or its first bytes are damaged");
        ensure!(has >= HEADER_SIZE as u64, "it is cut off after {has} bytes");
        let mut header = [0; HEADER_SIZE];
        file.read_exact_at(&mut header, 0)?;
        let number =
            |at: usize, len| header[at..][..len].iter().rfold(0, |number, &byte| number << 8 | u64::from(byte));
        ensure!(
            number(40, 4) == u64::from(crc32fast::hash(&header[..40])),
            "it is damaged: its header's checksum is wrong"
        );
        let version = number(16, 4);
        ensure!(
            version == u64::from(VERSION),
            "it has format version {version}, which needs a later release of hartwell"
        );
        let manifest = Piece { crc: number(20, 4) as u32, offset: number(24, 8), len: number(32, 8) };
        let len = manifest.offset.saturating_add(manifest.len);
        ensure!(has >= len, "it is cut off: it has {has} of its {len} bytes");
        ensure!(has == len, "it is damaged: {} bytes follow its end", has - len);
        let archive = Self { file, len };
        let manifest = super::from_bytes(&archive.read(manifest)?).context("its manifest is malformed")?;
        Ok((archive, manifest))
    }

    /// Removes a file that is an archive, however damaged.
    pub fn remove(path: &Path) -> Result<()> {
        ensure!(starts_as_archive(&open(path)?)?, "it is not a snapshot, so it is left alone");
        Ok(std::fs::remove_file(path)?)
    }

    pub fn size(&self) -> u64 {
        self.len
    }

    pub fn read(&self, piece: Piece) -> Result<Vec<u8>> {
        ensure!(piece.offset.saturating_add(piece.len) <= self.len, "it is malformed: a piece lies past its end");
        let mut bytes = vec![0; piece.len as usize];
        self.read_into(piece.offset, piece.crc, &mut bytes)?;
        Ok(bytes)
    }

    /// Reads a piece that is as long as `bytes`.
    pub fn read_into(&self, offset: u64, crc: u32, bytes: &mut [u8]) -> Result<()> {
        match self.file.read_exact_at(bytes, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => bail!("it is cut off at about byte {offset}"),
            other => other?,
        }
        ensure!(crc32fast::hash(bytes) == crc, "it is damaged: the data at byte {offset} has a wrong checksum");
        Ok(())
    }
}

/// Does not wait for a pipe's writer.
fn open(path: &Path) -> io::Result<File> {
    let file = File::from(rustix::fs::open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

/// Whether the file has the magic bytes, as far as it goes.
fn starts_as_archive(file: &File) -> io::Result<bool> {
    let mut start = vec![0; file.metadata()?.len().min(MAGIC.len() as u64) as usize];
    file.read_exact_at(&mut start, 0)?;
    Ok(MAGIC.starts_with(&start))
}
