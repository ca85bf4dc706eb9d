//! The requests that add, rename and remove the entries of directories.

use std::io::{self, ErrorKind, Write};
use std::sync::Arc;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::fids::{Fid, Role};
use super::folder::{MAX_PATH, Node};
use super::ownership::{Credentials, PERMISSION_BITS};
use super::wire::{Fields, Message, OPEN_EXCLUSIVE, message, open_flags};
use super::{SecurityModel, Session, require};

/// The flag of Tunlinkat.
const REMOVE_DIRECTORY: u32 = 0x200;

#[derive(Clone, Copy)]
enum New<'a> {
    /// To be left open with these flags.
    File(OFlags),
    Directory,
    Symlink(&'a [u8]),
    /// With its device number.
    Special(FileType, u64),
}

/// A name that a request gives by a directory's fid.
struct Name {
    fid: u32,
    path: Vec<u8>,
}

impl Session {
    fn name(&self, fields: &mut Fields) -> io::Result<Name> {
        let fid = fields.u32()?;
        Ok(Name { fid, path: self.folder.child(self.fids.path(fid)?, fields.string()?)? })
    }

    /// Makes a file that belongs to the fid's user, or else leaves nothing.
    fn create(&self, Name { fid, path }: &Name, new: New, mode: u32, gid: Option<u32>) -> io::Result<Node> {
        let (options, entry) = (&self.folder.options, self.folder.entry(path)?);
        let (kind, rdev, host_mode) = match new {
            New::File(_) => (FileType::RegularFile, None, options.fmode.unwrap_or(0o600)),
            New::Directory => (FileType::Directory, None, options.dmode.unwrap_or(0o700)),
            New::Symlink(_) => (FileType::Symlink, None, options.fmode.unwrap_or(0o600)),
            New::Special(kind, rdev) => (kind, Some(rdev), options.fmode.unwrap_or(0o600)),
        };
        let host_mode = Mode::from_raw_mode(host_mode);
        let new_file = |flags| entry.open(flags | OFlags::CREATE | OFlags::EXCL, host_mode);
        let made = |outcome: Result<(), Errno>| {
            outcome.map_err(Into::into).and_then(|()| entry.open(OFlags::PATH, Mode::empty()))
        };
        let is_mapped = options.security_model.is_mapped();
        let file = match new {
            New::File(flags) => new_file(flags - OFlags::DIRECTORY)?,
            New::Directory => made(fs::mkdirat(&entry.dir, entry.name, host_mode))?,
            _ if is_mapped => new_file(OFlags::WRONLY)?,
            New::Symlink(target) => made(fs::symlinkat(target, &entry.dir, entry.name))?,
            New::Special(kind, rdev) => {
                let is_device = matches!(kind, FileType::BlockDevice | FileType::CharacterDevice);
                require(!is_device || options.security_model == SecurityModel::Passthrough, Errno::PERM)?;
                made(fs::mknodat(&entry.dir, entry.name, kind, host_mode, rdev))?
            }
        };
        let node = Node::new(file, path);
        let finish = || {
            if let (New::Symlink(target), true) = (new, is_mapped) {
                (&*node.file).write_all(target)?;
            }
            self.folder.forget_record(path);
            let mode = Some(kind.as_raw_mode() | mode & PERMISSION_BITS);
            self.folder.assign(&node, Credentials { uid: self.fids.get(*fid)?.uid, gid, mode, rdev })
        };
        finish().inspect_err(|_| {
            let flags = if kind == FileType::Directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            let _ = fs::unlinkat(&entry.dir, entry.name, flags);
        })?;
        Ok(node)
    }

