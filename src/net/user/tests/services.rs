//! DHCP, TFTP and the options.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::unix::fs::symlink;

use proptest::prelude::*;
use smoltcp::wire::DhcpPacket;

use super::guest::*;
use super::{pattern, seeded};
use crate::net::user::tftp::Tftp;
use crate::net::{UserNet, UserOptions};

const DISCOVER: &[u8] = &[53, 1, 1];

pub fn dhcp_frame(card: u8, options: &[u8]) -> Vec<u8> {
    let mut message = [&[1, 1, 6, 0], &b"xid!"[..], &[0; 20], &CARD.0[..5], &[card], &[0; 202]].concat();
    if !options.is_empty() {
        message.extend([&[99, 130, 83, 99], options, &[255]].concat());
    }
    udp_frame(at(Ipv4Addr::UNSPECIFIED, 68), at(Ipv4Addr::BROADCAST, 67), &message)
}

/// The reply, and its options with their pieces joined.
fn ask(wire: &mut Wire, card: u8, options: &[u8]) -> (DhcpPacket<Vec<u8>>, BTreeMap<u8, Vec<u8>>) {
    wire.send(&dhcp_frame(card, options));
    let (from, to, reply) = wire.datagram();
    assert_eq!(
        (from.port(), to, &reply[..8], reply[33]),
        (67, at(Ipv4Addr::BROADCAST, 68), &b"\x02\x01\x06\0xid!"[..], card)
    );
    let (reply, mut options) = (DhcpPacket::new_checked(reply).unwrap(), BTreeMap::<u8, Vec<u8>>::new());
    reply.options().for_each(|option| options.entry(option.kind).or_default().extend(option.data));
    (reply, options)
}

#[test]
fn dhcp_describes_qemus_network() {
    let mut wire = Wire::new(&UserOptions::default());
    for (request, kind) in [(DISCOVER, 2), (&[53, 1, 3, 50, 4, 10, 0, 2, 15, 54, 4, 10, 0, 2, 2], 5)] {
        let (reply, options) = ask(&mut wire, 1, request);
        assert_eq!((reply.your_ip(), reply.server_ip()), (GUEST, GATEWAY));
        let expected = [
            (1, vec![255, 255, 255, 0]),
            (3, vec![10, 0, 2, 2]),
            (6, vec![10, 0, 2, 3]),
            (51, 86_400u32.to_be_bytes().to_vec()),
            (53, vec![kind]),
            (54, vec![10, 0, 2, 2]),
        ];
        assert_eq!(options, expected.into());
    }
    let (_, options) = ask(&mut Wire::new(&restricted()), 1, DISCOVER);
    assert!(!options.contains_key(&3) && !options.contains_key(&6));
}

#[test]
fn an_offer_and_a_refusal_repeat_neither_the_hops_nor_the_clients_address() {
    let mut wire = Wire::new(&restricted());
    for (options, is_refused) in [(DISCOVER, false), (&[53, 1, 3], true)] {
        let mut message = dhcp_frame(1, options).split_off(42);
        message[3] = 2;
        message[12..16].copy_from_slice(&[10, 0, 2, 99]);
        wire.send(&udp_frame(at(Ipv4Addr::UNSPECIFIED, 68), at(Ipv4Addr::BROADCAST, 67), &message));
        let reply = DhcpPacket::new_checked(wire.datagram().2).unwrap();
        assert_eq!((reply.hops(), reply.client_ip()), (0, Ipv4Addr::UNSPECIFIED));
        assert_eq!(reply.your_ip().is_unspecified(), is_refused);
    }
}

#[test]
fn each_card_keeps_its_own_address() {
    let mut wire = Wire::new(&restricted());
    let mut lease = |card, options: &[u8]| {
        let (reply, options) = ask(&mut wire, card, options);
        (reply.your_ip().octets()[3], options.get(&53).map(|kind| kind[0]))
    };
    assert_eq!(lease(1, &[]), (15, None), "BOOTP");
    assert_eq!(lease(2, DISCOVER), (16, Some(2)));
    assert_eq!(lease(1, DISCOVER), (15, Some(2)));
    assert_eq!(lease(2, &[53, 1, 3, 50, 4, 10, 0, 2, 15]), (0, Some(6)), "another card's address");
    assert_eq!(lease(3, &[53, 1, 3, 50, 4, 10, 0, 2, 20]), (20, Some(5)), "a free one from an earlier run");
    assert_eq!(lease(3, &[53, 1, 8]), (0, Some(5)), "inform");
    assert!((4..100).all(|card| (15..31).contains(&lease(card, DISCOVER).0)));
    wire.send(&dhcp_frame(1, &[53, 1, 3, 54, 4, 10, 0, 2, 99]));
    assert!(wire.is_silent(), "a request to another server");
}

