//! The way from paths to the host's files, which cannot lead out of the folder.
//!
//! `cap-std` resolves all of a path but its last name. That name goes to one system call that does not follow links.
//! What has no such call is done through `/proc/self/fd`, which leads to the very file that a descriptor has open.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use cap_std::fs::Dir;
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::{ShareOptions, require};

/// The longest path below the folder, and the longest target of a link.
pub const MAX_PATH: usize = 4095;

pub struct Folder {
    root: Dir,
    /// The file system that the folder itself is on.
    pub device: u64,
    pub options: ShareOptions,
}

/// A name in a directory of the folder. It need not exist.
pub struct Entry<'a> {
    pub dir: Dir,
    pub name: &'a OsStr,
}

/// A file of any type, perhaps open only as a path.
pub struct Node {
    pub file: Arc<File>,
    /// `None` once it has been removed. The folder's own is empty.
    pub path: Option<Vec<u8>>,
}

impl Folder {
    pub fn open(options: &ShareOptions) -> io::Result<Self> {
        let root = Dir::open_ambient_dir(&options.path, cap_std::ambient_authority())?;
        let folder = Self { device: fs::fstat(&root)?.st_dev, root, options: options.clone() };
        let node = folder.find(b"")?;
        if fs::stat(node.name()).is_err() {
            return Err(io::Error::other("sharing a folder needs /proc to be mounted"));
        }
        folder.check_model(&node)?;
        Ok(folder)
    }

    /// The path of `name` in the directory at `parent`.
    pub fn child(&self, parent: &[u8], name: &[u8]) -> io::Result<Vec<u8>> {
        let is_one_name = !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0);
        require(is_one_name && !self.hides(name), Errno::INVAL)?;
        require(parent.len() + name.len() < MAX_PATH, Errno::NAMETOOLONG)?;
        Ok(if parent.is_empty() { name.to_vec() } else { [parent, b"/", name].concat() })
    }

    pub fn entry<'a>(&self, path: &'a [u8]) -> io::Result<Entry<'a>> {
        let (parent, name) = split(path);
        // A restored path has not been through `child`.
        require(name != b"..", Errno::INVAL)?;
        let dir = if parent.is_empty() { self.root.try_clone() } else { self.root.open_dir(OsStr::from_bytes(parent)) };
        Ok(Entry { dir: dir?, name: OsStr::from_bytes(if path.is_empty() { b"." } else { name }) })
    }

    pub fn find(&self, path: &[u8]) -> io::Result<Node> {
        self.entry(path)?.open(OFlags::PATH, Mode::empty()).map(|file| Node::new(file, path))
    }
}

/// A path's parent and last name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.iter().rposition(|&byte| byte == b'/').map_or((&[], path), |slash| (&path[..slash], &path[slash + 1..]))
}

impl Entry<'_> {
    /// `flags` must either open only a path or create a new file, since what is there may be a device.
    pub fn open(&self, flags: OFlags, mode: Mode) -> io::Result<File> {
        Ok(fs::openat(&self.dir, self.name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, mode)?.into())
    }
}

impl Node {
    pub fn new(file: File, path: &[u8]) -> Self {
        Self { file: Arc::new(file), path: Some(path.to_vec()) }
    }

    /// A name for system calls that take no descriptor. It does not lead beyond a symbolic link.
    pub fn name(&self) -> String {
        name_of(&self.file)
    }

    pub fn host_type(&self) -> io::Result<FileType> {
        type_of(&self.file)
    }
}

fn name_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

fn type_of(file: &File) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(fs::fstat(file)?.st_mode))
}

/// Opens a regular file or directory anew. A device would lead out of the folder, and a FIFO would hold up the hart.
pub fn reopen(file: &File, flags: OFlags) -> io::Result<File> {
    match type_of(file)? {
        FileType::RegularFile | FileType::Directory => {
            Ok(fs::open(name_of(file), flags | OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty())?.into())
        }
        FileType::Symlink => Err(Errno::LOOP.into()),
        _ => Err(Errno::NXIO.into()),
    }
}
