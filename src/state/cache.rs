//! A folder of files that take long to make. Any number of processes may share it, and anyone may empty it at any time.
//!
//! An entry is `KEY.snapshot` and `KEY.lock`. Whoever makes or checks the first holds a lock on the second, which has
//! the stamp that the first had when it was last found whole, and the time of its last use.

use std::fs::{self, DirBuilder, File};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use twox_hash::XxHash3_128;

use super::Fingerprint;
use super::fingerprint::lasting_stamp;

const DEFAULT_LIMIT_MIB: u64 = 4096;
/// After this long, digests and what killed processes left behind are removed.
const SCRAP_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

/// All that an entry depends on.
#[derive(Clone, Debug)]
pub struct Key(Vec<u8>);

impl Key {
    /// A key that depends on its purpose and on this build of hartwell.
    pub fn new(purpose: &str) -> Result<Self> {
        Self(Vec::new()).text(purpose).file(Path::new("/proc/self/exe"))
    }

    #[must_use]
    pub fn text(mut self, text: impl AsRef<[u8]>) -> Self {
        self.0.extend(text.as_ref().len().to_le_bytes().iter().chain(text.as_ref()));
        self
    }

    /// Adds a file's contents, but not its name.
    pub fn file(self, path: &Path) -> Result<Self> {
        let fingerprint = Fingerprint::of_path(path).with_context(|| path.display().to_string())?;
        Ok(self.text(fingerprint.with_context(|| format!("{} is not a regular file", path.display()))?.identity()))
    }
}

pub struct Cache {
    folder: PathBuf,
    limit: u64,
}

impl Cache {
    /// The user's cache, or without a home, one in the temporary folder.
    pub fn open() -> Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let limit = match variable("HARTWELL_CACHE_MIB") {
            Some(text) => (text.to_str().and_then(|text| text.parse().ok()))
                .with_context(|| format!("HARTWELL_CACHE_MIB={}: expected a number", text.display()))?,
            None => DEFAULT_LIMIT_MIB,
        };
        let within = |folder: PathBuf| Self::in_folder(&folder, limit.saturating_mul(1 << 20));
        if let Some(folder) = variable("HARTWELL_CACHE") {
            return within(Path::new(&folder).join("snapshots"));
        }
        let caches = variable("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        let caches = caches.or_else(|| Some(Path::new(&variable("HOME")?).join(".cache")));
        caches.and_then(|caches| within(caches.join("hartwell/snapshots")).ok()).map(Ok).unwrap_or_else(|| {
            within(std::env::temp_dir().join(format!("hartwell-snapshots-{}", rustix::process::geteuid().as_raw())))
        })
    }

    /// Makes the folder if need be, and closes it to other users. `limit` is in bytes.
    pub fn in_folder(folder: &Path, limit: u64) -> Result<Self> {
        let prepare = || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let meta = folder.symlink_metadata()?;
            ensure!(meta.is_dir() && meta.uid() == rustix::process::geteuid().as_raw(), "it is not a folder of yours");
            if meta.mode() & 0o077 != 0 {
                fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
            }
            Ok(Self { folder: folder.into(), limit })
        };
        prepare().with_context(|| format!("the cache {} (HARTWELL_CACHE chooses another)", folder.display()))
    }

    /// Opens an entry, and has `make` write it first if it is missing or broken. Others who want it wait meanwhile.
    ///
    /// `open` is told whether the file has been touched since it was last found whole, and so needs a full check.
    pub fn get_or_make<T>(
        &self,
        key: &Key,
        open: impl Fn(&Path, bool) -> Result<T>,
        make: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<T> {
        let path = self.path(&key.0, "snapshot");
        let in_cache = || format!("the cache {}", self.folder.display());
        let mut lock = Lock::take(&path.with_extension("lock")).with_context(in_cache)?;
        let stamp = || File::open(&path).and_then(|file| lasting_stamp(&file)).ok().flatten().unwrap_or_default();
        let mut known = Vec::new();
        lock.0.read_to_end(&mut known).with_context(in_cache)?;
        let entry = match open(&path, known != stamp().as_bytes()) {
            Ok(entry) => entry,
            Err(_) => {
                let _ = fs::remove_file(&path);
                make(&path)?;
                let entry = open(&path, false)?;
                self.trim(&path);
                entry
            }
        };
        // Without this the entry is only checked again, or dropped sooner.
        let stamp = stamp();
        let _ = lock.0.write_all_at(stamp.as_bytes(), 0).and_then(|()| lock.0.set_len(stamp.len() as u64));
        Ok(entry)
    }

    pub(super) fn recall(&self, stamp: &str) -> Option<String> {
        let text = fs::read_to_string(self.path(stamp.as_bytes(), "digest")).ok()?;
        let (digest, check) = text.split_once(' ')?;
        (check == hash(format!("{stamp} {digest}").as_bytes())).then(|| digest.into())
    }

    /// A failure costs only time.
    pub(super) fn remember(&self, stamp: &str, digest: &str) {
        let text = format!("{digest} {}", hash(format!("{stamp} {digest}").as_bytes()));
        let _ = private(&self.path(stamp.as_bytes(), "digest")).and_then(|mut file| file.write_all(text.as_bytes()));
    }

    fn path(&self, key: &[u8], extension: &str) -> PathBuf {
        self.folder.join(hash(key)).with_extension(extension)
    }

    /// Removes the entries that were used longest ago, until the rest fit. Whoever has one open can go on reading it.
    fn trim(&self, keep: &Path) {
        let modified = |path: &Path| path.metadata().and_then(|meta| meta.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
        let size = |path: &Path| path.metadata().map_or(0, |meta| meta.len());
        let mut entries = Vec::new();
        for path in fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let (name, extension) = (path.file_stem().unwrap_or_default(), path.extension().unwrap_or_default());
            let is_entry = name.len() == 32;
            let is_scrap = name.as_encoded_bytes().starts_with(b".hartwell-")
                || is_entry && (extension == "digest" || extension == "lock");
            if is_entry && extension == "snapshot" && path != keep {
                entries.push((modified(&path.with_extension("lock")), path));
            } else if is_scrap && modified(&path).elapsed().is_ok_and(|age| age > SCRAP_AGE) {
                let _ = fs::remove_file(path);
            }
        }
        entries.sort();
        let mut total = size(keep);
        for (_, path) in entries.iter().rev() {
            total += size(path);
            // An entry that is locked has just been made, and is about to be opened.
            if total > self.limit && private(&path.with_extension("lock")).is_ok_and(|lock| lock.try_lock().is_ok()) {
                let _ = fs::remove_file(path);
            }
        }
    }
}

struct Lock(File);

impl Lock {
    fn take(path: &Path) -> std::io::Result<Self> {
        let file = private(path)?;
        file.lock()?;
        Ok(Self(file))
    }
}

/// Closing would not unlock while a child that is being started has a copy of the descriptor.
impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn private(path: &Path) -> std::io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn hash(bytes: &[u8]) -> String {
    format!("{:032x}", XxHash3_128::oneshot(bytes))
}
