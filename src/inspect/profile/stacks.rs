//! What a hart is doing: its thread, and the functions on its stacks in the firmware, the kernel and the program.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::bus::{PAGE_SIZE, VirtAddr};
use crate::cpu::{AddressSpace, Hart, Privilege};
use crate::formats::debug::{DebugFile, Frame, Symbols, backtrace};
use crate::inspect::registers::is_in_transit;
use crate::inspect::{Error, Kernel, Linux, Result, Space, Task, Tid};
use crate::machine::Stopped;

/// After this many samples the kernel and its modules are looked for again.
const KERNEL_PATIENCE: u64 = 64;
/// A larger file is not read from the guest's page cache.
const FILE_LIMIT: u64 = 64 << 20;
/// Nor is any, once those that have been read are this large together.
const FILES_LIMIT: u64 = 1 << 30;

#[derive(Clone, Copy)]
pub enum Layer {
    User,
    Kernel,
    Firmware,
}

pub struct Sample {
    pub process: (Tid, String),
    pub thread: (Tid, String),
    /// The innermost first.
    pub frames: Vec<(Layer, String)>,
}

/// A file that a process has mapped.
struct Object {
    name: String,
    file: Option<Arc<DebugFile>>,
}

pub struct Stacks {
    linux: Linux,
    /// The host's files, by their names.
    files: Vec<(String, Arc<DebugFile>)>,
    kernel: Option<(Arc<Kernel>, Option<Symbols>)>,
    samples: u64,
    /// The sample at which the kernel is next looked for.
    next_look: u64,
    bytes_read: Cell<u64>,
    /// By the address of the inode, its number and the file's size.
    objects: RefCell<FxHashMap<[u64; 3], Arc<Object>>>,
}

/// The names for a backtrace, whose return addresses may lie just past their functions.
fn name_all(trace: Vec<u64>, layer: Layer, name: impl Fn(u64) -> String) -> impl Iterator<Item = (Layer, String)> {
    trace.into_iter().enumerate().map(move |(depth, address)| (layer, name(address.wrapping_sub((depth > 0).into()))))
}

fn loader(space: AddressSpace<'_>) -> impl Fn(u64) -> Option<u64> {
    move |address| {
        let mut word = [0; 8];
        (space.read(VirtAddr(address), &mut word) == word.len()).then(|| u64::from_le_bytes(word))
    }
}

impl Stacks {
    pub fn new(linux: Linux, files: Vec<(String, Arc<DebugFile>)>) -> Self {
        Self {
            linux,
            files,
            kernel: None,
            samples: 0,
            next_look: 0,
            bytes_read: Cell::new(0),
            objects: RefCell::default(),
        }
    }

    pub fn sample(&mut self, machine: &Stopped, hart: usize) -> Sample {
        if self.samples == self.next_look {
            let kernel = self.linux.kernel(machine);
            // To find that a kernel lacks its tables takes a search of its whole image.
            let is_costly = matches!(kernel, Err(Error::NoSymbols | Error::NoTypes));
            self.next_look += KERNEL_PATIENCE + if is_costly { self.samples } else { 0 };
            self.kernel = kernel.ok().map(|kernel| (kernel.clone(), kernel.module_symbols().ok()));
        }
        self.samples += 1;
        let hart = machine.hart(hart);
        let (state, id) = (&hart.core.state, hart.id() as Tid);
        let mut sample =
            Sample { process: (0, "machine".into()), thread: (id, format!("hart {id}")), frames: Vec::new() };
        let is_linux =
            self.kernel.as_ref().is_some_and(|(kernel, _)| self.describe_task(kernel, hart, &mut sample).is_ok());
        if state.privilege != Privilege::User || !is_linux {
            let (layer, unknown) = match state.privilege {
                Privilege::User => (Layer::User, "[user]"),
                Privilege::Supervisor => (Layer::Kernel, "[kernel]"),
                Privilege::Machine => (Layer::Firmware, "[firmware]"),
            };
            let file_at = |address| self.file_at(address).map(|file| (file, 0));
            let trace = backtrace(Frame { pc: state.pc, x: state.x }, &loader(hart.space()), file_at);
            // A trap's frame leads on into the program, whose stack is walked on its own.
            let is_own = |address: &u64| !is_linux || address >> 63 == state.pc >> 63;
            let trace = trace.into_iter().take_while(is_own).collect();
            sample.frames.splice(..0, name_all(trace, layer, |address| self.name(address).unwrap_or(unknown).into()));
        }
        sample
    }

    fn file_at(&self, address: u64) -> Option<&DebugFile> {
        self.files
            .iter()
            .map(|(_, file)| &**file)
            .find(|file| file.contents(address..address.wrapping_add(1)).is_some())
    }

