//! A read-only TFTP server (RFC 1350), with the `blksize` and `tsize` options (RFC 2347 to 2349).
//!
//! It only ever answers: the client repeats itself after a loss. No name or symbolic link leads out of the folder.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::SocketAddrV4;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;

use super::link::UDP_MTU;
use crate::net::NetError;

pub const TFTP_PORT: u16 = 69;

const READ_REQUEST: u16 = 1;
const WRITE_REQUEST: u16 = 2;
const DATA: u16 = 3;
const ACK: u16 = 4;
const ERROR: u16 = 5;
const OPTION_ACK: u16 = 6;

const NOT_DEFINED: u16 = 0;
const FILE_NOT_FOUND: u16 = 1;
const ACCESS_VIOLATION: u16 = 2;
const ILLEGAL_OPERATION: u16 = 4;
const UNKNOWN_TRANSFER: u16 = 5;

const DEFAULT_BLOCK_SIZE: u64 = 512;
/// The largest that needs no fragments, which few boot loaders reassemble.
const MAX_BLOCK_SIZE: u64 = UDP_MTU as u64 - 4;
/// One transfer more pushes out the one that has been silent longest.
const MAX_TRANSFERS: usize = 16;

/// An error code and its message.
type Refusal = (u16, &'static str);

struct Transfer {
    client: SocketAddrV4,
    file: File,
    len: u64,
    block_size: u64,
    /// The last block sent, counting from 1. On the wire the number wraps round to 0.
    block: u64,
}

pub struct Tftp {
    folder: Dir,
    transfers: VecDeque<Transfer>,
}

impl Tftp {
    pub fn new(path: &Path) -> Result<Self, NetError> {
        let folder = Dir::open_ambient_dir(path, cap_std::ambient_authority())
            .map_err(|error| NetError::option("tftp", path.display(), format!("cannot open this folder: {error}")))?;
        Ok(Self { folder, transfers: VecDeque::new() })
    }

    pub fn answer(&mut self, client: SocketAddrV4, message: &[u8]) -> Option<Vec<u8>> {
        let (opcode, body) = message.split_first_chunk()?;
        let index = self.transfers.iter().position(|transfer| transfer.client == client);
        let transfer = index.and_then(|index| self.transfers.remove(index));
        let answer = match (u16::from_be_bytes(*opcode), transfer, body.first_chunk()) {
            (READ_REQUEST, ..) => self.start(client, body),
            (WRITE_REQUEST, ..) => Err((ACCESS_VIOLATION, "this server is read-only")),
            (ACK, Some(transfer), Some(&block)) => self.proceed(transfer, u16::from_be_bytes(block))?,
            (ACK, None, _) => Err((UNKNOWN_TRANSFER, "no such transfer")),
            (ERROR, ..) => return None,
            _ => Err((ILLEGAL_OPERATION, "illegal operation")),
        };
        Some(answer.unwrap_or_else(|(code, text)| packet(ERROR, code, &[text.as_bytes(), &[0]].concat())))
    }

    fn start(&mut self, client: SocketAddrV4, request: &[u8]) -> Result<Vec<u8>, Refusal> {
        let fields: Vec<&[u8]> = request.split(|&byte| byte == 0).collect();
        let [name, mode, options @ .., _] = &fields[..] else { return Err((ILLEGAL_OPERATION, "incomplete request")) };
        if !mode.eq_ignore_ascii_case(b"octet") {
            return Err((ILLEGAL_OPERATION, "only octet mode is supported"));
        }
        let (file, len) = self.open(name).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => (ACCESS_VIOLATION, "access violation"),
            _ => (FILE_NOT_FOUND, "file not found"),
        })?;
        let mut transfer = Transfer { client, file, len, block_size: DEFAULT_BLOCK_SIZE, block: 0 };
        let option = |name: &str| {
            let [_, value] = options.as_chunks().0.iter().find(|[key, _]| key.eq_ignore_ascii_case(name.as_bytes()))?;
            str::from_utf8(value).ok()?.parse::<u64>().ok()
        };
        let mut accepted = option("tsize").map(|_| format!("tsize\0{len}\0")).unwrap_or_default();
        if let Some(size @ 8..) = option("blksize") {
            transfer.block_size = size.min(MAX_BLOCK_SIZE);
            accepted += &format!("blksize\0{}\0", transfer.block_size);
        }
        if accepted.is_empty() {
            transfer.block = 1;
            return self.send_block(transfer);
        }
        self.keep(transfer);
        Ok([&OPTION_ACK.to_be_bytes(), accepted.as_bytes()].concat())
    }

    fn open(&self, name: &[u8]) -> io::Result<(File, u64)> {
        // Clients start names with a slash, and PXE ones use backslashes.
        let name: Vec<u8> = name.iter().map(|&byte| if byte == b'\\' { b'/' } else { byte }).collect();
        let name = OsStr::from_bytes(&name[name.iter().take_while(|&&byte| byte == b'/').count()..]);
        // Opening a FIFO would block.
        let flags = OFlags::NONBLOCK.bits() as i32;
        let file = self.folder.open_with(name, OpenOptions::new().read(true).custom_flags(flags))?.into_std();
        let metadata = file.metadata()?;
        if metadata.is_file() { Ok((file, metadata.len())) } else { Err(ErrorKind::NotFound.into()) }
    }

    fn proceed(&mut self, mut transfer: Transfer, acknowledged: u16) -> Option<Result<Vec<u8>, Refusal>> {
        match (transfer.block as u16).wrapping_sub(acknowledged) {
            // A short block ends the file.
            0 if transfer.block * transfer.block_size > transfer.len => return None,
            0 => transfer.block += 1,
            1 if transfer.block > 0 => {}
            _ => {
                self.keep(transfer);
                return None;
            }
        }
        Some(self.send_block(transfer))
    }

    fn send_block(&mut self, transfer: Transfer) -> Result<Vec<u8>, Refusal> {
        let offset = (transfer.block - 1) * transfer.block_size;
        let mut data = vec![0; transfer.block_size.min(transfer.len - offset) as usize];
        transfer.file.read_exact_at(&mut data, offset).map_err(|_| (NOT_DEFINED, "cannot read the file"))?;
        let answer = packet(DATA, transfer.block as u16, &data);
        self.keep(transfer);
        Ok(answer)
    }

    fn keep(&mut self, transfer: Transfer) {
        self.transfers.truncate(MAX_TRANSFERS - 1);
        self.transfers.push_front(transfer);
    }
}

fn packet(opcode: u16, number: u16, rest: &[u8]) -> Vec<u8> {
    [&opcode.to_be_bytes(), &number.to_be_bytes(), rest].concat()
}
