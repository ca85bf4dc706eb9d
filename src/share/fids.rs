//! The client's handles. Each is plain data, so that a saved table can go on with another process, or another folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::sync::{Arc, Weak};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::folder::MAX_PATH;
use super::require;

/// The most memory for the table, as [`Fid::cost`] counts it.
const MAX_BYTES: usize = 128 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fid {
    /// Below the folder. `None` once the guest has removed it: then only an open descriptor leads to the file.
    pub path: Option<Vec<u8>>,
    /// Who attached, and so owns what is made through it.
    pub uid: Option<u32>,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Walked,
    /// With the protocol's flags, for opening it again.
    Open(u32),
    /// The value of an extended attribute, or the list of their names.
    XattrValue(Vec<u8>),
    /// An extended attribute that is set when the fid is clunked.
    NewXattr {
        name: Vec<u8>,
        flags: u32,
        value: Vec<u8>,
        /// How much of the value the client has sent.
        written: usize,
    },
}

impl Fid {
    fn cost(&self) -> usize {
        let data = match &self.role {
            Role::Walked | Role::Open(_) => 0,
            Role::XattrValue(value) => value.len(),
            Role::NewXattr { name, value, .. } => name.len() + value.len(),
        };
        256 + 2 * self.path.as_ref().map_or(0, Vec::len) + data
    }
}

pub struct Fids {
    all: BTreeMap<u32, Fid>,
    by_path: BTreeSet<(Vec<u8>, u32)>,
    bytes: usize,
    /// Those of open fids, once used, and of removed files.
    files: BTreeMap<u32, (Arc<File>, Weak<usize>)>,
    /// The most files for all tables that share this. Each file holds a weak reference to it, which counts them.
    max_files: Arc<usize>,
}

impl Fids {
    pub fn new(max_files: Arc<usize>) -> Self {
        Self { all: BTreeMap::new(), by_path: BTreeSet::new(), bytes: 0, files: BTreeMap::new(), max_files }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.max_files.clone());
    }

    pub fn all(&self) -> &BTreeMap<u32, Fid> {
        &self.all
    }

    pub fn get(&self, number: u32) -> io::Result<&Fid> {
        Ok(self.all.get(&number).ok_or(Errno::BADF)?)
    }

    pub fn path(&self, number: u32) -> io::Result<&[u8]> {
        Ok(self.get(number)?.path.as_deref().ok_or(Errno::NOENT)?)
    }

    /// The value of a [`Role::NewXattr`], and how much of it is written.
    pub fn new_xattr(&mut self, number: u32) -> Option<(&mut [u8], &mut usize)> {
        match &mut self.all.get_mut(&number)?.role {
            Role::NewXattr { value, written, .. } => Some((value, written)),
            _ => None,
        }
    }

    pub fn file(&self, number: u32) -> Option<Arc<File>> {
        self.files.get(&number).map(|(file, _)| file.clone())
    }

    pub fn require_unused(&self, number: u32) -> io::Result<()> {
        require(!self.all.contains_key(&number), Errno::BADF)
    }

    pub fn require_room_for_file(&self) -> io::Result<()> {
        require(Arc::weak_count(&self.max_files) < *self.max_files, Errno::NFILE)
    }

    /// Adds a fid, or replaces it. After an error it is as it was.
    pub fn set(&mut self, number: u32, fid: Fid, file: Option<Arc<File>>) -> io::Result<()> {
        require(self.bytes - self.all.get(&number).map_or(0, Fid::cost) + fid.cost() <= MAX_BYTES, Errno::NOMEM)?;
        self.remove(number);
        self.insert(number, fid, file);
        Ok(())
    }

    fn insert(&mut self, number: u32, fid: Fid, file: Option<Arc<File>>) {
        self.bytes += fid.cost();
        self.by_path.extend(fid.path.clone().map(|path| (path, number)));
        self.files.extend(file.map(|file| (number, (file, Arc::downgrade(&self.max_files)))));
        self.all.insert(number, fid);
    }

    pub fn remove(&mut self, number: u32) -> Option<(Fid, Option<Arc<File>>)> {
        let fid = self.all.remove(&number)?;
        self.bytes -= fid.cost();
        if let Some(path) = &fid.path {
            self.by_path.remove(&(path.clone(), number));
        }
        Some((fid, self.files.remove(&number).map(|(file, _)| file)))
    }

    /// The fids whose paths lie from `first` up to, but not including, `end`.
    fn between(&self, first: Vec<u8>, end: Vec<u8>) -> impl Iterator<Item = u32> {
        self.by_path.range((first, 0)..(end, 0)).map(|&(_, number)| number)
    }

    pub fn at(&self, path: &[u8]) -> Vec<u32> {
        self.between(path.to_vec(), [path, b"\0"].concat()).collect()
    }

    /// Follows a renaming, or with `None` a removal, of `from` and all below it.
    pub fn relocate(&mut self, from: &[u8], to: Option<&[u8]>) {
        let exact = self.at(from);
        // A client may use any of its fids for a removed file that it has open.
        let open = exact.iter().find_map(|&number| self.file(number)).filter(|_| to.is_none());
        // '0' is the byte after '/'.
        let below: Vec<_> = self.between([from, b"/"].concat(), [from, b"0"].concat()).collect();
        for (number, shared) in exact.into_iter().map(|n| (n, open.clone())).chain(below.into_iter().map(|n| (n, None)))
        {
            let Some((mut fid, file)) = self.remove(number) else { continue };
            fid.path = fid.path.zip(to).map(|(path, to)| [to, &path[from.len()..]].concat());
            if fid.path.as_ref().is_some_and(|path| path.len() > MAX_PATH) || self.bytes + fid.cost() > MAX_BYTES {
                fid.path = None;
            }
            let file = file.or(shared.filter(|_| !matches!(fid.role, Role::Open(_))));
            self.insert(number, fid, file);
        }
    }
}
