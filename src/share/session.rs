//! One client's session: framing, dispatch, and the requests that make and drop fids.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, LazyLock};

use rustix::fs::{FileType, Stat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::fids::{Fid, Fids, Role};
use super::folder::{Folder, Node, reopen, split};
use super::wire::*;
use super::{Buffer, Server, ShareOptions, require};
use crate::host::descriptor::allowance;
use crate::state::{self, Loader, Saver, Stateful, Value};

const VERSION: &[u8] = b"9P2000.L";
const MIN_MSIZE: u32 = 4096;
const MAX_MSIZE: u32 = 1 << 20;
/// No request but a write has use for more.
const MAX_REQUEST: u64 = 8192;
/// The most names in one walk.
const MAX_WALK: u16 = 16;
/// In all folders together.
const MAX_OPEN_FILES: usize = 1 << 15;

/// All that the client knows of a session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionState {
    msize: u32,
    fids: BTreeMap<u32, Fid>,
}

/// Serves a folder of the host.
pub struct Session {
    pub(super) folder: Folder,
    pub(super) fids: Fids,
    /// The longest message.
    msize: u32,
}

impl Session {
    pub fn open(options: &ShareOptions) -> io::Result<Self> {
        static MAX_FILES: LazyLock<Arc<usize>> = LazyLock::new(|| allowance(MAX_OPEN_FILES, 2).into());
        Ok(Self { folder: Folder::open(options)?, fids: Fids::new(MAX_FILES.clone()), msize: MIN_MSIZE })
    }

    pub fn state(&self) -> SessionState {
        SessionState { msize: self.msize, fids: self.fids.all().clone() }
    }

    /// Goes on from a saved state. Its paths now lead into this folder, and files are opened again when next used.
    pub fn restore(&mut self, state: SessionState) -> io::Result<()> {
        self.fids.clear();
        self.msize = state.msize.clamp(MIN_MSIZE, MAX_MSIZE);
        state.fids.into_iter().try_for_each(|(number, fid)| self.fids.set(number, fid, None))
    }

    /// Carries out any request but a read or write, and returns the reply's fields. `room` is the most that fit.
    fn answer(&mut self, kind: u8, fields: &mut Fields, room: usize) -> io::Result<Message> {
        let changes =
            [TLCREATE, TSYMLINK, TMKNOD, TMKDIR, TLINK, TRENAME, TRENAMEAT, TUNLINKAT, TSETATTR, TXATTRCREATE];
        if changes.contains(&kind) {
            self.require_writable()?;
        }
        match kind {
            TVERSION => self.version(fields),
            TATTACH => self.attach(fields),
            TWALK => self.walk(fields),
            TCLUNK => self.clunk(fields.u32()?),
            // No request is ever in flight.
            TFLUSH => Ok(message()),
            TLOPEN => self.lopen(fields),
            TREADDIR => self.readdir(fields, room),
            TFSYNC => self.fsync(fields),
            TLOCK | TGETLOCK => self.lock(kind, fields),
            TLCREATE => self.lcreate(fields),
            TSYMLINK => self.symlink(fields),
            TMKNOD => self.mknod(fields),
            TMKDIR => self.mkdir(fields),
            TLINK => self.link(fields),
            TRENAME => self.rename(fields),
            TRENAMEAT => self.renameat(fields),
            TUNLINKAT => self.unlinkat(fields),
            TREMOVE => self.remove(fields),
            TGETATTR => self.getattr(fields),
            TSETATTR => self.setattr(fields),
            TREADLINK => self.readlink(fields),
            TSTATFS => self.statfs(fields),
            TXATTRWALK => self.xattrwalk(fields),
            TXATTRCREATE => self.xattrcreate(fields),
            _ => Err(Errno::OPNOTSUPP.into()),
        }
    }

