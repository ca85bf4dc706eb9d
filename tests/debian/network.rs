//! A real network stack in the guest, against servers on the host's loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::thread;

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