    pub(super) fn lcreate(&mut self, fields: &mut Fields) -> io::Result<Message> {
        let (name, flags, mode, gid) = (self.name(fields)?, fields.u32()?, fields.u32()?, fields.id()?);
        let Fid { uid, role: Role::Walked, .. } = *self.fids.get(name.fid)? else { return Err(Errno::BADF.into()) };
        self.fids.require_room_for_file()?;
        let node = match self.create(&name, New::File(open_flags(flags)), mode, gid) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && flags & OPEN_EXCLUSIVE == 0 => {
                let found = self.folder.find(&name.path)?;
                Node { file: self.open_node(&found, flags)?, ..found }
            }
            outcome => outcome?,
        };
        let qid = self.qid(&node)?;
        self.fids.set(name.fid, Fid { path: node.path, uid, role: Role::Open(flags) }, Some(Arc::clone(&node.file)))?;
        Ok(message().qid(qid).u32(self.iounit()))
    }

    fn create_and_answer(&self, name: &Name, new: New, mode: u32, gid: Option<u32>) -> io::Result<Message> {
        Ok(message().qid(self.qid(&self.create(name, new, mode, gid)?)?))
    }

    pub(super) fn mkdir(&self, fields: &mut Fields) -> io::Result<Message> {
        self.create_and_answer(&self.name(fields)?, New::Directory, fields.u32()?, fields.id()?)
    }

    pub(super) fn symlink(&self, fields: &mut Fields) -> io::Result<Message> {
        let (name, target) = (self.name(fields)?, fields.string()?);
        require(target.len() <= MAX_PATH, Errno::NAMETOOLONG)?;
        self.create_and_answer(&name, New::Symlink(target), 0o777, fields.id()?)
    }

    pub(super) fn mknod(&self, fields: &mut Fields) -> io::Result<Message> {
        let (name, mode, rdev) = (self.name(fields)?, fields.u32()?, fs::makedev(fields.u32()?, fields.u32()?));
        let kind = FileType::from_raw_mode(mode);
        require(!matches!(kind, FileType::Directory | FileType::Symlink | FileType::Unknown), Errno::INVAL)?;
        self.create_and_answer(&name, New::Special(kind, rdev), mode, fields.id()?)
    }

    pub(super) fn link(&self, fields: &mut Fields) -> io::Result<Message> {
        let (parent, from) = (self.fids.path(fields.u32()?)?, self.fids.path(fields.u32()?)?);
        let to = self.folder.child(parent, fields.string()?)?;
        let (old, new) = (self.folder.entry(from)?, self.folder.entry(&to)?);
        fs::linkat(&old.dir, old.name, &new.dir, new.name, AtFlags::empty())?;
        self.folder.link_record(from, &to).map(|()| message())
    }

    pub(super) fn rename(&mut self, fields: &mut Fields) -> io::Result<Message> {
        let from = self.fids.path(fields.u32()?)?.to_vec();
        self.move_entry(&from, &self.name(fields)?.path)
    }

    pub(super) fn renameat(&mut self, fields: &mut Fields) -> io::Result<Message> {
        self.move_entry(&self.name(fields)?.path, &self.name(fields)?.path)
    }

    fn move_entry(&mut self, from: &[u8], to: &[u8]) -> io::Result<Message> {
        let (old, new) = (self.folder.entry(from)?, self.folder.entry(to)?);
        self.hold_open_files(to);
        self.folder.clear_records(&new);
        fs::renameat(&old.dir, old.name, &new.dir, new.name)?;
        // Renaming a file to another of its own names changes nothing.
        if fs::statat(&old.dir, old.name, AtFlags::SYMLINK_NOFOLLOW).is_err() {
            self.fids.relocate(to, None);
            self.fids.relocate(from, Some(to));
            self.folder.link_record(from, to)?;
            self.folder.forget_record(from);
        }
        Ok(message())
    }

    pub(super) fn unlinkat(&mut self, fields: &mut Fields) -> io::Result<Message> {
        self.unlink(&self.name(fields)?.path, fields.u32()? & REMOVE_DIRECTORY != 0)
    }

    /// The fid is gone whatever the outcome.
    pub(super) fn remove(&mut self, fields: &mut Fields) -> io::Result<Message> {
        let (fid, _) = self.fids.remove(fields.u32()?).ok_or(Errno::BADF)?;
        self.require_writable()?;
        let path = fid.path.ok_or(Errno::NOENT)?;
        self.unlink(&path, self.folder.find(&path)?.host_type()? == FileType::Directory)
    }

    fn unlink(&mut self, path: &[u8], directory: bool) -> io::Result<Message> {
        let entry = self.folder.entry(path)?;
        self.hold_open_files(path);
        if directory {
            self.folder.clear_records(&entry);
        }
        fs::unlinkat(&entry.dir, entry.name, if directory { AtFlags::REMOVEDIR } else { AtFlags::empty() })?;
        self.fids.relocate(path, None);
        self.folder.forget_record(path);
        Ok(message())
    }

    /// A restored fid has no descriptor until it is used, and could not find its file once that has lost its name.
    fn hold_open_files(&mut self, path: &[u8]) {
        for number in self.fids.at(path) {
            if self.fids.get(number).is_ok_and(|fid| matches!(fid.role, Role::Open(_))) {
                let _ = self.node(number);
            }
        }
    }
}