#[test]
fn dhcp_passes_on_the_options() {
    let text = |text: &str| Some(text.to_owned());
    let options = UserOptions {
        net: "192.168.76.0/24".parse().unwrap(),
        host: Some([192, 168, 76, 1].into()),
        dhcpstart: Some([192, 168, 76, 9].into()),
        hostname: text("board"),
        domainname: text("lab.example"),
        dnssearch: vec!["a.example.".into(); 30],
        tftp_server_name: text("boot"),
        bootfile: text("boot/Image"),
        ..UserOptions::default()
    };
    let (reply, options) = ask(&mut Wire::new(&options), 1, DISCOVER);
    assert_eq!((reply.your_ip().octets(), reply.get_boot_file()), ([192, 168, 76, 9], Ok("boot/Image")));
    let search = b"\x01a\x07example\0".repeat(30);
    let expected: [&[u8]; 6] = [&[192, 168, 76, 1], &[192, 168, 76, 3], b"board", b"lab.example", b"boot", &search];
    assert_eq!([3, 6, 12, 15, 66, 119].map(|kind| &options[&kind][..]), expected);
}

#[test]
fn a_wrong_option_is_named() {
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let (tcp_address, udp_address) = (tcp.local_addr().unwrap(), udp.local_addr().unwrap());
    let forward = |rule: &str| UserOptions { hostfwd: vec![rule.parse().unwrap()], ..restricted() };
    for (options, start) in [
        (
            forward(&format!("tcp:{tcp_address}-:22")),
            &*format!("hostfwd=tcp:{tcp_address}-:22: {tcp_address} is already in use"),
        ),
        (
            forward(&format!("udp:{udp_address}-:22")),
            &format!("hostfwd=udp:{udp_address}-:22: {udp_address} is already in use"),
        ),
        (forward("tcp::0-10.0.3.15:22"), "hostfwd=tcp:127.0.0.1:0-10.0.3.15:22: no guest in the network 10.0.2.0/24"),
        (UserOptions { net: "127.0.0.0/8".parse().unwrap(), ..restricted() }, "net=127.0.0.0/8: "),
        (UserOptions { host: Some([10, 0, 3, 2].into()), ..restricted() }, "host=10.0.3.2: "),
        (UserOptions { dns: Some(GATEWAY), ..restricted() }, "dns=10.0.2.2: "),
        (UserOptions { dhcpstart: Some(DNS), ..restricted() }, "dhcpstart=10.0.2.3: "),
        (UserOptions { dhcpstart: Some([10, 0, 2, 255].into()), ..restricted() }, "dhcpstart=10.0.2.255: "),
        (UserOptions { dnssearch: vec!["a..b".into()], ..restricted() }, "dnssearch=a..b: "),
        (UserOptions { dnssearch: vec!["abc.example".into(); 100], ..restricted() }, "dnssearch=abc.example: "),
        (UserOptions { bootfile: Some("x".repeat(128)), ..restricted() }, "bootfile=xx"),
        (UserOptions { tftp: Some("Cargo.toml".into()), ..restricted() }, "tftp=Cargo.toml: "),
    ] {
        let message = UserNet::open(&options).err().expect(start).to_string();
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn dropping_the_network_frees_its_ports_and_its_thread_lets_go_of_the_waker() {
    let wire = Wire::new(&restricted());
    // At an address of its own, so that no other test takes the port once it is free.
    let port = wire.net.forwards().add("tcp:127.0.77.1:0-:22".parse().unwrap()).unwrap().host.address;
    drop(wire.net);
    assert_eq!(wire.wakes.recv_timeout(PATIENCE), Err(std::sync::mpsc::RecvTimeoutError::Disconnected));
    // The waker goes a moment before the sockets.
    assert!((0..1000).any(|_| TcpListener::bind(port).inspect_err(|_| std::thread::sleep(PATIENCE / 1000)).is_ok()));
}

fn tftp_request(opcode: u8, fields: &[&str]) -> Vec<u8> {
    [&[0, opcode], fields.join("\0").as_bytes(), &[0]].concat()
}

/// Acknowledges blocks from `first` on, and returns their bytes.
fn download(mut talk: impl FnMut(&[u8]) -> Option<Vec<u8>>, first: Vec<u8>, block_size: usize) -> Vec<u8> {
    let (mut file, mut answer) = (Vec::new(), first);
    for block in (1u32..).map(|block| (block as u16).to_be_bytes()) {
        assert_eq!(answer[..4], [[0, 3], block].concat());
        file.extend(&answer[4..]);
        match talk(&[[0, 4], block].concat()) {
            Some(next) => assert_eq!(std::mem::replace(&mut answer, next).len(), 4 + block_size),
            None => break,
        }
    }
    assert!(answer.len() < 4 + block_size);
    file
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn tftp_serves_a_file_of_any_length(
        len in prop_oneof![0..6000usize, (0..4usize).prop_map(|blocks| 512 * blocks)],
        blksize in prop::option::of(prop_oneof![Just(512usize), 8..3000usize]),
    ) {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("boot")).unwrap();
        std::fs::write(folder.path().join("boot/Image"), pattern(len)).unwrap();
        let mut wire = Wire::new(&UserOptions { tftp: Some(folder.path().into()), ..restricted() });
        let mut talk = |message: &[u8]| {
            wire.send(&udp_frame(at(GUEST, 2000), at(GATEWAY, 69), message));
            wire.frame_within(std::time::Duration::ZERO).map(|frame| frame[42..].to_vec())
        };
        let size = blksize.map_or(512, |size| size.min(1468));
        let first = match blksize {
            None => talk(&tftp_request(1, &["/boot/Image", "octet"])),
            Some(asked) => {
                let fields = ["boot\\Image", "OCTET", "timeout", "5", "tsize", "0", "BLKSIZE", &asked.to_string()];
                let accepted = tftp_request(6, &["tsize", &len.to_string(), "blksize", &size.to_string()]);
                assert_eq!(talk(&tftp_request(1, &fields)), Some(accepted));
                talk(&[0, 4, 0, 0])
            }
        };
        assert_eq!(talk(&[0, 4, 0, 0]), first, "a repeated acknowledgement brings the block again");
        assert_eq!(download(talk, first.unwrap(), size), pattern(len));
    }
}

#[test]
fn tftp_block_numbers_wrap_round() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("big"), pattern(8 * 66_000)).unwrap();
    let mut server = Tftp::new(folder.path()).unwrap();
    let mut talk = |message: &[u8]| server.answer(at(GUEST, 2000), message);
    talk(&tftp_request(1, &["big", "octet", "blksize", "8"]));
    let first = talk(&[0, 4, 0, 0]).unwrap();
    assert!(download(talk, first, 8) == pattern(8 * 66_000));
}

