//! Opens what a [`Config`](super::Config) names on the host.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::gate::Gate;
use super::{Serial, VirtioKind};
use crate::block::Disk;
use crate::chardev::{CharBackend, DEFAULT_ESCAPE, Mux, Null, Stream};
use crate::devices::virtio::{VirtioBlock, VirtioDevice, VirtioNet, VirtioRng, VirtioShare};
use crate::host::Waker;
use crate::net::Networks;
use crate::share::Session;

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

pub fn virtio(
    kind: &VirtioKind,
    waker: Waker,
    gate: &Arc<Gate>,
    networks: &mut Networks,
) -> Result<Box<dyn VirtioDevice>> {
    Ok(match kind {
        VirtioKind::Block { disk, serial } => Box::new(VirtioBlock::new(Box::new(Disk::open(disk)?), serial)),
        VirtioKind::Net { network, mac, features } => {
            let backend =
                networks.open(network, gate.waker(waker)).with_context(|| format!("-netdev id={}", network.id))?;
            Box::new(VirtioNet::new(backend, *mac, *features))
        }
        VirtioKind::Share { folder, tag } => {
            ensure!((1..=VirtioShare::MAX_TAG).contains(&tag.len()), "mount_tag={tag}: a tag has 1 to 255 bytes");
            let session = Session::open(folder).with_context(|| format!("shared folder {}", folder.path.display()))?;
            Box::new(VirtioShare::new(Box::new(session), tag))
        }
        VirtioKind::Rng { source: None } => Box::new(VirtioRng::new(gate.entropy())),
        VirtioKind::Rng { source: Some(path) } => {
            let file = gate.entropy_from(path).with_context(|| format!("-object rng-random: {}", path.display()))?;
            Box::new(VirtioRng::new(file))
        }
    })
}