    fn version(&mut self, fields: &mut Fields) -> io::Result<Message> {
        let (msize, version) = (fields.u32()?, fields.string()?);
        require(msize >= MIN_MSIZE, Errno::MSGSIZE)?;
        self.reset();
        self.msize = msize.min(MAX_MSIZE);
        if version != VERSION {
            let name = version[..version.len().min(32)].escape_ascii();
            crate::guest_error!("9p: the guest asks for '{name}'; mount with version=9p2000.L");
        }
        Ok(message().u32(self.msize).string(if version == VERSION { VERSION } else { b"unknown" }))
    }

    fn attach(&mut self, fields: &mut Fields) -> io::Result<Message> {
        let (number, _afid, _uname, _aname) = (fields.u32()?, fields.u32()?, fields.string()?, fields.string()?);
        let uid = fields.id()?;
        self.fids.require_unused(number)?;
        let qid = self.qid(&self.folder.find(b"")?)?;
        self.fids.set(number, Fid { path: Some(Vec::new()), uid, role: Role::Walked }, None)?;
        Ok(message().qid(qid))
    }

    fn walk(&mut self, fields: &mut Fields) -> io::Result<Message> {
        let (from, to, count) = (fields.u32()?, fields.u32()?, fields.u16()?);
        require(count <= MAX_WALK, Errno::INVAL)?;
        if to != from {
            self.fids.require_unused(to)?;
        }
        let Fid { path, uid, .. } = self.fids.get(from)?;
        let (mut fid, mut qids) = (Fid { path: path.clone(), uid: *uid, role: Role::Walked }, message());
        for done in 0..count {
            match self.step(fid.path.as_deref(), fields.string()?) {
                Ok((path, qid)) => (fid.path, qids) = (Some(path), qids.qid(qid)),
                Err(error) if done == 0 => return Err(error),
                // The client learns how far it got, and has no new fid.
                Err(_) => return Ok(message().u16(done).bytes(&qids.0)),
            }
        }
        let file = self.fids.file(from).filter(|_| fid.path.is_none());
        self.fids.set(to, fid, file)?;
        Ok(message().u16(count).bytes(&qids.0))
    }

    fn step(&self, from: Option<&[u8]>, name: &[u8]) -> io::Result<(Vec<u8>, Qid)> {
        let from = from.filter(|_| !self.folder.hides(name)).ok_or(Errno::NOENT)?;
        let path = match name {
            b"." => from.to_vec(),
            b".." => split(from).0.to_vec(),
            _ => self.folder.child(from, name)?,
        };
        let qid = self.qid(&self.folder.find(&path)?)?;
        Ok((path, qid))
    }

    /// The fid is gone whatever the outcome.
    pub(super) fn clunk(&mut self, number: u32) -> io::Result<Message> {
        let outcome = self.commit_xattr(number);
        self.fids.remove(number);
        outcome.map(|()| message())
    }

    pub(super) fn require_writable(&self) -> io::Result<()> {
        require(!self.folder.options.read_only, Errno::ROFS)
    }

    /// The fid's file. An open fid's can be read or written, as its flags say.
    pub(super) fn node(&mut self, number: u32) -> io::Result<Node> {
        let fid = self.fids.get(number)?;
        if let Some(file) = self.fids.file(number) {
            return Ok(Node { file, path: fid.path.clone() });
        }
        let mut node = self.folder.find(self.fids.path(number)?)?;
        if let Role::Open(flags) = fid.role {
            node.file = self.open_node(&node, flags & !OPEN_TRUNCATE)?;
            self.fids.set(number, fid.clone(), Some(node.file.clone()))?;
        }
        Ok(node)
    }

    pub(super) fn open_node(&self, node: &Node, flags: u32) -> io::Result<Arc<std::fs::File>> {
        if flags & (3 | OPEN_TRUNCATE) != 0 {
            self.require_writable()?;
        }
        self.fids.require_room_for_file()?;
        reopen(&node.file, open_flags(flags)).map(Arc::new)
    }

