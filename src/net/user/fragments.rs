//! Reassembly of the IPv4 packets that the guest sends in fragments (RFC 791).

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use smoltcp::wire::{Ipv4FragKey, Ipv4Packet};

use super::link::{MAX_PAYLOAD, ip_packet};

/// The most packets under way. One more pushes out the oldest.
const MAX_PARTIAL: usize = 16;
/// After this long, a fragment with the same identification belongs to another packet.
const LIFETIME: Duration = Duration::from_secs(30);
/// The unit of fragment offsets.
const BLOCK: usize = 8;

struct Partial {
    key: Ipv4FragKey,
    started: Instant,
    payload: Vec<u8>,
    has_block: Vec<bool>,
    /// Known once the last fragment has come.
    len: Option<usize>,
}

#[derive(Default)]
pub struct Fragments(VecDeque<Partial>);

impl Fragments {
    /// Takes a fragment, and returns the whole packet if that was all it lacked.
    pub fn add(&mut self, fragment: &Ipv4Packet<&[u8]>) -> smoltcp::wire::Result<Option<Vec<u8>>> {
        let (key, piece, start) = (fragment.get_key(), fragment.payload(), usize::from(fragment.frag_offset()));
        let end = start + piece.len();
        if end > MAX_PAYLOAD || fragment.more_frags() && !piece.len().is_multiple_of(BLOCK) {
            return Err(smoltcp::wire::Error);
        }
        let started = Instant::now();
        self.0.retain(|partial| started - partial.started < LIFETIME);
        let known = self.0.iter().position(|partial| partial.key == key).and_then(|index| self.0.remove(index));
        let mut partial = known.unwrap_or(Partial { key, started, payload: vec![], has_block: vec![], len: None });

        partial.payload.resize(end.max(partial.payload.len()), 0);
        partial.has_block.resize(partial.payload.len().div_ceil(BLOCK), false);
        partial.payload[start..end].copy_from_slice(piece);
        partial.has_block[start / BLOCK..end.div_ceil(BLOCK)].fill(true);
        if !fragment.more_frags() {
            partial.len = Some(end);
        }
        if partial.len == Some(partial.payload.len()) && !partial.has_block.contains(&false) {
            let packet = ip_packet(fragment.src_addr(), fragment.dst_addr(), fragment.next_header(), &partial.payload);
            return Ok(Some(packet.into_inner()));
        }
        self.0.truncate(MAX_PARTIAL - 1);
        self.0.push_front(partial);
        Ok(None)
    }
}
