use std::sync::Arc;

use parking_lot::Mutex;
use proptest::prelude::*;

use super::super::driver::Buffer::{Readable, Writable};
use super::super::driver::{Driver, VERSIONS};
use super::*;
use crate::devices::testing::seeded;

#[derive(Default)]
struct Peer {
    input: VecDeque<u8>,
    output: Vec<u8>,
    is_absent: bool,
    is_slow: bool,
    /// Each write leaves it slow.
    tires: bool,
}

impl CharBackend for Arc<Mutex<Peer>> {
    fn read(&mut self) -> Option<Input> {
        self.lock().input.pop_front().map(Input::Byte)
    }

    fn write(&mut self, bytes: &[u8]) -> bool {
        let mut peer = self.lock();
        peer.output.extend(bytes);
        peer.is_slow |= peer.tires;
        !peer.is_slow
    }

    fn has_room(&self) -> bool {
        !self.lock().is_slow
    }

    fn has_peer(&self) -> bool {
        !self.lock().is_absent
    }
}

fn start(identity: PortIdentity, version: usize, features: u64) -> (Driver, Arc<Mutex<Peer>>) {
    let peer = Arc::new(Mutex::new(Peer::default()));
    let console = VirtioConsole::new(4, vec![(identity, Box::new(peer.clone()), Pacer::counted().0)]);
    (Driver::start(console, VERSIONS[version], features), peer)
}

fn message(number: u32, event: u16, value: u16) -> Vec<u8> {
    [&number.to_le_bytes()[..], &event.to_le_bytes(), &value.to_le_bytes()].concat()
}

fn receive(driver: &mut Driver, queue: usize, len: usize) -> Vec<u8> {
    driver.request(queue, &[Writable(len)]).written().to_vec()
}

#[test]
fn a_plain_console_needs_no_control_queue() {
    for version in 0..2 {
        let (mut driver, peer) = start(PortIdentity { is_console: true, ..Default::default() }, version, 0);
        driver.request(1, &[Readable(b"ab"), Readable(&[b'c'; 3 * CHUNK])]);
        driver.set_config(EMERGENCY, 4, b'!'.into());
        assert!(peer.lock().output == [&b"ab"[..], &[b'c'; 3 * CHUNK], b"!"].concat());
        peer.lock().input.extend(b"hello");
        assert_eq!(receive(&mut driver, 0, 3), b"hel");
        driver.restart(0);
        assert_eq!(receive(&mut driver, 0, 9), b"lo");

        peer.lock().is_slow = true;
        driver.add(1, &[Readable(b"x")]);
        driver.notify(1);
        assert!(driver.take_used(1).is_none());
        peer.lock().is_slow = false;
        driver.service();
        assert!(driver.take_used(1).is_some());
    }
}

#[test]
fn a_long_chain_waits_for_a_slow_reader_and_loses_nothing() {
    let (mut driver, peer) = start(PortIdentity { is_console: true, ..Default::default() }, 0, 0);
    let bytes: Vec<u8> = (0..=250).cycle().take(3 * CHUNK - 1).collect();
    peer.lock().tires = true;
    driver.add(1, &[Readable(&bytes[..7]), Readable(&bytes[7..])]);
    for pieces in 1..=3 {
        peer.lock().is_slow = false;
        driver.notify(1);
        assert!(peer.lock().output == bytes[..bytes.len().min(pieces * CHUNK)]);
        assert_eq!(driver.take_used(1).is_some(), pieces == 3);
    }
}

#[test]
fn a_port_is_announced_and_its_peer_leaves_only_after_its_input() {
    let (mut driver, peer) = start(PortIdentity { number: 2, is_console: false, name: Some("log".into()) }, 1, !0);
    assert_eq!(driver.config(4, 4), 4);
    *peer.lock() = Peer { input: b"brief".to_vec().into(), is_absent: true, ..Peer::default() };
    driver.request(CONTROL_TRANSMIT, &[Readable(&message(!0, DEVICE_READY, 1))]);
    assert_eq!(receive(&mut driver, CONTROL_RECEIVE, 64), message(2, DEVICE_ADD, 1));
    driver.request(CONTROL_TRANSMIT, &[Readable(&message(2, PORT_READY, 1))]);
    assert_eq!(receive(&mut driver, CONTROL_RECEIVE, 64), [message(2, PORT_NAME, 1), b"log\0".into()].concat());
    assert_eq!(receive(&mut driver, CONTROL_RECEIVE, 64), message(2, PORT_OPEN, 1));

    driver.add(6, &[Writable(64)]);
    driver.add(CONTROL_RECEIVE, &[Writable(64)]);
    driver.notify(6);
    assert!(driver.take_used(6).is_none() && driver.take_used(CONTROL_RECEIVE).is_none());
    driver.request(CONTROL_TRANSMIT, &[Readable(&message(2, PORT_OPEN, 1))]);
    assert_eq!(driver.take_used(6).unwrap().written(), b"brief");
    assert_eq!(driver.take_used(CONTROL_RECEIVE).unwrap().written(), message(2, PORT_OPEN, 0));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_control_message_stops_the_device(messages in prop::collection::vec((0..3u32, 0..9u16, 0..2u16, 1..9usize), 0..20)) {
        let (mut driver, peer) = start(PortIdentity { is_console: true, ..Default::default() }, 1, !0);
        for (number, event, value, len) in messages {
            driver.request(CONTROL_TRANSMIT, &[Readable(&message(number, event, value)[..len])]);
        }
        driver.request(1, &[Readable(b"alive")]);
        prop_assert_eq!(&peer.lock().output, b"alive");
    }
}
