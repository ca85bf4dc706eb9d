//! Whatever a faulty guest sends, the network goes on working. It is restricted here, so nothing leaves it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;
use smoltcp::wire::{ArpOperation, IpProtocol, Ipv4Packet, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber};

use super::datagrams::ping;
use super::guest::*;
use super::services::dhcp_frame;
use super::{pattern, seeded};
use crate::net::user::link::ip_packet;
use crate::net::{Checksum, NetBackend, Offload, UserOptions};

fn drain(wire: &mut Wire) -> Vec<Vec<u8>> {
    let frames: Vec<_> = std::iter::from_fn(|| wire.frame_within(Duration::ZERO)).take(5000).collect();
    assert!(frames.len() < 5000, "the network does not stop sending");
    frames
}

fn assert_alive(wire: &mut Wire) {
    drain(wire);
    wire.send(&ping(GATEWAY, b"alive?"));
    assert!(drain(wire).iter().any(|frame| frame.ends_with(b"alive?")));
}

fn sound_frame() -> impl Strategy<Value = Vec<u8>> {
    let tftp = |message: &[u8]| udp_frame(at(GUEST, 2000), at(GATEWAY, 69), message);
    let syn = TcpRepr { control: TcpControl::Syn, max_seg_size: Some(1460), ..segment(1, 69, TcpSeqNumber(0)) };
    let whole = prop::sample::select(vec![
        arp_frame(ArpOperation::Request, GATEWAY),
        ping(GATEWAY, &[0; 12]),
        dhcp_frame(1, &[53, 1, 3, 50, 4, 10, 0, 2, 15]),
        tftp(b"\0\x01file\0octet\0blksize\x0016\0"),
        tftp(&[0, 4, 0, 0]),
        tftp(&[0, 4, 0, 1]),
        tcp_frame(syn),
    ]);
    let fragment = (prop_oneof![0..4u16, 8180..8192u16], 0..40usize, any::<bool>()).prop_map(|(block, len, more)| {
        let mut packet = ip_packet(GUEST, GATEWAY, IpProtocol::Icmp, &pattern(len));
        packet.set_frag_offset(8 * block);
        packet.set_more_frags(more);
        ip_frame(packet.as_ref())
    });
    prop_oneof![3 => whole, 1 => fragment]
}

/// A frame with changed bytes, and perhaps cut short. Its IP checksum is made right, so that it gets further.
fn damaged_frame() -> impl Strategy<Value = Vec<u8>> {
    let changes = prop::collection::vec((any::<Index>(), any::<bool>(), prop_oneof![0..8u8, any::<u8>()]), 0..4);
    (sound_frame(), changes, prop::option::weighted(0.2, any::<Index>())).prop_map(|(mut frame, changes, cut)| {
        let len = frame.len();
        for (index, in_headers, byte) in changes {
            // The destination address stays the network's own.
            match index.index(if in_headers { len.min(54) } else { len }) {
                30..34 => {}
                index => frame[index] = byte,
            }
        }
        if let Ok(mut packet) = Ipv4Packet::new_checked(&mut frame[14..]) {
            packet.fill_checksum();
        }
        frame.truncate(cut.map_or(len, |cut| cut.index(len)));
        frame
    })
}

/// How far a sequence number is from the right one.
fn distance() -> impl Strategy<Value = i32> {
    let near = |centre: i32| (-3..4).prop_map(move |step| centre.wrapping_add(step));
    prop_oneof![12 => Just(0), 2 => near(0), 1 => near(262_140), 1 => near(i32::MIN), 2 => -70_000..300_000, 1 => any::<i32>()]
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn damaged_frames_do_no_harm(frames in prop::collection::vec((damaged_frame(), prop::bool::weighted(0.8)), 100)) {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("file"), pattern(40)).unwrap();
        let mut wire = Wire::new(&UserOptions { tftp: Some(folder.path().into()), ..restricted() });
        for (frame, trusted) in frames {
            let checksum = if trusted { Checksum::Partial { start: u16::MAX, offset: 0 } } else { Checksum::Unchecked };
            wire.net.send(&frame, Offload { checksum, segmentation: None });
        }
        assert_alive(&mut wire);
    }

    #[test]
    fn any_segments_on_a_connection_do_no_harm(
        window_scale in prop::option::of(0..16u8),
        max_seg_size in prop::option::of(any::<u16>()),
        steps in prop::collection::vec((
            prop_oneof![30 => Just(TcpControl::None), 2 => Just(TcpControl::Fin), 2 => Just(TcpControl::Syn), 1 => Just(TcpControl::Rst)],
            [distance(), distance()],
            prop_oneof![Just(0), 0..3000usize, Just(65_000)],
            prop_oneof![0..3u16, any::<u16>()],
            0..12,
        ), 60),
    ) {
        let mut wire = Wire::new(&restricted());
        let mut client = TcpStream::connect(wire.forward("tcp", 22)).unwrap();
        client.set_nonblocking(true).unwrap();
        let call = wire.segment();
        let mut next = TcpRepr { ack_number: Some(call.seq_number() + 1), ..segment(22, call.src_port(), TcpSeqNumber(-9)) };
        wire.send(&tcp_frame(TcpRepr { control: TcpControl::Syn, window_scale, max_seg_size, ..next }));
        next.seq_number += 1;
        let mut data = vec![0; 65_000];
        for (control, [seq, ack], len, window_len, meanwhile) in steps {
            let shift = |number: TcpSeqNumber, by| TcpSeqNumber(number.0.wrapping_add(by));
            let (seq_number, ack_number) = (shift(next.seq_number, seq), next.ack_number.map(|number| shift(number, ack)));
            wire.send(&tcp_frame(TcpRepr { control, seq_number, ack_number, window_len, payload: &data[..len], ..next }));
            match meanwhile {
                0 => _ = client.write(&data[..len / 4]),
                1 => _ = client.read(&mut data),
                2 if len == 0 => _ = client.shutdown(std::net::Shutdown::Write),
                3..6 => continue,
                _ => {}
            }
            if let Some(frame) = drain(&mut wire).pop() {
                let last = TcpPacket::new_checked(&frame[34..]).unwrap();
                (next.seq_number, next.ack_number) = (last.ack_number(), Some(last.seq_number() + last.segment_len()));
            }
        }
        assert_alive(&mut wire);
    }
}