    pub(super) fn qid(&self, node: &Node) -> io::Result<Qid> {
        Ok(self.qid_of(&self.folder.stat(node)?))
    }

    pub(super) fn qid_of(&self, stat: &Stat) -> Qid {
        // Linux does not cache a file of version 0.
        let version = (stat.st_mtime as u32 ^ stat.st_mtime_nsec as u32 ^ (stat.st_size as u32) << 8).max(1);
        Qid { kind: FileType::from_raw_mode(stat.st_mode), version, path: self.file_id(stat.st_dev, stat.st_ino) }
    }

    /// Inode numbers repeat between the file systems that a folder spans, so the others' get high bits of their own.
    pub(super) fn file_id(&self, device: u64, inode: u64) -> u64 {
        inode ^ (device ^ self.folder.device).wrapping_mul(0x9e37_79b9_7f4a_7c15) & u64::MAX << 36
    }

    /// The most data in one read or write, in whole pages if that leaves any.
    pub(super) fn iounit(&self) -> u32 {
        (self.msize - WRITE_HEADER_LEN as u32 - 1) & !4095
    }
}

impl Server for Session {
    fn serve(&mut self, mut request: Buffer, mut reply: Buffer) -> usize {
        if request.len() < HEADER_LEN as u64 || reply.len() < READ_HEADER_LEN as u64 {
            return 0;
        }
        let mut bytes = [0; HEADER_LEN];
        request.take(HEADER_LEN as u64).copy_to(&mut bytes);
        let [a, b, c, d, kind, tag @ ..] = bytes;
        let size = u32::from_le_bytes([a, b, c, d]);
        let mut request = request.take(u64::from(size).saturating_sub(HEADER_LEN as u64));
        let fixed = request.take(if kind == TWRITE { (WRITE_HEADER_LEN - HEADER_LEN) as u64 } else { MAX_REQUEST });
        let mut bytes = vec![0; fixed.len() as usize];
        fixed.copy_to(&mut bytes);

        let (fields, reply) = (&mut Fields(&bytes), reply.take(self.msize.into()));
        let room = reply.len() as usize - HEADER_LEN;
        // Data goes straight between the file and the client's buffers. A read's lies after the reply's fields.
        let outcome = match kind {
            _ if size > MAX_MSIZE => Err(Errno::MSGSIZE.into()),
            TREAD => {
                let mut data = reply;
                data.take(READ_HEADER_LEN as u64);
                self.read(fields, data).map(|len| (message().u32(len as u32), len as usize))
            }
            TWRITE => self.write(fields, request).map(|len| (message().u32(len), 0)),
            _ => self.answer(kind, fields, room).map(|fields| (fields, 0)),
        };
        let (kind, (body, data_len)) = match outcome {
            Ok(answer) if answer.0.0.len() <= room => (kind, answer),
            Ok(_) => (TLERROR, (message().u32(Errno::MSGSIZE.raw_os_error() as u32), 0)),
            // The errors without a number are cap-std's refusals to leave the folder.
            Err(error) => (TLERROR, (message().u32(error.raw_os_error().unwrap_or(libc::EACCES) as u32), 0)),
        };
        let len = HEADER_LEN + body.0.len() + data_len;
        let bytes = message().u32(len as u32).u8(kind + 1).bytes(&tag).bytes(&body.0).0;
        { reply }.take(bytes.len() as u64).copy_from(&bytes);
        len
    }

    fn reset(&mut self) {
        self.fids.clear();
        self.msize = MIN_MSIZE;
    }
}

impl Stateful for Session {
    fn save(&mut self, _: &mut Saver) -> anyhow::Result<Value> {
        state::encode(&self.state())
    }

    fn restore(&mut self, value: &Value, _: &Loader) -> anyhow::Result<()> {
        Ok(Self::restore(self, state::decode(value)?)?)
    }
}
