//! TCP.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddrV4, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use proptest::prelude::*;
use rustix::net::{self, sockopt};
use smoltcp::iface::SocketHandle;
use smoltcp::socket::tcp::{RecvError, State};
use smoltcp::wire::{TcpControl, TcpPacket, TcpRepr, TcpSeqNumber};

use super::guest::*;
use super::{pattern, seeded};
use crate::net::{GuestOffloads, UserOptions};

const OFFLOADS: [GuestOffloads; 3] =
    [GuestOffloads::None, GuestOffloads::Checksum, GuestOffloads::ChecksumAndSegmentation];

/// A server on loopback, and where the guest finds it.
fn server() -> (TcpListener, SocketAddrV4) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, at(GATEWAY, port))
}

fn patient(stream: TcpStream) -> TcpStream {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// An open connection, which the guest or a client of a forwarded port has started.
fn connection(offloads: GuestOffloads, forwarded: bool) -> (Guest, SocketHandle, TcpStream) {
    let mut guest = Guest::new(&UserOptions { restrict: forwarded, ..UserOptions::default() }, offloads);
    let (handle, stream) = if forwarded {
        (guest.listen(22), TcpStream::connect(guest.wire.forward("tcp", 22)).unwrap())
    } else {
        let (listener, address) = server();
        (guest.connect(address), listener.accept().unwrap().0)
    };
    guest.run(handle, |socket| socket.state() == State::Established);
    (guest, handle, patient(stream))
}

fn read_all(mut stream: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

fn is_reset(mut stream: &TcpStream) -> bool {
    stream.read_to_end(&mut Vec::new()).is_err_and(|error| error.kind() == ErrorKind::ConnectionReset)
}

fn syn(from: u16, to: u16, number: i32) -> Vec<u8> {
    let plain = segment(from, to, TcpSeqNumber(number));
    tcp_frame(TcpRepr { control: TcpControl::Syn, window_scale: Some(0), ..plain })
}

/// The next segment in order after one that the guest has received, which it acknowledges.
fn after(received: &TcpPacket<Vec<u8>>) -> TcpRepr<'static> {
    let ack_number = Some(received.seq_number() + received.segment_len());
    TcpRepr { ack_number, ..segment(received.dst_port(), received.src_port(), received.ack_number()) }
}

/// Opens a connection with raw frames, and returns the guest's next segment.
fn handshake(wire: &mut Wire) -> (TcpRepr<'static>, TcpStream) {
    let (listener, address) = server();
    wire.send(&syn(1000, address.port(), 7));
    let next = after(&wire.segment());
    wire.send(&tcp_frame(next));
    (next, patient(listener.accept().unwrap().0))
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn bytes_cross_both_ways_at_once(
        offloads in prop::sample::select(&OFFLOADS[..]),
        forwarded: bool,
        lens in [prop_oneof![0..3usize, 0..700_000usize], prop_oneof![0..3usize, 0..700_000usize]],
    ) {
        let (mut guest, handle, stream) = connection(offloads, forwarded);
        let [up, down] = lens.map(pattern);
        thread::scope(|scope| {
            scope.spawn(|| (&stream).write_all(&down).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap());
            scope.spawn(|| assert!(read_all(&stream) == up));
            assert!(guest.exchange(handle, &up) == down);
        });
    }
}

#[test]
fn a_server_answers_at_length_after_the_guests_half_close() {
    for offloads in OFFLOADS {
        let (mut guest, handle, mut stream) = connection(offloads, false);
        let host = thread::spawn(move || {
            assert_eq!(read_all(&stream), b"request");
            stream.write_all(&pattern(1 << 20)).unwrap();
        });
        assert!(guest.exchange(handle, b"request") == pattern(1 << 20));
        assert_eq!(guest.wire.longest_frame > 30_000, offloads == GuestOffloads::ChecksumAndSegmentation);
        host.join().unwrap();
    }
}

#[test]
fn a_host_that_does_not_read_holds_the_guest_back_and_loses_nothing() {
    let (mut guest, handle, stream) = connection(GuestOffloads::ChecksumAndSegmentation, false);
    stream.shutdown(Shutdown::Write).unwrap();
    let (data, mut sent, mut stalls) = (pattern(1 << 16), 0, 0);
    guest.run(handle, |socket| {
        let len = socket.send_slice(&data[sent % data.len()..]).unwrap();
        (sent, stalls) = (sent + len, if len == 0 { stalls + 1 } else { 0 });
        assert!(sent < 64 << 20, "nothing holds the guest back");
        stalls == 100
    });
    let host = thread::spawn(move || read_all(&stream));
    assert_eq!(guest.exchange(handle, b""), b"");
    let received = host.join().unwrap();
    assert!(received.len() == sent && received.chunks(data.len()).all(|chunk| data.starts_with(chunk)));
}

#[test]
fn a_guest_that_does_not_read_holds_the_host_back_and_loses_nothing() {
    let (mut guest, handle, mut stream) = connection(GuestOffloads::ChecksumAndSegmentation, true);
    stream.set_nonblocking(true).unwrap();
    let (data, mut sent, mut stalls) = (pattern(1 << 16), 0, 0);
    guest.run(handle, |_| {
        let len = stream.write(&data[sent % data.len()..]).unwrap_or(0);
        (sent, stalls) = (sent + len, if len == 0 { stalls + 1 } else { 0 });
        assert!(sent < 64 << 20, "nothing holds the host back");
        stalls == 100
    });
    drop(stream);
    let received = guest.exchange(handle, b"");
    assert!(received.len() == sent && received.chunks(data.len()).all(|chunk| data.starts_with(chunk)));
}

#[test]
fn a_slow_host_gets_the_last_bytes_long_after_the_guest_has_closed() {
    let mut wire = Wire::new(&UserOptions::default());
    let (_, stream) = handshake(&mut wire);
    stream.shutdown(Shutdown::Write).unwrap();
    let fin = wire.segment();
    assert!(fin.fin());
    let mut next = after(&fin);
    let (data, mut sent) = (pattern(60_000), 0);
    // Until the host's socket is full, and our own buffer partly so.
    loop {
        wire.send(&tcp_frame(TcpRepr { payload: &data, ..next }));
        let ack = wire.segment();
        (next, sent) = (after(&ack), sent + data.len());
        if ack.window_len() < 40_000 {
            break;
        }
    }
    wire.send(&tcp_frame(TcpRepr { control: TcpControl::Fin, ..next }));
    while wire.segment().ack_number() != next.seq_number + 1 {}
    assert!(wire.is_silent());
    wire.skip(Duration::from_secs(1000));
    assert!(read_all(&stream) == data.repeat(sent / data.len()));
}

#[test]
fn a_window_that_opens_after_both_sides_have_closed_is_used_at_once() {
    let mut wire = Wire::new(&UserOptions::default());
    let (next, mut stream) = handshake(&mut wire);
    wire.send(&tcp_frame(TcpRepr { control: TcpControl::Fin, window_len: 2, ..next }));
    assert_eq!(read_all(&stream), b"");
    assert_eq!(wire.segment().segment_len(), 0);
    stream.write_all(b"abcdef").unwrap();
    drop(stream);
    let next = after(&wire.segment());
    thread::sleep(Duration::from_millis(50));
    wire.send(&tcp_frame(TcpRepr { window_len: 0, ..next }));
    wire.send(&tcp_frame(next));
    assert_eq!(wire.segment().payload_mut(), b"cdef");
    assert!(wire.segment().fin());
}

#[test]
fn the_window_never_promises_more_than_will_be_taken() {
    let mut wire = Wire::new(&UserOptions::default());
    let (mut next, _stream) = handshake(&mut wire);
    let (data, mut edge) = (pattern(60_001), next.seq_number + 60_001);
    while edge > next.seq_number {
        // Two at a time, so that the second relies on an edge from before the first was acknowledged.
        let len = (edge - next.seq_number).min(data.len());
        for payload in [&data[..1], &data[1..len]].into_iter().filter(|payload| !payload.is_empty()) {
            wire.send(&tcp_frame(TcpRepr { payload, ..next }));
            next.seq_number += payload.len();
            let acks: Vec<_> = std::iter::from_fn(|| wire.frame_within(Duration::ZERO)).collect();
            let ack = TcpPacket::new_checked(&acks.last().unwrap()[34..]).unwrap();
            assert_eq!(ack.ack_number(), next.seq_number);
            edge = edge.max(ack.ack_number() + (usize::from(ack.window_len()) << 2));
        }
    }
}

#[test]
fn a_lost_segment_is_sent_again() {
    let mut wire = Wire::new(&UserOptions::default());
    let (_, mut stream) = handshake(&mut wire);
    stream.write_all(b"again").unwrap();
    assert_eq!(wire.segment().into_inner(), wire.segment().into_inner());
}

#[test]
fn a_port_where_nothing_listens_refuses_the_syn() {
    // Bound, so that it is no other program's.
    let socket = net::socket(net::AddressFamily::INET, net::SocketType::STREAM, None).unwrap();
    net::bind(&socket, &at([127, 0, 0, 1].into(), 0)).unwrap();
    let port = SocketAddrV4::try_from(net::getsockname(&socket).unwrap()).unwrap().port();
    let mut wire = Wire::new(&UserOptions::default());
    wire.send(&syn(1000, port, 7));
    let answer = wire.segment();
    assert!(answer.rst() && answer.ack() && answer.ack_number() == TcpSeqNumber(8));
}

#[test]
fn resets_pass_both_ways_after_the_bytes_before_them() {
    for forwarded in [false, true] {
        let (mut guest, handle, mut stream) = connection(GuestOffloads::None, forwarded);
        stream.write_all(b"goodbye").unwrap();
        sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
        drop(stream);
        guest.run(handle, |socket| socket.state() == State::Closed);
        assert_eq!(guest.socket(handle).recv(|bytes| (bytes.len(), bytes.to_vec())).unwrap(), b"goodbye");
        assert_eq!(guest.socket(handle).peek(0), Err(RecvError::InvalidState));

        let (mut guest, handle, stream) = connection(GuestOffloads::None, forwarded);
        guest.socket(handle).abort();
        guest.run(handle, |_| true);
        assert!(is_reset(&stream));
    }
}

#[test]
fn writing_to_a_host_that_has_closed_is_reset() {
    let (mut guest, handle, stream) = connection(GuestOffloads::None, false);
    drop(stream);
    guest.run(handle, |socket| socket.state() == State::CloseWait);
    guest.socket(handle).send_slice(b"anyone?").unwrap();
    guest.run(handle, |socket| socket.state() == State::Closed);
}

#[test]
fn a_rebooted_guest_can_use_the_same_ports_again() {
    let ((listener, address), mut wire) = (server(), Wire::new(&UserOptions::default()));
    let [old, _new] = [7, 900_000].map(|number| {
        wire.send(&syn(1000, address.port(), number));
        assert_eq!(wire.segment().ack_number(), TcpSeqNumber(number + 1));
        patient(listener.accept().unwrap().0)
    });
    assert!(is_reset(&old));
}

#[test]
fn an_early_client_waits_for_the_guest() {
    let mut guest = Guest::new(&restricted(), GuestOffloads::None);
    let mut client = patient(TcpStream::connect(guest.wire.forward("tcp", 22)).unwrap());
    client.write_all(b"early").unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    // The guest ignores the network for a while, as a boot loader does.
    for seconds in (2..60).step_by(2) {
        guest.wire.frame();
        guest.wire.skip(Duration::from_secs(seconds));
    }
    let handle = guest.listen(22);
    guest.run(handle, |socket| socket.may_send());
    let seen = guest.socket(handle).remote_endpoint().unwrap();
    assert_eq!(seen, at(GATEWAY, client.local_addr().unwrap().port()).into());
    assert_eq!(guest.exchange(handle, b"late"), b"early");
    assert_eq!(read_all(&client), b"late");
}

#[test]
fn a_client_is_reset_if_the_guest_refuses_or_never_comes() {
    let mut wire = Wire::new(&restricted());
    let client = patient(TcpStream::connect(wire.forward("tcp", 22)).unwrap());
    let call = wire.segment();
    wire.send(&tcp_frame(TcpRepr { control: TcpControl::Rst, ..after(&call) }));
    assert!(is_reset(&client));

    let mut wire = Wire::new(&restricted());
    let client = patient(TcpStream::connect(wire.forward("tcp", 22)).unwrap());
    wire.wakes.recv_timeout(PATIENCE).unwrap();
    wire.skip(Duration::from_secs(121));
    assert!(is_reset(&client));
}

#[test]
fn a_guest_in_time_wait_is_reset_and_called_again() {
    let mut wire = Wire::new(&restricted());
    let _client = TcpStream::connect(wire.forward("tcp", 22)).unwrap();
    let call = wire.segment();
    wire.send(&tcp_frame(TcpRepr { ack_number: Some(call.seq_number() + 5000), ..after(&call) }));
    assert!(wire.segment().rst());
    wire.skip(Duration::ZERO);
    assert_eq!(wire.frame_within(Duration::ZERO).unwrap()[34..], call.into_inner());
}

#[test]
fn dns_over_tcp_goes_to_the_resolver_and_restrict_lets_nothing_out() {
    let (listener, address) = server();
    listener.set_nonblocking(true).unwrap();
    for (restrict, state) in [(true, State::Closed), (false, State::Established)] {
        let options = UserOptions { restrict, resolver: listener.local_addr().ok(), ..UserOptions::default() };
        for to in [at(DNS, 53), address] {
            let mut guest = Guest::new(&options, GuestOffloads::None);
            let handle = guest.connect(to);
            assert_eq!(guest.socket(handle).state(), state);
            assert_eq!(listener.accept().is_ok(), !restrict);
        }
    }
}

#[test]
fn connections_are_bounded_and_a_closed_one_makes_room() {
    let ((listener, address), mut wire) = (server(), Wire::new(&UserOptions::default()));
    let open = |wire: &mut Wire, port| {
        wire.send(&syn(port, address.port(), 7));
        let answer = std::iter::repeat_with(|| wire.segment()).find(|answer| answer.dst_port() == port).unwrap();
        answer.syn().then(|| {
            wire.send(&tcp_frame(after(&answer)));
            (after(&answer), listener.accept().unwrap().0)
        })
    };
    let limit = wire.net.0.lock().tcp.limit as u16;
    let all: Vec<_> = (1..=limit).map(|port| open(&mut wire, port).unwrap()).collect();
    assert!(open(&mut wire, 9000).is_none());
    let client = patient(TcpStream::connect(wire.forward("tcp", 22)).unwrap());
    assert!(is_reset(&client));
    wire.send(&tcp_frame(TcpRepr { control: TcpControl::Rst, ..all[0].0 }));
    assert!(open(&mut wire, 9000).is_some());
}

#[test]
fn an_idle_connection_has_no_timer() {
    let (mut guest, handle, mut stream) = connection(GuestOffloads::None, true);
    stream.write_all(b"x").unwrap();
    guest.run(handle, |socket| socket.can_recv());
    guest.wire.skip(Duration::from_secs(200));
    assert!(guest.wire.is_silent());
    let far = std::time::Instant::now() + Duration::from_secs(1_000_000);
    assert_eq!(guest.wire.net.0.lock().cx.reactor.take_expired(far), None);
}
