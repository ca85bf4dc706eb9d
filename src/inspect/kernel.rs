//! A running kernel's memory, read by the names of its symbols and fields.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::locate::Placement;
use super::paging::{self, Page};
use super::{Error, Result};
use crate::bus::{PAGE_SIZE, PhysAddr, Ram};
use crate::formats::debug::{Field, Layouts, Symbol, Symbols, Wanted};

/// All the types and constants that this module and its neighbours name.
#[rustfmt::skip]
pub const WANTED: Wanted = Wanted {
    records: &[
        "address_space", "cred", "dentry", "file", "folio", "fs_struct", "inode", "ksignal", "maple_arange_64",
        "maple_range_64", "mm_struct", "mod_kallsyms", "module", "mount", "page", "path", "prb_desc", "printk_info",
        "printk_ringbuffer", "pt_regs", "signal_struct", "super_block", "task_struct", "thread_union", "vm_area_struct",
        "vm_struct", "xa_node",
    ],
    constants: &["FOLL_FORCE", "PG_uptodate", "maple_arange_64", "maple_leaf_64", "maple_range_64"],
};

/// The most members of a list or tree. Linux's own default limits on tasks and mappings are no higher.
pub const WALK_LIMIT: usize = 1 << 20;

/// The most [effort](Kernel::effort) for one listing, whose members can each start a walk of their own.
const EFFORT_LIMIT: u64 = 1 << 23;

pub struct Kernel {
    pub(super) ram: Arc<Ram>,
    symbols: Symbols,
    pub(super) layouts: Layouts,
    /// The virtual addresses of the image, which can be read before the kernel has a page table.
    image: Range<u64>,
    start: PhysAddr,
    /// Names the kernel's own page table, which outlives those of processes.
    pub(super) satp: u64,
    pub(super) init_task: u64,
    /// The address and text of the version string.
    banner: (u64, Vec<u8>),
    /// Counts each read, and each word of text that is kept.
    effort: AtomicU64,
}

impl Kernel {
    pub(super) fn new(ram: Arc<Ram>, placement: Placement, symbols: Symbols, layouts: Layouts) -> Result<Self> {
        let symbol = |name: &str| symbols.address(name).ok_or_else(|| Error::Missing(name.into()));
        let (base, mode) = placement.mapped.map_or_else(|| symbol("_start").map(|start| (start, 0)), Ok)?;
        let table = placement.start + symbol("swapper_pg_dir")?.wrapping_sub(base);
        let mut kernel = Self {
            image: base..base.saturating_add(placement.size),
            start: placement.start,
            satp: paging::satp(mode, table),
            init_task: symbol("init_task")?,
            banner: (symbol("linux_banner")?, Vec::new()),
            effort: AtomicU64::new(0),
            ram,
            symbols,
            layouts,
        };
        kernel.banner.1 = kernel.string(kernel.banner.0, 512)?;
        Ok(kernel)
    }

    pub(super) fn is_present(&self) -> bool {
        self.string(self.banner.0, 512).is_ok_and(|text| text == self.banner.1)
    }

    /// The symbols of the image, at the addresses where it runs.
    pub fn symbols(&self) -> &Symbols {
        &self.symbols
    }

    /// The symbols of the modules that are loaded now.
    pub fn module_symbols(&self) -> Result<Symbols> {
        type Entry = object::elf::Sym64<object::LittleEndian>;
        let mut found = Vec::new();
        for module in self.list(self.symbol("modules")?, "module.list") {
            let table = self.get(module?, "module.kallsyms")?;
            let count = self.get(table, "mod_kallsyms.num_symtab")? as usize;
            if count > WALK_LIMIT - found.len() {
                return Err(Error::Damaged("list of modules"));
            }
            let bytes = self.bytes(self.get(table, "mod_kallsyms.symtab")?, count * size_of::<Entry>())?;
            let strings = self.get(table, "mod_kallsyms.strtab")?;
            for entry in object::pod::slice_from_all_bytes::<Entry>(&bytes).unwrap_or_default() {
                let name = self.string(strings.wrapping_add(entry.st_name.get(object::LittleEndian).into()), 128)?;
                found.push((name, entry.st_value.get(object::LittleEndian), entry.st_size.get(object::LittleEndian)));
            }
        }
        let sized = found.iter().filter(|(.., size)| *size != 0).filter_map(|&(ref name, address, size)| {
            Some(Symbol { name: str::from_utf8(name).ok()?, address, size, global: false })
        });
        Ok(sized.collect())
    }

    pub(super) fn symbol(&self, name: &str) -> Result<u64> {
        self.symbols.address(name).ok_or_else(|| Error::Missing(name.into()))
    }

