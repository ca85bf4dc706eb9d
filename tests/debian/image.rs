//! The image that all tests share. None may change it.
//!
//! It is built once for each version of the recipe and of the builder, and kept in cargo's folder for tests.
//! Setting `HARTWELL_TEST_IMAGE` to a folder that `hartwell image debian` made uses that one instead.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::HARTWELL;

const SOURCES: [&str; 3] = ["images/debian", "firmware", "src/image"];

/// A file of the image's folder: `image.qcow2`, `kernel`, `initrd`, `fw_jump.elf`, `uboot.elf` and so on.
pub fn file(name: &str) -> PathBuf {
    static FOLDER: LazyLock<Result<PathBuf, String>> =
        LazyLock::new(|| match std::env::var_os("HARTWELL_TEST_IMAGE") {
            Some(folder) => fs::canonicalize(folder).map_err(|error| format!("HARTWELL_TEST_IMAGE: {error}")),
            None => build(),
        });
    FOLDER.as_ref().unwrap_or_else(|error| panic!("there is no Debian image: {error}")).join(name)
}

fn build() -> Result<PathBuf, String> {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("debian");
    fs::create_dir_all(&cache).unwrap();
    let lock = File::create(cache.with_extension("lock")).unwrap();
    lock.lock().unwrap();

    let folder = cache.join(fingerprint());
    if !folder.exists() {
        fs::remove_dir_all(&cache).and_then(|()| fs::create_dir(&cache)).unwrap();
        let built = Command::new(HARTWELL).args(["image", "debian", "--include", "hello"]).arg(&folder).status();
        if !built.unwrap().success() {
            return Err("`hartwell image debian` failed, as it said above".into());
        }
    }
    Ok(folder)
}

fn fingerprint() -> String {
    let folders = SOURCES.map(|folder| fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap());
    let mut files = Vec::from_iter(folders.into_iter().flatten().map(|entry| entry.unwrap().path()));
    files.sort();
    let mut hasher = DefaultHasher::new();
    files.iter().for_each(|file| fs::read(file).unwrap().hash(&mut hasher));
    include_str!("image.rs").hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
