//! The kernel's open files: their paths, and their contents as far as the page cache has them.

use super::text::printable;
use super::{Error, Kernel, Result, Task};
use crate::bus::{PAGE_SIZE, PhysAddr};

/// The most directories and mounts in a path.
const DEPTH_LIMIT: usize = 2048;
/// Four times `PATH_MAX`, which holds only for a path that is given in one piece.
const LENGTH_LIMIT: usize = 16 << 10;

impl Kernel {
    /// The path of the `struct file` at `file`, as `task` sees it.
    pub(super) fn path(&self, task: Task, file: u64) -> Result<String> {
        let inner = self.field("mount.mnt")?.offset;
        let place = |path| Ok((self.get(path, "path.mnt")?.wrapping_sub(inner), self.get(path, "path.dentry")?));
        let root = self.root_directory(task).and_then(place).ok();
        let (mut mount, mut entry) = place(self.member(file, "file.f_path")?)?;
        let mut path = String::new();
        for _ in 0..DEPTH_LIMIT {
            let (parent, outer) = (self.get(entry, "dentry.d_parent")?, self.get(mount, "mount.mnt_parent")?);
            let is_mount_root = entry == self.get(mount, "mount.mnt.mnt_root")?;
            if Some((mount, entry)) == root || is_mount_root && outer == mount {
                return Ok(self.keep(path));
            } else if is_mount_root {
                (mount, entry) = (outer, self.get(mount, "mount.mnt_mountpoint")?);
                continue;
            }
            path = format!("/{}{path}", printable(&self.string(self.get(entry, "dentry.d_name.name")?, 255)?));
            // A file that is in no directory, such as one from `memfd_create`, is its own parent.
            if parent == entry {
                return Ok(self.keep(path));
            } else if path.len() > LENGTH_LIMIT {
                break;
            }
            entry = parent;
        }
        Err(Error::Damaged("tree of directories"))
    }

    /// The address of the `struct path` that is `/` to a task.
    pub(super) fn root_directory(&self, task: Task) -> Result<u64> {
        self.member(self.get(task.0, "task_struct.fs")?, "fs_struct.root")
    }

    pub(super) fn file_size(&self, file: u64) -> Result<u64> {
        self.get(self.get(file, "file.f_inode")?, "inode.i_size")
    }

    /// Where the byte at `offset` of a file is, if the page cache has it.
    pub(super) fn cached(&self, file: u64, offset: u64) -> Result<Option<PhysAddr>> {
        let index = offset / PAGE_SIZE;
        let tree = self.get(self.get(file, "file.f_mapping")?, "address_space.i_pages.xa_head")?;
        // Other values than pointers record pages that were evicted or swapped out.
        let Some(folio) = self.xarray_entry(tree, index)?.filter(|entry| entry & 3 == 0) else { return Ok(None) };
        if self.get(folio, "page.flags")? >> (self.constant("PG_uptodate")? & 63) & 1 == 0 {
            return Ok(None);
        }
        let within = offset.wrapping_sub(self.get(folio, "folio.index|page.index")? << 12);
        Ok(Some(self.frame_of(folio)? + within))
    }

    /// An entry that ends in binary 10 is a node or, if it is small, the number of the slot that holds a large entry.
    fn xarray_entry(&self, head: u64, index: u64) -> Result<Option<u64>> {
        let slots = self.field("xa_node.slots")?;
        let width = (slots.size / 8).max(1);
        let slot = |node: u64, number: u64| self.load(node.wrapping_add(slots.offset).wrapping_add(8 * number), 8);
        let (mut entry, mut rest, mut above) = (head, index, 64);
        while entry & 3 == 2 && entry > 4096 {
            let node = entry - 2;
            let shift = Some(self.get(node, "xa_node.shift")?).filter(|&shift| shift < above);
            above = shift.ok_or(Error::Damaged("page cache"))?;
            if rest >> above >= width {
                return Ok(None);
            }
            entry = slot(node, rest >> above)?;
            if entry & 3 == 2 && entry >> 2 < width {
                entry = slot(node, entry >> 2)?;
            }
            rest &= (1 << above) - 1;
        }
        Ok(Some(entry).filter(|&entry| entry != 0 && (entry != head || index == 0)))
    }

    /// The memory that a `struct page` stands for. These structures form one array, whose origin follows from any
    /// page for which both are known, such as the first of a kernel stack.
    fn frame_of(&self, page: u64) -> Result<PhysAddr> {
        let task = self.leaders().next().unwrap_or(Err(Error::NoProcess(1)))?;
        let known = self.load(self.get(self.get(task.0, "task_struct.stack_vm_area")?, "vm_struct.pages")?, 8)?;
        let distance = (page.wrapping_sub(known) as i64).checked_div(self.field("page")?.size as i64);
        let frame = self.physical(self.get(task.0, "task_struct.stack")?)?.page();
        Ok(frame + ((distance.ok_or(Error::Damaged("`struct page`"))? as u64) << 12))
    }
}
