//! RAM in a snapshot: for each chunk, the pages that are not all zeros, as one piece.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::bus::{CHUNK_SIZE, PAGE_SIZE, Ram, RamSource};
use crate::state::{self, Archive, ArchiveWriter, Piece};

const PAGE: usize = PAGE_SIZE as usize;
const ENTRY_SIZE: usize = 20;

/// A row of the index.
#[derive(Clone, Copy)]
struct Entry {
    chunk: u32,
    /// A bit for each page that the piece has.
    pages: u32,
    crc: u32,
    offset: u64,
}

/// Returns the index.
pub fn save(ram: &Ram, archive: &mut ArchiveWriter) -> Result<Piece> {
    let (mut index, mut bytes) = (Vec::new(), vec![0; CHUNK_SIZE]);
    for chunk in ram.chunks_in_use() {
        let ((start, len), mut pages, mut kept) = (ram.chunk(chunk), 0_u32, 0);
        for page in 0..len / PAGE {
            ram.read(start + (page * PAGE) as u64, &mut bytes[kept..][..PAGE])?;
            if !state::is_zeros(&bytes[kept..][..PAGE]) {
                (pages, kept) = (pages | 1 << page, kept + PAGE);
            }
        }
        if pages != 0 {
            let Piece { offset, crc, .. } = archive.put(&bytes[..kept])?;
            index.extend([chunk as u32, pages, crc].into_iter().flat_map(u32::to_le_bytes).chain(offset.to_le_bytes()));
        }
    }
    Ok(archive.put(&index)?)
}

pub struct StoredRam {
    archive: Arc<Archive>,
    /// In the order of their chunks.
    entries: Vec<Entry>,
    path: PathBuf,
    /// Whether the file is the cache's, and so should go once it is found damaged.
    is_cached: bool,
}

impl StoredRam {
    pub fn open(archive: Arc<Archive>, index: Piece, size: u64, path: PathBuf, is_cached: bool) -> Result<Self> {
        let index = archive.read(index)?;
        let (rows, rest) = index.as_chunks::<ENTRY_SIZE>();
        let entry = |row: &[u8; ENTRY_SIZE]| {
            let [chunk, pages, crc, low, high] = bytemuck::pod_read_unaligned::<[u32; 5]>(row).map(u32::from_le);
            Entry { chunk, pages, crc, offset: u64::from(high) << 32 | u64::from(low) }
        };
        let entries: Vec<_> = rows.iter().map(entry).collect();
        let fits = |entry: &Entry| {
            let len = (u32::BITS - entry.pages.leading_zeros()) as usize * PAGE;
            (1..=CHUNK_SIZE).contains(&len) && (entry.chunk as usize * CHUNK_SIZE + len) as u64 <= size
        };
        let is_sorted = entries.is_sorted_by(|first, second| first.chunk < second.chunk);
        ensure!(rest.is_empty() && is_sorted && entries.iter().all(fits), "its index of RAM is malformed");
        Ok(Self { archive, entries, path, is_cached })
    }

    pub fn verify(&self) -> Result<()> {
        let mut bytes = vec![0; CHUNK_SIZE];
        self.entries.iter().try_for_each(|entry| self.read(entry, &mut bytes).map(drop))
    }

    /// Reads the pages to the start of `bytes`, and returns their length.
    fn read(&self, entry: &Entry, bytes: &mut [u8]) -> Result<usize> {
        let len = entry.pages.count_ones() as usize * PAGE;
        self.archive.read_into(entry.offset, entry.crc, &mut bytes[..len]).map(|()| len)
    }
}

impl RamSource for StoredRam {
    fn chunks(&self) -> Vec<usize> {
        self.entries.iter().map(|entry| entry.chunk as usize).collect()
    }

    fn fill(&self, chunk: usize, bytes: &mut [u8]) {
        let entry = &self.entries[self.entries.partition_point(|entry| (entry.chunk as usize) < chunk)];
        let mut len = self.read(entry, bytes).unwrap_or_else(|error| {
            let is_removed = self.is_cached && std::fs::remove_file(&self.path).is_ok();
            let advice = if is_removed { "; it is now out of the cache, so try again" } else { "" };
            tracing::error!("snapshot {}: {error:#}{advice}", self.path.display());
            // The guest can be neither given the bytes nor stopped without them. `exit` restores the terminal.
            std::process::exit(1)
        });
        for page in (0..bytes.len() / PAGE).rev() {
            if entry.pages >> page & 1 == 0 {
                bytes[page * PAGE..][..PAGE].fill(0);
                continue;
            }
            len -= PAGE;
            if len == page * PAGE {
                break;
            }
            bytes.copy_within(len..len + PAGE, page * PAGE);
        }
    }
}
