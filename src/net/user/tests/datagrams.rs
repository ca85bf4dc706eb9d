//! ARP, ICMP, UDP and fragments.

use std::net::{SocketAddr, SocketAddrV4, UdpSocket};
use std::time::Duration;

use proptest::prelude::*;
use smoltcp::wire::{ArpOperation, IpProtocol, checksum};

use super::guest::*;
use super::{pattern, seeded};
use crate::net::UserOptions;
use crate::net::user::link::{ip_packet, udp_datagram};
use crate::net::user::plan::Ends;
use crate::net::user::udp::{DNS_LIFETIME, LIFETIME};

const CLIENT: SocketAddrV4 = SocketAddrV4::new(GUEST, 2000);
const PORT_UNREACHABLE: (u8, u8) = (3, 3);

/// A socket on loopback, and where the guest finds it.
fn peer() -> (UdpSocket, SocketAddrV4) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, at(GATEWAY, port))
}

fn receive(socket: &UdpSocket) -> (Vec<u8>, SocketAddr) {
    let mut bytes = vec![0; 1 << 16];
    let (len, sender) = socket.recv_from(&mut bytes).unwrap();
    (bytes[..len].to_vec(), sender)
}

pub fn ping(to: std::net::Ipv4Addr, body: &[u8]) -> Vec<u8> {
    let sum = !checksum::combine(&[0x0800, checksum::data(body)]);
    ip_frame(ip_packet(GUEST, to, IpProtocol::Icmp, &[&[8, 0], &sum.to_be_bytes(), body].concat()).as_ref())
}

#[test]
fn arp_is_answered_for_the_gateway_and_the_name_server_only() {
    let mut wire = Wire::new(&restricted());
    for target in [GATEWAY, DNS] {
        wire.send(&arp_frame(ArpOperation::Request, target));
        let (card, address) = ([&[0x52, 0x55], &target.octets()[..]].concat(), target.octets());
        let expected = [&CARD.0[..], &card, &[8, 6, 0, 1, 8, 0, 6, 4, 0, 2], &card, &address, &CARD.0, &GUEST.octets()];
        assert_eq!(wire.frame(), expected.concat());
    }
    wire.send(&arp_frame(ArpOperation::Request, GUEST));
    assert!(wire.is_silent());
}

#[test]
fn pings_are_answered_or_refused() {
    let mut wire = Wire::new(&restricted());
    for (target, len) in [(GATEWAY, 4), (DNS, 61), (GATEWAY, 65_511)] {
        wire.send(&ping(target, &pattern(len)));
        assert_eq!(wire.icmp(), (0, 0, pattern(len)));
    }
    let mut wire = Wire::new(&UserOptions { dns: Some([10, 0, 2, 4].into()), ..restricted() });
    wire.send(&ping(DNS, &[0; 4]));
    assert!(wire.is_silent());
}

#[test]
fn a_guest_that_takes_no_answers_cannot_pile_them_up() {
    let mut wire = Wire::new(&restricted());
    (0..3000).for_each(|_| wire.send(&ping(GATEWAY, &[0; 4])));
    assert_eq!(std::iter::from_fn(|| wire.frame_within(Duration::ZERO)).count(), 1024);
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn datagrams_of_any_size_cross_in_fragments_in_any_order(
        len in prop_oneof![0..3000usize, 0..=65_507usize, Just(65_507)],
        blocks in 8..186usize,
        order in prop::collection::vec(any::<u8>(), 1..50),
    ) {
        let ((server, address), mut wire) = (peer(), Wire::new(&UserOptions::default()));
        let datagram = udp_datagram(CLIENT, address, &pattern(len));
        let mut pieces: Vec<_> = datagram.chunks(8 * blocks).enumerate().collect();
        pieces.sort_by_key(|(index, _)| order[index % order.len()]);
        if pieces.len() > 1 {
            pieces.insert(0, pieces[0]);
        }
        for (index, piece) in pieces {
            let mut packet = ip_packet(GUEST, GATEWAY, IpProtocol::Udp, piece);
            packet.set_frag_offset((8 * blocks * index) as u16);
            packet.set_more_frags(8 * blocks * (index + 1) < datagram.len());
            packet.fill_checksum();
            wire.send(&ip_frame(packet.as_ref()));
        }
        let (received, sender) = receive(&server);
        assert!(received == pattern(len) && sender.ip().is_loopback());
        server.send_to(&received, sender).unwrap();
        assert!(wire.datagram() == (address, CLIENT, received));
    }
}

