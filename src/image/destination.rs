//! Puts the finished files in place, all together, and never over anything that is there.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::{TempDir, TempPath};

use super::IMAGE;

pub struct Destination {
    path: PathBuf,
    /// It is an empty folder. That cannot be replaced, for it may be a mount point or a shell's current folder.
    exists: bool,
}

impl Destination {
    /// Fails now for whatever would make `publish` fail minutes later.
    pub fn check(path: &Path) -> Result<Self> {
        let exists = path.symlink_metadata().is_ok();
        if exists && !fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none()) {
            bail!("{}: it exists and is not an empty folder; remove it or choose another name", path.display());
        }
        let destination = Self { path: std::path::absolute(path)?, exists };
        destination.stage()?;
        Ok(destination)
    }

    /// A hidden folder on the destination's file system.
    pub fn stage(&self) -> Result<TempDir> {
        let mut folders = self.path.ancestors().skip(usize::from(!self.exists));
        let parent = folders.find(|folder| folder.symlink_metadata().is_ok()).unwrap_or(&self.path);
        let mut builder = tempfile::Builder::new();
        let staging = builder.prefix(".hartwell-image-").permissions(Permissions::from_mode(0o777)).tempdir_in(parent);
        staging
            .map_err(|error| error.kind())
            .map_err(io::Error::from)
            .with_context(|| format!("cannot write in {}", parent.display()))
    }

    pub fn publish(&self, staging: TempDir) -> Result<()> {
        self.move_in(staging.path()).with_context(|| format!("cannot put the image in {}", self.path.display()))
    }

    fn move_in(&self, staging: &Path) -> io::Result<()> {
        let mut names = fs::read_dir(staging)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        names.iter().try_for_each(|name| File::open(staging.join(name))?.sync_all())?;
        if !self.exists {
            self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
            return fs::rename(staging, &self.path);
        }
        // Whoever finds the disk image finds the rest too.
        names.sort_by_key(|name| name == IMAGE);
        // Until all have moved, these take their files away again when dropped.
        let mut moved = Vec::new();
        for name in names {
            TempPath::try_from_path(staging.join(&name))?.persist_noclobber(self.path.join(&name))?;
            moved.push(TempPath::try_from_path(self.path.join(name))?);
        }
        moved.iter_mut().for_each(|file| file.disable_cleanup(true));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn publish(destination: &Destination) -> Result<()> {
        let staging = destination.stage()?;
        for name in [IMAGE, "kernel"] {
            fs::write(staging.path().join(name), "new")?;
        }
        destination.publish(staging)
    }

    fn count(folder: &Path) -> usize {
        fs::read_dir(folder).unwrap().count()
    }

    #[test]
    fn missing_folders_are_made_only_for_a_finished_image() {
        let home = TempDir::new().unwrap();
        let destination = Destination::check(&home.path().join("a/b/out")).unwrap();
        assert_eq!(count(home.path()), 0);
        publish(&destination).unwrap();
        assert_eq!((count(home.path()), count(&home.path().join("a/b/out"))), (1, 2));
    }

    #[test]
    fn files_arrive_together_but_never_over_one_that_came_meanwhile() {
        for (exists, comes_meanwhile) in [(false, false), (false, true), (true, false), (true, true)] {
            let parent = TempDir::new().unwrap();
            let out = parent.path().join("out");
            if exists {
                fs::create_dir(&out).unwrap();
            }
            let destination = Destination::check(&out).unwrap();
            if comes_meanwhile {
                fs::create_dir_all(&out).and_then(|()| fs::write(out.join(IMAGE), "mine")).unwrap();
            }
            assert_eq!(publish(&destination).is_err(), comes_meanwhile);
            let (files, image) = if comes_meanwhile { (1, "mine") } else { (2, "new") };
            assert_eq!((count(parent.path()), count(&out)), (1, files));
            assert_eq!(fs::read_to_string(out.join(IMAGE)).unwrap(), image);
        }
    }
}
