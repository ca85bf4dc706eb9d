//! Loads, stores and atomics: from a virtual address, past the TLB and PMP, to RAM or a device.

use super::tlb::{Table, Writes};
use super::walk::Translation;
use super::{Cause, Exception, Hart, Mode};
use crate::bus::{PAGE_SIZE, PhysAddr, VirtAddr};
use crate::isa::Extensions;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Fetch,
}

impl Access {
    pub(super) fn page_fault(self, address: VirtAddr) -> Exception {
        self.fault([Cause::LoadPage, Cause::StorePage, Cause::FetchPage], address)
    }

    pub(super) fn access_fault(self, address: VirtAddr) -> Exception {
        self.fault([Cause::LoadAccess, Cause::StoreAccess, Cause::FetchAccess], address)
    }

    pub(super) fn require_aligned(self, address: VirtAddr, size: usize) -> Result<(), Exception> {
        let causes = [Cause::LoadMisaligned, Cause::StoreMisaligned, Cause::FetchMisaligned];
        if address.0.is_multiple_of(size as u64) { Ok(()) } else { Err(self.fault(causes, address)) }
    }

    fn fault(self, causes: [Cause; 3], address: VirtAddr) -> Exception {
        Exception { cause: causes[self as usize], tval: address.0 }
    }
}

/// Where an access that passed all checks goes.
#[derive(Clone, Copy)]
pub(super) enum Place {
    /// This far into RAM.
    Ram(usize),
    /// As `Ram`, but the page may hold compiled code.
    WatchedRam(usize),
    Device(PhysAddr),
}

impl Place {
    fn at(self, distance: usize) -> Self {
        match self {
            Self::Ram(offset) => Self::Ram(offset + distance),
            Self::WatchedRam(offset) => Self::WatchedRam(offset + distance),
            Self::Device(address) => Self::Device(address + distance as u64),
        }
    }
}

fn crosses_page(address: VirtAddr, size: usize) -> bool {
    address.offset() + size as u64 > PAGE_SIZE
}

impl Hart {
    #[inline(always)]
    pub(super) fn load(&mut self, address: VirtAddr, size: usize) -> Result<u64, Exception> {
        if crosses_page(address, size) {
            return self.load_across(address, size);
        }
        let place = self.resolve(address, size, Access::Read)?;
        self.read(place, size).ok_or(Access::Read.access_fault(address))
    }

    #[inline(always)]
    pub(super) fn store(&mut self, address: VirtAddr, size: usize, value: u64) -> Result<(), Exception> {
        if crosses_page(address, size) {
            return self.store_across(address, size, value);
        }
        let place = self.resolve(address, size, Access::Write)?;
        self.write(place, size, value).ok_or(Access::Write.access_fault(address))
    }

    /// Atomically replaces a value by what `change` makes of it, if anything. Returns the old value.
    pub(super) fn update(
        &mut self,
        address: VirtAddr,
        size: usize,
        change: impl Fn(u64) -> Option<u64>,
    ) -> Result<u64, Exception> {
        Access::Write.require_aligned(address, size)?;
        let place = self.resolve(address, size, Access::Write)?;
        self.check_watchpoints(address, size, Access::Read)?;
        let (Place::Ram(offset) | Place::WatchedRam(offset)) = place else {
            let old = self.read(place, size);
            let done = old.filter(|&old| change(old).is_none_or(|new| self.write(place, size, new).is_some()));
            return done.ok_or(Access::Write.access_fault(address));
        };
        let old = self.platform.ram.update(offset, size, change);
        self.report_write(place, size);
        Ok(old)
    }

    pub(super) fn zero_block(&mut self, address: VirtAddr) -> Result<(), Exception> {
        let size = Extensions::CACHE_BLOCK as usize;
        let start = VirtAddr(address.0 & !(Extensions::CACHE_BLOCK - 1));
        let place = self.resolve(start, size, Access::Write).map_err(|fault| Exception { tval: address.0, ..fault })?;
        let done = (0..size).step_by(8).try_for_each(|distance| self.write(place.at(distance), 8, 0));
        done.ok_or(Access::Write.access_fault(address))
    }

