//! The requests about a file's attributes, extended ones too, and about its file system.

use std::io::{self, Read};

use rustix::fs::{self, AtFlags, FileType, OFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use super::fids::{Fid, Role};
use super::folder::{MAX_PATH, reopen};
use super::ownership::{Credentials, PERMISSION_BITS, TYPE_BITS, XATTR_PREFIX};
use super::wire::{Fields, Message, message};
use super::{SecurityModel, Session, require};

/// The fields of Rgetattr that `stat` has.
const BASIC_FIELDS: u64 = 0x7ff;

/// The bits of Tsetattr's `valid`. A time without its `GIVEN` bit is the present.
const SET_MODE: u32 = 0x1;
const SET_UID: u32 = 0x2;
const SET_GID: u32 = 0x4;
const SET_SIZE: u32 = 0x8;
const SET_ATIME: u32 = 0x10;
const SET_MTIME: u32 = 0x20;
const ATIME_GIVEN: u32 = 0x80;
const MTIME_GIVEN: u32 = 0x100;

/// Linux's limit on a value, and on a list of names.
const MAX_XATTR: usize = 1 << 16;
const ACLS: [&[u8]; 2] = [b"system.posix_acl_access", b"system.posix_acl_default"];

impl Session {
    pub(super) fn getattr(&mut self, fields: &mut Fields) -> io::Result<Message> {
        let node = self.node(fields.u32()?)?;
        let stat = self.folder.stat(&node)?;
        let reply =
            message().u64(BASIC_FIELDS).qid(self.qid_of(&stat)).u32(stat.st_mode).u32(stat.st_uid).u32(stat.st_gid);
        // Programs size their reads and writes by the block size.
        let block_size = self.iounit().max(4096).into();
        let sizes = [stat.st_nlink as _, stat.st_rdev, stat.st_size as u64, block_size, stat.st_blocks as u64];
        let times = [
            [stat.st_atime as u64, stat.st_atime_nsec as _],
            [stat.st_mtime as u64, stat.st_mtime_nsec as _],
            [stat.st_ctime as u64, stat.st_ctime_nsec as _],
        ];
        // The time of birth, the generation and the data's version are not among the valid fields.
        Ok(sizes.into_iter().chain(times.into_iter().flatten()).chain([0; 4]).fold(reply, Message::u64))
    }

    pub(super) fn setattr(&mut self, fields: &mut Fields) -> io::Result<Message> {
        let (node, valid) = (self.node(fields.u32()?)?, fields.u32()?);
        let has = |bits| valid & bits != 0;
        let (mode, uid, gid, size) = (fields.u32()?, fields.id()?, fields.id()?, fields.u64()?);
        let mut time = |set, given| {
            let (tv_sec, tv_nsec) = (fields.u64()? as i64, fields.u64()? as i64);
            let tv_nsec = if !has(set) {
                fs::UTIME_OMIT
            } else if !has(given) {
                fs::UTIME_NOW
            } else {
                tv_nsec
            };
            io::Result::Ok(Timespec { tv_sec, tv_nsec })
        };
        let times =
            Timestamps { last_access: time(SET_ATIME, ATIME_GIVEN)?, last_modification: time(SET_MTIME, MTIME_GIVEN)? };
        // A file that is open for writing can be cut even if its mode no longer allows that.
        if has(SET_SIZE) && fs::ftruncate(&node.file, size).is_err() {
            fs::ftruncate(reopen(&node.file, OFlags::WRONLY)?, size)?;
        }
        if has(SET_MODE | SET_UID | SET_GID) {
            let mode =
                Some(self.folder.stat(&node)?.st_mode & TYPE_BITS | mode & PERMISSION_BITS).filter(|_| has(SET_MODE));
            let (uid, gid) = (uid.filter(|_| has(SET_UID)), gid.filter(|_| has(SET_GID)));
            self.folder.assign(&node, Credentials { uid, gid, mode, rdev: None })?;
        }
        if has(SET_ATIME | SET_MTIME) {
            fs::utimensat(fs::CWD, node.name(), &times, AtFlags::empty())?;
        }
        Ok(message())
    }

    pub(super) fn readlink(&mut self, fields: &mut Fields) -> io::Result<Message> {
        let node = self.node(fields.u32()?)?;
        require(FileType::from_raw_mode(self.folder.stat(&node)?.st_mode) == FileType::Symlink, Errno::INVAL)?;
        let mut target = Vec::new();
        if node.host_type()? == FileType::Symlink {
            target = fs::readlinkat(&node.file, "", target)?.into_bytes();
        } else {
            reopen(&node.file, OFlags::RDONLY)?.take(MAX_PATH as u64).read_to_end(&mut target)?;
        }
        Ok(message().string(&target))
    }

    pub(super) fn statfs(&mut self, fields: &mut Fields) -> io::Result<Message> {
        const V9FS_MAGIC: u32 = 0x0102_1997;
        let stat = fs::fstatvfs(&self.node(fields.u32()?)?.file)?;
        let counts = [stat.f_blocks, stat.f_bfree, stat.f_bavail, stat.f_files, stat.f_ffree, stat.f_fsid];
        let reply = counts.into_iter().fold(message().u32(V9FS_MAGIC).u32(stat.f_frsize as u32), Message::u64);
        Ok(reply.u32(stat.f_namemax as u32))
    }

    /// What the host calls an extended attribute of the guest's. Those that mean something to the host's kernel, such
    /// as a file's capabilities, are not passed on.
    fn host_xattr(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        match (ACLS.contains(&name), self.folder.options.security_model) {
            (true, SecurityModel::Passthrough) => Ok(name.to_vec()),
            (true, SecurityModel::MappedXattr) => Ok([XATTR_PREFIX.as_bytes(), name].concat()),
            _ if name.starts_with(b"user.") && !name.starts_with(XATTR_PREFIX.as_bytes()) => Ok(name.to_vec()),
            _ => Err(Errno::OPNOTSUPP.into()),
        }
    }

    pub(super) fn xattrwalk(&mut self, fields: &mut Fields) -> io::Result<Message> {
        let (from, to, name) = (fields.u32()?, fields.u32()?, fields.string()?);
        self.fids.require_unused(to)?;
        let host_name = if name.is_empty() { None } else { Some(self.host_xattr(name)?) };
        let (node, mut buffer) = (self.node(from)?, Vec::with_capacity(MAX_XATTR));
        let value = if let Some(name) = host_name {
            fs::getxattr(node.name(), name, buffer.spare_capacity_mut())?.0.to_vec()
        } else {
            let (list, _) = fs::listxattr(node.name(), buffer.spare_capacity_mut())?;
            let shown = list.split(|&byte| byte == 0).filter_map(|host_name| {
                let name = host_name.strip_prefix(XATTR_PREFIX.as_bytes()).unwrap_or(host_name);
                self.host_xattr(name).is_ok_and(|mapped| mapped == host_name).then(|| [name, b"\0"].concat())
            });
            shown.flatten().collect()
        };
        let reply = message().u64(value.len() as u64);
        self.fids.set(to, Fid { path: None, uid: None, role: Role::XattrValue(value) }, None).map(|()| reply)
    }

    pub(super) fn xattrcreate(&mut self, fields: &mut Fields) -> io::Result<Message> {
        let (number, name, size, flags) = (fields.u32()?, fields.string()?, fields.u64()?, fields.u32()?);
        require(size <= MAX_XATTR as u64, Errno::TOOBIG)?;
        self.host_xattr(name)?;
        let role = Role::NewXattr { name: name.to_vec(), flags, value: vec![0; size as usize], written: 0 };
        let fid = Fid { role, ..self.fids.get(number)?.clone() };
        self.fids.set(number, fid, self.fids.file(number)).map(|()| message())
    }

    /// Sets the attribute that the fid has collected, if it is for one.
    pub(super) fn commit_xattr(&mut self, number: u32) -> io::Result<()> {
        let Role::NewXattr { name, flags, value, written } = self.fids.get(number)?.role.clone() else { return Ok(()) };
        self.require_writable()?;
        require(written == value.len(), Errno::INVAL)?;
        let (node, name) = (self.node(number)?, self.host_xattr(&name)?);
        let flags = XattrFlags::from_bits_retain(flags) & (XattrFlags::CREATE | XattrFlags::REPLACE);
        // This is how Linux asks for a removal.
        if value.is_empty() && flags == XattrFlags::REPLACE {
            return Ok(fs::removexattr(node.name(), name)?);
        }
        Ok(fs::setxattr(node.name(), name, &value, flags)?)
    }
}
