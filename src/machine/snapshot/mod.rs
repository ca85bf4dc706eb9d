//! Snapshots: a whole machine in one file. `docs/snapshot-format.md` describes the file.

mod bases;
mod cache;
mod hardware;
mod parts;
mod ram;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
pub use cache::SnapshotCache;
use serde::{Deserialize, Serialize};

use self::bases::Bases;
use self::parts::HeldDevices;
use self::ram::StoredRam;
use super::{Config, Machine, Reason, Status, Stopped};
use crate::bus::Ram;
use crate::chardev::CharBackend;
use crate::state::{self, Archive, ArchiveWriter, Dependency, Loader, Marking, Piece, Saver, Value};

/// A file up to this size is checked in full before the guest goes on, which takes a few milliseconds.
const SMALL: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Manifest {
    config: Config,
    #[serde(default)]
    bases: Bases,
    machine: Value,
    ram: Piece,
    /// All other pieces, so that the whole file can be checked without knowing what they are.
    #[serde(default)]
    pieces: Vec<Piece>,
    #[serde(default)]
    extra: Option<Value>,
}

/// An open snapshot. Any number of machines can go on from it at once.
#[derive(Clone)]
pub struct Snapshot {
    path: PathBuf,
    archive: Arc<Archive>,
    manifest: Arc<Manifest>,
    ram: Arc<StoredRam>,
    /// The cache has found this file whole, and its machines live too briefly to need all of it.
    is_cached: bool,
    reverts: bool,
}

impl Snapshot {
    /// Refuses a file that is cut off. Damage to RAM's contents comes to light later.
    pub fn open(path: &Path) -> Result<Self> {
        Self::read(path, false).with_context(|| name(path))
    }

    fn read(path: &Path, is_cached: bool) -> Result<Self> {
        let (archive, manifest) = Archive::open(path)?;
        let manifest: Manifest = state::decode(&manifest).context("it is malformed, or from a later release")?;
        manifest.config.validate()?;
        let archive = Arc::new(archive);
        let ram = StoredRam::open(archive.clone(), manifest.ram, manifest.config.memory, path.into(), is_cached)?;
        Ok(Self {
            path: path.into(),
            archive,
            manifest: Arc::new(manifest),
            ram: Arc::new(ram),
            is_cached,
            reverts: false,
        })
    }

    /// Allows it to undo what has been written to its disk images since. Otherwise it refuses such an image.
    #[must_use]
    pub fn reverting(self) -> Self {
        Self { reverts: true, ..self }
    }

    pub fn size(&self) -> u64 {
        self.archive.size()
    }

    pub fn guest_time(&self) -> Duration {
        let nanos = state::field(&self.manifest.machine, "clock").and_then(|clock| state::get(clock, "nanos"));
        Duration::from_nanos(nanos.unwrap_or(0))
    }

    /// That of the machine which was saved, with absolute paths.
    pub fn config(&self) -> &Config {
        &self.manifest.config
    }

    /// What [`Stopped::save_with`] was given.
    pub fn extra(&self) -> &Value {
        self.manifest.extra.as_ref().unwrap_or(&Value::Null)
    }

    fn verify(&self) -> Result<()> {
        self.manifest.pieces.iter().try_for_each(|&piece| self.archive.read(piece).map(drop))?;
        self.ram.verify()
    }
}

fn name(path: &Path) -> String {
    format!("snapshot {}", path.display())
}

/// It tells a reader of `qemu-img snapshot -l` which file a mark is for, and tells files of one name apart.
fn mark_prefix(path: &Path) -> String {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let folder = absolute.parent().and_then(|folder| folder.canonicalize().ok()).unwrap_or_default();
    let name = path.file_name().unwrap_or_default();
    let place = crc32fast::hash(folder.join(name).as_os_str().as_encoded_bytes());
    format!("{:.60}.hartwell-{place:08x}-", name.to_string_lossy())
}

impl Machine {
    /// A machine that goes on from a snapshot. `config` has the same hardware, but its back ends may be others.
    pub fn resume(config: &Config, snapshot: &Snapshot) -> Result<Self> {
        Self::go_on(config, snapshot, None)
    }

    /// As [`Self::resume`], with the caller's own back end behind the UART.
    pub fn resume_with_console(config: &Config, snapshot: &Snapshot, console: Box<dyn CharBackend>) -> Result<Self> {
        Self::go_on(config, snapshot, Some(console))
    }

    fn go_on(config: &Config, snapshot: &Snapshot, console: Option<Box<dyn CharBackend>>) -> Result<Self> {
        config.validate()?;
        let checked = hardware::compare(snapshot.config(), config);
        checked
            .and_then(|()| snapshot.manifest.bases.check_boot_files(config))
            .with_context(|| name(&snapshot.path))?;
        let machine = Self::build(config, console, |_| ())?;
        machine.control.with(|machine| machine.take_up(snapshot, false))?.with_context(|| name(&snapshot.path))?;
        Ok(machine)
    }
}

