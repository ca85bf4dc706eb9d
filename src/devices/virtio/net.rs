//! The network device (section 5.1), with checksum and TCP segmentation offload in both directions.
//!
//! A frame from the back end waits here until the driver has room for all of it, so a full queue loses nothing.

use anyhow::Context;
use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use virtio_bindings::virtio_ids::VIRTIO_ID_NET;
use virtio_bindings::virtio_net::*;

use super::{DriverError, Queues, VirtioDevice, feature_mask};
use crate::guest_error;
use crate::net::{Checksum, GuestOffloads, Header, MAX_FRAME, MacAddress, NetBackend, Offload};
use crate::state::{self, Loader, Saver, Stateful, Value};

const RECEIVE_QUEUE: usize = 0;
const TRANSMIT_QUEUE: usize = 1;

/// The features that can be left out, under the names of QEMU's properties.
const OPTIONAL_FEATURES: [(&str, u32); 6] = [
    ("csum", VIRTIO_NET_F_CSUM),
    ("host_tso4", VIRTIO_NET_F_HOST_TSO4),
    ("guest_csum", VIRTIO_NET_F_GUEST_CSUM),
    ("guest_tso4", VIRTIO_NET_F_GUEST_TSO4),
    ("mrg_rxbuf", VIRTIO_NET_F_MRG_RXBUF),
    ("status", VIRTIO_NET_F_STATUS),
];

/// Which optional features the device offers. By default, all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetFeatures {
    withheld: u64,
}