    /// Checks a cache-block management instruction. It needs a page that can be read, but faults as a store.
    pub(super) fn manage_block(&mut self, address: VirtAddr) -> Result<(), Exception> {
        match self.unwatched(|hart| hart.resolve(address, 1, Access::Read)) {
            Ok(_) => Ok(()),
            Err(fault) if fault.cause == Cause::LoadPage => Err(Access::Write.page_fault(address)),
            Err(_) => Err(Access::Write.access_fault(address)),
        }
    }

    #[cold]
    fn load_across(&mut self, address: VirtAddr, size: usize) -> Result<u64, Exception> {
        let places = self.resolve_across(address, size, Access::Read)?;
        let value =
            places.enumerate().try_fold(0, |value, (byte, place)| Some(value | self.read(place, 1)? << (8 * byte)));
        value.ok_or(Access::Read.access_fault(address))
    }

    #[cold]
    fn store_across(&mut self, address: VirtAddr, size: usize, value: u64) -> Result<(), Exception> {
        let places = self.resolve_across(address, size, Access::Write)?;
        let done = places.zip(value.to_le_bytes()).try_for_each(|(place, byte)| self.write(place, 1, byte.into()));
        done.ok_or(Access::Write.access_fault(address))
    }

    /// The place of each byte of an access that lies in two pages.
    fn resolve_across(
        &mut self,
        address: VirtAddr,
        size: usize,
        access: Access,
    ) -> Result<impl Iterator<Item = Place> + use<>, Exception> {
        let head = (PAGE_SIZE - address.offset()) as usize;
        let first = self.resolve(address, head, access)?;
        let second = self.resolve(address + head as u64, size - head, access)?;
        Ok((0..size).map(move |byte| if byte < head { first.at(byte) } else { second.at(byte - head) }))
    }

    #[inline(always)]
    pub(super) fn read(&mut self, place: Place, size: usize) -> Option<u64> {
        match place {
            Place::Ram(offset) | Place::WatchedRam(offset) => Some(self.platform.ram.load(offset, size)),
            Place::Device(address) => self.access_device(address, size, None),
        }
    }

    #[inline(always)]
    fn write(&mut self, place: Place, size: usize, value: u64) -> Option<()> {
        match place {
            Place::Ram(offset) | Place::WatchedRam(offset) => self.platform.ram.store(offset, size, value),
            Place::Device(address) => _ = self.access_device(address, size, Some(value))?,
        }
        self.report_write(place, size);
        Some(())
    }

    #[inline(always)]
    fn report_write(&mut self, place: Place, size: usize) {
        if let Place::WatchedRam(offset) = place {
            self.platform.ram.written(offset, size);
            self.attention = true;
        }
    }

    #[inline(never)]
    fn access_device(&mut self, address: PhysAddr, size: usize, store: Option<u64>) -> Option<u64> {
        self.counters.device_accesses += 1;
        self.attention = true;
        self.meet_clock();
        // A device can take long, and other harts need not wait for this one meanwhile.
        self.line.set_away(true);
        let result = match store {
            Some(value) => self.platform.map.write(address, size, value).map(|()| 0),
            None => self.platform.map.read(address, size),
        };
        self.line.set_away(false);
        result.ok()
    }

    /// Checks and translates an access within one page.
    #[inline(always)]
    pub(super) fn resolve(&mut self, address: VirtAddr, size: usize, access: Access) -> Result<Place, Exception> {
        let mode = if access == Access::Fetch { self.core.state.mode() } else { self.core.state.data_mode() };
        match self.core.tlb.lookup(mode, access, address) {
            Some(host) => Ok(Place::Ram(self.platform.ram.offset_at(host + address.offset()))),
            None => self.resolve_miss(address, size, access, mode),
        }
    }

