//! The user network: an input is frames from the guest, each after a byte that says what else happens.
//!
//! The network is restricted, so the only connection is the one that our own client makes to a forwarded port.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use hartwell::net::{Checksum, GuestOffloads, MAX_FRAME, NetBackend, Offload, UserNet, UserOptions};
use smoltcp::wire::{Ipv4Packet, TcpPacket, TcpSeqNumber};

use super::{Target, confine, join, messages};

/// The frame is a TCP segment on the client's connection, with numbers that count from the right ones.
const CONNECTED: u8 = 1;
const CLIENT_WRITES: u8 = 2;
const CLIENT_READS: u8 = 4;
const CLIENT_ENDS: u8 = 8;
const ANSWERS_WAIT: u8 = 16;
const CHECKED: u8 = 32;
const LONG: u8 = 64;
const OFFLOADS: u8 = 128;

const ARP: &[u8] = b"BCAST!CARD..\x08\x06\0\x01\x08\0\x06\x04\0\x01CARD..\n\0\x02\x0f......\n\0\x02\x02";

pub const PACKETS: Target = Target { name: "packets", seeds, run };

struct Cable {
    net: UserNet,
    buffer: Box<[u8; MAX_FRAME]>,
    answers: usize,
    /// The client's port, and the guest's next sequence and acknowledgement numbers.
    connection: Option<(u16, TcpSeqNumber, TcpSeqNumber)>,
}

impl Cable {
    fn drain(&mut self) {
        while let Some((len, _)) = self.net.receive(&mut self.buffer) {
            self.answers += 1;
            assert!(self.answers < 100_000, "the network does not stop sending");
            if self.buffer[12..14] == [8, 0] && self.buffer[23] == 6 {
                let segment = TcpPacket::new_checked(&self.buffer[34..len]).unwrap();
                let next = (segment.src_port(), segment.ack_number(), segment.seq_number() + segment.segment_len());
                self.connection = Some(next).filter(|_| segment.dst_port() == 22).or(self.connection);
            }
        }
    }

    fn connect(&mut self) -> TcpStream {
        let (wake, woken) = mpsc::channel();
        self.net.set_waker(Arc::new(move || _ = wake.send(())));
        self.net.send(ARP, Offload::default());
        let rule = self.net.forwards().add("tcp:127.0.0.1:0-:22".parse().unwrap()).unwrap();
        let client = TcpStream::connect(rule.host.address).unwrap();
        // A reset leaves no port in TIME-WAIT.
        rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO)).unwrap();
        client.set_nonblocking(true).unwrap();
        self.connection = None;
        while self.connection.is_none() {
            woken.recv().unwrap();
            self.drain();
        }
        client
    }
}

/// An input is sound if it gets an answer.
fn run(input: &[u8]) -> bool {
    let options = UserOptions { restrict: true, tftp: Some("packets".into()), ..UserOptions::default() };
    let (net, buffer) = (UserNet::open(&options).unwrap(), vec![0; MAX_FRAME].try_into().unwrap());
    let mut cable = Cable { net, buffer, answers: 0, connection: None };
    let mut client = None;
    for (how, bytes) in messages(&confine(input)).filter_map(<[u8]>::split_first) {
        let is = |flag| how & flag != 0;
        let mut frame = bytes.to_vec();
        if is(CONNECTED) && frame.len() >= 20 {
            let client: &mut TcpStream = client.get_or_insert_with(|| cable.connect());
            let _ = is(CLIENT_WRITES).then(|| client.write(&cable.buffer[..if is(LONG) { 60_000 } else { 3000 }]));
            let _ = is(CLIENT_READS).then(|| client.read(&mut cable.buffer[..]));
            let _ = is(CLIENT_ENDS).then(|| client.shutdown(Shutdown::Write));
            frame.resize(if is(LONG) { 65_000 } else { frame.len() }, 0);
            let (mut segment, (port, seq, ack)) = (TcpPacket::new_unchecked(&mut frame), cable.connection.unwrap());
            segment.set_src_port(22);
            segment.set_dst_port(port);
            segment.set_seq_number(TcpSeqNumber(seq.0.wrapping_add(segment.seq_number().0)));
            segment.set_ack_number(TcpSeqNumber(ack.0.wrapping_add(segment.ack_number().0)));
            frame = ip_frame(6, 0, &frame);
        }
        if let Some(Ok(mut packet)) = frame.get_mut(14..).map(Ipv4Packet::new_checked) {
            packet.fill_checksum();
        }
        let offloads = if is(OFFLOADS) { GuestOffloads::ChecksumAndSegmentation } else { GuestOffloads::None };
        cable.net.set_guest_offloads(offloads);
        let checksum = if is(CHECKED) { Checksum::Unchecked } else { Checksum::Valid };
        cable.net.send(&frame, Offload { checksum, segmentation: None });
        if !is(ANSWERS_WAIT) {
            cable.drain();
        }
    }
    cable.answers > 0
}

