//! The 9P transport device. Each chain is one request and the room for its reply.

use virtio_bindings::virtio_ids::VIRTIO_ID_9P;

use super::{DriverError, Queues, VirtioDevice, feature_mask};
use crate::share::{Buffer, Server};
use crate::state::{self, Loader, Saver, Stateful, Value};

const VIRTIO_9P_MOUNT_TAG: u32 = 0;

pub struct VirtioShare {
    server: Box<dyn Server>,
    tag: String,
}

impl VirtioShare {
    pub const MAX_TAG: usize = 255;

    /// The guest mounts the folder by `tag`, which has at most [`Self::MAX_TAG`] bytes.
    pub fn new(server: Box<dyn Server>, tag: &str) -> Self {
        Self { server, tag: tag.into() }
    }
}

impl VirtioDevice for VirtioShare {
    fn id(&self) -> u32 {
        VIRTIO_ID_9P
    }

    fn features(&self) -> u64 {
        feature_mask(&[VIRTIO_9P_MOUNT_TAG])
    }

    fn queue_count(&self) -> usize {
        1
    }

    fn config(&self) -> Vec<u8> {
        [&(self.tag.len() as u16).to_le_bytes(), self.tag.as_bytes()].concat()
    }

    fn notify(&mut self, queue: usize, queues: &mut Queues<'_>) -> Result<(), DriverError> {
        while let Some(chain) = queues.pop(queue)? {
            let len = Buffer::reading(chain.reader.slices(), |request| {
                Buffer::filling(chain.writer.slices(), |reply| self.server.serve(request, reply))
            });
            if len == 0 {
                return Err(DriverError::Malformed("a 9P request lacks its header or the room for a reply"));
            }
            queues.complete(queue, &chain, len)?;
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.server.reset();
    }
}

impl Stateful for VirtioShare {
    fn save(&mut self, saver: &mut Saver) -> anyhow::Result<Value> {
        Ok(state::record([("session", saver.backend(&mut *self.server)?)]))
    }

    fn restore(&mut self, value: &Value, loader: &Loader) -> anyhow::Result<()> {
        loader.backend(&mut *self.server, state::field(value, "session")?)
    }
}

#[cfg(test)]
mod tests {
    use super::super::driver::Buffer::{Readable, Writable};
    use super::super::driver::{Driver, VERSIONS};
    use super::*;
    use crate::share::{Session, ShareOptions};

    #[test]
    fn messages_may_be_split_anywhere_and_need_room_for_a_reply() {
        let folder = tempfile::tempdir().unwrap();
        let session = Session::open(&ShareOptions { path: folder.path().into(), ..Default::default() }).unwrap();
        let mut driver = Driver::start(VirtioShare::new(Box::new(session), "host"), VERSIONS[0], !0);
        assert_eq!(driver.config(0, 6).to_le_bytes()[..6], *b"\x04\0host");
        let mut version = *b"\x15\0\0\0\x64\xff\xff\0\x20\0\0\x08\09P2000.L";
        let used = driver.request(0, &[Readable(&version[..3]), Readable(&version[3..]), Writable(5), Writable(99)]);
        version[4] += 1;
        assert_eq!(used.written(), version);
        driver.add(0, &[Readable(&version), Writable(6)]);
        driver.notify(0);
        assert!(driver.needs_reset());
    }
}
