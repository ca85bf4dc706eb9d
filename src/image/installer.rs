//! The guest's part of the build: a machine with no network boots the installer, which fills an empty disk.

use std::fs::File;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result};

use super::progress::{Log, Progress};
use crate::block::{Cache, DiskOptions, Format};
use crate::chardev::CharOptions;
use crate::machine::{Config, Kernel, Machine, Place, Virtio, VirtioKind};

/// The raw disk that becomes the image.
pub const DISK: &str = "image.raw";
/// A tar archive, which takes the packages in and brings the initrd out.
pub const EXCHANGE: &str = "exchange.tar";

const DISK_SIZE: u64 = 16 << 30;
/// The guest has this much RAM besides what the packages take.
const WORKING_MEMORY: u64 = 1 << 30;
/// dpkg keeps no more busy: one decompresses, and one writes.
const MAX_HARTS: usize = 2;
/// The last words of `images/debian/install`.
const SUCCESS: &str = "The installation is complete.";

pub fn run(work: &Path, progress: &Progress) -> Result<()> {
    progress.step("Booting the installer");
    let mut log = Log::create(work.join("console.log"))?;
    let disk = work.join(DISK);
    File::create(&disk).and_then(|file| file.set_len(DISK_SIZE)).with_context(|| disk.display().to_string())?;

    let machine = Machine::new(&config(work, log.path())?)?;
    let control = machine.control();
    let running = crate::host::spawn("machine", move || machine.run())?;
    let followed = progress.follow(&mut log, || running.is_finished());
    control.quit();
    let ended = running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    followed.and(ended)?;
    if log.has_line(SUCCESS) { Ok(()) } else { Err(log.failure("the installation failed in the guest")) }
}

fn config(work: &Path, console: &Path) -> Result<Config> {
    let disk = |name: &str, serial: &str| {
        let (path, format) = (work.join(name), Some(Format::Raw));
        let disk = DiskOptions { path, format, discard: true, cache: Cache::Unsafe, ..DiskOptions::default() };
        VirtioKind::Block { disk, serial: serial.into() }
    };
    let devices = [disk(DISK, "image"), disk(EXCHANGE, "exchange")];
    Ok(Config {
        memory: WORKING_MEMORY + work.join(EXCHANGE).metadata()?.len().next_multiple_of(2 << 20),
        harts: thread::available_parallelism().map_or(1, usize::from).min(MAX_HARTS),
        kernel: Some(Kernel {
            path: work.join("out/kernel"),
            initrd: Some(work.join("installer.cpio")),
            bootargs: Some(b"console=ttyS0 quiet panic=-1".into()),
        }),
        no_reboot: true,
        serial: CharOptions::file("serial0", console),
        devices: devices.map(|kind| Virtio { place: Place::Mmio(None), kind }).into(),
        ..Config::default()
    })
}