/// From the guest to the gateway.
fn ip_frame(protocol: u8, fragment: u16, payload: &[u8]) -> Vec<u8> {
    let (len, fragment) = ((20 + payload.len() as u16).to_be_bytes(), fragment.to_be_bytes());
    let rest = [64, protocol, 0, 0, 10, 0, 2, 15, 10, 0, 2, 2];
    [&b"BCAST!CARD..\x08\0\x45\0"[..], &len, b"id", &fragment, &rest, payload].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    std::fs::create_dir_all("packets").and_then(|()| std::fs::write("packets/file", [7; 40])).unwrap();
    let udp = |port: u16, payload: &[u8]| {
        let header = [68, port, 8 + payload.len() as u16, 0].map(u16::to_be_bytes);
        ip_frame(17, 0, &[header.as_flattened(), payload].concat())
    };
    let dhcp = |options: &[u8]| udp(67, &[&[1, 1, 6, 0][..], &[0; 232], &[99, 130, 83, 99], options].concat());
    let tcp = |flags: u8, options: &[u8], payload: &[u8]| {
        let header = [0, 9, 0, 9, 0, 0, 0, 0, 0, 0, 0, 0, 0x50 + 4 * options.len() as u8, flags, 255, 255, 0, 0, 0, 0];
        [&header, options, payload].concat()
    };
    let (ping, options) = (b"\x08\0\xf7\xff\0\0\0\0", [2, 4, 5, 180, 3, 3, 2, 1, 4, 2, 1, 1]);
    let plain = [
        vec![ARP.into(), ip_frame(1, 0, ping), ip_frame(6, 0, &tcp(2, &options, b"")), udp(53, b"query")],
        vec![ip_frame(1, 1, &[0; 5]), ip_frame(1, 0x2000, ping), ip_frame(47, 0, b"other")],
        vec![dhcp(&[53, 1, 1, 255]), dhcp(&[53, 1, 3, 50, 4, 10, 0, 2, 15, 54, 4, 10, 0, 2, 2, 255])],
        vec![
            udp(69, b"\0\x01file\0octet\0blksize\x0016\0tsize\x000\0"),
            udp(69, &[0, 4, 0, 0]),
            udp(69, &[0, 4, 0, 1]),
        ],
    ];
    let after = |how: u8, bytes: &[u8]| [&[how], bytes].concat();
    let mut seeds = Vec::from(plain.map(|frames| join(&Vec::from_iter(frames.iter().map(|frame| after(0, frame))))));
    seeds.push(join(&[
        after(CONNECTED, &tcp(0x12, &options, b"")),
        after(CONNECTED | CLIENT_WRITES, &tcp(0x18, &[], b"hello")),
        after(CONNECTED | CLIENT_WRITES | LONG | OFFLOADS, &tcp(0x10, &[], b"")),
        after(CONNECTED | CLIENT_READS | CLIENT_ENDS, &tcp(0x10, &[], b"")),
        after(CONNECTED, &tcp(0x11, &[], b"")),
        after(CONNECTED, &tcp(0x10, &[], b"")),
    ]));
    seeds
}
