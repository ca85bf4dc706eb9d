//! The entropy device (section 5.4).

use virtio_bindings::virtio_ids::VIRTIO_ID_RNG;

use super::{DriverError, Queues, VirtioDevice};
use crate::host::entropy::Entropy;

const REQUEST_QUEUE: usize = 0;
/// The most bytes for one request. The device may fill less than the whole buffer.
const MAX_REQUEST: usize = 4096;

pub struct VirtioRng {
    source: Box<dyn Entropy>,
}

impl VirtioRng {
    pub fn new(source: Box<dyn Entropy>) -> Self {
        Self { source }
    }
}

impl VirtioDevice for VirtioRng {
    fn id(&self) -> u32 {
        VIRTIO_ID_RNG
    }

    fn queue_count(&self) -> usize {
        1
    }

    fn notify(&mut self, _queue: usize, queues: &mut Queues<'_>) -> Result<(), DriverError> {
        self.service(queues)
    }

    fn service(&mut self, queues: &mut Queues<'_>) -> Result<(), DriverError> {
        let mut bytes = [0; MAX_REQUEST];
        while let Some(mut chain) = queues.pop(REQUEST_QUEUE)? {
            let wanted = chain.writer.len().min(MAX_REQUEST);
            let len = self.source.fill(&mut bytes[..wanted]);
            if len == 0 && wanted != 0 {
                // An answer must hold at least one byte: Linux would ask again at once, for ever.
                queues.put_back(REQUEST_QUEUE, 1);
                break;
            }
            chain.writer.put(&bytes[..len]);
            queues.complete(REQUEST_QUEUE, &chain, len)?;
        }
        Ok(())
    }
}

crate::stateless!(VirtioRng);

#[cfg(test)]
mod tests {
    use super::super::driver::{Buffer::Writable, Driver, VERSIONS};
    use super::*;
    use crate::host::entropy::{FileEntropy, HostEntropy};

    #[test]
    fn a_request_is_filled_up_to_the_limit() {
        for version in VERSIONS {
            let mut driver = Driver::start(VirtioRng::new(Box::new(HostEntropy)), version, 0);
            let used = driver.request(0, &[Writable(3), Writable(10_000)]);
            assert_eq!(used.len, MAX_REQUEST);
            assert!(used.bytes[..MAX_REQUEST].iter().collect::<std::collections::HashSet<_>>().len() > 200);
        }
    }

    #[test]
    fn a_file_is_given_in_order_and_then_requests_wait() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, b"abcdef").unwrap();
        let source = FileEntropy::open(file.path()).unwrap();
        let mut driver = Driver::start(VirtioRng::new(Box::new(source)), VERSIONS[0], 0);
        assert_eq!(driver.request(0, &[Writable(4)]).written(), b"abcd");
        assert_eq!(driver.request(0, &[Writable(4)]).written(), b"ef");
        driver.add(0, &[Writable(4)]);
        driver.notify(0);
        assert!(driver.take_used(0).is_none() && !driver.needs_reset());
    }

    #[test]
    fn a_directory_is_no_source() {
        assert!(FileEntropy::open(&std::env::temp_dir()).is_err());
    }
}
