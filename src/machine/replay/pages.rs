//! Copies of RAM that share whatever they have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::bus::{PAGE_SIZE, Ram};

const PAGE: usize = PAGE_SIZE as usize;
/// The pages in a table.
const FAN: usize = 64;
/// What the allocator and the counts add to each piece, roughly.
const OVERHEAD: usize = 64;

/// How many bytes some pieces take together.
#[derive(Clone, Default)]
pub struct Meter(Arc<AtomicU64>);

/// Counts on a meter for as long as it lives.
pub struct Charge(Meter, u64);

impl Meter {
    pub fn charge(&self, bytes: usize) -> Charge {
        let bytes = (bytes + OVERHEAD) as u64;
        self.0.fetch_add(bytes, Relaxed);
        Charge(self.clone(), bytes)
    }

    pub fn bytes(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn piece<T>(&self, value: T) -> Piece<T> {
        Some(Arc::new((value, self.charge(size_of::<T>()))))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, Relaxed);
    }
}

/// None is all zeros.
type Piece<T> = Option<Arc<(T, Charge)>>;
type Page = [u8; PAGE];
type Table = [Piece<Page>; FAN];

fn is_shared<T>(one: &Piece<T>, other: &Piece<T>) -> bool {
    one.as_ref().map(Arc::as_ptr) == other.as_ref().map(Arc::as_ptr)
}

#[derive(Clone)]
pub struct Pages(Vec<Piece<Table>>);

impl Pages {
    pub fn zeros(ram: &Ram) -> Self {
        Self(vec![None; (ram.size() as usize).div_ceil(FAN * PAGE)])
    }

    /// The bytes that this takes besides what it may share.
    pub fn own_size(&self) -> usize {
        size_of_val(&self.0[..])
    }

    fn piece(&self, page: usize) -> &Piece<Page> {
        self.0[page / FAN].as_ref().map_or(&None, |table| &table.0[page % FAN])
    }

    fn page(&self, page: usize) -> &Page {
        self.piece(page).as_ref().map_or(&[0; PAGE], |piece| &piece.0)
    }

    /// A copy of RAM, which equals this one but for the `written` pages. Those are in order.
    pub fn updated(&self, ram: &Ram, written: &[usize], meter: &Meter) -> Self {
        let (mut copy, mut bytes) = (self.clone(), [0; PAGE]);
        for pages in written.chunk_by(|one, next| one / FAN == next / FAN) {
            let (first, mut table) = (pages[0] / FAN * FAN, None::<Table>);
            for &page in pages {
                read(ram, page, &mut bytes);
                if bytes != *self.page(page) {
                    let table = table.get_or_insert_with(|| std::array::from_fn(|at| self.piece(first + at).clone()));
                    table[page % FAN] = if bytes == [0; PAGE] { None } else { meter.piece(bytes) };
                }
            }
            if let Some(table) = table {
                copy.0[first / FAN] = meter.piece(table);
            }
        }
        copy
    }

    /// Makes RAM equal to this copy. It equals `old` but for the `written` pages.
    pub fn restore(&self, ram: &Ram, old: &Self, written: &[usize]) {
        let tables = (0..self.0.len()).filter(|&table| !is_shared(&self.0[table], &old.0[table]));
        let pages = tables.flat_map(|table| table * FAN..(table + 1) * FAN);
        let mut bytes = [0; PAGE];
        for page in pages.filter(|&page| !is_shared(self.piece(page), old.piece(page))).chain(written.iter().copied()) {
            read(ram, page, &mut bytes);
            // A needless write would cost the page its compiled code.
            if bytes != *self.page(page) {
                ram.write(ram.base() + (page * PAGE) as u64, self.page(page)).expect("the page is in RAM");
            }
        }
    }
}

fn read(ram: &Ram, page: usize, bytes: &mut Page) {
    ram.read(ram.base() + (page * PAGE) as u64, bytes).expect("the page is in RAM");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::bus::PhysAddr;

    const SIZE: usize = 150 * PAGE;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_copy_can_be_restored_from_any_other(
            rounds in prop::collection::vec((prop::collection::vec((0..SIZE as u64 - 1, 0..3u8), 0..9), 0..20usize), 1..12),
        ) {
            let (ram, meter) = (Ram::new(PhysAddr(0), SIZE as u64)?, Meter::default());
            let contents = || {
                let mut bytes = vec![0; SIZE];
                ram.read(PhysAddr(0), &mut bytes).map(|()| bytes).unwrap()
            };
            let (mut base, mut copies) = (Pages::zeros(&ram), Vec::<(Pages, Vec<u8>)>::new());
            for (writes, choice) in rounds {
                writes.iter().for_each(|&(address, byte)| ram.write(PhysAddr(address), &[byte; 2]).unwrap());
                let written = ram.watch().take_written();
                if let Some((pages, expected)) = copies.get(choice / 2).filter(|_| choice % 2 == 0) {
                    pages.restore(&ram, &base, &written);
                    prop_assert!(contents() == *expected);
                    base = pages.clone();
                } else {
                    base = base.updated(&ram, &written, &meter);
                    copies.push((base.clone(), contents()));
                }
            }
            drop((base, copies));
            prop_assert_eq!(meter.bytes(), 0);
        }
    }
}
