//! The snapshots that `hartwell test` and `hartwell exec` keep, so as to boot only once.

use std::path::Path;

use anyhow::Result;

use super::Snapshot;
use crate::block;
use crate::machine::{Config, VirtioKind};
use crate::state::{self, Cache, Key};

pub struct SnapshotCache(Cache);

impl SnapshotCache {
    /// The user's cache.
    pub fn open() -> Result<Self> {
        Cache::open().map(Self)
    }

    /// A cache of the caller's own, without a limit.
    pub fn in_folder(folder: &Path) -> Result<Self> {
        Cache::in_folder(folder, u64::MAX).map(Self)
    }

    /// The snapshot for a key. If there is none, or it is damaged, `make` saves it at the path that it is given.
    pub fn get_or_make(&self, key: &Key, make: impl FnOnce(&Path) -> Result<()>) -> Result<Snapshot> {
        let open = |path: &Path, is_suspect| {
            let snapshot = Snapshot::read(path, true)?;
            if is_suspect {
                snapshot.verify()?;
            }
            Ok(snapshot)
        };
        self.0.get_or_make(key, open, make)
    }
}

impl Config {
    /// Adds all of this to a key, with the contents of the files that it boots from and of its disks.
    ///
    /// Of a shared folder only the name counts.
    pub fn add_to(&self, key: Key) -> Result<Key> {
        let mut files = self.boot_files();
        for device in &self.devices {
            match &device.kind {
                VirtioKind::Block { disk, .. } => files.extend(block::files(disk)?),
                VirtioKind::Rng { source: Some(path) } if path.is_file() => files.push(path.clone()),
                _ => {}
            }
        }
        files.iter().try_fold(key.text(state::to_bytes(&state::encode(self)?)), |key, path| key.file(path))
    }
}
