//! A process's memory, as far as it can be had without the guest's help.

use super::paging::{self, Page};
use super::registers::{A0, A7, SP};
use super::text::printable;
use super::{Error, Kernel, Result, Task};
use crate::bus::{PAGE_SIZE, PhysAddr};
use crate::cpu::State;

const AT_EXECFN: u64 = 31;

#[derive(Clone, Copy)]
pub struct Space<'a> {
    pub(super) kernel: &'a Kernel,
    pub(super) task: Task,
    pub(super) mm: u64,
    satp: u64,
}

/// Whether a hart that has just returned to user mode may be at the start of a program. This rules out nearly all
/// other returns from the registers alone: `a7` is left over from `execve` or `execveat`, or is cleared.
pub fn may_be_starting(state: &State) -> bool {
    state.x[A0] == 0 && matches!(state.x[A7], 0 | 221 | 281)
}

impl<'a> Space<'a> {
    pub fn of(kernel: &'a Kernel, task: Task) -> Result<Self> {
        let mm = Some(kernel.get(task.0, "task_struct.mm")?).filter(|&mm| mm != 0).ok_or(Error::NoMemory)?;
        let table = kernel.physical(kernel.get(mm, "mm_struct.pgd")?)?;
        Ok(Self { kernel, task, mm, satp: paging::satp(kernel.satp >> 60, table) })
    }

    /// The memory of a hart's process, if the hart has just returned to user mode and has yet to touch its stack.
    pub(super) fn starting(kernel: &'a Kernel, state: &State) -> Option<Self> {
        let space = Self::of(kernel, Task::on(state)).ok()?;
        (kernel.get(space.mm, "mm_struct.start_stack") == Ok(state.x[SP])).then_some(space)
    }

    /// The page number of the top-level page table.
    pub fn root(&self) -> u64 {
        paging::root(self.satp)
    }

    fn page(&self, address: u64) -> Result<Page> {
        // The upper half of the table is the kernel's.
        if address >> 63 == 0 {
            Ok(paging::walk(&self.kernel.ram, self.satp, address))
        } else {
            Err(Error::Unmapped(address))
        }
    }

    pub(super) fn area(&self, address: u64) -> Result<u64> {
        self.areas(address..=address)?.pop().ok_or(Error::Unmapped(address))
    }

    /// Where the process would find a byte. `None` is a page of zeros that does not exist yet.
    fn source(&self, address: u64) -> Result<Option<PhysAddr>> {
        let (kernel, page) = (self.kernel, self.page(address)?);
        if let Page::Present { address, .. } = page {
            return Ok(Some(address));
        }
        let area = self.area(address)?;
        match kernel.get(area, "vm_area_struct.vm_file")? {
            _ if page == Page::Hidden => Err(Error::Absent(address)),
            0 if kernel.get(area, "vm_area_struct.vm_ops")? == 0 => Ok(None),
            0 => Err(Error::Absent(address)),
            file => {
                let within = address.wrapping_sub(kernel.get(area, "vm_area_struct.vm_start")?);
                let offset = (kernel.get(area, "vm_area_struct.vm_pgoff")? << 12).wrapping_add(within);
                let beyond_end = offset / PAGE_SIZE >= kernel.file_size(file)?.div_ceil(PAGE_SIZE);
                let cached = kernel.cached(file, offset).ok().flatten().filter(|_| !beyond_end);
                cached.map(Some).ok_or(Error::Absent(address))
            }
        }
    }

    /// Reads pages that are resident, untouched or in the page cache. Any other mapped page is [`Error::Absent`].
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        for (address, span) in paging::pieces(address, bytes.len()) {
            match self.source(address)? {
                Some(source) => self.kernel.ram.read(source, &mut bytes[span]).map_err(|_| Error::Unmapped(address))?,
                None => bytes[span].fill(0),
            }
        }
        Ok(())
    }

    /// Writes pages that the process could store to without a fault. Any other mapped page is [`Error::Absent`], for
    /// it may be shared with another process or a file.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        paging::pieces(address, bytes.len()).try_for_each(|(address, span)| match self.page(address)? {
            Page::Present { address: target, writable: true } => {
                self.kernel.ram.write(target, &bytes[span]).map_err(|_| Error::Unmapped(address))
            }
            _ => self.area(address).and(Err(Error::Absent(address))),
        })
    }

    pub(super) fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    pub(super) fn words<const N: usize>(&self, address: u64) -> Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut()).map(|()| words.map(u64::from_le_bytes))
    }

    pub(super) fn string(&self, address: u64, limit: usize) -> Result<Vec<u8>> {
        paging::string(address, limit, |address, length| self.bytes(address, length))
    }

    /// The command line, up to its first 4,096 bytes.
    pub fn arguments(&self) -> Result<Vec<Vec<u8>>> {
        let start = self.kernel.get(self.mm, "mm_struct.arg_start")?;
        let length = self.kernel.get(self.mm, "mm_struct.arg_end")?.saturating_sub(start).min(PAGE_SIZE);
        let mut bytes = self.bytes(start, length as usize)?;
        bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        Ok(bytes.split(|&byte| byte == 0).filter(|_| !bytes.is_empty()).map(Vec::from).collect())
    }

    /// The auxiliary vector as pairs of key and value, with the pair of zeros that ends it.
    pub fn auxv(&self) -> Result<Vec<[u64; 2]>> {
        let words = self.kernel.get_words(self.mm, "mm_struct.saved_auxv")?;
        Ok(words.as_chunks().0.iter().copied().take_while(|[key, _]| *key != 0).chain([[0, 0]]).collect())
    }

    pub fn executable(&self) -> Result<String> {
        self.kernel.path(self.task, self.kernel.get(self.mm, "mm_struct.exe_file")?)
    }

    /// The path that was given to `execve`, which may be that of a link or a script.
    pub(super) fn invoked_as(&self) -> Result<Vec<u8>> {
        let address = self.auxv()?.into_iter().find(|&[key, _]| key == AT_EXECFN).map_or(0, |[_, value]| value);
        self.string(address, PAGE_SIZE as usize)
    }

    /// Whether the path of the executable, or the one that it was invoked by, is `name` or ends in `/name`.
    pub(super) fn is_called(&self, name: &str) -> bool {
        let paths = [self.executable(), self.invoked_as().map(|path| printable(&path))];
        let ends_in_name =
            |path: &String| path.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('/'));
        paths.iter().flatten().any(ends_in_name)
    }
}