#[test]
fn a_wrong_checksum_is_dropped_and_none_is_allowed() {
    let ((server, address), mut wire) = (peer(), Wire::new(&UserOptions::default()));
    for (payload, checksum) in [(b"wrong", [1, 2]), (b"blank", [0, 0])] {
        let mut frame = udp_frame(CLIENT, address, payload);
        frame[40..42].copy_from_slice(&checksum);
        wire.send(&frame);
    }
    assert_eq!(receive(&server).0, b"blank");
}

#[test]
fn a_flow_hears_only_its_peer_and_learns_when_that_is_not_listening() {
    let ((server, address), (stranger, _), mut wire) = (peer(), peer(), Wire::new(&UserOptions::default()));
    let frame = udp_frame(CLIENT, address, b"hello");
    wire.send(&frame);
    let flow = receive(&server).1;
    stranger.send_to(b"stranger", flow).unwrap();
    server.send_to(b"peer", flow).unwrap();
    assert_eq!(wire.datagram().2, b"peer");
    // The port stays ours, but no longer takes the flow's datagrams.
    server.connect(stranger.local_addr().unwrap()).unwrap();
    wire.send(&frame);
    let (kind, code, body) = wire.icmp();
    assert_eq!(((kind, code), &body[4..]), (PORT_UNREACHABLE, &frame[14..]));
}

#[test]
fn a_tftp_server_on_the_host_may_go_on_from_another_port() {
    let ((server, _), (transfer, address), mut wire) = (peer(), peer(), Wire::new(&UserOptions::default()));
    // Port 69 takes privileges, so the flow is opened to another.
    let ends = Ends { guest: CLIENT, remote: at(GATEWAY, 69) };
    let mut guard = wire.net.0.lock();
    let stack = &mut *guard;
    stack.udp.open(ends, server.local_addr().unwrap(), &[], &mut stack.cx).unwrap();
    drop(guard);
    wire.send(&udp_frame(CLIENT, ends.remote, b"request"));
    let flow = receive(&server).1;
    transfer.send_to(b"data", flow).unwrap();
    assert_eq!(wire.datagram(), (address, CLIENT, b"data".to_vec()));
    wire.send(&udp_frame(CLIENT, address, b"ack"));
    assert_eq!(receive(&transfer), (b"ack".to_vec(), flow));
}

#[test]
fn dns_goes_to_the_resolver_and_restrict_lets_nothing_out() {
    let (server, address) = peer();
    let options = UserOptions { resolver: server.local_addr().ok(), ..UserOptions::default() };
    let mut wire = Wire::new(&UserOptions { restrict: true, ..options.clone() });
    for to in [at(DNS, 53), address] {
        wire.send(&udp_frame(CLIENT, to, b"restricted"));
        assert!(matches!(wire.icmp(), (3, 3, _)));
    }
    let mut wire = Wire::new(&options);
    wire.send(&udp_frame(CLIENT, at(DNS, 53), b"query"));
    let (query, flow) = receive(&server);
    assert_eq!(query, b"query");
    server.send_to(b"answer", flow).unwrap();
    assert_eq!(wire.datagram(), (at(DNS, 53), CLIENT, b"answer".to_vec()));
    wire.skip(DNS_LIFETIME);
    assert_eq!(wire.net.0.lock().udp.flow_count(), 0);
}

#[test]
fn flows_are_bounded_and_expire() {
    let ((_server, address), mut wire) = (peer(), Wire::new(&UserOptions::default()));
    let limit = wire.net.0.lock().udp.limit;
    (1..limit as u16 + 50).for_each(|port| wire.send(&udp_frame(at(GUEST, port), address, b"")));
    for (time, count) in [(DNS_LIFETIME, limit), (LIFETIME, 0)] {
        wire.skip(time);
        assert_eq!(wire.net.0.lock().udp.flow_count(), count);
    }
}

#[test]
fn a_forwarded_port_carries_datagrams_both_ways_until_it_is_removed() {
    let mut wire = Wire::new(&restricted());
    let (port, clients) = (wire.forward("udp", CLIENT.port()), [peer(), peer()]);
    for (client, address) in &clients {
        (0..20).for_each(|count| _ = client.send_to(&[count], port).unwrap());
        (0..20).for_each(|count| assert_eq!(wire.datagram(), (*address, CLIENT, vec![count])));
    }
    for (client, address) in &clients {
        wire.send(&udp_frame(CLIENT, *address, b"answer"));
        assert_eq!(receive(client), (b"answer".to_vec(), port));
    }
    let forwards = wire.net.forwards();
    let host = forwards.list()[0].host;
    assert!(forwards.remove(host) && !forwards.remove(host) && forwards.list().is_empty());
    wire.send(&udp_frame(CLIENT, clients[0].1, b"too late"));
    assert!(matches!(wire.icmp(), (3, 3, _)));
}
