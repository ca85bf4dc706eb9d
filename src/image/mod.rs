//! Builds the Debian guest image from the recipe in `images/debian`.
//!
//! The host only downloads and unpacks, which needs no privileges. What it unpacks boots as an installer, so every
//! package's scripts run in a guest. All work happens in a scratch folder, and only a whole result is put in place.

mod destination;
mod disk;
mod installer;
mod packages;
mod progress;
mod recipe;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use self::destination::Destination;
pub use self::packages::{Mirror, PackageName};
use self::progress::Progress;

/// The disk image's name in the finished folder.
const IMAGE: &str = "image.qcow2";

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Packages to install besides the recipe's.
    pub include: Vec<PackageName>,
    /// `None` takes the host's mirror if that is Debian's, and otherwise Debian's default.
    pub mirror: Option<Mirror>,
}

/// Makes the folder `out`, and reports progress on standard error. Gives up soon after `interrupted` is set.
pub fn build_debian(out: &Path, options: &Options, interrupted: &AtomicBool) -> Result<()> {
    let destination = Destination::check(out)?;
    packages::check_tools()?;
    let scratch = scratch_folder()?;
    let work = scratch.path();
    let progress = Progress::new(interrupted);

    packages::fetch(work, options, &progress)?;
    installer::run(work, &progress)?;

    progress.step("Writing the image");
    let staging = destination.stage()?;
    write_files(work, staging.path(), &progress).with_context(|| out.display().to_string())?;
    progress.check_interruption()?;
    destination.publish(staging)?;
    progress.step(&format!("Done. {} says how to boot it", out.join("readme.txt").display()));
    Ok(())
}

fn scratch_folder() -> Result<TempDir> {
    // /tmp is often in memory.
    let parent = std::env::var_os("TMPDIR").filter(|parent| !parent.is_empty()).unwrap_or("/var/tmp".into());
    let parent = PathBuf::from(parent);
    tempfile::Builder::new().prefix("hartwell-image-").tempdir_in(&parent).with_context(|| {
        format!("cannot make a scratch folder in {}; set TMPDIR to a writable folder", parent.display())
    })
}

fn write_files(work: &Path, folder: &Path, progress: &Progress) -> Result<()> {
    for entry in fs::read_dir(work.join("out"))? {
        let entry = entry?;
        // `fs::copy` would keep the package's modes, whatever the user's umask.
        io::copy(&mut File::open(entry.path())?, &mut File::create(folder.join(entry.file_name()))?)?;
    }
    fs::write(folder.join("readme.txt"), recipe::README)?;
    let mut tar = Command::new("tar");
    tar.args(["--extract", "--to-stdout", "--file", installer::EXCHANGE, "initrd"]).current_dir(work);
    ensure!(tar.stdout(File::create(folder.join("initrd"))?).status()?.success(), "cannot write the initrd");
    disk::convert(&work.join(installer::DISK), &folder.join(IMAGE), || progress.check_interruption())
}
