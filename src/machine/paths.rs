//! The host's files and folders that a [`Config`] names, apart from those of its character devices.

use std::path::PathBuf;

use super::{Config, Firmware, Kernel, Loader, VirtioKind};
use crate::net::NetKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathUse {
    /// Its contents go into RAM at each reset.
    Boot,
    /// It must exist.
    Opened,
    Created,
}

impl Config {
    pub fn paths_mut(&mut self) -> Vec<(&mut PathBuf, PathUse)> {
        let mut boot = Vec::new();
        if let Firmware::File(path) = &mut self.firmware {
            boot.push(path);
        }
        if let Some(Kernel { path, initrd, .. }) = &mut self.kernel {
            boot.extend([path].into_iter().chain(initrd));
        }
        boot.extend(&mut self.dtb);
        for loader in &mut self.loaders {
            if let Loader::File { path, .. } = loader {
                boot.push(path);
            }
        }
        let mut paths: Vec<_> = boot.into_iter().map(|path| (path, PathUse::Boot)).collect();
        for device in &mut self.devices {
            let opened = match &mut device.kind {
                VirtioKind::Block { disk, .. } => Some(&mut disk.path),
                VirtioKind::Share { folder, .. } => Some(&mut folder.path),
                VirtioKind::Rng { source } => source.as_mut(),
                VirtioKind::Serial(_) => None,
                VirtioKind::Net { network, .. } => {
                    paths.extend(network.dumps.iter_mut().map(|dump| (&mut dump.path, PathUse::Created)));
                    if let NetKind::User(user) = &mut network.kind { user.tftp.as_mut() } else { None }
                }
            };
            paths.extend(opened.map(|path| (path, PathUse::Opened)));
        }
        paths
    }

    pub fn boot_files(&self) -> Vec<PathBuf> {
        let mut config = self.clone();
        config.paths_mut().into_iter().filter(|(_, how)| *how == PathUse::Boot).map(|(path, _)| path.clone()).collect()
    }
}