impl Stopped {
    /// Writes a snapshot. The file has its old contents or its new ones, whatever happens.
    pub fn save(&mut self, path: &Path) -> Result<()> {
        self.save_with(path, Value::Null)
    }

    /// As [`Self::save`], with a value of the caller's own.
    pub fn save_with(&mut self, path: &Path, extra: Value) -> Result<()> {
        let write = || {
            anyhow::ensure!(!self.is_off(), "the machine is off");
            let mut archive = ArchiveWriter::create(path)?;
            let mut held = HeldDevices::new(&self.board().map);
            // The file that is replaced must stay good until then, so its marks go only at the next save.
            let keep = Snapshot::open(path).map(|old| old.manifest.bases.marks()).unwrap_or_default();
            let marking = Marking { prefix: mark_prefix(path), keep, add: true };
            let mut saver =
                Saver { archive: Some(&mut archive), dependencies: Some(Vec::new()), marking: Some(&marking) };
            let machine = self.save_parts(&mut held, &mut saver)?;
            let (config, disks, pieces) = (self.config(), saver.dependencies.unwrap_or_default(), archive.pieces());
            let (bases, ram) = std::thread::scope(|scope| {
                let bases = scope.spawn(|| Bases::of(config, &disks));
                let ram = ram::save(&self.board().ram, &mut archive);
                (bases.join().expect("taking fingerprints does not panic"), ram)
            });
            let (config, extra) = (config.clone(), Some(extra));
            archive.finish(&state::encode(&Manifest { config, bases: bases?, machine, ram: ram?, pieces, extra })?)
        };
        write().with_context(|| format!("cannot save the {}", name(path)))
    }

    /// Goes back to a snapshot of a machine with the same hardware. One that is damaged or stale changes nothing.
    pub fn load(&mut self, path: &Path) -> Result<()> {
        self.require_free()?;
        let snapshot = Snapshot::open(path)?.reverting();
        let checked = hardware::compare(snapshot.config(), self.config());
        checked.and_then(|()| self.take_up(&snapshot, true)).with_context(|| name(path))
    }

    /// Removes a snapshot, and what this machine's disk images keep for it.
    pub fn delete(&mut self, path: &Path) -> Result<()> {
        let marking = Marking { prefix: mark_prefix(path), keep: Vec::new(), add: false };
        Archive::remove(path).with_context(|| name(path))?;
        self.disks(&mut HeldDevices::new(&self.board().map), Some(&marking)).map(drop)
    }

    /// `is_live` means that the machine has a state of its own to lose.
    fn take_up(&mut self, snapshot: &Snapshot, is_live: bool) -> Result<()> {
        let (map, ram) = (self.board().map.clone(), self.board().ram.clone());
        let mut held = HeldDevices::new(&map);
        let disks = self.disks(&mut held, None)?;
        snapshot.manifest.bases.check_disks(&disks, snapshot.reverts)?;
        // A guest that writes to an image must not be cut short by damage that is found later.
        let has_stakes = is_live || disks.iter().any(|disk| disk.written);
        if has_stakes || snapshot.archive.size() <= SMALL && !snapshot.is_cached {
            snapshot.verify()?;
        }
        let loader = Loader { archive: Some(&snapshot.archive) };
        if let Err(error) = self.restore_parts(&mut held, &snapshot.manifest.machine, &loader) {
            drop(held);
            if is_live {
                self.pause();
                self.power_on();
                return Err(error.context("it does not fit this machine, which is now reset and paused"));
            }
            return Err(error);
        }
        ram.replace(snapshot.ram.clone());
        drop(held);
        // The back ends may have input or room by now. A deterministic machine's new ones say so themselves.
        if is_live || self.config().icount.and(snapshot.config().icount).is_none() {
            map.devices().for_each(|device| device.lock().service());
        }
        if self.status() != Status::Running {
            self.control().restate(Reason::Asked);
        }
        if !snapshot.is_cached {
            fetch_in_background(&ram);
        }
        Ok(())
    }

    fn disks(&self, held: &mut HeldDevices, marking: Option<&Marking>) -> Result<Vec<Dependency>> {
        let mut survey = Saver { archive: None, dependencies: Some(Vec::new()), marking };
        self.save_parts(held, &mut survey)?;
        Ok(survey.dependencies.unwrap_or_default())
    }
}

/// Finds any damage soon, and leaves the machine with no more need of the file.
fn fetch_in_background(ram: &Arc<Ram>) {
    let ram = Arc::downgrade(ram);
    // Without the thread, RAM is still read on demand.
    let _ = crate::host::spawn("snapshot", move || {
        for chunk in ram.upgrade().map(|ram| ram.chunks_in_use().collect::<Vec<_>>()).unwrap_or_default() {
            let Some(ram) = ram.upgrade() else { return };
            ram.load(chunk * crate::bus::CHUNK_SIZE, 1);
        }
    });
}
