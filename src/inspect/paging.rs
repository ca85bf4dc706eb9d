//! Page tables as Linux uses them, and accesses that cross pages.

use std::ops::Range;

use super::Result;
use crate::bus::{PAGE_SIZE, PhysAddr, Ram};

const VALID: u64 = 1;
const LEAF: u64 = 0b1110;
const WRITABLE_AND_DIRTY: u64 = 0b1000_0100;
const PPN: u64 = (1 << 44) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Page {
    /// `writable` means that a store would need nothing from the kernel, not even a note that the page is dirty.
    Present { address: PhysAddr, writable: bool },
    /// The entry is zero: the page was never touched, or can be had again from its file.
    Blank,
    /// The kernel keeps something of its own in the entry, such as a place in swap.
    Hidden,
}

pub fn satp(mode: u64, table: PhysAddr) -> u64 {
    mode << 60 | (table.0 / PAGE_SIZE) & PPN
}

/// The page number of the top-level table, which tells one address space from another.
pub fn root(satp: u64) -> u64 {
    satp & PPN
}

pub fn walk(ram: &Ram, satp: u64, address: u64) -> Page {
    let levels @ 3..=5 = (satp >> 60).wrapping_sub(5) else { return Page::Hidden };
    if !matches!(address as i64 >> (11 + 9 * levels), 0 | -1) {
        return Page::Hidden;
    }
    let mut table = PhysAddr(root(satp) * PAGE_SIZE);
    for shift in (0..levels).rev().map(|level| 12 + 9 * level) {
        let Ok(slot) = ram.offset_of(table + 8 * (address >> shift & 511), 8) else { break };
        let entry = ram.load(slot, 8);
        table = PhysAddr((entry >> 10 & PPN) * PAGE_SIZE);
        if entry & VALID == 0 {
            return if entry == 0 { Page::Blank } else { Page::Hidden };
        } else if entry & LEAF != 0 {
            let writable = entry & WRITABLE_AND_DIRTY == WRITABLE_AND_DIRTY;
            return Page::Present { address: table + (address & ((1 << shift) - 1)), writable };
        }
    }
    Page::Hidden
}

/// Splits an access at the ends of pages. Each piece has its address, and its place among the bytes.
pub fn pieces(address: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (at, start) = (address.wrapping_add(done as u64), done);
        done = length.min(done + (PAGE_SIZE - at % PAGE_SIZE) as usize);
        (start < length).then_some((at, start..done))
    })
}

/// Reads the bytes before the first zero, and at most `limit`, touching no page beyond them.
pub fn string(address: u64, limit: usize, read: impl Fn(u64, usize) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    for (address, span) in pieces(address, limit) {
        let bytes = read(address, span.len())?;
        text.extend(bytes.iter().take_while(|&&byte| byte != 0));
        if text.len() < span.end {
            break;
        }
    }
    Ok(text)
}