    fn name(&self, address: u64) -> Option<&str> {
        let of_linux = self.kernel.iter().filter(|_| address >> 63 != 0);
        let tables = of_linux.flat_map(|(kernel, modules)| [Some(kernel.symbols()), modules.as_ref()]).flatten();
        let found =
            self.file_at(address).map(DebugFile::symbols).into_iter().chain(tables).filter_map(|it| it.name(address));
        found.min_by_key(|(_, distance)| *distance).map(|(name, _)| name)
    }

    /// Fills in the thread that Linux runs on a hart, and its program's stack.
    fn describe_task(&self, kernel: &Kernel, hart: &Hart, sample: &mut Sample) -> Result<()> {
        let (state, task) = (&hart.core.state, Task::on(&hart.core.state));
        let (thread, leader) = (kernel.thread(task)?, Task(kernel.get(task.0, "task_struct.group_leader")?));
        (sample.process, sample.thread) = ((kernel.pid(task)?, kernel.thread(leader)?.name), (thread.tid, thread.name));
        let registers = kernel.registers(task, Some(state)).ok().filter(|_| !is_in_transit(state));
        let (Ok(space), Some(registers)) = (Space::of(kernel, task), registers) else { return Ok(()) };
        let object_at = |address| self.object_at(&space, address).ok();
        // The walk borrows the files, so each is first found and then kept for a further attempt.
        let mut known: Vec<(Arc<Object>, u64)> = Vec::new();
        let trace = loop {
            let missing = RefCell::new(None);
            let file_at = |address| {
                let (object, bias) = object_at(address)?;
                let kept = known.iter().find(|(kept, _)| Arc::ptr_eq(kept, &object));
                if kept.is_none() {
                    missing.borrow_mut().get_or_insert((object, bias));
                }
                Some((kept?.0.file.as_deref()?, bias))
            };
            let load = loader(AddressSpace::new(hart.platform(), state.satp));
            let trace = backtrace(Frame { pc: registers.pc, x: registers.x }, &load, file_at);
            match missing.into_inner() {
                Some(object) => known.push(object),
                None => break trace,
            }
        };
        let name = |address: u64| {
            let Some((object, bias)) = object_at(address) else { return "[unknown]".into() };
            let symbol = object.file.as_ref().and_then(|file| file.symbols().name(address.wrapping_sub(bias)));
            symbol.map_or_else(|| format!("[{}]", object.name), |(name, _)| name.into())
        };
        sample.frames.extend(name_all(trace, Layer::User, name));
        Ok(())
    }

    /// The file that is mapped at an address, and how far above its linked addresses.
    fn object_at(&self, space: &Space, address: u64) -> Result<(Arc<Object>, u64)> {
        let (kernel, area) = (space.kernel, space.area(address)?);
        let file = kernel.get(area, "vm_area_struct.vm_file")?;
        let inode = kernel.get(file, "file.f_inode")?;
        let key = [inode, kernel.get(inode, "inode.i_ino")?, kernel.file_size(file)?];
        let name =
            || kernel.path(space.task, file).unwrap_or_default().rsplit('/').next().unwrap_or_default().to_owned();
        let object = self
            .objects
            .borrow_mut()
            .entry(key)
            .or_insert_with(|| self.read_object(kernel, name(), file, key[2]))
            .clone();
        // Linkers put code at the same distance from the start in the file as in memory.
        let start = kernel
            .get(area, "vm_area_struct.vm_start")?
            .wrapping_sub(kernel.get(area, "vm_area_struct.vm_pgoff")? << 12);
        let is_fixed =
            object.file.as_ref().is_some_and(|file| file.contents(address..address.wrapping_add(1)).is_some());
        Ok((object, if is_fixed { 0 } else { start }))
    }

    /// The host's file of that name, or else what the guest's page cache has of it.
    fn read_object(&self, kernel: &Kernel, name: String, file: u64, size: u64) -> Arc<Object> {
        let from_host = self.files.iter().find(|(known, _)| *known == name).map(|(_, file)| file.clone());
        let from_cache = || {
            let size = Some(size).filter(|&size| size <= FILE_LIMIT.min(FILES_LIMIT - self.bytes_read.get()))?;
            self.bytes_read.update(|read| read + size);
            let mut bytes = vec![0; size as usize];
            for (index, page) in (0..).zip(bytes.chunks_mut(PAGE_SIZE as usize)) {
                if let Ok(Some(address)) = kernel.cached(file, index * PAGE_SIZE) {
                    kernel.ram.read(address, page).ok()?;
                }
            }
            DebugFile::parse(&bytes).ok().map(Arc::new)
        };
        Arc::new(Object { file: from_host.or_else(from_cache), name })
    }
}
