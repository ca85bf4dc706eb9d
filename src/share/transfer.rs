//! The requests that open, read and write files and directories.

use std::fs::File;
use std::io;
use std::sync::Arc;

use rustix::fs::{self, FileType, RawDir, SeekFrom};
use rustix::io::Errno;

use super::fids::{Fid, Role};
use super::wire::{Fields, Message, Qid, TLOCK, message};
use super::{Buffer, Session, require};

/// A directory entry's qid, offset, type and length of name.
const ENTRY_HEADER_LEN: usize = 13 + 8 + 1 + 2;
/// Enough for the host's entry with the longest name.
const MIN_HOST_ENTRIES: usize = 1024;
const LOCK_SUCCESS: u8 = 0;
const LOCK_TYPE_UNLOCKED: u8 = 2;

impl Session {
    pub(super) fn lopen(&mut self, fields: &mut Fields) -> io::Result<Message> {
        let (number, flags) = (fields.u32()?, fields.u32()?);
        let fid = self.fids.get(number)?.clone();
        require(fid.role == Role::Walked, Errno::BADF)?;
        let node = self.node(number)?;
        let file = self.open_node(&node, flags)?;
        let qid = self.qid(&node)?;
        self.fids.set(number, Fid { role: Role::Open(flags), ..fid }, Some(file))?;
        Ok(message().qid(qid).u32(self.iounit()))
    }

    fn open_file(&mut self, number: u32) -> io::Result<Arc<File>> {
        require(matches!(self.fids.get(number)?.role, Role::Open(_)), Errno::BADF)?;
        self.fids.file(number).map_or_else(|| Ok(self.node(number)?.file), Ok)
    }

    /// Fills the start of `room`, and returns how much.
    pub(super) fn read(&mut self, fields: &mut Fields, mut room: Buffer) -> io::Result<u64> {
        let (number, offset, count) = (fields.u32()?, fields.offset()?, fields.u32()?);
        let mut room = room.take(count.into());
        if let Role::XattrValue(value) = &self.fids.get(number)?.role {
            let rest = value.get(offset as usize..).unwrap_or_default();
            let room = room.take(rest.len() as u64);
            room.copy_from(rest);
            return Ok(room.len());
        }
        room.read_some(&*self.open_file(number)?, offset)
    }

    /// Returns how much was written, which on a full disk may be only a part.
    pub(super) fn write(&mut self, fields: &mut Fields, mut rest: Buffer) -> io::Result<u32> {
        let (number, offset, count) = (fields.u32()?, fields.offset()?, fields.u32()?);
        let data = rest.take(count.into());
        require(data.len() == u64::from(count), Errno::PROTO)?;
        let Some((value, written)) = self.fids.new_xattr(number) else {
            return Ok(data.write_some(&*self.open_file(number)?, offset)? as u32);
        };
        let (start, end) = (offset as usize, offset as usize + count as usize);
        require(start <= *written, Errno::INVAL)?;
        data.copy_to(value.get_mut(start..end).ok_or(Errno::NOSPC)?);
        *written = end.max(*written);
        Ok(count)
    }

    /// The offsets are the host's own, so that a fid needs no position.
    pub(super) fn readdir(&mut self, fields: &mut Fields, room: usize) -> io::Result<Message> {
        let (dir, offset) = (self.open_file(fields.u32()?)?, fields.u64()?);
        let room = (fields.u32()? as usize).min(room - 4);
        let device = fs::fstat(&dir)?.st_dev;
        fs::seek(&dir, SeekFrom::Start(offset))?;
        let (mut buffer, mut entries) = (Vec::<u8>::with_capacity(room.max(MIN_HOST_ENTRIES)), message());
        let mut host_entries = RawDir::new(&dir, buffer.spare_capacity_mut());
        while let Some(entry) = host_entries.next().transpose()? {
            let name = entry.file_name().to_bytes();
            if self.folder.hides(name) {
                continue;
            } else if entries.0.len() + ENTRY_HEADER_LEN + name.len() > room {
                // An empty reply would mean the end.
                require(!entries.0.is_empty(), Errno::INVAL)?;
                break;
            }
            let kind = entry.file_type();
            let stands_in = kind == FileType::RegularFile && self.folder.options.security_model.is_mapped();
            let d_type = if stands_in || kind == FileType::Unknown { 0 } else { (kind.as_raw_mode() >> 12) as u8 };
            let qid = Qid { kind, version: 0, path: self.file_id(device, entry.ino()) };
            entries = entries.qid(qid).u64(entry.next_entry_cookie()).u8(d_type).string(name);
        }
        Ok(message().u32(entries.0.len() as u32).bytes(&entries.0))
    }

    pub(super) fn fsync(&mut self, fields: &mut Fields) -> io::Result<Message> {
        let file = self.open_file(fields.u32()?)?;
        // Older clients leave out the flag for data only.
        if fields.u32().unwrap_or(0) == 0 { file.sync_all() } else { file.sync_data() }.map(|()| message())
    }

    /// The guest's kernel settles locks between its own processes. As with QEMU, the host's do not see them.
    pub(super) fn lock(&mut self, kind: u8, fields: &mut Fields) -> io::Result<Message> {
        self.fids.get(fields.u32()?)?;
        let _lock_type = fields.u8()?;
        Ok(if kind == TLOCK { message().u8(LOCK_SUCCESS) } else { message().u8(LOCK_TYPE_UNLOCKED).bytes(fields.0) })
    }
}
