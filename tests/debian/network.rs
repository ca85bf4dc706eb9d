//! A real network stack in the guest, against servers on the host's loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::thread;
use std::time::Duration;

use crate::guest::Guest;

/// Says that every name has the gateway's address, which leads to the host's loopback.
fn serve_names(socket: &UdpSocket) {
    let mut query = [0; 512];
    while let Ok((_, client)) = socket.recv_from(&mut query) {
        let question_end = 12 + query[12..].iter().position(|&byte| byte == 0).unwrap() + 5;
        let wants_ipv4 = query[question_end - 4..][..2] == [0, 1];
        let header = [0x81, 0x80, 0, 1, 0, wants_ipv4.into(), 0, 0, 0, 0];
        let answer: &[u8] = if wants_ipv4 { &[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 10, 0, 2, 2] } else { &[] };
        socket.send_to(&[&query[..2], &header, &query[12..question_end], answer].concat(), client).unwrap();
    }
}

#[test]
fn the_guest_gets_a_lease_resolves_a_name_and_talks_to_the_host() {
    let resolver = UdpSocket::bind("127.0.0.1:0").unwrap();
    let netdev = format!("user,id=net,resolver={}", resolver.local_addr().unwrap());
    thread::spawn(move || serve_names(&resolver));

    let mut random = fastrand::Rng::with_seed(1);
    let payload = Vec::from_iter((0..16 << 20).map(|_| random.u8(..)));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = thread::spawn(move || {
        listener.accept().unwrap().0.write_all(&payload).unwrap();
        let mut returned = Vec::new();
        listener.accept().unwrap().0.read_to_end(&mut returned).unwrap();
        assert!(returned == payload, "{} bytes came back, and they differ", returned.len());
    });

    let mut guest = Guest::boot(&["-netdev", &netdev, "-device", "virtio-net-device,netdev=net"]);
    guest.run("/usr/lib/systemd/systemd-networkd-wait-online --ipv4 --operational-state=routable");
    assert!(guest.run("ip -4 -brief address").contains(" 10.0.2.15/24"));
    guest.run("ping -c 1 -W 60 10.0.2.2");
    let host = format!("/dev/tcp/host.example.org/{port}");
    guest.run(&format!("bash -c 'cat <{host} >file && cat file >{host}'"));
    // The guest's kernel may still be sending when `cat` ends, so the guest has to outlive the server.
    guest.run(&format!("while ss -Htn state fin-wait-1 dport = {port} | grep -q .; do sleep 0.1; done"));
    server.join().unwrap();
}

const PATIENCE: Option<Duration> = Some(Duration::from_secs(120));
const CARD_UP: &str =
    "modprobe -a virtio_pci virtio_net && ip address add 10.0.2.15/24 dev $(card) && ip link set $(card) up";

/// A shell whose one card is up.
fn connected(nic: &str) -> Guest {
    let mut guest = Guest::shell(&["-nic", nic]);
    guest.run(&format!("card() {{ ls /sys/class/net | grep ^e; }}; {CARD_UP}"));
    // Until the kernel has given the card its queue, it drops what is sent.
    guest.run("until ip link show $(card) | grep -v 'qdisc noop' | grep -q LOWER_UP; do :; done");
    guest
}

#[test]
fn large_datagrams_go_out_and_come_back() {
    let server = UdpSocket::bind("127.0.0.1:0").unwrap();
    server.set_read_timeout(PATIENCE).unwrap();
    let port = server.local_addr().unwrap().port();
    let mut guest = connected("user");
    guest.run("head -c 20000 /dev/urandom >sent");
    guest.send(&format!("bash -c 'exec 3<>/dev/udp/10.0.2.2/{port}; cat sent >&3; dd bs=64k count=1 <&3 >back'\n"));
    let mut datagram = [0; 30_000];
    let (len, client) = server.recv_from(&mut datagram).unwrap();
    server.send_to(&datagram[..len], client).unwrap();
    guest.run("cmp sent back");
}

#[test]
fn a_tap_descriptor_carries_the_cards_frames() {
    let (ours, theirs) = UnixDatagram::pair().unwrap();
    ours.set_read_timeout(PATIENCE).unwrap();
    rustix::io::fcntl_setfd(&theirs, rustix::io::FdFlags::empty()).unwrap();
    let mut guest = connected(&format!("tap,fd={},mac=02:00:00:00:00:01", theirs.as_raw_fd()));
    let (card, peer) = ([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]);
    let arp = |operation| [8, 6, 0, 1, 8, 0, 6, 4, 0, operation];
    let (guest_ip, peer_ip) = ([10, 0, 2, 15], [10, 0, 2, 9]);
    ours.send(&[&[0xff; 6][..], &peer, &arp(1), &peer, &peer_ip, &[0; 6], &guest_ip].concat()).unwrap();
    let reply = [&peer[..], &card, &arp(2), &card, &guest_ip, &peer, &peer_ip].concat();
    let mut frame = [0; 2000];
    // The guest also announces itself over IPv6.
    while ours.recv(&mut frame).map(|len| frame[..len] != reply).unwrap() {}
    assert!(guest.run("ip neighbour show 10.0.2.9").contains("02:00:00:00:00:02"));
}