    #[inline(never)]
    fn resolve_miss(&mut self, address: VirtAddr, size: usize, access: Access, mode: Mode) -> Result<Place, Exception> {
        if let Some(offset) = self.in_code_page(address, access, mode) {
            return Ok(Place::WatchedRam(offset));
        }
        let translation = self.translate(address, access, mode)?;
        let physical = translation.address;
        let cached = self.cache(address, &translation, access, mode);
        if !cached && !self.pmp.rights(physical, size as u64, mode.privilege()).allow(access) {
            return Err(access.access_fault(address));
        }
        self.check_watchpoints(address, size, access)?;
        match self.platform.ram.offset_of(physical, size) {
            Ok(offset) if cached => Ok(Place::Ram(offset)),
            Ok(offset) => Ok(Place::WatchedRam(offset)),
            Err(_) if self.platform.map.covers(physical, size) => Ok(Place::Device(physical)),
            Err(_) => {
                let verb = if access == Access::Write { "write" } else { "read" };
                crate::guest_error!("Invalid {verb} at addr {:#x}, size {size}: nothing is there", physical.0);
                Err(access.access_fault(address))
            }
        }
    }

    /// Where a write goes, if the TLB knows that only compiled code in its page keeps it from being direct.
    #[inline(always)]
    fn in_code_page(&self, address: VirtAddr, access: Access, mode: Mode) -> Option<usize> {
        if access != Access::Write {
            return None;
        }
        let (ram, host) = (&self.platform.ram, self.core.tlb.lookup_reported(mode, address)?);
        let offset = ram.offset_at(host + address.offset());
        ram.watch().is_watched(offset / PAGE_SIZE as usize).then_some(offset)
    }

    /// Fills the TLB for an access that is about to be made, so that the page can be used for `wanted`, if it can.
    /// Only what `certain` needs is marked in the page table.
    #[inline]
    pub fn prefill(&mut self, address: VirtAddr, mode: Mode, certain: Access, wanted: Access) -> bool {
        self.in_code_page(address, wanted, mode).is_none()
            && self
                .translate(address, certain, mode)
                .is_ok_and(|translation| self.cache(address, &translation, wanted, mode))
    }

    /// Enters a page in the TLB, if it is RAM under one PMP rule. Returns whether the entry allows `access`.
    #[inline]
    fn cache(&mut self, address: VirtAddr, translation: &Translation, access: Access, mode: Mode) -> bool {
        let (ram, page) = (&self.platform.ram, translation.address.page());
        let Ok(offset) = ram.offset_of(page, PAGE_SIZE as usize) else { return false };
        let rights = self.pmp.rights(page, PAGE_SIZE, mode.privilege());
        let (reads_watched, writes_watched) = self.watches_page(address);
        let (usable, writable) = match access {
            Access::Fetch => (rights.allow(Access::Fetch), false),
            // A read of plain data also claims the right to write, which saves a second miss.
            _ => (
                translation.readable && rights.allow(Access::Read) && !reads_watched,
                (access == Access::Write || !translation.executable)
                    && translation.writable
                    && !writes_watched
                    && rights.allow(Access::Write),
            ),
        };
        let writes = match writable {
            true if ram.watch().acquire(offset / PAGE_SIZE as usize, self.id, &mut self.held) => Writes::Direct,
            true => Writes::Reported,
            false => Writes::Unknown,
        };
        if usable {
            self.counters.tlb_fills += 1;
            let host = (ram.host_base() + offset) as u64;
            self.core.tlb.fill(Table::of(mode, access), address, host, writes, translation.lifetime);
        }
        usable && (writes == Writes::Direct || access != Access::Write)
    }

    /// Gives up writing any page directly, until the next miss on it.
    pub fn revoke_writes(&mut self) {
        self.counters.write_revocations += 1;
        self.core.tlb.revoke_writes();
        self.platform.ram.watch().release(self.id, &mut self.held);
    }
}