impl NetFeatures {
    /// The names that `set` knows.
    pub fn names() -> impl Iterator<Item = &'static str> {
        OPTIONAL_FEATURES.iter().map(|feature| feature.0)
    }

    /// Offers or withholds the feature with this name, if there is one.
    pub fn set(&mut self, name: &str, offered: bool) {
        for (_, bit) in OPTIONAL_FEATURES.iter().filter(|feature| feature.0 == name) {
            self.withheld = self.withheld & !(1 << bit) | u64::from(!offered) << bit;
        }
    }

    fn mask(self) -> u64 {
        let all = feature_mask(&OPTIONAL_FEATURES.map(|feature| feature.1)) | 1 << VIRTIO_NET_F_MAC;
        // Segmentation needs checksum offload in the same direction.
        let implied = (self.withheld >> VIRTIO_NET_F_CSUM & 1) << VIRTIO_NET_F_HOST_TSO4
            | (self.withheld >> VIRTIO_NET_F_GUEST_CSUM & 1) << VIRTIO_NET_F_GUEST_TSO4;
        all & !(self.withheld | implied)
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct State {
    /// A legacy driver may change it.
    mac: MacAddress,
}

pub struct VirtioNet {
    state: State,
    mac: MacAddress,
    offered: NetFeatures,
    backend: Box<dyn NetBackend>,
    outgoing: Box<[u8; MAX_FRAME]>,
    incoming: Box<[u8; MAX_FRAME]>,
    /// The length and offload of the frame in `incoming`, while it waits for room.
    waiting: Option<(usize, Offload)>,
}

impl VirtioNet {
    /// The back end's waker must lead to [`VirtioDevice::service`].
    pub fn new(backend: Box<dyn NetBackend>, mac: MacAddress, mut offered: NetFeatures) -> Self {
        if !backend.takes_offloads() {
            offered.withheld |= feature_mask(&[VIRTIO_NET_F_CSUM, VIRTIO_NET_F_GUEST_CSUM]);
        }
        // Unlike `Box::new`, this touches no page.
        let [outgoing, incoming] = [(); 2].map(|()| vec![0; MAX_FRAME].try_into().expect("the length is right"));
        Self { state: State { mac }, mac, offered, backend, outgoing, incoming, waiting: None }
    }

    fn transmit(&mut self, queues: &mut Queues<'_>) -> Result<(), DriverError> {
        while let Some(mut chain) = queues.pop(TRANSMIT_QUEUE)? {
            let mut header = Header::default();
            chain.reader.get(&mut header.as_flattened_mut()[..header_len(queues)]);
            match chain.reader.len() {
                0 => guest_error!("virtio-net: a transmitted chain has no frame after its header"),
                len if len > MAX_FRAME => guest_error!("virtio-net: a transmitted frame of {len} bytes is too long"),
                len => {
                    chain.reader.get(&mut self.outgoing[..len]);
                    self.backend.send(&self.outgoing[..len], decode(header, queues));
                }
            }
            queues.complete(TRANSMIT_QUEUE, &chain, 0)?;
        }
        Ok(())
    }

    /// Gives the driver the frame in `incoming`. Returns false if it has to wait for more buffers.
    fn deliver(&mut self, len: usize, offload: Offload, queues: &mut Queues<'_>) -> Result<bool, DriverError> {
        let header_len = header_len(queues);
        let limit = if queues.has_feature(VIRTIO_NET_F_MRG_RXBUF) { queues.size(RECEIVE_QUEUE) } else { 1 };
        let (mut chains, mut room) = (Vec::new(), 0);
        while room < header_len + len && chains.len() < limit {
            let Some(chain) = queues.pop(RECEIVE_QUEUE)? else {
                queues.put_back(RECEIVE_QUEUE, chains.len());
                return Ok(false);
            };
            if chain.writer.len() < header_len {
                return Err(DriverError::Malformed("a receive buffer is too short for the header, or not writable"));
            }
            room += chain.writer.len();
            chains.push(chain);
        }
        if room < header_len + len {
            guest_error!("virtio-net: a frame of {len} bytes does not fit in the driver's receive buffers");
            queues.put_back(RECEIVE_QUEUE, chains.len());
            // A driver that accepts every feature unseen does not expect long frames. TCP will send short ones instead.
            if offload.segmentation.is_some() {
                self.backend.set_guest_offloads(GuestOffloads::Checksum);
            }
            return Ok(true);
        }
        let header = offload.encode(chains.len() as u16);
        let (mut header, mut frame) = (&header.as_flattened()[..header_len], &self.incoming[..len]);
        for mut chain in chains {
            let of_header = chain.writer.put(std::mem::take(&mut header));
            let of_frame = chain.writer.put(frame);
            frame = &frame[of_frame..];
            queues.complete(RECEIVE_QUEUE, &chain, of_header + of_frame)?;
        }
        Ok(true)
    }
}

/// A legacy driver that does not merge buffers has no `num_buffers`.
fn header_len(queues: &Queues<'_>) -> usize {
    if queues.has_feature(VIRTIO_F_VERSION_1) || queues.has_feature(VIRTIO_NET_F_MRG_RXBUF) { 12 } else { 10 }
}

/// Drivers that negotiate no offload may leave anything in the header.
fn decode(header: Header, queues: &Queues<'_>) -> Offload {
    let Offload { checksum, segmentation } = Offload::decode(header);
    Offload {
        checksum: if queues.has_feature(VIRTIO_NET_F_CSUM) { checksum } else { Checksum::Unchecked },
        segmentation: segmentation.filter(|_| queues.has_feature(VIRTIO_NET_F_HOST_TSO4)),
    }
}

impl VirtioDevice for VirtioNet {
    fn id(&self) -> u32 {
        VIRTIO_ID_NET
    }

    fn features(&self) -> u64 {
        self.offered.mask()
    }

    fn queue_count(&self) -> usize {
        2
    }

    fn config(&self) -> Vec<u8> {
        [&self.state.mac.0[..], &(VIRTIO_NET_S_LINK_UP as u16).to_le_bytes()].concat()
    }

    fn write_config(&mut self, offset: usize, bytes: &[u8]) {
        self.state.mac.0.iter_mut().skip(offset).zip(bytes).for_each(|(octet, byte)| *octet = *byte);
    }

    fn set_features(&mut self, features: u64) {
        let offloads = match [VIRTIO_NET_F_GUEST_CSUM, VIRTIO_NET_F_GUEST_TSO4].map(|bit| features >> bit & 1 != 0) {
            [false, _] => GuestOffloads::None,
            [true, false] => GuestOffloads::Checksum,
            [true, true] => GuestOffloads::ChecksumAndSegmentation,
        };
        self.backend.set_guest_offloads(offloads);
        self.waiting = None;
    }

    fn notify(&mut self, queue: usize, queues: &mut Queues<'_>) -> Result<(), DriverError> {
        if queue == TRANSMIT_QUEUE {
            self.transmit(queues)?;
        }
        // Answers that are ready at once share the interrupt with the transmitted buffers.
        self.service(queues)
    }

    fn service(&mut self, queues: &mut Queues<'_>) -> Result<(), DriverError> {
        while queues.is_ready(RECEIVE_QUEUE)
            && let Some((len, offload)) = self.waiting.take().or_else(|| self.backend.receive(&mut self.incoming))
        {
            if !self.deliver(len, offload, queues)? {
                self.waiting = Some((len, offload));
                break;
            }
        }
        Ok(())
    }

    /// As on a real network, connections outlast the card's reset.
    fn reset(&mut self) {
        self.state = State { mac: self.mac };
        self.set_features(0);
    }
}

impl Stateful for VirtioNet {
    fn save(&mut self, _: &mut Saver) -> anyhow::Result<Value> {
        let waiting = self.waiting.map(|(len, offload)| (&self.incoming[..len], offload));
        Ok(state::record([("card", state::encode(&self.state)?), ("waiting", state::encode(&waiting)?)]))
    }

    fn restore(&mut self, value: &Value, _: &Loader) -> anyhow::Result<()> {
        self.state = state::get(value, "card")?;
        self.waiting = None;
        if let Some((frame, offload)) = state::get::<Option<(Vec<u8>, Offload)>>(value, "waiting")? {
            self.incoming.get_mut(..frame.len()).context("a frame is too long")?.copy_from_slice(&frame);
            self.waiting = Some((frame.len(), offload));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::sync::Arc;

    use parking_lot::Mutex;

    use crate::net::Segmentation;
    use proptest::prelude::*;

    use super::super::MmioVersion::{self, Legacy, Modern};
    use super::super::driver::Buffer::{Readable, Writable};
    use super::super::driver::{Driver, QUEUE_SIZE, VERSIONS};
    use super::*;
    use crate::devices::testing::seeded;
    use crate::host::Waker;

    const MERGE: u64 = 1 << VIRTIO_NET_F_MRG_RXBUF;
    const SEGMENTED: Offload = Offload {
        checksum: Checksum::Partial { start: 34, offset: 16 },
        segmentation: Some(Segmentation { header_len: 54, segment_size: 1460 }),
    };
    const SEGMENTED_HEADER: [u8; 12] = [1, 1, 54, 0, 0xb4, 5, 34, 0, 16, 0, 1, 0];

    #[derive(Default)]
    struct Cable {
        offloads: GuestOffloads,
        sent: Vec<(Vec<u8>, Offload)>,
        coming: VecDeque<(Vec<u8>, Offload)>,
    }

    impl NetBackend for Arc<Mutex<Cable>> {
        fn set_waker(&mut self, _: Waker) {}

        fn set_guest_offloads(&mut self, offloads: GuestOffloads) {
            self.lock().offloads = offloads;
        }

        fn send(&mut self, frame: &[u8], offload: Offload) {
            self.lock().sent.push((frame.to_vec(), offload));
        }

        fn receive(&mut self, buffer: &mut [u8; MAX_FRAME]) -> Option<(usize, Offload)> {
            let (frame, offload) = self.lock().coming.pop_front()?;
            buffer[..frame.len()].copy_from_slice(&frame);
            Some((frame.len(), offload))
        }
    }

    fn start(version: MmioVersion, features: u64) -> (Driver, Arc<Mutex<Cable>>) {
        let cable = Arc::<Mutex<Cable>>::default();
        let device = VirtioNet::new(Box::new(cable.clone()), MacAddress::default(), NetFeatures::default());
        (Driver::start(device, version, features), cable)
    }

    #[test]
    fn the_header_has_ten_bytes_only_for_a_legacy_driver_that_does_not_merge() {
        for (version, features, len) in [(Legacy, 0, 10), (Legacy, MERGE, 12), (Modern, 0, 12), (Modern, MERGE, 12)] {
            let (mut driver, cable) = start(version, features);
            assert_eq!(cable.lock().offloads, GuestOffloads::None);
            // With no offload negotiated, the header means nothing.
            let chain = [&SEGMENTED_HEADER[..len], b"outgoing"].concat();
            assert_eq!(driver.request(TRANSMIT_QUEUE, &[Readable(&chain[..3]), Readable(&chain[3..])]).len, 0);
            assert_eq!(cable.lock().sent, [(b"outgoing".to_vec(), Offload::default())]);

            cable.lock().coming.push_back((b"incoming".to_vec(), Offload::default()));
            let used = driver.request(RECEIVE_QUEUE, &[Writable(len), Writable(1514)]);
            assert_eq!(used.written(), [&[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0][..len], b"incoming"].concat());
        }
    }

    #[test]
    fn offloads_pass_both_ways() {
        for version in VERSIONS {
            let (mut driver, cable) = start(version, u64::MAX);
            assert_eq!(cable.lock().offloads, GuestOffloads::ChecksumAndSegmentation);
            let frame = vec![7; MAX_FRAME];
            driver.request(TRANSMIT_QUEUE, &[Readable(&SEGMENTED_HEADER), Readable(&frame)]);
            assert!(cable.lock().sent == [(frame.clone(), SEGMENTED)]);

            let valid = Offload { checksum: Checksum::Valid, segmentation: None };
            cable.lock().coming.extend([(frame, SEGMENTED), (vec![7], valid)]);
            assert_eq!(driver.request(RECEIVE_QUEUE, &[Writable(70_000)]).written()[..12], SEGMENTED_HEADER);
            assert_eq!(driver.request(RECEIVE_QUEUE, &[Writable(100)]).written()[..2], [2, 0]);
            driver.restart(1 << VIRTIO_NET_F_GUEST_CSUM);
            assert_eq!(cable.lock().offloads, GuestOffloads::Checksum);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn merged_buffers_carry_every_frame_whole_and_in_order(
            lens in prop::collection::vec(1..9000usize, 1..8),
            sizes in prop::collection::vec(100..4000usize, 1..8),
        ) {
            let (mut driver, cable) = start(Legacy, u64::MAX);
            let frames: Vec<Vec<u8>> = lens.iter().map(|&len| (0..len).map(|at| (at % 251) as u8).collect()).collect();
            cable.lock().coming.extend(frames.iter().map(|frame| (frame.clone(), Offload::default())));
            driver.service();
            let mut sizes = sizes.iter().cycle();
            for frame in frames {
                let first = loop {
                    driver.add(RECEIVE_QUEUE, &[Writable(*sizes.next().unwrap())]);
                    driver.notify(RECEIVE_QUEUE);
                    if let Some(used) = driver.take_used(RECEIVE_QUEUE) {
                        break used;
                    }
                };
                let mut bytes = first.written().to_vec();
                (1..bytes[10]).for_each(|_| bytes.extend(driver.take_used(RECEIVE_QUEUE).unwrap().written()));
                prop_assert!(bytes[12..] == frame && driver.take_interrupt());
            }
        }
    }

    #[test]
    fn a_frame_that_can_never_fit_is_dropped_and_ends_segmentation() {
        for (features, buffers) in [(!MERGE, 1), (u64::MAX, QUEUE_SIZE)] {
            let (mut driver, cable) = start(Modern, features);
            cable.lock().coming.extend([(vec![1; 60_000], SEGMENTED), (vec![2], Offload::default())]);
            (0..buffers).for_each(|_| _ = driver.add(RECEIVE_QUEUE, &[Writable(100)]));
            driver.notify(RECEIVE_QUEUE);
            assert_eq!(driver.take_used(RECEIVE_QUEUE).unwrap().written()[12..], [2]);
            assert_eq!(cable.lock().offloads, GuestOffloads::Checksum);
        }
    }

    #[test]
    fn wrong_chains_send_nothing() {
        let (mut driver, cable) = start(Modern, 0);
        for len in [0, 11, 12, 13 + MAX_FRAME] {
            driver.request(TRANSMIT_QUEUE, &[Readable(&vec![0; len])]);
        }
        assert!(cable.lock().sent.is_empty() && !driver.needs_reset());
        cable.lock().coming.push_back((vec![1], Offload::default()));
        driver.add(RECEIVE_QUEUE, &[Readable(&[0; 100])]);
        driver.notify(RECEIVE_QUEUE);
        assert!(driver.needs_reset());
    }

    #[test]
    fn a_reset_restores_the_address_and_drops_the_frame_made_for_the_old_driver() {
        let (mut driver, cable) = start(Legacy, u64::MAX);
        cable.lock().coming.push_back((vec![1; 2000], SEGMENTED));
        driver.service();
        driver.set_config(4, 4, 0xffff_bbaa);
        assert_eq!(driver.config(0, 8).to_le_bytes(), [0x52, 0x54, 0, 0x12, 0xaa, 0xbb, 1, 0]);
        driver.restart(0);
        assert_eq!(driver.config(4, 2), 0x5634);
        cable.lock().coming.push_back((vec![2], Offload::default()));
        assert_eq!(driver.request(RECEIVE_QUEUE, &[Writable(4000)]).written()[10..], [2]);
    }

    #[test]
    fn withholding_a_checksum_offload_withholds_its_segmentation() {
        let mut features = NetFeatures::default();
        NetFeatures::names().for_each(|name| features.set(name, name.ends_with("tso4")));
        assert_eq!(features.mask(), 1 << VIRTIO_NET_F_MAC);
        features.set("csum", true);
        assert_eq!(features.mask(), feature_mask(&[VIRTIO_NET_F_MAC, VIRTIO_NET_F_CSUM, VIRTIO_NET_F_HOST_TSO4]));
    }
}