#[test]
fn tftp_only_reads_and_only_files_in_its_folder() {
    let parent = tempfile::tempdir().unwrap();
    let (folder, outside) = (parent.path().join("served"), parent.path().join("outside"));
    std::fs::create_dir_all(folder.join("sub")).unwrap();
    std::fs::write(&outside, "outside").unwrap();
    std::fs::write(folder.join("inside"), "inside").unwrap();
    symlink("../inside", folder.join("sub/near")).unwrap();
    symlink("../outside", folder.join("relative")).unwrap();
    symlink(&outside, folder.join("absolute")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, folder.join("fifo"), 0o600.into()).unwrap();
    let mut server = Tftp::new(&folder).unwrap();
    let mut talk = |opcode, name, mode| server.answer(at(GUEST, 2000), &tftp_request(opcode, &[name, mode])).unwrap();
    assert_eq!(talk(1, "sub/near", "octet"), b"\0\x03\0\x01inside");
    for name in ["../outside", "sub/../../outside", "..\\outside", "relative", "absolute"] {
        assert_eq!(talk(1, name, "octet")[..4], [0, 5, 0, 2], "{name}");
    }
    for name in [outside.to_str().unwrap(), "missing", "sub", "fifo", ""] {
        assert_eq!(talk(1, name, "octet")[..4], [0, 5, 0, 1], "{name}");
    }
    assert_eq!(talk(2, "inside", "octet")[..4], [0, 5, 0, 2]);
    assert_eq!(talk(1, "inside", "mail")[..4], [0, 5, 0, 4]);
}
