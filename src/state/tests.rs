use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::Deserialize;

use super::*;

fn write(path: &Path, data: &[u8]) -> Result<()> {
    let mut writer = ArchiveWriter::create(path)?;
    let piece = writer.put(data)?;
    writer.finish(&encode(&piece)?)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let (archive, manifest) = Archive::open(path)?;
    archive.read(decode(&manifest)?)
}

#[test]
fn every_cut_and_every_flipped_bit_is_noticed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a");
    write(&path, b"some bulk data").unwrap();
    assert_eq!(read(&path).unwrap(), b"some bulk data");
    let whole = fs::read(&path).unwrap();
    let refusal = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        format!("{:#}", read(&path).unwrap_err())
    };
    for at in 0..whole.len() {
        assert!(refusal(&whole[..at]).contains("cut off"), "{at}");
        let mut damaged = whole.clone();
        damaged[at] ^= 1 << (at % 8);
        assert!(refusal(&damaged).contains("damaged"), "{at}");
    }
    assert!(refusal(&[&whole[..], b"\n"].concat()).contains("follow its end"));
}

#[test]
fn a_save_replaces_only_a_snapshot_and_only_when_it_is_complete() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a");
    write(&path, b"old").unwrap();
    ArchiveWriter::create(&path).unwrap().put(&vec![1; 2 << 20]).unwrap();
    assert_eq!(read(&path).unwrap(), b"old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    write(&path, b"new").unwrap();
    assert_eq!((read(&path).unwrap(), path.metadata().unwrap().mode() & 0o777), (b"new".to_vec(), 0o600));
    fs::write(&path, b"a disk image").unwrap();
    assert!(write(&path, b"new").is_err() && write(folder.path(), b"new").is_err());
    assert_eq!(fs::read(&path).unwrap(), b"a disk image");
}

#[test]
fn a_fingerprint_goes_by_the_contents() {
    let folder = tempfile::tempdir().unwrap();
    let (path, copy) = (folder.path().join("a"), folder.path().join("b"));
    fs::write(&path, b"first").unwrap();
    let fingerprint = Fingerprint::of_path(&path).unwrap().unwrap();
    let modified = path.metadata().unwrap().modified().unwrap();
    fs::copy(&path, &copy).unwrap();
    let matches = |path| fingerprint.matches(&File::open(path).unwrap()).unwrap();
    assert!(matches(&path) && matches(&copy));
    fs::write(&path, b"First").unwrap();
    File::open(&path).unwrap().set_modified(modified).unwrap();
    assert!(!matches(&path));
}

#[test]
fn paths_are_saved_absolute_and_need_not_be_text() {
    #[derive(Serialize, Deserialize)]
    struct Paths(#[serde(with = "path")] PathBuf, #[serde(with = "path")] Option<PathBuf>);
    let odd = Path::new(OsStr::from_bytes(b"/\xff"));
    for second in [None, Some(odd.to_owned())] {
        let bytes = to_bytes(&encode(&Paths("a".into(), second.clone())).unwrap());
        let Paths(first, found) = decode(&from_bytes(&bytes).unwrap()).unwrap();
        assert_eq!((first, found), (std::env::current_dir().unwrap().join("a"), second));
    }
}

/// A cache with room for two of its entries, and how many it has had to make.
struct Counted(Cache, AtomicUsize);

impl Counted {
    fn new(folder: &Path) -> Self {
        Self(Cache::in_folder(folder, 2500).unwrap(), 0.into())
    }

    fn get(&self, key: &Key) -> usize {
        let make = |path: &Path| {
            self.1.fetch_add(1, Relaxed);
            write(path, &[7; 1000])
        };
        assert_eq!(self.0.get_or_make(key, |path, _| read(path), make).unwrap(), [7; 1000]);
        self.1.load(Relaxed)
    }
}

#[test]
fn the_cache_makes_an_entry_once_for_all_who_wait_and_again_when_it_is_broken() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().join("cache");
    let (cache, key) = (Counted::new(&folder), Key::new("test").unwrap());
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| assert_eq!(cache.get(&key), 1))));
    let files: Vec<_> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(files.iter().chain([&folder]).all(|path| path.metadata().unwrap().mode() & 0o077 == 0));
    let is_suspect = || cache.0.get_or_make(&key, |_, suspect| Ok(suspect), |_| unreachable!()).unwrap();
    assert!(!is_suspect());
    files.iter().for_each(|path| fs::write(path, b"rubbish").unwrap());
    assert!(is_suspect());
    assert_eq!(cache.get(&key), 2);
}

#[test]
fn the_cache_drops_what_was_used_longest_ago() {
    let folder = tempfile::tempdir().unwrap();
    let (cache, key) = (Counted::new(folder.path()), Key::new("test").unwrap());
    let counts = ["a", "b", "a", "c", "a", "c", "b"].map(|name| {
        // The times of use come from a coarse clock.
        std::thread::sleep(std::time::Duration::from_millis(20));
        cache.get(&key.clone().text(name))
    });
    assert_eq!(counts, [1, 2, 2, 3, 3, 3, 4]);
}
