//! The 9P transport device. Each chain is one request and the room for its reply.

use virtio_bindings::virtio_ids::VIRTIO_ID_9P;

use super::pacer::{BUDGET, Served};
use super::{DriverError, Pacer, Queues, VirtioDevice, feature_mask};
use crate::share::{Buffer, Server};
use crate::state::{self, Loader, Saver, Stateful, Value};

const VIRTIO_9P_MOUNT_TAG: u32 = 0;
/// Any request may wait for the host's disk, or move all fids to a new path.
const REQUEST_COST: u64 = BUDGET / 8;

pub struct VirtioShare {
    server: Box<dyn Server>,
    tag: String,
    pacer: Pacer,
}

impl VirtioShare {
    pub const MAX_TAG: usize = 255;

    /// The guest mounts the folder by `tag`, which has at most [`Self::MAX_TAG`] bytes.
    pub fn new(server: Box<dyn Server>, tag: &str, pacer: Pacer) -> Self {
        Self { server, tag: tag.into(), pacer }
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
        self.pacer.run(queue, queues, |chain| {
            let len = Buffer::reading(chain.reader.slices(), |request| {
                Buffer::filling(chain.writer.slices(), |reply| self.server.serve(request, reply))
            });
            if len == 0 {
                return Err(DriverError::Malformed("a 9P request lacks its header or the room for a reply"));
            }
            Ok(Served::Done { written: len, cost: REQUEST_COST })
        })
    }

    fn service(&mut self, queues: &mut Queues<'_>) -> Result<(), DriverError> {
        if self.pacer.is_due() { self.notify(0, queues) } else { Ok(()) }
    }

    fn reset(&mut self) {
        self.server.reset();
        self.pacer.reset();
    }
}

impl Stateful for VirtioShare {
    fn save(&mut self, saver: &mut Saver) -> anyhow::Result<Value> {
        Ok(state::record([("session", saver.backend(&mut *self.server)?), self.pacer.save()?]))
    }

    fn restore(&mut self, value: &Value, loader: &Loader) -> anyhow::Result<()> {
        self.pacer.restore(value)?;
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
    fn messages_may_be_split_anywhere_come_in_batches_and_need_room_for_a_reply() {
        let folder = tempfile::tempdir().unwrap();
        let session = Session::open(&ShareOptions { path: folder.path().into(), ..Default::default() }).unwrap();
        let (pacer, clock) = Pacer::counted();
        let mut driver = Driver::start(VirtioShare::new(Box::new(session), "host", pacer), VERSIONS[0], !0);
        assert_eq!(driver.config(0, 6).to_le_bytes()[..6], *b"\x04\0host");
        let mut version = *b"\x15\0\0\0\x64\xff\xff\0\x20\0\0\x08\09P2000.L";
        let used = driver.request(0, &[Readable(&version[..3]), Readable(&version[3..]), Writable(5), Writable(99)]);
        version[4] += 1;
        assert_eq!(used.written(), version);

        (0..10).for_each(|_| _ = driver.add(0, &[Readable(&version), Writable(99)]));
        driver.notify(0);
        assert_eq!(std::iter::from_fn(|| driver.take_used(0)).count(), 8);
        clock.set_nanos(clock.next_deadline());
        driver.service();
        assert_eq!(std::iter::from_fn(|| driver.take_used(0)).count(), 2);

        driver.add(0, &[Readable(&version), Writable(6)]);
        driver.notify(0);
        assert!(driver.needs_reset());
    }
}
