//! Unpacks compressed clusters, and keeps a few, since guests read them a page at a time.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;

use flate2::bufread::DeflateDecoder;
use ruzstd::decoding::StreamingDecoder;

use super::damaged;
use super::header::{Compression, Header};
use crate::block::file::Medium;

const KEPT_BYTES: u64 = 2 << 20;
const MAX_KEPT: u64 = 32;
/// What zstd asks every decoder to support.
const MAX_WINDOW: u64 = 8 << 20;

/// The most recent first, by where their streams start. Nothing here writes streams, so none goes stale.
#[derive(Default)]
pub struct Unpacked(VecDeque<(u64, Vec<u8>)>);

impl Unpacked {
    pub fn get(&mut self, file: &dyn Medium, header: &Header, stream: Range<u64>) -> io::Result<&[u8]> {
        let kept = self.0.iter().position(|(start, _)| *start == stream.start).and_then(|index| self.0.remove(index));
        let cluster = match kept {
            Some((_, cluster)) => cluster,
            None => unpack(&file.read_bytes(stream.start, stream.end - stream.start)?, header).map_err(|error| {
                damaged(format!("the compressed cluster at {:#x} does not unpack ({error})", stream.start))
            })?,
        };
        self.0.truncate((KEPT_BYTES / header.cluster_size()).min(MAX_KEPT) as usize - 1);
        self.0.push_front((stream.start, cluster));
        Ok(&self.0[0].1)
    }
}

/// Stops at one cluster of output: the rest of `stream` belongs to another.
fn unpack(mut stream: &[u8], header: &Header) -> io::Result<Vec<u8>> {
    let mut cluster = vec![0; header.cluster_size() as usize];
    match header.compression {
        Compression::Zlib => DeflateDecoder::new(stream).read_exact(&mut cluster)?,
        Compression::Zstd => {
            let mut rest = &mut cluster[..];
            while !rest.is_empty() {
                let frame = StreamingDecoder::new_with_max_window_size(&mut stream, MAX_WINDOW);
                io::copy(&mut frame.map_err(io::Error::other)?.take(rest.len() as u64), &mut rest)?;
            }
        }
    }
    Ok(cluster)
}
