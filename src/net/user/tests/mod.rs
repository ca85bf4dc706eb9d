//! The tests play the guest, frame by frame, against servers of their own on loopback.

mod datagrams;
mod guest;
mod malformed;
mod services;
mod streams;

use crate::host::seeded;

/// Bytes in which a lost, repeated or misplaced run shows.
fn pattern(len: usize) -> Vec<u8> {
    (0..len as u32).map(|index| (index.wrapping_mul(0x9e37_79b1) >> 24) as u8).collect()
}
