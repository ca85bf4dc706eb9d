//! The areas of a process's address space. Linux keeps them in a maple tree, and before 6.1 in a list.

use std::ops::{Range, RangeInclusive};

use super::kernel::WALK_LIMIT;
use super::space::Space;
use super::{Error, Kernel, Result};

const DAMAGED: Error = Error::Damaged("tree of mappings");
const DEPTH_LIMIT: u32 = 31;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    /// As in `/proc/PID/maps`, such as `r-xp`.
    pub permissions: String,
    /// Where it starts in its file.
    pub offset: u64,
    pub inode: u64,
    /// A path, a word in brackets such as `[stack]`, or nothing.
    pub name: String,
}

/// The text of `/proc/PID/maps`.
pub fn maps_file(mappings: &[Mapping]) -> String {
    let line = |Mapping { range, permissions, offset, inode, name }: &Mapping| {
        format!("{:08x}-{:08x} {permissions} {offset:08x} 00:00 {inode} {name}\n", range.start, range.end)
    };
    mappings.iter().map(line).collect()
}

impl Space<'_> {
    pub fn mappings(&self) -> Result<Vec<Mapping>> {
        self.kernel.rationed(self.areas(0..=u64::MAX)?.into_iter().map(Ok)).map(|area| self.describe(area?)).collect()
    }

    /// The `vm_area_struct` of each mapping that overlaps `wanted`, in order.
    pub(super) fn areas(&self, wanted: RangeInclusive<u64>) -> Result<Vec<u64>> {
        let mut search = Search { kernel: self.kernel, wanted, found: Vec::new(), work: WALK_LIMIT };
        match self.kernel.get(self.mm, "mm_struct.mm_mt.ma_root") {
            Err(Error::Missing(_)) => search.list(self.kernel.get(self.mm, "mm_struct.mmap")?)?,
            // A root that is no node holds only address 0.
            root => {
                Some(root?).filter(|root| root & 3 == 2).map_or(Ok(()), |root| search.node(root, 0..=u64::MAX, 0))?
            }
        }
        Ok(search.found)
    }

    fn describe(&self, area: u64) -> Result<Mapping> {
        let kernel = self.kernel;
        let range = kernel.get(area, "vm_area_struct.vm_start")?..kernel.get(area, "vm_area_struct.vm_end")?;
        let flags = kernel.get(area, "vm_area_struct.vm_flags")?;
        let letters = [(1, 'r', '-'), (2, 'w', '-'), (4, 'x', '-'), (0x80, 's', 'p')];
        let permissions = letters.iter().map(|&(bit, set, clear)| if flags & bit != 0 { set } else { clear }).collect();
        let (name, offset, inode) = match kernel.get(area, "vm_area_struct.vm_file")? {
            0 => {
                let marks = [("mm_struct.context.vdso", "[vdso]"), ("mm_struct.start_stack", "[stack]")];
                let holds = |path| kernel.get(self.mm, path).is_ok_and(|address| range.contains(&address));
                let heap = kernel.get(self.mm, "mm_struct.start_brk")?..kernel.get(self.mm, "mm_struct.brk")?;
                let other = if range.start < heap.end && heap.start < range.end { "[heap]" } else { "" };
                (marks.into_iter().find(|(path, _)| holds(*path)).map_or(other, |(_, name)| name).into(), 0, 0)
            }
            file => (
                kernel.path(self.task, file)?,
                kernel.get(area, "vm_area_struct.vm_pgoff")? << 12,
                kernel.get(kernel.get(file, "file.f_inode")?, "inode.i_ino")?,
            ),
        };
        Ok(Mapping { range, permissions, offset, inode, name })
    }
}

struct Search<'a> {
    kernel: &'a Kernel,
    wanted: RangeInclusive<u64>,
    found: Vec<u64>,
    work: usize,
}

impl Search<'_> {
    fn overlaps(&mut self, first: u64, last: u64) -> Result<bool> {
        self.work = self.work.checked_sub(1).ok_or(DAMAGED)?;
        Ok(first <= *self.wanted.end() && *self.wanted.start() <= last)
    }

    fn list(&mut self, mut area: u64) -> Result<()> {
        let mut last = None;
        while area != 0 && last < Some(*self.wanted.end()) {
            let end = self.kernel.get(area, "vm_area_struct.vm_end")?.wrapping_sub(1);
            if last.replace(end) >= Some(end) {
                return Err(DAMAGED);
            } else if self.overlaps(self.kernel.get(area, "vm_area_struct.vm_start")?, end)? {
                self.found.push(area);
            }
            area = self.kernel.get(area, "vm_area_struct.vm_next")?;
        }
        Ok(())
    }

    /// A pointer to a node has the node's type in bits 3 to 6. Each slot covers the addresses up to its pivot.
    fn node(&mut self, pointer: u64, span: RangeInclusive<u64>, depth: u32) -> Result<()> {
        let kernel = self.kernel;
        let is = |name| kernel.constant(name).map(|kind| kind == pointer >> 3 & 15 && depth < DEPTH_LIMIT);
        let is_leaf = is("maple_leaf_64")?;
        let (pivots, slots) = if is("maple_arange_64")? {
            ("maple_arange_64.pivot", "maple_arange_64.slot")
        } else if is_leaf || is("maple_range_64")? {
            ("maple_range_64.pivot", "maple_range_64.slot")
        } else {
            return Err(DAMAGED);
        };
        let (mut first, end) = span.into_inner();
        let pivots = kernel.get_words(pointer & !255, pivots)?.into_iter().chain([end]);
        for (last, slot) in pivots.zip(kernel.get_words(pointer & !255, slots)?) {
            // The slots from here on are unused, and may hold anything.
            if last < first {
                break;
            }
            if self.overlaps(first, last)? && slot != 0 {
                if !is_leaf {
                    self.node(slot, first..=last.min(end), depth + 1)?;
                } else if slot & 3 == 0 {
                    self.found.push(slot);
                }
            }
            if last >= end {
                break;
            }
            first = last + 1;
        }
        Ok(())
    }
}