    /// The addresses of those of the names that this version of Linux has.
    pub(super) fn any_symbols(&self, names: &[&str]) -> Vec<u64> {
        names.iter().filter_map(|name| self.symbols.address(name)).collect()
    }

    pub(super) fn constant(&self, name: &str) -> Result<u64> {
        self.layouts.constant(name).ok_or_else(|| Error::Missing(name.into()))
    }

    /// `path` is such as `task_struct.pid`. It may list several, parted by `|`, for a field that Linux has renamed.
    pub(super) fn field(&self, path: &str) -> Result<Field> {
        path.split('|').find_map(|path| self.layouts.field(path)).ok_or_else(|| Error::Missing(path.into()))
    }

    /// The address of a field of the structure at `record`.
    pub(super) fn member(&self, record: u64, path: &str) -> Result<u64> {
        Ok(record.wrapping_add(self.field(path)?.offset))
    }

    /// The value of a field that is a number or a pointer.
    pub(super) fn get(&self, record: u64, path: &str) -> Result<u64> {
        let Field { offset, size } = self.field(path)?;
        self.load(record.wrapping_add(offset), size.min(8))
    }

    pub(super) fn set(&self, record: u64, path: &str, value: u64) -> Result<()> {
        let Field { offset, size } = self.field(path)?;
        self.write(record.wrapping_add(offset), &value.to_le_bytes()[..size.min(8) as usize])
    }

    /// The elements of a field that is an array of words, or a structure of them.
    pub(super) fn get_words(&self, record: u64, path: &str) -> Result<Vec<u64>> {
        let Field { offset, size } = self.field(path)?;
        let bytes = self.bytes(record.wrapping_add(offset), size.min(PAGE_SIZE) as usize)?;
        Ok(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect())
    }

    pub(super) fn physical(&self, address: u64) -> Result<PhysAddr> {
        self.effort.fetch_add(1, Relaxed);
        if self.image.contains(&address) {
            return Ok(self.start + (address - self.image.start));
        }
        match paging::walk(&self.ram, self.satp, address) {
            Page::Present { address, .. } => Ok(address),
            _ => Err(Error::Dangling(address)),
        }
    }

    /// Reads a number of up to 8 bytes, atomically if it is aligned.
    pub fn load(&self, address: u64, size: u64) -> Result<u64> {
        let offset = self.ram.offset_of(self.physical(address)?, size as usize);
        Ok(self.ram.load(offset.map_err(|_| Error::Dangling(address))?, size as usize))
    }

    pub(super) fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        for (address, span) in paging::pieces(address, length) {
            self.ram.read(self.physical(address)?, &mut bytes[span]).map_err(|_| Error::Dangling(address))?;
        }
        Ok(bytes)
    }

    pub(super) fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        paging::pieces(address, bytes.len()).try_for_each(|(address, span)| {
            self.ram.write(self.physical(address)?, &bytes[span]).map_err(|_| Error::Dangling(address))
        })
    }

    /// The bytes before the first zero, and at most `limit`.
    pub(super) fn string(&self, address: u64, limit: usize) -> Result<Vec<u8>> {
        paging::string(address, limit, |address, length| self.bytes(address, length))
    }

    /// Counts text that a listing keeps towards its limit.
    pub(super) fn keep(&self, text: String) -> String {
        self.effort.fetch_add(text.len() as u64 / 8, Relaxed);
        text
    }

    /// Ends a listing with an error once it has cost too much, counting what its user does with each item.
    pub(super) fn rationed<T>(&self, items: impl Iterator<Item = Result<T>>) -> impl Iterator<Item = Result<T>> {
        let (start, mut is_over) = (self.effort.load(Relaxed), false);
        items.map_while(move |item| {
            let was_over = std::mem::replace(&mut is_over, self.effort.load(Relaxed) - start > EFFORT_LIMIT);
            (!was_over).then(|| if is_over { Err(Error::TooMuch) } else { item })
        })
    }

    /// The structures on the circular list at `head`, which they join by the field `link`. An error is the last item.
    pub(super) fn list(&self, head: u64, link: &str) -> impl Iterator<Item = Result<u64>> {
        let (mut seen, mut at) = (HashSet::new(), Some(head));
        std::iter::from_fn(move || {
            let step = self.load(at.take()?, 8).and_then(|next| match seen.insert(next) && seen.len() <= WALK_LIMIT {
                true => Ok((next, self.field(link)?.offset)),
                false => Err(Error::Damaged("linked list")),
            });
            at = step.as_ref().ok().map(|&(next, _)| next).filter(|&next| next != head);
            step.map(|(_, offset)| Some(at?.wrapping_sub(offset))).transpose()
        })
    }
}
