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
fn unpack(stream: &[u8], header: &Header) -> io::Result<Vec<u8>> {
    let mut cluster = vec![0; header.cluster_size() as usize];
    match header.compression {
        Compression::Zlib => DeflateDecoder::new(stream).read_exact(&mut cluster)?,
        Compression::Zstd => unpack_zstd(stream, &mut cluster)?,
    }
    Ok(cluster)
}

fn unpack_zstd(mut stream: &[u8], mut rest: &mut [u8]) -> io::Result<()> {
    while !rest.is_empty() {
        let mut frame =
            StreamingDecoder::new_with_max_window_size(&mut stream, MAX_WINDOW).map_err(io::Error::other)?;
        io::copy(&mut frame.by_ref().take(rest.len() as u64), &mut rest)?;
        if frame.read(&mut [0])? != 0 {
            return Err(io::Error::other("it holds more than a cluster"));
        }
        // `ruzstd` computes the checksum, but leaves it to us to compare.
        let stored = frame.decoder.get_checksum_from_data();
        if stored.is_some() && stored != frame.decoder.get_calculated_checksum() {
            return Err(io::Error::other("its checksum is wrong"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    #[test]
    fn a_zstd_frame_must_fit_the_cluster_and_its_checksum() {
        let mut frame = compress_to_vec(&[7_u8; 512][..], CompressionLevel::Uncompressed);
        let mut cluster = [0_u8; 1024];
        unpack_zstd(&frame.repeat(3), &mut cluster).unwrap();
        assert_eq!(cluster, [7; 1024]);
        assert!(unpack_zstd(&frame, &mut cluster).is_err());
        assert!(unpack_zstd(&frame, &mut cluster[..511]).unwrap_err().to_string().contains("more than"));
        frame[100] ^= 1;
        assert!(unpack_zstd(&frame, &mut cluster[..512]).unwrap_err().to_string().contains("checksum"));
    }
}
