//! Tells whether a file is as it was: at once if nobody has touched it, and else by its contents.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::Cache;

/// A larger file takes too long to read, and is known by its stamp alone.
const MAX_DIGESTED: u64 = 4 << 30;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    len: u64,
    /// A block device has none, since writes do not change its times.
    stamp: Option<String>,
    digest: Option<String>,
}

impl Fingerprint {
    /// `None` for a pipe or a character device, which has no contents to come back to.
    pub fn of_path(path: &Path) -> io::Result<Option<Self>> {
        if !path.metadata()?.is_file() {
            return Ok(None);
        }
        Self::of(&rustix::fs::open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into()).map(Some)
    }

    pub fn of(file: &File) -> io::Result<Self> {
        let (len, stamp) = (len(file)?, lasting_stamp(file)?);
        let digest = (len <= MAX_DIGESTED || stamp.is_none()).then(|| digest(file)).transpose()?;
        Ok(Self { len, stamp, digest })
    }

    /// Whether this file has the contents that the fingerprint was taken of.
    pub fn matches(&self, file: &File) -> io::Result<bool> {
        Ok(len(file)? == self.len
            && (self.stamp.is_some() && self.stamp == stamp(file)?
                || self.digest.is_some() && self.digest == Some(digest(file)?)))
    }

    /// Text that is the same only for the same contents.
    pub fn identity(&self) -> &str {
        self.digest.as_deref().or(self.stamp.as_deref()).unwrap_or_default()
    }
}

fn len(mut file: &File) -> io::Result<u64> {
    file.seek(SeekFrom::End(0))
}

/// What any change to a regular file alters, unless it comes in the same tick of the host's clock as the last.
fn stamp(file: &File) -> io::Result<Option<String>> {
    let meta = file.metadata()?;
    let times = format!("{}.{:09} {}.{:09}", meta.mtime(), meta.mtime_nsec(), meta.ctime(), meta.ctime_nsec());
    Ok(meta.is_file().then(|| format!("{} {} {} {times}", meta.dev(), meta.ino(), meta.len())))
}

/// A stamp that any later change alters. It waits for the tick of the last change to pass.
pub(super) fn lasting_stamp(file: &File) -> io::Result<Option<String>> {
    let meta = file.metadata()?;
    let tick = Duration::from_millis(if meta.ctime_nsec() == 0 { 2000 } else { 20 });
    let changed = SystemTime::UNIX_EPOCH + Duration::new(meta.ctime().max(0) as u64, meta.ctime_nsec() as u32);
    if let Ok(age) = changed.elapsed() {
        std::thread::sleep(tick.saturating_sub(age));
    }
    stamp(file)
}

/// The cache remembers the digests of large files by their stamps.
fn digest(file: &File) -> io::Result<String> {
    let memory = match len(file)? {
        ..0x10_0000 => None,
        _ => lasting_stamp(file)?.and_then(|stamp| Some((Cache::open().ok()?, stamp))),
    };
    if let Some(digest) = memory.as_ref().and_then(|(cache, stamp)| cache.recall(stamp)) {
        return Ok(digest);
    }
    let (mut hasher, mut buffer, mut offset) = (XxHash3_128::new(), vec![0; 256 << 10], 0);
    while let len @ 1.. = file.read_at(&mut buffer, offset)? {
        hasher.write(&buffer[..len]);
        offset += len as u64;
    }
    let digest = format!("{:032x}", hasher.finish_128());
    if let Some((cache, stamp)) = memory {
        cache.remember(&stamp, &digest);
    }
    Ok(digest)
}
