//! Opens what a [`Config`](super::Config) names on the host.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::gate::Gate;
use super::{SerialBus, SerialPort, VirtioKind};
use crate::block::Disk;
use crate::chardev::{CharBackend, Chardevs, Null, Role};
use crate::devices::virtio::{Pacer, VirtioBlock, VirtioConsole, VirtioDevice, VirtioNet, VirtioRng, VirtioShare};
use crate::host::Waker;
use crate::host::clock::Clock;
use crate::net::Networks;
use crate::share::Session;

fn serial(
    bus: &SerialBus,
    waker: &Waker,
    gate: &Arc<Gate>,
    clock: &Arc<Clock>,
    chardevs: &Chardevs,
) -> Result<VirtioConsole> {
    let mut ports = Vec::new();
    for SerialPort { identity, chardev } in &bus.ports {
        let backend: Box<dyn CharBackend> = match chardev {
            Some(options) => Box::new(chardevs.attach(options, Role::Port)?),
            None => Box::new(Null),
        };
        let mut backend = gate.console(backend);
        backend.connect(waker.clone());
        ports.push((identity.clone(), backend, Pacer::new(clock.clone(), waker.clone())));
    }
    Ok(VirtioConsole::new(bus.max_ports, ports))
}

pub fn virtio(
    kind: &VirtioKind,
    waker: Waker,
    gate: &Arc<Gate>,
    clock: &Arc<Clock>,
    pause: &Waker,
    networks: &mut Networks,
    chardevs: &Chardevs,
) -> Result<Box<dyn VirtioDevice>> {
    Ok(match kind {
        VirtioKind::Block { disk, serial } => {
            let disk = gate.disk(|| Ok(Box::new(Disk::open(disk)?.pausing_with(pause.clone()))))?;
            Box::new(VirtioBlock::new(disk, serial, Pacer::new(clock.clone(), waker)))
        }
        VirtioKind::Net { network, mac, features } => {
            let backend = gate
                .network(waker, |waker| Ok(networks.open(network, waker)?))
                .with_context(|| format!("-netdev id={}", network.id))?;
            Box::new(VirtioNet::new(backend, *mac, *features))
        }
        VirtioKind::Share { folder, tag } => {
            ensure!((1..=VirtioShare::MAX_TAG).contains(&tag.len()), "mount_tag={tag}: a tag has 1 to 255 bytes");
            let session = gate
                .share(|| Ok(Box::new(Session::open(folder)?)))
                .with_context(|| format!("shared folder {}", folder.path.display()))?;
            Box::new(VirtioShare::new(session, tag, Pacer::new(clock.clone(), waker)))
        }
        VirtioKind::Serial(bus) => Box::new(serial(bus, &waker, gate, clock, chardevs)?),
        VirtioKind::Rng { source: None } => Box::new(VirtioRng::new(gate.random(|| Ok(gate.entropy()))?)),
        VirtioKind::Rng { source: Some(path) } => {
            let file = gate
                .random(|| Ok(gate.entropy_from(path)?))
                .with_context(|| format!("-object rng-random: {}", path.display()))?;
            Box::new(VirtioRng::new(file))
        }
    })
}
