//! The host's files that a snapshot refers to, and does not hold: disk images, and what a reboot would load.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::machine::Config;
use crate::state::{Dependency, Fingerprint};

#[derive(Serialize, Deserialize)]
struct Base {
    #[serde(with = "crate::state::path")]
    path: PathBuf,
    /// `None` for a pipe, or a file that has gone.
    fingerprint: Option<Fingerprint>,
    /// Whether the guest's writes went to it.
    #[serde(default)]
    written: bool,
    /// The name under which the image keeps the state that it had.
    mark: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Bases {
    boot: Vec<Base>,
    disks: Vec<Base>,
}

impl Bases {
    pub fn of(config: &Config, disks: &[Dependency]) -> Result<Self> {
        let boot = config.boot_files().into_iter().map(|path| {
            let fingerprint = Fingerprint::of_path(&path).ok().flatten();
            Base { path, fingerprint, written: false, mark: None }
        });
        let disks = disks.iter().map(|Dependency { path, file, written, marks }| {
            let fingerprint = Fingerprint::of(file).with_context(|| format!("disk image {}", path.display()))?;
            Ok(Base {
                path: path.clone(),
                fingerprint: Some(fingerprint),
                written: *written,
                mark: marks.last().cloned(),
            })
        });
        Ok(Self { boot: boot.collect(), disks: disks.collect::<Result<_>>()? })
    }

    pub fn marks(&self) -> Vec<String> {
        self.disks.iter().filter_map(|base| base.mark.clone()).collect()
    }

    /// The files may have moved since.
    pub fn check_boot_files(&self, config: &Config) -> Result<()> {
        let paths = config.boot_files();
        let (then, now) = (self.boot.len(), paths.len());
        ensure!(then == now, "it was saved with {then} files to boot from, and this machine has {now}");
        for (path, fingerprint) in paths.iter().zip(&self.boot).filter_map(|(p, b)| Some((p, b.fingerprint.as_ref()?)))
        {
            let matches =
                path.metadata().and_then(|meta| Ok(meta.is_file() && fingerprint.matches(&File::open(path)?)?));
            let matches = matches.with_context(|| path.display().to_string())?;
            ensure!(matches, "{} has changed since the snapshot was saved", path.display());
        }
        Ok(())
    }

    pub fn check_disks(&self, disks: &[Dependency], reverts: bool) -> Result<()> {
        let (then, now) = (self.disks.len(), disks.len());
        ensure!(then == now, "it was saved with {then} disk images and backing files, and this machine has {now}");
        for (base, Dependency { path, file, written, marks }) in self.disks.iter().zip(disks) {
            let path = path.display();
            ensure!(
                base.written || !written,
                "the guest could not write to {path}; give it snapshot=on or readonly=on"
            );
            let can_revert = base.mark.as_ref().is_some_and(|mark| marks.contains(mark));
            if can_revert && reverts {
                continue;
            }
            let matches = base.fingerprint.as_ref().map_or(Ok(false), |fingerprint| fingerprint.matches(file));
            let why = match (can_revert, base.written && base.mark.is_none()) {
                (true, _) => "; --revert undoes all that has been written to it since",
                (_, true) => "; to go back to a snapshot more than once, use qcow2 or -snapshot",
                _ => "",
            };
            let matches = matches.with_context(|| format!("disk image {path}"))?;
            ensure!(matches, "the disk image {path} has changed since the snapshot was saved{why}");
        }
        Ok(())
    }
}
