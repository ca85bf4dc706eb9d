//! The memory and the files of the process that is being debugged. What is not in RAM, its kernel is asked for.

use std::sync::Arc;

use super::Tracer;
use super::debuggee::Debuggee;
use crate::bus::PAGE_SIZE;
use crate::inspect::call::Argument::{Buffer, Value};
use crate::inspect::mappings::maps_file;
use crate::inspect::registers::error_number;
use crate::inspect::{Error, Mapping, Result, Tid, paging, tls};
use crate::machine::Stopped;

const ENOENT: u32 = 2;
const EINVAL: u32 = 22;
const ENAMETOOLONG: u32 = 36;
const O_NONBLOCK: u64 = 0o4000;
const O_LARGEFILE: u64 = 0o100000;
const O_PATH: u64 = 0o10000000;

/// A regular file of the guest's. It keeps nothing open there.
#[derive(Clone, Debug)]
pub struct File {
    pub size: u64,
    source: Source,
}

#[derive(Clone, Debug)]
enum Source {
    Text(String),
    /// `mapped_at` is an address where the process has the same file, which saves opening it.
    Inode {
        path: String,
        inode: u64,
        mapped_at: Option<u64>,
    },
}

fn checked(result: u64) -> Result<u64> {
    error_number(result).map_or(Ok(result), |number| Err(Error::File(number)))
}

impl Tracer {
    /// Reads up to the first byte that the process has not mapped. Returns how many bytes that was.
    pub fn read(&self, machine: &mut Stopped, address: u64, bytes: &mut [u8]) -> usize {
        let Ok(debuggee) = self.debuggee() else { return 0 };
        let Ok(space) = debuggee.space() else { return 0 };
        let mut pieces = paging::pieces(address, bytes.len());
        let failed = pieces.find(|(address, span)| match space.read(*address, &mut bytes[span.clone()]) {
            Err(Error::Absent(_)) => debuggee.access(machine, *address, &mut bytes[span.clone()], false).is_err(),
            outcome => outcome.is_err(),
        });
        failed.map_or(bytes.len(), |(_, span)| span.start)
    }

    /// Writes read-only pages too. No other process and no file sees it, unless the mapping is a shared one.
    pub fn write(&self, machine: &mut Stopped, address: u64, bytes: &[u8]) -> Result<()> {
        let debuggee = self.debuggee()?;
        let space = debuggee.space()?;
        paging::pieces(address, bytes.len()).try_for_each(|(address, span)| {
            match space.write(address, &bytes[span.clone()]) {
                Err(Error::Absent(_)) => debuggee.access(machine, address, &mut bytes[span].to_vec(), true),
                outcome => outcome,
            }
        })
    }

    /// As in `/proc/PID/auxv`.
    pub fn auxv(&self) -> Result<Vec<u8>> {
        Ok(self.debuggee()?.space()?.auxv()?.into_iter().flatten().flat_map(u64::to_le_bytes).collect())
    }

    pub fn executable(&self) -> Result<String> {
        self.debuggee()?.space()?.executable()
    }

    pub fn mappings(&self) -> Result<Vec<Mapping>> {
        self.debuggee()?.space()?.mappings()
    }

    /// A thread's copy of a thread-local variable. `link_map` names its object, and is zero in a static program.
    pub fn tls_address(&self, machine: &mut Stopped, tid: Tid, link_map: u64, offset: u64) -> Result<u64> {
        let tp = self.registers(machine, tid)?.x[4];
        let mut read = |address, bytes: &mut [u8]| {
            if self.read(machine, address, bytes) == bytes.len() { Ok(()) } else { Err(Error::Unmapped(address)) }
        };
        Ok(tls::block(&mut read, tp, link_map)?.wrapping_add(offset))
    }

    /// Finds a file by its path from the process's root. Of `/proc`, there are the process's `maps` and `exe`.
    pub fn open(&self, machine: &mut Stopped, path: &str) -> Result<File> {
        let debuggee = self.debuggee()?;
        if let Some(rest) = path.strip_prefix("/proc/") {
            return match rest.strip_prefix(&format!("{}/", debuggee.pid)).and_then(|rest| rest.rsplit('/').next()) {
                Some("exe") => self.open(machine, &self.executable()?.replacen("/proc/", "//proc/", 1)),
                Some("maps") => {
                    let text = maps_file(&self.mappings()?);
                    Ok(File { size: text.len() as u64, source: Source::Text(text) })
                }
                _ => Err(Error::File(ENOENT)),
            };
        }
        let (kernel, mapped) = (&debuggee.kernel, debuggee.mapped_files()?);
        let describe = |file| {
            let inode = kernel.get(file, "file.f_inode")?;
            if kernel.get(inode, "inode.i_mode")? & 0o170000 != 0o100000 {
                return Err(Error::File(EINVAL));
            }
            let mapped_at = mapped.iter().find(|it| kernel.get(it.1, "file.f_inode") == Ok(inode)).map(|it| it.0);
            Ok(File { size: kernel.file_size(file)?, source: Source::Inode { path: path.into(), inode, mapped_at } })
        };
        let task = debuggee.space()?.task;
        match kernel
            .rationed(mapped.iter().map(Ok))
            .flatten()
            .find(|&&(_, file)| kernel.path(task, file).is_ok_and(|it| it == path))
        {
            Some(&(_, file)) => describe(file),
            // With this flag, opening a device or a pipe does nothing to it.
            None => debuggee.with_open(machine, path, O_PATH, |_, file| describe(file)),
        }
    }

