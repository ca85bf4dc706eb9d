//! Opens what a [`Config`](super::Config) names on the host.

use anyhow::{Context, Result};

use super::{Serial, VirtioKind};
use crate::block::Disk;
use crate::chardev::{CharBackend, DEFAULT_ESCAPE, Mux, Null, Stream};
use crate::devices::virtio::{VirtioBlock, VirtioDevice, VirtioNet, VirtioRng};
use crate::host::Waker;
use crate::host::entropy::{FileEntropy, HostEntropy};
use crate::net::{NetBackend, UserNet};

pub fn console(serial: &Serial, quit: Waker) -> Result<Box<dyn CharBackend>> {
    Ok(match serial {
        Serial::Null => Box::new(Null),
        Serial::Stdio { escapes } => {
            let mux = escapes.then_some(Mux { escape: DEFAULT_ESCAPE, quit });
            Box::new(Stream::stdio(mux, !escapes).context("-serial stdio")?)
        }
        Serial::File(path) => {
            Box::new(Stream::file(path, false).with_context(|| format!("-serial file:{}", path.display()))?)
        }
    })
}

pub fn virtio(kind: &VirtioKind, waker: Waker) -> Result<Box<dyn VirtioDevice>> {
    Ok(match kind {
        VirtioKind::Block { disk, serial } => Box::new(VirtioBlock::new(Box::new(Disk::open(disk)?), serial)),
        VirtioKind::Net { user, mac, features } => {
            let mut network = UserNet::open(user).context("-netdev user")?;
            network.set_waker(waker);
            Box::new(VirtioNet::new(Box::new(network), *mac, *features))
        }
        VirtioKind::Rng { source: None } => Box::new(VirtioRng::new(Box::new(HostEntropy))),
        VirtioKind::Rng { source: Some(path) } => {
            let file = FileEntropy::open(path).with_context(|| format!("-object rng-random: {}", path.display()))?;
            Box::new(VirtioRng::new(Box::new(file)))
        }
    })
}
