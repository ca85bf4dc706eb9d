//! The bytes of a file. Large ones stay in a file, so that they add nothing to resident memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;

use flate2::bufread::GzDecoder;

use super::Error;
use crate::host::fifo;

/// The most that is taken from a pipe or unpacked from gzip, however large RAM is.
pub const STREAM_LIMIT: u64 = 1 << 30;
/// A larger copy goes to a nameless temporary file.
const RESIDENT_LIMIT: u64 = 1 << 20;
const CHUNK: usize = 128 << 10;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b\x08";

#[derive(Debug)]
pub struct Blob(Store);

#[derive(Debug)]
enum Store {
    Memory(Vec<u8>),
    File { file: File, len: u64 },
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Store::Memory(bytes))
    }
}

impl Blob {
    pub fn len(&self) -> u64 {
        match &self.0 {
            Store::Memory(bytes) => bytes.len() as u64,
            Store::File { len, .. } => *len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Passes all of the bytes to `take` in order, each piece with its offset.
    pub fn for_each_piece(&self, mut take: impl FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<()> {
        match &self.0 {
            Store::Memory(bytes) => take(0, bytes),
            Store::File { file, len } => {
                let mut buffer = vec![0; CHUNK];
                (0..*len).step_by(CHUNK).try_for_each(|offset| {
                    let piece = &mut buffer[..CHUNK.min((len - offset) as usize)];
                    file.read_exact_at(piece, offset)?;
                    take(offset, piece)
                })
            }
        }
    }

    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>, Error> {
        self.require(range.end)?;
        match &self.0 {
            Store::Memory(bytes) => Ok(bytes[range.start as usize..range.end as usize].to_vec()),
            Store::File { file, .. } => {
                let bytes = bytemuck::try_zeroed_vec((range.end - range.start) as usize);
                let mut bytes = bytes.map_err(|()| io::Error::from(io::ErrorKind::OutOfMemory))?;
                file.read_exact_at(&mut bytes, range.start)?;
                Ok(bytes)
            }
        }
    }

    /// A regular file is used in place, so it can still change: [`Self::copy`] what is to be kept.
    /// `limit` bounds only the others, which must be read to their end to learn their size.
    pub(super) fn open(path: &Path, limit: u64) -> Result<Self, Error> {
        let file = fifo::open(path, File::options().read(true))?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            Ok(Self(Store::File { file, len: metadata.len() }))
        } else if metadata.file_type().is_char_device() {
            Err(Error::Endless)
        } else {
            Self::from_stream(file, limit)
        }
    }

    /// The contents of gzip data, or else the blob itself.
    pub(super) fn unpacked(self, limit: u64) -> Result<Self, Error> {
        if !self.has(0, GZIP_MAGIC) {
            return Ok(self);
        }
        let packed: Box<dyn Read> = match self.0 {
            Store::Memory(bytes) => Box::new(io::Cursor::new(bytes)),
            Store::File { mut file, .. } => Box::new(file.rewind().map(|()| file)?),
        };
        let unpacked = BufReader::with_capacity(CHUNK, Members::new(BufReader::with_capacity(CHUNK, packed))?);
        Self::from_stream(unpacked, limit).map_err(|error| match error {
            Error::Io(error) if error.raw_os_error().is_none() && error.kind() != io::ErrorKind::Other => {
                Error::Gzip(error)
            }
            error => error,
        })
    }

    /// A copy that no later change to the original can reach.
    pub(super) fn copy(&self, range: Range<u64>) -> Result<Self, Error> {
        self.require(range.end)?;
        let len = range.end - range.start;
        if let Store::File { file, .. } = &self.0
            && len > RESIDENT_LIMIT
            && let Ok(mut copy) = tempfile::tempfile()
            && (&*file).seek(SeekFrom::Start(range.start)).is_ok()
            && io::copy(&mut file.take(len), &mut copy).is_ok_and(|copied| copied == len)
        {
            return Ok(Self(Store::File { file: copy, len }));
        }
        // Memory also serves a host whose temporary folder is missing or full.
        self.read(range).map(Self::from)
    }

    pub(super) fn require(&self, needs: u64) -> Result<(), Error> {
        if needs <= self.len() { Ok(()) } else { Err(Error::CutOff { has: self.len(), needs }) }
    }

    pub(super) fn has(&self, offset: u64, magic: &[u8]) -> bool {
        self.read(offset..offset + magic.len() as u64).is_ok_and(|bytes| bytes == magic)
    }

    /// The little-endian number of `size` bytes at `offset`.
    pub(super) fn number(&self, offset: u64, size: u64) -> Result<u64, Error> {
        Ok(self.read(offset..offset + size)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn from_stream(stream: impl Read, limit: u64) -> Result<Self, Error> {
        let limit = limit.min(STREAM_LIMIT);
        let mut stream = stream.take(limit + 1);
        let mut bytes = Vec::new();
        stream.by_ref().take(RESIDENT_LIMIT + 1).read_to_end(&mut bytes)?;
        let blob = if bytes.len() as u64 > RESIDENT_LIMIT
            && let Ok(mut file) = tempfile::tempfile()
        {
            let copied = file.write_all(&bytes).and_then(|()| io::copy(&mut stream, &mut file));
            let rest = copied.map_err(|error| match error.kind() {
                io::ErrorKind::StorageFull => io::Error::other("the temporary folder is full; set TMPDIR to another"),
                _ => error,
            })?;
            Self(Store::File { file, len: bytes.len() as u64 + rest })
        } else {
            stream.read_to_end(&mut bytes)?;
            bytes.into()
        };
        if blob.len() > limit { Err(Error::TooLarge { limit }) } else { Ok(blob) }
    }
}

/// All members of a gzip file. `GzDecoder` ends after the first, and `MultiGzDecoder` refuses padding after the last.
struct Members<R>(Option<GzDecoder<io::Chain<&'static [u8], R>>>);

impl<R: BufRead> Members<R> {
    fn new(mut packed: R) -> io::Result<Self> {
        let mut magic: Vec<u8> = Vec::new();
        packed.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic)?;
        Ok(Self((magic == GZIP_MAGIC).then(|| GzDecoder::new(GZIP_MAGIC.chain(packed)))))
    }
}

impl<R: BufRead> Read for Members<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let len = member.read(bytes)?;
            if len > 0 || bytes.is_empty() {
                return Ok(len);
            }
            if let Some(ended) = self.0.take() {
                *self = Self::new(ended.into_inner().into_inner().1)?;
            }
        }
        Ok(0)
    }
}