    /// Returns how many bytes were read, which is fewer only at the end of the file.
    pub fn read_file(&self, machine: &mut Stopped, file: &File, offset: u64, bytes: &mut [u8]) -> Result<usize> {
        let length = bytes.len().min(file.size.saturating_sub(offset) as usize);
        let (debuggee, bytes) = (self.debuggee()?, &mut bytes[..length]);
        match &file.source {
            _ if length == 0 => {}
            Source::Text(text) => bytes.copy_from_slice(&text.as_bytes()[offset as usize..][..length]),
            Source::Inode { path, inode, mapped_at } => {
                let kernel = &debuggee.kernel;
                let mapped = mapped_at.and_then(|address| debuggee.space().ok()?.area(address).ok());
                let open = mapped.and_then(|area| kernel.get(area, "vm_area_struct.vm_file").ok());
                let mut read = |machine: &mut Stopped, file| debuggee.read_open(machine, file, offset, bytes);
                match open.filter(|&file| kernel.get(file, "file.f_inode") == Ok(*inode)) {
                    Some(file) => read(machine, file)?,
                    None => debuggee.with_open(machine, path, O_NONBLOCK | O_LARGEFILE, read)?,
                }
            }
        }
        Ok(length)
    }
}

impl Debuggee {
    /// Accesses part of a page by the function that `ptrace` uses.
    fn access(self: &Arc<Self>, machine: &mut Stopped, address: u64, bytes: &mut [u8], write: bool) -> Result<()> {
        // Before Linux 6.3 this was a macro, which leaves no trace in the types.
        let force = self.kernel.constant("FOLL_FORCE").unwrap_or(0x10);
        let (task, length) = (self.space()?.task, bytes.len() as u64);
        let arguments = [Value(task.0), Value(address), Buffer(0), Value(length), Value(force | u64::from(write))];
        let done = self.call(machine, "access_process_vm", &arguments, bytes)?;
        if done == length { Ok(()) } else { Err(Error::Unmapped(address)) }
    }

    /// The start of each mapping that has a file, and its `struct file`.
    fn mapped_files(&self) -> Result<Vec<(u64, u64)>> {
        let pair = |area| {
            Ok((self.kernel.get(area, "vm_area_struct.vm_start")?, self.kernel.get(area, "vm_area_struct.vm_file")?))
        };
        self.space()?.areas(0..=u64::MAX)?.into_iter().map(pair).filter(|pair| !matches!(pair, Ok((_, 0)))).collect()
    }

    fn with_open<T>(
        self: &Arc<Self>,
        machine: &mut Stopped,
        path: &str,
        flags: u64,
        work: impl FnOnce(&mut Stopped, u64) -> Result<T>,
    ) -> Result<T> {
        if path.len() >= PAGE_SIZE as usize {
            return Err(Error::File(ENAMETOOLONG));
        }
        let root = self.kernel.root_directory(self.space()?.task)?;
        let mut name = [path.as_bytes(), b"\0"].concat();
        // Before Linux 5.14, the function that takes a root had other parameters.
        let file = if self.kernel.field("task_struct.__state").is_ok() {
            self.call(machine, "file_open_root", &[Value(root), Buffer(0), Value(flags), Value(0)], &mut name)
        } else {
            self.call(machine, "filp_open", &[Buffer(0), Value(flags), Value(0)], &mut name)
        };
        let file = checked(file?)?;
        let result = work(machine, file);
        self.call(machine, "fput", &[Value(file)], &mut []).and(result)
    }

    fn read_open(self: &Arc<Self>, machine: &mut Stopped, file: u64, offset: u64, bytes: &mut [u8]) -> Result<()> {
        for (offset, span) in paging::pieces(offset, bytes.len()) {
            let part = &mut bytes[span];
            let cached = self.kernel.cached(file, offset).ok().flatten();
            if cached.is_none_or(|address| self.kernel.ram.read(address, part).is_err()) {
                // The position is passed by reference, and comes first in the buffer.
                let mut buffer = [&offset.to_le_bytes()[..], part].concat();
                let arguments = [Value(file), Buffer(8), Value(part.len() as u64), Buffer(0)];
                if checked(self.call(machine, "kernel_read", &arguments, &mut buffer)?)? != part.len() as u64 {
                    return Err(Error::File(EINVAL));
                }
                part.copy_from_slice(&buffer[8..]);
            }
        }
        Ok(())
    }
}
