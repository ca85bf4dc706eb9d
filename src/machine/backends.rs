//! Opens what a [`Config`](super::Config) names on the host.

use anyhow::{Context, Result};

use super::{Serial, VirtioKind};
use crate::chardev::{CharBackend, DEFAULT_ESCAPE, Mux, Null, Stream};
use crate::devices::virtio::{VirtioDevice, VirtioRng};
use crate::host::Waker;
use crate::host::entropy::{FileEntropy, HostEntropy};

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

pub fn virtio(kind: &VirtioKind, _waker: Waker) -> Result<Box<dyn VirtioDevice>> {
    Ok(match kind {
        VirtioKind::Rng { source: None } => Box::new(VirtioRng::new(Box::new(HostEntropy))),
        VirtioKind::Rng { source: Some(path) } => {
            let file = FileEntropy::open(path).with_context(|| format!("-object rng-random: {}", path.display()))?;
            Box::new(VirtioRng::new(Box::new(file)))
        }
    })
}
