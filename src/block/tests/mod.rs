//! Tests of whole disks. The real `qemu-img` and `qemu-io` make the images and judge what becomes of them.

mod crash;
mod images;
mod locks;
mod model;
mod refusals;

use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use super::*;

/// The exit statuses of `qemu-img check`.
const CLEAN: i32 = 0;
const LEAKS: i32 = 3;

/// A temporary directory, in which the tools run.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        // In memory if possible: these tests sync a great deal, and make their own power cuts.
        Self(tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0);
        command
    }

    fn try_img(&self, arguments: &str) -> Output {
        self.command("qemu-img").args(arguments.split(' ')).output().expect("qemu-img, from qemu-utils")
    }

    #[track_caller]
    fn img(&self, arguments: &str) {
        let output = self.try_img(arguments);
        assert!(output.status.success(), "qemu-img {arguments}: {output:?}");
    }

    /// Runs `qemu-io` commands on a qcow2 image. The command `kill` ends it as a crash would.
    #[track_caller]
    fn io(&self, name: &str, commands: &[&str]) {
        let arguments =
            commands.iter().flat_map(|&command| ["-c", if command == "kill" { "sigraise 9" } else { command }]);
        let output = self.command("qemu-io").args(["-f", "qcow2", name]).args(arguments).output();
        let output = output.expect("qemu-io, from qemu-utils");
        assert!(output.status.success() != commands.contains(&"kill"), "qemu-io {commands:?}: {output:?}");
    }

    #[track_caller]
    fn check(&self, name: &str, allowed: &[i32]) {
        let output = self.try_img(&format!("check -f qcow2 {name}"));
        assert!(allowed.contains(&output.status.code().unwrap()), "qemu-img check: {output:?}");
    }

    fn load(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    fn store(&self, name: &str, bytes: &[u8]) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    fn patch(&self, name: &str, offset: u64, bytes: &[u8]) {
        std::fs::File::options().write(true).open(self.path(name)).unwrap().write_all_at(bytes, offset).unwrap();
    }

    /// The disk as QEMU reads it. `source` is a name, with any options before it.
    fn convert(&self, source: &str) -> Vec<u8> {
        self.img(&format!("convert -O raw {source} converted"));
        self.load("converted")
    }

    fn options(&self, name: &str) -> DiskOptions {
        DiskOptions { path: self.path(name), discard: true, ..Default::default() }
    }

    #[track_caller]
    fn open(&self, name: &str) -> Disk {
        Disk::open(&self.options(name)).unwrap()
    }
}

#[track_caller]
fn assert_refused(options: &DiskOptions, cause: &str) {
    let Err(error) = Disk::open(options) else { panic!("{options:?} opens, in spite of: {cause}") };
    let message = error.to_string();
    assert!(message.contains(options.path.to_str().unwrap()) && message.contains(cause), "{message:?} lacks {cause:?}");
}

fn try_read(disk: &mut dyn Storage, offset: u64, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0xee; len as usize];
    Buffer::of_bytes(&mut bytes, |buffer| disk.read(offset, buffer))?;
    Ok(bytes)
}

fn read_all(disk: &mut dyn Storage) -> Vec<u8> {
    let size = disk.properties().size;
    try_read(disk, 0, size).unwrap()
}

fn write(disk: &mut dyn Storage, offset: u64, bytes: &[u8]) -> io::Result<()> {
    Buffer::of_bytes(&mut bytes.to_vec(), |buffer| disk.write(offset, buffer))
}

/// Sectors that compress well, and differ from each other and from those with another tag.
fn pattern(tag: u32, len: u64) -> Vec<u8> {
    let sector = |index: u64| (u64::from(tag) << 32 | index | 1 << 31).to_le_bytes().repeat(64);
    (0..len / SECTOR_SIZE).map(sector).collect::<Vec<_>>().concat()
}

/// Fails unless each sector of `actual` is as in one of the `candidates`.
#[track_caller]
fn assert_sectors_from(actual: &[u8], candidates: &[&[u8]]) {
    assert!(candidates.iter().all(|candidate| candidate.len() == actual.len()), "the sizes differ");
    for (index, sector) in actual.chunks(512).enumerate() {
        let known = candidates.iter().any(|candidate| candidate[index * 512..].starts_with(sector));
        assert!(known, "sector {index} holds {:x?}…", &sector[..8]);
    }
}
