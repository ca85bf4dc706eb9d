//! 9P2000.L's messages: their types, and the encoding of their fields.

use std::io;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

/// `size[4] type[1] tag[2]`.
pub const HEADER_LEN: usize = 7;
/// What comes before the data of an Rread or Rreaddir. It is also the length of an Rlerror.
pub const READ_HEADER_LEN: usize = HEADER_LEN + 4;
/// What comes before the data of a Twrite.
pub const WRITE_HEADER_LEN: usize = HEADER_LEN + 16;

/// The types of requests. Each reply's is one more.
pub const TLERROR: u8 = 6;
pub const TSTATFS: u8 = 8;
pub const TLOPEN: u8 = 12;
pub const TLCREATE: u8 = 14;
pub const TSYMLINK: u8 = 16;
pub const TMKNOD: u8 = 18;
pub const TRENAME: u8 = 20;
pub const TREADLINK: u8 = 22;
pub const TGETATTR: u8 = 24;
pub const TSETATTR: u8 = 26;
pub const TXATTRWALK: u8 = 30;
pub const TXATTRCREATE: u8 = 32;
pub const TREADDIR: u8 = 40;
pub const TFSYNC: u8 = 50;
pub const TLOCK: u8 = 52;
pub const TGETLOCK: u8 = 54;
pub const TLINK: u8 = 70;
pub const TMKDIR: u8 = 72;
pub const TRENAMEAT: u8 = 74;
pub const TUNLINKAT: u8 = 76;
pub const TVERSION: u8 = 100;
pub const TATTACH: u8 = 104;
pub const TFLUSH: u8 = 108;
pub const TWALK: u8 = 110;
pub const TREAD: u8 = 116;
pub const TWRITE: u8 = 118;
pub const TCLUNK: u8 = 120;
pub const TREMOVE: u8 = 122;

/// The flags of Tlopen and Tlcreate that count only at the first opening.
pub const OPEN_EXCLUSIVE: u32 = 0o200;
pub const OPEN_TRUNCATE: u32 = 0o1000;

/// The host's flags for the protocol's. Those left out would change how the host resolves or caches the file.
pub fn open_flags(flags: u32) -> OFlags {
    let access = [OFlags::RDONLY, OFlags::WRONLY, OFlags::RDWR, OFlags::RDONLY][flags as usize & 3];
    let others = [
        (OPEN_TRUNCATE, OFlags::TRUNC),
        (0o2000, OFlags::APPEND),
        (0o10000, OFlags::DSYNC),
        (0o200000, OFlags::DIRECTORY),
        (0o4000000, OFlags::SYNC),
    ];
    others.into_iter().filter(|(bit, _)| flags & bit != 0).fold(access, |all, (_, flag)| all | flag)
}

/// A file's identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Qid {
    pub kind: FileType,
    pub version: u32,
    pub path: u64,
}

/// The fields of a message that are yet to be read.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, len: usize) -> io::Result<&'a [u8]> {
        Ok(self.0.split_off(..len).ok_or(Errno::PROTO)?)
    }

    fn number(&mut self, len: usize) -> io::Result<u64> {
        Ok(self.bytes(len)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    pub fn u8(&mut self) -> io::Result<u8> {
        Ok(self.number(1)? as u8)
    }

    pub fn u16(&mut self) -> io::Result<u16> {
        Ok(self.number(2)? as u16)
    }

    pub fn u32(&mut self) -> io::Result<u32> {
        Ok(self.number(4)? as u32)
    }

    pub fn u64(&mut self) -> io::Result<u64> {
        self.number(8)
    }

    /// A place in a file, which for the host is signed.
    pub fn offset(&mut self) -> io::Result<u64> {
        Ok(Some(self.u64()?).filter(|&offset| offset <= i64::MAX as u64).ok_or(Errno::INVAL)?)
    }

    /// A user or group, where all ones means none.
    pub fn id(&mut self) -> io::Result<Option<u32>> {
        Ok(Some(self.u32()?).filter(|&id| id != u32::MAX))
    }

    pub fn string(&mut self) -> io::Result<&'a [u8]> {
        let len = self.u16()?;
        self.bytes(len.into())
    }
}

/// The fields of a message so far.
#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn u8(self, value: u8) -> Self {
        self.bytes(&[value])
    }

    pub fn u16(self, value: u16) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    pub fn u32(self, value: u32) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    pub fn u64(self, value: u64) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    /// `text` is shorter than 64 KiB.
    pub fn string(self, text: &[u8]) -> Self {
        self.u16(text.len() as u16).bytes(text)
    }

    pub fn qid(self, qid: Qid) -> Self {
        let kind = match qid.kind {
            FileType::Directory => 0x80,
            FileType::Symlink => 0x02,
            _ => 0,
        };
        self.u8(kind).u32(qid.version).u64(qid.path)
    }
}

/// An empty message to build on.
pub fn message() -> Message {
    Message(Vec::with_capacity(160))
}
