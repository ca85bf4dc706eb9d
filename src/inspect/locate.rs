//! Finds the kernel's image in RAM, and reads what it says about itself.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::kernel::{Kernel, WANTED};
use super::paging::{self, Page};
use super::{Error, Result, kallsyms};
use crate::bus::{PhysAddr, Ram};
use crate::cpu::State;
use crate::formats::debug::{DebugFile, Layouts, Symbols, find_btf};
use crate::machine::Stopped;

/// Linux must be loaded at a multiple of this.
const ALIGNMENT: u64 = 2 << 20;
const IMAGE_LIMIT: u64 = 512 << 20;

/// Where a kernel is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub start: PhysAddr,
    pub size: u64,
    /// The virtual address of the start, and `satp`'s mode field. `None` until a hart has turned paging on.
    pub mapped: Option<(u64, u64)>,
}

struct Vmlinux {
    path: String,
    file: DebugFile,
    layouts: Layouts,
}

/// The way to whichever Linux kernel the guest runs at the moment. Clones share what was found.
#[derive(Clone)]
pub struct Linux(Arc<Shared>);

struct Shared {
    ram: Arc<Ram>,
    vmlinux: Option<Vmlinux>,
    found: Mutex<Option<(Placement, Arc<Kernel>)>>,
}

impl Linux {
    /// `vmlinux` takes the place of the symbols and types in the guest's memory.
    pub fn new(ram: Arc<Ram>, vmlinux: Option<&Path>) -> Result<Self> {
        let vmlinux = vmlinux.map(Vmlinux::open).transpose()?;
        Ok(Self(Arc::new(Shared { ram, vmlinux, found: Mutex::default() })))
    }

    pub fn kernel(&self, machine: &Stopped) -> Result<Arc<Kernel>> {
        self.kernel_on(super::states(machine))
    }

    /// The kernel that these harts run. Its tables are read again only if it has moved or been replaced.
    pub fn kernel_on<'a>(&self, harts: impl IntoIterator<Item = &'a State>) -> Result<Arc<Kernel>> {
        let Shared { ram, vmlinux, found } = &*self.0;
        let placement = place(ram, harts).ok_or(Error::NoKernel)?;
        let mut found = found.lock();
        if let Some((_, kernel)) = found.as_ref().filter(|(old, kernel)| *old == placement && kernel.is_present()) {
            return Ok(kernel.clone());
        }
        let (symbols, layouts) = match vmlinux {
            Some(vmlinux) => (vmlinux.symbols(ram, placement)?, vmlinux.layouts.clone()),
            None => read_tables(ram, placement)?,
        };
        let kernel = Arc::new(Kernel::new(ram.clone(), placement, symbols, layouts)?);
        *found = Some((placement, kernel.clone()));
        Ok(kernel)
    }
}

/// A boot loader may leave stale copies behind, so the image that a hart points into counts first.
fn place<'a>(ram: &Ram, harts: impl IntoIterator<Item = &'a State>) -> Option<Placement> {
    let pointed_to = |state: &State, address: u64| {
        let paged = state.satp >> 60 != 0;
        let physical = match paged.then(|| paging::walk(ram, state.satp, address)) {
            None => address,
            Some(Page::Present { address: physical, .. }) if address >> 63 != 0 => physical.0,
            Some(_) => return None,
        };
        let below = (physical.saturating_sub(IMAGE_LIMIT) / ALIGNMENT..=physical / ALIGNMENT).rev();
        let image = below.filter_map(|index| image_at(ram, index * ALIGNMENT)).next()?;
        let offset = Some(physical - image.start.0).filter(|&offset| offset < image.size)?;
        Some(Placement { mapped: paged.then_some((address - offset, state.satp >> 60)), ..image })
    };
    let by_hart = harts.into_iter().filter_map(|state| {
        [state.supervisor.tvec, state.pc, state.machine.epc].into_iter().find_map(|address| pointed_to(state, address))
    });
    by_hart.min_by_key(|placement| placement.mapped.is_none()).or_else(|| {
        // To look at RAM that the guest has not used would cost the host memory.
        let used = ram.chunks_in_use().map(|chunk| ram.chunk(chunk).0.0);
        used.filter(|address| address.is_multiple_of(ALIGNMENT)).find_map(|address| image_at(ram, address))
    })
}

/// Reads the header that boot loaders go by, which stays in memory.
fn image_at(ram: &Ram, address: u64) -> Option<Placement> {
    let offset = ram.offset_of(PhysAddr(address), 64).ok()?;
    let size = ram.load(offset + 16, 8).min(IMAGE_LIMIT).min(ram.size() - offset as u64);
    let is_image = ram.load(offset + 56, 4) == u64::from(u32::from_le_bytes(*b"RSC\x05"));
    is_image.then_some(Placement { start: PhysAddr(address), size, mapped: None })
}

fn read_tables(ram: &Ram, placement: Placement) -> Result<(Symbols, Layouts)> {
    let mut image = vec![0; placement.size as usize];
    ram.read(placement.start, &mut image).map_err(|_| Error::NoKernel)?;
    // Without CONFIG_KALLSYMS_ALL, the table has only functions.
    let symbols = kallsyms::find(&image).filter(|table| table.address("init_task").is_some());
    let layouts = find_btf(&image).and_then(|btf| Layouts::from_btf(btf, WANTED)).filter(describes_tasks);
    Ok((symbols.ok_or(Error::NoSymbols)?, layouts.ok_or(Error::NoTypes)?))
}

fn describes_tasks(layouts: &Layouts) -> bool {
    layouts.field("task_struct.pid").is_some()
}

impl Vmlinux {
    fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let refuse = |cause: &dyn std::fmt::Display| Error::Vmlinux { path: name.clone(), cause: cause.to_string() };
        let file = DebugFile::open(path).map_err(|error| refuse(&error))?;
        if file.symbols().address("linux_banner").is_none() {
            return Err(refuse(&"this is not a Linux kernel, or its symbols were stripped"));
        }
        let layouts = file.layouts(WANTED).map_err(|error| refuse(&error))?;
        if !describes_tasks(&layouts) {
            return Err(refuse(&"it has no debug info; build it with CONFIG_DEBUG_INFO, and not reduced or split"));
        }
        Ok(Self { path: name, file, layouts })
    }

    /// The symbols where the kernel is now, provided that it is this one.
    fn symbols(&self, ram: &Ram, placement: Placement) -> Result<Symbols> {
        let symbols = self.file.symbols();
        let matching = symbols.address("_start").zip(symbols.address("linux_banner")).filter(|&(start, banner)| {
            let byte = |address: u64| self.file.contents(address..address.checked_add(1)?).map(|bytes| bytes[0]);
            let text: Vec<_> = (0..512).map_while(|at| byte(banner.wrapping_add(at)).filter(|&it| it != 0)).collect();
            let mut running = vec![0; text.len()];
            ram.read(placement.start + banner.wrapping_sub(start), &mut running).is_ok() && running == text
        });
        let cause = "this is not the kernel that the guest runs; their version strings differ";
        let (start, _) = matching.ok_or_else(|| Error::Vmlinux { path: self.path.clone(), cause: cause.into() })?;
        Ok(symbols.clone().moved(placement.mapped.map_or(0, |(address, _)| address.wrapping_sub(start))))
    }
}
